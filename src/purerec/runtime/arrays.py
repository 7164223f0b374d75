"""Names for the array types that cross package borders, and a lookup that NumPy lacks."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Ints32 = NDArray[np.int32]
Flags = NDArray[np.bool_]


def positions_in(distinct: np.ndarray, wanted: np.ndarray) -> Ints:
    """Return the index in `distinct`, which need not be sorted, of each of `wanted`. All must be present."""
    order = distinct.argsort()
    return order[distinct.searchsorted(wanted, sorter=order)]
