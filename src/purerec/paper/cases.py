"""The experiments' users, and their problems in the paper's two cases: a linear utility, and a non-linear one."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from purerec.paper.published import CANDIDATES, ETA, TABLE1_USERS
from purerec.policy import Display, Linear, Problem, Sampled, Sigmoid, solve
from purerec.response import FittedTowers, Histories, ItemLists, Outcomes, Snapshot
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints
from purerec.runtime.errors import InputError
from purerec.uncertainty import Beliefs, fit_gaussians

_DISPLAY_USERS = 200
_DRAWS = 50 * CANDIDATES
_MIN_CANDIDATES = 5


@dataclass(frozen=True)
class Panel:
    users: Ints  # in random order, so the first few are a sample too
    candidates: ItemLists
    chosen: Flags  # for each candidate: whether its user chose it in the held-out period
    outcome: str  # "purchases", or "responses" in a log that has none

    def rows(self, member: int) -> slice:
        return slice(*self.candidates.offsets[member : member + 2])


def draw_panel(histories: Histories, later: Outcomes, repeats: bool, rng: np.random.Generator) -> Panel:
    """Sample users, and candidates by popularity. Of candidates drawn uniformly, hardly any would be bought."""
    users, lists = [], []
    for user in rng.permutation(np.flatnonzero(np.diff(histories.offsets)))[:TABLE1_USERS]:
        drawn = rng.choice(histories.item, _DRAWS)
        if not repeats:
            drawn = drawn[~np.isin(drawn, histories.item[histories.offsets[user] : histories.offsets[user + 1]])]
        items = drawn[np.sort(np.unique(drawn, return_index=True)[1])[:CANDIDATES]]
        if len(items) >= _MIN_CANDIDATES:
            users.append(user)
            lists.append(items)
    if not users:
        raise InputError(
            f"The log is too small for the experiments: before its last period, no user has both a response and "
            f"{_MIN_CANDIDATES} items that could be shown. Use a longer log, or none for Complete Journey."
        )
    candidates = ItemLists(np.cumsum([0, *map(len, lists)]), np.concatenate(lists))
    buys = bool(later.purchased.any())
    chosen = later.where(later.purchased if buys else later.clicks > 0).rows(np.array(users), candidates) >= 0
    return Panel(np.array(users), candidates, chosen, "purchases" if buys else "responses")


@dataclass(frozen=True)
class UserProblem:
    """One user's problem. `base` is a constant part of every utility, which moves no policy."""

    problem: Problem
    base: float = 0.0

    def sampled(self, samples: int, seed: int) -> "UserProblem":
        """Return the same problem with the paper's plain Monte Carlo estimator (equation 13)."""
        utility = self.problem.utility
        assert isinstance(utility, Linear | Sampled)
        function = partial(np.inner, utility.w) if isinstance(utility, Linear) else utility.function
        estimated = Sampled(function, samples=samples, estimator="plain", seed=seed)
        return UserProblem(replace(self.problem, utility=estimated), self.base)


@dataclass(frozen=True)
class Case:
    """One of the paper's two cases. A `member` is a user's position in the panel."""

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
        without_display = cls(panel, towers, beliefs, gaussians.covariances, Display(0.0, 0.0))
        similarities = [without_display._similarities(member) for member in range(len(panel.users))[:_DISPLAY_USERS]]
        return replace(without_display, display=Display.from_similarities(np.concatenate(similarities)))

    def user_problem(self, member: int) -> UserProblem:
        """Both utilities are in units of probability, as the paper's click rates are, so that its η means the same."""
        user = self.panel.users[member]
        if self.towers.head:
            return UserProblem(self._problem(member, Sampled(partial(self.towers.probability, user))))
        means, w = self.beliefs.means[self.panel.rows(member)], self.towers.users[user].astype(float)
        line = np.column_stack([np.ones(len(means)), means @ w])
        base, slope = np.linalg.lstsq(line, self.towers.probability(user, means))[0]
        return UserProblem(self._problem(member, Linear(slope * w)), float(base))

    def sigmoid_problem(self, member: int) -> Problem:
        """The inner-product towers' own probability, which is the utility of the paper's section 4.4."""
        user = self.panel.users[member]
        return self._problem(member, Sigmoid(self.towers.users[user], self.towers.offsets[user]))

    def _problem(self, member: int, utility: Linear | Sigmoid | Sampled) -> Problem:
        rows = self.panel.rows(member)
        used, cells = np.unique(self.beliefs.cells[rows], return_inverse=True)
        return Problem(self.beliefs.means[rows], self.covariances[used], cells, utility, self.display, check=False)

    def _similarities(self, member: int) -> Floats:
        """v·μ under the policy that ignores the display."""
        problem = replace(self.user_problem(member).problem, influence=0.0)
        return problem.means @ (solve(problem, ETA).policy @ problem.means)
