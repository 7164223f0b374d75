"""Experiments: arms, the split of users between them, and the slate log."""

from purerec.recommender.experiments.arms import ONE_ARM, RECOMMENDED, WITHIN_SLATE, Arm, Arms, read_arms
from purerec.recommender.experiments.assignment import ArmPolicy, Assignment, SlateRecord
from purerec.recommender.experiments.experiment import ByModel, Experiment

__all__ = [
    "ONE_ARM",
    "RECOMMENDED",
    "WITHIN_SLATE",
    "Arm",
    "ArmPolicy",
    "Arms",
    "Assignment",
    "ByModel",
    "Experiment",
    "SlateRecord",
    "read_arms",
]
