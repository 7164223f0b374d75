"""Embeddings that come from the caller's own model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from purerec.response.embeddings import Embeddings
from purerec.response.timeline import Histories
from purerec.runtime.arrays import Floats32

_LIFT_USERS = 5_000
_RIDGE_SHARE = 0.1


def with_fold_in(users: Floats32, items: Floats32, histories: Histories) -> Embeddings:
    """Learn to give a history the vector that this model would: least squares, then a linear map onto its users."""
    gram = (items.T @ items).astype(np.float64)
    identity = np.eye(len(gram))
    embeddings = Embeddings(
        users, items, gram + (_RIDGE_SHARE * np.trace(gram) / len(gram) or 1.0) * identity, identity
    )
    taught = np.flatnonzero((np.diff(histories.offsets) > 0) & users.any(axis=1))
    taught = taught[:: len(taught) // _LIFT_USERS + 1]
    folded = np.array([embeddings.fold_in_user(histories, user) for user in taught.tolist()], np.float64)
    if not folded.any():
        return embeddings
    # Where there are few users to learn from, the map stays near a plain change of scale.
    scale = np.linalg.norm(users[taught]) / np.linalg.norm(folded)
    pull = np.sum(folded**2) / len(taught) * identity
    lift = np.linalg.solve(folded.T @ folded + pull, folded.T @ users[taught] + scale * pull)
    return replace(embeddings, lift=lift.astype(np.float64))


@dataclass(frozen=True)
class GivenEmbeddings:
    """Rows of zeros stand for users and items that the caller's model lacks."""

    users: Floats32
    items: Floats32
    histories: Histories  # of the whole log

    @cached_property
    def _whole(self) -> Embeddings:
        return with_fold_in(self.users, self.items, self.histories)

    def as_of(self, histories: Histories) -> Embeddings:
        """The caller's user vectors have seen the whole log. For an earlier moment, fold in the history up to it."""
        is_whole = np.array_equal(histories.offsets, self.histories.offsets)
        users = self.users.copy() if is_whole else np.zeros_like(self.users)
        for user in np.flatnonzero((np.diff(histories.offsets) > 0) & ~users.any(axis=1)).tolist():
            users[user] = self._whole.fold_in_user(histories, user)
        return replace(self._whole, users=users)
