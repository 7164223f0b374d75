"""Any utility, known only through its values on samples (the paper's equation 13)."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from purerec.policy.checks import as_array
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Sampled:
    """
    The utility value × function(x), for any function. Its posterior is estimated from samples.

        Sampled(lambda x: np.tanh(x).mean(axis=1), value=[9.99, 4.50, 20.00])

    function: From samples (rows, d) to utilities (rows,). The rows are those of all n items, item by item and
        equally many for each. It needs no gradient.
    value: One number or (n,), such as the items' prices. By default 1.
    samples: For each item. By default 128, or 4d if that is more.
    estimator: "controlled" draws once. The paper's "plain" one draws anew at each ADMM iteration.
    seed: The same seed gives the same estimates.
    """

    function: Callable[[Floats], ArrayLike]
    value: ArrayLike | None = None
    samples: int | None = None
    estimator: Literal["controlled", "plain"] = "controlled"
    seed: int = 0

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"Sampled needs a function from samples (rows, d) to (rows,), not {self.function!r}.")
        if self.estimator not in ("controlled", "plain"):
            raise InputError(f'estimator must be "controlled" or "plain", not {self.estimator!r}.')
        if self.samples is not None and not (isinstance(self.samples, Integral) and self.samples >= 1):
            raise InputError(f"samples must be a whole number of at least 1, not {self.samples!r}.")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"seed must be a whole number of at least 0, not {self.seed!r}.")

    def respond(self, samples: Floats) -> Floats:
        """The function's checked values (n, m) on samples (n, m, d)."""
        items, count, size = samples.shape
        rows = items * count
        values = as_array("What the utility function returns", self.function(samples.reshape(rows, size)))
        if values.shape not in ((rows,), (rows, 1)):
            raise InputError(
                f"The utility function must return one number for each sample: given shape {(rows, size)}, "
                f"it returned shape {values.shape} in place of ({rows},)."
            )
        faults = np.flatnonzero(~np.isfinite(values))
        if faults.size:
            raise InputError(
                f"The utility function returned NaN or infinity on {faults.size} of {rows} samples, first for item "
                f"{faults[0] // count}. It must be finite wherever an item's Gaussian reaches."
            )
        return values.reshape(items, count)
