from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from purerec.policy import Sampled, Sigmoid, solve
from tests.policy.problems import random_covariances, random_problem


def rmse(exact, function, seeds=12, **options):
    policy = solve(exact, 1.0).policy
    problems = [replace(exact, utility=Sampled(function, seed=seed, **options)) for seed in range(seeds)]
    return np.sqrt(np.mean([(p.posterior_utility(policy) - exact.posterior_utility(policy)) ** 2 for p in problems]))


def sigmoid_problem(size, gain=1):
    problem = random_problem(size, count=30, size=size)
    w = gain * problem.utility.w
    return replace(problem, utility=Sigmoid(w, -1.0)), lambda x: expit(x @ w - 1.0)


@pytest.mark.parametrize("size", [2, 8, 32])
@pytest.mark.parametrize("gain", [1, 2])
def test_default_estimator_has_under_a_third_of_the_plain_ones_error(size, gain):
    exact, function = sigmoid_problem(size, gain)
    assert rmse(exact, function, samples=128) < rmse(exact, function, samples=128, estimator="plain") / 3


def test_plain_error_falls_as_the_root_of_the_sample_count():
    exact, function = sigmoid_problem(8)
    counts = [30, 100, 300, 1000]
    errors = [rmse(exact, function, samples=count, estimator="plain") for count in counts]
    assert np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.07)


@pytest.mark.parametrize("rank", [1, 5])
def test_default_estimator_is_exact_on_a_linear_function(rank):
    problem = random_problem(0, size=5)
    w, covariances = problem.utility.w, random_covariances(np.random.default_rng(0), 3, 5, rank)
    exact = replace(problem, covariances=covariances, utility=type(problem.utility)(w))
    assert rmse(exact, lambda x: x @ w, seeds=2) < 1e-7


@pytest.mark.parametrize("samples", [1, 2, 3, 17, 129])
@pytest.mark.parametrize("estimator", ["controlled", "plain"])
def test_any_sample_count_solves_and_a_constant_stays_constant(samples, estimator):
    exact, function = sigmoid_problem(4)
    assert solve(replace(exact, utility=Sampled(function, None, samples, estimator))).converged
    constant = replace(exact, utility=Sampled(lambda x: np.full(len(x), 3.0), None, samples, estimator))
    np.testing.assert_allclose(constant.posterior_utility(np.eye(30)[0]), 3.0)


def test_the_function_is_called_once_with_rows_item_by_item():
    problem, calls = random_problem(1), []
    problem = replace(problem, utility=Sampled(lambda x: calls.append(x) or x[:, 0]))
    solve(problem), solve(problem, method="admm")
    (samples,) = calls
    np.testing.assert_allclose(samples.reshape(12, 128, 4).mean(axis=1), problem.means, atol=1e-12)
