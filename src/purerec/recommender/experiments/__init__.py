"""Experiments: arms, the split of users between them, and the slate log."""

from purerec.recommender.experiments.arms import ONE_ARM, RECOMMENDED, WITHIN_SLATE, Arm, Arms, read_arms
from purerec.recommender.experiments.assignment import LOG_SCHEMA, ArmPolicy, Assignment, LogRows, SlateRecord
from purerec.recommender.experiments.experiment import ByModel, Experiment, Singles, joined_queries

__all__ = [
    "LOG_SCHEMA",
    "ONE_ARM",
    "RECOMMENDED",
    "WITHIN_SLATE",
    "Arm",
    "ArmPolicy",
    "Arms",
    "Assignment",
    "ByModel",
    "Experiment",
    "LogRows",
    "Singles",
    "SlateRecord",
    "joined_queries",
    "read_arms",
]
