"""The sparse item-to-item table: for each item, those met most with it, and how strongly by several measures."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from purerec.response.placements.sequences import Activity, Sequences
from purerec.response.selection import heap_push
from purerec.response.snapshot import Sparse
from purerec.response.sparse_rows import heaviest, joined_parts
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import formula, kernel, leaf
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
        by_item=np.argsort(item, kind="stable").astype(np.int32),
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


@kernel
def _rows(events: _Events, start: int, widths: Ints) -> tuple[Ints, Floats32, Ints32, np.ndarray]:
    """For the items from `start`: each one's number of entries and total of `near`, and the entries."""
    items = len(events.item_offsets) - 1
    place_of, touched = np.zeros(items, np.int32), np.empty(items + 1, np.int32)
    sums = np.empty((items + 1, COSINE), np.float32)
    lengths, near_totals = np.zeros(len(widths), np.int64), np.zeros(len(widths), np.float32)
    room = 0
    for width in widths:
        room += width
    other, strengths = np.empty(room, np.int32), np.zeros((room, len(MEASURES)), np.uint16)
    scores, places = np.empty(WIDEST, np.float32), np.empty(WIDEST, np.int32)
    filled = 0
    for row in range(len(widths)):
        met = _count(events, start + row, place_of, touched, sums)
        kept, width = 0, widths[row]
        for place in range(1, met + 1):
            place_of[touched[place]] = 0
            score = sums[place, NEAR] / sums[0, NEAR] + sums[place, RECENT] / sums[0, RECENT]
            score += sums[place, SAME_USER] / sums[0, SAME_USER]
            if kept < width or score > scores[0]:
                kept = heap_push(scores[:width], places, kept, score, place)
        lengths[row], near_totals[row] = kept, sums[0, NEAR]
        for rank in range(kept - 1, -1, -1):  # The heap gives up its weakest first.
            other[filled + rank] = touched[places[0]]
            for measure in range(COSINE):
                strengths[filled + rank, measure] = STEPS * np.sqrt(sums[places[0], measure] / sums[0, measure])
            heap_push(scores[:kept], places, kept, np.inf, 0)
        filled += kept
    return lengths, near_totals, other[:filled], strengths[:filled]


@leaf
def _count(events: _Events, item: int, place_of: Ints32, touched: Ints32, sums: Floats32) -> int:
    """Sum the weights of the item's pairs with each other item in rows 1 and up of `sums`, and of all in row 0."""
    met = 0
    for measure in range(COSINE):
        sums[0, measure] = _SHRINKAGE
    for event in events.by_item[events.item_offsets[item] : events.item_offsets[item + 1]]:
        low = max(events.offsets[events.sequence[event]], event - events.reach)
        high = min(events.offsets[events.sequence[event] + 1], event + events.reach + 1)
        others = events.offsets[events.sequence[event] + 1] - events.offsets[events.sequence[event]] - 1
        # A pair from a small order says more than a pair from a large one.
        near, adjacent = 1 / np.sqrt(others), 1 / others
        after = 4 * adjacent * np.sqrt(events.freshness[event, 0])
        for nearby in range(low, high):
            if nearby == event:
                continue
            if events.ordered:
                near = 1 / abs(nearby - event)
                after, adjacent = near * (nearby > event), 1.0 * (nearby == event + 1)
            met = _meet(events.item[nearby], met, place_of, touched, sums)
            weights = near, after, adjacent, near * events.freshness[event, 0], near * events.freshness[event, 1]
            for measure in range(SAME_USER):
                sums[place_of[events.item[nearby]], measure] += weights[measure]
                sums[0, measure] += weights[measure]
    users, tastes = events.users, events.tastes
    for link in range(users.offsets[item], users.offsets[item + 1]):
        sums[0, SAME_USER] += users.weight[link]
        for entry in range(tastes.offsets[users.column[link]], tastes.offsets[users.column[link] + 1]):
            if tastes.column[entry] != item:
                met = _meet(tastes.column[entry], met, place_of, touched, sums)
                sums[place_of[tastes.column[entry]], SAME_USER] += users.weight[link] * tastes.weight[entry]
    return met


@formula
def _meet(other: int, met: int, place_of: Ints32, touched: Ints32, sums: Floats32) -> int:
    if place_of[other] == 0:
        met += 1
        place_of[other], touched[met] = met, other
        for measure in range(COSINE):
            sums[met, measure] = 0
    return met


@kernel
def _rescale(offsets: Ints, other: Ints32, totals: Floats32, strengths: np.ndarray) -> None:
    for item in range(len(offsets) - 1):
        for entry in range(offsets[item], offsets[item + 1]):
            ratio = np.sqrt(totals[item] / totals[other[entry]])
            strengths[entry, COSINE] = min(strengths[entry, NEAR] * np.sqrt(ratio), STEPS)
            strengths[entry, REVERSE] = min(strengths[entry, NEAR] * ratio, STEPS)
