"""The sparse item-to-item table: for each item, those met most with it, and how strongly by several measures."""

from typing import NamedTuple

import numpy as np

from purerec.response.placements.sequences import Activity, Sequences
from purerec.response.selection import heap_push
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import kernel, leaf
from purerec.runtime.threads import map_in_order

# The first six are shares of an item's pairs, under the weights of `_count`. The others rescale `near` by both items.
MEASURES = ("near", "after", "adjacent", "together", "recent", "now", "cosine", "reverse")
NEAR, AFTER, ADJACENT, TOGETHER, RECENT, NOW, COSINE, REVERSE = range(8)
ITEM_FEATURES = (
    "popularity",
    "popularity_recent",
    "popularity_now",
    "popularity_latest",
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
_NARROWEST, _LEAST_BUDGET = 16, 6_000_000
_REACH = {True: 10, False: 40}  # places either way that pair with an event, by whether the order means anything
_MOST_PAIRS = 400_000_000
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
    ordered: bool


def count_pairs(activity: Activity, sequences: Sequences, items: int, until: float = np.inf) -> PairTable:
    """The table of the events whose `progress` is below `until`."""
    sequences = sequences.where(activity.progress[sequences.rows] < until)
    item, sizes = activity.item[sequences.rows], sequences.sizes
    age = np.float32(min(until, 1.0)) - activity.progress[sequences.rows]
    counts = np.bincount(item, minlength=items)
    sequence = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    reach = _REACH[sequences.ordered]
    while reach > 4 and sizes @ np.minimum(sizes, 2 * reach) > _MOST_PAIRS:
        reach //= 2
    events = _Events(
        sequences.offsets,
        sequence,
        item,
        np.exp2(-age[:, None] / _HALF_LIVES[:2]),
        np.concatenate(([0], np.cumsum(counts))),
        np.argsort(item, kind="stable").astype(np.int32),
        reach,
        sequences.ordered,
    )
    company = (sizes - 1)[sequence]
    widths = _widths(np.bincount(item, np.minimum(company, 2 * reach), items), max(len(item), _LEAST_BUDGET))
    task = max(_ITEMS_PER_TASK, items // 32)
    parts = map_in_order(lambda start: _rows(events, start, widths[start : start + task]), range(0, items, task))
    lengths, totals, other, sums = (np.concatenate(column) for column in zip(*parts, strict=True))
    offsets = np.concatenate(([0], np.cumsum(lengths)))
    _rescale(offsets, other, totals, sums)
    return PairTable(offsets, other, sums.ravel(), _item_features(events, age, company), sequences.ordered)


def _widths(pairs: np.ndarray, budget: int) -> Ints:
    """The most entries that each item may keep. Rows narrow until all of them fit the budget."""
    widest = WIDEST
    while widest > _NARROWEST and np.minimum(pairs, widest).sum() > budget:
        widest -= _NARROWEST
    return np.minimum(pairs, widest).astype(np.int64)


def _item_features(events: _Events, age: Floats32, company: Ints) -> Floats32:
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
    # Ages stop at a half. Beyond it they would only say how long the log is, which differs between training and use.
    columns = log_share(None), recent, now, latest, now - recent, np.log(0.002 + np.minimum(oldest, 0.5))
    return np.stack((*columns, log_mean(again), log_mean(company), np.log1p(counts)), axis=1, dtype=np.float32)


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
        near = after = 1 / np.sqrt(others)
        adjacent = 1 / others
        for nearby in range(low, high):
            if nearby == event:
                continue
            if events.ordered:
                near = 1 / abs(nearby - event)
                after, adjacent = near * (nearby > event), 1.0 * (nearby == event + 1)
            other = events.item[nearby]
            if place_of[other] == 0:
                met += 1
                place_of[other], touched[met] = met, other
                for measure in range(COSINE):
                    sums[met, measure] = 0
            weights = near, after, adjacent, 1.0, near * events.freshness[event, 0], near * events.freshness[event, 1]
            for measure in range(COSINE):
                sums[place_of[other], measure] += weights[measure]
                sums[0, measure] += weights[measure]
    return met


@kernel
def _rescale(offsets: Ints, other: Ints32, totals: Floats32, strengths: np.ndarray) -> None:
    for item in range(len(offsets) - 1):
        for entry in range(offsets[item], offsets[item + 1]):
            ratio = np.sqrt(totals[item] / totals[other[entry]])
            strengths[entry, COSINE] = min(strengths[entry, NEAR] * np.sqrt(ratio), STEPS)
            strengths[entry, REVERSE] = min(strengths[entry, NEAR] * ratio, STEPS)
