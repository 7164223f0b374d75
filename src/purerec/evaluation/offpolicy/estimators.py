"""Off-policy estimators on arrays: IPS, self-normalised IPS and doubly robust. The formulas are in docs/method.md."""

import math
from dataclasses import dataclass, replace

import numpy as np

from purerec.metrics import Interval, ratio_interval, within
from purerec.runtime.arrays import Flags, Floats, Ints

# A share of the target that the log cannot reach is material once it exceeds this, with this confidence.
_MATERIAL_SHARE = 0.02
_MATERIAL_CONFIDENCE = 0.999


@dataclass(frozen=True)
class Impressions:
    """A log's rows beside a target policy. Every array is (rows,).

    unit: the number, from 0, of the user, slate or row that is resampled as one.
    target, propensity: the chance of this row under the target and under the logging policy.
    slots: how many of the target's impressions the row stands for, on average 1.
    absent: the part of `slots` that the target spends on items found nowhere in the log.
    lone: whether no other unit was shown the row's item.
    predicted, expected: a model's reward for the row's item, and for the target's `slots`.
    direct: the part of `reward` that came before the user's next slate.
    """

    unit: Ints
    reward: Floats
    target: Floats
    propensity: Floats
    slots: Floats
    absent: Floats
    lone: Flags
    predicted: Floats | None = None
    expected: Floats | None = None
    direct: Floats | None = None

    @property
    def weight(self) -> Floats:
        return self.target / self.propensity

    def ratio(
        self, numerators: Floats, denominators: Floats, level: float = 0.95, unseen: tuple[float, float] = (0.0, 0.0)
    ) -> Interval:
        return ratio_interval(np.bincount(self.unit, numerators), np.bincount(self.unit, denominators), level, unseen)


@dataclass(frozen=True)
class Coverage:
    """
    unreachable: the share of the target's impressions that the logging policy never shows.
    material: whether that share is surely large enough to bias an estimate.
    shortfall: the share that the sample's weights surely miss, whether for that reason or by chance.
    surplus: the share by which the weights surely exceed the target, which right propensities never do.
    """

    unreachable: Interval
    material: bool
    shortfall: float
    surplus: float


def measure_coverage(rows: Impressions) -> Coverage:
    """Weights average 1 where the log reaches all of the target, so what they lack is the unreachable share.

    Heavy weights blur that average. The target's share on items never logged is a sharper sign, after taking off
    what chance alone leaves unlogged: by Good and Turing's argument, the weight of the items logged once.
    """
    weight = rows.weight
    missing_weight, unlogged = rows.slots - weight, rows.absent - weight * rows.lone
    heaviest_possible = float(rows.target.max() / rows.propensity.min())
    overall, of_items = (rows.ratio(missing, rows.slots) for missing in (missing_weight, unlogged))
    strict = [
        rows.ratio(missing, rows.slots, _MATERIAL_CONFIDENCE, (heaviest_possible, 0))
        for missing in (missing_weight, unlogged)
    ]
    limits = np.clip([max(pair) for pair in zip(vars(overall).values(), vars(of_items).values(), strict=True)], 0, 1)
    return Coverage(
        unreachable=Interval(*limits.tolist()),
        material=max(interval.low for interval in strict) > _MATERIAL_SHARE,
        shortfall=float(limits[1]),
        surplus=max(-strict[0].high, 0.0),
    )


def estimate_rewards(
    rows: Impressions, reward_range: tuple[float, float], shortfall: float = 0.0, clip: float | None = None
) -> dict[str, Interval]:
    """The target's reward per impression by `ips`, `snips` and, where the rows carry predictions, `dr`."""
    weight = rows.weight if clip is None else np.minimum(rows.weight, clip)
    below, above = _unseen_moves(weight, rows.reward, reward_range[1])
    unseen = below, above + shortfall * rows.slots.sum() * np.abs(rows.reward).mean()
    estimates = {
        "ips": rows.ratio(weight * rows.reward, rows.slots, unseen=unseen),
        "snips": rows.ratio(weight * rows.reward, weight, unseen=unseen),
    }
    if rows.predicted is not None and rows.expected is not None:
        # The model may predict on another scale than the log's, such as purchases in a month for clicks.
        total_predicted = rows.predicted[rows.target > 0].sum()
        scale = rows.reward[rows.target > 0].sum() / total_predicted if total_predicted else 0.0
        corrected = scale * rows.expected + weight * (rows.reward - scale * rows.predicted)
        estimates["dr"] = rows.ratio(corrected, rows.slots, unseen=unseen)
    return {name: _within(interval, reward_range) for name, interval in estimates.items()}


def widened_for_delays(
    rows: Impressions, estimates: dict[str, Interval], reward_range: tuple[float, float], clip: float | None
) -> dict[str, Interval]:
    """An event that skips a later slate may be a slow response, or one that was coming anyway. Crediting it is right
    in the first case, and overrates rarely shown items in the second. So the limits also hold the estimate that the
    direct rewards give, scaled to the same total."""
    if rows.direct is None or rows.direct.sum() <= 0 or np.array_equal(rows.direct, rows.reward):
        return estimates
    direct = replace(rows, reward=rows.direct * (rows.reward.sum() / rows.direct.sum()))
    widened = {}
    for name, other in estimate_rewards(direct, reward_range, clip=clip).items():
        value, low, high = vars(estimates[name]).values()
        move = other.value - value
        widened[name] = _within(Interval(value, low + min(move, 0.0), high + max(move, 0.0)), reward_range)
    return widened


def bound_reward(rows: Impressions, reward_range: tuple[float, float]) -> Interval:
    """Limits, with no value, that hold whatever the unreachable items would have earned within `reward_range`."""
    lowest, highest = reward_range
    high = highest - _lower_bound(rows, highest - rows.reward) if math.isfinite(highest) else highest
    return Interval(math.nan, lowest + _lower_bound(rows, rows.reward - lowest), high)


def effective_sample_size(weight: Floats) -> float:
    """The number of equally weighted rows that would be as informative."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


def _lower_bound(rows: Impressions, reward: Floats) -> float:
    return max(rows.ratio(rows.weight * reward, rows.slots).low, 0.0)


def _unseen_moves(weight: Floats, reward: Floats, highest: float) -> tuple[float, float]:
    """The largest fall and rise that one row is likely to cause in a log like this.

    With few clicks the heavy rows usually hold none, so the sample's own spread hides them. The next click is taken
    to land among the heaviest rows that together expect one, and likewise the next miss.
    """
    counted = weight > 0
    heaviest = np.sort(weight[counted])[::-1]
    if not counted.any():
        return 0.0, highest

    def weight_of_next(seen: int) -> float:
        return float(heaviest[: math.ceil(len(heaviest) / (seen + 0.5))].mean())

    gains = np.maximum(reward, 0)
    typical_gain = gains @ gains / gains.sum() if gains.any() else highest
    rise = max(typical_gain - gains.mean(), 0.0)
    rewarded = int(np.count_nonzero(gains[counted]))
    return weight_of_next(len(heaviest) - rewarded) * gains.mean(), weight_of_next(rewarded) * rise


def _within(interval: Interval, reward_range: tuple[float, float]) -> Interval:
    """No limit needs to go beyond what a reward can be, unless the estimate itself does."""
    return within(interval, min(reward_range[0], interval.value), max(reward_range[1], interval.value))
