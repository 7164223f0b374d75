"""The sparse item-to-item table: for each item, those met most with it, and how strongly by several measures."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from purerec.response.placements.sequences import Activity, Sequences
from purerec.response.selection import select_best
from purerec.response.snapshot import Sparse
from purerec.response.sorting import sort_order
from purerec.response.sparse_rows import heaviest, joined_parts
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import formula, kernel, leaf
from purerec.runtime.jit.simd import Lanes, filler, loader, prefetch, store
from purerec.runtime.threads import map_in_order

# The first six are shares of an item's pairs, under the weights of `_count`. The others rescale `near` by both items.
MEASURES = ("near", "after", "adjacent", "recent", "now", "same_user", "cosine", "reverse")
NEAR, AFTER, ADJACENT, RECENT, NOW, SAME_USER, COSINE, REVERSE = range(8)
ITEM_FEATURES = (
    "popularity",
    "popularity_recent",
    "popularity_now",
    "popularity_latest",
    "popularity_in_small",
    "popularity_as_partner",
    "trend",
    "item_age",
    "item_repeats",
    "item_company",
    "item_events",
)
ITEM_COMPANY, ITEM_EVENTS = ITEM_FEATURES.index("item_company"), ITEM_FEATURES.index("item_events")
# A strength s in [0, 1] is stored as STEPS × √s, in 16 bits.
STEPS = 65535
WIDEST = 128
_NARROWEST, _MIN_BUDGET = 16, 6_000_000
_REACH = {True: 10, False: 40}  # places either way that pair with an event, by whether the order means anything
_USER_ITEMS, _USER_HALF_LIFE = 256, 0.5
_MAX_PAIRS = 300_000_000
_HALF_LIVES = np.array([0.15, 0.03, 0.006], np.float32)  # as shares of the log
_SHRINKAGE = 1.0
_ITEMS_PER_TASK = 4096
_LANES = len(MEASURES)
_load, _fill = loader(_LANES), filler(_LANES)
_ONE_MEASURE = np.eye(_LANES, dtype=np.float32)


class PairTable(NamedTuple):
    """Item i's entries are rows `offsets[i]:offsets[i + 1]`, the strongest first. An item can pair with itself."""

    offsets: Ints
    item: Ints32
    strengths: np.ndarray  # uint16: the MEASURES of each entry in turn
    item_features: Floats32  # (items + 1, ITEM_FEATURES): the last row is for an item with no events
    ordered: bool

    def with_rows(self, old_rows: Ints) -> "PairTable":
        """For a catalogue that has grown. `old_rows` gives each item's earlier row, or -1, and keeps their order."""
        new_row = np.flatnonzero(old_rows >= 0).astype(np.int32)
        offsets = self.offsets[np.concatenate(([0], np.cumsum(old_rows >= 0)))]
        features = self.item_features[np.append(old_rows, -1)]
        return self._replace(offsets=offsets, item=new_row[self.item], item_features=features)


class _Events(NamedTuple):
    """Sequences' events, indexed both by sequence and by item."""

    offsets: Ints
    sequence: Ints32
    item: Ints32
    freshness: Floats32  # (events, 2): the weights of `recent` and `now`
    item_offsets: Ints
    by_item: Ints32
    reach: int
    users: Sparse  # of each item
    tastes: Sparse  # each user's main items, with weights that sum to 1
    ordered: bool


def count_pairs(activity: Activity, sequences: Sequences, items: int, until: float = 1.0) -> PairTable:
    """The table of the events whose `progress` is below `until`."""
    sequences = sequences.where(activity.progress[sequences.rows] < until)
    item, sizes = activity.item[sequences.rows], sequences.sizes
    age = np.float32(until) - activity.progress[sequences.rows]
    counts = np.bincount(item, minlength=items)
    sequence = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    reach = _affordable(sizes, 2 * _REACH[sequences.ordered]) // 2
    users, tastes = _by_user(activity.user[sequences.rows], item, age, items)
    events = _Events(
        offsets=sequences.offsets,
        sequence=sequence,
        item=item,
        freshness=np.exp2(-age[:, None] / _HALF_LIVES[:2]),
        item_offsets=np.concatenate(([0], np.cumsum(counts))),
        by_item=sort_order(item),
        reach=reach,
        users=users,
        tastes=tastes,
        ordered=sequences.ordered,
    )
    company = (sizes - 1)[sequence]
    pairs = np.bincount(item, np.minimum(company, 2 * reach), items)
    pairs += np.diff(np.append(0, np.cumsum(np.diff(tastes.offsets)[users.column]))[users.offsets])
    widths = _widths(pairs, max(len(item), _MIN_BUDGET))
    features = _item_features(events, age, company, until)  # first, so that its scratch is not held beside the table
    task = max(_ITEMS_PER_TASK, items // 32)
    parts = map_in_order(lambda start: _rows(events, start, widths[start : start + task]), range(0, items, task))
    lengths, totals, other, sums = joined_parts(parts)
    offsets = np.concatenate(([0], np.cumsum(lengths)))
    _rescale(offsets, other, totals, sums)
    return PairTable(offsets, other, sums.ravel(), features, sequences.ordered)


def _affordable(sizes: Ints, partners: int) -> int:
    """How many partners each member of groups of these sizes may have."""
    while partners > 10 and sizes @ np.minimum(sizes, partners) > _MAX_PAIRS:
        partners //= 2
    return partners


def _by_user(user: Ints32, item: Ints32, age: Floats32, items: int) -> tuple[Sparse, Sparse]:
    """Each item's users, and each user's main items. What else its buyers like says much of a rare item."""
    counts = sparse.csr_matrix((np.exp2(-age / _USER_HALF_LIFE), (user, item)), (user.max(initial=0) + 1, items)).sqrt()
    sizes, users = np.diff(counts.indptr).astype(np.int64), counts.T.tocsr()
    offsets, column, weight = heaviest(counts, _affordable(sizes, _USER_ITEMS))
    owner = np.repeat(np.arange(len(sizes), dtype=np.int32), np.diff(offsets))
    tastes = Sparse(offsets, column, (weight / np.bincount(owner, weight)[owner]).astype(np.float32))
    return Sparse(users.indptr.astype(np.int64), users.indices.astype(np.int32), users.data), tastes


def _widths(pairs: np.ndarray, budget: int) -> Ints:
    """The most entries that each item may keep. Rows narrow until all of them fit the budget."""
    widest = WIDEST
    while widest > _NARROWEST and np.minimum(pairs, widest).sum() > budget:
        widest -= _NARROWEST
    return np.minimum(pairs, widest).astype(np.int64)


def _item_features(events: _Events, age: Floats32, company: Ints, until: float) -> Floats32:
    item, counts = events.item, np.append(np.diff(events.item_offsets), 0)

    def log_share(weights: np.ndarray | None) -> np.ndarray:
        totals = np.bincount(item, weights, len(counts))
        return np.log((totals + 0.1) / (totals.sum() + 1))

    def log_mean(values: np.ndarray) -> np.ndarray:
        usual = (values.sum() + 1) / (len(values) + 1)
        return np.log((np.bincount(item, values, len(counts)) + 3 * usual) / (counts + 3))

    recent, now, latest = (log_share(np.exp2(-age / half_life)) for half_life in _HALF_LIVES)
    oldest = np.zeros(len(counts), np.float32)
    np.maximum.at(oldest, item, age)
    pairs = item[events.by_item].astype(np.int64) << 32 | events.sequence[events.by_item]
    again = np.zeros(len(item), np.bool_)
    again[events.by_item[1:]] = pairs[1:] == pairs[:-1]
    small = log_share(np.exp2(-age / _HALF_LIVES[:2].mean()) / np.sqrt(1 + company))
    paired = log_share(np.minimum(company, 2 * events.reach) / np.sqrt(np.maximum(company, 1)))  # of all orders' `near`
    # Ages stop at a half, and counts are as for the whole log. That avoids train/serve skew.
    columns = log_share(None), recent, now, latest, small, paired, now - recent, np.log(0.002 + np.minimum(oldest, 0.5))
    return np.stack((*columns, log_mean(again), log_mean(company), np.log1p(counts / until)), axis=1, dtype=np.float32)


class _Tally(NamedTuple):
    """One item's pairs, with a place for each item that it has met. Place 0 holds the totals."""

    place_of: Ints32  # (items,) or 0
    item: Ints32  # by place, as are the sums
    sums: Floats32  # (places, MEASURES), of which those before COSINE are used


@kernel
def _rows(events: _Events, start: int, widths: Ints) -> tuple[Ints, Floats32, Ints32, np.ndarray]:
    """For the items from `start`: each one's number of entries and total of `near`, and the entries."""
    items = len(events.item_offsets) - 1
    sums = np.empty((items + 2, _LANES), np.float32)
    tally, totals = _Tally(np.zeros(items, np.int32), np.empty(items + 2, np.int32), sums), sums[0]
    lengths, near_totals = np.zeros(len(widths), np.int64), np.zeros(len(widths), np.float32)
    room = 0
    for width in widths:
        room += width
    other, strengths = np.empty(room, np.int32), np.zeros((room, len(MEASURES)), np.uint16)
    scores, places, keys = np.empty(items + 1, np.float32), np.empty(WIDEST + 1, np.int32), np.empty(WIDEST, np.int64)
    score_bits, filled = scores.view(np.int32), 0
    for row in range(len(widths)):
        met = _count(events, start + row, tally)
        near, recent, same_user = 1 / totals[NEAR], 1 / totals[RECENT], 1 / totals[SAME_USER]
        scores[0] = 0
        for place in range(1, met + 1):
            tally.place_of[np.uint32(tally.item[place])] = 0
            scores[place] = near * sums[place, NEAR] + recent * sums[place, RECENT] + same_user * sums[place, SAME_USER]
        kept = select_best(score_bits[: met + 1], widths[row], places)
        for best in range(kept):
            keys[best] = np.int64(score_bits[places[best]]) << 32 | places[best]
        for best in range(kept):
            entry = filled + _count_above(keys[:kept], keys[best])
            other[entry] = tally.item[places[best]]
            for measure in range(COSINE):
                strengths[entry, measure] = STEPS * np.sqrt(sums[places[best], measure] / totals[measure])
        lengths[row], near_totals[row] = kept, totals[NEAR]
        filled += kept
    return lengths, near_totals, other[:filled], strengths[:filled]


@formula
def _count_above(keys: Ints, key: int) -> int:
    """The key's rank. For so few keys, counting in SIMD is faster than sorting them."""
    above = 0
    for place in range(len(keys)):
        above += keys[place] > key
    return above


@leaf
def _count(events: _Events, item: int, tally: _Tally) -> int:
    """Sum the weights of the item's pairs, with each other item and in all. Return how many items it met."""
    met, sums, by_item = 0, tally.sums, events.by_item
    store(sums, (0, 0), _LANES, _fill(np.float32(_SHRINKAGE)))
    store(sums, (1, 0), _LANES, _fill(np.float32(0)))
    for link in range(events.item_offsets[item], events.item_offsets[item + 1]):
        event, coming = by_item[link], by_item[min(link + 4, len(by_item) - 1)]
        prefetch(events.sequence, coming)
        prefetch(events.freshness, (coming, 0))
        for place in range(coming - 16, coming + 32, 16):
            prefetch(events.item, place)
        first, stop = events.offsets[events.sequence[event]], events.offsets[events.sequence[event] + 1]
        recent, now = events.freshness[event, 0], events.freshness[event, 1]
        by_nearness = _only(NEAR) + recent * _only(RECENT) + now * _only(NOW)
        # A pair from a small order says more than a pair from a large one.
        others = stop - first - 1
        weights = by_nearness / np.sqrt(others) + (4 * np.sqrt(recent) * _only(AFTER) + _only(ADJACENT)) / others
        total = _fill(np.float32(0))
        for nearby in range(max(first, event - events.reach), min(stop, event + events.reach + 1)):
            if nearby == event:
                continue
            if events.ordered:
                weights = (by_nearness + np.float32(nearby > event) * _only(AFTER)) / abs(nearby - event)
                weights += np.float32(nearby == event + 1) * _only(ADJACENT)
            row, met = _meet(events.item[nearby], met, tally)
            store(sums, (row, 0), _LANES, _load(sums, (row, 0), _LANES) + weights)
            total += weights
        store(sums, (0, 0), _LANES, _load(sums, (0, 0), _LANES) + total)
    users, tastes = events.users, events.tastes
    for link in range(users.offsets[item], users.offsets[item + 1]):
        user, weight = users.column[link], users.weight[link]
        sums[0, SAME_USER] += weight
        for entry in range(np.uint64(tastes.offsets[user]), np.uint64(tastes.offsets[user + 1])):
            if tastes.column[entry] != item:
                row, met = _meet(tastes.column[entry], met, tally)
                sums[row, SAME_USER] += weight * tastes.weight[entry]
    return met


@formula
def _only(measure: int) -> Lanes:
    """1 in this measure's lane, and 0 in the others."""
    return _load(_ONE_MEASURE, (measure, 0), _LANES)


@formula
def _meet(other: int, met: int, tally: _Tally) -> tuple[np.uint32, int]:
    """The item's place, and the new count of items met. Clearing the next place each time spares a branch."""
    known = tally.place_of[np.uint32(other)]
    met += known == 0
    place = np.uint32(known + met * (known == 0))
    tally.place_of[np.uint32(other)], tally.item[place] = place, other
    store(tally.sums, (met + 1, 0), _LANES, _fill(np.float32(0)))
    return place, met


@kernel
def _rescale(offsets: Ints, other: Ints32, totals: Floats32, strengths: np.ndarray) -> None:
    for item in range(len(offsets) - 1):
        for entry in range(offsets[item], offsets[item + 1]):
            ratio = np.sqrt(totals[item] / totals[other[entry]])
            strengths[entry, COSINE] = min(strengths[entry, NEAR] * np.sqrt(ratio), STEPS)
            strengths[entry, REVERSE] = min(strengths[entry, NEAR] * ratio, STEPS)
