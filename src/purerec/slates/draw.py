"""
Slates and their exact probabilities for a batch of users. User u's candidates are rows offsets[u]:offsets[u + 1], and
their result depends on nothing but those rows and their own uniform.
"""

from typing import NamedTuple

import numpy as np

from purerec.policy import BatchLimits, slate_limits
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.errors import InputError
from purerec.runtime.jit import inner, kernel
from purerec.slates.lengths import UNIT
from purerec.slates.lottery import Lottery, lottery


class Draw(NamedTuple):
    """One entry for each shown item, by user and then slot."""

    user: Ints  # position in the batch
    row: Ints  # candidate row in the batch
    slot: Ints  # from 1
    propensity: Floats  # the chance that the item is anywhere in the user's slate
    slot_propensity: Floats  # the chance that it is in this slot


class Chances(NamedTuple):
    propensity: Floats  # (total,)
    slot_propensity: Floats  # (total, k); column 0 is slot 1


def draw(offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits, uniforms: Floats) -> Draw:
    """
    Draw one slate a user from `policy` (total,), which must be within `limits`, with slots in order of `utility`
    (total,). `uniforms` (users,) lie in [0, 1). A user with few candidates gets a short slate, or none.
    """
    offsets, policy, utility = _checked(offsets, policy, utility, limits)
    uniforms = np.ascontiguousarray(uniforms, np.float64)
    if uniforms.shape != (offsets.size - 1,) or not ((uniforms >= 0) & (uniforms < 1)).all():
        raise InputError(f"uniforms must be {offsets.size - 1} numbers in [0, 1), one for each user.")
    most = int(np.minimum(np.diff(offsets), limits.k).sum())
    drawn = Draw(np.empty(most, np.int64), np.zeros(most, np.int64), np.zeros(most, np.int64), *np.zeros((2, most)))
    count = _run(offsets, policy, utility, limits, uniforms, drawn, np.empty((0, 0)))
    return Draw._make(column[:count] for column in drawn)


def chances(offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits) -> Chances:
    """The probabilities that `draw` reports, for every candidate and slot. All are multiples of 2⁻³²."""
    offsets, policy, utility = _checked(offsets, policy, utility, limits)
    table, no_ints, no_floats = np.zeros((policy.size, limits.k)), np.empty(0, np.int64), np.empty(0)
    _run(offsets, policy, utility, limits, no_floats, Draw(no_ints, no_ints, no_ints, no_floats, no_floats), table)
    return Chances(table.sum(axis=1), table)


def _checked(offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits) -> tuple[Ints, Floats, Floats]:
    """Kernels check no bounds."""
    offsets = np.ascontiguousarray(offsets, np.int64)
    if offsets.ndim != 1 or offsets.size == 0 or offsets[0] != 0 or (np.diff(offsets) < 0).any():
        raise InputError("offsets must start at 0 and never fall.")
    if limits.k < 1:
        raise InputError(f"k must be at least 1, not {limits.k}.")
    columns: dict[str, np.ndarray] = {"policy": policy, "utility": utility}
    columns |= {"category": limits.category} if limits.max_per_category else {}
    columns |= {"new": limits.new} if limits.min_new else {}
    for name, column in columns.items():
        if np.shape(column) != (offsets[-1],) or not np.isfinite(column).all():
            raise InputError(f"{name} must be {offsets[-1]} finite values, one for each candidate row.")
    return offsets, np.ascontiguousarray(policy, np.float64), np.ascontiguousarray(utility, np.float64)


@inner
def _write_draw(choices: Lottery, uniform: float, start: int, drawn: Draw, first: int) -> None:
    rows, weights, slates = choices
    chosen, ticket = 0, int(uniform * UNIT)
    while ticket >= weights[chosen]:
        ticket -= weights[chosen]
        chosen += 1
    lengths = np.zeros(rows.size, np.int64)
    for slate in range(weights.size):
        for slot in range(slates.shape[1]):
            lengths[slates[slate, slot]] += weights[slate]
    for slot in range(slates.shape[1]):
        item, in_slot = slates[chosen, slot], 0
        for slate in range(weights.size):
            in_slot += weights[slate] * (slates[slate, slot] == item)
        drawn.row[first + slot], drawn.slot[first + slot] = start + rows[item], slot + 1
        drawn.propensity[first + slot], drawn.slot_propensity[first + slot] = lengths[item] / UNIT, in_slot / UNIT


@kernel
def _run(
    offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits, uniforms: Floats, drawn: Draw, table: Floats
) -> int:
    """Fill `drawn` and return its length or, given no uniforms, fill `table`. As one kernel, both compile once."""
    count = 0
    for user in range(offsets.size - 1):
        start, stop = offsets[user], offsets[user + 1]
        if start == stop:
            continue
        choices = lottery(policy[start:stop], utility[start:stop], slate_limits(limits, start, stop))
        rows, weights, slates = choices
        if weights.size == 0:
            raise InputError("A user's policy breaks its limits, so no slates can have those probabilities.")
        if uniforms.size:
            _write_draw(choices, uniforms[user], start, drawn, count)
            drawn.user[count : count + slates.shape[1]] = user
            count += slates.shape[1]
        else:
            for slate in range(weights.size):
                for slot in range(slates.shape[1]):
                    table[start + rows[slates[slate, slot]], slot] += weights[slate] / UNIT
    return count
