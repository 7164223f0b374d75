"""The display problem, its utilities and its solvers. Arrays only."""

from purerec.policy.baselines import random_policy, softmax_policy
from purerec.policy.batch_kernels import solve_priors
from purerec.policy.constraints.limits import BatchLimits, Limits
from purerec.policy.constraints.user_limits import crowded_categories, slate_limits
from purerec.policy.display import Display
from purerec.policy.kernels.algebra import aligned, prefetch_row, row_dot
from purerec.policy.posterior.importance_sampling import covariance_roots
from purerec.policy.problem import Problem
from purerec.policy.solve import solve
from purerec.policy.solvers.admm import Admm
from purerec.policy.solvers.solution import Solution, Trace
from purerec.policy.utilities.funnel import Funnel
from purerec.policy.utilities.linear import Linear
from purerec.policy.utilities.sampled import Sampled
from purerec.policy.utilities.scored import hazard
from purerec.policy.utilities.sigmoid import Sigmoid

__all__ = [
    "Admm",
    "BatchLimits",
    "Display",
    "Funnel",
    "Limits",
    "Linear",
    "Problem",
    "Sampled",
    "Sigmoid",
    "Solution",
    "Trace",
    "aligned",
    "covariance_roots",
    "crowded_categories",
    "hazard",
    "prefetch_row",
    "random_policy",
    "row_dot",
    "slate_limits",
    "softmax_policy",
    "solve",
    "solve_priors",
]
