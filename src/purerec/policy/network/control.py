"""Fitting one item's control variate, as `posterior.control_variate.fit_control` does."""

from typing import NamedTuple

import numpy as np

from purerec.policy.kernels.algebra import aligned
from purerec.policy.kernels.special import exp
from purerec.policy.network.samples import (
    PAIRS,
    SAMPLES,
    Normals,
    along,
    fill_pairs,
    halves,
    load_pairs,
    store_halves,
    weighted_rows,
)
from purerec.policy.posterior.control_variate import AXIS_ROUNDS, CENTRES, PRIOR_MEANS, RIDGES, TERMS, WIDTH
from purerec.runtime.arrays import Floats, Floats32
from purerec.runtime.jit import formula, inner, leaf
from purerec.runtime.jit.simd import BLOCK, Lanes, if_less, store, total

_UNKNOWNS = 1 + TERMS  # with a constant
# The rows of `ControlScratch.samples`, after one for each unknown.
_VALUES, _RANKS, _SORTED, _SIZES, _PLACES = range(_UNKNOWNS, _UNKNOWNS + 5)


class ControlScratch(NamedTuple):
    samples: Floats32  # (rows, SAMPLES)
    equations: Floats  # (_UNKNOWNS, _UNKNOWNS + 1)


@inner
def control_scratch() -> ControlScratch:
    equations = np.empty((_UNKNOWNS, _UNKNOWNS + 1))
    return ControlScratch(aligned((_PLACES + 1, SAMPLES), np.dtype(np.float32)), equations)


@leaf
def _rank(keys: Floats32, out: Floats32) -> None:
    """How many keys lie below each. Counting has no branch, so for a few lanes it is quicker than sorting."""
    for start in range(0, len(keys), PAIRS):
        own, below = load_pairs(keys, start, start + PAIRS), fill_pairs(np.float32(0))
        for key in keys:
            below = if_less(key, own, below + 1.0, below)
        store(out, start, start + PAIRS, below)


@leaf
def _steepest(differences: Floats32, normals: Normals, axis: Floats32) -> None:
    """The direction of length 1 in which values rise most, from each pair's difference."""
    slopes = weighted_rows(differences, normals.by_pair)
    length = np.sqrt(total(slopes * slopes))
    store(axis, 0, BLOCK, slopes * (1.0 / length if length > 1e-15 else 0.0))


@leaf
def _find_axis(values: Floats32, normals: Normals, room: Floats32, axis: Floats32) -> None:
    ranks, ordered, sizes, places = room[_RANKS], room[_SORTED], room[_SIZES][:PAIRS], room[_PLACES]
    plus, minus = halves(values)
    store(sizes, 0, PAIRS, plus - minus)
    _steepest(sizes, normals, axis)
    _rank(values, ranks)
    for _ in range(AXIS_ROUNDS):
        # The scores come in opposite pairs, so sorting their sizes sorts them all.
        store(sizes, 0, PAIRS, abs(along(axis, normals)))
        _rank(sizes, places)
        store(ordered, PAIRS, SAMPLES, fill_pairs(np.float32(0)))
        for pair in range(PAIRS):
            ordered[np.uint32(PAIRS + places[pair])] = sizes[pair]
        size = np.float32(0)
        for place in range(PAIRS):  # Equal sizes took one place, and left the next empty.
            size = ordered[PAIRS + place] if ordered[PAIRS + place] > size else size
            ordered[PAIRS + place], ordered[PAIRS - 1 - place] = size, -size
        for pair in range(PAIRS):
            sizes[pair] = ordered[np.uint32(ranks[pair])] - ordered[np.uint32(ranks[PAIRS + pair])]
        _steepest(sizes, normals, axis)


@formula
def _bump(xi: Lanes, bump: int) -> Lanes:
    distance = (xi - CENTRES[bump]) * (1 / WIDTH)
    return exp(max(-0.5 * distance * distance, -50.0)) - PRIOR_MEANS[bump]


@leaf
def _solve(equations: Floats) -> None:
    """From the upper triangle of a positive definite system, leave its solution in the last column."""
    for pivot in range(_UNKNOWNS):
        for row in range(pivot + 1, _UNKNOWNS):
            factor = equations[pivot, row] / equations[pivot, pivot]
            for column in range(row, _UNKNOWNS + 1):
                equations[row, column] -= factor * equations[pivot, column]
    for row in range(_UNKNOWNS - 1, -1, -1):
        rest = equations[row, _UNKNOWNS]
        for column in range(row + 1, _UNKNOWNS):
            rest -= equations[row, column] * equations[column, _UNKNOWNS]
        equations[row, _UNKNOWNS] = rest / equations[row, row]


@leaf
def fit_control(
    values: Floats32, normals: Normals, scratch: ControlScratch, axis: Floats32, coefficients: Floats
) -> None:
    """Write `axis` (BLOCK,) and `coefficients` (TERMS,). `values` (SAMPLES,), of mean 1, become the residuals."""
    room, equations = scratch
    plus, minus = halves(values)
    plus, minus, ones = plus - 1.0, minus - 1.0, fill_pairs(np.float32(1))
    store_halves(room[_VALUES], plus, minus)
    _find_axis(values, normals, room, axis)
    xi = along(axis, normals)
    store_halves(room[0], ones, ones)
    store_halves(room[1], xi, -xi)
    for bump in range(len(CENTRES)):
        store_halves(room[2 + bump], _bump(xi, bump), _bump(-xi, bump))
    for row in range(_UNKNOWNS):
        own_plus, own_minus = halves(room[row])
        for column in range(row, _UNKNOWNS + 1):
            other_plus, other_minus = halves(room[column])
            equations[row, column] = total(own_plus * other_plus + own_minus * other_minus)
        equations[row, row] += RIDGES[row]
    _solve(equations)
    for row in range(_UNKNOWNS):
        (own_plus, own_minus), coefficient = halves(room[row]), equations[row, _UNKNOWNS]
        plus, minus = plus - coefficient * own_plus, minus - coefficient * own_minus
        coefficients[max(row - 1, 0)] = coefficient
    store_halves(values, plus, minus)
