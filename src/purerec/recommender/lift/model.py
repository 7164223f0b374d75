"""Lift as a model keeps it: the evidence of each log, and what all of it says together."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np

from purerec.metrics import Interval
from purerec.recommender.lift.basis import SPACING, Basis, ItemTraits, PairTraits
from purerec.recommender.lift.evidence import Evidence
from purerec.recommender.lift.shrinkage import shrink
from purerec.runtime.arrays import Floats, Ints

Z_95 = 1.959964
_MIN_ODDS = 20.0
_MAX_MEASUREMENTS = 12


@dataclass(frozen=True)
class Measurement:
    """Of one log."""

    first: datetime  # slate
    last: datetime
    experiments: list[str]
    slates: int
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Lift:
    """How much being shown raises the chance of a response, in one placement.

        lift = model.lift["home"]
        lift.found, lift.mean(new=True)

    found: whether the evidence is at least 20 to 1 against no lift. Only then do plans maximise added value.
    """

    measurements: list[Measurement]
    basis: Basis
    coefficients: Floats
    covariance: Floats
    found: bool

    @classmethod
    def of(cls, measurements: list[Measurement]) -> "Lift":
        measurements = sorted(measurements, key=lambda one: one.last)[-_MAX_MEASUREMENTS:]
        total = Evidence.total([one.evidence for one in measurements])
        mean, covariance, log_odds = shrink(total.basis, total.information, total.score)
        return cls(measurements, total.basis, mean, covariance, log_odds > math.log(_MIN_ODDS))

    def revalued(self, values_are_one: bool) -> "Lift":
        """For another objective. The lift in chance stands, and the sums in the old values go."""
        measurements = []
        for one in self.measurements:
            totals = one.evidence.totals.copy()
            totals[:, 1] = totals[:, 0] if values_are_one else 0
            measurements.append(replace(one, evidence=one.evidence._replace(totals=totals)))
        return replace(self, measurements=measurements)

    def mean(self, new: bool, in_value: bool = False) -> Interval:
        """The mean lift of the items that were shown at random, with its 95% interval. It is not shrunk.

        new: of those that were new to the user, or else of the user's own.
        in_value: the value that showing one adds, in place of the rise in its chance.
        """
        totals = np.sum([one.evidence.totals for one in self.measurements], axis=0)
        gain, effort, variance = totals[int(new), int(in_value)]
        if effort <= 1e-6 or variance <= 0:
            return Interval(math.nan, -math.inf, math.inf)
        return around(gain / effort, math.sqrt(variance) / effort)

    def summary(self) -> Iterator[str]:
        slates = f"{sum(one.slates for one in self.measurements):,} slates"
        if self.found:
            yield f"found in {slates}, so plans maximise added value, lift × value"
        else:
            yield f"found no lift in {slates}, beyond what chance could give, so plans maximise response × value"
        for new, name in (False, "an item that the user has had"), (True, "a new item"):
            chance, value = self.mean(new), self.mean(new, in_value=True)
            if math.isnan(chance.value):
                yield f"showing {name}: too few were shown at random to tell"
            else:
                worth = "" if value == chance or math.isnan(value.value) else f", and {interval_text(value)} in value"
                yield f"showing {name} adds {interval_text(chance, '95% interval ')} to its chance{worth}"


@dataclass(frozen=True, eq=False)
class LiftPredictor:
    """A `Lift` for one catalogue. A pair's result does not depend on the others, to the bit."""

    lift: Lift
    traits: ItemTraits

    def predict(self, pairs: PairTraits) -> Floats:
        basis, kind = self.lift.basis, pairs.new.astype(np.int64)
        theta = self._levels[kind, self._codes[pairs.item]]
        for term, places in pairs.places(self.traits).items():
            own, new = (np.interp(places, basis.knots[term], line) for line in self._lines[term])
            theta += np.where(pairs.new, new, own)
        return np.clip(theta * pairs.room, -pairs.response, 1 - pairs.response)

    def errors(self, pairs: PairTraits) -> Floats:
        """The posterior standard deviation of each pair's lift."""
        design = self.lift.basis.design(pairs, self.traits).toarray()
        return np.sqrt(np.maximum(np.sum(design @ self.lift.covariance * design, axis=1), 0)) * pairs.room

    def slopes(self, pairs: PairTraits, weights: Floats) -> Floats:
        """Of Σ weights × lift, in the coefficients. Slopes add up and subtract, for `error_of`."""
        return (weights * pairs.room) @ self.lift.basis.design(pairs, self.traits)

    def error_of(self, slopes: Floats) -> float:
        return math.sqrt(max(float(slopes @ self.lift.covariance @ slopes), 0))

    @cached_property
    def of_new_items(self) -> Floats:
        """(items,) Each one's lift for a user to whom it is new, all at one middling chance."""
        count, knots = len(self.traits.log_price), self.lift.basis.knots
        chance = min(0.02, math.exp(knots["chance"][-1] * SPACING["chance"]))
        same = (np.full(count, amount) for amount in (True, chance, 1.0, 1.5))
        return self.predict(PairTraits(np.arange(count), *same))

    @cached_property
    def _codes(self) -> Ints:
        return self.lift.basis.category_codes(self.traits)

    @cached_property
    def _lines(self) -> dict[str, Floats]:
        by_kind = self.lift.coefficients.reshape(2, -1)
        return {term: by_kind[:, columns] for term, columns in self.lift.basis.columns.items()}

    @cached_property
    def _levels(self) -> Floats:
        """(2, categories + 1), the last for none."""
        return self._lines["level"] + np.pad(self._lines["category"], ((0, 0), (0, 1)))


def around(value: float, error: float) -> Interval:
    return Interval(float(value), float(value - Z_95 * error), float(value + Z_95 * error))


def interval_text(interval: Interval, lead: str = "") -> str:
    """To the second digit of its width."""
    digits = int(np.clip(1 - math.floor(math.log10(max(interval.high - interval.low, 1e-9))), 0, 9))
    return f"{interval.value:,.{digits}f} ({lead}{interval.low:,.{digits}f} to {interval.high:,.{digits}f})"
