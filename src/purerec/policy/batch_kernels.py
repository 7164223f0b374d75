"""The loops over a batch's users. Each user's result depends on their own rows alone."""

from typing import NamedTuple

import numpy as np

from purerec.policy.constraints.limits import BatchLimits
from purerec.policy.constraints.linear_programme import maximise_linear
from purerec.policy.constraints.user_limits import user_limits
from purerec.policy.kernels.algebra import all_rows
from purerec.policy.kernels.objective import (
    BONUS,
    PRIOR,
    SCORE,
    UTILITY,
    UserGaussians,
    Workspace,
    evaluate,
    new_workspace,
)
from purerec.policy.kernels.table import Weights
from purerec.policy.network.objective import NetworkArrays, NetworkWorkspace, network_workspace
from purerec.policy.posterior.calibration import calibrate
from purerec.policy.solvers.explore import eta_for, soft_policy
from purerec.policy.solvers.projected_gradient import TOLERANCE, maximise
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints
from purerec.runtime.jit import inner, kernel


class BatchArrays(NamedTuple):
    """A `ProblemBatch` as kernels take it."""

    offsets: Ints
    gaussians: UserGaussians  # of all rows
    spread: Floats32
    value: Floats
    bonus: Floats
    prior: Floats
    weights: Weights
    probabilities: tuple[Floats, ...]


class BatchSolution(NamedTuple):
    """What `solve_batch` returns, row for row with its batch."""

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
def _gaussians(users: BatchArrays, start: int, stop: int) -> UserGaussians:
    means, covariances, cells, a, b, influence = users.gaussians
    return UserGaussians(means[start:stop], covariances, cells[start:stop], a, b, influence)


@inner
def _build(users: BatchArrays, user: int) -> Workspace:
    start, stop = users.offsets[user], users.offsets[user + 1]
    per_item = users.value[start:stop], users.bonus[start:stop], users.spread[start:stop]
    work = new_workspace(_gaussians(users, start, stop), users.weights, user, per_item)
    for row in range(stop - start):
        work.items[PRIOR, row] = users.prior[start + row]
    calibrate(work, users.probabilities, start)
    return work


@inner
def _build_sampled(users: BatchArrays, network: NetworkArrays, user: int) -> NetworkWorkspace:
    start, stop = users.offsets[user], users.offsets[user + 1]
    own, spread = _gaussians(users, start, stop), users.spread[start:stop]
    work = network_workspace(own, spread, network, users.weights, user, users.probabilities, start)
    for row in range(stop - start):
        work.items[PRIOR, row], work.items[BONUS, row] = users.prior[start + row], users.bonus[start + row]
    return work


@inner
def _solve_user(
    work: Workspace | NetworkWorkspace, user: int, start: int, limits: BatchLimits, solution: BatchSolution
) -> None:
    stop = start + work.items.shape[1]
    policy = solution.policy[start:stop]
    _, residual, _, current = maximise(work, solution.eta[user], user_limits(limits, start, stop), policy)
    if not current:
        evaluate(work, all_rows(policy.size), policy, np.empty(policy.size))
    solution.converged[user] = residual <= TOLERANCE
    for row in range(stop - start):
        solution.utility[start + row] = work.items[UTILITY, row]


@kernel
def solve_posteriors(users: BatchArrays, limits: BatchLimits, solution: BatchSolution) -> None:
    """Take each user on from their policy at influence 0."""
    for user in range(users.offsets.size - 1):
        if users.offsets[user] < users.offsets[user + 1]:
            _solve_user(_build(users, user), user, users.offsets[user], limits, solution)


@kernel
def solve_sampled(users: BatchArrays, network: NetworkArrays, limits: BatchLimits, solution: BatchSolution) -> None:
    """`solve_posteriors` for scores with a hidden layer."""
    for user in range(users.offsets.size - 1):
        if users.offsets[user] < users.offsets[user + 1]:
            _solve_user(_build_sampled(users, network, user), user, users.offsets[user], limits, solution)


@kernel
def assess_sampled(users: BatchArrays, network: NetworkArrays, policy: Floats, out: Floats) -> None:
    """Write U under `policy`, for scores with a hidden layer."""
    for user in range(users.offsets.size - 1):
        start, count = users.offsets[user], users.offsets[user + 1] - users.offsets[user]
        work = _build_sampled(users, network, user)
        evaluate(work, all_rows(count), policy[start : start + count], np.empty(count))
        for row in range(count):
            out[start + row] = work.items[UTILITY, row]


@kernel
def assess(users: BatchArrays, first: int, last: int, policy: Floats, out: Floats) -> None:
    """For the users first:last and their rows' `policy`, write to the rows of `out` U, then each stage's mean score."""
    for user in range(first, last):
        start, count = users.offsets[user] - users.offsets[first], users.offsets[user + 1] - users.offsets[user]
        work = _build(users, user)
        evaluate(work, all_rows(count), policy[start : start + count], np.empty(count))
        for row in range(count):
            out[0, start + row] = work.items[UTILITY, row]
            for stage in range(len(users.weights)):
                out[1 + stage, start + row] = work.items[SCORE + stage, row]
