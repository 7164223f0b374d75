"""Held-out replays, off-policy estimates, the analysis of experiments, and a simulator."""

from purerec.evaluation.compare import compare
from purerec.evaluation.comparison import Comparison
from purerec.evaluation.estimate import Estimate, estimate
from purerec.evaluation.replay import evaluate
from purerec.evaluation.replay_result import Evaluation
from purerec.evaluation.simulator import Simulator
from purerec.evaluation.wording import aligned

__all__ = ["Comparison", "Estimate", "Evaluation", "Simulator", "aligned", "compare", "estimate", "evaluate"]
