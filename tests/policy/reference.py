"""The posterior utility and its gradient in plain NumPy. The kernels are tested against it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from purerec.policy import Linear, Problem, hazard
from purerec.policy.utilities.scored import Scored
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


def product_of_sigmoids(scores: Floats) -> tuple[Floats, Floats]:
    """Over the last axis, with its gradient."""
    product = scipy.special.expit(scores).prod(axis=-1)
    return product, product[..., None] * scipy.special.expit(-scores)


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


def expect(utility: Scored, scores: ScoreMoments) -> Expectation:
    if not isinstance(utility, Linear):
        return expect_numerically(product_of_sigmoids, scores)
    rate, kappa = hazard(scores.z), scores.kappa[:, 0]
    return Expectation(scores.centre[:, 0] + kappa * rate, -kappa * rate * (scores.z + rate), rate[:, None])


def utility_and_gradient(problem: Problem, policy: Floats) -> tuple[Floats, Floats]:
    """U (n,) and the gradient (n,) of Σ πᵢ Uᵢ, for a built-in utility ("Solving" in docs/method.md)."""
    utility, a, b = problem.utility, problem.display.a, problem.display.b
    assert isinstance(utility, Scored)
    means, covariances = problem.means.astype(float), problem.covariances[problem.cells].astype(float)
    w = np.stack(utility.vectors)  # (stages, d)
    centre = means @ w.T + np.column_stack([np.broadcast_to(offset, policy.shape) for offset in utility.offsets])

    v = policy @ means
    sigma_v, sigma_w = covariances @ v, covariances @ w.T
    s = np.sqrt(1 + a**2 * sigma_v @ v)
    z = (a * means @ v + b) / s
    kappa = a * (v @ sigma_w) / s[:, None]

    prior = expect(utility, ScoreMoments(centre, w @ sigma_w, np.zeros_like(z), np.zeros_like(kappa))).mean
    posterior, by_z, by_kappa = expect(utility, ScoreMoments(centre, w @ sigma_w, z, kappa))
    blended = utility.scale * (prior + problem.influence * (posterior - prior))

    # The policy reaches U only through v.
    log_s_slope = a**2 * sigma_v / s[:, None] ** 2
    z_slope = a * means / s[:, None] - z[:, None] * log_s_slope
    kappa_slope = a * sigma_w / s[:, None, None] - log_s_slope[:, :, None] * kappa[:, None, :]
    posterior_slope = by_z[:, None] * z_slope + np.einsum("nds,ns->nd", kappa_slope, by_kappa)
    g = (problem.influence * utility.scale * policy) @ posterior_slope
    return blended, blended + means @ g
