"""From noisy evidence on many coefficients to their posterior ("Shrinkage" in docs/lift.md)."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from purerec.runtime.arrays import Floats, Ints

_KINDS = np.ones((2, 2)), np.diag([1.0, 0.0]), np.diag([0.0, 1.0])
# All the sizes may be this many times those expected. Each multiple is as unlikely as it is large.
_SCALES = np.array([1.0, 10.0, 100.0])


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
        """Of independent parts, each with the names of its coefficients. Those not in `names` are taken to be 0."""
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

    information, kernels = likelihood.information, _kernels(components, len(expected) // 2)
    usual = np.log([size for one in components for size in (one.shared_size, one.separate_size, one.separate_size)])
    score = likelihood.score - information @ expected
    odds_of_expected = likelihood.score @ expected - expected @ information @ expected / 2

    def posterior(log_sizes: Floats) -> tuple[Posterior, Floats]:
        """With the slope of its log odds in `log_sizes`."""
        variances = np.exp(2 * log_sizes)
        (mean, covariance, log_odds), by_prior = _update(np.tensordot(variances, kernels, 1), information, score)
        slope = variances * np.tensordot(kernels, by_prior, 2)
        return Posterior(expected + mean, covariance, float(odds_of_expected + log_odds)), slope

    def loss(log_sizes: Floats) -> tuple[float, Floats]:
        fitted, slope = posterior(log_sizes)
        return np.log(np.cosh(log_sizes - usual)).sum() - fitted.log_odds, np.tanh(log_sizes - usual) - slope

    # Sizes that were fitted to the evidence would flatter it, so the odds are averaged over a few fixed ones.
    odds = [posterior(usual + np.log(scale))[0].log_odds + np.log(1 / scale / np.sum(1 / _SCALES)) for scale in _SCALES]
    start = usual + np.log(_SCALES[np.argmax(odds)])
    best = minimize(loss, start, jac=True, bounds=[(-9, 6)] * len(usual), options={"ftol": 1e-6})
    return posterior(best.x)[0]._replace(log_odds=float(logsumexp(odds)))


def average_over_subsets(likelihood: Likelihood, priors: Floats, chance: float) -> tuple[Floats, Floats]:
    """The posterior mean and covariance, where each of a few `priors` (covariances) is present with this chance.

    So what the evidence does not call for stays at about 0, and what it does call for is hardly shrunk.
    """
    subsets = np.array(list(product((0.0, 1.0), repeat=len(priors))))
    fits = [_update(np.tensordot(subset, priors, 1), *likelihood)[0] for subset in subsets]
    weights = softmax([fit.log_odds for fit in fits] + subsets.sum(axis=1) * np.log(chance / (1 - chance)))
    means = np.array([fit.mean for fit in fits])
    mean = weights @ means
    within = np.tensordot(weights, [fit.covariance for fit in fits], 1)
    return mean, within + (means - mean).T * weights @ (means - mean)


def _update(prior: Floats, information: Floats, score: Floats) -> tuple[Posterior, Floats]:
    """For a prior of mean 0, with twice the slope of the log odds in it. No formula inverts it, as it is singular."""
    system = np.eye(len(score)) + information @ prior
    solved = np.linalg.solve(system, np.column_stack([score, information]))
    pull, precision = solved[:, 0], solved[:, 1:]
    log_odds = (score @ prior @ pull - np.linalg.slogdet(system)[1]) / 2
    return Posterior(prior @ pull, prior - prior @ precision @ prior, log_odds), np.outer(pull, pull) - precision


def _kernels(components: Sequence[Component], width: int) -> Floats:
    kernels = []
    for component in components:
        whole = np.zeros((width, width))
        whole[np.ix_(component.columns, component.columns)] = component.covariance
        kernels += [np.kron(kinds, whole) for kinds in _KINDS]
    return np.array(kernels)
