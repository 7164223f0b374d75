"""Lift as a model keeps it: the evidence of each log, and what all of it says together."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

import numpy as np

from purerec.metrics import Interval
from purerec.recommender.lift.basis import Basis
from purerec.recommender.lift.evidence import Evidence
from purerec.recommender.lift.losses import LATER, SOURCES, Losses, LossEvidence
from purerec.recommender.lift.shrinkage import Likelihood, shrink
from purerec.runtime.arrays import Floats

Z_95 = 1.959964
_MIN_ODDS = 20.0
# Sales count as only moved if most of what shown items gain seems lost, and the shop may keep next to none of it.
_MIN_LOST, _MIN_KEPT = 0.7, 0.1
_MAX_MEASUREMENTS = 12

# What the evidence says of the shown items' own sales. "moved": they rise, but only at the cost of other sales.
Verdict = Literal["found", "moved", "none", "unclear"]


@dataclass(frozen=True)
class Measurement:
    """The evidence of one log. It has no `losses` unless the items' own lift was found."""

    first: datetime  # slate
    last: datetime
    experiments: list[str]
    slates: int
    evidence: Evidence
    losses: LossEvidence | None = None


@dataclass(frozen=True, eq=False)
class Lift:
    """What being shown adds, as far as the logs of one placement have measured it.

        lift = model.lift["home"]
        lift.found, lift.mean(new=True, in_value=True)

    verdict: "found" where the evidence is 20 to 1 for a lift, "none" where it is 20 to 1 against, and "unclear"
        between. It is "moved" where the items' own lift is found, and about all of it is taken from other sales.
    """

    measurements: list[Measurement]
    basis: Basis
    coefficients: Floats
    covariance: Floats
    verdict: Verdict
    losses: Losses | None = None

    @classmethod
    def of(cls, measurements: list[Measurement]) -> "Lift":
        """The items' own lift, before any losses."""
        measurements = sorted(measurements, key=lambda one: one.last)[-_MAX_MEASUREMENTS:]
        total = Evidence.total([one.evidence for one in measurements])
        basis, likelihood = total.basis, Likelihood(total.information, total.score)
        mean, covariance, log_odds = shrink(likelihood, basis.expected, basis.components())
        verdict: Verdict = "unclear" if abs(log_odds) < math.log(_MIN_ODDS) else "found" if log_odds > 0 else "none"
        return cls(measurements, basis, mean, covariance, verdict)

    def net(self, latest: Measurement) -> "Lift":
        """Subtract the losses of all the logs. `latest` replaces one of the measurements, and now has its losses."""
        lift = replace(self, measurements=[latest if one.first == latest.first else one for one in self.measurements])
        if (evidence := lift._loss_evidence) is None:
            return lift
        losses = Losses.of(evidence)
        lost, variance = losses.total(evidence.amounts)
        margin, gained = Z_95 * math.sqrt(variance), evidence.gains.sum()
        is_moved = lost > max(margin, _MIN_LOST * gained) and lost + margin > (1 - _MIN_KEPT) * gained
        return replace(lift, losses=losses, verdict="moved" if is_moved else "found")

    @property
    def found(self) -> bool:
        """Whether slates were found to add something, net of what they take from other sales."""
        return self.verdict == "found"

    def revalued(self, values_are_one: bool) -> "Lift":
        """
        Convert to another objective. The lift in chance and the lost shares stay, and the sums in money are cleared.
        """
        measurements = []
        for one in self.measurements:
            totals = one.evidence.totals.copy()
            totals[:, 1] = totals[:, 0] if values_are_one and not one.losses else 0
            losses = one.losses and one.losses.without_values()
            measurements.append(replace(one, evidence=one.evidence._replace(totals=totals), losses=losses))
        return replace(self, measurements=measurements)

    def mean(self, new: bool, in_value: bool = False, net: bool = True) -> Interval:
        """The mean rise in the chance of the items that were shown at random, with its 95% interval.

        new: of those that were new to the user, or else of the user's own.
        in_value: the value that showing one adds, in place of the rise in its chance.
        net: whether that value is less what the showing takes from other items and from later weeks.
        """
        totals = np.sum([one.evidence.totals for one in self.measurements], axis=0)
        gain, exposure, variance = totals[int(new), int(in_value)]
        if exposure <= 1e-6 or variance <= 0:
            return Interval(math.nan, -math.inf, math.inf)
        lost, loss_variance = self._mean_loss(new) if in_value and net else (0.0, 0.0)
        return normal_interval(gain / exposure - lost, math.sqrt(variance / exposure**2 + loss_variance))

    def summary(self, has_prior: bool = False) -> Iterator[str]:
        """`has_prior`: whether plans assume a lift while the evidence is unclear."""
        slates = f"{sum(one.slates for one in self.measurements):,} slates"
        unmeasured = "still rest on the assumed lift" if has_prior else "maximise response × value"
        yield {
            "found": f"found in {slates}, so plans maximise added value, lift × value",
            "moved": f"found no lift in {slates}: shown items sell more, but only at the cost of other sales. "
            "Plans favour what is likeliest to be worth more than the sale that it displaces",
            "none": f"found no lift in {slates}, which would have shown one, so plans maximise response × value",
            "unclear": f"found no lift in {slates} so far, but they are too few to rule one out, so plans {unmeasured}",
        }[self.verdict]
        for new, name in (False, "an item that the user has had"), (True, "a new item"):
            chance, value = self.mean(new), self.mean(new, in_value=True)
            if math.isnan(chance.value):
                yield f"showing {name}: too few were shown at random to tell"
            else:
                worth = "" if value == chance or math.isnan(value.value) else f", and {interval_text(value)} in value"
                net = " net" * bool(worth and self.losses)
                yield f"showing {name} adds {interval_text(chance, '95% interval ')} to its chance{worth}{net}"
        yield from self._loss_lines()

    def _loss_lines(self) -> Iterator[str]:
        losses, evidence = self.losses, self._loss_evidence
        if losses is None or evidence is None or (gains := evidence.gains.sum()) <= 0:
            return
        texts = []
        for sources, words in (SOURCES[:-1], "is taken from other items"), ((LATER,), "only comes sooner"):
            if any(source in losses.basis.sources for source in sources):
                lost, variance = losses.total(evidence.amounts * losses.basis.of_sources(sources) / gains)
                share = normal_interval(lost, math.sqrt(variance))
                texts.append(f"{share.value:z.0%} ({share.low:z.0%} to {share.high:z.0%}) {words}")
        unseen = "" if LATER in losses.basis.sources else ". The events end too soon to see what only came sooner"
        yield f"of the value that shown items gain, {', and '.join(texts)}{unseen}"

    def _mean_loss(self, new: bool) -> tuple[float, float]:
        """Return the mean loss of one showing, and its variance."""
        evidence = self._loss_evidence
        if self.losses is None or evidence is None or evidence.showings[int(new)] <= 0:
            return 0.0, 0.0
        of_kind = np.repeat([not new, new], len(evidence.basis.names))
        return self.losses.total(evidence.amounts * of_kind / evidence.showings[int(new)])

    @cached_property
    def _loss_evidence(self) -> LossEvidence | None:
        parts = [one.losses for one in self.measurements if one.losses]
        return LossEvidence.total(parts) if parts else None


def normal_interval(value: float, error: float) -> Interval:
    return Interval(float(value), float(value - Z_95 * error), float(value + Z_95 * error))


def interval_text(interval: Interval, label: str = "") -> str:
    """Format an interval to two significant digits of its width."""
    digits = int(np.clip(1 - math.floor(math.log10(max(interval.high - interval.low, 1e-9))), 0, 9))
    return f"{interval.value:,.{digits}f} ({label}{interval.low:,.{digits}f} to {interval.high:,.{digits}f})"
