"""Table 1: the random, prior and PURE policies, by the paper's objective and by what users went on to do."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from purerec.metrics import Interval, mean_interval, ratio_interval
from purerec.paper.cases import Case
from purerec.paper.published import DISPLAY_RANGE, ETA
from purerec.policy import Sampled, random_policy, softmax_policy, solve
from purerec.runtime.arrays import Floats
from purerec.runtime.progress import step
from purerec.runtime.threads import map_in_order

POLICIES = ("random", "prior", "pure")


@dataclass(frozen=True)
class PolicyMeans:
    """A mean over users for each of POLICIES."""

    means: dict[str, Interval]
    gain: Interval  # of PURE over the prior policy, relative, paired over users

    @classmethod
    def of(cls, scores: Floats) -> "PolicyMeans":
        """`scores` is (POLICIES, users)."""
        _, prior, pure = scores
        means = {name: mean_interval(row) for name, row in zip(POLICIES, scores, strict=True)}
        return cls(means, ratio_interval(pure - prior, prior))


@dataclass(frozen=True)
class PolicyComparison:
    objective: PolicyMeans  # expected posterior utility
    held_out: PolicyMeans  # the chance that the item shown is one that the user went on to choose
    displays_in_range: float  # the share of PURE's display probabilities within DISPLAY_RANGE


def compare_policies(case: Case, name: str) -> PolicyComparison:
    members, scored = range(len(case.panel.users)), []
    with step(f"Table 1, {name}", len(members)) as advance:
        for scores in map_in_order(partial(_score, case), members):
            scored.append(scores)
            advance(1)
    objective, held_out, in_range = map(np.array, zip(*scored, strict=True))
    return PolicyComparison(PolicyMeans.of(objective.T), PolicyMeans.of(held_out.T), float(in_range.mean()))


def _score(case: Case, member: int) -> tuple[Floats, Floats, float]:
    user = case.user_problem(member)
    scorer = problem = user.problem
    pure = solve(problem, ETA).policy
    policies = np.array([random_policy(len(pure)), softmax_policy(problem.prior_utility(), like=pure), pure])
    if isinstance(problem.utility, Sampled):  # Scored on the samples that it was fitted to, PURE would look too good.
        scorer = replace(problem, utility=replace(problem.utility, seed=problem.utility.seed + 1))
    shown, (rarely, often) = problem.display_probability(pure), DISPLAY_RANGE
    objective = user.base + np.array([scorer.objective(policy) for policy in policies])
    in_range = float(np.mean((rarely <= shown) & (shown <= often)))
    return objective, policies @ case.panel.chosen[case.panel.rows(member)], in_range
