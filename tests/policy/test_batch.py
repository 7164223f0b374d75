from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import linprog

from purerec.policy import Display, solve
from purerec.policy.batch import HiddenLayer, Settings, Stage, posterior_batch, solve_batch, user_problem
from purerec.policy.constraints.limits import BatchLimits
from purerec.policy.constraints.user_limits import user_limits
from purerec.runtime.errors import InputError
from tests.policy.problems import random_batch
from tests.random_rules import inequalities, random_batch_limits, violation


def users_of(batch):
    return [(user, slice(*ends)) for user, ends in enumerate(pairwise(batch.offsets)) if ends[0] < ends[1]]


def alone(batch, user, rows):
    columns = {name: getattr(batch, name)[rows] for name in ("means", "cells", "spread", "value", "bonus")}
    own = slice(user, user + 1)
    stages = tuple(
        Stage(stage.w[own], stage.probability[rows], stage.layer and stage.layer._replace(bias=stage.layer.bias[own]))
        for stage in batch.stages
    )
    return replace(batch, offsets=np.array([0, rows.stop - rows.start]), stages=stages, **columns)


def with_heads(batch, gain=0.0, hidden=5):
    """Each stage with a hidden layer. Without a gain it adds nothing, but the posterior is still sampled."""
    rng, (users, size) = np.random.default_rng(0), batch.stages[0].w.shape

    def layer():
        return HiddenLayer(
            rng.normal(size=(size, hidden)), rng.normal(size=(users, hidden)), gain * rng.normal(size=hidden)
        )

    return replace(batch, stages=tuple(replace(stage, layer=layer()) for stage in batch.stages))


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("display", [Display(2.0, -2.5), Display(8.0, -0.1)])
def test_each_user_gets_their_own_problems_answer_whoever_else_is_there(stages, display):
    batch, settings = replace(random_batch(0, stages=stages), display=display), Settings(0.7, 0.02)
    solution = solve_batch(batch, settings)
    posterior = posterior_batch(batch, solution.policy)
    assert solution.converged.all()
    np.testing.assert_allclose(solution.prior, batch.value * np.prod([s.probability for s in batch.stages], axis=0))
    np.testing.assert_allclose(solution.utility, 0.3 * solution.prior + 0.7 * posterior, atol=1e-7)
    for user, rows in users_of(batch):
        problem, policy = user_problem(batch, user, 0.7), solution.policy[rows]
        np.testing.assert_allclose(problem.prior_utility(), solution.prior[rows], rtol=1e-6)
        np.testing.assert_allclose(problem.posterior_utility(policy), solution.utility[rows], atol=1e-6)
        np.testing.assert_allclose(
            solve(problem, solution.eta[user], 1 / min(5, policy.size)).policy, policy, atol=1e-4
        )
        single = solve_batch(alone(batch, user, rows), settings)
        np.testing.assert_array_equal([single.policy, single.utility], [policy, solution.utility[rows]])


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("gain", [0.0, 1.0, 5.0])
def test_offsets_are_calibrated_for_rare_and_near_certain_responses(stages, gain):
    batch, chances = random_batch(1, (9,), stages), np.array([1e-9, 1e-4, 0.01, 0.2, 0.5, 0.6, 0.9, 0.99, 0.9999])
    changed = [
        Stage(stage.w * np.float32(gain), np.roll(chances, 4 * place)) for place, stage in enumerate(batch.stages)
    ]
    batch = replace(batch, stages=tuple(changed))
    expected = batch.value * np.prod([stage.probability for stage in changed], axis=0)
    for route in (batch, with_heads(batch)):
        np.testing.assert_allclose(user_problem(route, 0).prior_utility(), expected, rtol=1e-4)


@pytest.mark.parametrize("explore", [0.001, 0.02, 0.3])
def test_explore_is_the_share_of_utility_given_up_in_any_currency(explore):
    batch = random_batch(2, (40,) * 30)
    batch = replace(batch, value=np.abs(batch.value))
    solution = solve_batch(batch, Settings(0, explore))
    best = np.sort(solution.prior.reshape(30, 40))[:, -5:].mean(axis=1)
    np.testing.assert_allclose((solution.policy * solution.prior).reshape(30, 40).sum(axis=1), (1 - explore) * best)
    dollars, cents = (solve_batch(replace(batch, value=batch.value * rate), Settings(1, explore)) for rate in (1, 100))
    np.testing.assert_allclose(cents.policy, dollars.policy, atol=1e-7)


def test_plain_top_k_breaks_ties_by_row_and_reads_no_covariance():
    batch = random_batch(3, (7,), limits=BatchLimits(3))
    stage = replace(batch.stages[0], probability=np.full(7, 0.5))
    batch = replace(batch, value=np.array([1.0, 2, 1, -1, 2, 1, 0]), stages=(stage,), covariances=None)
    np.testing.assert_array_equal(solve_batch(batch, Settings(0, 0)).policy * 3, [1, 1, 0, 0, 1, 0, 0])


@pytest.mark.parametrize("value", [0.0, -1.0, 1.0])
def test_equal_utilities_are_shown_equally(value):
    batch = random_batch(4, (20,))
    batch = replace(batch, value=np.full(20, value), stages=(replace(batch.stages[0], probability=np.full(20, 0.1)),))
    for influence in (0, 1):
        solution = solve_batch(batch, Settings(influence, 0.02))
        assert solution.converged.all()
        np.testing.assert_allclose(solution.policy, 0.05, atol=1e-3)


def test_bonus_moves_the_policy_but_not_eta_or_utilities():
    batch = random_batch(5, (30,))
    plain = solve_batch(batch, Settings(1, 0.02))
    worst = plain.prior.argmin()
    paid = solve_batch(replace(batch, bonus=100.0 * (np.arange(30) == worst)), Settings(1, 0.02))
    assert (plain.policy[worst], paid.policy[worst], paid.eta[0]) == (0, pytest.approx(0.2), plain.eta[0])
    np.testing.assert_allclose(paid.utility, posterior_batch(batch, paid.policy))


@pytest.mark.parametrize("route", [lambda batch: batch, partial(with_heads, gain=0.5)], ids=["exact", "sampled"])
def test_under_rules_no_feasible_direction_gains(route):
    rng = np.random.default_rng(6)
    for seed in range(25):
        batch = random_batch(seed, limits=random_batch_limits(rng, 100))
        batch = route(replace(batch, bonus=rng.normal(0, 0.1, 100), display=Display(rng.uniform(1, 8), -1.0)))
        explore = rng.choice([0.0, 0.02, 0.2])
        solution = solve_batch(batch, Settings(1, explore))
        assert solution.converged.all()
        for user, rows in users_of(batch)[:2]:
            limits, policy = user_limits(batch.limits, rows.start, rows.stop), solution.policy[rows]
            assert violation(policy, limits) < 1e-9
            gradient = user_problem(batch, user).posterior.assess(policy)[1] + batch.bonus[rows]
            gradient -= 2 * solution.eta[user] * (policy - 1 / policy.size)
            matrix, bounds = inequalities(limits, policy.size)
            most = -linprog(
                -gradient, matrix, bounds + 1e-12, [np.ones(policy.size)], [1], (limits.floor, limits.cap)
            ).fun
            assert most - gradient @ policy < 2e-4 * np.abs(solution.utility[rows]).max()


def test_under_rules_explore_is_spent_unless_the_most_even_policy_costs_less():
    rng = np.random.default_rng(7)
    for seed in range(200):
        batch = random_batch(seed, (50,), limits=random_batch_limits(rng, 50))
        top, varied, even = (solve_batch(batch, s) for s in (Settings(0, 0), Settings(0, 0.05), Settings(0, 0, 1e12)))
        budget = min(0.05 * (top.policy @ np.abs(top.prior)), (top.policy - even.policy) @ top.prior)
        assert (top.policy - varied.policy) @ top.prior == pytest.approx(budget, abs=1e-6 if budget > 0.2 else 1e-3)


@pytest.mark.parametrize("stages", [1, 2])
def test_a_scoring_function_agrees_with_the_inner_product_it_computes(stages):
    batch = random_batch(8, stages=stages)
    exact, sampled = (solve_batch(route, Settings(1, 0.05)) for route in (batch, with_heads(batch)))
    np.testing.assert_array_equal(sampled.eta, exact.eta)
    np.testing.assert_allclose(sampled.utility, posterior_batch(with_heads(batch), sampled.policy))
    assert np.abs(sampled.utility - exact.utility).mean() < 0.1 * np.abs(exact.utility - exact.prior).mean()
    np.testing.assert_allclose(sampled.policy, exact.policy, atol=0.02)


@pytest.mark.parametrize(("stages", "size"), [(1, 6), (1, 32), (2, 6)])
@pytest.mark.parametrize("display", [Display(2.0, -2.5), Display(8.0, -0.1), Display(2.0, -15.0)])
def test_a_hidden_layer_gets_the_answer_of_the_numpy_sampler_whoever_else_is_there(stages, size, display):
    batch = with_heads(replace(random_batch(10, stages=stages, size=size), display=display), 1.0, size)
    batch.covariances[0] = 0
    batch.stages[0].probability[:3] = 1e-12, 1e-5, 0.9999
    settings = Settings(0.7, 0.02)
    solution = solve_batch(batch, settings)
    assert solution.converged.all()
    for user, rows in users_of(batch):
        problem, policy, eta = user_problem(batch, user, 0.7), solution.policy[rows], solution.eta[user]
        # The control is fitted in float32. Only an item that is all but never shown reads it far beyond the samples.
        errors = np.abs(solution.utility[rows] / problem.posterior_utility(policy) - 1)
        assert np.median(errors) < (1e-4 if display.b < -10 else 1e-5)
        assert errors.max() < 5e-3
        best = solve(problem, eta, 1 / min(5, policy.size)).objective
        assert problem.objective(policy, eta) == pytest.approx(best, rel=1e-5)
        single = solve_batch(alone(batch, user, rows), settings)
        np.testing.assert_array_equal([single.policy, single.utility], [policy, solution.utility[rows]])


def test_an_empty_batch_is_solved_and_a_broken_one_refused():
    assert solve_batch(random_batch(9, (0, 0)), Settings(1, 0.02)).eta.tolist() == [0, 0]
    batch = random_batch(9)
    with pytest.raises(InputError, match="at most 32"):
        solve_batch(with_heads(batch, hidden=33), Settings(1, 0.02))
    for change in ({"value": batch.value * np.nan}, {"cells": batch.cells + 9}, {"offsets": batch.offsets[:-1]}):
        with pytest.raises(InputError):
            solve_batch(replace(batch, **change), Settings(1, 0.02))
