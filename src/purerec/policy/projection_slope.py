"""How fast a projection moves with its point."""

import numpy as np

from purerec.policy.limits import Limits
from purerec.policy.projection_fill import DUST, category_masses, dot
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, kernel


@inner
def _movable_part(direction: Floats, limits: Limits, policy: Floats) -> Floats:
    """Only items between their bounds move, trading mass within their category if it is full, else with the rest."""
    masses = category_masses(policy, limits)
    pool, moved = np.empty(policy.size, np.int64), np.zeros(policy.size)
    sums, counts = np.zeros(masses.size), np.zeros(masses.size)
    for row in range(policy.size):
        if limits.floor < policy[row] < limits.cap:
            code = limits.category[row] if limits.categories else -1
            pool[row] = code if masses[code] > limits.category_cap - DUST else -1
            sums[pool[row]] += direction[row]
            counts[pool[row]] += 1
    for row in range(policy.size):
        if limits.floor < policy[row] < limits.cap:
            moved[row] = direction[row] - sums[pool[row]] / counts[pool[row]]
    return moved


@inner
def _remove_along(moved: Floats, held: Floats) -> None:
    share = dot(moved, held) / max(dot(held, held), 1e-24)
    for row in range(moved.size):
        moved[row] -= share * held[row]


@kernel
def projection_slope(direction: Floats, limits: Limits, policy: Floats) -> float:
    """The rise of direction·π for each unit that the point moves along `direction`, while the same limits bind."""
    moved, held = _movable_part(direction, limits, policy), direction[:0]
    if limits.min_new > 0.0 and dot(limits.new, policy) < limits.min_new + 1e-9:
        held = _movable_part(limits.new, limits, policy)
        _remove_along(moved, held)
    if limits.relevance.size and dot(limits.relevance, policy) < limits.min_relevance * (1 + 1e-9):
        relevance = _movable_part(limits.relevance, limits, policy)
        if held.size:
            _remove_along(relevance, held)
        _remove_along(moved, relevance)
    return dot(moved, moved)
