"""A low-pass filter on the graph of users and items, which links items that few users share but like users choose.

With R the matrix of users and items, scaled on both sides by the roots of its sums, V its first right singular vectors,
and n the items' numbers of users, item i lends item j the weight Vᵢ·Vⱼ √(nⱼ / nᵢ).
"""

import numpy as np
from scipy import sparse

from purerec.runtime.arrays import Floats32

_MAX_RANK, _MIN_RANK = 256, 8
_NODES_PER_RANK = 100  # A rank near the matrix's size would filter nothing out.
_MAX_VALUES = 100_000_000  # in the vectors of all users and items


def filter_vectors(choices: sparse.csr_matrix) -> Floats32 | None:
    """V, as (items, rank), from users' rows of ones. None for a log too small or too large to gain."""
    from sklearn.utils.extmath import randomized_svd

    per_user, per_item = np.diff(choices.indptr), np.bincount(choices.indices, minlength=choices.shape[1])
    smaller_side = min(int(np.count_nonzero(per_user)), int(np.count_nonzero(per_item)))
    rank = min(_MAX_RANK, smaller_side // _NODES_PER_RANK, _MAX_VALUES // max(sum(choices.shape), 1))
    if rank < _MIN_RANK:
        return None
    scaled = choices.copy()
    scaled.data /= np.sqrt(np.repeat(per_user, per_user) * per_item[choices.indices], dtype=np.float32)
    return np.ascontiguousarray(randomized_svd(scaled, rank, n_iter=3, random_state=0)[2].T)
