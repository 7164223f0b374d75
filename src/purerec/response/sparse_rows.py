"""Trimming, scaling and joining the rows of sparse matrices."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from purerec.response.snapshot import Sparse
from purerec.response.sorting import sort_order


def heaviest(matrix: sparse.csr_matrix, most: int) -> Sparse:
    """Each row's `most` largest entries, the largest first. They must be float32."""
    lengths = np.diff(matrix.indptr)
    row = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    kept = sort_order(row, -matrix.data)[np.arange(len(row)) - matrix.indptr[row] < most]
    offsets = np.concatenate(([0], np.cumsum(np.minimum(lengths, most), dtype=np.int64)))
    return Sparse(offsets, matrix.indices[kept].astype(np.int32), matrix.data[kept])


def unit_rows(vectors: sparse.csr_matrix) -> sparse.csr_matrix:
    """Scale each row to length 1, in place. Unlike scikit-learn's `normalize`, it takes a matrix with no columns."""
    lengths = np.sqrt(np.asarray(vectors.multiply(vectors).sum(axis=1)).ravel())
    vectors.data /= np.repeat(lengths, np.diff(vectors.indptr))
    return vectors


def joined_parts(parts: Iterator[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Each of the parts' arrays end to end. They grow in place, since `concatenate` would hold a large table twice."""
    wholes = [array.copy() for array in next(parts)]
    for part in parts:
        for whole, array in zip(wholes, part, strict=True):
            filled = len(whole)
            whole.resize((filled + len(array), *array.shape[1:]), refcheck=False)
            whole[filled:] = array
    return wholes
