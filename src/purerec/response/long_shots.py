"""How far a value counts. Ranking by chance × value would give spare slots to dear items that almost nobody buys.

Small chances are the least reliable, and ranking picks out those that err upward. So an item is a long shot if its
chance is below a share, the *caution*, of the user's tenth-best chance. Its value then counts as

    typical × (value / typical) ^ (chance / that limit)

where `typical` is the geometric mean value of the user's ten likeliest items. No value is ever raised. Where a plan
maximises lift × value, the lift stands for the chance.
"""

from typing import NamedTuple

import numpy as np

from purerec.response.histories import ItemLists
from purerec.response.selection import select_best
from purerec.response.sorting import sort_order
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

LIKELIEST = 10
_LEVELS = (1.0, 0.5, 0.25, 0.1, 0.0)
_UNVALIDATED = 0.5
_MIN_EARNING_USERS = 100  # With fewer, a difference in what they earn has no reliable standard error.
_NEGLIGIBLE_LOSS, _NEGLIGIBLE_MERIT = 0.005, 0.01


class LongShots(NamedTuple):
    """For each user of a batch."""

    limit: Floats  # the chance below which an item is a long shot
    typical: Floats

    @classmethod
    def of(cls, lists: ItemLists, chance: Floats, value: Floats, caution: float, k: int = LIKELIEST) -> "LongShots":
        """A slate of more than ten measures by its own `k`."""
        scores, out = chance.astype(np.float32), np.zeros((2, len(lists.offsets) - 1))
        _measure_likeliest(lists.offsets, (scores, scores.view(np.int32)), value, max(k, LIKELIEST), out)
        return cls(caution * out[0], out[1])

    def counted(self, lists: ItemLists, chance: Floats, value: Floats) -> Floats:
        """The value that counts, for any candidates of the same users."""
        counted = value.astype(np.float64)
        _discount(lists.offsets, self.limit, self.typical, chance, counted)
        return counted


@kernel
def _measure_likeliest(offsets: Ints, chance: tuple[Floats32, Ints32], value: Floats, count: int, out: Floats) -> None:
    """Write the least chance among each user's `count` likeliest, and their typical value. Both are 0 if none earns."""
    (scores, bits), places = chance, np.empty(count + 1, np.int32)
    for user in range(len(offsets) - 1):
        start, least, logs, earning = offsets[user], np.inf, 0.0, 0
        for place in places[: select_best(bits[start : offsets[user + 1]], count, places)]:
            least = min(least, scores[start + place])
            if value[start + place] > 0:
                logs, earning = logs + np.log(value[start + place]), earning + 1
        if earning:
            out[0, user], out[1, user] = least, np.exp(logs / earning)


@kernel
def _discount(offsets: Ints, limit: Floats, typical: Floats, chance: Floats, value: Floats) -> None:
    for user in range(len(offsets) - 1):
        for column in range(offsets[user], offsets[user + 1]):
            if chance[column] < limit[user] and value[column] > typical[user]:
                value[column] = typical[user] * (value[column] / typical[user]) ** (chance[column] / limit[user])


class HeldOut(NamedTuple):
    """Candidates that a model scored before it saw what happened, and whether each then got a response."""

    lists: ItemLists
    chance: Floats
    value: Floats
    hit: Flags


def choose_caution(batches: list[HeldOut]) -> float:
    """Of the levels that earn about as much as the best, within a standard error, that with most hits and variety.

    Where that too is about the same, the more cautious one.
    """
    if not batches:
        return _UNVALIDATED
    earned, merit = {}, {}
    for level in _LEVELS:
        by_user, hits, items = map(np.concatenate, zip(*(_top_ten(batch, level) for batch in batches), strict=True))
        earned[level], merit[level] = by_user, hits.sum() * len(np.unique(items))
    best = max(earned.values(), key=np.sum)
    if np.count_nonzero(best) < _MIN_EARNING_USERS or best.sum() <= 0:
        return _UNVALIDATED

    def earns_as_much(level: float) -> bool:
        loss = best - earned[level]
        return bool(loss.sum() <= max(loss.std() * np.sqrt(len(loss)), _NEGLIGIBLE_LOSS * best.sum()))

    levels = list(filter(earns_as_much, _LEVELS))
    return max(
        level for level in levels if merit[level] >= (1 - _NEGLIGIBLE_MERIT) * max(map(merit.__getitem__, levels))
    )


def _top_ten(batch: HeldOut, caution: float) -> tuple[Floats, Flags, Ints32]:
    """What each user's plain slate earns; and for all the slots, whether they were hits, and their items."""
    lists, chance, value, hit = batch
    worth = chance * LongShots.of(lists, chance, value, caution).counted(lists, chance, value)
    user = lists.user
    shown = sort_order(user, -worth.astype(np.float32))[np.arange(len(user)) - lists.offsets[user] < LIKELIEST]
    earned = np.bincount(user[shown], (value * hit)[shown], len(lists.offsets) - 1).astype(np.float64)
    return earned, hit[shown], lists.items[shown]
