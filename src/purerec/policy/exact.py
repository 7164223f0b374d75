"""A problem with a built-in utility, handed to the kernels."""

from typing import Any, NamedTuple

import numpy as np

from purerec.policy.explore import soft_policy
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
    find_priors,
    new_model,
    prepare,
)
from purerec.policy.kernels.objective import evaluate
from purerec.policy.limits import Limits
from purerec.policy.restarts import search
from purerec.policy.steps import all_rows
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import kernel, spliced


class Exact(NamedTuple):
    """Checked arrays. Those that hold one number for each item may hold one for all instead."""

    gaussians: Gaussians
    weights: Any
    offsets: tuple[Floats, ...]
    value: Floats

    def prior(self) -> Floats:
        count = self.gaussians.cells.size
        return _assess(self, np.zeros(count), np.empty(count))[PRIOR].copy()

    def assess(self, policy: Floats) -> tuple[Floats, Floats]:
        """U, and the gradient of Σ πᵢ Uᵢ."""
        gradient = np.empty(policy.size)
        return _assess(self, policy.copy(), gradient)[UTILITY].copy(), gradient

    def redrawn(self, iteration: int) -> "Exact":
        return self

    def optimise(self, eta: float, cap: float) -> tuple[Floats, float, float, int]:
        """The policy, then its `Outcome`."""
        policy = np.empty(self.gaussians.cells.size)
        return policy, *_optimise(self, eta, cap, policy)


@spliced
def build_model(exact: Exact) -> Model:
    model = new_model(exact.gaussians, exact.weights, 0)
    for row in range(exact.gaussians.cells.size):
        model.items[VALUE, row] = exact.value[min(row, exact.value.size - 1)]
        model.items[BONUS, row] = 0.0
        model.cells[SPREAD, model.indices[CELL, row]] = 1.0
        for stage in range(len(exact.offsets)):
            model.items[SCORE + stage, row] = exact.offsets[stage][min(row, exact.offsets[stage].size - 1)]
    prepare(model)
    find_priors(model)
    return model


@kernel
def _assess(exact: Exact, policy: Floats, gradient: Floats) -> Floats:
    model = build_model(exact)
    evaluate(model, all_rows(policy.size), policy, gradient)
    return model.items


@kernel
def _optimise(exact: Exact, eta: float, cap: float, policy: Floats) -> tuple[float, float, int]:
    model, off = build_model(exact), policy[:0]
    limits = Limits(0.0, cap, np.empty(0, np.int32), 0, 1.0, off, 0.0, off, 0.0)
    soft_policy(model.items[PRIOR], max(eta, 1e-100), limits, policy)
    outcome = search(model, eta, limits, policy)
    return outcome.objective, outcome.residual, outcome.evaluations
