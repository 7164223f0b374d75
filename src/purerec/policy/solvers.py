"""Finding a problem's best policy."""

import math
from typing import Literal

from purerec.policy.admm import Admm, solve_by_admm
from purerec.policy.ascent import TOLERANCE
from purerec.policy.checks import as_number
from purerec.policy.limits import plain_limits
from purerec.policy.problem import Problem
from purerec.policy.solution import Solution
from purerec.runtime.errors import InputError


def solve(
    problem: Problem, eta: float = 10.0, cap: float = 1.0, method: Literal["auto", "admm"] | Admm = "auto"
) -> Solution:
    """
    Maximise Σ πᵢ Uᵢ(π) - η Σ (πᵢ - 1/n)² over 0 ≤ πᵢ ≤ cap and Σ πᵢ = 1. η has the utility's units; slates of k use
    cap = 1/k. "admm" is the paper's solver, which returns a trace; pass an `Admm` to change its settings.
    """
    eta, cap, count = as_number("eta", eta, 0.0), min(as_number("cap", cap, 0.0), 1.0), problem.cells.size
    if cap * count < 1 - 1e-10:
        raise InputError(
            f"cap {cap:g} is infeasible: {count} items' probabilities cannot sum to 1. Use a cap of at least 1/{count}."
        )
    if method == "auto":
        policy, objective, residual, evaluations = problem.model.optimise(eta, cap)
        if not math.isfinite(objective + residual):
            raise InputError("The objective overflows. Rescale the means, the covariances or the values.")
        return Solution(policy, float(objective), residual <= TOLERANCE, residual, evaluations)
    if method == "admm" or isinstance(method, Admm):
        return solve_by_admm(problem.model, eta, plain_limits(cap), method if isinstance(method, Admm) else Admm())
    raise InputError(f'method must be "auto" or "admm", not {method!r}.')
