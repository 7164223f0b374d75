"""The offset that makes each sigmoid's prior expectation a given probability ("Influence" in docs/method.md)."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from purerec.policy.kernels.objective import SCORE, Workspace, describe_priors
from purerec.policy.kernels.special import ROOT_TWO_PI
from purerec.policy.kernels.table import BY_KAPPA, CENTRE, MEAN, TARGET, VARIANCE, integrate
from purerec.policy.utilities.sampled import Sampled
from purerec.policy.utilities.sigmoid import SigmoidWeights
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import formula, leaf
from purerec.runtime.jit.simd import ITEMS, Lanes, largest, load, log, sqrt, store

MIN_PROBABILITY, MAX_PROBABILITY = 1e-30, 1 - 1e-6  # the quadrature cannot tell those beyond apart
_LAST_STEP = 1e-3  # Newton's next would be less than its square
_MAX_STEPS = 100


@formula
def _probability(table: Floats, stage: int, start: int) -> Lanes:
    return min(max(load(table, (TARGET + stage, start), table.shape[1]), MIN_PROBABILITY), MAX_PROBABILITY)


@leaf
def _guess(table: Floats, stage: int) -> None:
    """Blurring flattens the log-odds near 0 by the probit rule, and shifts it by σ²/2 in the tails."""
    count = table.shape[1]
    for start in range(0, count, ITEMS):
        target, variance = _probability(table, stage, start), load(table, (VARIANCE + stage, start), count)
        odds = log(target / (1.0 - target))
        widening = odds * (sqrt(1.0 + 0.36 * variance) - 1.0)
        store(table, (CENTRE + stage, start), count, odds + min(max(widening, -0.5 * variance), 0.5 * variance))


@leaf
def _newton_step(table: Floats, stage: int) -> float:
    """One step on the log-odds of this stage given the one before. Returns the longest move."""
    count, longest = table.shape[1], 0.0
    for start in range(0, count, ITEMS):
        mean = load(table, (MEAN, start), count)
        slope = load(table, (BY_KAPPA + stage, start), count) * (ROOT_TWO_PI / 2)  # at z = κ = 0 it is λ(0) E[f']
        if stage == 1:
            before = _probability(table, 0, start)
            mean, slope = mean / before, slope / before
        mean = min(max(mean, MIN_PROBABILITY), 1 - 1e-9)
        target = _probability(table, stage, start)
        wanted, got = target * (1.0 - mean), mean * (1.0 - target)
        miss = 2.0 * (wanted - got) / (wanted + got)  # the difference in log-odds to second order, and at most 2
        bound = 3.0 + sqrt(load(table, (VARIANCE + stage, start), count))
        move = min(max(miss * mean * (1.0 - mean) / max(slope, 1e-300), -bound), bound)
        store(table, (CENTRE + stage, start), count, load(table, (CENTRE + stage, start), count) + move)
        longest = max(longest, largest(abs(move)))
    return longest


@leaf
def calibrate(work: Workspace, probabilities: tuple[Floats, ...], first: int) -> None:
    """
    Set each SCORE of a workspace so that E[σ(y₁)] = p₁ and, in a funnel, E[σ(y₁) σ(y₂)] = p₁ p₂. Its items'
    probabilities start at row `first`.
    """
    describe_priors(work)
    table, count = work.table, work.table.shape[1]
    for stage in range(len(probabilities)):
        for row in range(count):
            table[TARGET + stage, row] = probabilities[stage][first + row]
        _guess(table, stage)
        for _ in range(_MAX_STEPS):
            if stage == 0:
                integrate(SigmoidWeights(work.weights[0]), table, count)
            else:
                integrate(work.weights, table, count)
            if _newton_step(table, stage) < _LAST_STEP:
                break
        for row in range(count):
            work.items[SCORE + stage, row] = table[CENTRE + stage, row]


class CalibratedHeads:
    """
    `calibrate` for any scoring functions: the product over stages of sigmoid(score(x) + offset), as a function for
    `Sampled`. Its first call fixes each item's offsets on those samples.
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
    target = scipy.special.logit(probability.clip(MIN_PROBABILITY, MAX_PROBABILITY))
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
