from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

from purerec.policy import Admm, Display, Funnel, Linear, Problem, Sampled, Sigmoid, solve
from purerec.runtime.errors import InputError
from tests.policy.problems import random_covariances, random_problem

W = np.ones(4)


@pytest.fixture(scope="module")
def problem():
    return random_problem(0)


def with_entry(array, index, value):
    changed = np.array(array)
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: {"means": with_entry(p.means, (11, 3), np.nan)}, r"means\[11, 3\] is nan"),
        (lambda p: {"means": p.means[0]}, "means must have shape"),
        (lambda p: {"means": p.means[:0]}, "not be empty"),
        (lambda p: {"means": [["a"]]}, "means must be an array of numbers"),
        (lambda p: {"covariances": p.covariances[0]}, r"\(cells, 4, 4\)"),
        (lambda p: {"covariances": with_entry(p.covariances, (1, 3, 0), np.nan)}, r"covariances\[1\]\[3, 0\] is nan"),
        (lambda p: {"covariances": with_entry(p.covariances, (1, 2, 2), np.inf)}, "is inf"),
        (lambda p: {"covariances": np.linalg.cholesky(p.covariances)}, "not symmetric"),
        (lambda p: {"covariances": -p.covariances}, "indefinite"),
        (lambda p: {"cells": with_entry(p.cells, 2, 3)}, r"cells\[2\] is 3"),
        (lambda p: {"cells": with_entry(p.cells, 2, -1)}, r"cells\[2\] is -1"),
        (lambda p: {"cells": p.cells + 0.5}, "cells must be 12 integers"),
        (lambda p: {"cells": p.cells[1:]}, "cells must be 12 integers"),
        (lambda p: {"utility": Linear(W[1:])}, "w must have 4 numbers"),
        (lambda p: {"utility": Linear(np.eye(2))}, "w must have one dimension"),
        (lambda p: {"utility": Linear(W * np.inf)}, r"w\[0\] is inf"),
        (lambda p: {"utility": Linear(W, np.ones(11))}, "value must be one number"),
        (lambda p: {"utility": Sampled(np.sum, np.nan)}, "value.* is nan"),
        (lambda p: {"utility": Sigmoid(W, np.full(12, np.nan))}, r"offset\[0\] is nan"),
        (lambda p: {"utility": Funnel(Sigmoid(W), Sigmoid(W, [1, 2]))}, "offset must be one number"),
        (lambda p: {"utility": Funnel(W, W)}, "two Sigmoids"),
        (lambda p: {"utility": np.tanh}, r"Sampled\(function\)"),
        (lambda p: {"utility": Sampled(np.sum, samples=0)}, "samples must be"),
        (lambda p: {"display": Display(np.nan, 0)}, "a must be a finite number"),
        (lambda p: {"display": Display(-1, 0)}, "at least 0"),
        (lambda p: {"influence": 1.5}, "from 0 to 1"),
    ],
)
def test_a_bad_problem_is_refused_by_name(problem, change, message):
    with pytest.raises(InputError, match=message):
        replace(problem, **change(problem))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: solve(p, cap=0.08), "infeasible.*at least 1/12"),
        (lambda p: solve(p, cap=np.nan), "cap must be"),
        (lambda p: solve(p, eta=-1), "eta must be"),
        (lambda p: solve(p, method="newton"), '"auto" or "admm"'),
        (lambda p: solve(p, method=Admm(iterations=0)), "positive"),
        (lambda p: solve(replace(p, means=p.means * 1e200)), "overflow"),
        (lambda p: p.posterior_utility(np.ones(3)), r"shape \(12,\)"),
        (lambda p: p.display_probability(np.full(12, np.nan)), "finite"),
        (lambda p: solve(replace(p, utility=Sampled(lambda x: x))), r"returned shape \(1536, 4\)"),
        (lambda p: solve(replace(p, utility=Sampled(np.sum))), r"returned shape \(\)"),
        (lambda p: solve(replace(p, utility=Sampled(lambda x: np.where(x[:, 0] > 0, 1, np.nan)))), "returned NaN"),
    ],
)
def test_a_bad_call_is_refused_by_name(problem, call, message):
    with pytest.raises(InputError, match=message):
        call(problem)


@pytest.mark.parametrize("size", [1, 2, 5, 16, 17, 32, 45])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_slightly_indefinite_covariance_among_many_is_caught_and_singular_ones_pass(size, dtype):
    rng = np.random.default_rng(size)
    covariances = random_covariances(rng, 37, size)
    means = np.zeros((37, size), dtype)
    good = Problem(means, covariances.astype(dtype), np.arange(37), Linear(np.ones(size)), Display(1, 0))
    replace(good, covariances=random_covariances(rng, 37, size, rank=1).astype(dtype))
    for cell in (0, 15, 16, 36):
        variances, axes = np.linalg.eigh(covariances[cell])
        variances[0] = -1e-4 * variances[-1]
        with pytest.raises(InputError, match=rf"covariances\[{cell}\] is indefinite"):
            replace(good, covariances=with_entry(good.covariances, cell, axes * variances @ axes.T))


def test_arrays_may_come_in_any_layout(problem):
    strided = replace(problem, means=np.asfortranarray(problem.means), cells=problem.cells.astype(np.uint8))
    np.testing.assert_array_equal(solve(strided).policy, solve(problem).policy)


def test_display_from_similarities():
    similarities = np.random.default_rng(0).normal(size=1000)
    display = Display.from_similarities(similarities)
    np.testing.assert_allclose(ndtr(display.a * np.quantile(similarities, [0.025, 0.975]) + display.b), [0.001, 0.1])
    assert Display.from_similarities([0.3] * 5).a == Display.from_similarities([0.0]).a == 0


def test_float32s_asymmetry_is_within_rounding():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(32, 32))).Q.astype(np.float32)
    covariances = rotation.T @ random_covariances(rng, 9, 32).astype(np.float32) @ rotation
    assert not np.array_equal(covariances, covariances.mT)
    problem = Problem(np.ones((9, 32), np.float32), covariances, np.arange(9), Linear(np.ones(32)), Display(1, 0))
    np.testing.assert_array_equal(problem.covariances, covariances)


def test_without_the_check_numbers_are_trusted_but_nothing_is_read_out_of_bounds(problem):
    trusted = replace(problem, check=False)
    np.testing.assert_array_equal(solve(trusted).policy, solve(problem).policy)
    assert solve(replace(trusted, covariances=-problem.covariances)).policy.sum() == pytest.approx(1)
    for change, message in [
        ({"cells": with_entry(problem.cells, 2, 3)}, r"cells\[2\] is 3"),
        ({"utility": Linear(W[1:])}, "w must have 4 numbers"),
        ({"means": with_entry(problem.means, (11, 3), np.nan)}, "NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            solve(replace(trusted, **change))
