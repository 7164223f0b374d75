"""A user's vector from their events: the weighted least squares of implicit-feedback ALS, for one user."""

from typing import Any, NamedTuple

import numpy as np

from purerec.policy import prefetch_row
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints32
from purerec.runtime.jit import formula, inner, kernel, leaf, vector_leaf
from purerec.runtime.jit.simd import BLOCK, fill_block, load_block, store

_CONFIDENCE = 4.0
_HALF_LIFE = 4.0  # horizons
_HASH_FACTOR = 2654435761  # Near 2³² over the golden ratio, it spreads neighbouring rows.


class ItemSpace(NamedTuple):
    """The part of `Embeddings` that a fold-in reads."""

    items: Floats32
    gram: Floats
    projection: Floats


@formula
def event_weights(time: Any) -> Any:
    """An old event still counts for a quarter of a fresh one. Like `confidence`, it takes a number or an array."""
    return 0.25 + 0.75 * np.exp2(np.minimum(time, 0) / _HALF_LIFE)


@formula
def confidence(weight: Any) -> Any:
    return 1 + _CONFIDENCE * np.log1p(weight)


@kernel
def add_fold_in(space: ItemSpace, item: Ints32, time: Floats32, is_fresh: Flags, vector: Floats32) -> None:
    """Add to `vector` the fold-in of all these events, less that of those which are not fresh."""
    distinct, totals, changed = _totals(space.items, item, time, is_fresh)
    size, earlier = len(space.gram), len(item) - is_fresh.sum()
    # Column `size` holds the right-hand side. The two systems differ only by the items of fresh events.
    system, solved = np.zeros((size, size + 1)), np.zeros(size)
    extra, weights = np.empty(len(distinct), np.float32), np.empty(len(distinct))
    for row in range(size):
        for column in range(size):
            system[row, column] = space.gram[row, column]
    for row in range(len(distinct)):
        before = confidence(totals[row, 0])
        extra[row], weights[row] = before - 1, before * (totals[row, 0] > 0)
    if earlier:
        _add_items(system, space.items, distinct, extra, weights)
        _add_solution(system.copy(), -1.0, solved)
    for row in range(changed):
        after = confidence(totals[row, 1])
        extra[row], weights[row] = after - 1 - extra[row], after - weights[row]
    _add_items(system, space.items, distinct[:changed], extra, weights)
    _add_solution(system, 1.0, solved)
    _add_product(solved, space.projection, vector)


@inner
def _totals(vectors: Floats32, item: Ints32, time: Floats32, is_fresh: Flags) -> tuple[Ints32, Floats, int]:
    """The distinct items; each one's weight without and with the fresh events; and how many have any, which lead."""
    slots = 16
    while slots < 2 * len(item):
        slots *= 2
    row_at, distinct, totals = np.zeros(slots, np.int32), np.empty(len(item), np.int32), np.zeros((len(item), 2))
    count, changed, weight, weighed_at = 0, 0, 0.0, np.nan
    for fresh in (True, False):
        changed = count
        for event in range(len(item)):
            if is_fresh[event] != fresh:
                continue
            if time[event] != weighed_at:  # An order's lines share their time.
                weight, weighed_at = event_weights(time[event]), time[event]
            slot = item[event] * _HASH_FACTOR >> 12 & slots - 1
            while row_at[slot] and distinct[row_at[slot] - 1] != item[event]:
                slot = slot + 1 & slots - 1
            if not row_at[slot]:
                distinct[count], count = item[event], count + 1
                row_at[slot] = count
                prefetch_row(vectors, item[event])
            totals[row_at[slot] - 1, 0] += 0.0 if fresh else weight
            totals[row_at[slot] - 1, 1] += weight
    return distinct[:count], totals, changed


@inner
def _add_items(system: Floats, vectors: Floats32, items: Ints32, extra: Floats32, weights: Floats) -> None:
    """Add each item's outer product times its `extra`, and to the right-hand side its vector times its weight."""
    size = len(system)
    products, wanted = np.empty((size + 3, size), np.float32), np.zeros(size)
    _sum_products(vectors, items, extra, products)
    _sum_vectors(vectors, items, weights, wanted)
    for row in range(size):
        for column in range(size):
            system[row, column] += products[row, column]
        system[row, size] += wanted[row]


@leaf
def _sum_products(vectors: Floats32, items: Ints32, weights: Floats32, out: Floats32) -> None:
    """Four rows of sums at a time stay in registers, so `out` needs three spare rows."""
    size = vectors.shape[1]
    for row in range(0, size, 4):
        second, third, fourth = min(row + 1, size - 1), min(row + 2, size - 1), min(row + 3, size - 1)
        for column in range(0, size, BLOCK):
            a = b = c = d = fill_block(np.float32(0))
            for place in range(len(items)):
                item = np.uint32(items[place])
                lanes = weights[place] * load_block(vectors, (item, column), size)
                a += vectors[item, np.uint32(row)] * lanes
                b += vectors[item, np.uint32(second)] * lanes
                c += vectors[item, np.uint32(third)] * lanes
                d += vectors[item, np.uint32(fourth)] * lanes
            store(out, (row, column), size, a)
            store(out, (row + 1, column), size, b)
            store(out, (row + 2, column), size, c)
            store(out, (row + 3, column), size, d)


@vector_leaf
def _sum_vectors(vectors: Floats32, items: Ints32, weights: Floats, out: Floats) -> None:
    for place in range(len(items)):
        item, weight = np.uint32(items[place]), weights[place]
        for axis in range(len(out)):
            out[axis] += weight * vectors[item, axis]


@leaf
def _add_solution(system: Floats, sign: float, out: Floats) -> None:
    """Gaussian elimination, which overwrites the system. Being positive definite, it needs no pivoting."""
    size = len(system)
    for pivot in range(size):
        inverse = 1 / system[pivot, pivot]
        for row in range(pivot + 1, size):
            factor = system[pivot, row] * inverse
            for column in range(pivot - pivot % BLOCK, size, BLOCK):
                lanes = load_block(system, (row, column), size) - factor * load_block(system, (pivot, column), size)
                store(system, (row, column), size, lanes)
            system[row, size] -= factor * system[pivot, size]
    for pivot in range(size - 1, -1, -1):
        value = system[pivot, size] / system[pivot, pivot]
        out[pivot] += sign * value
        for row in range(pivot):
            system[row, size] -= system[row, pivot] * value


@vector_leaf
def _add_product(vector: Floats, matrix: Floats, out: Floats32) -> None:
    for column in range(len(out)):
        total = 0.0
        for row in range(len(vector)):
            total += vector[row] * matrix[row, column]
        out[column] += total
