"""What any arm could have shown each user, with its chances before the user's arm was drawn."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import listed_ids, pack_candidates
from purerec.recommender.pipeline import Solved
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints
from purerec.runtime.jit import formula, kernel
from purerec.slates import Chances, Draw

# The rows of `Showable.decimals` and `Showable.counts`, under their names in the log.
_DECIMALS, _COUNTS = ("propensity", "pooled_propensity", "log_slot", "response"), ("slot", "category_events", "new")
_PROPENSITY, _POOLED, _LOG_SLOT, _RESPONSE = range(4)
_SLOT, _EVENTS, _NEW = range(3)


class ArmDraw(NamedTuple):
    """One arm's policies for all the users, and the slates of those who are in it or would have been."""

    share: float
    solved: Solved
    chances: Chances
    drawn: Draw


class Showable(NamedTuple):
    """(pairs,) Each user and item that some arm could show, by user and then item id."""

    user: Ints
    item_id: list[str]
    places: list[Ints]  # for each arm, the pair of each candidate that it can show
    in_slot: Floats  # (pairs, k) the holdout aside
    anywhere: Floats
    decimals: Floats  # rounded for the log
    counts: Ints

    @classmethod
    def of(cls, arms: Sequence[ArmDraw], own_arm: Ints, given_arm: bool) -> "Showable":
        """`own_arm` is each user's place in `arms`. Where it is given, only that arm's chances count."""
        rows = [arm.chances.propensity.nonzero()[0] for arm in arms]
        users = [arm.solved.offsets[1:].searchsorted(kept, "right") for arm, kept in zip(arms, rows, strict=True)]
        for number in range(len(arms)) if given_arm and len(arms) > 1 else ():
            is_member = own_arm[users[number]] == number
            rows[number], users[number] = rows[number][is_member], users[number][is_member]
        user, item_id, pairs = _union([arm.solved for arm in arms], users, rows)
        in_slot = np.zeros((len(user), arms[0].chances.slot_propensity.shape[1]))
        decimals, counts = np.zeros((len(_DECIMALS), len(user))), np.zeros((len(_COUNTS), len(user)), np.int64)
        everyone, places = sum(arm.share for arm in arms), []
        # What describes a pair must not depend on the user's arm, so the first arm that could show it goes last.
        for number, (share, solved, chances, drawn) in reversed(list(enumerate(arms))):
            listed, is_own = solved.shortlist, own_arm[users[number]] == number
            places.append(np.empty(len(chances.propensity), np.int64))
            _add_arm(
                (rows[number], pairs[number], is_own, 1.0 if given_arm else share / everyone),
                (chances.slot_propensity, listed.response, listed.times_had, listed.category_events),
                (drawn.row, drawn.slot),
                (places[-1], in_slot, decimals, counts),
            )
        anywhere = np.empty(len(user))
        _pool(in_slot, anywhere, decimals)
        return cls(user, item_id, places[::-1], in_slot, anywhere, decimals, counts)

    def packed(self, users: int) -> list[str]:
        """Each user's `candidates` field."""
        lists = dict(zip((*_DECIMALS, *_COUNTS), (*self.decimals.tolist(), *self.counts.tolist()), strict=True))
        lists |= {"new": list(map(bool, lists["new"])), "item_id": self.item_id}
        return pack_candidates(lists, self.user.searchsorted(np.arange(users + 1)).tolist())


def _union(arms: list[Solved], users: list[Ints], rows: list[Ints]) -> tuple[Ints, list[str], list[Ints]]:
    """The distinct users and item ids among these rows of each arm, and the rows' places in them."""
    items, catalogue = (
        [arm.shortlist.lists.items[kept] for arm, kept in zip(arms, rows, strict=True)],
        arms[0].catalogue,
    )
    named = catalogue.listed_item_ids
    if len(arms) == 1:
        return users[0], named(items[0]), [np.arange(len(items[0]))]
    if any(arm.catalogue is not catalogue for arm in arms):
        ids = [arm.catalogue.item_ids.gather(own) for arm, own in zip(arms, items, strict=True)]
        distinct = pl.concat(ids).unique().sort()
        items, named = [distinct.search_sorted(own).to_numpy() for own in ids], partial(listed_ids, distinct)
    keys = [user << 32 | item for user, item in zip(users, items, strict=True)]
    pairs = np.unique(np.concatenate(keys))
    return pairs >> 32, named(pairs & 0xFFFFFFFF), [pairs.searchsorted(own) for own in keys]


@kernel
def _add_arm(
    showable: tuple[Ints, Ints, Flags, float],
    candidates: tuple[Floats, Floats, Floats32, Floats32],
    drawn: tuple[Ints, Ints],
    out: tuple[Ints, Floats, Floats, Ints],
) -> None:
    rows, pairs, is_own, share = showable
    slot_propensity, response, times_had, category_events = candidates
    places, in_slot, decimals, counts = out
    for at in range(len(rows)):
        row, pair = rows[at], pairs[at]
        places[row] = pair
        for slot in range(min(in_slot.shape[1], slot_propensity.shape[1])):
            in_slot[pair, slot] += share * slot_propensity[row, slot]
            decimals[_PROPENSITY, pair] += slot_propensity[row, slot] * is_own[at]
        decimals[_RESPONSE, pair] = response[row]
        counts[_EVENTS, pair], counts[_NEW, pair] = category_events[row], not times_had[row] > 0
    for at in range(len(drawn[0])):
        counts[_SLOT, places[drawn[0][at]]] = drawn[1][at]


@kernel
def _pool(in_slot: Floats, anywhere: Floats, decimals: Floats) -> None:
    for pair in range(len(in_slot)):
        total, log_slots = 0.0, 0.0
        for slot in range(in_slot.shape[1]):
            chance = in_slot[pair, slot] = min(in_slot[pair, slot], 1.0)
            if chance > 0:
                total, log_slots = total + chance, log_slots + chance * np.log(slot + 1.0)
        anywhere[pair] = min(total, 1.0)
        decimals[_PROPENSITY, pair] = _rounded(decimals[_PROPENSITY, pair], 1e6)
        decimals[_POOLED, pair] = _rounded(anywhere[pair], 1e6)
        decimals[_LOG_SLOT, pair] = _rounded(log_slots / anywhere[pair], 1e3)
        decimals[_RESPONSE, pair] = _rounded(decimals[_RESPONSE, pair], 1e7)


@formula
def _rounded(number: float, scale: float) -> float:
    return np.rint(number * scale) / scale
