"""
The control variate of a sampled utility: a curve along one axis, whose posterior mean has a closed form.

The curve is in the standard normal ξ = ε·axis. Its terms are ξ and Gaussian bumps in ξ, each less its prior mean.
Unlike a polynomial, bumps stay bounded beyond the samples, where being shown moves the belief about a rare item.
"""

from typing import NamedTuple

import numpy as np
import scipy

from purerec.policy.utilities.scored import hazard
from purerec.runtime.arrays import Floats

AXIS_ROUNDS = 6
CENTRES, WIDTH = np.linspace(-3, 3, 7), 1.0
# For a constant and each term. In effect only the bumps have one, so that a linear function is fitted exactly.
RIDGES = np.array([0.0, 1e-12, *[0.02] * len(CENTRES)])
TERMS = 1 + len(CENTRES)
# A bump times the normal density is its prior mean times another normal density, of mean PULL × centre.
PULL = 1 / (1 + WIDTH**2)
PRIOR_MEANS = np.sqrt(1 - PULL) * np.exp(-0.5 * PULL * CENTRES**2)


class ControlVariate(NamedTuple):
    axis: Floats  # (n, d), of length 1
    coefficients: Floats  # (n, TERMS)
    residuals: Floats  # (n, m) what the curve misses


def fit_control(normals: Floats, values: Floats) -> ControlVariate:
    """For each item's `values` (n, m) at the samples `normals` (m, d)."""
    axis = _rising_axis(normals, values)
    xi = (axis @ normals.T)[..., None]
    bumps = np.exp(-0.5 * ((xi - CENTRES) / WIDTH) ** 2) - PRIOR_MEANS
    basis = np.concatenate([np.ones_like(xi), xi, bumps], axis=-1)
    ridge = np.diag(RIDGES)
    fitted = np.asarray(np.linalg.solve(basis.mT @ basis + ridge, basis.mT @ values[..., None])[..., 0], float)
    return ControlVariate(axis, fitted[:, 1:], values - np.vecdot(basis, fitted[:, None]))


def expect_terms(z: Floats, rho: Floats) -> Floats:
    """(3, n, TERMS): each term's mean given that the item is shown, and its derivatives in z and in ρ."""
    z, rho = z[:, None], rho[:, None]
    rate, spread = hazard(z), np.sqrt(1 - PULL * rho**2)
    line = rho * rate, -rho * rate * (z + rate), rate
    moved = (z + PULL * rho * CENTRES) / spread
    means = PRIOR_MEANS * np.exp(scipy.special.log_ndtr(moved) - scipy.special.log_ndtr(z))
    slopes = means * hazard(moved) / spread
    bumps = means - PRIOR_MEANS, slopes - means * rate, slopes * PULL * (CENTRES + rho * moved / spread)
    return np.concatenate([line, bumps], axis=-1)


def _rising_axis(normals: Floats, values: Floats) -> Floats:
    """Regression takes a function's curve for noise. Scores rearranged into the order of its values have no curve."""
    axis = _steepest(normals, values)
    ranks = np.lexsort((axis @ normals.T, values)).argsort(axis=1)
    for _ in range(AXIS_ROUNDS):
        axis = _steepest(normals, np.take_along_axis(np.sort(axis @ normals.T), ranks, axis=1))
    return axis


def _steepest(normals: Floats, values: Floats) -> Floats:
    slopes = values @ normals
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    return np.where(lengths > 0, slopes / np.where(lengths > 0, lengths, 1.0), np.eye(1, slopes.shape[1]))
