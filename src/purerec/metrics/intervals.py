"""Confidence intervals for means and ratios over independent units, such as users.

All of them resample the units by the Bayesian bootstrap, with half an imagined unit added in each tail. The added
halves make the limits right to second order for skewed data (for a count they give the Jeffreys interval), which
matters for revenue and for importance weights. See "Intervals" in docs/method.md.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from purerec.runtime.arrays import Floats, Ints

_RESAMPLES = 20_000
# The units that sway a resample most are drawn one by one. The sum of the others is as good as normal.
_MAX_EXACT_UNITS = 48
_NOTABLE_SHARE, _UNITS_PER_EXTREME = 0.05, 25


@dataclass(frozen=True)
class Interval:
    """An estimate and its confidence limits. A limit is infinite where the data set none."""

    value: float
    low: float
    high: float


def within(interval: Interval, low: float, high: float) -> Interval:
    """The interval, cut to the values that are possible."""
    return Interval(interval.value, max(interval.low, low), min(interval.high, high))


def mean_interval(values: ArrayLike) -> Interval:
    """The mean of `values` (units,). Time and memory are linear in the units, and the result is repeatable."""
    return ratio_interval(values, np.ones(np.shape(values)))


def ratio_interval(
    numerators: ArrayLike, denominators: ArrayLike, level: float = 0.95, unseen: tuple[float, float] = (0.0, 0.0)
) -> Interval:
    """Σ numerators / Σ denominators, both (units,), renormalised in each resample.

    `unseen` is how far one unit's numerator could fall below and rise above its share, where the caller knows of
    larger moves than the sample shows: (0, 1) for rare events, say.
    """
    return _limits(*_resample(numerators, denominators, level, unseen, stream=0), level)


def lift_intervals(
    values: ArrayLike, baseline: ArrayLike, level: float = 0.95, unseen: tuple[float, float] = (0.0, 0.0)
) -> tuple[Interval, Interval]:
    """The difference between two randomised groups' means, and that difference as a share of the baseline's mean.

    A small group usually holds none of the few very large units, so its own spread understates its error. Those
    units are therefore not resampled within their group, but assigned to a group afresh, as in a permutation test.
    """
    groups = [np.asarray(group, dtype=np.float64) for group in (values, baseline)]
    mean, base = means = [float(group.mean()) for group in groups]
    residuals = np.concatenate([group - centre for group, centre in zip(groups, means, strict=True)])
    extreme, size = _extreme_units(residuals), len(groups[0])
    share = size / len(residuals)
    # An exponential draw is below -log(1 - share) with that chance.
    surplus = ((_noise(2)[0][:, : len(extreme)] < -math.log1p(-share)) - share) @ residuals[extreme]
    residuals[extreme] = 0.0
    resampled = []
    for stream, (rest, centre, error) in enumerate(
        zip(np.split(residuals, [size]), means, (surplus, -surplus), strict=True)
    ):
        rest_mean, moved = _resample(rest, np.ones(len(rest)), level, unseen, stream)
        resampled.append(centre + moved - rest_mean - error / len(rest))
    draws, base_draws = resampled
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.where(draws > 0, draws / np.maximum(base_draws, 0), np.where(base_draws > 0, 0.0, np.nan)) - 1
    relative = mean / base - 1 if base > 0 else math.nan
    return _limits(mean - base, draws - base_draws, level), _limits(relative, shares, level)


def _extreme_units(residuals: Floats) -> Ints:
    """Find the outliers: the largest units, down to the last whose square is a notable share of the remaining sum."""
    order = np.argsort(-np.abs(residuals), kind="stable")
    squares = residuals[order] ** 2
    notable = squares > _NOTABLE_SHARE * squares[::-1].cumsum()[::-1]
    most = min(_MAX_EXACT_UNITS, len(residuals) // _UNITS_PER_EXTREME)
    return order[: np.flatnonzero(notable[:most]).max(initial=-1) + 1]


def _limits(value: float, draws: Floats, level: float) -> Interval:
    """A resample with no defined value (NaN) could lie in either tail."""
    defined = draws[~np.isnan(draws)]
    beyond = round(len(draws) * (1 - level) / 2) - (len(draws) - len(defined))
    if beyond < 0 or math.isnan(value):
        return Interval(value, -math.inf, math.inf)
    low, high = np.partition(defined, [beyond, -1 - beyond])[[beyond, -1 - beyond]]
    return Interval(value, min(float(low), value), max(float(high), value))


def _resample(
    numerators: ArrayLike, denominators: ArrayLike, level: float, unseen: tuple[float, float], stream: int
) -> tuple[float, Floats]:
    """The ratio, and its value in each resample. Samples that are compared take different streams."""
    tops, bottoms = np.asarray(numerators, dtype=np.float64), np.asarray(denominators, dtype=np.float64)
    ratio = float(tops.sum() / bottoms.sum()) if bottoms.sum() > 0 else math.nan
    if len(tops) < 2 or math.isnan(ratio):
        return ratio, np.full(_RESAMPLES, np.nan)
    residuals = tops - ratio * bottoms
    moved, total = _resampled_sums(np.stack([residuals, bottoms], axis=1), stream).T
    below, above = np.maximum(_tail_sizes(residuals), unseen)
    moved = moved * _student_factor(len(tops), level) + _noise(stream)[2] @ (-below, above)
    return ratio, ratio + moved / np.where(total > 0, total, np.nan)


def _resampled_sums(units: Floats, stream: int) -> Floats:
    """Column sums of `units` (units, 2) under exponential weights: (resamples, 2)."""
    exponentials, normals, _ = _noise(stream)
    influence = units[:, 0] ** 2
    order = np.argpartition(-influence, min(_MAX_EXACT_UNITS, len(units) - 1))
    drawn, others = units[order[:_MAX_EXACT_UNITS]], units[order[_MAX_EXACT_UNITS:]]
    drawn = drawn[np.lexsort(drawn.T[::-1])]
    sums = exponentials[:, : len(drawn)] @ drawn + others.sum(axis=0)
    (first, cross), (_, second) = others.T @ others
    shared = cross / math.sqrt(first) if first > 0 else 0.0
    return sums + normals @ [[math.sqrt(first), shared], [0.0, math.sqrt(max(second - shared**2, 0.0))]]


def _tail_sizes(residuals: Floats) -> tuple[float, float]:
    """The sizes of the imagined units below and above: each side's part of Σ|r|³ / Σr²."""
    squares = residuals**2
    spread = squares.sum()
    if spread == 0:
        return 0.0, 0.0
    return squares @ np.maximum(-residuals, 0) / spread, squares @ np.maximum(residuals, 0) / spread


def _student_factor(units: int, level: float) -> float:
    """Student's allowance for a spread that is itself estimated."""
    from scipy.special import ndtri, stdtrit

    tail = (1 + level) / 2
    return float(stdtrit(units - 1, tail) / ndtri(tail)) * math.sqrt((units + 1) / (units - 1))


@cache
def _noise(stream: int) -> tuple[Floats, Floats, Floats]:
    """Weights for the drawn units, for the sum of the others, and for the two imagined halves."""
    random = np.random.default_rng(stream)
    return (
        random.standard_exponential((_RESAMPLES, _MAX_EXACT_UNITS)),
        random.standard_normal((_RESAMPLES, 2)),
        random.standard_gamma(0.5, (_RESAMPLES, 2)),
    )
