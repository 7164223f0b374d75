"""Posterior utilities by closed form or quadrature, for the built-in utilities."""

from typing import NamedTuple

import numpy as np

from purerec.policy.checks import ONE, ZERO
from purerec.policy.kernels.algebra import all_rows
from purerec.policy.kernels.objective import (
    PRIOR,
    SCORE,
    UTILITY,
    UserGaussians,
    Workspace,
    evaluate,
    find_priors,
    new_workspace,
)
from purerec.policy.kernels.table import Weights
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import inner, kernel


class ExactPosterior(NamedTuple):
    """Checked arrays. Those that hold one number for each item may hold one for all instead."""

    gaussians: UserGaussians
    weights: Weights
    offsets: tuple[Floats, ...]
    value: Floats

    def prior(self) -> Floats:
        count = self.gaussians.cells.size
        return _assess(self, np.zeros(count), np.empty(count))[PRIOR].copy()

    def assess(self, policy: Floats) -> tuple[Floats, Floats]:
        """U, and the gradient of Σ πᵢ Uᵢ."""
        gradient = np.empty(policy.size)
        return _assess(self, policy.copy(), gradient)[UTILITY].copy(), gradient

    def redrawn(self, iteration: int) -> "ExactPosterior":
        return self


@inner
def workspace_of(exact: ExactPosterior) -> Workspace:
    work = new_workspace(exact.gaussians, exact.weights, 0, (exact.value, ZERO, ONE))
    for stage, offsets in enumerate(exact.offsets):
        for row in range(exact.gaussians.cells.size):
            work.items[SCORE + stage, row] += offsets[min(row, offsets.size - 1)]
    find_priors(work)
    return work


@kernel
def _assess(exact: ExactPosterior, policy: Floats, gradient: Floats) -> Floats:
    work = workspace_of(exact)
    evaluate(work, all_rows(policy.size), policy, gradient)
    return work.items
