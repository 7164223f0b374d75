"""What a solve returns."""

from dataclasses import dataclass

from purerec.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class Trace:
    """ADMM's feasible policy at each iteration, scored as the solver saw it: with a sampled utility, by estimate."""

    utility: Floats  # (iterations,) Σ πᵢ Uᵢ
    objective: Floats  # (iterations,) that, less the η term
    policies: Floats  # (iterations, n)


@dataclass(frozen=True, eq=False)
class Solution:
    """The best policy that `solve` found, and whether it is a stationary point."""

    policy: Floats  # (n,) feasible to 1e-9, converged or not
    objective: float  # Σ πᵢ Uᵢ(π) - η Σ (πᵢ - 1/n)²
    converged: bool  # whether the residual is within the solver's tolerance
    residual: float  # how far a projected gradient step would move the policy: 0 at a stationary point
    evaluations: int  # of the gradient, many of them on a few items only
    trace: Trace | None = None
