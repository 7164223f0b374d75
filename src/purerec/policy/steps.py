"""The arithmetic of projected gradient steps, and of working sets."""

import math
from typing import Any, NamedTuple

import numpy as np

from purerec.policy.kernels.algebra import Rows
from purerec.policy.limits import Limits, limits_on, pick
from purerec.policy.projection import project
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, kernel, leaf, spliced, vector_leaf

_LEAST_CURVATURE = 0.05  # stands in for a smaller η in the residual's step, as a share of the objective's size


class Height(NamedTuple):
    objective: float
    scale: float  # the size of the objective's terms
    reach: float  # the step that defines the residual


class WorkingSet(NamedTuple):
    """Some of the items, as a problem of their own. The others have no probability."""

    rows: Rows
    limits: Limits
    policy: Floats
    gradient: Floats


@inner
def all_rows(size: int) -> Rows:
    rows = np.empty(size, np.uint32)
    for row in range(size):
        rows[row] = row
    return rows


@vector_leaf
def penalise(sums: tuple[float, float], eta: float, size: int, policy: Floats, gradient: Floats) -> Height:
    """Take η Σ (πᵢ - 1/n)², over all `size` items, off the sums and the gradient that `evaluate` gave."""
    (expected, magnitude), uniform = sums, 1.0 / size
    spread = (size - policy.size) * uniform * uniform
    for row in range(policy.size):
        spread += (policy[row] - uniform) * (policy[row] - uniform)
        gradient[row] -= 2 * eta * (policy[row] - uniform)
    scale = max(magnitude + eta * spread, 1e-5 * eta, 1e-150)  # a policy's rounding error counts η times
    return Height(expected - eta * spread, scale, 0.5 / max(eta, _LEAST_CURVATURE * scale))


@leaf
def aim(policy: Floats, gradient: Floats, step: float, point: Floats) -> None:
    for row in range(policy.size):
        point[row] = policy[row] + step * gradient[row]


@vector_leaf
def appraise(policy: Floats, gradient: Floats, target: Floats, step: float, height: Height) -> tuple[float, float]:
    """
    For the projection of `aim`'s point: the residual ("Optimality" in docs/solver.md), which any step but
    `height.reach` overstates, and the rise to first order.
    """
    squares, rise = 0.0, 0.0
    for row in range(policy.size):
        change = target[row] - policy[row]
        squares += change * change
        rise += gradient[row] * change
    return math.sqrt(squares) / (min(step, height.reach) * height.scale), rise


@spliced
def propose(working: WorkingSet, step: float, height: Height, target: Floats) -> float:
    """Write the projected gradient step to `target`, and return the residual."""
    point = np.empty(target.size)
    aim(working.policy, working.gradient, step, point)
    project(point, working.limits, target)
    return appraise(working.policy, working.gradient, target, step, height)[0]


@kernel
def judge(
    policy: Floats, sums: tuple[float, float], gradient: Floats, eta: float, limits: Limits
) -> tuple[float, float]:
    """The objective and the residual, from what `evaluate` gives on all items."""
    height, everything = penalise(sums, eta, policy.size, policy, gradient), all_rows(policy.size)
    residual = propose(WorkingSet(everything, limits, policy, gradient), height.reach, height, np.empty(policy.size))
    return height.objective, residual


@leaf
def shorten(policy: Floats, share: float, target: Floats) -> None:
    for row in range(policy.size):
        target[row] = policy[row] + share * (target[row] - policy[row])


@vector_leaf
def move(policy: Floats, gradient: Floats, target: Floats, target_gradient: Floats) -> float:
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
def narrow(working: WorkingSet, policy: Floats, other: Floats) -> WorkingSet:
    """The working set at `policy`, cut down to the items that it or the other policy shows."""
    places, count = np.empty(policy.size, np.uint32), 0
    for place in range(policy.size):
        places[count] = place
        count += policy[place] + other[place] > 0.0
    kept: Any = places[:count]
    rows, limits = pick(working.rows, kept), limits_on(working.limits, kept)
    return WorkingSet(rows, limits, pick(policy, kept), pick(working.gradient, kept))


@leaf
def widen(rows: Rows, shares: Floats, policy: Floats) -> None:
    """Write a working set's policy as one over all items."""
    for row in range(policy.size):
        policy[row] = 0.0
    for place in range(rows.size):
        policy[rows[place]] = shares[place]
