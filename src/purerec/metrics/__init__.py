"""Scoring slates against what happened, with intervals."""

from purerec.metrics.calibration import Rate, Trials, reliability
from purerec.metrics.intervals import Interval, lift_intervals, mean_interval, ratio_interval
from purerec.metrics.matching import Score, Shown, Tally, Truth, entries, slot_discounts

__all__ = [
    "Interval",
    "Rate",
    "Score",
    "Shown",
    "Tally",
    "Trials",
    "Truth",
    "entries",
    "lift_intervals",
    "mean_interval",
    "ratio_interval",
    "reliability",
    "slot_discounts",
]
