"""The paper's two cases: a linear utility from inner-product towers, and a non-linear one from towers with a head."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from purerec.paper.panel import Panel
from purerec.paper.published import ETA
from purerec.policy import Display, Linear, Problem, Sampled, Sigmoid, solve
from purerec.response import FittedTowers, Snapshot
from purerec.runtime.arrays import Floats, Floats32
from purerec.uncertainty import Beliefs, fit_gaussians

_DISPLAY_USERS = 200


@dataclass(frozen=True)
class Subject:
    """One user's problem. `base` is a constant part of every utility, which moves no policy."""

    problem: Problem
    base: float = 0.0

    def sampled(self, samples: int, seed: int) -> "Subject":
        """With the paper's plain estimator (equation 13) for the same utility."""
        utility = self.problem.utility
        assert isinstance(utility, Linear | Sampled)
        function = partial(np.inner, utility.w) if isinstance(utility, Linear) else utility.function
        estimated = Sampled(function, samples=samples, estimator="plain", seed=seed)
        return Subject(replace(self.problem, utility=estimated), self.base)


@dataclass(frozen=True)
class Case:
    """Members are numbered by their place in the panel."""

    panel: Panel
    towers: FittedTowers
    beliefs: Beliefs  # of the panel's candidates
    covariances: Floats32
    display: Display

    @classmethod
    def of(cls, panel: Panel, towers: FittedTowers, snapshot: Snapshot, cell_means: bool) -> "Case":
        gaussians = replace(fit_gaussians(snapshot), cell_means=cell_means)
        no_narrowing = np.zeros(len(panel.chosen), np.float32)
        beliefs = gaussians.beliefs(snapshot, snapshot.user_group[panel.users], panel.candidates, no_narrowing)
        blind = cls(panel, towers, beliefs, gaussians.covariances, Display(0.0, 0.0))
        similarities = [blind._similarities(member) for member in range(len(panel.users))[:_DISPLAY_USERS]]
        return replace(blind, display=Display.from_similarities(np.concatenate(similarities)))

    def subject(self, member: int) -> Subject:
        """Both utilities are in units of probability, as the paper's click rates are, so that its η means the same."""
        user = self.panel.users[member]
        if self.towers.head:
            return Subject(self._problem(member, Sampled(partial(self.towers.probability, user))))
        means, w = self.beliefs.means[self.panel.rows(member)], self.towers.users[user].astype(float)
        line = np.column_stack([np.ones(len(means)), means @ w])
        base, slope = np.linalg.lstsq(line, self.towers.probability(user, means))[0]
        return Subject(self._problem(member, Linear(slope * w)), float(base))

    def sigmoid_problem(self, member: int) -> Problem:
        """The inner-product towers' own probability, which is the utility of the paper's section 4.4."""
        user = self.panel.users[member]
        return self._problem(member, Sigmoid(self.towers.users[user], self.towers.offsets[user]))

    def _problem(self, member: int, utility: Linear | Sigmoid | Sampled) -> Problem:
        rows = self.panel.rows(member)
        used, cells = np.unique(self.beliefs.cells[rows], return_inverse=True)
        return Problem(self.beliefs.means[rows], self.covariances[used], cells, utility, self.display)

    def _similarities(self, member: int) -> Floats:
        """v·μ under the policy that ignores the display."""
        problem = replace(self.subject(member).problem, influence=0.0)
        return problem.means @ (solve(problem, ETA).policy @ problem.means)
