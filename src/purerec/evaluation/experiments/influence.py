"""The strength of the display effect, from arms that differ in influence. See "Influence" in docs/experiments.md.

A shown item's chance of a response is taken to be m × slot^(−γ) × (1 + θ e). Here e is its predicted display effect
under the user's arm, θ is the influence, and m may be anything at all for each user and item: the response model is
never trusted for it. Given the user and the item, only the random arm moves e and the slot from their usual values,
so those two moves are instruments, and θ and γ are the values that leave the responses uncorrelated with them.
"""

import math
from dataclasses import dataclass

import numpy as np

from purerec.metrics import Interval, mean_interval
from purerec.runtime.arrays import Floats, Ints

_NEWTON_STEPS = 8
# θ and γ are solved for within these limits. One last free step gives an estimate that may lie outside them.
_LOWEST, _HIGHEST = (0.0, -1.0), (1.0, 2.0)
_MIN_MULTIPLIER = 0.05
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Contrasts:
    """Items shown in the contrasted arms. Every array is (rows,). "Usual" is the mean for that user and item over
    the arms, each weighted by its chance of having shown the item."""

    user: Ints
    responded: Floats
    predicted: Floats
    effect: Floats
    usual_effect: Floats
    log_slot: Floats
    usual_log_slot: Floats


def estimate_influence(rows: Contrasts) -> Interval:
    """θ with its 95% interval over users, not clipped to [0, 1]. It has no value where the effects never differ."""
    if np.allclose(rows.effect, rows.usual_effect, rtol=0, atol=_ROUNDING) or not rows.responded.any():
        return Interval(math.nan, -math.inf, math.inf)
    baseline = _baseline(rows)
    solved = np.array([0.5, 0.0])
    for _ in range(_NEWTON_STEPS):
        solved = np.clip(solved + _newton_steps(rows, baseline, *solved).sum(axis=0), _LOWEST, _HIGHEST)
    by_user = np.bincount(rows.user, _newton_steps(rows, baseline, *solved)[:, 0])
    return mean_interval(solved[0] + by_user * len(by_user))


def _baseline(rows: Contrasts) -> Floats:
    """A guess at each response from what the arm cannot change. It lowers the noise and cannot cause bias."""
    scaled = [rows.predicted * factor for factor in (1.0, rows.predicted, rows.usual_effect, rows.usual_log_slot)]
    known = np.column_stack([np.ones(len(rows.predicted)), *scaled])
    return known @ np.linalg.lstsq(known, rows.responded)[0]


def _newton_steps(rows: Contrasts, baseline: Floats, influence: float, slot_decay: float) -> Floats:
    """Each row's part of one Newton step in (θ, γ): (rows, 2)."""
    here, usual = (np.maximum(1 + influence * effect, _MIN_MULTIPLIER) for effect in (rows.effect, rows.usual_effect))
    effect_move = (rows.effect - rows.usual_effect) / usual
    slot_move = rows.log_slot - rows.usual_log_slot
    as_usual = rows.responded * usual / here * np.exp(slot_decay * slot_move)
    instruments = np.column_stack([effect_move, slot_move])
    slopes = instruments.T @ (as_usual[:, None] * np.column_stack([effect_move / here, -slot_move]))
    return (instruments * (as_usual - baseline)[:, None]) @ np.linalg.pinv(slopes).T
