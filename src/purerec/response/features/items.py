"""What a log says of each item and category, whoever the user is."""

import numpy as np

from purerec.data import Kind
from purerec.data.windows import VISIT_GAP
from purerec.response.features.repeats import repeat_features
from purerec.response.features.table import ITEM_FEATURES
from purerec.response.histories import Histories
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

_PRIOR_TRIALS, _PRIOR_EVENTS = 20.0, 5.0
# Ages stop here. Beyond it they would only say how long the log is, which differs between training and use.
OLD = 2.0
# How many times an event's weight halves in a horizon.
FADING = {"popularity_now": 4, "popularity_recent": 1, "popularity_lasting": 1 / 3}
_MAX_PERIODS = 12  # of half a horizon each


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


def item_features(
    users: Histories, guests: Histories | None, unclicked: Ints, values: Floats, categories: Ints32, year: float
) -> Floats32:
    """(items, ITEM_FEATURES), all on a log scale. `unclicked` counts each item's impressions without a click.

    Guests count in an item's popularity and age. They say nothing of repeats, since none can be seen to come back.
    """
    histories = users.followed_by(guests)
    item, time, first = histories.item, histories.time, first_meetings(histories, len(values))
    of_users = np.arange(len(item)) < len(users.item)

    def total(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(item, weights, minlength=len(values)).astype(np.float32)

    def log_share(counts: np.ndarray) -> np.ndarray:
        return np.log((counts + 0.1) / (counts.sum() + 1))

    def log_rate(successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
        usual = (successes.sum() + 1) / (trials.sum() + 2)
        return np.log((successes + _PRIOR_TRIALS * usual) / (trials + _PRIOR_TRIALS))

    events, buyers = total(of_users), total(first)
    latest, earliest = np.full(len(values), time.min(initial=0)), np.zeros(len(values), np.float32)
    np.maximum.at(latest, item, time)
    np.minimum.at(earliest, item, time)
    fading = {name: log_share(total(np.exp2(rate * time))) for name, rate in FADING.items()}
    typical_value = np.median(np.abs(values)) or 1.0
    median, steady = _usual_popularity(histories, len(values))
    purchases = (histories.kind == Kind.PURCHASE) & of_users
    columns = fading | {
        "popularity_median": median,
        "popularity_steady": steady,
        "popularity_first_time": log_share(total(first * np.exp2(2 * time))),
        "popularity_ever": log_share(buyers),
        "trend": fading["popularity_now"] - fading["popularity_lasting"],
        "item_repeat_rate": log_rate(total(of_users & ~first), events),
        **repeat_features(users, categories),
        "item_new": buyers == 0,
        "item_novelty": 1 / (1 + buyers),
        "season": _season(histories, categories, year),
        "item_idle": np.log(VISIT_GAP - latest),
        "item_age": np.log(VISIT_GAP + np.minimum(-earliest, OLD)),
        "item_click_rate": log_rate(events, events + unclicked) * unclicked.any(),
        "item_conversion_rate": log_rate(total(purchases), events) * (purchases.sum() < len(users.item)),
        # Rounded, so that a change of currency unit leaves every tree the same.
        "item_value": np.round(np.log(np.maximum(values / typical_value, 0.01)), 3),
    }
    return np.stack([columns[name] for name in ITEM_FEATURES], axis=1, dtype=np.float32)


def _usual_popularity(histories: Histories, item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The median and the squared mean root of an item's shares of recent periods. A promotion moves neither much."""
    period = (-2 * histories.time).astype(np.int32)
    shares = np.zeros((item_count, min(period.max(initial=0) + 1, _MAX_PERIODS)), np.float32)
    for column in range(shares.shape[1]):
        items = histories.item[period == column]
        shares[:, column] = np.bincount(items, minlength=item_count) / max(len(items), 1)
    least = 4 / (len(period) + 1)
    return np.log(np.median(shares, axis=1) + least), np.log(np.sqrt(shares).mean(axis=1) ** 2 + least)


def _season(histories: Histories, categories: Ints32, year: float) -> np.ndarray:
    """By how much each item's share rose a year ago, from the horizon before that moment to the one after it."""
    since = histories.time + year
    if since.min(initial=0) > -0.5:
        return np.zeros(len(categories))
    before, after = (
        np.bincount(histories.item[(start < since) & (since <= start + 1)], minlength=len(categories))
        for start in (-1, 0)
    )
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
