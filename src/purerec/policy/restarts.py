"""The default solver."""

from typing import Any

from purerec.policy.ascent import Outcome, ascend
from purerec.policy.kernels.inner import inner
from purerec.policy.limits import Limits
from purerec.runtime.arrays import Floats


@inner
def search(model: Any, eta: float, limits: Limits, policy: Floats) -> Outcome:
    return ascend(model, eta, limits, policy)
