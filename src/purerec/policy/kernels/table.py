"""
Where a utility's kernel meets the objective: a table with one column for each item.

A utility is a function of the scores yₛ = wₛ·x + offsetₛ of its one or two stages. Being shown is the event T > -z,
for a standard normal T whose covariance with yₛ is κₛ = a vᵀΣwₛ / s. So the policy reaches the posterior through z and
κ alone.
"""

from purerec.runtime.arrays import Floats

Weights = tuple[Floats, ...]  # a utility's own named tuple, with a (users, d) array for each stage

# The rows. Those that hold one number for each stage are followed by the second stage's.
Z = 0
KAPPA = 1
CENTRE = 3  # E[yₛ]
VARIANCE = 5  # Var[yₛ]
COVARIANCE = 7  # Cov[y₁, y₂]
MEAN = 8  # the result: E[f(y) | shown], per unit of value
BY_Z = 9  # ∂MEAN/∂z
BY_KAPPA = 10  # ∂MEAN/∂κₛ
TARGET = 12  # while calibrating: the probability wanted of each stage
ROWS = 14


def integrate(weights: Weights, table: Floats, count: int) -> None:
    """Fill in MEAN and its derivatives for the first `count` columns. Each utility `implements` this."""
    raise NotImplementedError
