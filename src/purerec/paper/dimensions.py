"""Figures 3 to 5: how the policy responds to a user's preference for one dimension, and to their uncertainty of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from purerec.paper.cases import Case
from purerec.paper.published import ETA, HEAT_MAP_ITEMS, PREFERENCE_RANGE
from purerec.policy import Problem, Sigmoid, solve
from purerec.runtime.arrays import Floats
from purerec.runtime.progress import step

HELD_PREFERENCE = 1.0
_LEVELS = 11
_VARIANCE_FACTORS = np.linspace(0.25, 4.0, _LEVELS)
_CHECKED_USERS = 100

Variation = Callable[[Problem, float], Problem]


@dataclass(frozen=True)
class Sweep:
    """The panel's first user, and then how many of its users behave alike."""

    levels: Floats  # (levels,) the preference, or the candidates' mean variance
    v0: Floats  # (levels,) dimension 0 of v, the mean of what the policy shows
    v0_without_influence: Floats
    item_means: Floats  # (items,) dimension 0 of some of the candidates, rising
    probabilities: Floats  # (levels, items) the policy on those
    users: int
    rising_users: int  # whose v₀ ends higher than it starts

    @property
    def correlation(self) -> float:
        return _correlation(self.levels, self.v0)

    @property
    def shift_correlation(self) -> float:
        """The correlation between an item's dimension 0 and the probability that it gains over the sweep."""
        return _correlation(self.item_means, self.probabilities[-1] - self.probabilities[0])


@dataclass(frozen=True)
class Sweeps:
    preference: Sweep
    uncertainty: Sweep  # at a preference of HELD_PREFERENCE
    uncertainty_if_disliked: Sweep  # at minus that


def sweep_dimension(case: Case, rng: np.random.Generator) -> Sweeps:
    problems = [case.sigmoid_problem(member) for member in range(len(case.panel.users))[:_CHECKED_USERS]]
    first = problems[0].means[:, 0].astype(float)
    picked = rng.permutation(len(first))[:HEAT_MAP_ITEMS]
    picked = picked[np.argsort(first[picked], kind="stable")]

    def sweep(vary: Variation, settings: Floats, unit: float = 1.0) -> Sweep:
        varied = [vary(problems[0], setting) for setting in settings]
        policies = np.array([solve(problem, ETA).policy for problem in varied])
        return Sweep(
            levels=settings * unit,
            v0=policies @ first,
            v0_without_influence=np.array([_v0(replace(problem, influence=0.0)) for problem in varied]),
            item_means=first[picked],
            probabilities=policies[:, picked],
            users=len(problems),
            rising_users=sum(_v0(vary(each, settings[-1])) > _v0(vary(each, settings[0])) for each in problems),
        )

    variance = float(problems[0].covariances[problems[0].cells, 0, 0].mean())
    with step("Figures 3 to 5"):
        liked, disliked = (
            sweep(partial(_with_variance, preference=sign * HELD_PREFERENCE), _VARIANCE_FACTORS, variance)
            for sign in (1, -1)
        )
        return Sweeps(sweep(_with_preference, np.linspace(*PREFERENCE_RANGE, _LEVELS)), liked, disliked)


def _v0(problem: Problem) -> float:
    return float(solve(problem, ETA).policy @ problem.means[:, 0])


def _with_variance(problem: Problem, factor: float, preference: float) -> Problem:
    """Multiply dimension 0's variance. In Σ = DCD that scales D, and keeps the correlations C."""
    scale = np.ones(problem.means.shape[1], np.float32)
    scale[0] = np.sqrt(factor)
    return replace(_with_preference(problem, preference), covariances=problem.covariances * np.outer(scale, scale))


def _with_preference(problem: Problem, preference: float) -> Problem:
    utility = problem.utility
    assert isinstance(utility, Sigmoid)
    return replace(problem, utility=Sigmoid([preference, *utility.w[1:]], utility.offset))


def _correlation(first: Floats, second: Floats) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) > 0 and np.ptp(second) > 0 else np.nan
