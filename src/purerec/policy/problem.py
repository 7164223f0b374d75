"""One user's display problem ("The paper's problem" in docs/method.md)."""

from dataclasses import dataclass, field

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from purerec.policy import checks
from purerec.policy.display import Display
from purerec.policy.kernels.algebra import Matrix
from purerec.policy.kernels.objective import UserGaussians
from purerec.policy.posterior.exact import ExactPosterior
from purerec.policy.posterior.importance_sampling import SampledPosterior
from purerec.policy.utilities.sampled import Sampled
from purerec.policy.utilities.scored import Scored
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Problem:
    """
    n candidates, of which item i is x ~ N(means[i], covariances[cells[i]]) in the user's mind.

    The arrays are not copied, so leave them unchanged while the problem is in use.

        Problem([[1, 0], [0, 1], [1, 1]], [np.eye(2)], [0, 0, 0], Linear([0.5, -1.0]), Display(a=1.2, b=-2.0))

    means: (n, d) each item's embedding.
    covariances: (c, d, d) symmetric and positive semi-definite. Those that no item uses are not read.
    cells: (n,) integers: each item's covariance.
    utility: A `Linear`, `Sigmoid`, `Funnel` or `Sampled`.
    display: How likely the user thinks an item is to be shown.
    influence: From 0 to 1: the share of the display's effect on the user's belief that counts.
    check: False trusts that the numbers are finite and the covariances valid, which takes longer to check than a
        solve does. Shapes and cells are always checked.
    """

    means: Matrix
    covariances: Matrix
    cells: NDArray[np.integer]
    utility: Scored | Sampled
    display: Display
    influence: float = 1.0
    check: bool = True
    posterior: ExactPosterior | SampledPosterior = field(init=False, repr=False)  # what the solvers work on

    def __post_init__(self) -> None:
        (means, covariances), utility = checks.as_gaussians(self.means, self.covariances), self.utility
        if not isinstance(self.display, Display):
            raise InputError(f"display must be a Display(a, b), not {self.display!r}.")
        cells = checks.as_cells(self.cells, len(means), len(covariances))
        influence = checks.as_number("influence", self.influence, 0, 1)
        gaussians = UserGaussians(means, covariances, cells, self.display.a, self.display.b, influence)
        vars(self).update(means=means, covariances=covariances, cells=cells, influence=influence)
        if isinstance(utility, Scored):
            self._check(utility.scale, utility.vectors, utility.offsets)
            vars(self)["posterior"] = ExactPosterior(gaussians, utility.weights, utility.offsets, utility.scale)
        elif isinstance(utility, Sampled):
            self._check(checks.as_vector("value", utility.value, checks.ONE), (), ())
            vars(self)["posterior"] = SampledPosterior(gaussians, utility)
        else:
            raise InputError(f"utility must be a Linear, Sigmoid, Funnel or Sampled(function), not {utility!r}.")

    def prior_utility(self) -> Floats:
        """(n,) E[f(x)], value included."""
        return self.posterior.prior()

    def posterior_utility(self, policy: ArrayLike) -> Floats:
        """(n,) U = prior + influence × (posterior - prior) under a policy (n,), value included."""
        return self.posterior.assess(checks.as_policy(policy, self.cells.size))[0]

    def display_probability(self, policy: ArrayLike) -> Floats:
        """(n,) Φ(z): the chance, as the user sees it, that each item is shown under a policy (n,)."""
        v = checks.as_policy(policy, self.cells.size) @ self.means
        used, cell = np.unique(self.cells, return_inverse=True)
        s = np.sqrt(1 + self.display.a**2 * (self.covariances[used] @ v @ v).clip(0))
        return scipy.special.ndtr((self.display.a * (self.means @ v) + self.display.b) / s[cell])

    def objective(self, policy: ArrayLike, eta: float = 0.0) -> float:
        """Σ πᵢ Uᵢ(π) - η Σ (πᵢ - 1/n)². Without η it is the paper's expected posterior utility."""
        policy = checks.as_policy(policy, self.cells.size)
        spread = np.square(policy - 1 / policy.size).sum()
        return float(policy @ self.posterior_utility(policy) - checks.as_number("eta", eta, 0.0) * spread)

    def _check(self, value: Floats, vectors: tuple[Floats, ...], offsets: tuple[Floats, ...]) -> None:
        count, size = self.means.shape
        checks.require_per_item("value", value, count)
        for w, offset in zip(vectors, offsets, strict=True):
            checks.require_per_item("offset", offset, count)
            if w.size != size:
                raise InputError(f"w must have {size} numbers, as each row of means does, not {w.size}.")
        if self.check:
            for name, arrays in {"value": [value], "w": vectors, "offset": offsets, "means": [self.means]}.items():
                for array in arrays:
                    checks.require_finite(name, array)
            checks.require_covariances(self.covariances, self.cells)
