"""The sigmoid utility, whose posterior is an integral in one dimension."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from purerec.policy.checks import ONE, ZERO, as_vector
from purerec.policy.kernels.quadrature import (
    first_gaussian,
    first_odds,
    first_shown,
    next_gaussian,
    next_odds,
    next_shown,
    prior_grid,
    shown_grid,
    shown_weights,
)
from purerec.policy.kernels.special import hazard
from purerec.policy.kernels.table import BY_KAPPA, BY_Z, CENTRE, KAPPA, MEAN, VARIANCE, Z, integrate
from purerec.policy.utilities.scored import Scored
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import formula, implements
from purerec.runtime.jit.simd import ITEMS, Lanes, fill, if_less, largest, load, sqrt, store


class SigmoidWeights(NamedTuple):
    w: Floats


class Sigmoid(Scored):
    """
    The utility value × sigmoid(w·x + offset): what a response is worth, times its probability.

        Sigmoid([0.5, -1.0], offset=-2.0, value=[9.99, 4.50, 20.00])

    w: (d,) the user's preferences.
    offset: One number or (n,), added to the log-odds. By default 0.
    value: One number or (n,), such as the items' prices. By default 1.
    """

    def __init__(self, w: ArrayLike, offset: ArrayLike | None = None, value: ArrayLike | None = None) -> None:
        self.w, self.value = as_vector("w", w), as_vector("value", value, ONE)
        self.offset = as_vector("offset", offset, ZERO)
        self.vectors, self.weights = (self.w,), SigmoidWeights(self.w[None])
        self.offsets, self.scale = (self.offset,), self.value


@formula
def _expect_prior(centre: Lanes, deviation: Lanes, z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """`_expect` where κ = 0, at a fifth of the cost."""
    grid = prior_grid(deviation)
    density, odds = first_gaussian(0.0, grid.first, grid.step), first_odds(centre, deviation, grid)
    mass = mean = mean_slope = fill(0.0)
    for _ in range(grid.nodes):
        response = 1.0 / (1.0 + odds.value)
        mass += density.value
        mean += density.value * response
        mean_slope += density.value * response * (response * odds.value)
        density, odds = next_gaussian(density), next_odds(odds)
    return mean / mass, fill(0.0), hazard(z) * mean_slope / mass


@formula
def _expect(centre: Lanes, deviation: Lanes, z: Lanes, kappa: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The score is centre + slope × ξ, with the sign that makes ξ's correlation with being shown positive."""
    rho = min(abs(kappa) / max(deviation, 1e-150), 1 - 1e-12)
    slope, rest = if_less(kappa, 0.0, -deviation, deviation), sqrt(1.0 - rho * rho)
    grid = shown_grid(z, rho, rest, slope)
    shown, odds = first_shown(z, rho, rest, grid), first_odds(centre, slope, grid)
    mass = mean = edge_mass = edge_mean = edge_slope = fill(0.0)
    for _ in range(grid.nodes):
        (weight, edge), response = shown_weights(shown), 1.0 / (1.0 + odds.value)
        mass += weight
        mean += weight * response
        edge_mass += edge
        edge_mean += edge * response
        edge_slope += edge * response * (response * odds.value)
        shown, odds = next_shown(shown), next_odds(odds)
    mean, scale = mean / mass, 1.0 / (mass * rest)
    return mean, (edge_mean - edge_mass * mean) * scale, edge_slope * scale


@implements(integrate, SigmoidWeights)
def _integrate(weights: SigmoidWeights, table: Floats, count: int) -> None:
    for start in range(0, count, ITEMS):
        centre, deviation = load(table, (CENTRE, start), count), sqrt(load(table, (VARIANCE, start), count))
        z, kappa = load(table, (Z, start), count), load(table, (KAPPA, start), count)
        if largest(abs(kappa)) == 0.0:
            mean, by_z, by_kappa = _expect_prior(centre, deviation, z)
        else:
            mean, by_z, by_kappa = _expect(centre, deviation, z, kappa)
        store(table, (MEAN, start), count, mean)
        store(table, (BY_Z, start), count, by_z)
        store(table, (BY_KAPPA, start), count, by_kappa)
