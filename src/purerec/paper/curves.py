"""Figures 1 and 2 and Table 2: ADMM's progress, and what sampling does to it."""

from dataclasses import dataclass

import numpy as np

from purerec.paper.cases import Case, UserProblem
from purerec.paper.published import CURVE_USERS, ETA, LAST_ITERATIONS, SAMPLE_COUNTS
from purerec.policy import Admm, solve
from purerec.runtime.arrays import Floats
from purerec.runtime.progress import step
from purerec.runtime.threads import map_in_order

FIGURE1_SAMPLES = 100
_ADMM = Admm(iterations=120, steps=2, tolerance=0.0)
_ERROR_DRAWS = 10


@dataclass(frozen=True)
class Curves:
    """Expected posterior utility at each ADMM iteration, as the solver saw it: (users, iterations) each."""

    exact: Floats  # the linear case
    sampled: dict[int, Floats]  # the linear case, for each of SAMPLE_COUNTS
    nonlinear: Floats  # with FIGURE1_SAMPLES
    admm_gap: float  # the exact case's worst relative distance from the default solver's objective
    rmse: tuple[float, ...]  # of items' posterior utilities under the best policy, for each of SAMPLE_COUNTS

    @property
    def table2(self) -> dict[str, tuple[float, ...]]:
        """Laid out as `published.TABLE2`. Means and variances are within a user, then averaged over users."""
        ends = [curves[:, -LAST_ITERATIONS:] for curves in (self.exact, *self.sampled.values())]
        return {
            "rmse": (0.0, *self.rmse),
            "mean": tuple(float(end.mean()) for end in ends),
            "variance": tuple(float(end.var(axis=1).mean()) for end in ends),
        }


def trace_curves(linear: Case, nonlinear: Case, seed: int) -> Curves:
    members = range(len(linear.panel.users))[:CURVE_USERS]
    users = [linear.user_problem(member) for member in members]
    runs = [
        *users,
        *(user.sampled(count, seed) for count in SAMPLE_COUNTS for user in users),
        *(nonlinear.user_problem(member).sampled(FIGURE1_SAMPLES, seed) for member in members),
    ]
    with step("Figures 1 and 2, and Table 2", len(runs)) as advance:
        traced = []
        for curve in map_in_order(_curve, runs):
            traced.append(curve)
            advance(1)
        errors = np.mean([_squared_errors(user, seed) for user in users], axis=0)
    exact, *sampled, last = np.reshape(traced, (-1, len(members), _ADMM.iterations))
    by_count = dict(zip(SAMPLE_COUNTS, sampled, strict=True))
    return Curves(exact, by_count, last, max(map(_admm_gap, users)), tuple(np.sqrt(errors).tolist()))


def error_slope(rmse: tuple[float, ...]) -> float:
    """The slope of log RMSE against log m, over SAMPLE_COUNTS. It is -1/2 if the error falls as 1/√m."""
    return float(np.polyfit(np.log(SAMPLE_COUNTS), np.log(rmse), 1)[0]) if min(rmse) > 0 else np.nan


def _curve(user: UserProblem) -> Floats:
    trace = solve(user.problem, ETA, method=_ADMM).trace
    assert trace
    return user.base + trace.utility


def _admm_gap(user: UserProblem) -> float:
    best, found = (user.base + solve(user.problem, ETA, method=method).objective for method in ("auto", _ADMM))
    return abs(found / best - 1)


def _squared_errors(user: UserProblem, seed: int) -> list[float]:
    policy = solve(user.problem, ETA).policy
    exact = user.problem.posterior_utility(policy)

    def error(count: int, draw: int) -> float:
        return np.square(user.sampled(count, seed + draw).problem.posterior_utility(policy) - exact).mean()

    return [float(np.mean([error(count, draw) for draw in range(_ERROR_DRAWS)])) for count in SAMPLE_COUNTS]
