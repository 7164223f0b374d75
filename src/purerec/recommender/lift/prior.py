"""The lift that is assumed until a log measures it ("The assumed lift" in docs/method.md)."""

from dataclasses import dataclass

import numpy as np

from purerec.recommender.lift.traits import PairTraits
from purerec.runtime.arrays import Floats


@dataclass(frozen=True)
class LiftPrior:
    """Being shown multiplies a user's rate of response by exp(for_all + if_unsure × their uncertainty of the item).

    In the paper, display moves a belief in proportion to its variance, and each experience of the item narrows that.
    The study in `purerec paper` bears this out, with a rise of nearly 0.4 in the log rate for a new item. The defaults
    go only halfway from a rise of 0.2 for every item to that finding, as it comes from one grocer's shelves.
    """

    for_all: float = 0.1
    if_unsure: float = 0.2
    halfway: float = 3.0  # a user who has had the item this many times is half as unsure of it

    def factor(self, times_had: np.ndarray) -> Floats:
        return np.exp(self.for_all + self.if_unsure * self.halfway / (self.halfway + times_had.astype(np.float64)))

    def predict(self, pairs: PairTraits) -> Floats:
        """A higher rate adds little to a response that was nearly sure: 1 − (1 − p)^factor − p."""
        missed = 1 - np.minimum(pairs.response, 1 - 1e-9)
        return -missed * np.expm1((self.factor(pairs.times_had) - 1) * np.log(missed))
