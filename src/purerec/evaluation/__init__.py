"""Held-out replays, off-policy estimates, the analysis of experiments, and a simulator."""

from purerec.evaluation.experiments.analysis import compare, compare_arms
from purerec.evaluation.experiments.power import Power, power
from purerec.evaluation.experiments.result import ArmResult, Comparison
from purerec.evaluation.experiments.simulator import Simulator
from purerec.evaluation.experiments.within_slate import WithinSlate
from purerec.evaluation.formatting import aligned
from purerec.evaluation.offpolicy.estimate import Estimate, estimate
from purerec.evaluation.outcomes import has_outcomes
from purerec.evaluation.replay.diagnostics import DEMAND, Calibration
from purerec.evaluation.replay.result import Evaluation
from purerec.evaluation.replay.run import evaluate
from purerec.evaluation.replay.tables import ScoreTable

__all__ = [
    "DEMAND",
    "ArmResult",
    "Calibration",
    "Comparison",
    "Estimate",
    "Evaluation",
    "Power",
    "ScoreTable",
    "Simulator",
    "WithinSlate",
    "aligned",
    "compare",
    "compare_arms",
    "estimate",
    "evaluate",
    "has_outcomes",
    "power",
]
