"""From noisy evidence on many coefficients to their posterior ("Shrinkage" in docs/lift.md).

Each term of θ is a Gaussian process with three sizes: a part that new items and the user's own share, and one for each
alone. The sizes are those that explain the evidence best, so a term that the log does not support stays near zero.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from purerec.recommender.lift.basis import SPACING, Basis
from purerec.runtime.arrays import Floats

# What is expected of each term's standard deviation before any evidence. The prior on it is half-Cauchy.
_SHARED_LEVEL, _OWN_LEVEL, _TERM, _RARITY = 0.6, 0.25, 0.06, 0.03
_REACH = {"chance": 4.0, "price": 1.5, "familiarity": 4.0, "slot": 3.0}  # over which a line forgets its value
_KINDS = np.ones((2, 2)), np.diag([1.0, 0.0]), np.diag([0.0, 1.0])


class Posterior(NamedTuple):
    mean: Floats
    covariance: Floats
    log_odds: float  # of the evidence under the prior, against no lift at all


def shrink(basis: Basis, information: Floats, score: Floats) -> Posterior:
    """The log likelihood of the coefficients c is taken to be score·c − ½ c·information·c."""
    from scipy.optimize import minimize

    kernels, expected = _components(basis)

    def posterior(log_sizes: Floats) -> tuple[Posterior, Floats]:
        """With the slope of its log odds in `log_sizes`. No formula inverts the prior, which is singular."""
        variances = np.exp(2 * log_sizes)
        prior = np.tensordot(variances, kernels, 1)
        system = np.eye(len(score)) + information @ prior
        solved = np.linalg.solve(system, np.column_stack([score, information]))
        pull, precision = solved[:, 0], solved[:, 1:]
        log_odds = (score @ prior @ pull - np.linalg.slogdet(system)[1]) / 2
        slope = variances * np.tensordot(kernels, np.outer(pull, pull) - precision, 2)
        return Posterior(prior @ pull, prior - prior @ precision @ prior, float(log_odds)), slope

    def loss(log_sizes: Floats) -> tuple[float, Floats]:
        fitted, slope = posterior(log_sizes)
        surprise = log_sizes - np.log(expected)
        return np.log(np.cosh(surprise)).sum() - fitted.log_odds, np.tanh(surprise) - slope

    best = minimize(loss, np.log(expected), jac=True, bounds=[(-9, 4)] * len(expected), options={"ftol": 1e-6})
    # Sizes that were fitted to the evidence would flatter it, so the odds are those of the expected sizes.
    return posterior(best.x)[0]._replace(log_odds=posterior(np.log(expected))[0].log_odds)


def _components(basis: Basis) -> tuple[Floats, Floats]:
    """The prior's covariances at size 1, and each one's expected size."""
    blocks: list[tuple[str, Floats, float]] = [("category", np.eye(len(basis.categories)), _TERM)]
    for term, reach in _REACH.items():
        places = np.array(basis.knots[term]) * SPACING[term]
        kernel = np.exp(-np.abs(places[:, None] - places) / reach)
        blocks.append((term, kernel, _TERM))
        if term == "chance":  # Where display adds a fixed amount, θ grows without limit as the chance falls.
            growth = np.minimum(0.05 / expit(places), 300)
            blocks.append((term, kernel * np.outer(growth, growth) ** 0.75, _RARITY))
            blocks.append((term, np.outer(growth, growth), _RARITY))
    kernels, expected = [], []
    for term, block, size in [("level", np.ones((1, 1)), _OWN_LEVEL), *blocks]:
        whole = np.zeros((len(basis.names),) * 2)
        whole[np.ix_(basis.columns[term], basis.columns[term])] = block
        kernels += [np.kron(kinds, whole) for kinds in _KINDS]
        expected += [_SHARED_LEVEL if term == "level" else size, size, size]
    return np.array(kernels), np.array(expected)
