"""From noisy evidence on many coefficients to their posterior ("Shrinkage" in docs/method.md)."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from purerec.runtime.arrays import Floats, Ints

_KINDS = np.ones((2, 2)), np.diag([1.0, 0.0]), np.diag([0.0, 1.0])
# As likely as not, the coefficients are about as expected, and all the sizes are this share of the usual ones.
_NARROW = 0.2
# Otherwise the sizes may also be many times the usual ones. Each multiple is as unlikely as it is large.
_SCALES = 10.0 ** np.arange(5)


class Likelihood(NamedTuple):
    """The log likelihood of the coefficients c is score·c − ½ c·information·c."""

    information: Floats
    score: Floats

    @classmethod
    def of_moments(cls, slopes: Floats, moments: Floats, covariance: Floats) -> "Likelihood":
        """Where moments − slopes @ coefficients has mean 0 and this covariance."""
        scale = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), np.inf))
        inverse = np.linalg.pinv(covariance / scale / scale[:, None], 1e-8, hermitian=True) / scale / scale[:, None]
        return cls(slopes.T @ inverse @ slopes, slopes.T @ inverse @ moments)

    @classmethod
    def total(cls, parts: Iterable[tuple[Sequence[object], "Likelihood"]], names: Sequence[object]) -> "Likelihood":
        """Add up independent parts, each with the names of its coefficients. Those not in `names` are taken to be 0."""
        information, score = np.zeros((2 * len(names),) * 2), np.zeros(2 * len(names))
        for own, part in parts:
            source, target = shared_columns(own, names)
            information[np.ix_(target, target)] += part.information[np.ix_(source, source)]
            score[target] += part.score[source]
        return cls(information, score)


def shared_columns(names: Sequence[object], others: Sequence[object]) -> tuple[Ints, Ints]:
    """Where the coefficients that both lists name lie in each, for own items and then for new ones."""
    place = {name: column for column, name in enumerate(others)}
    here = np.array([column for column, name in enumerate(names) if name in place], np.int64)
    there = np.array([place[name] for name in names if name in place], np.int64)
    return np.append(here, here + len(names)), np.append(there, there + len(others))


class Component(NamedTuple):
    """One term's covariance at size 1, and the sizes expected of it. The prior on each size is half-Cauchy."""

    columns: Ints
    covariance: Floats
    shared_size: float
    separate_size: float


class Gaussian(NamedTuple):
    mean: Floats
    covariance: Floats


class Posterior(NamedTuple):
    mean: Floats
    covariance: Floats
    log_odds: float  # of the evidence under the prior, against all coefficients being 0


def shrink(likelihood: Likelihood, expected: Floats, components: Sequence[Component]) -> Posterior:
    """`expected` is the prior mean of the coefficients.

    Each term is a Gaussian process with three sizes: a part that new items and the user's own share, and one for each
    alone. The sizes are those that explain the evidence best, so a term without support stays as expected.
    """
    from scipy.optimize import minimize

    kernels = _kernels(components, len(expected) // 2)
    usual = np.log([size for one in components for size in (one.shared_size, one.separate_size, one.separate_size)])

    def posterior(log_sizes: Floats) -> tuple[Posterior, Floats]:
        """Return the posterior, and the gradient of its log odds in `log_sizes`."""
        variances = np.exp(2 * log_sizes)
        fitted, by_prior = _update(Gaussian(expected, np.tensordot(variances, kernels, 1)), likelihood)
        return fitted, variances * np.tensordot(kernels, by_prior, 2)

    def loss(log_sizes: Floats) -> tuple[float, Floats]:
        fitted, slope = posterior(log_sizes)
        return np.log(np.cosh(log_sizes - usual)).sum() - fitted.log_odds, np.tanh(log_sizes - usual) - slope

    # Fitted sizes would overstate the evidence, so the odds are averaged over a few fixed ones.
    odds = [posterior(usual + np.log(scale))[0].log_odds + np.log(1 / scale / np.sum(1 / _SCALES)) for scale in _SCALES]
    start = usual + np.log(_SCALES[np.argmax(odds)])
    best = minimize(loss, start, jac=True, bounds=[(-9, 9)] * len(usual), options={"ftol": 1e-6})
    fits = posterior(usual + np.log(_NARROW))[0], posterior(best.x)[0]._replace(log_odds=float(logsumexp(odds)))
    both = np.array([fit.log_odds for fit in fits])
    return Posterior(*_mixture(fits, softmax(both)), float(logsumexp(both) - np.log(2)))


def average_over_subsets(likelihood: Likelihood, priors: Sequence[Gaussian], chance: float) -> Gaussian:
    """The posterior of a sum of a few independent parts, each of which is present with this chance.

    So what the evidence does not call for stays at about 0, and what it does call for is hardly shrunk.
    """
    subsets = np.array(list(product((0.0, 1.0), repeat=len(priors))))
    parts = [np.array(column) for column in zip(*priors, strict=True)]
    fits = [_update(Gaussian(*(np.tensordot(subset, one, 1) for one in parts)), likelihood)[0] for subset in subsets]
    log_odds = [fit.log_odds for fit in fits] + subsets.sum(axis=1) * np.log(chance / (1 - chance))
    return _mixture(fits, softmax(log_odds))


def _mixture(fits: Sequence[Posterior], weights: Floats) -> Gaussian:
    means = np.array([fit.mean for fit in fits])
    mean = weights @ means
    within = sum(weight * fit.covariance for weight, fit in zip(weights, fits, strict=True))
    return Gaussian(mean, within + (means - mean).T * weights @ (means - mean))


def _update(prior: Gaussian, likelihood: Likelihood) -> tuple[Posterior, Floats]:
    """Return the posterior, and twice the gradient of the log odds in the prior's covariance, which may be singular."""
    (mean, covariance), information = prior, likelihood.information
    score, system = likelihood.score - information @ mean, np.eye(len(mean)) + information @ covariance
    solved = np.linalg.solve(system, np.column_stack([score, information]))
    weighted_score, precision = solved[:, 0], solved[:, 1:]
    log_odds = (
        (likelihood.score + score) @ mean + score @ covariance @ weighted_score - np.linalg.slogdet(system)[1]
    ) / 2
    posterior = Posterior(
        mean + covariance @ weighted_score, covariance - covariance @ precision @ covariance, float(log_odds)
    )
    return posterior, np.outer(weighted_score, weighted_score) - precision


def _kernels(components: Sequence[Component], width: int) -> Floats:
    kernels = []
    for component in components:
        whole = np.zeros((width, width))
        whole[np.ix_(component.columns, component.columns)] = component.covariance
        kernels += [np.kron(kinds, whole) for kinds in _KINDS]
    return np.array(kernels)
