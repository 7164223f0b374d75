"""User and item vectors whose inner product is affinity, and a vector for a history that the fit never saw."""

from dataclasses import dataclass

import numpy as np

from purerec.response.timeline import Histories
from purerec.response.towers.head import MlpHead
from purerec.runtime.arrays import Floats, Floats32, Ints32

# The weighted least squares of implicit-feedback ALS, shared by the fit and by `fold_in`.
CONFIDENCE = 4.0
RIDGE = 40.0
_HALF_LIFE = 4.0  # horizons


def event_weights(time: Floats32) -> Floats32:
    """An old event still counts for a quarter of a fresh one."""
    return (0.25 + 0.75 * np.exp2(np.minimum(time, 0) / _HALF_LIFE)).astype(np.float32)


def confidence(weight: np.ndarray) -> np.ndarray:
    return 1 + CONFIDENCE * np.log1p(weight)


@dataclass(frozen=True)
class Embeddings:
    users: Floats32  # (users, d)
    items: Floats32  # (items, d)
    gram: Floats  # (d, d): itemsᵀ items plus the ridge
    lift: Floats  # (d, d): from the least-squares vector of a history to the space of `users`
    head: MlpHead | None = None  # gives the affinity, of which the inner product is then a part

    def fold_in(self, items: Ints32, time: Floats32) -> Floats32:
        """The vector of a user with these events."""
        distinct, position = np.unique(items, return_inverse=True)
        weights = confidence(np.bincount(position, event_weights(time), minlength=len(distinct)))
        vectors = self.items[distinct].astype(np.float64)
        solved = np.linalg.solve(self.gram + (vectors.T * (weights - 1)) @ vectors, weights @ vectors)
        return (solved @ self.lift).astype(np.float32)

    def fold_in_user(self, histories: Histories, user: int) -> Floats32:
        rows = slice(histories.offsets[user], histories.offsets[user + 1])
        return self.fold_in(histories.item[rows], histories.time[rows])
