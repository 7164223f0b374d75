"""The posterior utility and its gradient in plain NumPy. The kernels are tested against it."""

import numpy as np

from purerec.policy.problem import Problem
from purerec.policy.utilities.scored import Scored, ScoreMoments
from purerec.runtime.arrays import Floats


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

    prior = utility.expect(ScoreMoments(centre, w @ sigma_w, np.zeros_like(z), np.zeros_like(kappa))).mean
    posterior, by_z, by_kappa = utility.expect(ScoreMoments(centre, w @ sigma_w, z, kappa))
    blended = utility.scale * (prior + problem.influence * (posterior - prior))

    # The policy reaches U only through v.
    log_s_slope = a**2 * sigma_v / s[:, None] ** 2
    z_slope = a * means / s[:, None] - z[:, None] * log_s_slope
    kappa_slope = a * sigma_w / s[:, None, None] - log_s_slope[:, :, None] * kappa[:, None, :]
    posterior_slope = by_z[:, None] * z_slope + np.einsum("nds,ns->nd", kappa_slope, by_kappa)
    g = (problem.influence * utility.scale * policy) @ posterior_slope
    return blended, blended + means @ g
