"""The systematic draw in plain NumPy: what the kernels compute where there is at most one partition."""

import numpy as np

from purerec.runtime.arrays import Floats, Ints


def systematic_slate(propensity: Floats, utility: Floats, group: Ints, uniform: float) -> Ints:
    """The rows of one user's slate, slot by slot. Each `group` lies in one run, by falling utility."""
    order = np.lexsort((-utility, group))
    ends = np.cumsum(propensity[order])
    picked = np.sort(order[np.searchsorted(ends, uniform + np.arange(round(ends[-1])), side="right")])
    return picked[np.argsort(-utility[picked], kind="stable")]


def slot_propensities(propensity: Floats, utility: Floats, group: Ints) -> Floats:
    """(n, size): the slate changes only where the uniform passes the fractional part of an item's end."""
    ends = np.cumsum(propensity[np.lexsort((-utility, group))])
    edges = np.unique(np.concatenate([[0.0, 1.0], ends % 1]))
    table = np.zeros((propensity.size, round(ends[-1])))
    for uniform, weight in zip(edges[:-1], np.diff(edges), strict=True):
        slate = systematic_slate(propensity, utility, group, uniform)
        table[slate, np.arange(slate.size)] += weight
    return table
