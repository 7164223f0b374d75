"""
The default solver: one ascent, and a second where the objective may have a second hill ("Two hills" in docs/solver.md).

The display effect λ(z) is nearly linear below z = 0 and flat above it. So a policy whose items the user expects to
be shown has given that effect up, and cannot see a more varied policy that would earn it.
"""

from typing import Any, NamedTuple

import numpy as np

from purerec.policy.ascent import ascend
from purerec.policy.kernels.objective import evaluate, mean_probit
from purerec.policy.limits import Limits
from purerec.policy.projection import project
from purerec.policy.steps import WorkingSet, aim, all_rows, narrow, penalise, relative_step, widen
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import spliced

_SCOUTING_STEPS = 4
_SCOUTING_STRIDE = 1.5  # as a share of the policy's length. Longer steps leap over the second hill
_PROMISE = 0.1  # how far below the first optimum the scout may be, as a share of the objective's size


class Outcome(NamedTuple):
    objective: float
    residual: float
    evaluations: int
    current: bool  # whether the model's last evaluation was of this policy, on all items


@spliced
def _scout(model: Any, eta: float, working: WorkingSet) -> tuple[WorkingSet, float, int]:
    """A few short steps from the most even policy, dropping items that fall to 0. Returns where, how high, how many."""
    size, point, objective, evaluations = working.rows.size, np.zeros(working.rows.size), -np.inf, 0
    while evaluations <= _SCOUTING_STEPS:
        target = np.empty(point.size)
        project(point, working.limits, target)
        further = narrow(working, target, target)
        rows, _, policy, gradient = further
        reached = penalise(evaluate(model, rows, policy, gradient), eta, size, policy, gradient)
        evaluations += 1
        if evaluations > 1 and (reached.objective < objective or mean_probit(model) > 0.0):
            break
        working, objective, point = further, reached.objective, np.empty(rows.size)
        aim(policy, gradient, min(relative_step(policy, gradient, _SCOUTING_STRIDE), reached.reach), point)
    return working, objective, evaluations


@spliced
def search(model: Any, eta: float, limits: Limits, policy: Floats) -> Outcome:
    """Raise a feasible `policy` (n,) in place to the best optimum found."""
    rows, gradient = all_rows(policy.size), np.empty(policy.size)
    everything = WorkingSet(rows, limits, policy, gradient)
    height, residual, evaluations = ascend(model, eta, everything, np.inf)
    if not mean_probit(model) > 0.0 or model.gaussians.influence == 0.0:
        return Outcome(height.objective, residual, evaluations, True)
    found, objective, spent = _scout(model, eta, everything)
    evaluations += spent
    if objective > height.objective - _PROMISE * height.scale:
        rival, step = np.empty(policy.size), relative_step(found.policy, found.gradient, 1.0)
        widen(found.rows, found.policy, rival)
        second = ascend(model, eta, WorkingSet(rows, limits, rival, gradient), step)
        evaluations += second.evaluations
        if second.height.objective > height.objective + 1e-6 * height.scale:  # not the same optimum, found twice
            widen(rows, rival, policy)
            return Outcome(second.height.objective, second.residual, evaluations, True)
    return Outcome(height.objective, residual, evaluations, False)
