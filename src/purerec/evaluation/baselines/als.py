"""The matrix-factorisation baseline, on the `implicit` library's ALS."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from purerec.evaluation.baselines.ranking import Interactions, ItemScores, SlateQueries
from purerec.runtime.arrays import Floats, Floats32, Ints
from purerec.runtime.extras import needs_openmp
from purerec.runtime.threads import available_threads

with needs_openmp("implicit"):
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.cpu.topk import topk

_FACTORS = 64
_MAX_ITEMS = 20_000
_HALF_LIFE = 3.0  # horizons
_FAMILY_DEPTH = 8  # slates' worth of items to rank, where one product's sizes could fill the first
_MAX_COUNT = 50  # so that one obsessive user cannot swamp the fit
_COLD_SWEEPS, _WARM_SWEEPS = 6, 3


class AlsSetting(NamedTuple):
    confidence: float  # in a pair with one fresh response, on top of the 1 that every pair has
    growth: float  # the power by which that grows with the pair's count
    ridge: float  # as a multiple of the matrix's noise level


ALS_SETTINGS = (AlsSetting(4.0, 1.0, 0.35), AlsSetting(2.0, 0.5, 0.6), AlsSetting(1.0, 2.0, 0.05))


@dataclass(frozen=True)
class Factors:
    pool: Ints  # the items that have factors
    users: Floats32
    items: Floats32
    fitted: bool

    @classmethod
    def start(cls, log: Interactions, seed: int) -> "Factors":
        """Factors to fit from. A rare item would not reach a slate, so only the most popular have any."""
        popularity = log.counts(_HALF_LIFE).sum(axis=0)
        pool = np.sort(np.argsort(-popularity, kind="stable")[: min(np.count_nonzero(popularity), _MAX_ITEMS)])
        random = np.random.default_rng(seed)
        users, items = (0.01 * random.random((rows, _FACTORS), np.float32) for rows in (log.shape[0], len(pool)))
        return cls(pool, users, items, fitted=False)

    def scores(self, queries: SlateQueries, weights: Floats) -> ItemScores:
        """Each user's best allowed items by affinity × `weights` (items,)."""
        worth = (np.maximum(weights, 0) * queries.limits.eligible)[self.pool].astype(np.float32)
        if not self.fitted or not len(queries.rows):
            return ItemScores.none()
        depth = queries.limits.depth if queries.limits.family is None else queries.limits.k * _FAMILY_DEPTH
        with threadpool_limits(1, "blas"):
            places, scores = topk(
                self.items * worth[:, None],
                self.users[queries.rows],
                min(depth, len(self.pool)),
                filter_query_items=csr_matrix(queries.barred[:, self.pool]) if queries.barred.nnz else None,
                num_threads=available_threads(),
            )
        return ItemScores(np.arange(places.size) // places.shape[1], self.pool[places.ravel()], scores.ravel())


def fit_factors(log: Interactions, setting: AlsSetting, start: Factors) -> Factors:
    """Starting from an earlier fit saves half the sweeps."""
    matrix = csr_matrix(log.counts(_HALF_LIFE)[:, start.pool])
    if not matrix.nnz:
        return start
    matrix.data = 1 + setting.confidence * np.minimum(matrix.data, _MAX_COUNT) ** setting.growth
    sides = np.count_nonzero(np.diff(matrix.indptr)), len(start.pool)
    noise = sum(np.sqrt(np.square(matrix.data, dtype=np.float64).sum() / side) for side in sides)
    # A factor that an earlier fit shrank to nothing stays there unless it is nudged.
    nudge = 1e-3 * np.random.default_rng(0).standard_normal(start.items.shape, np.float32)
    ridge, sweeps = setting.ridge * noise, _WARM_SWEEPS if start.fitted else _COLD_SWEEPS
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(_FACTORS, ridge, iterations=sweeps, num_threads=available_threads())
        als.user_factors, als.item_factors = start.users.copy(), start.items + nudge
        als.fit(matrix, show_progress=False)
    return Factors(start.pool, als.user_factors, als.item_factors, fitted=True)
