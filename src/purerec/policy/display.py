"""How a user believes that items come to be shown."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from purerec.policy.checks import as_array, as_number, require_finite
from purerec.runtime.errors import InputError

_RARELY, _OFTEN = NormalDist().inv_cdf(0.001), NormalDist().inv_cdf(0.1)


@dataclass(frozen=True)
class Display:
    """
    An item x is shown with probability Φ(a v·x + b), where v is the mean of what the policy shows and a ≥ 0.

        Display(a=1.2, b=-2.0), or Display.from_similarities(means @ v)
    """

    a: float
    b: float

    def __post_init__(self) -> None:
        vars(self).update(a=as_number("Display's a", self.a, 0.0), b=as_number("Display's b", self.b))

    @classmethod
    def from_similarities(cls, similarities: ArrayLike) -> Self:
        """
        The paper's rule: the 2.5% and 97.5% quantiles of v·μ are shown with probability 0.001 and 0.1.

        Where those quantiles are equal, being shown says nothing about an item, and a is 0.
        """
        values = as_array("similarities", similarities)
        require_finite("similarities", values)
        if values.size == 0:
            raise InputError("similarities is empty. Pass v·μ for some users' candidates.")
        low, high = np.quantile(values, [0.025, 0.975])
        if high - low <= 1e-6 * max(abs(low), abs(high)):  # float32's rounding is no spread
            return cls(0.0, (_RARELY + _OFTEN) / 2)
        a = (_OFTEN - _RARELY) / (high - low)
        return cls(a, _RARELY - a * low)
