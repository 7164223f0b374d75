"""
Spectral projected gradient on a working set ("How it works" in docs/solver.md).

These functions run compiled for the built-in utilities, and as plain Python for a sampled one.
"""

from typing import Any, NamedTuple

import numpy as np

from purerec.policy.kernels.objective import evaluate
from purerec.policy.projection import project
from purerec.policy.steps import Height, WorkingSet, aim, appraise, move, narrow, penalise, propose, shorten, widen
from purerec.runtime.jit import inner, spliced

TOLERANCE = 1e-4  # on the residual
_FAR = 0.3  # above this residual the working set is likely to change, so it is only solved roughly
_LONGEST_STEP = 1e4  # as a multiple of the residual's step
_NOISE = 5e-7  # a fall of this share of the objective's size may be rounding or quadrature error
_MOST_EVALUATIONS = 300  # of one working set
_MOST_ROUNDS = 50


class _Start(NamedTuple):
    height: Height
    step: float
    tolerance: float


class Ascent(NamedTuple):
    height: Height
    residual: float
    evaluations: int


@spliced
def _climb(model: Any, eta: float, size: int, working: WorkingSet, start: _Start) -> tuple[float, int]:
    """Raise the working set's policy to a stationary point. Returns the next step, and the number of evaluations."""
    (rows, limits, policy, gradient), (height, step, tolerance) = working, start
    target, scratch = np.empty(rows.size), np.empty(rows.size)
    # A step need only beat a running mean of past objectives, because spectral steps are quickest when they may fall.
    benchmark, evaluations, accepted, rise = height.objective, 0, True, 0.0
    while evaluations < _MOST_EVALUATIONS:
        if accepted:
            aim(policy, gradient, step, scratch)
            project(scratch, limits, target)
            residual, rise = appraise(policy, gradient, target, step, height)
            if not residual > tolerance:
                break
        reached = penalise(evaluate(model, rows, target, scratch), eta, size, target, scratch)
        evaluations += 1
        accepted = reached.objective >= benchmark + 1e-4 * rise - _NOISE * height.scale
        if accepted:
            height = reached
            benchmark = min(0.7 * benchmark + 0.3 * height.objective, height.objective)
            step = 1.0 / max(move(policy, gradient, target, scratch), 1.0 / (_LONGEST_STEP * height.reach))
        else:  # back to the top of the parabola through what is known
            share = min(max(0.1, rise / max(2 * (rise + height.objective - reached.objective), 1e-300)), 0.5)
            shorten(policy, share, target)
            rise *= share
    return step, evaluations


@inner
def ascend(model: Any, eta: float, everything: WorkingSet, step: float) -> Ascent:
    """Raise a feasible policy over all items in place, until its residual is within the tolerance."""
    rows, _, policy, gradient = everything
    target, rounds, evaluations = np.empty(rows.size), 0, 0
    while True:
        height = penalise(evaluate(model, rows, policy, gradient), eta, rows.size, policy, gradient)
        residual = propose(everything, height.reach, height, target)
        rounds += 1
        if not residual > TOLERANCE or rounds == _MOST_ROUNDS:
            return Ascent(height, residual, rounds + evaluations)
        working, tolerance = narrow(everything, policy, target), residual / 10 if residual > _FAR else TOLERANCE / 1.5
        step, spent = _climb(model, eta, rows.size, working, _Start(height, min(step, height.reach), tolerance))
        evaluations += spent
        widen(working.rows, working.policy, policy)
