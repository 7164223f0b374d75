"""The paper's solver: ADMM, with Adam for its smooth step (equations 17 to 23)."""

from dataclasses import dataclass

import numpy as np

from purerec.policy.constraints.limits import Limits
from purerec.policy.constraints.projection import project
from purerec.policy.kernels.algebra import all_rows
from purerec.policy.posterior.exact import ExactPosterior
from purerec.policy.posterior.importance_sampling import SampledPosterior
from purerec.policy.solvers.projected_gradient import WorkingSet, penalise, project_gradient
from purerec.policy.solvers.solution import Solution, Trace
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError
from purerec.runtime.jit import kernel


@dataclass(frozen=True)
class Admm:
    """
    Settings of the paper's solver, for `solve`'s `method`. The paper gives ρ and names Adam. The rest are ours.

        trace = solve(problem, method=Admm(iterations=200, tolerance=0)).trace
    """

    rho: float = 1.0  # the penalty on π′ - π
    iterations: int = 2000  # at most
    steps: int = 3  # of Adam, in each iteration
    rate: float = 0.1  # Adam's, as a share of 1/n
    tolerance: float = 1e-4  # on the residual. At 0 every iteration is run
    # The paper leaves π′ free. With hundreds of items its step then has no minimum near the policy, and ADMM diverges.
    nonnegative: bool = True

    def __post_init__(self) -> None:
        if not (self.rho > 0 and self.rate > 0 and self.iterations >= 1 and self.steps >= 1 and self.tolerance >= 0):
            raise InputError(f"Admm's settings must be positive, and its tolerance at least 0: {self}.")


class _Adam:
    def __init__(self, size: int, rate: float) -> None:
        self.rate, self.taken, self.mean, self.square = rate, 0, np.zeros(size), np.zeros(size)

    def step(self, gradient: Floats) -> Floats:
        self.taken += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.001 * (gradient**2 - self.square)
        mean, square = self.mean / (1 - 0.9**self.taken), self.square / (1 - 0.999**self.taken)
        return -self.rate * mean / (np.sqrt(square) + 1e-8)


@kernel
def _objective_and_residual(
    policy: Floats, sums: tuple[float, float], gradient: Floats, eta: float, limits: Limits
) -> tuple[float, float]:
    value, everything = penalise(sums, eta, policy.size, policy, gradient), all_rows(policy.size)
    return value.total, project_gradient(WorkingSet(everything, limits, policy, gradient), value, np.empty(policy.size))


def solve_by_admm(posterior: ExactPosterior | SampledPosterior, eta: float, limits: Limits, settings: Admm) -> Solution:
    """From the uniform policy. `policy` is the paper's π, `relaxed` its π′ and `multipliers` its λ."""
    size, rho = posterior.gaussians.cells.size, settings.rho
    relaxed, multipliers, adam = np.full(size, 1 / size), np.zeros(size), _Adam(size, settings.rate / size)
    history = []
    for iteration in range(settings.iterations):
        current, policy = posterior.redrawn(iteration), np.empty(size)
        project(relaxed + multipliers / rho, limits, policy)  # 17, as 21 and 22
        utility, gradient = current.assess(policy)
        expected, magnitude = float(policy @ utility), float(policy @ np.abs(utility))
        objective, residual = _objective_and_residual(policy, (expected, magnitude), gradient, eta, limits)
        history.append((expected, objective, policy))
        if residual < settings.tolerance:
            break
        for _ in range(settings.steps):  # 18, with the term that 23 adds
            penalties = multipliers + rho * (relaxed - policy) + 2 * eta * (relaxed - 1 / size)
            relaxed += adam.step(penalties - current.assess(relaxed)[1])
            if settings.nonnegative:
                relaxed = np.maximum(relaxed, 0.0)
        multipliers += rho * (relaxed - policy)  # 19
    trace, evaluations = Trace(*map(np.array, zip(*history, strict=True))), len(history) + adam.taken
    return Solution(policy, objective, residual < settings.tolerance, residual, evaluations, trace)
