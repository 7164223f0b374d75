"""The loops over a batch's users. Each user's result depends on their own rows alone."""

from typing import Any, NamedTuple

import numpy as np

from purerec.policy.ascent import TOLERANCE
from purerec.policy.calibration import calibrate
from purerec.policy.explore import eta_for, soft_policy
from purerec.policy.kernels.model import (
    BONUS,
    CELL,
    PRIOR,
    SCORE,
    SPREAD,
    UTILITY,
    VALUE,
    Gaussians,
    Model,
    new_model,
    prepare,
)
from purerec.policy.kernels.objective import evaluate
from purerec.policy.limits import BatchLimits
from purerec.policy.limits_batch import user_limits
from purerec.policy.projection_linear import maximise_linear
from purerec.policy.restarts import search
from purerec.policy.steps import all_rows
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints
from purerec.runtime.jit import inner, kernel


class Users(NamedTuple):
    """A `ProblemBatch` as kernels take it."""

    offsets: Ints
    gaussians: Gaussians  # of all rows
    spread: Floats32
    value: Floats
    bonus: Floats
    prior: Floats
    weights: Any
    probabilities: tuple[Floats, ...]


class BatchSolution(NamedTuple):
    policy: Floats  # (total,) sums to 1 over each user's rows
    utility: Floats  # (total,) U at the policy, with influence applied and without the bonus
    prior: Floats  # (total,)
    eta: Floats  # (users,) 0 for a plain top-k, and for a user without candidates
    converged: Flags  # (users,)


@kernel
def solve_priors(offsets: Ints, bonus: Floats, limits: BatchLimits, explore: float, solution: BatchSolution) -> None:
    """Write each user's policy at influence 0, first finding any η that is NaN from `explore`."""
    for user in range(offsets.size - 1):
        start, stop = offsets[user], offsets[user + 1]
        if start == stop:
            solution.eta[user] = 0.0
            continue
        own, prior, policy = user_limits(limits, start, stop), solution.prior[start:stop], solution.policy[start:stop]
        if np.isnan(solution.eta[user]):
            solution.eta[user] = eta_for(prior, explore, own, policy)
        scores = np.empty(stop - start)
        for row in range(scores.size):
            scores[row] = prior[row] + bonus[start + row]
        if solution.eta[user] > 0.0:
            soft_policy(scores, solution.eta[user], own, policy)
        else:
            maximise_linear(scores, own, policy)


@inner
def _build(users: Users, user: int) -> Model:
    start, stop = users.offsets[user], users.offsets[user + 1]
    means, covariances, cells, a, b, influence = users.gaussians
    model = new_model(
        Gaussians(means[start:stop], covariances, cells[start:stop], a, b, influence), users.weights, user
    )
    for row in range(stop - start):
        model.items[VALUE, row], model.items[BONUS, row] = users.value[start + row], users.bonus[start + row]
        model.items[PRIOR, row] = users.prior[start + row]
        model.cells[SPREAD, model.indices[CELL, row]] = users.spread[start + row]
        for stage in range(len(users.weights)):
            model.items[SCORE + stage, row] = 0.0
    prepare(model)
    calibrate(model, users.probabilities, start)
    return model


@kernel
def solve_posteriors(users: Users, limits: BatchLimits, solution: BatchSolution) -> None:
    """Take each user on from their policy at influence 0."""
    for user in range(users.offsets.size - 1):
        start, stop = users.offsets[user], users.offsets[user + 1]
        if start < stop:
            model, policy = _build(users, user), solution.policy[start:stop]
            outcome = search(model, solution.eta[user], user_limits(limits, start, stop), policy)
            if not outcome.current:
                evaluate(model, all_rows(policy.size), policy, np.empty(policy.size))
            solution.converged[user] = outcome.residual <= TOLERANCE
            for row in range(stop - start):
                solution.utility[start + row] = model.items[UTILITY, row]


@kernel
def assess(users: Users, first: int, last: int, policy: Floats, out: Floats) -> None:
    """For the users first:last and their rows' `policy`, write to the rows of `out` U, then each stage's mean score."""
    for user in range(first, last):
        start, count = users.offsets[user] - users.offsets[first], users.offsets[user + 1] - users.offsets[user]
        model = _build(users, user)
        evaluate(model, all_rows(count), policy[start : start + count], np.empty(count))
        for row in range(count):
            out[0, start + row] = model.items[UTILITY, row]
            for stage in range(len(users.weights)):
                out[1 + stage, start + row] = model.items[SCORE + stage, row]
