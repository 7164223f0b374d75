"""A response model's own scoring functions as one sampled utility, calibrated as a batch's sigmoids are."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from purerec.policy.calibration import LEAST_PROBABILITY, MOST_PROBABILITY
from purerec.policy.utilities.sampled import Sampled
from purerec.runtime.arrays import Floats


class CalibratedHeads:
    """
    The product over stages of sigmoid(score(x) + offset), as a function for `Sampled`. Its first call fixes each
    item's offsets, so that on those samples the product up to each stage has the mean p₁, or p₁ p₂.
    """

    def __init__(self, scores: Sequence[Callable[[Floats], ArrayLike]], probabilities: Sequence[Floats]) -> None:
        self.heads = [Sampled(score) for score in scores]  # for its checks on what a function returns
        self.probabilities = probabilities
        self.offsets: list[Floats] = []

    def __call__(self, samples: Floats) -> Floats:
        by_item = samples.reshape(self.probabilities[0].size, -1, samples.shape[1])
        product = np.ones(by_item.shape[:2])
        for stage, head in enumerate(self.heads):
            logits = head.respond(by_item)
            if stage == len(self.offsets):
                weights = product / product.sum(axis=1, keepdims=True)
                self.offsets.append(_offsets(logits, weights, self.probabilities[stage]))
            product *= scipy.special.expit(logits + self.offsets[stage][:, None])
        return product.ravel()


def _offsets(logits: Floats, weights: Floats, probability: Floats) -> Floats:
    """(n,) such that Σⱼ weightsᵢⱼ sigmoid(logitsᵢⱼ + offsetᵢ) = probabilityᵢ: bracketed Newton on the log-odds."""
    target = scipy.special.logit(probability.clip(LEAST_PROBABILITY, MOST_PROBABILITY))
    low, high = target - logits.max(axis=1), target - logits.min(axis=1)
    offset = target - np.vecdot(weights, logits)
    for _ in range(100):
        responses = 1 / (1 + np.exp((-logits - offset[:, None]).clip(max=300)))
        mean = np.vecdot(weights, responses).clip(max=1 - 1e-12)
        miss = target - scipy.special.logit(mean)
        if np.abs(miss).max() < 1e-9:
            break
        low, high = np.where(miss > 0, offset, low), np.where(miss < 0, offset, high)
        stepped = offset + miss * mean * (1 - mean) / np.vecdot(weights, responses * (1 - responses)).clip(1e-200)
        offset = np.where((low <= stepped) & (stepped <= high), stepped, (low + high) / 2)
    return offset
