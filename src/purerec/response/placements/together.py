"""Bought together: beside one item, only what really goes with it is offered.

Another item's *affinity* is its share of this item's pairs, over its share of all other items' pairs.
"""

import numpy as np

from purerec.response.placements.candidates import Sources
from purerec.response.placements.features import FEATURES, FLOORS
from purerec.response.placements.spreading import BORROWING_EVENTS
from purerec.response.placements.trimming import SlateShape, best_few
from purerec.response.scores import Scores
from purerec.runtime.arrays import Flags

MIN_AFFINITY = 1.25
_CLEAR_AFFINITY, _FEW_SLOTS = 3.0, 4  # A longer slate cannot be as choosy.
_MIN_EVENTS_FOR_VALUE = 4.5  # With fewer, most of an item's partners are accidents, and value would pick the dearest.
_ROWS = np.array([FEATURES.index(name) for name in ("context_length", "lead_near", "borrowed", "lead_events")])
_FLOORS = FLOORS[_ROWS]
_USUAL_SHARE = FEATURES.index("popularity_as_partner")
_ROUNDING = 1e-7  # of a feature from which its floor has been taken
_TIER = 50.0  # more than any difference of log responses


def goes_with(found: Scores, min_affinity: float, sources: Sources, shape: SlateShape) -> Flags:
    """Flag the candidates that go with a context of one item, and all the candidates of any other context.

    Clear partners were bought with it, and have a high affinity even when its few orders are pooled with those of the
    items like it. The likeliest of them stay, up to twice a slate's worth for value to choose from, or one
    slate's worth beside an item with few orders. Weaker partners fill what they leave of a slate, and after those the
    partners of the like items.
    """
    length, near, borrowed, events = np.exp(found.features.take(_ROWS, axis=0)) - _FLOORS
    if (others := np.rint(length) != 1).all():
        return others
    share, doubt = np.exp(found.features[_USUAL_SHARE]), BORROWING_EVENTS / (BORROWING_EVENTS + events)
    usual = share / (1 - share) + _ROUNDING
    is_partner, is_borrowed = near > min_affinity * usual, borrowed > min_affinity * usual * doubt
    clear_affinity = 1 + (_CLEAR_AFFINITY - 1) * min(_FEW_SLOTS / shape.k, 1) ** 2
    is_clear = is_partner & ((1 - doubt) * near + borrowed > clear_affinity * usual)
    tier = (is_partner | is_borrowed).astype(np.float32) + is_partner + is_clear
    score = (_TIER * tier + np.log(found.response)).astype(np.float32)
    good = is_clear & (events > _MIN_EVENTS_FOR_VALUE)
    return others | best_few(found, score, sources, shape, among=(tier > 0) & ~others, good=good)
