"""What trained towers say of each user and item."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from purerec.response.embeddings.base import Embeddings, MlpHead, with_fold_in
from purerec.response.histories import Histories
from purerec.runtime.arrays import Floats, Floats32


@dataclass(frozen=True)
class FittedTowers:
    users: Floats32  # (users, d), zeros for those with no events
    items: Floats32  # (items, d)
    offsets: Floats32  # (users,) a user's logit is their offset plus the affinity
    head: MlpHead | None
    validation_losses: tuple[float, ...]  # after each epoch; the towers are those of the least

    def probability(self, user: int, items: np.ndarray) -> Floats:
        """
        (rows,) for item vectors (rows, d). On an impression log it is the chance of a click per impression, and
        on any other the chance that the user responds to the item in a log of this length.
        """
        vector = self.users[user]
        affinity = self.head.affinity(vector, items) if self.head else items @ vector
        return expit(affinity + self.offsets[user], dtype=np.float64)

    def centred(self, weights: np.ndarray) -> "FittedTowers":
        """The same probabilities, with the items' weighted mean at the origin."""
        centre = (weights / (weights.sum() or 1)).astype(np.float32) @ self.items
        head = self.head and replace(self.head, bias=self.head.bias + centre @ self.head.item_weights)
        return replace(self, items=self.items - centre, offsets=self.offsets + self.users @ centre, head=head)

    def embeddings(self, histories: Histories) -> Embeddings:
        return replace(with_fold_in(self.users, self.items, histories), head=self.head)
