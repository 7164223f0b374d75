"""
The trapezoid rule for a standard normal ξ given that ρξ + rN > -z, where N is another and ρ² + r² = 1.

On smooth integrands the rule's error falls exponentially with the step, as Gauss-Hermite's does, but the step can be
fitted to each item: to the sharpness of both the display probability and the sigmoid. The error is near 1e-8.
"""

from typing import NamedTuple

from purerec.policy.kernels.inner import formula
from purerec.policy.kernels.lanes import Lanes, if_less, largest, sqrt
from purerec.policy.kernels.special import ROOT_TWO_PI, exp, mills_ratio

_MOST_NODES = 2048


class Grid(NamedTuple):
    first: Lanes
    step: Lanes
    nodes: int


@formula
def reach_for(slope: Lanes) -> Lanes:
    """How many deviations to cover. A rare response draws its mean from further out, the steeper its sigmoid."""
    return min(5.7 + 0.6 * abs(slope), 9.0)


@formula
def spaced(low: Lanes, high: Lanes, precision: Lanes, slope: Lanes) -> Grid:
    """Nodes fine enough for a bell of this precision times a sigmoid of this slope."""
    steps = int(largest(min((high - low) * sqrt(0.9 * precision + 0.8 * slope * slope), _MOST_NODES))) + 1
    return Grid(low, (high - low) / steps, steps + 1)


@formula
def shown_grid(z: Lanes, rho: Lanes, rest: Lanes, slope: Lanes) -> Grid:
    """Nodes over the part of a disc in (ξ, N) where the item is shown. `rest` is r, and ρ ≥ 0."""
    reach, depth = reach_for(slope), min(z, 0.0)
    radius = sqrt(depth * depth + reach * reach)
    half_chord = rest * sqrt(max(radius * radius - z * z, 0.0))
    low = if_less(rho * radius, z, -radius, -rho * z - half_chord)
    high = if_less(rho * radius, -z, -rho * z + half_chord, radius)
    return spaced(low, high, 1.0 / (rest * rest), slope)


@formula
def shown_weights(xi: Lanes, z: Lanes, rho: Lanes, inverse_rest: Lanes) -> tuple[Lanes, Lanes]:
    """The node's weight φ(ξ) Φ((z + ρξ) / r) and its derivative in z, both scaled so as to hold in the far tail."""
    depth, u = min(z, 0.0), (z + rho * xi) * inverse_rest
    exponent = 0.5 * (depth * depth - xi * xi)
    edge = exp(exponent - 0.5 * u * u) * (1 / ROOT_TWO_PI)
    tail = edge * mills_ratio(abs(u))
    return if_less(u, 0.0, tail, exp(exponent) - tail), edge * inverse_rest
