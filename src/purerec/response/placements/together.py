"""Bought together: beside one item, only what really goes with it is offered."""

import numpy as np

from purerec.response.histories import ItemLists
from purerec.response.placements.features import FEATURES, FLOORS
from purerec.response.placements.spreading import BORROWING_EVENTS
from purerec.runtime.arrays import Flags, Floats32

# An item goes with another if its share of the other's pairs is this many times its share of all other items' pairs.
MIN_AFFINITY = 1.25
_ROWS = [FEATURES.index(name) for name in ("context_length", "lead_near", "borrowed", "lead_events")]
_USUAL_SHARE = FEATURES.index("popularity_as_partner")
_ROUNDING = 1e-7  # of a feature from which its floor has been taken


def goes_with(lists: ItemLists, features: Floats32, min_affinity: float, k: int) -> Flags:
    """Flag the candidates that go with a context of one item, and all the candidates of any other context.

    An item with fewer than k such partners also has those of the items like it.
    """
    length, near, borrowed, events = np.exp(features[_ROWS]) - FLOORS[_ROWS]
    usual, user = np.exp(features[_USUAL_SHARE]), lists.user
    needed = min_affinity * usual / (1 - usual) + _ROUNDING
    partners = near > needed
    too_few = np.bincount(user[partners], minlength=len(lists.offsets)) < k
    doubt = BORROWING_EVENTS / (BORROWING_EVENTS + events)
    return (np.rint(length) != 1) | partners | (too_few[user] & (borrowed > doubt * needed))
