"""Cutting each user's scored candidates down to those that the solver sees."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from purerec.policy import crowded_categories
from purerec.recommender.lift import LiftPredictor, LiftPrior, PairTraits
from purerec.recommender.pipeline.pairings import Pairings
from purerec.recommender.queries import Batch
from purerec.recommender.rules import GroupCap
from purerec.response import ItemLists, LongShots, Scores
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

# Where no lift is left to gain, this share of the response still puts likelier items first.
_MIN_GAIN = 1e-3


@dataclass(frozen=True)
class Shortlist:
    """One entry a candidate. A user's are in order of item id, which is how the solver breaks ties."""

    lists: ItemLists
    stages: list[Floats]  # each stage's probability
    value: Floats  # of one purchase by this user
    counted_value: Floats  # what the plan counts of that, which is less for a long shot
    times_had: Floats32  # as in `Scores`
    category_events: Floats32  # the user's events in the item's category
    gain: Floats  # what the plan counts, in units of `value`: the lift where it maximises added value, or the response
    boost: Floats | float = 0.0  # what boosts add to the utility, in choosing and ordering a slate
    long_shots: LongShots | None = None  # where the plan has any caution
    pinned: Ints32 | None = None  # slots, or 0

    @property
    def seen(self) -> Flags:
        """Whether the item is in the user's history."""
        return self.times_had > 0

    @property
    def response(self) -> Floats:
        return reduce(np.multiply, self.stages)


def pairs_of(candidates: Scores | Shortlist, log_slot: Floats | float, rows: Ints | slice = slice(None)) -> PairTraits:
    """Some candidates, as lift is predicted from them."""
    items, response = candidates.lists.items[rows], candidates.response[rows]
    return PairTraits(
        items,
        candidates.times_had[rows],
        response,
        candidates.category_events[rows],
        log_slot if isinstance(log_slot, np.ndarray) else np.full(len(items), log_slot),
    )


@dataclass(frozen=True)
class ShortlistConfig:
    """Which candidates to keep: the `size` of highest prior utility, and the `reserve` best of each of `sets`."""

    k: int
    size: int
    reserve: int
    sets: list[Flags]  # each (items,)
    # The solver and the draw keep the first cap, and so does a reserve, so that it can fill a slate. They take only
    # one, so the others hold by keeping no more candidates of a group than a slate may have.
    caps: list[GroupCap]
    min_new: int  # if any, new and old items have a reserve each
    by_response: bool  # so do the likeliest items
    family: Ints32 | None  # (items,) -1 for none
    max_per_family: int  # only so many of a family stay, so the cap holds for every slate that the solver can make
    near_copies: GroupCap | None  # likewise, but it gives way for a user who has too few other candidates
    lift: LiftPredictor | LiftPrior | None  # where the plan maximises added value
    caution: float  # about long shots, as in `response/long_shots.py`
    log_slot: float  # the mean over a slate, at which lift is taken until the slots are drawn
    boost: Floats | None  # (items,) factors
    pinned: Ints32 | None  # (items,) slots, or 0
    pairings: Pairings | None

    @cached_property
    def pins(self) -> Ints32:
        return np.flatnonzero([] if self.pinned is None else self.pinned).astype(np.int32)

    def pinned_slots(self, candidates: ItemLists, context: ItemLists) -> Ints32 | None:
        pinned = None if self.pinned is None else self.pinned[candidates.items]
        if self.pairings is None or not len(context.items):
            return pinned
        pinned = np.zeros(len(candidates.items), np.int32) if pinned is None else pinned
        return self.pairings.slots(candidates, context, pinned, self.k, self.caps)

    def gains(self, scores: Scores) -> Floats:
        """What showing each candidate adds, in purchases of it. Times the value, it is the added value."""
        if self.lift is None:
            return scores.response
        pairs = pairs_of(scores, self.log_slot)
        return np.maximum(self.lift.predict(pairs), _MIN_GAIN * pairs.response)


def shortlist(
    scores: Scores, config: ShortlistConfig, batch: Batch, *, value: Floats, item_category: Ints32, beside_context: bool
) -> Shortlist:
    """`beside_context`: the slate will stand beside the context's items, so it leaves out their other sizes."""
    (offsets, items), stages, seen = scores.lists, scores.stages, scores.seen
    gain = config.gains(scores)
    counted, long_shots = value, None
    if scores.priority is not None:
        counted = scores.priority / np.maximum(gain, 1e-12)
    elif config.caution:
        long_shots = LongShots.of(scores.lists, gain, value, config.caution, config.k)
        counted = long_shots.counted(scores.lists, gain, value)
    worth, boost = gain * counted, None
    if config.boost is not None:
        boost = (config.boost[items] - 1) * np.abs(worth)
        worth = worth + boost
    if (pinned := config.pinned_slots(scores.lists, batch.context)) is not None:
        worth = np.where(pinned, np.inf, worth)
    best_first = _falling(offsets, worth)
    allowed, spare, kept = np.ones(len(items), np.bool_), np.zeros(len(items), np.bool_), np.zeros(len(items), np.bool_)
    if config.family is not None:
        family = config.family.take(items)
        allowed = ~_beyond_cap(offsets, best_first, family, config.max_per_family, 0)
        if beside_context:
            beside = batch.context
            taken = ItemLists(offsets, family + 1).among(ItemLists(beside.offsets, config.family[beside.items] + 1))
            allowed &= (family < 0) | ~taken
    if config.near_copies:
        copies = config.near_copies.group.take(items)
        spare = _beyond_cap(offsets, best_first, copies, config.near_copies.most, config.reserve)
        if pinned is not None:  # Pins come first, so they count towards the cap, but it never drops one.
            spare &= pinned == 0
        if config.sets:
            best_first = best_first[_sorted(offsets, spare.take(best_first).astype(np.int32))]
    if len(config.caps) > 1 or (config.caps and pinned is not None):
        allowed = _within_caps(scores, config, pinned, best_first[allowed[best_first]])
    _keep_first(offsets, best_first, allowed & ~spare, items, (config.size, 0), kept)
    if config.sets:
        group, most = (config.caps[0].group, config.caps[0].most) if config.caps else (item_category, 0)
        category = group[items]
        pools = [members[items] & allowed for members in config.sets]
        if config.caps or config.min_new or config.by_response:
            # The first set then holds all items, and belongs to no exposure rule.
            pools[0] &= ~spare
        if config.min_new:
            pools = [pool & kind for pool in pools for kind in (seen, ~seen)]
        for order in [best_first, _falling(offsets, scores.response)] if config.by_response else [best_first]:
            for pool in pools:
                _keep_first(offsets, order, pool, category, (config.reserve, most), kept)
    (columns,) = kept.nonzero()
    offsets = columns.searchsorted(offsets)
    columns = columns.take(_sorted(offsets, items.take(columns)))
    listed = ItemLists(offsets, items.take(columns))
    return Shortlist(
        lists=listed,
        stages=[stage.take(columns) for stage in stages],
        value=value.take(columns),
        counted_value=counted.take(columns),
        times_had=scores.times_had.take(columns),
        category_events=scores.category_events.take(columns),
        gain=gain.take(columns),
        boost=0.0 if boost is None else boost[columns],
        long_shots=long_shots,
        pinned=None if pinned is None else pinned.take(columns),
    )


@kernel
def _beyond_cap(offsets: Ints, order: Ints, group: Ints32, most: int, others_needed: int) -> Flags:
    """The candidates that have `most` of their group before them in `order`, for the users who have enough others."""
    beyond = np.zeros(len(order), np.bool_)
    for user in range(len(offsets) - 1):
        start, stop = offsets[user], offsets[user + 1]
        crowded, groups = crowded_categories(group[start:stop], most)
        counts, others = np.zeros(groups, np.int32), stop - start
        for column in order[start:stop]:
            number = crowded[column - start]
            if number >= 0:
                counts[number] += 1
                beyond[column] = counts[number] > most
                others -= beyond[column]
        for column in range(start, stop if others < others_needed else start):
            beyond[column] = False
    return beyond


def _within_caps(scores: Scores, config: ShortlistConfig, pinned: Ints32 | None, order: Ints) -> Flags:
    """
    The first candidates in `order` that keep every cap but the solver's. Those that make one whole slate under all the
    caps, with its pins and new items, go first: each group's best might otherwise crowd into a few of the solver's.
    """
    user, items = scores.lists.user, scores.lists.items
    groups = [np.unique_inverse(user << 32 | cap.group[items] + 1)[1] for cap in config.caps]
    codes = np.array(
        [user, *(np.where(cap.group[items] < 0, -1, own) for cap, own in zip(config.caps, groups, strict=True))]
    )
    counts = np.zeros((len(codes), max(len(items), len(scores.lists.offsets))), np.int64)
    admitted, (solvers, *others), unlimited = (
        np.zeros(len(items), np.bool_),
        (cap.most for cap in config.caps),
        len(items),
    )

    def admit(columns: Ints, for_a_user: int, for_the_solver: int) -> None:
        _admit(columns, codes, np.array([for_a_user, for_the_solver, *others]), counts, admitted)

    if pinned is not None:
        admit(order[pinned[order] > 0], unlimited, solvers)
        # What pins leave no room for can never be shown, and would take the floor away from all the rest.
        order = order[(codes[1, order] < 0) | (counts[1, codes[1, order]] < solvers)]
    if config.min_new:
        pins = len(config.pins) + (config.k if config.pairings else 0)  # at most, for any user
        admit(order[~scores.seen[order]], config.min_new + pins, solvers)
    admit(order, unlimited, solvers)
    admit(order, unlimited, unlimited)
    return admitted


@kernel
def _admit(columns: Ints, codes: Ints, most: Ints, counts: Ints, admitted: Flags) -> None:
    """Admit each in turn if its group has room under every cap. `codes` and `counts` have a row for each cap."""
    for column in columns:
        fits = not admitted[column]
        for cap in range(len(most)):
            fits &= codes[cap, column] < 0 or counts[cap, codes[cap, column]] < most[cap]
        admitted[column] |= fits
        for cap in range(len(most)):
            if fits and codes[cap, column] >= 0:
                counts[cap, codes[cap, column]] += 1


def _falling(offsets: Ints, scores: Floats) -> Ints:
    """A float's bits rise with it once a negative one's are turned over."""
    bits = scores.astype(np.float32).view(np.int32)
    return _sorted(offsets, bits ^ (~bits >> 31 & 0x7FFFFFFF))


def _sorted(offsets: Ints, keys: Ints32) -> Ints:
    """The order by user, then by `keys` read as unsigned, then by row. Packed in one integer, they sort by SIMD."""
    packed = keys.view(np.uint32).astype(np.int64) << 31 | np.arange(len(keys))
    for start, stop in pairwise(offsets.tolist()):
        packed[start:stop].sort()
    packed &= 0x7FFFFFFF
    return packed


@kernel
def _keep_first(
    offsets: Ints, order: Ints, pool: Flags, category: Ints32, quotas: tuple[int, int], kept: Flags
) -> None:
    """Keep each user's first candidates of `pool` in `order`: so many in all, and any limit for one category."""
    reserve, most = quotas
    taken_from = np.empty(reserve, np.int32)
    for user in range(len(offsets) - 1):
        taken = 0
        for column in order[offsets[user] : offsets[user + 1]]:
            if not pool[column]:
                continue
            alike = 0
            for earlier in range(taken if most else 0):
                alike += taken_from[earlier] == category[column]
            if most == 0 or alike < most or category[column] < 0:
                kept[column], taken_from[taken] = True, category[column]
                taken += 1
                if taken == reserve:
                    break
