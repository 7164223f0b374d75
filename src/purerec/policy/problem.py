"""One user's display problem ("The problem" in docs/method.md)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from purerec.policy import checks
from purerec.policy.display import Display
from purerec.policy.exact import Exact
from purerec.policy.kernels.model import Gaussians
from purerec.policy.sampling import Estimate
from purerec.policy.screening import surely_valid
from purerec.policy.utilities.sampled import Sampled
from purerec.policy.utilities.scored import Scored
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Problem:
    """
    n candidates, of which item i is x ~ N(means[i], covariances[cells[i]]) in the user's mind.

    `influence`, from 0 to 1, is the share of the display's effect on that belief that counts. The arrays are checked
    here and not copied, so leave them unchanged while the problem is in use. Only the covariances in use are checked.
    """

    means: Any  # (n, d)
    covariances: Any  # (c, d, d), positive semi-definite
    cells: Any  # (n,) integers
    utility: Scored | Sampled
    display: Display
    influence: float = 1.0
    model: Exact | Estimate = field(init=False, repr=False)  # what the solvers work on

    def __post_init__(self) -> None:
        means, covariances = checks.as_gaussians(self.means, self.covariances)
        if not isinstance(self.display, Display):
            raise InputError(f"display must be a Display(a, b), not {self.display!r}.")
        cells, influence = checks.as_cells(self.cells, len(means)), checks.as_number("influence", self.influence, 0, 1)
        gaussians, utility = (
            Gaussians(means, covariances, cells, self.display.a, self.display.b, influence),
            self.utility,
        )
        model: Exact | Estimate
        if isinstance(utility, Scored):
            model = Exact(gaussians, utility.weights, utility.offsets, utility.scale)
            _check(gaussians, utility.scale, utility.vectors, utility.offsets)
        elif isinstance(utility, Sampled):
            _check(gaussians, checks.as_vector("value", utility.value, checks.ONE), (), ())
            model = Estimate(gaussians, utility)
        else:
            raise InputError(f"utility must be a Linear, Sigmoid, Funnel or Sampled(function), not {utility!r}.")
        vars(self).update(means=means, covariances=covariances, cells=cells, influence=influence, model=model)

    def prior_utility(self) -> Floats:
        """(n,) E[f(x)], value included."""
        return self.model.prior()

    def posterior_utility(self, policy: ArrayLike) -> Floats:
        """(n,) U = prior + influence × (posterior - prior) under a policy (n,), value included."""
        return self.model.assess(checks.as_policy(policy, self.cells.size))[0]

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


def _check(gaussians: Gaussians, value: Floats, vectors: tuple[Floats, ...], offsets: tuple[Floats, ...]) -> None:
    means, covariances, cells = gaussians[:3]
    count, size = means.shape
    checks.require_per_item("value", value, count)
    for w, offset in zip(vectors, offsets, strict=True):
        checks.require_per_item("offset", offset, count)
        if w.size != size:
            raise InputError(f"w must have {size} numbers, as each row of means does, not {w.size}.")
    if not surely_valid(means, covariances, cells, (value, *vectors, *offsets)):
        for name, arrays in (("value", [value]), ("w", vectors), ("offset", offsets)):
            for array in arrays:
                checks.require_finite(name, array)
        checks.require_gaussians(means, covariances, cells)
