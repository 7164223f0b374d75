"""Finding a problem's best policy."""

import math
from typing import Literal

import numpy as np

from purerec.policy.checks import as_number
from purerec.policy.constraints.limits import plain_limits
from purerec.policy.kernels.objective import PRIOR
from purerec.policy.posterior.exact import ExactPosterior, workspace_of
from purerec.policy.problem import Problem
from purerec.policy.solvers.admm import Admm, solve_by_admm
from purerec.policy.solvers.explore import soft_policy
from purerec.policy.solvers.projected_gradient import TOLERANCE, Optimum, Posterior, maximise
from purerec.policy.solvers.solution import Solution
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError
from purerec.runtime.jit import inner, kernel


def solve(
    problem: Problem, eta: float = 10.0, cap: float = 1.0, method: Literal["auto", "admm"] | Admm = "auto"
) -> Solution:
    """
    Maximise Σ πᵢ Uᵢ(π) - η Σ (πᵢ - 1/n)² over 0 ≤ πᵢ ≤ cap and Σ πᵢ = 1.

        propensities = 10 * solve(problem, eta=1.0, cap=1 / 10).policy

    problem: One user's candidates and beliefs.
    eta: The price of an uneven policy, in the utility's units. It may be 0.
    cap: The most that one item may have. Slates of k use 1/k.
    method: "admm" is the paper's solver, which returns a trace. Pass an `Admm` to change its settings.

    Returns the best policy found, with its objective and whether it converged.
    """
    eta, cap, count = as_number("eta", eta, 0.0), min(as_number("cap", cap, 0.0), 1.0), problem.cells.size
    if cap * count < 1 - 1e-10:
        raise InputError(
            f"cap {cap:g} is infeasible: {count} items' probabilities cannot sum to 1. Use a cap of at least 1/{count}."
        )
    posterior, policy = problem.posterior, np.empty(count)
    if method == "admm" or isinstance(method, Admm):
        return solve_by_admm(posterior, eta, plain_limits(cap), method if isinstance(method, Admm) else Admm())
    if method != "auto":
        raise InputError(f'method must be "auto" or "admm", not {method!r}.')
    if isinstance(posterior, ExactPosterior):
        objective, residual, evaluations, _ = _solve_exact(posterior, eta, cap, policy)
    else:
        objective, residual, evaluations, _ = _from_prior(posterior, posterior.prior(), eta, cap, policy)
    if not math.isfinite(objective + residual):
        raise InputError("The objective overflows or is NaN. Rescale the means, the covariances or the values.")
    return Solution(policy, float(objective), residual <= TOLERANCE, residual, evaluations)


@inner
def _from_prior(posterior: Posterior, prior: Floats, eta: float, cap: float, policy: Floats) -> Optimum:
    limits = plain_limits(cap)
    soft_policy(prior, max(eta, 1e-100), limits, policy)
    return maximise(posterior, eta, limits, policy)


@kernel
def _solve_exact(exact: ExactPosterior, eta: float, cap: float, policy: Floats) -> Optimum:
    work = workspace_of(exact)
    return _from_prior(work, work.items[PRIOR], eta, cap, policy)
