"""Products of vectors and matrices, stored in either precision and summed in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from purerec.runtime.arrays import Floats
from purerec.runtime.compiled import formula, leaf
from purerec.runtime.simd import BLOCK, fill_block, load_block, store, total

Rows = NDArray[np.uint32]  # unsigned, because Numba tests each signed index for counting from the end
Matrix = Any  # C-ordered float32 or float64


@formula
def row_dot(left: Matrix, left_row: int, right: Matrix, right_row: int) -> float:
    size, products = left.shape[1], fill_block(0.0)
    for start in range(0, size, BLOCK):
        products += load_block(left, (left_row, start), size) * load_block(right, (right_row, start), size)
    return total(products)


@leaf
def add_dots(matrix: Matrix, rows: Rows, vectors: Floats, vector: int, out: Floats) -> None:
    """out[:rows.size] += matrix[rows] @ vectors[vector]."""
    size = matrix.shape[1]
    for start in range(0, size, BLOCK):
        part = load_block(vectors, (vector, start), size)
        for place in range(rows.size):
            out[place] += total(part * load_block(matrix, (rows[place], start), size))


@leaf
def symmetric_product(matrices: Matrix, index: int, vectors: Floats, vector: int, out: Floats, out_row: int) -> None:
    """out[out_row] = matrices[index] @ vectors[vector]. Most of a solve is spent here."""
    size = out.shape[1]
    for start in range(0, size, BLOCK):
        sums = fill_block(0.0)
        for row in range(size):
            sums += vectors[vector, row] * load_block(matrices, (index, row, start), size)
        store(out, (out_row, start), size, sums)
