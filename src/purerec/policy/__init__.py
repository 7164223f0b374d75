"""The display problem, its utilities and its solvers. Arrays only."""

from purerec.policy.admm import Admm
from purerec.policy.baselines import random_policy, softmax_policy
from purerec.policy.display import Display
from purerec.policy.problem import Problem
from purerec.policy.solution import Solution, Trace
from purerec.policy.solvers import solve
from purerec.policy.utilities.funnel import Funnel
from purerec.policy.utilities.linear import Linear
from purerec.policy.utilities.sampled import Sampled
from purerec.policy.utilities.sigmoid import Sigmoid

__all__ = [
    "Admm",
    "Display",
    "Funnel",
    "Linear",
    "Problem",
    "Sampled",
    "Sigmoid",
    "Solution",
    "Trace",
    "random_policy",
    "softmax_policy",
    "solve",
]
