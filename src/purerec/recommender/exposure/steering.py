"""Correcting exposure prices from the slates that were served.

Planned prices count each user once, while in real traffic regulars come more often and visitors are unknown. So each
bound's multiplier takes a step against the slack that the last few slates showed. The slacks add up to the multiplier's
total move over the step, so the shares hold over time wherever the multiplier stays within its limit.
"""

import threading

import numpy as np

from purerec.recommender.exposure.pricing import Bounds
from purerec.recommender.pipeline import Planner
from purerec.runtime.arrays import Floats, Ints

_SLATES_A_STEP = 50
# In typical utilities. A share s moves about s(1 - s) times as fast as its price, so steps are scaled by that.
_STEP, _MAX_STEP, _MAX_CORRECTION = 0.04, 0.5, 10.0


class Steering:
    """The corrections for one plan and its later versions with the same exposure rules. Any thread may use it."""

    def __init__(self, plan: Planner) -> None:
        self._bounds = Bounds.of(plan.rules)
        self._corrections = np.zeros(len(self._bounds.rule))
        self._typical_utility = 0.0
        self.steps = 0  # `prices` changes only with it
        self._served: list[tuple[Ints, int, float]] = []
        self._lock = threading.Lock()

    def prices(self, plan: Planner) -> Floats:
        return self._bounds.prices(np.maximum(self._planned(plan) + self._corrections, 0))

    def record(self, plan: Planner, items: Ints, utilities: Floats) -> None:
        """Count one served slate: its items' rows, and their response × value. `plan` has the planned prices."""
        with self._lock:
            self._served.append((plan.scope.exposure_sets[:, items].sum(axis=1), len(items), np.abs(utilities).sum()))
            if len(self._served) >= _SLATES_A_STEP:
                in_sets, slots, utility = (np.sum(column, axis=0) for column in zip(*self._served, strict=True))
                self._served.clear()
                self._step(self._planned(plan), in_sets / slots, utility / slots)

    def _step(self, planned: Floats, shares: Floats, utility: float) -> None:
        self._typical_utility = unit = 0.9 * (self._typical_utility or utility) + 0.1 * utility
        share = np.clip(self._bounds.share, 1e-3, 1 - 1e-3)
        step = np.clip(_STEP * self._bounds.slack(shares) / (share * (1 - share)), -_MAX_STEP, _MAX_STEP)
        self._corrections = np.clip(self._corrections - unit * step, -planned, unit * _MAX_CORRECTION)
        self.steps += 1

    def _planned(self, plan: Planner) -> Floats:
        return np.maximum(self._bounds.sign * plan.pricing.prices[self._bounds.rule], 0)
