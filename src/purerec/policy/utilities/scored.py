"""What the built-in utilities share: each is value × f(y), for one or two scores yₛ = wₛ·x + offsetₛ."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from purerec.policy.kernels.table import Weights
from purerec.runtime.arrays import Floats


class ScoreMoments(NamedTuple):
    """n items' scores, and how they bear on being shown: see `kernels.table`."""

    centre: Floats  # (n, stages)
    covariance: Floats  # (n, stages, stages)
    z: Floats  # (n,)
    kappa: Floats  # (n, stages)


class Expectation(NamedTuple):
    mean: Floats  # (n,) E[f(y) | shown]
    by_z: Floats  # (n,)
    by_kappa: Floats  # (n, stages)


class Scored:
    """A new utility subclasses this, and `implements` `kernels.table.integrate` for its own tuple of weights."""

    vectors: tuple[Floats, ...]  # each stage's w (d,)
    weights: Weights  # the same, as (1, d) arrays
    offsets: tuple[Floats, ...]  # for each stage, (1,) or (n,)
    scale: Floats  # (1,) or (n,): the value

    def expect(self, scores: ScoreMoments) -> Expectation:
        """The NumPy reference for this utility's kernel."""
        raise NotImplementedError


def hazard(z: Floats) -> Floats:
    """λ(z) = φ(z) / Φ(z), which holds in the far tails."""
    return np.sqrt(2 / np.pi) / scipy.special.erfcx(-z / np.sqrt(2))


def expect_numerically(response: Callable[[Floats], tuple[Floats, Floats]], scores: ScoreMoments) -> Expectation:
    """
    For any smooth `response`, which maps scores (..., stages) to f (...) and ∇f (..., stages).

    Given T the scores are Gaussian, with mean centre + κT and covariance `covariance` - κκᵀ, and the item is shown
    where T > -z. Moving z or κ changes the mean only through the edge T = -z (for κ, by Price's theorem).
    """
    centre, covariance, z, kappa = scores
    variances, axes = np.linalg.eigh(covariance - kappa[:, :, None] * kappa[:, None, :])
    nodes = np.linspace(-8, 8, 81)
    picks = np.indices([nodes.size] * kappa.shape[1]).reshape(kappa.shape[1], -1).T
    noise = np.einsum("nij,nj,kj->nki", axes, np.sqrt(variances.clip(0)), nodes[picks])
    noise_weights = scipy.special.softmax(-(nodes**2) / 2)[picks].prod(axis=1)

    def given(t: Floats) -> tuple[Floats, Floats]:
        values, slopes = response((centre + kappa * t[:, None])[:, None] + noise)
        return values @ noise_weights, noise_weights @ slopes

    low, high = np.maximum(-z, -8.0), np.hypot(np.minimum(z, 0.0), 8.0)
    nodes, node_weights = np.polynomial.legendre.leggauss(64)
    ts = low + (high - low) * (nodes[:, None] + 1) / 2
    t_weights = scipy.special.softmax(np.log(node_weights)[:, None] - ts**2 / 2, axis=0)
    mean = (t_weights * np.array([given(t)[0] for t in ts])).sum(axis=0)
    edge, edge_slopes = given(-z)
    return Expectation(mean, hazard(z) * (edge - mean), hazard(z)[:, None] * edge_slopes)
