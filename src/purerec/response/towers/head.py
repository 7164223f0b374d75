"""The non-linear head of `towers-mlp`, as plain arrays."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from purerec.runtime.arrays import Floats32, Ints, Ints32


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
