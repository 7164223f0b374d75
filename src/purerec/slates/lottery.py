"""One user's policy as a short list of whole slates with exact weights ("Slates" in docs/method.md)."""

from typing import NamedTuple

import numpy as np

from purerec.policy import Limits
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.jit import inner, kernel
from purerec.slates.crossing import slates_across
from purerec.slates.lengths import NEGLIGIBLE, exact_lengths
from purerec.slates.line import ascending, slates_on_line


class Lottery(NamedTuple):
    rows: Ints  # (s,) the candidates that can be shown, by falling utility
    weights: Ints  # (m,) they total UNIT; m is 0 where the policy breaks its limits
    slates: Ints  # (m, size) positions in `rows`, slot by slot


@inner
def _reachable_rows(policy: Floats, utility: Floats, size: int) -> Ints:
    rows, keys = np.empty(policy.size, np.int64), np.empty(policy.size)
    count = 0
    for row in range(policy.size):
        if policy[row] * size > NEGLIGIBLE:
            rows[count], keys[count] = row, -utility[row]
            count += 1
    ranked = ascending(keys[:count])
    for rank in range(count):
        ranked[rank] = rows[ranked[rank]]
    return ranked


@inner
def _line_by_cell(lengths: Ints, cell: Ints) -> Ints:
    """Each category is one run, and so are the new items outside them. Items of no length are left out."""
    keys = np.empty(cell.size)
    count = 0
    for item in range(cell.size):
        keys[item] = cell[item] if lengths[item] else np.inf
        count += lengths[item] > 0
    return ascending(keys)[:count]


@kernel
def lottery(policy: Floats, utility: Floats, limits: Limits) -> Lottery:
    """Slates are ordered by `utility` (n,), with ties to the earlier row."""
    size, min_new = round(1 / limits.cap), round(limits.min_new / limits.cap)
    rows = _reachable_rows(policy, utility, size)
    propensities, cell = np.empty(rows.size), np.zeros(rows.size, np.int64)
    for item in range(rows.size):
        propensities[item] = policy[rows[item]] * size
        if limits.categories:
            cell[item] = 2 * (limits.category[rows[item]] + 1)
        if min_new:
            cell[item] += limits.new[rows[item]] > 0.0
    lengths = exact_lengths(propensities, cell, limits)
    if lengths.size == 0:
        return Lottery(rows, lengths, np.empty((0, size), np.int64))
    if limits.categories and min_new:
        weights, slates = slates_across(lengths, cell, 2 * limits.categories + 2, size)
    else:
        weights, slates = slates_on_line(lengths, _line_by_cell(lengths, cell), size)
    return Lottery(rows, weights, slates)
