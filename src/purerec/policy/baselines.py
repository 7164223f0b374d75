"""The policies that the paper compares with (its section 4.3)."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from purerec.policy.checks import as_array, as_policy, require_finite
from purerec.runtime.arrays import Floats


def random_policy(count: int) -> Floats:
    """The uniform policy (count,): `random_policy(4)` is [0.25, 0.25, 0.25, 0.25]."""
    return np.full(count, 1 / count)


def softmax_policy(prior: ArrayLike, like: ArrayLike) -> Floats:
    """
    The policy (n,) softmax(prior / τ), which is equation 24. Where ties keep τ from its aim, the best share equally.

        softmax_policy(problem.prior_utility(), like=solve(problem).policy)

    prior: (n,) the prior utilities.
    like: (n,) a policy. τ is chosen to match its spread Σ (πᵢ - 1/n)², so that both pay the same η term.
    """
    utility = as_array("prior", prior)
    require_finite("prior", utility)
    target = np.square(as_policy(like, utility.size)).sum()
    gaps = (utility - utility.max()) / (np.ptp(utility) or 1.0)

    def policy(log_sharpness: float) -> Floats:
        weights = np.exp(gaps * np.exp(log_sharpness))
        return weights / weights.sum()

    def excess(log_sharpness: float) -> float:
        return np.square(policy(log_sharpness)).sum() - target

    flattest, sharpest = -30.0, 40.0
    if excess(flattest) >= 0 or excess(sharpest) <= 0:
        return policy(flattest if excess(flattest) >= 0 else sharpest)
    return policy(scipy.optimize.brentq(excess, flattest, sharpest))
