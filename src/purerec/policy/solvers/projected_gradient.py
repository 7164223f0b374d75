"""
The default solver: spectral projected gradient on a working set ("Solving" in docs/method.md).

It runs compiled for the built-in utilities, and as plain Python for a sampled one.
"""

import math
from typing import NamedTuple

import numpy as np

from purerec.policy.constraints.limits import Limits, limits_on, pick
from purerec.policy.constraints.projection import project
from purerec.policy.kernels.algebra import Rows, all_rows
from purerec.policy.kernels.objective import Workspace, evaluate, mean_probit
from purerec.policy.network.objective import NetworkWorkspace
from purerec.policy.posterior.importance_sampling import SampledPosterior
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, kernel, leaf, vector_leaf

Posterior = Workspace | NetworkWorkspace | SampledPosterior
# The objective, the residual, the number of evaluations, and whether the last was of this policy, on all items.
Optimum = tuple[float, float, int, bool]

TOLERANCE = 1e-4  # on the residual
_FAR = 0.3  # above this residual the working set is likely to change, so it is only solved roughly
_MIN_CURVATURE = 0.05  # stands in for a smaller η in the residual's step, as a share of the objective's size
_MAX_STEP = 1e4  # as a multiple of the residual's step
_NOISE = 5e-7  # a fall of this share of the objective's size may be rounding or quadrature error
_MAX_EVALUATIONS = 300  # of one working set
_MAX_ROUNDS = 50
_PROBE_STEPS = 4
_PROBE_STRIDE = 1.5  # as a share of the policy's length. Longer steps pass over the second optimum
_PROBE_MARGIN = 0.1  # how far below the first optimum a probe may end, as a share of the objective's size


class ObjectiveValue(NamedTuple):
    total: float
    scale: float  # the size of the objective's terms
    step: float  # the step that defines the residual


class WorkingSet(NamedTuple):
    """Some of the items, as a problem of their own. The others have no probability."""

    rows: Rows
    limits: Limits
    policy: Floats
    gradient: Floats


@vector_leaf
def penalise(sums: tuple[float, float], eta: float, size: int, policy: Floats, gradient: Floats) -> ObjectiveValue:
    """Take η Σ (πᵢ - 1/n)², over all `size` items, off the sums and the gradient that `evaluate` gave."""
    (expected, magnitude), uniform = sums, 1.0 / size
    spread = (size - policy.size) * uniform * uniform
    for row in range(policy.size):
        spread += (policy[row] - uniform) * (policy[row] - uniform)
        gradient[row] -= 2 * eta * (policy[row] - uniform)
    scale = max(magnitude + eta * spread, 1e-5 * eta, 1e-150)  # a policy's rounding error counts η times
    return ObjectiveValue(expected - eta * spread, scale, 0.5 / max(eta, _MIN_CURVATURE * scale))


@leaf
def _gradient_step(policy: Floats, gradient: Floats, step: float, point: Floats) -> None:
    for row in range(policy.size):
        point[row] = policy[row] + step * gradient[row]


@vector_leaf
def _residual_and_rise(
    policy: Floats, gradient: Floats, target: Floats, step: float, value: ObjectiveValue
) -> tuple[float, float]:
    """
    For the projection of a gradient step: the residual ("Optimality" in docs/method.md), which any step but
    `value.step` overstates, and the rise to first order.
    """
    squares, rise = 0.0, 0.0
    for row in range(policy.size):
        change = target[row] - policy[row]
        squares += change * change
        rise += gradient[row] * change
    return math.sqrt(squares) / (min(step, value.step) * value.scale), rise


@inner
def project_gradient(working: WorkingSet, value: ObjectiveValue, target: Floats) -> float:
    """Write the projected gradient step to `target`, and return the residual."""
    point = np.empty(target.size)
    _gradient_step(working.policy, working.gradient, value.step, point)
    project(point, working.limits, target)
    return _residual_and_rise(working.policy, working.gradient, target, value.step, value)[0]


@vector_leaf
def _move(policy: Floats, gradient: Floats, target: Floats, target_gradient: Floats) -> float:
    """Move to the target. Returns the objective's downward curvature along the move: the next step's inverse."""
    squares, bend = 0.0, 0.0
    for row in range(policy.size):
        change = target[row] - policy[row]
        squares += change * change
        bend -= change * (target_gradient[row] - gradient[row])
        policy[row], gradient[row] = target[row], target_gradient[row]
    return bend / squares if squares > 0.0 else 0.0


@vector_leaf
def relative_step(policy: Floats, gradient: Floats, share: float) -> float:
    """The step that, before any limit, moves the policy by this share of its own length."""
    level, squares, variation = 0.0, 0.0, 1e-300
    for row in range(policy.size):
        level += gradient[row]
    level /= policy.size
    for row in range(policy.size):
        squares += policy[row] * policy[row]
        variation += (gradient[row] - level) * (gradient[row] - level)
    return share * math.sqrt(squares / variation)


@kernel
def _restrict(working: WorkingSet, policy: Floats, other: Floats) -> WorkingSet:
    """The working set at `policy`, cut down to the items that it or the other policy shows."""
    places, count = np.empty(policy.size, np.uint32), 0
    for place in range(policy.size):
        places[count] = place
        count += policy[place] + other[place] > 0.0
    kept = places[:count]
    rows, limits = pick(working.rows, kept), limits_on(working.limits, kept)
    return WorkingSet(rows, limits, pick(policy, kept), pick(working.gradient, kept))


@leaf
def _expand(rows: Rows, shares: Floats, policy: Floats) -> None:
    """Write a working set's policy as one over all items."""
    for row in range(policy.size):
        policy[row] = 0.0
    for place in range(rows.size):
        policy[rows[place]] = shares[place]


@inner
def _solve_working_set(
    posterior: Posterior,
    eta: float,
    size: int,
    working: WorkingSet,
    value: ObjectiveValue,
    step: float,
    tolerance: float,
) -> tuple[float, int]:
    """Raise the working set's policy to a stationary point. Returns the next step, and the number of evaluations."""
    rows, limits, policy, gradient = working
    target, scratch = np.empty(rows.size), np.empty(rows.size)
    # A step need only beat a running mean of past objectives, because spectral steps are quickest when they may fall.
    benchmark, evaluations, accepted, rise = value.total, 0, True, 0.0
    while evaluations < _MAX_EVALUATIONS:
        if accepted:
            _gradient_step(policy, gradient, step, scratch)
            project(scratch, limits, target)
            residual, rise = _residual_and_rise(policy, gradient, target, step, value)
            if not residual > tolerance:
                break
        reached = penalise(evaluate(posterior, rows, target, scratch), eta, size, target, scratch)
        evaluations += 1
        accepted = reached.total >= benchmark + 1e-4 * rise - _NOISE * value.scale
        if accepted:
            value = reached
            benchmark = min(0.7 * benchmark + 0.3 * value.total, value.total)
            step = 1.0 / max(_move(policy, gradient, target, scratch), 1.0 / (_MAX_STEP * value.step))
        else:  # back to the top of the parabola through what is known
            share = min(max(0.1, rise / max(2 * (rise + value.total - reached.total), 1e-300)), 0.5)
            _backtrack(policy, share, target)
            rise *= share
    return step, evaluations


@leaf
def _backtrack(policy: Floats, share: float, target: Floats) -> None:
    for row in range(policy.size):
        target[row] = policy[row] + share * (target[row] - policy[row])


@inner
def ascend(posterior: Posterior, eta: float, everything: WorkingSet, step: float) -> tuple[ObjectiveValue, float, int]:
    """Raise a feasible policy over all items in place. Returns its objective and residual, and the evaluations."""
    rows, _, policy, gradient = everything
    target, rounds, evaluations = np.empty(rows.size), 0, 0
    while True:
        value = penalise(evaluate(posterior, rows, policy, gradient), eta, rows.size, policy, gradient)
        residual = project_gradient(everything, value, target)
        rounds += 1
        if not residual > TOLERANCE or rounds == _MAX_ROUNDS:
            return value, residual, rounds + evaluations
        working = _restrict(everything, policy, target)
        tolerance = residual / 10 if residual > _FAR else TOLERANCE / 1.5
        step, spent = _solve_working_set(posterior, eta, rows.size, working, value, min(step, value.step), tolerance)
        evaluations += spent
        _expand(working.rows, working.policy, policy)


@inner
def _probe(posterior: Posterior, eta: float, working: WorkingSet) -> tuple[WorkingSet, float, int]:
    """A few short steps from the most even policy. Returns where they end, its objective, and the evaluations."""
    size, point, objective, evaluations = working.rows.size, np.zeros(working.rows.size), -np.inf, 0
    while evaluations <= _PROBE_STEPS:
        target = np.empty(point.size)
        project(point, working.limits, target)
        further = _restrict(working, target, target)
        rows, _, policy, gradient = further
        reached = penalise(evaluate(posterior, rows, policy, gradient), eta, size, policy, gradient)
        evaluations += 1
        if evaluations > 1 and (reached.total < objective or mean_probit(posterior) > 0.0):
            break
        working, objective, point = further, reached.total, np.empty(rows.size)
        _gradient_step(policy, gradient, min(relative_step(policy, gradient, _PROBE_STRIDE), reached.step), point)
    return working, objective, evaluations


@inner
def maximise(posterior: Posterior, eta: float, limits: Limits, policy: Floats) -> Optimum:
    """
    Raise a feasible `policy` (n,) in place to the best optimum found.

    The display effect λ(z) is nearly linear below z = 0 and flat above it. So a policy whose items the user expects to
    be shown has given that effect up, and no gradient leads from it to a more varied policy that would earn it. There
    a second start is tried ("Optimality" in docs/method.md).
    """
    rows, gradient = all_rows(policy.size), np.empty(policy.size)
    everything = WorkingSet(rows, limits, policy, gradient)
    first, residual, evaluations = ascend(posterior, eta, everything, np.inf)
    if not mean_probit(posterior) > 0.0 or posterior.gaussians.influence == 0.0:
        return first.total, residual, evaluations, True
    found, objective, spent = _probe(posterior, eta, everything)
    evaluations += spent
    if objective > first.total - _PROBE_MARGIN * first.scale:
        other, step = np.empty(policy.size), relative_step(found.policy, found.gradient, 1.0)
        _expand(found.rows, found.policy, other)
        second, second_residual, spent = ascend(posterior, eta, WorkingSet(rows, limits, other, gradient), step)
        evaluations += spent
        if second.total > first.total + 1e-6 * first.scale:  # not the same optimum, found twice
            _expand(rows, other, policy)
            return second.total, second_residual, evaluations, True
    return first.total, residual, evaluations, False
