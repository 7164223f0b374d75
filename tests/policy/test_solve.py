from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq, minimize

from purerec.policy import Admm, Display, Linear, Problem, Sampled, random_policy, softmax_policy, solve
from tests.policy.problems import UTILITIES, random_problem


def slsqp(problem, eta, cap, start):
    total = {"type": "eq", "fun": lambda policy: policy.sum() - 1}
    bounds, options = [(0, cap)] * start.size, {"ftol": 1e-13, "maxiter": 500}
    return minimize(lambda pi: -problem.objective(pi, eta), start, bounds=bounds, constraints=total, options=options)


def assert_feasible(policy, cap):
    assert policy.dtype == np.float64
    assert abs(policy.sum() - 1) < 1e-9
    assert policy.min() >= 0
    assert policy.max() <= cap + 1e-9


@pytest.mark.parametrize("kind", UTILITIES)
@pytest.mark.parametrize("method", ["auto", "admm"])
@pytest.mark.parametrize("cap", [1.0, 0.1])
def test_every_solver_finds_every_utilitys_optimum(kind, method, cap):
    problem = random_problem(5, kind)
    solution, expected = solve(problem, 10.0, cap, method), slsqp(problem, 10.0, cap, random_policy(12))
    assert solution.converged
    assert_feasible(solution.policy, cap)
    assert solution.objective == pytest.approx(problem.objective(solution.policy, 10.0), rel=1e-8)
    assert solution.objective == pytest.approx(-expected.fun, rel=1e-6 if method == "auto" else 1e-3)
    np.testing.assert_allclose(solution.policy, expected.x, atol=1e-4 if method == "auto" else 2e-3)


@pytest.mark.parametrize("kind", UTILITIES)
def test_random_problems_end_feasible_and_stationary_in_any_currency(kind):
    rng = np.random.default_rng(6)
    for seed in range(20 if kind == "sampled" else 150):
        count, size, eta = int(rng.integers(1, 60)), int(rng.integers(1, 9)), rng.choice([0, 1e-3, 0.1, 1, 100, 1e9])
        cap, display = 1 / rng.integers(1, count + 1), Display(rng.uniform(0, 6), rng.uniform(-4, 1))
        dollars, cents = (replace(random_problem(seed, kind, count, size, rate), display=display) for rate in (1, 100))
        solution = solve(dollars, eta, cap)
        assert solution.converged
        assert_feasible(solution.policy, cap)
        # No move of probability from one item to another gains, to first order.
        gradient = dollars.posterior.assess(solution.policy)[1] - 2 * eta * (solution.policy - 1 / count)
        givers, takers = gradient[solution.policy > 1e-3], gradient[solution.policy < cap - 1e-3]
        size_of_terms = np.abs(dollars.posterior_utility(solution.policy)).max() + 1e-5 * eta + abs(solution.objective)
        assert takers.max(initial=-np.inf) - givers.min() < 1e-4 * size_of_terms
        np.testing.assert_allclose(solve(cents, 100 * eta, cap).policy, solution.policy, atol=1e-5)


@pytest.mark.parametrize("kind", UTILITIES)
def test_influence_0_gives_the_prior_policy(kind):
    problem = random_problem(7, kind, 30, influence=0.0)
    prior = problem.prior_utility()
    level = brentq(lambda level: (prior / 2 + level).clip(0, 0.2).sum() - 1, -10, 10, xtol=1e-14)
    np.testing.assert_allclose(solve(problem, 1.0, 0.2).policy, (prior / 2 + level).clip(0, 0.2), atol=1e-10)
    np.testing.assert_array_equal(problem.posterior_utility(random_policy(30)), prior)


def test_a_utility_of_zero_gives_the_uniform_policy():
    problem = replace(random_problem(8), utility=Linear(np.zeros(4)))
    for eta in (0.0, 1.0):
        solution = solve(problem, eta)
        assert solution.converged
        np.testing.assert_allclose(solution.policy, random_policy(12))


def test_the_second_optimum_is_found():
    """The long item is best a priori, and a local optimum. Short items earn more, through the display effect."""
    means = np.array([[1.0], *[[0.2]] * 7, *[[-0.1]] * 4])
    problem = Problem(means, [[[0.3]]], np.zeros(12, int), Linear([1.0]), Display(9.0, -4.0))
    local = slsqp(problem, 0.01, 1.0, np.eye(12)[0])
    best = max(-slsqp(problem, 0.01, 1.0, start).fun for start in [*np.eye(12), random_policy(12)])
    assert best > -local.fun * 1.02
    assert solve(problem, 0.01).objective == pytest.approx(best, rel=1e-6)


def test_admm_traces_each_iteration_and_owns_up_to_stopping_early():
    problem = random_problem(9)
    solution = solve(problem, method=Admm(iterations=7))
    trace = solution.trace
    assert not solution.converged
    np.testing.assert_allclose(trace.policies[0], random_policy(12))
    np.testing.assert_allclose(trace.utility, [problem.objective(policy) for policy in trace.policies])
    np.testing.assert_allclose(trace.objective, [problem.objective(policy, 10.0) for policy in trace.policies])
    assert (len(trace.utility), trace.objective[-1]) == (7, solution.objective)


@pytest.mark.parametrize("samples", [1, 100])
def test_admm_redraws_the_plain_estimator_at_each_iteration(samples):
    exact, batches = random_problem(10), []

    def linear(x):
        batches.append(x[0, 0])
        return x @ exact.utility.w

    problem = replace(exact, utility=Sampled(linear, exact.utility.value, samples, "plain"))
    solution = solve(problem, method=Admm(iterations=200, tolerance=0))
    assert len(set(batches)) == 200
    uniform, best = exact.objective(random_policy(12), 10.0), solve(exact).objective
    assert exact.objective(solution.policy, 10.0) > uniform + (0.3 if samples == 1 else 0.9) * (best - uniform)


def test_softmax_policy_matches_the_spread_it_is_given():
    problem = random_problem(11, count=40)
    prior, ours = problem.prior_utility(), solve(problem, 3.0).policy
    policy = softmax_policy(prior, ours)
    assert (policy.sum(), policy @ policy) == pytest.approx((1, ours @ ours))
    assert np.corrcoef(np.log(policy), prior)[0, 1] == pytest.approx(1)
    np.testing.assert_allclose(softmax_policy([2, 2, 1], [1, 0, 0]), [0.5, 0.5, 0])
    np.testing.assert_allclose(softmax_policy([3, 3], [1, 0]), [0.5, 0.5])
    np.testing.assert_allclose(softmax_policy(prior, random_policy(40)), random_policy(40), atol=1e-8)


def test_float32_arrays_give_one_policy_in_any_currency():
    for seed in range(30):
        problems = {rate: random_problem(seed, "linear", 50, 8, rate) for rate in (1, 100, 1e-50)}
        dollars, *others = (
            solve(replace(given, means=given.means.astype("f4"), covariances=given.covariances.astype("f4")), rate / 10)
            for rate, given in problems.items()
        )
        assert dollars.converged
        assert dollars.objective == pytest.approx(solve(problems[1], 0.1).objective, rel=1e-5)
        for other in others:
            np.testing.assert_allclose(other.policy, dollars.policy, atol=1e-7)
