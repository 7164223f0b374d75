"""The default embeddings: implicit-feedback alternating least squares."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from purerec.data import Dataset
from purerec.response.embeddings.base import RIDGE, Embeddings
from purerec.response.embeddings.fold_in import confidence, event_weights
from purerec.response.histories import Histories
from purerec.runtime.extras import needs_openmp
from purerec.runtime.threads import available_threads

DIMENSIONS = 32
_COLD_SWEEPS, _WARM_SWEEPS, _MIN_SWEEPS = 10, 4, 2
_SMALL_CHANGE = 0.25  # as a share of the events


@dataclass(frozen=True)
class Als:
    seed: int
    size: int = DIMENSIONS

    def fit(self, past: Dataset, histories: Histories, earlier: Embeddings | None = None) -> Embeddings:
        """Starting from the embeddings of an `earlier` part of the same log saves most of the sweeps."""
        with needs_openmp("implicit"):
            from implicit.cpu.als import AlternatingLeastSquares

        shape = len(histories.offsets) - 1, len(past.items)
        matrix = sparse.csr_matrix((event_weights(histories.time), histories.item, histories.offsets), shape, copy=True)
        matrix.sum_duplicates()
        matrix.data = confidence(matrix.data)
        ridge = _ridge(matrix)
        with threadpool_limits(1, "blas"):
            als = AlternatingLeastSquares(
                factors=self.size,
                regularization=ridge,
                iterations=_warm_sweeps(histories) if earlier else _COLD_SWEEPS,
                num_threads=available_threads(),
                random_state=self.seed,
            )
            if earlier:
                # A dimension that has died out stays at zero unless it is nudged.
                nudge = 1e-3 * np.random.default_rng(self.seed).standard_normal(earlier.items.shape, dtype=np.float32)
                als.user_factors, als.item_factors = earlier.users.copy(), earlier.items + nudge
            als.fit(matrix, show_progress=False)
            gram = als.item_factors.T @ als.item_factors + ridge * np.eye(self.size)
        return Embeddings(als.user_factors, als.item_factors, gram, projection=np.eye(self.size))


def _warm_sweeps(histories: Histories) -> int:
    """Where the last horizon adds little to the log, the earlier embeddings are nearly right already."""
    return _MIN_SWEEPS if np.count_nonzero(histories.time > -1) < _SMALL_CHANGE * len(histories.time) else _WARM_SWEEPS


def _ridge(matrix: sparse.csr_matrix) -> float:
    """The ridge zeroes every factor whose singular value lies below it, so it must follow the log's size."""
    users = max(np.count_nonzero(np.diff(matrix.indptr)), 1)
    items = max(np.count_nonzero(np.bincount(matrix.indices)), 1)
    noise_level = np.sqrt(matrix.nnz / users) + np.sqrt(matrix.nnz / items)
    return max(float(RIDGE / 20 * noise_level), 1.0)
