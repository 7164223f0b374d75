"""What the built-in utilities share: each is value × f(y), for one or two scores yₛ = wₛ·x + offsetₛ."""

import numpy as np
import scipy

from purerec.policy.kernels.table import Weights
from purerec.runtime.arrays import Floats


class Scored:
    """A new utility subclasses this, and `implements` `kernels.table.integrate` for its own tuple of weights."""

    vectors: tuple[Floats, ...]  # each stage's w (d,)
    weights: Weights  # the same, as (1, d) arrays
    offsets: tuple[Floats, ...]  # for each stage, (1,) or (n,)
    scale: Floats  # (1,) or (n,): the value


def hazard(z: Floats) -> Floats:
    """λ(z) = φ(z) / Φ(z), which holds in the far tails."""
    return np.sqrt(2 / np.pi) / scipy.special.erfcx(-z / np.sqrt(2))
