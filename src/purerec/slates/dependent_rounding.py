"""
Dependent rounding, for two partitions (categories, and new or old) that systematic sampling cannot keep at once.

Find a slate whose count of every item, cell, category and kind is the floor or ceiling of its expectation, and take
away as much of it as keeps that so. One more expectation is then whole, so there are at most as many slates as items.
Such a slate is a bipartite flow, and with only two kinds on one side a greedy choice finds it.
"""

import numpy as np

from purerec.runtime.arrays import Ints
from purerec.runtime.jit import inner, leaf
from purerec.slates.fixed_point import UNIT

# What a category adds to the floors of its two cells.
_NOTHING, _EITHER, _OLD, _NEW, _BOTH = range(5)


@inner
def _cell_counts(totals: Ints, whole: int, size: int, counts: Ints) -> None:
    """Round each cell's expected count, totals / whole. Cell 2c holds category c's old items and 2c + 1 its new."""
    adds = np.zeros(totals.size // 2, np.int64)
    spare, new_parts = size, 0
    for category in range(adds.size):
        old, new = 2 * category, 2 * category + 1
        counts[old], counts[new] = totals[old] // whole, totals[new] // whole
        spare -= counts[old] + counts[new]
        new_parts += totals[new] % whole
        if totals[old] % whole + totals[new] % whole >= whole:
            adds[category] = _EITHER
    new_left = new_parts // whole
    old_left = spare - new_left
    for category in range(adds.size):
        spare -= adds[category] == _EITHER
    for offer in range(_EITHER, _BOTH + 1):  # the offers that commit least come first
        uses_old, uses_new = offer in (_OLD, _BOTH), offer in (_NEW, _BOTH)
        for category in range(adds.size):
            if spare == 0 or old_left < uses_old or new_left < uses_new:
                break
            old_part, new_part = totals[2 * category] % whole, totals[2 * category + 1] % whole
            if offer == _offer(old_part, new_part, whole):
                adds[category] = offer
                spare, old_left, new_left = spare - 1, old_left - uses_old, new_left - uses_new
    for category in range(adds.size):
        if adds[category] == _EITHER:
            adds[category] = _NEW if new_left > 0 else _OLD
            new_left -= 1
        counts[2 * category] += adds[category] in (_OLD, _BOTH)
        counts[2 * category + 1] += adds[category] in (_NEW, _BOTH)


@leaf
def _offer(old_part: int, new_part: int, whole: int) -> int:
    """What a category adds when it is rounded up, given the fractional parts of its cells."""
    if (old_part + new_part) % whole == 0:
        return _NOTHING
    if old_part + new_part > whole:
        return _BOTH
    return _NEW if old_part == 0 else _OLD if new_part == 0 else _EITHER


@leaf
def _largest_excess(totals: Ints, counts: Ints, whole: int) -> int:
    """How far any cell, category or kind is from its count in the slate."""
    largest, all_new = 0, 0
    for old in range(0, totals.size, 2):
        old_excess, new_excess = totals[old] - counts[old] * whole, totals[old + 1] - counts[old + 1] * whole
        largest = max(largest, max(abs(old_excess + new_excess), max(abs(old_excess), abs(new_excess))))
        all_new += new_excess
    return max(largest, abs(all_new))


@inner
def rounded_slates(shares: Ints, cell: Ints, cells: int, size: int) -> tuple[Ints, Ints]:
    """Weights (m,) that total UNIT and ascending slates (m, size) that add up to `shares`, which are used up."""
    totals, counts, vacancies = np.zeros(cells, np.int64), np.empty(cells, np.int64), np.empty(cells, np.int64)
    for item in range(shares.size):
        totals[cell[item]] += shares[item]
    weights, slates = np.empty(shares.size, np.int64), np.empty((shares.size, size), np.int64)
    whole, count = UNIT, 0
    while whole > 0:
        _cell_counts(totals, whole, size, counts)
        excess = _largest_excess(totals, counts, whole)
        for home in range(cells):
            vacancies[home] = counts[home]
        for item in range(shares.size):
            vacancies[cell[item]] -= shares[item] == whole
        slot = 0
        for item in range(shares.size):
            optional = 0 < shares[item] < whole and vacancies[cell[item]] > 0
            vacancies[cell[item]] -= optional
            if optional or shares[item] == whole:
                slates[count, slot] = item
                slot += 1
                excess = max(excess, whole - shares[item])
            else:
                excess = max(excess, shares[item])
        weights[count] = whole - excess
        for item in slates[count]:
            shares[item] -= weights[count]
            totals[cell[item]] -= weights[count]
        whole, count = excess, count + 1
    return weights[:count], slates[:count]
