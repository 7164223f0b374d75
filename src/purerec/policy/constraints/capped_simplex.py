"""Sharing out a total among items with a floor and a cap, and among categories with a cap: the innermost loops."""

import math

import numpy as np

from purerec.policy.constraints.limits import Limits
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, leaf, vector_kernel

MASS_ERROR = 1e-12  # mass that is only rounding error
_FEW = 24


@vector_kernel
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for row in range(left.size):
        total += left[row] * right[row]
    return total


@leaf
def _ranked_value(values: Floats, rank: int, heap: Floats) -> float:
    """The rank-th largest value. `heap` holds the largest so far: in order if they are few, else as a min-heap."""
    for node in range(rank):
        heap[node] = -np.inf
    for row in range(values.size):
        value = values[row]
        if value <= heap[0]:
            continue
        if rank <= _FEW:  # More steps than a heap takes, but no branch to mispredict.
            for node in range(rank - 1):
                lower, upper = heap[node], heap[node + 1]
                lower = lower if lower > value else value
                heap[node] = lower if lower < upper else upper
            heap[rank - 1] = heap[rank - 1] if heap[rank - 1] > value else value
            continue
        node, child = 0, 1
        while child < rank:
            if child + 1 < rank:
                child += heap[child + 1] < heap[child]
            if heap[child] >= value:
                break
            heap[node] = heap[child]
            node, child = child, 2 * child + 1
        heap[node] = value
    return heap[0]


@vector_kernel
def _threshold(heights: Floats, width: float, spare: float) -> float:
    """The level at which Σ clip(height + level, 0, width) = spare, known to lie in [0, width]: bracketed Newton."""
    low, high = -width, 2 * width
    level = spare / heights.size
    for _ in range(100):
        mass, slope = 0.0, 0
        for row in range(heights.size):
            share = heights[row] + level
            slope += (share > 0.0) & (share < width)
            share = share if share > 0.0 else 0.0
            mass += share if share < width else width
        if abs(mass - spare) <= MASS_ERROR / 16:
            break
        if mass < spare:
            low = level
        else:
            high = level
        level += (spare - mass) / slope
        if not low < level < high:
            level = (low + high) / 2
    return level


@leaf
def fill_items(point: Floats, floor: float, cap: float, total: float, greedy: bool, out: Floats) -> None:
    """
    Among floor ≤ out ≤ cap with Σ out = total, the nearest to `point`, or if `greedy` the one with the largest
    point·out (ties to the earlier row). No sort and no allocation.
    """
    size, width, spare = point.size, cap - floor, total - point.size * floor
    if spare <= MASS_ERROR or spare >= size * width - MASS_ERROR:
        for row in range(size):
            out[row] = floor if spare <= MASS_ERROR else cap
        return
    # The last item that a greedy fill reaches is within `width` of the threshold, so measuring heights from it
    # keeps every digit that matters however large the point is.
    rank = min(math.ceil((spare - MASS_ERROR / 2) / width), size)
    anchor = _ranked_value(point, rank, out)
    for row in range(size):
        out[row] = point[row] - anchor
    if greedy:
        full = 0
        for row in range(size):
            full += out[row] > 0.0
        for row in range(size):
            if out[row] == 0.0 and full < rank:
                left = spare - full * width
                out[row] = cap if left > width - MASS_ERROR else floor + left
                full += 1
            else:
                out[row] = cap if out[row] > 0.0 else floor
        return
    level = _threshold(out, width, spare)
    for row in range(size):
        share = out[row] + level + floor
        share = share if share > floor else floor
        out[row] = share if share < cap else cap


@inner
def category_masses(policy: Floats, limits: Limits) -> Floats:
    """(categories + 1,) each category's mass. The last, which code -1 finds, is 0: those items have no cap."""
    masses = np.zeros(limits.categories + 1)
    for row in range(limits.category.size):
        if policy[row] > 0.0:
            masses[limits.category[row]] += policy[row]
    masses[-1] = 0.0
    return masses


@leaf
def fill_categories(point: Floats, limits: Limits, greedy: bool, out: Floats) -> None:
    """`fill_items` with a total of 1, under the category caps and the pins too."""
    if limits.pinned.size or limits.categories:
        _fill_with_caps_and_pins(point, limits, greedy, out)
    else:
        fill_items(point, limits.floor, limits.cap, 1.0, greedy, out)


@inner
def _fill_with_caps_and_pins(point: Floats, limits: Limits, greedy: bool, out: Floats) -> None:
    if limits.pinned.size:  # An item far above the others takes all that it may.
        given, point = point, np.empty(point.size)
        for row in range(point.size):
            point[row] = 1e300 if limits.pinned[row] else given[row]
    fill_items(point, limits.floor, limits.cap, 1.0, greedy, out)
    if limits.categories == 0:
        return
    # Capping one category only sends more mass to the others, so a category once over its cap stays at it.
    rest = limits.categories
    pool = np.empty(rest + 1, np.int64)  # a capped category is its own pool; all others share the pool `rest`
    pool[:] = rest
    rows, gathered, filled = np.empty(point.size, np.int64), np.empty(point.size), np.empty(point.size)
    capped, settled = 0, -1
    while capped > settled:
        settled = capped
        masses = category_masses(out, limits)
        for code in range(rest + 1):
            if code < rest and pool[code] == rest and masses[code] > limits.category_cap + MASS_ERROR:
                pool[code] = code
                capped += 1
                total = limits.category_cap
            elif code == rest and capped > settled:
                total = 1.0 - capped * limits.category_cap
            else:
                continue
            size = 0
            for row in range(point.size):
                rows[size], gathered[size] = row, point[row]
                size += pool[limits.category[row]] == code
            fill_items(gathered[:size], limits.floor, limits.cap, total, greedy, filled[:size])
            for member in range(size):
                out[rows[member]] = filled[member]
