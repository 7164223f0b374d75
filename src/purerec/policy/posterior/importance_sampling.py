"""
Estimating posterior utilities by importance sampling ("Sampled utilities" in docs/method.md).

A sample is x = μ + Rε, where RRᵀ = Σ, and its weight is Φ(a v·x + b). Only the weights depend on the policy.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from purerec.policy.checks import ONE, as_vector
from purerec.policy.kernels.algebra import Rows
from purerec.policy.kernels.objective import UserGaussians, evaluate, mean_probit
from purerec.policy.posterior.control_variate import TERMS, expect_terms, fit_control
from purerec.policy.utilities.sampled import Sampled
from purerec.runtime.arrays import Floats, Ints


class _Samples(NamedTuple):
    """Item i's utility at its sample j is baseᵢ + residualsᵢⱼ + coefficientsᵢ·terms(ξᵢⱼ): see `control_variate`."""

    noise: Floats  # (groups, m, d) Rε
    group: Ints  # (n,) the noise that each item uses
    base: Floats  # (n,)
    residuals: Floats  # (n, m)
    coefficients: Floats  # (n, TERMS)
    direction: Floats  # (n, d) the covariance of x with the standard normal ξ


class SampledPosterior:
    """That of a `Sampled` utility. The same seed and iteration give the same samples."""

    def __init__(self, gaussians: UserGaussians, utility: Sampled, iteration: int = 0) -> None:
        self.gaussians, self.utility, self.iteration = gaussians, utility, iteration
        used, self.cell = np.unique(gaussians.cells, return_inverse=True)
        self.means, self.covariances = gaussians.means.astype(float), gaussians.covariances[used].astype(float)
        self.value = np.broadcast_to(as_vector("value", utility.value, ONE), self.cell.shape)
        self.v = self.means[0]

    def prior(self) -> Floats:
        return self.value * self._samples.base

    def assess(self, policy: Floats) -> tuple[Floats, Floats]:
        """U, and the gradient of Σ πᵢ Uᵢ."""
        return self.assess_rows(np.arange(policy.size, dtype=np.uint32), policy)

    def redrawn(self, iteration: int) -> "SampledPosterior":
        return SampledPosterior(self.gaussians, self.utility, iteration) if self.utility.estimator == "plain" else self

    def assess_rows(self, rows: Rows, policy: Floats) -> tuple[Floats, Floats]:
        """`assess` for a policy that is 0 outside `rows`."""
        self.v = v = policy @ self.means[rows]
        shares = self.gaussians.influence * self.value[rows]
        sampled, sampled_pull = self._sampled_shift(rows, v, policy * shares)
        known, known_pull = self._control_shift(rows, v, policy * shares)
        utility = self.prior()[rows] + shares * (sampled + known)
        return utility, utility + self.means[rows] @ (sampled_pull + known_pull)

    def _sampled_shift(self, rows: Rows, v: Floats, shares: Floats) -> tuple[Floats, Floats]:
        """The residuals' weighted mean, and the gradient in v of shares·that."""
        samples, a, means = self._samples, self.gaussians.a, self.means[rows]
        groups, group = np.unique(samples.group[rows], return_inverse=True)
        noise = samples.noise if groups.size == len(samples.noise) else samples.noise[groups]
        probits = a * ((means @ v)[:, None] + (noise @ v)[group]) + self.gaussians.b
        log_weights = scipy.special.log_ndtr(probits)
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        shift = np.vecdot(weights, samples.residuals[rows])
        shown = shares != 0.0
        rates = np.exp(-0.5 * probits[shown] ** 2 - log_weights[shown]) / np.sqrt(2 * np.pi)
        pulls = (
            (a * shares[shown, None]) * weights[shown] * rates * (samples.residuals[rows[shown]] - shift[shown, None])
        )
        return shift, pulls.sum(axis=1) @ means[shown] + np.tensordot(pulls, noise[group[shown]])

    def _control_shift(self, rows: Rows, v: Floats, shares: Floats) -> tuple[Floats, Floats]:
        """Likewise for the control, exactly. ξ's correlation with being shown is ρ = a v·direction / s."""
        samples, a, means = self._samples, self.gaussians.a, self.means[rows]
        sigma_v, direction = (self.covariances @ v)[self.cell[rows]], samples.direction[rows]
        s = np.sqrt(1 + a * a * (sigma_v @ v).clip(0))
        z, rho = (a * (means @ v) + self.gaussians.b) / s, a * (direction @ v) / s
        shift, by_z, by_rho = np.vecdot(expect_terms(z, rho), samples.coefficients[rows])
        by_z, by_rho = shares * a / s * by_z, shares * a / s * by_rho
        return shift, by_z @ means + by_rho @ direction - (a / s * (by_z * z + by_rho * rho)) @ sigma_v

    @cached_property
    def _samples(self) -> _Samples:
        roots, (items, size) = covariance_roots(self.covariances), self.means.shape
        count = self.utility.samples or max(128, 4 * size)
        if self.utility.estimator == "plain":
            # Each item flips the axes of the same normals at random: far cheaper than its own, and as good.
            random = np.random.default_rng([self.utility.seed, self.iteration])
            normals, group = random.standard_normal((count, size)), np.arange(items)
            noise = normals @ (roots[self.cell] * random.choice([-1.0, 1.0], (items, 1, size))).mT
        else:
            normals, group = balanced_normals(count, size, self.utility.seed), self.cell
            noise = normals @ roots.mT
        values = self.utility.respond(self.means[:, None] + noise[group])
        base = values.mean(axis=1)
        residuals = values - base[:, None]
        if self.utility.estimator == "plain" or count < max(2 * size, 16):
            return _Samples(noise, group, base, residuals, np.zeros((items, TERMS)), np.zeros((items, size)))
        axis, coefficients, residuals = fit_control(normals, residuals)
        return _Samples(noise, group, base, residuals, coefficients, np.vecdot(roots[self.cell], axis[:, None]))


@evaluate.register
def _evaluate(posterior: SampledPosterior, rows: Rows, policy: Floats, gradient: Floats) -> tuple[float, float]:
    utility, slope = posterior.assess_rows(rows, policy)
    gradient[:] = slope
    return float(policy @ utility), float(policy @ np.abs(utility))


@mean_probit.register
def _mean_probit(posterior: SampledPosterior) -> float:
    return posterior.gaussians.a * (posterior.v @ posterior.v) + posterior.gaussians.b


def covariance_roots(covariances: Floats) -> Floats:
    """For each Σ, an R with RRᵀ = Σ that does not depend on the others."""
    try:
        return np.asarray(np.linalg.cholesky(covariances), float)
    except np.linalg.LinAlgError:  # some are singular
        if len(covariances) > 1:
            return np.concatenate([covariance_roots(half) for half in np.array_split(covariances, 2)])
        variances, axes = np.linalg.eigh(covariances)
        return axes * np.sqrt(variances.clip(0))[:, None]


@lru_cache(maxsize=4)
def balanced_normals(count: int, size: int, seed: int) -> Floats:
    """(count, size) scrambled Sobol normals in opposite pairs. If there are enough, their covariance is I."""
    pairs = count // 2
    points = scipy.stats.qmc.Sobol(size, rng=seed).random_base2(max(pairs - 1, 0).bit_length())[:pairs]
    half = scipy.special.ndtri(points + 2.0**-31)
    if pairs >= size:
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = np.sqrt(count / 2) * left @ right
    return np.concatenate([half, -half, np.zeros((count % 2, size))])
