"""The linear utility, whose posterior has a closed form."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from purerec.policy.checks import ONE, ZERO, as_vector
from purerec.policy.kernels.special import hazard
from purerec.policy.kernels.table import BY_KAPPA, BY_Z, CENTRE, KAPPA, MEAN, Z, integrate
from purerec.policy.utilities.scored import Scored
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import implements
from purerec.runtime.jit.simd import ITEMS, load, store


class LinearWeights(NamedTuple):
    w: Floats


class Linear(Scored):
    """
    The utility value × (w·x).

        Linear([0.5, -1.0], value=[9.99, 4.50, 20.00])

    w: (d,) the user's preferences.
    value: One number or (n,), such as the items' prices. By default 1.
    """

    def __init__(self, w: ArrayLike, value: ArrayLike | None = None) -> None:
        self.w, self.value = as_vector("w", w), as_vector("value", value, ONE)
        self.vectors, self.weights = (self.w,), LinearWeights(self.w[None])
        self.offsets, self.scale = (ZERO,), self.value


@implements(integrate, LinearWeights)
def _integrate(weights: LinearWeights, table: Floats, count: int) -> None:
    for start in range(0, count, ITEMS):
        z, kappa = load(table, (Z, start), count), load(table, (KAPPA, start), count)
        rate = hazard(z)
        store(table, (MEAN, start), count, load(table, (CENTRE, start), count) + kappa * rate)
        store(table, (BY_Z, start), count, -kappa * rate * (z + rate))
        store(table, (BY_KAPPA, start), count, rate)
