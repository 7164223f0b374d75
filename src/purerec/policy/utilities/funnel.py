"""The paper's gross merchandise volume, whose posterior is an integral in two dimensions."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from purerec.policy.checks import ONE, as_vector
from purerec.policy.kernels.quadrature import (
    Grid,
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
from purerec.policy.kernels.table import BY_KAPPA, BY_Z, CENTRE, COVARIANCE, KAPPA, MEAN, VARIANCE, Z, integrate
from purerec.policy.utilities.scored import Scored
from purerec.policy.utilities.sigmoid import Sigmoid
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError
from purerec.runtime.jit import formula, implements
from purerec.runtime.jit.simd import ITEMS, Lanes, fill, if_less, load, sqrt, store

Pair = tuple[Lanes, Lanes]  # the click's and the conversion's


class FunnelWeights(NamedTuple):
    click: Floats
    conversion: Floats


class Funnel(Scored):
    """
    The utility value × click(x) × conversion(x), for two `Sigmoid`s of the same x.

        Funnel(Sigmoid([0.5, -1.0], offset=-2.0), Sigmoid([1.0, 0.0], offset=-1.0), value=[9.99, 4.50, 20.00])

    click: The probability of a click.
    conversion: The probability of a purchase after a click.
    value: One number or (n,), such as the items' prices. By default 1.
    """

    def __init__(self, click: Sigmoid, conversion: Sigmoid, value: ArrayLike | None = None) -> None:
        if not (isinstance(click, Sigmoid) and isinstance(conversion, Sigmoid)):
            raise InputError(
                "Funnel takes two Sigmoids: Funnel(Sigmoid(w_click), Sigmoid(w_conversion), value=prices)."
            )
        self.click, self.conversion, self.value = click, conversion, as_vector("value", value, ONE)
        self.vectors, self.weights = (click.w, conversion.w), FunnelWeights(click.w[None], conversion.w[None])
        shapes = {self.value.shape, click.value.shape, conversion.value.shape} - {(1,)}
        if len(shapes) > 1:
            raise InputError(f"The values of a Funnel and of its Sigmoids must have one shape, not {sorted(shapes)}.")
        self.offsets = click.offset, conversion.offset
        self.scale = as_vector("value", self.value * click.value * conversion.value)


@formula
def _axes(variance: Pair, covariance: Lanes, kappa: Pair) -> tuple[Lanes, Pair, Pair]:
    """
    ρ, `along` and `across`, such that the scores are centre + along × ξ + across × ζ for independent standard normals,
    of which only ξ bears on being shown, with correlation ρ. It is a Cholesky factor, rotated.
    """
    first = sqrt(variance[0])
    shared = covariance / max(first, 1e-150)
    second = sqrt(max(variance[1] - shared * shared, 0.0))
    rho_first = kappa[0] / max(first, 1e-150)
    rho_second = if_less(1e-14 * variance[1], second * second, (kappa[1] - shared * rho_first) / second, 0.0)
    rho = sqrt(rho_first * rho_first + rho_second * rho_second)
    cos, sin = if_less(1e-100, rho, rho_first / rho, 1.0), if_less(1e-100, rho, rho_second / rho, 0.0)
    return min(rho, 1 - 1e-12), (first * cos, shared * cos + second * sin), (-first * sin, second * cos - shared * sin)


@formula
def _steepness(slopes: Pair) -> Lanes:
    """Of the product of two sigmoids, as that of one."""
    return max(abs(slopes[0]), abs(slopes[1])) + 0.3 * min(abs(slopes[0]), abs(slopes[1]))


@formula
def _average_across(centre: Pair, across: Pair, grid: Grid) -> tuple[Lanes, Lanes, Lanes]:
    """The mean over ζ of the product and of its two derivatives."""
    density = first_gaussian(0.0, grid.first, grid.step)
    no_click, no_conversion = first_odds(centre[0], across[0], grid), first_odds(centre[1], across[1], grid)
    mass = mean = by_click = by_conversion = fill(0.0)
    for _ in range(grid.nodes):
        both = 1.0 / ((1.0 + no_click.value) * (1.0 + no_conversion.value))
        mass += density.value
        mean += density.value * both
        by_click += density.value * both * (both * no_click.value * (1.0 + no_conversion.value))
        by_conversion += density.value * both * (both * no_conversion.value * (1.0 + no_click.value))
        density, no_click, no_conversion = next_gaussian(density), next_odds(no_click), next_odds(no_conversion)
    scale = 1.0 / mass
    return mean * scale, by_click * scale, by_conversion * scale


@formula
def _expect(centre: Pair, z: Lanes, rho: Lanes, along: Pair, across: Pair) -> tuple[Lanes, Lanes, Pair]:
    rest = sqrt(1.0 - rho * rho)
    grid, grid_across = shown_grid(z, rho, rest, _steepness(along)), prior_grid(_steepness(across))
    shown = first_shown(z, rho, rest, grid)
    mass = mean = edge_mass = edge_mean = edge_click = edge_conversion = fill(0.0)
    for node in range(grid.nodes):
        (weight, edge), xi = shown_weights(shown), grid.first + node * grid.step
        moved = centre[0] + along[0] * xi, centre[1] + along[1] * xi
        response, by_click, by_conversion = _average_across(moved, across, grid_across)
        mass += weight
        mean += weight * response
        edge_mass += edge
        edge_mean += edge * response
        edge_click += edge * by_click
        edge_conversion += edge * by_conversion
        shown = next_shown(shown)
    mean, scale = mean / mass, 1.0 / (mass * rest)
    return mean, (edge_mean - edge_mass * mean) * scale, (edge_click * scale, edge_conversion * scale)


@formula
def _load_pair(table: Floats, row: int, start: int, count: int) -> Pair:
    return load(table, (row, start), count), load(table, (row + 1, start), count)


@implements(integrate, FunnelWeights)
def _integrate(weights: FunnelWeights, table: Floats, count: int) -> None:
    for start in range(0, count, ITEMS):
        variance, kappa = _load_pair(table, VARIANCE, start, count), _load_pair(table, KAPPA, start, count)
        rho, along, across = _axes(variance, load(table, (COVARIANCE, start), count), kappa)
        centre, z = _load_pair(table, CENTRE, start, count), load(table, (Z, start), count)
        mean, by_z, by_kappa = _expect(centre, z, rho, along, across)
        store(table, (MEAN, start), count, mean)
        store(table, (BY_Z, start), count, by_z)
        store(table, (BY_KAPPA, start), count, by_kappa[0])
        store(table, (BY_KAPPA + 1, start), count, by_kappa[1])
