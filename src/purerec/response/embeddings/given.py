"""Embeddings that come from the caller's own model."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from purerec.data import Dataset
from purerec.response.embeddings.als import DIMENSIONS, Als
from purerec.response.embeddings.base import Embeddings, with_fold_in
from purerec.response.histories import Histories
from purerec.runtime.arrays import Floats, Floats32

_SAMPLED_ITEMS = 20_000
_FACTORISATION = 0.75  # vectors with a larger `_explained_share` are taken to have been trained on the log


class GivenEmbeddings:
    """The caller's vectors, and what takes their place at earlier moments, whose future they may have seen.

    Rows of zeros stand for users and items that the caller's model lacks.
    """

    def __init__(self, users: Floats32, items: Floats32, histories: Histories, seed: int) -> None:
        self.whole, self.offsets, self.seed = with_fold_in(users, items, histories), histories.offsets, seed
        self.factorises_log = _explained_share(self.whole, histories) > _FACTORISATION

    def fit(self, past: Dataset, histories: Histories, earlier: Embeddings | None) -> Embeddings:
        is_whole = np.array_equal(histories.offsets, self.offsets)
        if self.factorises_log and not is_whole:
            return self._stand_in(past, histories)
        users = self.whole.users.copy() if is_whole else np.zeros_like(self.whole.users)
        for user in np.flatnonzero((np.diff(histories.offsets) > 0) & ~users.any(axis=1)).tolist():
            users[user] = self.whole.fold_in_user(histories, user)
        return replace(self.whole, users=users)

    def _stand_in(self, past: Dataset, histories: Histories) -> Embeddings:
        """ALS on the past, turned into the caller's space, with its best affinities as high as theirs."""
        given, size = self.whole, self.whole.items.shape[1]
        als = Als(self.seed, min(size, DIMENSIONS)).fit(past, histories)
        left, _, right = np.linalg.svd(als.items.T @ given.items, full_matrices=False)
        stretch = np.linalg.norm(given.items) / (np.linalg.norm(als.items) or 1.0)
        gain = _best_affinity(given) / (_best_affinity(als) or 1.0)
        users, items = als.users @ left @ right * (gain / stretch), als.items @ left @ right * stretch
        return with_fold_in(users.astype(np.float32), items.astype(np.float32), histories)


def _explained_share(embeddings: Embeddings, histories: Histories) -> float:
    """The adjusted R² of an item's direction on that of the sum of its users' vectors. 1 where too few items tell."""
    events = np.ones(len(histories.item), np.float32), (histories.item, histories.user)
    pulls = sparse.csr_matrix(events, (len(embeddings.items), len(embeddings.users))).sqrt() @ embeddings.users
    rows = np.flatnonzero(pulls.any(axis=1) & embeddings.items.any(axis=1))
    if not len(rows):
        return 0.0
    rows = rows[:: len(rows) // _SAMPLED_ITEMS + 1]
    pulls, items = _directions(pulls[rows]), _directions(embeddings.items[rows])
    slopes, _, rank, _ = np.linalg.lstsq(pulls, items)
    missed, freedom = np.sum((items - pulls @ slopes) ** 2) / (np.sum(items**2) or 1.0), len(rows) - 1
    return float(1 - missed * freedom / (freedom - rank)) if freedom > rank else 1.0


def _directions(vectors: Floats32) -> Floats:
    """Centred, since vectors that all lean one way are no sign of anything."""
    directions = vectors.astype(np.float64) / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return directions - directions.mean(axis=0)


def _best_affinity(embeddings: Embeddings) -> float:
    """The mean, over a sample of users, of the affinity of their best hundredth of the items."""
    users, items = (vectors[vectors.any(axis=1)] for vectors in (embeddings.users, embeddings.items))
    affinities = users[:: len(users) // 500 + 1] @ items[:: len(items) // _SAMPLED_ITEMS + 1].T
    return float(np.sort(affinities)[:, -len(affinities.T) // 100 :].mean()) if affinities.size else 0.0
