"""
Euclidean projection onto a user's limits ("Rules" in docs/method.md).

A bound weights·π ≥ b that binds is met by projecting point + multiplier × weights under the other limits, and
weights·π rises with the multiplier, piecewise linearly. So the limits nest: items, categories, new items, relevance.
"""

from typing import NamedTuple

import numpy as np

from purerec.policy.constraints.capped_simplex import MASS_ERROR, category_masses, dot, fill_categories
from purerec.policy.constraints.limits import Limits, limits_on, pick
from purerec.policy.constraints.linear_programme import maximise_under_slate_rules, mix_to_bound
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, kernel, leaf, leaf_kernel

_LOW, _HIGH, _MULTIPLIER, _LAST_MULTIPLIER, _LAST_GAP, _STEPS = range(6)
_STEPS_BEFORE_BISECTING = 16
_MAX_STEPS = 200


class _MultiplierSearch(NamedTuple):
    """The search for one bound's multiplier."""

    point: Floats
    weights: Floats
    bound: float
    short: Floats  # the policy at the highest multiplier known to miss the bound
    enough: Floats  # the policy at the lowest known to meet it; at first, any policy that does
    shifted: Floats  # the point to project next
    state: Floats  # indexed by the constants above


@inner
def _start_search(point: Floats, weights: Floats, bound: float) -> _MultiplierSearch:
    state = np.zeros(6)
    state[_HIGH] = np.inf
    return _MultiplierSearch(
        point, weights, bound, np.empty(point.size), np.empty(point.size), np.empty(point.size), state
    )


@leaf
def _next_multiplier(search: _MultiplierSearch, gap: float) -> float:
    state = search.state
    low, high, last_gap = state[_LOW], state[_HIGH], state[_LAST_GAP]
    if state[_STEPS] < _STEPS_BEFORE_BISECTING or state[_STEPS] % 2:
        # The secant is exact once two steps share a linear piece.
        secant = state[_MULTIPLIER] - gap * (state[_MULTIPLIER] - state[_LAST_MULTIPLIER]) / (gap - last_gap)
        if low < secant < high and (gap * last_gap > 0.0 or abs(gap) < abs(last_gap) / 2):
            return secant
        # A sharp policy makes a step function, whose flat parts give no secant. The multiplier of the problem
        # restricted to the segment between the two ends finds the step.
        mix_to_bound(search.short, search.enough, search.weights, search.bound, search.shifted)
        pull, rise = 0.0, 0.0
        for row in range(search.point.size):
            direction = search.enough[row] - search.short[row]
            pull += direction * (search.shifted[row] - search.point[row])
            rise += direction * search.weights[row]
        if low < pull / rise < high:
            return pull / rise
    return (low + high) / 2


@leaf
def _advance(search: _MultiplierSearch, policy: Floats) -> bool:
    """Take in the latest projection. True asks for that of `search.shifted`; on False `policy` holds the answer."""
    state, weights = search.state, search.weights
    gap = dot(weights, policy) - search.bound
    end = search.short if gap < 0.0 else search.enough
    scale, magnitude, largest = 0.0, 0.0, 0.0
    for row in range(policy.size):
        end[row] = policy[row]
        scale, largest = max(scale, abs(weights[row])), max(largest, abs(search.point[row]))
        if policy[row] > 0.0:
            magnitude = max(magnitude, abs(search.point[row]))
    rounding = 2e-16 * (magnitude + state[_MULTIPLIER] * scale)
    if abs(gap) <= scale * min(MASS_ERROR + rounding, 2e-10):
        return False
    state[_LOW if gap < 0.0 else _HIGH] = state[_MULTIPLIER]
    if (state[_HIGH] - state[_LOW]) * scale <= 2 * rounding or state[_STEPS] == _MAX_STEPS:
        # The point has too few digits to land on the bound, which the mix of the two ends does.
        mix_to_bound(search.short, search.enough, weights, search.bound, policy)
        return False
    # A bound at the most that is possible is met by any large multiplier, even one that rounds the point's digits away.
    multiplier = min(_next_multiplier(search, gap), 16 * state[_LOW] + (1 + 2 * largest) / scale)
    state[_LAST_MULTIPLIER], state[_LAST_GAP] = state[_MULTIPLIER], gap
    state[_MULTIPLIER] = multiplier
    state[_STEPS] += 1
    for row in range(policy.size):
        search.shifted[row] = search.point[row] + multiplier * weights[row]
    return True


@leaf
def _project_under_slate_rules(point: Floats, limits: Limits, out: Floats) -> None:
    fill_categories(point, limits, False, out)
    if dot(limits.new, out) < limits.min_new - MASS_ERROR:
        _meet_min_new(point, limits, out)


@inner
def _meet_min_new(point: Floats, limits: Limits, out: Floats) -> None:
    # Favouring new items only raises the bar for old ones, so those with nothing now can be left out of the search.
    rows, count = np.empty(point.size, np.int64), 0
    for row in range(point.size):
        rows[count] = row
        count += out[row] + limits.new[row] > 0.0
    rows = rows[:count]
    own, policy = limits_on(limits, rows), pick(out, rows)
    search = _start_search(pick(point, rows), own.new, own.min_new)
    fill_categories(own.new, own, True, search.enough)
    while _advance(search, policy):
        fill_categories(search.shifted, own, False, policy)
    for place in range(count):
        out[rows[place]] = policy[place]


@leaf_kernel
def project(point: Floats, limits: Limits, out: Floats) -> None:
    """
    Write to `out` (n,) the policy within `limits` that is nearest to `point` (n,), which must be finite and another
    array. It is feasible to 1e-9 however large the point. With only a floor and a cap nothing is allocated.
    """
    _project_under_slate_rules(point, limits, out)
    if dot(limits.relevance, out) < limits.min_relevance:
        _meet_min_relevance(point, limits, out)


@inner
def _meet_min_relevance(point: Floats, limits: Limits, out: Floats) -> None:
    search = _start_search(point, limits.relevance, limits.min_relevance)
    maximise_under_slate_rules(limits.relevance, limits, search.enough)
    while _advance(search, out):
        _project_under_slate_rules(search.shifted, limits, out)


@inner
def _movable_part(direction: Floats, limits: Limits, policy: Floats) -> Floats:
    """Only items between their bounds move, trading mass within their category if it is full, else with the rest."""
    masses = category_masses(policy, limits)
    pool, moved = np.empty(policy.size, np.int64), np.zeros(policy.size)
    sums, counts = np.zeros(masses.size), np.zeros(masses.size)
    rows, free = np.empty(policy.size, np.int64), 0
    for row in range(policy.size):
        rows[free] = row
        free += (limits.floor < policy[row]) & (policy[row] < limits.cap)
    for row in rows[:free]:
        code = limits.category[row] if limits.categories else -1
        pool[row] = code if masses[code] > limits.category_cap - MASS_ERROR else -1
        sums[pool[row]] += direction[row]
        counts[pool[row]] += 1
    for row in rows[:free]:
        moved[row] = direction[row] - sums[pool[row]] / counts[pool[row]]
    return moved


@leaf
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
