import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, ndtr

from purerec.policy import Display, Funnel, Linear, Problem, Sigmoid
from tests.policy.problems import EXACT, UTILITIES, finite_differences, random_covariances, random_problem
from tests.policy.reference import utility_and_gradient

CASES = [json.loads(line) for line in Path(__file__).with_name("posterior.jsonl").read_text().splitlines()]


def random_policy(seed, count):
    return np.random.default_rng(seed).dirichlet(np.full(count, 0.3))


def assert_matches_reference(problem, policy, tolerance=1e-6):
    for found, expected in zip(problem.posterior.assess(policy), utility_and_gradient(problem, policy), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize(("kind", "tolerance"), [("linear", 1e-9), ("sigmoid", 1e-6)])
def test_kernel_and_reference_match_the_integrated_definition(case, kind, tolerance):
    w, value, policy = case["w"], np.array(case["value"]), np.array(case["policy"])
    utility = Linear(w, value) if kind == "linear" else Sigmoid(w, case["offset"], value)
    problem = Problem(case["means"], case["covariances"], case["cells"], utility, Display(case["a"], case["b"]))
    for found in (problem.posterior_utility(policy), utility_and_gradient(problem, policy)[0]):
        np.testing.assert_allclose(found / value, case[kind] / value, rtol=0, atol=tolerance)


def test_funnel_and_display_probability_match_a_grid_over_x():
    problem, policy = random_problem(0, "funnel", count=4, size=2), random_policy(0, 4)
    axis = np.linspace(-8, 8, 201)
    normals = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    x = problem.means[:, None] + normals @ np.linalg.cholesky(problem.covariances[problem.cells]).mT
    density, funnel = np.exp(-0.5 * (normals**2).sum(axis=1)), problem.utility
    values = expit(x @ funnel.click.w + funnel.click.offset[:, None]) * expit(x @ funnel.conversion.w - 0.5)
    shown = density * ndtr(problem.display.a * x @ (policy @ problem.means) + problem.display.b)
    np.testing.assert_allclose(problem.prior_utility(), funnel.value * (values @ density) / density.sum(), rtol=1e-6)
    posterior = funnel.value * (values * shown).sum(axis=1) / shown.sum(axis=1)
    np.testing.assert_allclose(problem.posterior_utility(policy), posterior, rtol=1e-6)
    np.testing.assert_allclose(problem.display_probability(policy), shown.sum(axis=1) / density.sum(), rtol=1e-9)


@pytest.mark.parametrize("kind", EXACT)
@pytest.mark.parametrize("size", [1, 7, 32, 33, 70])
def test_kernel_matches_reference_in_any_dimension(kind, size):
    assert_matches_reference(random_problem(size, kind, 11, size, influence=0.7), random_policy(size, 11))


@pytest.mark.parametrize("kind", UTILITIES)
def test_gradient_matches_finite_differences(kind):
    problem, policy = random_problem(1, kind, influence=0.6), random_policy(1, 12)
    np.testing.assert_allclose(
        problem.posterior.assess(policy)[1], finite_differences(problem.objective, policy), atol=1e-6
    )


@pytest.mark.parametrize("kind", EXACT)
@pytest.mark.parametrize(("a", "b"), [(0.0, -2.0), (1.5, -60.0), (1.5, 60.0), (40.0, -2.0), (40.0, -300.0)])
@pytest.mark.parametrize("size", [1, 3])
def test_far_tails_and_sharp_displays(kind, a, b, size):
    problem = replace(random_problem(2, kind, 5, size), display=Display(a, b))
    assert_matches_reference(problem, random_policy(2, 5), 1e-5)


@pytest.mark.parametrize("rank", [0, 1])
def test_funnel_with_singular_covariances_or_parallel_stages(rank):
    problem = random_problem(3, "funnel", 5)
    covariances = rank * random_covariances(np.random.default_rng(3), 3, 4, rank=1)
    assert_matches_reference(replace(problem, covariances=covariances), random_policy(3, 5))
    parallel = Funnel(problem.utility.click, Sigmoid((2 * rank - 1) * problem.utility.click.w))
    assert_matches_reference(replace(problem, utility=parallel), random_policy(3, 5))


def test_a_rare_response_keeps_its_relative_accuracy():
    problem = Problem([[0.0]], [[[4.0]]], [0], Sigmoid([1.0], -30.0), Display(1.0, 0.0))
    assert problem.prior_utility()[0] == pytest.approx(np.exp(-30 + 4 / 2), rel=1e-5, abs=0)


def test_a_steep_sigmoid_becomes_a_step():
    problem = Problem([[0.5]], [[[1.0]]], [0], Sigmoid([80.0]), Display(1.0, 0.0))
    assert problem.prior_utility()[0] == pytest.approx(ndtr(0.5), abs=1e-4)


def test_float32_arrays_give_float32s_accuracy():
    problem = random_problem(4, size=32)
    single = replace(problem, means=problem.means.astype("f4"), covariances=problem.covariances.astype("f4"))
    assert single.means.dtype == np.float32
    assert_matches_reference(single, random_policy(4, 12), 1e-6)
