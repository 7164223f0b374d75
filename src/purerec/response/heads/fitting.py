"""Fitting a head: a logistic regression that starts from a prior, then boosted trees as far as validation allows."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from purerec.response.heads.boosting import Boosting, with_trees
from purerec.response.heads.examples import Examples
from purerec.response.heads.inference import NODES, Head
from purerec.runtime.arrays import Floats, Floats32

_PRIOR_STRENGTH = 30.0
_LINEAR_EXAMPLES = 200_000
_MIN_POSITIVES_FOR_TREES = 300
_MAX_OUTLIERS = 20
_MAX_NEWTON_STEPS = 40
_BLOCK = 2048  # examples, whose features stay in the cache


def fit_head(
    train: Sequence[Examples],
    prior: Mapping[str, float],
    seed: int,
    boosting: Boosting | None = None,
    validation: Sequence[Examples] = (),
) -> Head:
    """`prior` names the features in order, each with its weight's expected value per standard deviation.

    Without `boosting` the head is linear. `validation` may stop the boosting early.
    """
    head = _fit_linear(Examples.sampled(train, _LINEAR_EXAMPLES, np.random.default_rng(seed)), prior)
    too_few = _positives(train) < _MIN_POSITIVES_FOR_TREES or (validation and not _positives(validation))
    if too_few or boosting is None or boosting.trees == 0:
        return head
    return with_trees(head, train, validation, boosting, seed)


def linear_loss(examples: Examples) -> float:
    """The log loss that a logistic regression reaches on these examples."""
    head = _fit_linear(examples, dict.fromkeys(map(str, range(len(examples.features))), 0.0))
    logits = head.logit(examples.features, len(examples.label))
    return float(examples.weight @ np.logaddexp(0, np.where(examples.label, -logits, logits)))


def _positives(parts: Sequence[Examples]) -> int:
    return sum(int(part.label.sum()) for part in parts)


def _fit_linear(examples: Examples, prior: Mapping[str, float]) -> Head:
    """A logistic regression on standardised features, with a Gaussian prior that decides what a small log cannot."""
    design = np.ones((len(prior) + 1, len(examples.label)), np.float32)
    bounds = np.array([_bounds(values) for values in examples.features], np.float32)
    centre, scale = np.zeros(len(prior)), np.ones(len(prior))
    for row, values in enumerate(examples.features if len(examples.label) else ()):
        inside = values.clip(*bounds[row]).astype(np.float64)
        centre[row], spread = inside.mean(), inside.std()
        scale[row] = spread if spread > 1e-4 * abs(centre[row]) + 1e-12 else np.inf  # A constant gets no weight.
        design[row + 1] = (inside - centre[row]) / scale[row]
    odds = (examples.weight[examples.label].sum() + 0.5) / (examples.weight[~examples.label].sum() + 5)
    coefficients = _newton(design, examples, np.array([np.log(odds), *prior.values()]))
    weights, no_nodes = coefficients[1:] / scale, np.empty((0, NODES), np.float32)
    return Head(
        features=tuple(prior),
        intercept=float(coefficients[0] - weights @ centre),
        weights=weights.astype(np.float32),
        bounds=bounds,
        split_feature=no_nodes.astype(np.int32),
        split_threshold=no_nodes,
        leaves=np.empty((0, NODES + 1), np.float32),
    )


def _newton(design: Floats32, examples: Examples, expected: Floats) -> Floats:
    """The coefficients with the least penalised log loss. Blocks are summed in float32, and their sums in float64."""
    strength = np.append(0.1, np.full(len(design) - 1, _PRIOR_STRENGTH))
    coefficients, logits = expected.copy(), expected.astype(np.float32) @ design
    for _ in range(_MAX_NEWTON_STEPS):
        chance = expit(logits)
        errors = (examples.weight * (chance - examples.label)).astype(np.float32)
        roots = np.sqrt(examples.weight * chance * (1 - chance), dtype=np.float32)
        gradient, hessian = strength * (coefficients - expected), np.diag(strength)
        for start in range(0, len(logits), _BLOCK):
            block = slice(start, start + _BLOCK)
            rooted = design[:, block] * roots[block]
            gradient += design[:, block] @ errors[block]
            hessian += rooted @ rooted.T
        step = np.linalg.solve(hessian, gradient)
        change = step.astype(np.float32) @ design
        # Far from the optimum a whole step overshoots, so none moves a typical logit by more than 1.
        damping = max(1.0, float(np.sqrt(change @ change / max(len(change), 1))))
        coefficients -= step / damping
        logits -= change / damping
        if np.abs(step).max() < 1e-3:
            break
    return coefficients


def _bounds(values: Floats32) -> tuple[float, float]:
    """A feature's range without its few most extreme values, widened by its spread within that."""
    if not len(values):
        return -np.inf, np.inf
    outliers = min(_MAX_OUTLIERS, len(values) // 100)
    low, high = np.sort(values)[[outliers, -outliers - 1]]
    spread = values.clip(low, high).std()
    return low - spread, high + spread
