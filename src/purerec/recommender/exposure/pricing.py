"""
One price for each exposure rule ("Rules" in docs/method.md).

A price is added to the utility of every item in its rule's set, so users' problems stay separate. The prices minimise
the dual of the problem over all users, which is convex while utilities stay fixed. The display effect moves them, so
the full solver then measures the shares, and the target is corrected by what it finds.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from purerec.recommender.exposure.dual import DualProblem, SolvedChunk
from purerec.recommender.pipeline import Planner, Pricing, Sample
from purerec.recommender.rules import Rules
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step

AnyPlan = TypeVar("AnyPlan", bound=Planner)

_TIE_WIDTH = 1e-3  # As a share of a typical utility. At explore 0, items this close may share a slot.
_TIE_WIDENING = np.array([1.0, 10.0, 100.0, 1000.0])
_MAX_OVERSHOOT = 5  # In tolerances, or half a point. Beyond it, near ties are smoothed more.
_MAX_CORRECTIONS = 12


class Bounds(NamedTuple):
    """An entry for each min_share and max_share: sign × (shares[rule] - share) ≥ 0."""

    rule: Ints
    sign: Floats
    share: Floats

    @classmethod
    def of(cls, rules: Rules) -> "Bounds":
        entries = [(index, 1.0, rule.min_share) for index, rule in enumerate(rules.exposure) if rule.min_share > 0]
        entries += [(index, -1.0, rule.max_share) for index, rule in enumerate(rules.exposure) if rule.max_share < 1]
        return cls(*map(np.array, zip(*entries, strict=True)))

    @property
    def tolerance(self) -> Floats:
        """A tenth of a point, and less for shares near 0 or 1."""
        return np.clip(0.02 * np.minimum(self.share, 1 - self.share), 1e-6, 1e-3)

    def slack(self, shares: Floats) -> Floats:
        return self.sign * (shares[self.rule] - self.share)

    def missed(self, shares: Floats) -> np.ndarray:
        return self.slack(shares) < -self.tolerance

    def overshoot(self, pricing: Pricing) -> float:
        """How far, in tolerances, a priced share exceeds what its bound needs. It is infinite if a bound is missed."""
        paid = self.sign * pricing.prices[self.rule] > 0
        overshoot = (paid * self.slack(pricing.shares) / self.tolerance).max()
        return np.inf if self.missed(pricing.shares).any() else float(overshoot)

    def prices(self, multipliers: Floats) -> Floats:
        return np.bincount(self.rule, self.sign * multipliers).astype(np.float64)


def priced(plan: AnyPlan) -> AnyPlan:
    """Add to an unpriced plan the prices that meet its shares. Shares that cannot be met are refused."""
    return replace(plan, pricing=_solve_prices(plan)) if plan.rules.exposure else plan


def _solve_prices(plan: Planner) -> Pricing:
    with step("Meeting the exposure shares"):
        pricer = _Pricer(plan, Sample.of(plan), Bounds.of(plan.rules))
        dual = pricer.dual_at(plan.pricing)
        if not pricer.bounds.missed(dual.shares).any():
            return replace(plan.pricing, shares=dual.shares)
        pricer.refuse_each_unreachable(dual)
        pricing = pricer.with_least_smoothing(dual)
        whole = pricer.measured(Pricing(pricing.prices)) if pricing.tie_eta else pricing
        return whole if pricer.bounds.overshoot(whole) <= 1 else pricing


@dataclass(frozen=True)
class _Pricer:
    plan: Planner
    sample: Sample
    bounds: Bounds

    def dual_at(self, pricing: Pricing) -> DualProblem:
        sets = self.plan.scope.exposure_sets
        return DualProblem(
            self.sample.solve(replace(self.plan, pricing=pricing), lambda solved: SolvedChunk.of(solved, sets))
        )

    def measured(self, pricing: Pricing) -> Pricing:
        return replace(pricing, shares=self.dual_at(pricing).shares)

    def tie_eta(self, dual: DualProblem) -> float:
        return _TIE_WIDTH * dual.typical_utility * self.plan.settings.k / 2

    def with_least_smoothing(self, dual: DualProblem) -> Pricing:
        """A deterministic policy's shares move in steps, which are large where users are few. Smoothing ties closes
        them.
        """
        sharp = self.plan.settings.explore == 0 and self.plan.settings.eta is None
        widths = [eta for eta in self.tie_eta(dual) * _TIE_WIDENING if eta > dual.median_eta]
        tried = []
        for tie_eta in widths if sharp else [None, *widths]:
            tried.append(self.solve(dual, tie_eta))
            if self.bounds.overshoot(tried[-1]) <= _MAX_OVERSHOOT:
                break
        best = min(tried, key=self.bounds.overshoot)
        if self.bounds.overshoot(best) == np.inf:
            raise InputError(
                f"{self._labels(self.bounds.missed(best.shares))}: no price lands within these shares, as the "
                "display effect makes slates jump. Widen them, raise explore or lower influence."
            )
        return best

    def solve(self, dual: DualProblem, tie_eta: float | None) -> Pricing:
        """The best prices found. They miss a bound only if the display effect defeats every correction."""
        bounds, min_eta = self.bounds, tie_eta or 0.0
        multipliers = np.zeros(len(bounds.rule))
        if dual.median_eta < (smoothed := 30 * self.tie_eta(dual)):
            # An unsmoothed dual needs a warm start.
            multipliers, _ = _minimise_dual(dual, bounds, multipliers, smoothed)
        multipliers, shares = _minimise_dual(dual, bounds, multipliers, min_eta)
        if bounds.missed(shares).any():
            raise self._unmeetable(bounds.missed(shares) | (multipliers > multipliers.max() / 100))
        if self.plan.settings.influence == 0:
            return Pricing(bounds.prices(multipliers), shares, tie_eta)
        tried, drift, rate, last_error = [], np.zeros(len(shares)), 1.0, np.zeros(len(shares))
        for _ in range(_MAX_CORRECTIONS):
            tried.append(self.measured(Pricing(bounds.prices(multipliers), tie_eta=tie_eta)))
            if bounds.overshoot(tried[-1]) <= 1:
                break
            error = tried[-1].shares - shares - drift
            rate /= 2 if error @ last_error < -(last_error @ last_error) / 2 else 1  # it overshot
            drift, last_error = drift + rate * error, error
            target = bounds._replace(share=np.clip(bounds.share - drift[bounds.rule], 0, 1))
            multipliers, shares = _minimise_dual(dual, target, multipliers, min_eta)
        return min(tried, key=bounds.overshoot)

    def refuse_each_unreachable(self, dual: DualProblem) -> None:
        for entry in np.flatnonzero(self.bounds.missed(dual.shares)):
            rule, sign, share = (column[entry] for column in self.bounds)
            reach = abs(dual.max_weighted_share(sign * np.eye(len(dual.shares))[rule]))
            if sign * (reach - share) < -self.bounds.tolerance[entry]:
                key, end = ("min_share", "at most") if sign > 0 else ("max_share", "no less than")
                raise InputError(
                    f"{self.plan.rules.exposure[rule].label}: {key} = {share:g} cannot be met. Its items can fill "
                    f"{end} {reach:.1%} of slates of {self.plan.settings.k}{self._others()}. "
                    "Loosen a rule, or change k."
                )

    def _unmeetable(self, entries: np.ndarray) -> InputError:
        return InputError(f"{self._labels(entries)} cannot be met together{self._others()}. Loosen one of them.")

    def _labels(self, entries: np.ndarray) -> str:
        return " and ".join(self.plan.rules.exposure[rule].label for rule in np.unique(self.bounds.rule[entries]))

    def _others(self) -> str:
        others = replace(self.plan.rules, exposure=()).names + ["the floor"] * (self.plan.settings.floor > 0)
        return f" under {', '.join(others)}" if others else ""


def _minimise_dual(dual: DualProblem, bounds: Bounds, start: Floats, min_eta: float) -> tuple[Floats, Floats]:
    """Each bound's multiplier, and the shares there. Where the bounds cannot all hold, the shares miss one."""
    from scipy.optimize import minimize

    unit, shares_at = dual.typical_utility, {}

    def objective_and_slack(scaled: Floats) -> tuple[float, Floats]:
        objective, shares = dual.at_prices(bounds.prices(scaled * unit), min_eta)
        shares_at[scaled.tobytes()] = shares
        return objective / unit - float(scaled @ (bounds.sign * bounds.share)), bounds.slack(shares)

    options = {"gtol": bounds.tolerance.min() / 4, "ftol": 0.0, "maxls": 40, "maxfun": 300}
    box = [(0.0, dual.max_price / unit)] * len(start)
    best = minimize(objective_and_slack, start / unit, jac=True, method="L-BFGS-B", bounds=box, options=options).x
    return best * unit, shares_at[best.tobytes()]
