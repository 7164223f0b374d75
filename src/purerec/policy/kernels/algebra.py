"""Products of vectors and matrices, stored in either precision and summed in float64."""

from typing import Any

from purerec.policy.kernels.inner import formula
from purerec.policy.kernels.lanes import BLOCK, fill_block, load_block, store, total
from purerec.runtime.arrays import Floats, Ints

Matrix = Any  # C-ordered float32 or float64


@formula
def row_dot(left: Matrix, left_row: int, right: Matrix, right_row: int) -> float:
    size = left.shape[1]
    products = load_block(left, (left_row, 0), size) * load_block(right, (right_row, 0), size)
    for start in range(BLOCK, size, BLOCK):
        products += load_block(left, (left_row, start), size) * load_block(right, (right_row, start), size)
    return total(products)


@formula
def symmetric_product(matrices: Matrix, index: int, vectors: Floats, row: int, out: Floats, out_row: int) -> None:
    """out[out_row] = matrices[index] @ vectors[row]."""
    size = out.shape[1]
    for start in range(0, size, BLOCK):
        sums = fill_block(0.0)
        for column in range(size):
            sums += vectors[row, column] * load_block(matrices, (index, column, start), size)
        store(out, (out_row, start), size, sums)


@formula
def add_rows(matrix: Matrix, rows: Ints, weights: Floats, count: int, out: Floats, out_row: int) -> None:
    """out[out_row] += weights[:count] @ matrix[rows[:count]]."""
    size = out.shape[1]
    for start in range(0, size, BLOCK):
        sums = load_block(out, (out_row, start), size)
        for place in range(count):
            sums += weights[place] * load_block(matrix, (rows[place], start), size)
        store(out, (out_row, start), size, sums)
