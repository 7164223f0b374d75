"""How the shares of exposure sets respond to prices while utilities stay fixed. It takes one projection per user."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from purerec.policy import BatchLimits, slate_limits, solve_priors
from purerec.policy.batch import BatchSolution
from purerec.recommender.pipeline import Solved, bonus_of
from purerec.runtime.arrays import Flags, Floats, Ints
from purerec.runtime.jit import kernel
from purerec.runtime.threads import map_in_order


@kernel
def _slate_sizes(offsets: Ints, limits: BatchLimits, out: Floats) -> None:
    for user in range(offsets.size - 1):
        out[user] = round(1 / slate_limits(limits, offsets[user], offsets[user + 1]).cap)


class SolvedChunk(NamedTuple):
    """What pricing keeps of one solved batch."""

    offsets: Ints
    limits: BatchLimits
    members: Flags  # (rules, rows)
    utility: Floats
    eta: Floats  # (users,)
    slate_size: Floats  # (rows,) of the row's user
    propensity: Floats

    @classmethod
    def of(cls, solved: Solved, sets: Flags) -> "SolvedChunk":
        offsets, limits, solution = solved.offsets, solved.limits, solved.solution
        sizes = np.empty(offsets.size - 1)
        _slate_sizes(offsets, limits, sizes)
        sizes, members = np.repeat(sizes, np.diff(offsets)), sets[:, solved.shortlist.lists.items]
        return cls(offsets, limits, members, solved.worth, solution.eta, sizes, solution.policy * sizes)

    def best_policy(self, bonus: Floats, utility: Floats, eta: Floats) -> Floats:
        solution = BatchSolution(np.empty(bonus.size), utility, utility, eta.copy(), np.ones(eta.size, np.bool_))
        solve_priors(self.offsets, bonus, self.limits, 0.0, solution)
        return solution.policy


@dataclass(frozen=True)
class DualProblem:
    chunks: list[SolvedChunk]

    @property
    def slots(self) -> float:
        return max(sum(chunk.propensity.sum() for chunk in self.chunks), 1.0)

    @property
    def shares(self) -> Floats:
        """(rules,) as solved."""
        return self._per_slot(lambda chunk: (chunk.members * chunk.propensity).sum(axis=1), threads=1)

    @property
    def typical_utility(self) -> float:
        """The mean |U| of a slot, or 1 where that is 0."""
        return float(self._per_slot(lambda chunk: (chunk.propensity * np.abs(chunk.utility)).sum(), threads=1)) or 1.0

    @property
    def median_eta(self) -> float:
        return float(np.median(np.concatenate([chunk.eta for chunk in self.chunks])))

    @property
    def max_price(self) -> float:
        """An upper bound for prices, far above any user's utility and smoothing."""
        scales = (np.abs(chunk.utility).max(initial=0) + 2 * chunk.eta.max(initial=0) for chunk in self.chunks)
        return 1e3 * max(*scales, self.typical_utility)

    def at_prices(self, prices: Floats, min_eta: float) -> tuple[float, Floats]:
        """The users' best objective a slot, bonus included, and its gradient in the prices, which is the shares."""

        def totals(chunk: SolvedChunk) -> Floats:
            bonus, eta = bonus_of(prices, chunk.members), np.maximum(chunk.eta, min_eta)
            policy = chunk.best_policy(bonus, chunk.utility, eta)
            propensity = policy * chunk.slate_size
            objective = propensity * (chunk.utility + bonus - np.repeat(eta, np.diff(chunk.offsets)) * policy)
            return np.append((chunk.members * propensity).sum(axis=1), objective.sum())

        means = self._per_slot(totals)
        return means[-1], means[:-1]

    def max_weighted_share(self, weights: Floats) -> float:
        """The largest weights·shares that the other rules allow."""

        def total(chunk: SolvedChunk) -> Floats:
            bonus = bonus_of(weights, chunk.members)
            policy = chunk.best_policy(bonus, np.zeros(bonus.size), np.zeros(chunk.eta.size))
            return (policy * chunk.slate_size * bonus).sum()

        return float(self._per_slot(total))

    def _per_slot(self, total: Callable[[SolvedChunk], Floats], threads: int | None = None) -> Floats:
        return np.sum(list(map_in_order(total, self.chunks, threads)), axis=0) / self.slots
