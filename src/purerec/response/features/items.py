"""What a log says of each item and category, whoever the user is."""

import numpy as np

from purerec.data.windows import VISIT_GAP
from purerec.response.features.repeats import repeat_features
from purerec.response.features.table import ITEM_FEATURES
from purerec.response.histories import Histories
from purerec.response.item_counts import (
    AFTER_A_YEAR_AGO,
    ALL_EVENTS,
    BEFORE_A_YEAR_AGO,
    BUYERS,
    EVENTS,
    FADING,
    PERIODS,
    PURCHASES,
    REPEATS,
    UNCLICKED,
    ItemCounts,
)
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints32
from purerec.runtime.jit import kernel

_PRIOR_TRIALS, _PRIOR_EVENTS = 20.0, 5.0
# Ages stop here. Beyond it they would only say how long the log is, which differs between training and use.
OLD = 2.0


@kernel
def first_meetings(histories: Histories, item_count: int) -> Flags:
    """Flag each row that is its user's first with its item."""
    last_user = np.full(item_count, -1, np.int32)
    first = np.empty(len(histories.item), np.bool_)
    for user in range(len(histories.offsets) - 1):
        for row in range(histories.offsets[user], histories.offsets[user + 1]):
            first[row] = last_user[histories.item[row]] != user
            last_user[histories.item[row]] = user
    return first


def item_features(counts: ItemCounts, users: Histories, values: Floats, categories: Ints32, year: float) -> Floats32:
    """(items, ITEM_FEATURES), all on a log scale. `counts` are of the `users` and of anyone else.

    Guests count in an item's popularity and age. They say nothing of repeats, since none can be seen to come back.
    """

    def log_share(counts: np.ndarray) -> np.ndarray:
        return np.log((counts + 0.1) / (counts.sum() + 1))

    def log_rate(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
        usual = (successes.sum() + 1) / (trials.sum() + 2)
        return np.log((successes + _PRIOR_TRIALS * usual) / (trials + _PRIOR_TRIALS))

    totals, start = counts.totals.T, counts.earliest.min(initial=0)
    events, buyers, repeats, purchases = totals[[EVENTS, BUYERS, REPEATS, PURCHASES]].astype(np.float32, order="C")
    *faded, first_time = counts.faded.T.astype(np.float32, order="C")
    fading = dict(zip(FADING, map(log_share, faded), strict=True))
    typical_value = np.median(np.abs(values)) or 1.0
    median, steady = _usual_popularity(counts, periods=int(-2 * start) + 1)
    columns = fading | {
        "popularity_median": median,
        "popularity_steady": steady,
        "popularity_first_time": log_share(first_time),
        "popularity_ever": log_share(buyers),
        "trend": fading["popularity_now"] - fading["popularity_lasting"],
        "item_repeat_rate": log_rate(repeats, events),
        **repeat_features(users, categories),
        "item_new": buyers == 0,
        "item_novelty": 1 / (1 + buyers),
        "season": np.zeros(len(values)) if start + year > -0.5 else _season(counts, categories),
        "item_idle": np.log(VISIT_GAP - np.maximum(counts.latest, start)),
        "item_age": np.log(VISIT_GAP + np.minimum(-counts.earliest, OLD)),
        "item_click_rate": log_rate(events, events + totals[UNCLICKED]) * totals[UNCLICKED].any(),
        "item_conversion_rate": log_rate(purchases, events) * (totals[PURCHASES].sum() < totals[EVENTS].sum()),
        # Rounded, so that a change of currency unit leaves every tree the same.
        "item_value": np.round(np.log(np.maximum(values / typical_value, 0.01)), 3),
    }
    return np.stack([columns[name] for name in ITEM_FEATURES], axis=1, dtype=np.float32)


def _usual_popularity(counts: ItemCounts, periods: int) -> tuple[np.ndarray, np.ndarray]:
    """The median and the squared mean root of an item's shares of recent periods. A promotion moves neither much."""
    by_period = counts.totals[:, PERIODS : PERIODS + periods]
    shares = (by_period / np.maximum(by_period.sum(axis=0), 1)).astype(np.float32)
    least = 4 / (int(counts.totals[:, ALL_EVENTS].sum()) + 1)
    return np.log(np.median(shares, axis=1) + least), np.log(np.sqrt(shares).mean(axis=1) ** 2 + least)


def _season(counts: ItemCounts, categories: Ints32) -> np.ndarray:
    """By how much each item's share rose a year ago, from the horizon before that moment to the one after it."""
    before, after = counts.totals.T[[BEFORE_A_YEAR_AGO, AFTER_A_YEAR_AGO]]
    expected, code = before * (after.sum() + 1) / (before.sum() + 1), categories + 1
    in_category = (np.bincount(code, after) + _PRIOR_TRIALS) / (np.bincount(code, expected) + _PRIOR_TRIALS)
    return np.log((after + _PRIOR_EVENTS * in_category[code]) / (expected + _PRIOR_EVENTS))


def category_shares(histories: Histories, groups: Ints32, categories: Ints32) -> Floats32:
    """(groups + 1, categories + 1): each group's share of events in each category, shrunk toward everyone's.

    Code -1, for no group or no category, indexes the last row or column. The last row is everyone's.
    """
    shape = groups.max(initial=-1) + 2, categories.max(initial=-1) + 2
    cell = np.ravel_multi_index((groups[histories.user], categories[histories.item]), shape, mode="wrap")
    counts = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    overall = (counts.sum(axis=0) + 1) / (counts.sum() + shape[1])
    prior_events = _PRIOR_TRIALS * shape[1]
    shares = (counts + prior_events * overall) / (counts.sum(axis=1, keepdims=True) + prior_events)
    shares[-1] = overall
    return shares.astype(np.float32)
