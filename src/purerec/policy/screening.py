"""One quick pass over a problem's numbers. Only where it has a doubt do `checks` look for the fault."""

import numpy as np

from purerec.policy.kernels.algebra import Matrix
from purerec.policy.kernels.definite import surely_definite
from purerec.policy.kernels.layout import GROUP
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.compiled import kernel, leaf


@leaf
def _all_finite(values: Matrix) -> bool:
    finite, infinity = True, values.dtype.type(np.inf)
    for place in range(values.size):
        finite &= abs(values[place]) < infinity
    return finite


@kernel
def surely_valid(means: Matrix, covariances: Matrix, cells: Ints, numbers: tuple[Floats, ...]) -> bool:
    """Whether the means and `numbers` are finite, and each cell indexes a symmetric positive semi-definite matrix."""
    seen, chosen, count = np.zeros(len(covariances), np.bool_), np.empty(cells.size + GROUP, np.int64), 0
    for cell in cells:
        if not 0 <= cell < seen.size:
            return False
        chosen[count] = cell
        count += not seen[cell]
        seen[cell] = True
    for spare in range(count, count + GROUP):
        chosen[spare] = cells[0]
    for values in numbers:
        if not _all_finite(values):
            return False
    return _all_finite(means.reshape(-1)) and surely_definite(covariances, chosen, count)
