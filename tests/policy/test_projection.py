from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from purerec.policy.constraints.limits import BatchLimits, plain_limits
from purerec.policy.constraints.linear_programme import maximise_linear
from purerec.policy.constraints.projection import project, projection_slope
from purerec.policy.constraints.user_limits import user_limits
from tests.random_rules import inequalities, random_batch_limits, violation


def answer(function, values, limits):
    out = np.full(values.size, np.nan)
    function(values, limits, out)
    return out


def random_limits(rng, most=25):
    size = int(rng.integers(1, most))
    return size, user_limits(random_batch_limits(rng, size), 0, size)


def linear_optimum(scores, limits):
    matrix, bounds = inequalities(limits, scores.size)
    result = linprog(-scores, matrix, bounds, np.ones((1, scores.size)), [1.0], (limits.floor, limits.cap))
    assert result.success
    return -result.fun


def quadratic_optimum(point, limits):
    matrix, bounds = inequalities(limits, point.size)
    constraints = [
        {"type": "eq", "fun": lambda x: x.sum() - 1, "jac": np.ones_like},
        {"type": "ineq", "fun": lambda x: bounds + 1e-12 - matrix @ x, "jac": lambda _: -matrix},
    ]
    return minimize(
        lambda x: (((x - point) ** 2).sum() / 2, x - point),
        np.full(point.size, 1 / point.size),
        jac=True,
        method="SLSQP",
        bounds=[(limits.floor - 1e-12, limits.cap + 1e-12)] * point.size,
        constraints=constraints,
        tol=1e-14,
    ).x


def test_projection_matches_a_quadratic_programming_solver():
    rng = np.random.default_rng(0)
    for _ in range(400):
        size, limits = random_limits(rng)
        point = rng.normal(size=size) * rng.choice([0.01, 0.1, 1.0, 5.0])
        np.testing.assert_allclose(answer(project, point, limits), quadratic_optimum(point, limits), atol=1e-7)


def test_projection_meets_its_optimality_condition_on_larger_cases():
    rng = np.random.default_rng(1)
    for _ in range(150):
        size, limits = random_limits(rng, 400)
        scale = 10.0 ** rng.integers(-3, 7)
        point = rng.normal(size=size) * scale
        policy = answer(project, point, limits)
        pull = (point - policy) / max(scale, 1.0)
        assert linear_optimum(pull, limits) <= pull @ policy + 1e-7


def test_projection_is_exact_where_a_bound_can_only_just_be_met():
    """Every slot must be new, so any large enough multiplier meets the bound, even one that rounds the point away."""
    rng = np.random.default_rng(8)
    for _ in range(150):
        rules = BatchLimits(
            20, 0.02, np.arange(90, dtype=np.int32) % 7, 1, rng.random(90) < 0.8, 19, rng.random(90), 0.9
        )
        limits, point = user_limits(rules, 0, 90), rng.normal(size=90) * 0.1 + 3.0 * ~rules.new * rng.random(90)
        policy = answer(project, point, limits)
        assert linear_optimum(point - policy, limits) <= (point - policy) @ policy + 1e-7


@pytest.mark.parametrize("scale", [0.0, 1.0, 1e6, 1e12, 1e18, 1e200])
def test_projection_is_feasible_at_any_scale(scale):
    rng = np.random.default_rng(2)
    for _ in range(500):
        size, limits = random_limits(rng, 200)
        direction = rng.normal(size=size).round(rng.choice([0, 15])) + rng.choice([0.0, 100.0])
        policy = answer(project, direction * scale, limits)
        assert violation(policy, limits) < 1e-9
        if scale >= 1e12:
            assert direction @ policy == pytest.approx(direction @ answer(maximise_linear, direction, limits), abs=1e-6)


@pytest.mark.parametrize("cap", [1.0, 0.37, 0.1, 1e-4])
@pytest.mark.parametrize("scale", [1e-5, 1.0, 1e5])
def test_plain_projection_matches_bisection(cap, scale):
    point = np.random.default_rng(3).normal(size=10_000) * scale
    low, high = point.min() - 1, point.max()
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if np.clip(point - middle, 0, cap).sum() > 1 - 1e-13 else (low, middle)
    np.testing.assert_allclose(answer(project, point, plain_limits(cap)), np.clip(point - low, 0, cap), atol=1e-10)


def test_linear_maximiser_matches_a_linear_programming_solver():
    rng = np.random.default_rng(4)
    for _ in range(500):
        size, limits = random_limits(rng, 60)
        scores = rng.normal(size=size).round(rng.choice([0, 15]))
        policy = answer(maximise_linear, scores, limits)
        assert violation(policy, limits) < 1e-9
        assert scores @ policy == pytest.approx(linear_optimum(scores, limits), abs=1e-8)
        if limits.floor == 0 and limits.relevance.size == 0:
            assert set(policy) <= {0.0, limits.cap}


def test_ties_go_to_the_earlier_row():
    scores = np.array([1.0, 2, 1, 1, 1, 1])
    assert np.flatnonzero(answer(maximise_linear, scores, plain_limits(1 / 3))).tolist() == [0, 1, 2]
    rules = BatchLimits(3, 0.0, np.array([7, 7, 7, 8, 8, 9], np.int32), 2, np.arange(6) > 3, 1)
    assert np.flatnonzero(answer(maximise_linear, scores, user_limits(rules, 0, 6))).tolist() == [0, 1, 4]


def test_a_users_limits_match_a_search_over_every_slate():
    rng = np.random.default_rng(5)
    for _ in range(300):
        size = int(rng.integers(1, 9))
        batch = random_batch_limits(rng, size + 3)
        limits = user_limits(batch, 3, size + 3)
        slates = [
            list(rows)
            for length in range(1, batch.k + 1)
            for rows in combinations(range(3, size + 3), length)
            if max(Counter(code for code in batch.category[list(rows)] if code >= 0).values(), default=0)
            <= (batch.max_per_category or batch.k)
            and set(np.flatnonzero(batch.pinned)) - {0, 1, 2} <= set(rows)
        ]
        slates = [rows for rows in slates if len(rows) == len(slates[-1])]
        length = len(slates[0])
        min_new = min(batch.min_new, max(batch.new[rows].sum() for rows in slates))
        best = max(batch.relevance[rows].mean() for rows in slates if batch.new[rows].sum() >= min_new)
        assert (1 / limits.cap, limits.min_new * length) == pytest.approx((length, min_new))
        assert limits.min_relevance == pytest.approx(batch.relevance_floor * best)
        assert limits.floor * length <= batch.floor + 1e-12


def test_the_floor_is_lowered_only_as_far_as_the_slate_rules_need():
    rng = np.random.default_rng(6)
    for _ in range(300):
        size = int(rng.integers(1, 25))
        batch = random_batch_limits(rng, size, relevance=False)._replace(floor=0.6)
        limits = user_limits(batch, 0, size)
        matrix, bounds = inequalities(limits, size)
        # The last variable is the floor, which every candidate must reach.
        matrix = np.block([[matrix, np.zeros((len(matrix), 1))], [-np.eye(size), np.ones((size, 1))]])
        total = np.r_[np.ones(size), 0.0]
        highest = -linprog(total - 1, matrix, np.r_[bounds, np.zeros(size)], [total], [1.0], (0, limits.cap)).fun
        if np.count_nonzero(limits.pinned) < size:
            assert limits.floor == pytest.approx(min(highest, 0.6 * limits.cap), abs=1e-9)


def test_the_slope_matches_a_finite_difference():
    rng = np.random.default_rng(7)
    for _ in range(300):
        size, limits = random_limits(rng, 60)
        point, direction = rng.normal(size=size) * 0.1, rng.normal(size=size)
        policy, further = answer(project, point, limits), answer(project, point + 1e-6 * direction, limits)
        rise = direction @ (further - policy) / 1e-6
        assert projection_slope(direction, limits, policy) == pytest.approx(
            rise, abs=1e-2
        )  # slopes are 0 or about 1 to 50
