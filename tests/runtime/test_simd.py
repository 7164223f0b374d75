"""Each operation on lanes against NumPy, at every length of a partly filled vector."""

import numpy as np
import pytest
from numba.core.errors import TypingError

from purerec.runtime.jit import kernel, simd
from purerec.runtime.jit.simd import BLOCK, ITEMS

GUARD = 777.0
PRECISIONS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@kernel
def lanewise(left, right, count, out):
    for start in range(0, count, ITEMS):
        a, b = simd.load(left, start, count), simd.load(right, start, count)
        updated = a
        updated += b
        updated *= 2
        updated -= simd.fill(left[0])
        simd.store(out, (0, start), count, a * b - a / b + (-a))
        simd.store(out, (1, start), count, 1 - a + 3.0 / b)
        simd.store(out, (2, start), count, updated)
        simd.store(out, (3, start), count, simd.sqrt(abs(a)) + simd.log(b))
        simd.store(out, (4, start), count, min(a, b) + 10 * max(a, 0.5))
        simd.store(out, (5, start), count, simd.if_less(a, b, b, -1.0))
        simd.store(out, (6, start), count, simd.nearest_whole(a))


@kernel
def powers(exponents, out):
    simd.store(out, 0, out.size, simd.power_of_two(simd.load(exponents, 0, exponents.size)))


@kernel
def reduce_block(matrix, row, start, stop):
    simd.prefetch(matrix, (row + 10**9, 0))
    lanes = simd.load_block(matrix, (row, start), stop)
    return simd.total(lanes), simd.largest(lanes), simd.total(simd.fill_block(matrix[0, 0]))


@PRECISIONS
def test_arithmetic_is_numpys_and_nothing_is_written_past_the_end(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 3, 3 * ITEMS).astype(dtype), rng.uniform(0.5, 4, 3 * ITEMS).astype(dtype)
    a[:4] = 0.5, 1.5, -2.5, b[3]  # Halves round to even, and an equal lane is not less.
    expected = [
        a * b - a / b - a,
        1 - a + 3 / b,
        2 * (a + b) - a[0],
        np.sqrt(abs(a)) + np.log(b),
        np.minimum(a, b) + 10 * np.maximum(a, 0.5),
        np.where(a < b, b, -1),
        np.rint(a),
    ]
    for count in range(2 * ITEMS + 2):
        out = np.full((len(expected), a.size), GUARD, dtype)
        lanewise(a, b, count, out)
        np.testing.assert_allclose(out[:, :count], np.array(expected)[:, :count], atol=50 * np.finfo(dtype).eps)
        assert (out[:, count:] == GUARD).all()


@PRECISIONS
def test_powers_of_two_are_exact_over_the_whole_range(dtype):
    every = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
    for exponents in np.array_split(every, len(every) // ITEMS + 1):
        out = np.empty(exponents.size, dtype)
        powers(exponents.astype(dtype), out)
        np.testing.assert_array_equal(out, np.ldexp(dtype(1), exponents))


@PRECISIONS
def test_a_load_gives_zeros_from_its_stop_and_reductions_take_every_lane(dtype):
    matrix = np.random.default_rng(0).integers(-99, 99, (3, 2 * BLOCK)).astype(dtype)
    matrix[1] = np.arange(2 * BLOCK) - 5  # The largest is then the last lane, or one of the zeros after it.
    for row in (1, 2):
        for count in range(BLOCK + 2):
            lanes = np.where(np.arange(BLOCK) < count, matrix[row, 3 : 3 + BLOCK], 0)
            assert reduce_block(matrix, row, 3, 3 + count) == (lanes.sum(), lanes.max(), BLOCK * matrix[0, 0])


def test_an_array_with_gaps_or_of_another_precision_is_refused():
    for exponents, out in ((np.zeros(16)[::2], np.empty(8)), (np.zeros(8), np.empty(8, np.float32))):
        with pytest.raises(TypingError):
            powers(exponents, out)
