"""Systematic sampling: the items' shares lie end to end, and a slate is the items found at points one UNIT apart."""

import numpy as np

from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.jit import inner, leaf
from purerec.slates.fixed_point import UNIT


@inner
def ascending(keys: Floats) -> Ints:
    """A stable argsort. Shell's sort, because the lists are short and NumPy's takes seconds to compile."""
    order = np.empty(keys.size, np.int64)
    for position in range(keys.size):
        order[position] = position
    gap = keys.size
    while gap > 1:
        gap = gap * 3 // 8 if gap > 12 else 1
        for position in range(gap, keys.size):
            moving, hole = order[position], position
            while hole >= gap:
                ahead = order[hole - gap]
                if keys[ahead] < keys[moving] or (keys[ahead] == keys[moving] and ahead < moving):
                    break
                order[hole] = ahead
                hole -= gap
            order[hole] = moving
    return order


@leaf
def _replace(slate: Ints, leaving: int, entering: int) -> None:
    """Keep `slate` ascending."""
    slot = 0
    while slate[slot] != leaving:
        slot += 1
    while slot + 1 < slate.size and slate[slot + 1] < entering:
        slate[slot] = slate[slot + 1]
        slot += 1
    while slot > 0 and slate[slot - 1] > entering:
        slate[slot] = slate[slot - 1]
        slot -= 1
    slate[slot] = entering


@inner
def systematic_slates(shares: Ints, order: Ints, size: int) -> tuple[Ints, Ints]:
    """
    Every slate that some offset of the points picks from the items in this order: weights (m,) that total UNIT, and
    the slates (m, size), each ascending. A run of items worth at most c UNITs gives at most c, and likewise at least.
    """
    slate = np.empty(size, np.int64)
    slate[:] = -1
    changes = np.empty(order.size)  # the offset at which a point passes from each item to the next
    end = 0
    for position in range(order.size):
        start, end = end, end + shares[order[position]]
        if -start % UNIT < end - start:
            _replace(slate, -1, order[position])
        changes[position] = (end - 1) % UNIT + 1
    weights, slates = np.empty(order.size, np.int64), np.empty((order.size, size), np.int64)
    count, offset = 0, 0
    for position in ascending(changes):
        change = int(changes[position])
        if change > offset:
            weights[count] = change - offset
            for slot in range(size):
                slates[count, slot] = slate[slot]
            count, offset = count + 1, change
        if change < UNIT:
            _replace(slate, order[position], order[position + 1])
    return weights[:count], slates[:count]
