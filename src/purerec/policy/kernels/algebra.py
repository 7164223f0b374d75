"""Products of vectors and matrices, in the precision in which the matrices are stored."""

import numpy as np
from numpy.typing import NDArray

from purerec.runtime.arrays import Floats
from purerec.runtime.jit import formula, inner, leaf
from purerec.runtime.jit.simd import BLOCK, Lanes, fill_block, load_block, prefetch, store, total

Rows = NDArray[np.uint32]  # unsigned, because Numba tests each signed index for counting from the end
Matrix = NDArray[np.floating]  # C-ordered float32 or float64


@inner
def all_rows(size: int) -> Rows:
    rows = np.empty(size, np.uint32)
    for row in range(size):
        rows[row] = row
    return rows


@formula
def zero_block(like: Matrix) -> Lanes:
    return fill_block(like.dtype.type(0))


@formula
def prefetch_row(matrix: Matrix, row: int) -> None:
    """Rows picked from a large matrix are not in the processor's caches. Asked for together, they arrive together."""
    column = 0
    while column < matrix.shape[1]:  # A range would divide to find its length.
        prefetch(matrix, (row, column))
        column += 16 if matrix.itemsize == 4 else 8
    prefetch(matrix, (row, matrix.shape[1] - 1))


@formula
def row_dot(left: Matrix, left_row: int, right: Matrix, right_row: int) -> float:
    size, products = left.shape[1], zero_block(left)
    for start in range(0, size, BLOCK):
        products += load_block(left, (left_row, start), size) * load_block(right, (right_row, start), size)
    return np.float64(total(products))


@leaf
def add_dots(matrix: Matrix, rows: Rows, vector: Matrix, scale: float, out: Floats) -> None:
    """out[:rows.size] += scale × matrix[rows] @ vector."""
    size = matrix.shape[1]
    for start in range(0, size, BLOCK):
        part = load_block(vector, start, size)
        for place in range(rows.size):
            out[place] += scale * total(part * load_block(matrix, (rows[place], start), size))


@formula
def symmetric_product(matrices: Matrix, index: int, vectors: Matrix, vector: int, product: int) -> None:
    """vectors[product] = matrices[index] @ vectors[vector]. Most of a solve is spent here."""
    size = vectors.shape[1]
    for start in range(0, size, BLOCK):
        # Two sums hide the wait for each other. In float64 one already takes half of a processor's registers.
        pairs = size // 2 if matrices.itemsize == 4 and start + BLOCK <= size else 0
        even = odd = zero_block(vectors)
        for pair in range(pairs):
            even += vectors[vector, 2 * pair] * load_block(matrices, (index, 2 * pair, start), start + BLOCK)
            odd += vectors[vector, 2 * pair + 1] * load_block(matrices, (index, 2 * pair + 1, start), start + BLOCK)
        for row in range(2 * pairs, size):
            even += vectors[vector, row] * load_block(matrices, (index, row, start), size)
        store(vectors, (product, start), size, even + odd)


@inner
def aligned(shape: tuple[int, ...], dtype: np.dtype) -> Matrix:
    """An empty array that starts a cache line. Lanes that straddle two lines load at half the speed."""
    size = 1
    for length in shape:
        size *= length
    room = np.empty(size + 16, dtype)
    skip = (-np.int64(room.ctypes.data) & 63) // room.itemsize
    return room[skip : skip + size].reshape(shape)
