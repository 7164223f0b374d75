"""
Slates and their exact probabilities for a batch of users. User u's candidates are rows offsets[u]:offsets[u + 1], and
their result depends on nothing but those rows and their own uniform.
"""

from typing import NamedTuple

import numpy as np

from purerec.policy import BatchLimits, Limits, slate_limits
from purerec.runtime.arrays import Floats, Ints, Ints32
from purerec.runtime.errors import InputError
from purerec.runtime.jit import inner, kernel, leaf
from purerec.slates.dependent_rounding import rounded_slates
from purerec.slates.fixed_point import NEGLIGIBLE, UNIT, fixed_shares
from purerec.slates.systematic import ascending, systematic_slates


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


class SlateDistribution(NamedTuple):
    """One user's policy as a short list of whole slates with exact weights ("Slates" in docs/method.md)."""

    rows: Ints  # (s,) the candidates that can be shown: those pinned, then by falling utility
    weights: Ints  # (m,) they total UNIT; m is 0 where the policy breaks its limits
    slates: Ints  # (m, size) positions in `rows`, slot by slot


def draw(offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits, uniforms: Floats) -> Draw:
    """
    Draw one slate a user from `policy` (total,), which must be within `limits`, with slots in order of `utility`
    (total,) around any pins. `uniforms` (users,) lie in [0, 1). A user with few candidates gets a short slate.
    """
    return _draw(*_checked(offsets, policy, utility, limits), limits, uniforms, np.empty((0, 0)))


def chances(offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits) -> Chances:
    """The probabilities that `draw` reports, for every candidate and slot. All are multiples of 2⁻³²."""
    return draw_with_chances(offsets, policy, utility, limits, np.zeros(max(len(offsets) - 1, 0)))[1]


def draw_with_chances(
    offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits, uniforms: Floats
) -> tuple[Draw, Chances]:
    """Both, for the price of one."""
    offsets, policy, utility = _checked(offsets, policy, utility, limits)
    table = np.zeros((policy.size, limits.k))
    return _draw(offsets, policy, utility, limits, uniforms, table), Chances(table.sum(axis=1), table)


def _draw(offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits, uniforms: Floats, table: Floats) -> Draw:
    uniforms = np.ascontiguousarray(uniforms, np.float64)
    if uniforms.shape != (offsets.size - 1,) or not all(0 <= uniform < 1 for uniform in uniforms.tolist()):
        raise InputError(f"uniforms must be {offsets.size - 1} numbers in [0, 1), one for each user.")
    most = min(policy.size, limits.k * uniforms.size)
    drawn = Draw(np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64), *np.empty((2, most)))
    count = _run(offsets, policy, utility, limits, uniforms, drawn, table)
    return Draw._make(column[:count] for column in drawn)


def _checked(offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits) -> tuple[Ints, Floats, Floats]:
    """Kernels check no bounds."""
    offsets = np.ascontiguousarray(offsets, np.int64)
    if offsets.ndim != 1 or offsets.size == 0 or offsets[0] != 0 or (listed := offsets.tolist()) != sorted(listed):
        raise InputError("offsets must start at 0 and never fall.")
    if limits.k < 1:
        raise InputError(f"k must be at least 1, not {limits.k}.")
    columns: dict[str, np.ndarray] = {"policy": policy, "utility": utility}
    columns |= {"category": limits.category} if limits.max_per_category else {}
    columns |= {"new": limits.new} if limits.min_new else {}
    columns |= {"pinned": limits.pinned} if limits.pinned.size else {}
    for name, column in columns.items():
        if (finite := np.isfinite(column)).shape != (listed[-1],) or not finite.all():
            raise InputError(f"{name} must be {offsets[-1]} finite values, one for each candidate row.")
    return offsets, np.ascontiguousarray(policy, np.float64), np.ascontiguousarray(utility, np.float64)


@inner
def _reachable_rows(policy: Floats, utility: Floats, size: int, pinned: Ints32) -> Ints:
    """Pinned rows come first, in the order of their slots."""
    rows, keys = np.empty(policy.size, np.int64), np.empty(policy.size)
    count = 0
    for row in range(policy.size):
        if policy[row] * size > NEGLIGIBLE:
            rows[count], keys[count] = row, -1e300 / pinned[row] if pinned.size and pinned[row] else -utility[row]
            count += 1
    ranked = ascending(keys[:count])
    for rank in range(count):
        ranked[rank] = rows[ranked[rank]]
    return ranked


@inner
def _order_by_cell(shares: Ints, cell: Ints) -> Ints:
    """Each category is one run, and so are the new items outside them. Items with no share are left out."""
    keys = np.empty(cell.size)
    count = 0
    for item in range(cell.size):
        keys[item] = cell[item] if shares[item] else np.inf
        count += shares[item] > 0
    return ascending(keys)[:count]


@leaf
def _move_pins(slates: Ints, rows: Ints, pinned: Ints32, pins: int) -> None:
    """Move the first `pins` items of each slate to their slots, or to the end of a slate too short for that."""
    column = slates.shape[1]
    for pin in range(pins - 1, -1, -1):
        column = max(min(pinned[rows[pin]], column) - 1, pin)
        for slate in range(len(slates)):
            for slot in range(pin, column):
                slates[slate, slot] = slates[slate, slot + 1]
            slates[slate, column] = pin


@kernel
def slate_distribution(policy: Floats, utility: Floats, limits: Limits) -> SlateDistribution:
    """Slates are ordered by `utility` (n,), with ties to the earlier row."""
    size, min_new = round(1 / limits.cap), round(limits.min_new / limits.cap)
    rows = _reachable_rows(policy, utility, size, limits.pinned)
    propensities, cell = np.empty(rows.size), np.zeros(rows.size, np.int64)
    for item in range(rows.size):
        propensities[item] = policy[rows[item]] * size
        if limits.categories:
            cell[item] = 2 * (limits.category[rows[item]] + 1)
        if min_new:
            cell[item] += limits.new[rows[item]] > 0.0
    shares = fixed_shares(propensities, cell, limits)
    pins = 0
    for slot in limits.pinned:
        pins += slot > 0
    kept = shares.size >= max(pins, 1)
    for item in range(pins if kept else 0):
        kept &= shares[item] == UNIT and limits.pinned[rows[item]] > 0
    if not kept:
        return SlateDistribution(rows, shares[:0], np.empty((0, size), np.int64))
    if limits.categories and min_new:
        weights, slates = rounded_slates(shares, cell, 2 * limits.categories + 2, size)
    else:
        weights, slates = systematic_slates(shares, _order_by_cell(shares, cell), size)
    _move_pins(slates, rows, limits.pinned, pins)
    return SlateDistribution(rows, weights, slates)


@inner
def _write_draw(distribution: SlateDistribution, uniform: float, start: int, drawn: Draw, first: int) -> None:
    rows, weights, slates = distribution
    chosen, position = 0, int(uniform * UNIT)
    while position >= weights[chosen]:
        position -= weights[chosen]
        chosen += 1
    shares = np.zeros(rows.size, np.int64)
    for slate in range(weights.size):
        for slot in range(slates.shape[1]):
            shares[slates[slate, slot]] += weights[slate]
    for slot in range(slates.shape[1]):
        item, in_slot = slates[chosen, slot], 0
        for slate in range(weights.size):
            in_slot += weights[slate] * (slates[slate, slot] == item)
        drawn.row[first + slot], drawn.slot[first + slot] = start + rows[item], slot + 1
        drawn.propensity[first + slot], drawn.slot_propensity[first + slot] = shares[item] / UNIT, in_slot / UNIT


@kernel
def _run(
    offsets: Ints, policy: Floats, utility: Floats, limits: BatchLimits, uniforms: Floats, drawn: Draw, table: Floats
) -> int:
    """Fill `drawn` and return its length. Fill `table` too, unless it is empty."""
    count = 0
    for user in range(offsets.size - 1):
        start, stop = offsets[user], offsets[user + 1]
        if start == stop:
            continue
        distribution = slate_distribution(policy[start:stop], utility[start:stop], slate_limits(limits, start, stop))
        rows, weights, slates = distribution
        if weights.size == 0:
            raise InputError("A user's policy breaks its limits, so no slates can have those probabilities.")
        _write_draw(distribution, uniforms[user], start, drawn, count)
        drawn.user[count : count + slates.shape[1]] = user
        count += slates.shape[1]
        for slate in range(weights.size if table.size else 0):
            for slot in range(slates.shape[1]):
                table[start + rows[slates[slate, slot]], slot] += weights[slate] / UNIT
    return count
