"""
Spectral projected gradient on a working set ("How it works" in docs/solver.md).

The functions that take a model run compiled for the built-in utilities, and as plain Python for a sampled one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from purerec.policy.kernels.inner import inner
from purerec.policy.kernels.objective import evaluate
from purerec.policy.limits import Limits
from purerec.policy.projection import project
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.compiled import kernel, vector_kernel

TOLERANCE = 1e-6  # on the residual, in units of probability
_LEAST_CURVATURE = 0.05  # stands in for a smaller η in the residual, as a share of the objective's size
_LONGEST_STEP = 1e4  # as a multiple of the residual's step
_NOISE = 1e-7  # a fall of this share of the objective's size may be quadrature error
_MOST_STEPS = 500
_MOST_ROUNDS = 50


class Goal(NamedTuple):
    eta: float
    size: int  # n, which a working set does not change


class Height(NamedTuple):
    objective: float
    scale: float  # the size of the objective's terms
    reach: float  # the step that defines the residual


class Outcome(NamedTuple):
    objective: float
    residual: float
    evaluations: int


@vector_kernel
def height_of(sums: tuple[float, float], eta: float, size: int, policy: Floats, gradient: Floats) -> Height:
    """Take η Σ (πᵢ - 1/n)², over all n items, off the sums and the gradient that `evaluate` gave."""
    (expected, magnitude), uniform = sums, 1.0 / size
    spread = (size - policy.size) * uniform * uniform
    for row in range(policy.size):
        spread += (policy[row] - uniform) ** 2
        gradient[row] -= 2 * eta * (policy[row] - uniform)
    reach = 0.5 / max(eta, _LEAST_CURVATURE * magnitude, 1e-150)
    return Height(expected - eta * spread, magnitude + eta * spread, reach)


@inner
def measure(model: Any, goal: Goal, rows: Ints, policy: Floats, gradient: Floats) -> Height:
    return height_of(evaluate(model, rows, policy, gradient), goal.eta, goal.size, policy, gradient)


@vector_kernel
def propose(policy: Floats, gradient: Floats, step: float, limits: Limits, target: Floats) -> tuple[float, float]:
    """Write the projected gradient step to `target`. Returns the length of the move, and its rise to first order."""
    point = np.empty(policy.size)
    for row in range(policy.size):
        point[row] = policy[row] + step * gradient[row]
    project(point, limits, target)
    squares, rise = 0.0, 0.0
    for row in range(policy.size):
        squares += (target[row] - policy[row]) ** 2
        rise += gradient[row] * (target[row] - policy[row])
    return math.sqrt(squares), rise


@vector_kernel
def _shorten(policy: Floats, share: float, target: Floats) -> None:
    for row in range(policy.size):
        target[row] = policy[row] + share * (target[row] - policy[row])


@vector_kernel
def _move(policy: Floats, gradient: Floats, target: Floats, target_gradient: Floats) -> float:
    """Move to the target. Returns the objective's downward curvature along the move: the next step's inverse."""
    squares, bend = 0.0, 0.0
    for row in range(policy.size):
        move = target[row] - policy[row]
        squares += move * move
        bend -= move * (target_gradient[row] - gradient[row])
        policy[row], gradient[row] = target[row], target_gradient[row]
    return bend / squares if squares > 0.0 else 0.0


class _WorkingSet(NamedTuple):
    rows: Ints
    limits: Limits
    policy: Floats
    gradient: Floats


@kernel
def _working_set(policy: Floats, gradient: Floats, target: Floats, limits: Limits) -> _WorkingSet:
    """The items that the policy or the target shows, as a problem of their own."""
    rows, count = np.empty(policy.size, np.int64), 0
    for row in range(policy.size):
        rows[count] = row
        count += policy[row] + target[row] > 0.0
    floor, cap, category, categories, category_cap, new, min_new, relevance, min_relevance = limits
    rows = rows[:count]
    category, new, relevance = _pick(category, rows), _pick(new, rows), _pick(relevance, rows)
    limits = Limits(floor, cap, category, categories, category_cap, new, min_new, relevance, min_relevance)
    return _WorkingSet(rows, limits, _pick(policy, rows), _pick(gradient, rows))


@inner
def _pick(values: Any, rows: Ints) -> Any:
    """values[rows], or nothing from an empty array."""
    picked = np.empty(min(rows.size, values.size), values.dtype)
    for place in range(picked.size):
        picked[place] = values[rows[place]]
    return picked


@kernel
def _put_back(rows: Ints, shares: Floats, policy: Floats) -> None:
    for place in range(rows.size):
        policy[rows[place]] = shares[place]


@inner
def _climb(model: Any, goal: Goal, working: _WorkingSet, height: Height) -> int:
    """Raise the working set's policy to a stationary point. Returns the number of evaluations."""
    rows, limits, policy, gradient = working
    target, target_gradient = np.empty(rows.size), np.empty(rows.size)
    # A step need only beat a running mean of past objectives, because spectral steps are quickest when they may fall.
    step, benchmark, evaluations = height.reach, height.objective, 0
    while evaluations < _MOST_STEPS:
        length, rise = propose(policy, gradient, step, limits, target)
        if not length * max(1.0, height.reach / step) > TOLERANCE / 2:  # which bounds the residual
            break
        while True:
            reached = measure(model, goal, rows, target, target_gradient)
            evaluations += 1
            if reached.objective >= benchmark + 1e-4 * rise - _NOISE * height.scale or evaluations >= _MOST_STEPS:
                break
            share = min(max(rise / (2 * (rise + height.objective - reached.objective)), 0.1), 0.5)
            _shorten(policy, share, target)
            rise *= share
        height = reached
        benchmark = min(0.7 * benchmark + 0.3 * height.objective, height.objective)
        step = 1.0 / max(_move(policy, gradient, target, target_gradient), 1.0 / (_LONGEST_STEP * height.reach))
    return evaluations


@inner
def ascend(model: Any, eta: float, limits: Limits, policy: Floats) -> Outcome:
    """Raise a feasible `policy` (n,) in place until the residual, taken over all items, is within the tolerance."""
    goal, everything = Goal(eta, policy.size), np.arange(policy.size)
    gradient, target = np.empty(policy.size), np.empty(policy.size)
    rounds, evaluations = 0, 0
    while True:
        height = measure(model, goal, everything, policy, gradient)
        residual, _ = propose(policy, gradient, height.reach, limits, target)
        rounds += 1
        if not residual > TOLERANCE or rounds == _MOST_ROUNDS:
            return Outcome(height.objective, residual, rounds + evaluations)
        working = _working_set(policy, gradient, target, limits)
        evaluations += _climb(model, goal, working, height)
        _put_back(working.rows, working.policy, policy)
