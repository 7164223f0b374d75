"""The offset that makes each sigmoid's prior expectation a given probability ("Response" in docs/method.md)."""

from purerec.policy.kernels.model import SCORE, Model, describe_priors
from purerec.policy.kernels.special import ROOT_TWO_PI
from purerec.policy.kernels.table import BY_KAPPA, CENTRE, MEAN, TARGET, VARIANCE, integrate
from purerec.policy.utilities.sigmoid import SigmoidWeights
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import formula, leaf
from purerec.runtime.jit.simd import ITEMS, Lanes, largest, load, log, sqrt, store

LEAST_PROBABILITY, MOST_PROBABILITY = 1e-30, 1 - 1e-6  # the quadrature cannot tell those beyond apart
_LAST_STEP = 1e-4  # Newton's next would be about its square
_MOST_STEPS = 100


@formula
def _probability(table: Floats, stage: int, start: int) -> Lanes:
    return min(max(load(table, (TARGET + stage, start), table.shape[1]), LEAST_PROBABILITY), MOST_PROBABILITY)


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
        mean = min(max(mean, LEAST_PROBABILITY), 1 - 1e-9)
        target = _probability(table, stage, start)
        wanted, got = target * (1.0 - mean), mean * (1.0 - target)
        miss = 2.0 * (wanted - got) / (wanted + got)  # the difference in log-odds to second order, and at most 2
        bound = 3.0 + sqrt(load(table, (VARIANCE + stage, start), count))
        move = min(max(miss * mean * (1.0 - mean) / max(slope, 1e-300), -bound), bound)
        store(table, (CENTRE + stage, start), count, load(table, (CENTRE + stage, start), count) + move)
        longest = max(longest, largest(abs(move)))
    return longest


@leaf
def calibrate(model: Model, probabilities: tuple[Floats, ...], first: int) -> None:
    """
    Set each SCORE of a prepared model so that E[σ(y₁)] = p₁ and, in a funnel, E[σ(y₁) σ(y₂)] = p₁ p₂. Its items'
    probabilities start at row `first`.
    """
    describe_priors(model)
    table, count = model.table, model.table.shape[1]
    for stage in range(len(probabilities)):
        for row in range(count):
            table[TARGET + stage, row] = probabilities[stage][first + row]
        _guess(table, stage)
        for _ in range(_MOST_STEPS):
            if stage == 0:
                integrate(SigmoidWeights(model.weights[0]), table, count)
            else:
                integrate(model.weights, table, count)
            if _newton_step(table, stage) < _LAST_STEP:
                break
        for row in range(count):
            model.items[SCORE + stage, row] = table[CENTRE + stage, row]
