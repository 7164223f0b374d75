"""Whether predicted probabilities come true as often as they say."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from purerec.metrics.intervals import Interval, ratio_interval, within
from purerec.runtime.arrays import Floats

_MAX_BINS = 12
_EXPECTED_PER_BIN = 25


class Trials(NamedTuple):
    """One entry for each pair of user and item. `weight` is how often it was tried, which may be a fraction."""

    user: np.ndarray
    predicted: Floats
    weight: Floats
    successes: Floats


@dataclass(frozen=True)
class Rate:
    """The mean prediction over some trials, and how often they succeeded, with an interval over users."""

    trials: float
    predicted: float
    observed: Interval

    @classmethod
    def of(cls, trials: Trials) -> "Rate":
        user = np.unique(trials.user, return_inverse=True)[1]
        observed = ratio_interval(np.bincount(user, trials.successes), np.bincount(user, trials.weight), unseen=(0, 1))
        total = float(trials.weight.sum())
        predicted = float(trials.predicted @ trials.weight) / total
        return cls(total, predicted, within(observed, 0.0, 1.0))


def reliability(trials: Trials) -> list[Rate]:
    """Bins of rising prediction that expect equally many successes, so that each is about as well measured."""
    order = np.argsort(trials.predicted, kind="stable")
    expected = np.cumsum((trials.predicted * trials.weight)[order])
    bins = int(np.clip(expected[-1] / _EXPECTED_PER_BIN, 1, _MAX_BINS))
    parts = np.split(order, np.searchsorted(expected, expected[-1] * np.arange(1, bins) / bins))
    return [Rate.of(Trials(*(column[rows] for column in trials))) for rows in parts if len(rows)]
