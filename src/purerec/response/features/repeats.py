"""How often, and how soon, each item is bought again, for the number of visits that its buyers went on to make."""

import numpy as np

from purerec.data import Kind
from purerec.data.windows import VISIT_GAP
from purerec.response.histories import Histories
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints32
from purerec.runtime.jit import kernel

_UNLIKELY = 0.2  # Below this chance of no repeat, an item is more and more taken for a thing bought once.
_PRIOR_REPEATS = 2.0  # An item's own record counts as much as its category's once this many repeats are expected.


def repeat_features(histories: Histories, category: Ints32) -> dict[str, Floats]:
    """Each item's repeat buyers over the number expected, its usual interval, and the chance that it recurs at all.

    The first two are shrunk toward the category's, and that toward the log's.
    Only purchases count, where there are any.
    """
    purchases = histories.kind == Kind.PURCHASE
    item, later_visits, repeated, gaps, log_gaps = _repeats(histories, purchases | ~purchases.any(), len(category))
    band = (2 * np.log2(1 + later_visits, dtype=np.float32)).astype(np.uint8)
    chance = np.bincount(band, repeated) / np.maximum(np.bincount(band), 1)
    observed, expected = (np.bincount(item, weights, len(category)) for weights in (repeated, chance[band]))
    interval = _shrunk(log_gaps, gaps, category, log_gaps.sum() / max(gaps.sum(), 1))
    code = category + 1
    in_category = _chance_of_recurring(np.bincount(code, observed), np.bincount(code, expected))[code]
    recurs = np.minimum(_chance_of_recurring(observed, expected), np.where(category < 0, 1, in_category))
    lift = _shrunk(observed, expected, category, 1.0)
    return {"item_repeat_lift": np.log(lift), "item_interval": interval, "item_recurs": np.log(recurs)}


def _chance_of_recurring(observed: np.ndarray, expected: np.ndarray) -> Floats:
    """That it is not a thing bought only once. It is 1 unless there is no repeat where many were expected."""
    none_by_chance = (_PRIOR_REPEATS / (_PRIOR_REPEATS + expected)) ** _PRIOR_REPEATS
    return np.where((observed == 0) & (none_by_chance < _UNLIKELY), (none_by_chance / _UNLIKELY) ** 2, 1.0)


def _shrunk(sums: np.ndarray, counts: np.ndarray, category: Ints32, overall: float) -> Floats:
    code = category + 1
    usual = (np.bincount(code, sums) + _PRIOR_REPEATS * overall) / (np.bincount(code, counts) + _PRIOR_REPEATS)
    return (sums + _PRIOR_REPEATS * usual[code]) / (counts + _PRIOR_REPEATS)


@kernel
def _repeats(histories: Histories, counted: Flags, items: int) -> tuple[Ints32, Ints32, Flags, Floats32, Floats32]:
    """For each pair: its item, the user's visits since its first, and whether it recurred. For each item: the number of
    gaps between a pair's visits, and the sum of their logarithms."""
    rows = len(counted)
    pair_item, later_visits, repeated = np.empty(rows, np.int32), np.empty(rows, np.int32), np.zeros(rows, np.bool_)
    pair_of, last_time = np.full(items, -1, np.int64), np.zeros(items, np.float32)
    gaps, log_gaps = np.zeros(items, np.float32), np.zeros(items, np.float32)
    pairs = 0
    for user in range(len(histories.offsets) - 1):
        first_pair, visits, visit_time = pairs, 0, -np.inf
        for row in range(histories.offsets[user], histories.offsets[user + 1]):
            if not counted[row]:
                continue
            item = histories.item[row]
            if histories.time[row] - visit_time > VISIT_GAP:
                visits, visit_time = visits + 1, histories.time[row]
            if pair_of[item] < first_pair:
                pair_of[item], pair_item[pairs], later_visits[pairs] = pairs, item, -visits
                pairs += 1
            elif visit_time > last_time[item]:
                repeated[pair_of[item]] = True
                gaps[item] += 1
                log_gaps[item] += np.log(visit_time - last_time[item])
            last_time[item] = visit_time
        for pair in range(first_pair, pairs):
            later_visits[pair] += visits
    return pair_item[:pairs], later_visits[:pairs], repeated[:pairs], gaps, log_gaps
