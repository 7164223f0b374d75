"""Scoring slates against what happened, with intervals."""

from purerec.metrics.calibration import Rate, Trials, reliability
from purerec.metrics.intervals import Interval, lift_intervals, mean_interval, ratio_interval, within
from purerec.metrics.matching import GroundTruth, Score, ShownItems, Tally, entries, slot_discounts

__all__ = [
    "GroundTruth",
    "Interval",
    "Rate",
    "Score",
    "ShownItems",
    "Tally",
    "Trials",
    "entries",
    "lift_intervals",
    "mean_interval",
    "ratio_interval",
    "reliability",
    "slot_discounts",
    "within",
]
