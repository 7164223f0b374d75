"""The sigmoid utility, whose posterior is an integral in one dimension."""

from typing import NamedTuple

import scipy
from numpy.typing import ArrayLike

from purerec.policy.checks import as_floats
from purerec.policy.kernels.inner import formula, implements
from purerec.policy.kernels.lanes import ITEMS, Lanes, fill, if_less, load, sqrt, store
from purerec.policy.kernels.quadrature import shown_grid, shown_weights
from purerec.policy.kernels.special import exp
from purerec.policy.kernels.table import BY_KAPPA, BY_Z, CENTRE, KAPPA, MEAN, VARIANCE, Z, integrate
from purerec.policy.utilities.scored import Expectation, Scored, Scores, as_value, expect_numerically
from purerec.runtime.arrays import Floats


class SigmoidWeights(NamedTuple):
    w: Floats


class Sigmoid(Scored):
    """value × sigmoid(w·x + offset), for `w` (d,). `offset` and `value` are each one number or (n,)."""

    def __init__(self, w: ArrayLike, offset: ArrayLike | None = None, value: ArrayLike | None = None) -> None:
        self.w, self.value = as_floats("w", w), as_value(value)
        self.offset = as_floats("offset", 0.0 if offset is None else offset)
        self.weights, self.offsets, self.scale = SigmoidWeights(self.w[None]), (self.offset,), self.value

    def expect(self, scores: Scores) -> Expectation:
        return expect_numerically(product_of_sigmoids, scores)


def product_of_sigmoids(scores: Floats) -> tuple[Floats, Floats]:
    """Over the last axis, with its gradient."""
    product = scipy.special.expit(scores).prod(axis=-1)
    return product, product[..., None] * scipy.special.expit(-scores)


@formula
def _expect(centre: Lanes, variance: Lanes, z: Lanes, kappa: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The score is centre + slope × ξ, with the sign that makes ξ's correlation with being shown positive."""
    deviation = sqrt(variance)
    rho = min(abs(kappa) / max(deviation, 1e-150), 1 - 1e-12)
    slope, rest = if_less(kappa, 0.0, -deviation, deviation), sqrt(1.0 - rho * rho)
    grid, inverse_rest = shown_grid(z, rho, rest, slope), 1.0 / rest
    mass = mean = edge_mass = edge_mean = edge_slope = fill(0.0)
    for node in range(grid.nodes):
        xi = grid.first + node * grid.step
        weight, edge = shown_weights(xi, z, rho, inverse_rest)
        odds_against = exp(-centre - slope * xi)
        response = 1.0 / (1.0 + odds_against)
        mass += weight
        mean += weight * response
        edge_mass += edge
        edge_mean += edge * response
        edge_slope += edge * response * (response * odds_against)
    scale = 1.0 / mass
    return mean * scale, (edge_mean - edge_mass * (mean * scale)) * scale, edge_slope * scale


@implements(integrate, SigmoidWeights)
def _integrate(weights: SigmoidWeights, table: Floats, count: int) -> None:
    for start in range(0, count, ITEMS):
        centre, variance = load(table, (CENTRE, start), count), load(table, (VARIANCE, start), count)
        z, kappa = load(table, (Z, start), count), load(table, (KAPPA, start), count)
        mean, by_z, by_kappa = _expect(centre, variance, z, kappa)
        store(table, (MEAN, start), count, mean)
        store(table, (BY_Z, start), count, by_z)
        store(table, (BY_KAPPA, start), count, by_kappa)
