"""Cutting each user's scored candidates down to those that the solver sees."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from purerec.recommender.lift import LiftPredictor, Pairs
from purerec.response import ItemLists, Snapshot
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

# Where no lift is left to gain, this share of the response still puts likelier items first.
_LEAST_GAIN = 1e-3


class Scores(NamedTuple):
    """All of a batch's candidates, with the entries of a `Shortlist` and the features behind their probabilities."""

    lists: ItemLists
    stages: list[Floats]
    seen: Flags
    category_events: Floats32
    features: Floats32  # (features, at least as many columns as there are candidates)


@dataclass(frozen=True)
class Shortlist:
    """One entry a candidate. A user's are in order of item id, which is how the solver breaks ties."""

    lists: ItemLists
    stages: list[Floats]  # each stage's probability
    value: Floats
    seen: Flags  # in the user's history
    category_events: Floats32  # the user's events in the item's category
    gain: Floats  # what the plan counts, in units of `value`: the lift where it maximises added value, or the response

    @property
    def response(self) -> Floats:
        return np.prod(self.stages, axis=0)


def pairs_of(candidates: Scores | Shortlist, log_slot: Floats | float, rows: Ints | slice = slice(None)) -> Pairs:
    """Some candidates, as lift is predicted from them."""
    items, response = candidates.lists.items[rows], np.prod([stage[rows] for stage in candidates.stages], axis=0)
    return Pairs(
        items, ~candidates.seen[rows], response, candidates.category_events[rows], np.broadcast_to(log_slot, len(items))
    )


@dataclass(frozen=True)
class Cut:
    """Which candidates to keep: the `size` of highest prior utility, and the `reserve` best of each of `sets`."""

    size: int
    reserve: int
    sets: list[Flags]  # each (items,)
    max_per_category: int  # within a reserve, so that it can fill a slate; 0 for no cap
    by_novelty: bool  # new and old items have a reserve each
    by_response: bool  # so do the likeliest items
    family: Ints32 | None  # (items,) -1 for none
    max_per_family: int  # only so many of a family stay, so the cap holds for every slate that the solver can make
    lift: LiftPredictor | None  # where the plan maximises added value
    log_slot: float  # the mean over a slate, at which lift is taken until the slots are drawn

    def gains(self, scores: Scores) -> Floats:
        if self.lift is None:
            return np.prod(scores.stages, axis=0)
        pairs = pairs_of(scores, self.log_slot)
        return np.maximum(self.lift.predict(pairs), _LEAST_GAIN * pairs.response)


def shortlist(scores: Scores, snapshot: Snapshot, cut: Cut, beside: ItemLists | None) -> Shortlist:
    """`beside` are items that the slate will stand beside, whose other sizes and colours it leaves out."""
    (offsets, items), stages, seen = scores.lists, scores.stages, scores.seen
    user, gain = scores.lists.user, cut.gains(scores)
    best_first = _falling(user, gain * snapshot.item_value[items])
    allowed, kept = np.ones(len(items), np.bool_), np.empty(len(items), np.bool_)
    if cut.family is not None:
        family = cut.family[items[best_first]]
        keys = user << 32 | family + 1
        taken = np.isin(keys, beside.user << 32 | cut.family[beside.items] + 1) if beside else False
        allowed[best_first] = (family < 0) | ~np.logical_or(taken, _earlier_equals(keys) >= cut.max_per_family)
    before = np.append(0, np.cumsum(allowed[best_first]))
    kept[best_first] = allowed[best_first] & (before[:-1] - before[offsets[user]] < cut.size)
    if cut.sets:
        category = snapshot.item_category[items]
        pools = [members[items] & allowed for members in cut.sets]
        if cut.by_novelty:
            pools = [pool & kind for pool in pools for kind in (seen, ~seen)]
        for order in [best_first, _falling(user, np.prod(stages, axis=0))] if cut.by_response else [best_first]:
            for pool in pools:
                _reserve(offsets, order, pool, category, (cut.reserve, cut.max_per_category), kept)
    columns = np.flatnonzero(kept)
    columns = columns[_rising(user[columns], items[columns].view(np.uint32))]
    return Shortlist(
        lists=ItemLists(np.searchsorted(user[columns], np.arange(len(offsets))), items[columns]),
        stages=[stage[columns] for stage in stages],
        value=snapshot.item_value[items[columns]],
        seen=seen[columns],
        category_events=scores.category_events[columns],
        gain=gain[columns],
    )


def _earlier_equals(keys: Ints) -> Ints:
    """For each key, how many of those before it are the same."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def _rising(user: Ints, keys: np.ndarray) -> Ints:
    """The order by user, then by `keys` (uint32), then by row. Packed in one integer, they sort by SIMD."""
    row_bits = len(user).bit_length()
    if row_bits + int(user.max(initial=0)).bit_length() > 32:
        return np.lexsort((keys, user))
    packed = (user.astype(np.uint64) << 32 | keys) << row_bits | np.arange(len(user), dtype=np.uint64)
    packed.sort()
    return (packed & (1 << row_bits) - 1).astype(np.int64)


def _falling(user: Ints, scores: Floats) -> Ints:
    """A float's bits rise with it once a negative one's are turned over."""
    bits = scores.astype(np.float32).view(np.int32)
    return _rising(user, (bits ^ (~bits >> 31 & 0x7FFFFFFF)).view(np.uint32))


@kernel
def _reserve(offsets: Ints, order: Ints, pool: Flags, category: Ints32, quotas: tuple[int, int], kept: Flags) -> None:
    """Keep each user's first candidates of `pool` in `order`: so many in all, and so many from one category."""
    reserve, most = quotas
    taken_from = np.empty(reserve, np.int32)
    for user in range(len(offsets) - 1):
        taken = 0
        for column in order[offsets[user] : offsets[user + 1]]:
            if not pool[column]:
                continue
            alike = 0
            for earlier in range(taken):
                alike += taken_from[earlier] == category[column]
            if most == 0 or alike < most or category[column] < 0:
                kept[column], taken_from[taken] = True, category[column]
                taken += 1
                if taken == reserve:
                    break
