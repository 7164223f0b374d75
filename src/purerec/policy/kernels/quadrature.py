"""
The trapezoid rule for a standard normal ξ given that ρξ + rN > -z, where N is another and ρ² + r² = 1.

On smooth integrands the rule's error falls exponentially with the step, as Gauss-Hermite's does, but the step can be
fitted to each item: to the sharpness of both the display probability and the sigmoid. The error is near 1e-8.
"""

from typing import NamedTuple

from purerec.policy.kernels.special import MAX_EXPONENT, ROOT_TWO_PI, exp, mills_ratio
from purerec.runtime.jit import formula
from purerec.runtime.jit.simd import Lanes, fill, if_less, largest, sqrt

_MAX_NODES = 2048


class Grid(NamedTuple):
    first: Lanes
    step: Lanes
    nodes: int


class GaussianSeries(NamedTuple):
    """exp(height - x²/2) along a grid of x, by two products a node."""

    value: Lanes
    ratio: Lanes
    decay: Lanes


class OddsSeries(NamedTuple):
    """exp(-y), the odds against a response, along a grid of scores y: one product a node, unless `steep`."""

    value: Lanes
    ratio: Lanes
    exponent: Lanes
    rise: Lanes
    steep: bool  # whether the products would overflow


class ShownWeights(NamedTuple):
    """Along a grid of ξ: φ(ξ), φ(ξ) φ(u) and u = (z + ρξ) / r. The first two are scaled to hold in the far tail."""

    prior: GaussianSeries
    edge: GaussianSeries
    u: Lanes
    u_step: Lanes


@formula
def _reach(slope: Lanes) -> Lanes:
    """How many deviations to cover. A rare response draws its mean from further out, the steeper its sigmoid."""
    return min(5.6 + 0.6 * abs(slope), 9.0)


@formula
def _spaced(low: Lanes, high: Lanes, precision: Lanes, slope: Lanes) -> Grid:
    """Nodes fine enough for a Gaussian of this precision times a sigmoid of this slope."""
    nodes = int(largest(min((high - low) * sqrt(0.9 * precision + 0.7 * slope * slope), _MAX_NODES))) + 1
    step = (high - low) * (1.0 / nodes)
    return Grid(low + 0.5 * step, step, nodes)


@formula
def prior_grid(slope: Lanes) -> Grid:
    reach = _reach(slope)
    return _spaced(-reach, reach, fill(1.0), slope)


@formula
def shown_grid(z: Lanes, rho: Lanes, rest: Lanes, slope: Lanes) -> Grid:
    """Nodes over the part of a disc in (ξ, N) where the item is shown. `rest` is r, and ρ ≥ 0."""
    reach, depth = _reach(slope), min(z, 0.0)
    radius = sqrt(depth * depth + reach * reach)
    half_chord = rest * sqrt(max(radius * radius - z * z, 0.0))
    low = if_less(rho * radius, z, -radius, -rho * z - half_chord)
    high = if_less(rho * radius, -z, -rho * z + half_chord, radius)
    return _spaced(low, high, 1.0 / (rest * rest), slope)


@formula
def first_gaussian(height: Lanes, x: Lanes, step: Lanes) -> GaussianSeries:
    return GaussianSeries(exp(height - 0.5 * x * x), exp(-step * (x + 0.5 * step)), exp(-step * step))


@formula
def next_gaussian(density: GaussianSeries) -> GaussianSeries:
    return GaussianSeries(density.value * density.ratio, density.ratio * density.decay, density.decay)


@formula
def first_odds(centre: Lanes, slope: Lanes, grid: Grid) -> OddsSeries:
    """For the score centre + slope × ξ."""
    exponent, rise = -centre - slope * grid.first, -slope * grid.step
    steep = largest(abs(exponent) + grid.nodes * abs(rise)) > MAX_EXPONENT
    return OddsSeries(exp(exponent), exp(rise), exponent, rise, steep)


@formula
def next_odds(odds: OddsSeries) -> OddsSeries:
    exponent = odds.exponent + odds.rise
    return OddsSeries(
        exp(exponent) if odds.steep else odds.value * odds.ratio, odds.ratio, exponent, odds.rise, odds.steep
    )


@formula
def first_shown(z: Lanes, rho: Lanes, rest: Lanes, grid: Grid) -> ShownWeights:
    """It uses ξ² + u² = z² + ((ξ + ρz) / r)²."""
    height, inverse = 0.5 * min(z, 0.0) * min(z, 0.0), 1.0 / rest
    edge = first_gaussian(height - 0.5 * z * z, (grid.first + rho * z) * inverse, grid.step * inverse)
    u, u_step = (z + rho * grid.first) * inverse, rho * grid.step * inverse
    return ShownWeights(first_gaussian(height, grid.first, grid.step), edge, u, u_step)


@formula
def next_shown(shown: ShownWeights) -> ShownWeights:
    return ShownWeights(next_gaussian(shown.prior), next_gaussian(shown.edge), shown.u + shown.u_step, shown.u_step)


@formula
def shown_weights(shown: ShownWeights) -> tuple[Lanes, Lanes]:
    """The node's weight φ(ξ) Φ(u), and r times its derivative in z."""
    edge = shown.edge.value * (1 / ROOT_TWO_PI)
    tail = edge * mills_ratio(abs(shown.u))
    return if_less(shown.u, 0.0, tail, shown.prior.value - tail), edge
