"""
A quick proof that covariances are symmetric and positive semi-definite: Cholesky's method, on 8 matrices at once.

It is in float32, with a little added to the diagonal. So it may doubt a good matrix, which NumPy then looks at.
"""

from typing import Any

import numpy as np

from purerec.policy.kernels.algebra import Matrix
from purerec.policy.kernels.layout import GROUP, aligned, interleave
from purerec.runtime.arrays import Floats32, Ints
from purerec.runtime.jit import formula, inner, leaf
from purerec.runtime.jit.simd import Lanes, filler, if_less, largest, loader, sqrt, store

ROUNDING = 1e-5  # of a covariance's largest entry: what float32 arithmetic may leave
_load, _fill = loader(GROUP), filler(GROUP)


@formula
def _entry(group: Floats32, row: int, column: int) -> Lanes:
    return _load(group, (row, column, 0), GROUP)


@formula
def _reduce_four(group: Floats32, row: int, column: int) -> tuple[Any, Any, Any, Any]:
    """Four entries of a row, less the products of the factor's rows above. Four sums keep the processor busy."""
    first, second = _entry(group, row, column), _entry(group, row, column + 1)
    third, fourth = _entry(group, row, column + 2), _entry(group, row, column + 3)
    for above in range(row):
        share = _entry(group, above, row)
        first -= share * _entry(group, above, column)
        second -= share * _entry(group, above, column + 1)
        third -= share * _entry(group, above, column + 2)
        fourth -= share * _entry(group, above, column + 3)
    return first, second, third, fourth


@leaf
def _factorise(group: Floats32) -> bool:
    """Overwrite each matrix's upper triangle with its factor. False on any asymmetry, NaN or pivot below 0."""
    size = len(group)
    doubt = inverse = _fill(np.float32(0))
    scale = _fill(np.float32(1e-30))
    for row in range(size):
        scale = max(scale, _entry(group, row, row))
    for row in range(size):
        for column in range(row + 1):
            asymmetry = abs(_entry(group, row, column) - _entry(group, column, row))
            doubt += if_less(asymmetry, ROUNDING / 2 * scale, 0.0, 1.0)
    for row in range(size):
        for column in range(row, size, 4):
            first, second, third, fourth = _reduce_four(group, row, column)
            if column == row:
                pivot = first + ROUNDING / 4 * scale
                doubt, inverse = if_less(0.0, pivot, doubt, 1.0), 1.0 / sqrt(pivot)
            store(group, (row, column, 0), GROUP, first * inverse)
            store(group, (row, column + 1, 0), GROUP, second * inverse)
            store(group, (row, column + 2, 0), GROUP, third * inverse)
            store(group, (row, column + 3, 0), GROUP, fourth * inverse)
    return largest(doubt) == 0.0


@inner
def surely_definite(covariances: Matrix, chosen: Ints, count: int) -> bool:
    """For covariances[chosen[:count]]. `chosen` holds valid indices up to the next multiple of GROUP."""
    size = covariances.shape[1]
    padded = -(-size // GROUP) * GROUP + 3
    group = aligned((size, padded, GROUP), np.float32)
    for row in range(size):
        for column in range(size, padded):
            store(group, (row, column, 0), GROUP, _fill(np.float32(0)))
    for first in range(0, count, GROUP):
        for row in range(size):
            for column in range(0, size, GROUP):
                interleave(covariances, chosen, (first, row, column), group)
        if not _factorise(group):
            return False
    return True
