"""The factor by which display multiplies purchases, net of what is true of a product in one week or in one store."""

import math
from typing import NamedTuple

import numpy as np

from purerec.runtime.arrays import Flags, Floats, Ints

_MAX_ROUNDS, _TOLERANCE = 60, 1e-4


class Cells(NamedTuple):
    """(cells,) One product in one store and week, for some of the households that came."""

    bought: Floats
    usual: Floats  # what those households were expected to buy, up to a factor
    displayed: Flags
    product_week: Ints
    product_store: Ints
    cluster: Ints  # errors may be correlated within a cluster


class LogFactor(NamedTuple):
    value: float
    errors: Floats  # (clusters,) each one's part in the error, so that factors can be combined and compared


def log_factor(cells: Cells, clusters: int) -> LogFactor:
    """A Poisson regression with an effect for each `product_week` and `product_store`. NaN if display never varies."""
    groups = [np.unique_inverse(codes).inverse_indices for codes in (cells.product_week, cells.product_store)]
    expected, contrast, value = cells.usual.astype(np.float64), cells.displayed.astype(np.float64), 0.0

    def group_ratio(group: Ints, amounts: Floats) -> Floats:
        return (np.bincount(group, amounts) / np.maximum(np.bincount(group, expected), 1e-300))[group]

    # Each round rescales the two sets of effects, takes them out of the display, and makes one Newton step.
    for done in range(_MAX_ROUNDS):
        for group in groups:
            expected *= group_ratio(group, cells.bought)
        for group in groups:
            contrast -= group_ratio(group, expected * contrast)
        if (information := expected @ contrast**2) < 1e-6:
            return LogFactor(math.nan, np.full(clusters, math.nan))
        step = float(np.clip(contrast @ (cells.bought - expected) / information, -1, 1))
        expected, value = expected * np.exp(step * contrast), value + step
        if done > 4 and abs(step) < _TOLERANCE:
            break
    return LogFactor(value, np.bincount(cells.cluster, contrast * (cells.bought - expected), clusters) / information)
