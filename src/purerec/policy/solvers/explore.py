"""The policy for fixed utilities, and the η that `explore` stands for ("Solving" in docs/method.md)."""

import numpy as np

from purerec.policy.constraints.capped_simplex import dot
from purerec.policy.constraints.limits import Limits
from purerec.policy.constraints.linear_programme import maximise_linear
from purerec.policy.constraints.projection import project, projection_slope
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, leaf

MIN_ETA, _MAX_ETA = 1e-6, 1e4  # as multiples of the top-k's mean |U|
_PRECISION = 1e-9  # of the loss, as a share of the budget


@inner
def soft_policy(scores: Floats, eta: float, limits: Limits, out: Floats) -> None:
    """Write the policy that maximises scores·π - η Σ (πᵢ - 1/n)², for η > 0."""
    point, sharpness = np.empty(scores.size), 0.5 / eta
    for row in range(scores.size):
        point[row] = scores[row] * sharpness
    project(point, limits, out)


@leaf
def _top_utility(prior: Floats, limits: Limits, policy: Floats) -> tuple[float, float]:
    """The top-k's mean U and mean |U|. Where that is 0, another size of the utilities."""
    maximise_linear(prior, limits, policy)
    best, size, largest = 0.0, 0.0, 0.0
    for row in range(prior.size):
        best += policy[row] * prior[row]
        size += policy[row] * abs(prior[row])
        largest = max(largest, abs(prior[row]))
    return best, size if size > 0.0 else MIN_ETA * largest if largest > 0.0 else 1.0


@leaf
def eta_for(prior: Floats, explore: float, limits: Limits, policy: Floats) -> float:
    """
    The largest η at which the prior-utility policy loses at most `explore` × the top-k's mean |U|. `policy` is scratch.

    The utility is piecewise linear in the sharpness 1 / 2η, so Newton's method ends exactly. Where it would leave the
    bracket, a bisection stands in.
    """
    best, size = _top_utility(prior, limits, policy)
    if explore == 0.0:
        return MIN_ETA * size
    budget = explore * size
    low, high = 0.5 / (_MAX_ETA * size), 0.5 / (MIN_ETA * size)
    sharpness = min(max(0.02 * limits.cap / budget, low), high)
    for _ in range(100):
        soft_policy(prior, 0.5 / sharpness, limits, policy)
        excess = best - dot(prior, policy) - budget
        if abs(excess) <= _PRECISION * budget:
            return 0.5 / sharpness
        low, high = (sharpness, high) if excess > 0.0 else (low, sharpness)
        if high <= low * (1 + _PRECISION):
            break
        stepped = sharpness + excess / max(projection_slope(prior, limits, policy), 1e-300)
        stepped = min(max(stepped, sharpness / 8), sharpness * 8)
        sharpness = stepped if low < stepped < high else np.sqrt(low * high)
    return 0.5 / high
