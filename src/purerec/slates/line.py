"""Systematic sampling: items lie end to end, and a slate is those under a comb whose teeth are one UNIT apart."""

import numpy as np

from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.jit import inner, leaf
from purerec.slates.lengths import UNIT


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
def slates_on_line(lengths: Ints, line: Ints, size: int) -> tuple[Ints, Ints]:
    """
    Every slate that the comb picks from the items in the order `line`: weights (m,) that total UNIT, and the slates
    (m, size), each ascending. A run of items no longer than c UNITs gives at most c, and one no shorter at least c.
    """
    slate = np.empty(size, np.int64)
    slate[:] = -1
    crossings = np.empty(line.size)  # the comb's offset at which a tooth passes from each item to the next
    end = 0
    for position in range(line.size):
        start, end = end, end + lengths[line[position]]
        if -start % UNIT < end - start:
            _replace(slate, -1, line[position])
        crossings[position] = (end - 1) % UNIT + 1
    weights, slates = np.empty(line.size, np.int64), np.empty((line.size, size), np.int64)
    count, offset = 0, 0
    for position in ascending(crossings):
        crossing = int(crossings[position])
        if crossing > offset:
            weights[count] = crossing - offset
            for slot in range(size):
                slates[count, slot] = slate[slot]
            count, offset = count + 1, crossing
        if crossing < UNIT:
            _replace(slate, line[position], line[position + 1])
    return weights[:count], slates[:count]
