"""User and item vectors whose inner product is affinity, and a vector for a history that the fit never saw."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from purerec.data import Dataset
from purerec.response.embeddings.fold_in import ItemSpace, add_fold_in, confidence
from purerec.response.histories import Histories, ItemLists
from purerec.runtime.arrays import Floats, Floats32, Ints, Ints32

RIDGE = 40.0
_PROJECTED_USERS = 5_000
_RIDGE_SHARE = 0.1


@dataclass(frozen=True)
class MlpHead:
    """The affinity of a user w and an item x is w·x + output·relu(w U + x V + bias)."""

    user_weights: Floats32  # (d, hidden) U
    item_weights: Floats32  # (d, hidden) V
    bias: Floats32  # (hidden,)
    output: Floats32  # (hidden,)

    def affinity(self, user: Floats32, items: np.ndarray) -> Floats32:
        """(rows,) for one user (d,) and items or samples of them (rows, d)."""
        items = items.astype(np.float32, copy=False)
        hidden = items @ self.item_weights
        hidden += user @ self.user_weights + self.bias
        np.maximum(hidden, 0, out=hidden)
        # einsum sums a row in one order whatever the rows and threads, which BLAS does not promise.
        return np.einsum("ij,j->i", hidden, self.output) + np.einsum("ij,j->i", items, user)

    def affinities(self, users: Floats32, vectors: Floats32, offsets: Ints, items: Ints32) -> Floats32:
        """One for each of `items`, where user u's are `items[offsets[u]:offsets[u + 1]]`."""
        out = np.empty(offsets[-1], np.float32)
        for user, (start, stop) in zip(users, pairwise(offsets), strict=True):
            out[start:stop] = self.affinity(user, vectors[items[start:stop]])
        return out


@dataclass(frozen=True)
class Embeddings:
    users: Floats32  # (users, d)
    items: Floats32  # (items, d)
    gram: Floats  # (d, d): itemsᵀ items plus the ridge
    projection: Floats  # (d, d): from the least-squares vector of a history to the space of `users`
    head: MlpHead | None = None  # gives the affinity, of which the inner product is then a part

    @cached_property
    def space(self) -> ItemSpace:
        items = np.ascontiguousarray(self.items, np.float32)
        return ItemSpace(items, *(np.ascontiguousarray(part, np.float64) for part in (self.gram, self.projection)))

    def fold_in(self, items: Ints32, time: Floats32) -> Floats32:
        """The vector of a user with these events."""
        vector = np.zeros(len(self.gram), np.float32)
        add_fold_in(self.space, items, time, np.ones(len(items), np.bool_), vector)
        return vector

    def quick_fold_in(self, lists: ItemLists) -> Floats32:
        """About `fold_in` of each user's fresh items, with no system to solve, and exact for one item.

        The direction ignores the listed items' own part of the system. The length is the best one along it.
        """
        users, user, weight = len(lists.offsets) - 1, lists.user, float(confidence(np.ones(1))[0])
        vectors, wanted = self.items[lists.items].astype(np.float64), np.zeros((users, len(self.gram)))
        np.add.at(wanted, user, weight * vectors)
        direction = np.einsum("ui,ij->uj", wanted, self._inverse_gram)
        gain = np.einsum("ui,ui->u", wanted, direction)
        extra = (weight - 1) * np.bincount(user, np.einsum("ni,ni->n", vectors, direction[user]) ** 2, users)
        solved = direction * (gain / np.maximum(gain + extra, 1e-300))[:, None]
        return np.einsum("ui,ij->uj", solved, self.projection).astype(np.float32)

    @cached_property
    def _inverse_gram(self) -> Floats:
        return np.linalg.inv(self.gram).astype(np.float64)

    def fold_in_user(self, histories: Histories, user: int) -> Floats32:
        rows = slice(histories.offsets[user], histories.offsets[user + 1])
        return self.fold_in(histories.item[rows], histories.time[rows])


class EmbeddingModel(Protocol):
    def fit(self, past: Dataset, histories: Histories, earlier: Embeddings | None) -> Embeddings:
        """Embed the log up to some moment, knowing nothing later. `earlier` is the result for the moment before.

        Every user and item of the tables has a row. A user with no events has zeros, unless the caller gave a vector.
        """


def with_fold_in(users: Floats32, items: Floats32, histories: Histories) -> Embeddings:
    """Learn to give a history the vector that this model would: least squares, then a linear map onto its users."""
    gram = (items.T @ items).astype(np.float64)
    identity = np.eye(len(gram))
    embeddings = Embeddings(
        users, items, gram + (_RIDGE_SHARE * np.trace(gram) / len(gram) or 1.0) * identity, identity
    )
    taught = np.flatnonzero((np.diff(histories.offsets) > 0) & users.any(axis=1))
    taught = taught[:: len(taught) // _PROJECTED_USERS + 1]
    folded = np.array([embeddings.fold_in_user(histories, user) for user in taught.tolist()], np.float64)
    if not folded.any():
        return embeddings
    # Where there are few users to learn from, the map stays near a plain change of scale.
    scale = np.linalg.norm(users[taught]) / np.linalg.norm(folded)
    pull = np.sum(folded**2) / len(taught) * identity
    projection = np.linalg.solve(folded.T @ folded + pull, folded.T @ users[taught] + scale * pull)
    return replace(embeddings, projection=projection.astype(np.float64))
