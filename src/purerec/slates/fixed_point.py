"""Propensities in fixed point, rounded so that every rule holds exactly ("Slates" in docs/method.md)."""

import numpy as np

from purerec.policy import Limits
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.jit import inner, leaf

UNIT = 2**32  # the share of an item that is in every slate
NEGLIGIBLE = 1e-8  # a propensity this near to 0 or 1 is a solver's rounding error
_MAX_REPAIR = 1e-5 * UNIT  # a policy further than this from the rules is a wrong input


@inner
def _round(propensities: Floats) -> Ints:
    """Carry each rounding error to the next item, so that errors do not add up."""
    shares = np.empty(propensities.size, np.int64)
    carried = 0.0
    for item in range(propensities.size):
        if propensities[item] > 1.0 - NEGLIGIBLE:
            shares[item] = UNIT
        else:
            carried += propensities[item] * UNIT
            shares[item] = int(carried + 0.5)
            carried -= shares[item]
    return shares


@leaf
def _shift(shares: Ints, cell: Ints, totals: Ints, item: int, amount: int) -> int:
    """Change an item's share by as much of `amount` as it can take. An item in every slate stays there."""
    amount = 0 if shares[item] == UNIT else max(-shares[item], min(amount, UNIT - shares[item]))
    shares[item] += amount
    totals[cell[item]] += amount
    return amount


@inner
def fixed_shares(propensities: Floats, cell: Ints, limits: Limits) -> Ints:
    """
    Shares in [0, UNIT] that total exactly a slate and keep the category cap and the minimum of new items. Empty if
    the propensities are not within rounding error of that. `cell` is 2 × (category + 1), plus 1 for a new item.
    """
    shares = _round(propensities)
    slate = round(1 / limits.cap) * UNIT
    totals, caps = np.zeros(2 * limits.categories + 2, np.int64), np.empty(2 * limits.categories + 2, np.int64)
    caps[:] = round(limits.category_cap / limits.cap) * UNIT
    caps[:2] = 2 * slate
    lacking, lacking_new, repaired = slate, round(limits.min_new / limits.cap) * UNIT, 0
    for item in range(shares.size):
        if shares[item] == UNIT:  # It cannot give way, so it takes its room from both cells of its category.
            caps[cell[item]] -= UNIT
            caps[cell[item] ^ 1] -= UNIT
        else:
            totals[cell[item]] += shares[item]
        lacking -= shares[item]
        lacking_new -= shares[item] * (cell[item] % 2)
    # No stage undoes an earlier one: new items fit their categories, then reach their minimum; old items give way to
    # them; and the total is met, at the old items' expense first.
    for stage in range(5):
        for item in range(shares.size):
            home, new = cell[item], cell[item] % 2 == 1
            room, room_for_new = caps[home] - totals[home] - totals[home ^ 1], caps[home] - totals[home]
            if stage == 0 and new:
                wanted = min(room_for_new, 0)
            elif stage == 1 and new:
                wanted = max(min(lacking_new, room_for_new), 0)
            elif stage == 2 and not new:
                wanted = min(room, 0)
            elif (stage == 3 and not new) or stage == 4:
                wanted = min(lacking, room)
            else:
                continue
            if wanted:
                moved = _shift(shares, cell, totals, item, wanted)
                lacking -= moved
                lacking_new -= moved * new
                repaired += abs(moved)
    kept = lacking == 0 and lacking_new <= 0 and repaired <= _MAX_REPAIR
    for home in range(totals.size):
        kept &= totals[home] + totals[home ^ 1] <= caps[home]
    return shares if kept else shares[:0]
