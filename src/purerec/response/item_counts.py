"""What is counted of each item. Counts of different users add up, so a log can be counted a part at a time."""

from typing import NamedTuple

import numpy as np

from purerec.data import Kind
from purerec.response.histories import Histories
from purerec.runtime.arrays import Floats, Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

# How many times an event's weight halves in a horizon.
FADING = {"popularity_now": 4, "popularity_recent": 1, "popularity_lasting": 1 / 3}
_FIRST_TIME_FADING = 2
MAX_PERIODS = 12  # of half a horizon each
# Columns of `ItemCounts.totals`. EVENTS, REPEATS and PURCHASES leave guests out. The periods follow from PERIODS on.
ALL_EVENTS, BUYERS, EVENTS, REPEATS, PURCHASES, UNCLICKED, BEFORE_A_YEAR_AGO, AFTER_A_YEAR_AGO, PERIODS = range(9)
_PURCHASE = int(Kind.PURCHASE)


class ItemCounts(NamedTuple):
    totals: Ints32  # (items, PERIODS + MAX_PERIODS)
    faded: Floats  # (items, 4): the events under each of FADING, and then each user's first one
    earliest: Floats32  # 0 for an item with no events
    latest: Floats32  # -inf for an item with no events

    @classmethod
    def empty(cls, items: int) -> "ItemCounts":
        totals, faded = np.zeros((items, PERIODS + MAX_PERIODS), np.int32), np.zeros((items, len(FADING) + 1))
        return cls(totals, faded, np.zeros(items, np.float32), np.full(items, -np.inf, np.float32))

    @property
    def buyers(self) -> Ints32:
        return self.totals[:, BUYERS]

    def copy(self) -> "ItemCounts":
        return ItemCounts(self.totals.copy(), self.faded.copy(), self.earliest.copy(), self.latest.copy())

    def add(self, users: Histories, guests: Histories | None, unclicked: Ints, year: float) -> None:
        """Count these users too. `unclicked` is each item's impressions without a click, and `year` is in horizons."""
        histories = users.followed_by(guests)
        weights = np.empty((self.faded.shape[1], len(histories.time)), np.float32)
        for row, rate in zip(weights, (*FADING.values(), _FIRST_TIME_FADING), strict=True):
            np.exp2(rate * histories.time, out=row)
        _count(self, histories, len(users.item), weights, np.float32(year))
        self.totals[:, UNCLICKED] += unclicked


@kernel
def _count(counts: ItemCounts, histories: Histories, user_rows: int, weights: Floats32, year: np.float32) -> None:
    totals, faded, last = counts.totals, counts.faded, len(weights) - 1
    last_user = np.full(len(totals), -1, np.int32)
    for user in range(len(histories.offsets) - 1):
        for row in range(histories.offsets[user], histories.offsets[user + 1]):
            item, time, of_user = histories.item[row], histories.time[row], row < user_rows
            is_first, since_a_year_ago, period = last_user[item] != user, time + year, int(-2 * time)
            last_user[item] = user
            totals[item, ALL_EVENTS] += 1
            totals[item, BUYERS] += is_first
            totals[item, EVENTS] += of_user
            totals[item, REPEATS] += of_user & (not is_first)
            totals[item, PURCHASES] += of_user & (histories.kind[row] == _PURCHASE)
            totals[item, BEFORE_A_YEAR_AGO] += (since_a_year_ago > -1) & (since_a_year_ago <= 0)
            totals[item, AFTER_A_YEAR_AGO] += (since_a_year_ago > 0) & (since_a_year_ago <= 1)
            if 0 <= period < MAX_PERIODS:
                totals[item, PERIODS + period] += 1
            for column in range(last):
                faded[item, column] += weights[column, row]
            faded[item, last] += is_first * weights[last, row]
            counts.earliest[item] = min(counts.earliest[item], time)
            counts.latest[item] = max(counts.latest[item], time)
