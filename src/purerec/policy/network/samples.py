"""
A network's response on each item's samples.

The samples are x = μ ± Rε, for 64 fixed ε and RRᵀ = Σ. One `Lanes` holds all that have the same sign.
"""

import math
from typing import NamedTuple

import numpy as np

from purerec.policy.kernels.algebra import zero_block
from purerec.policy.kernels.special import exp
from purerec.policy.posterior.calibration import MAX_PROBABILITY, MIN_PROBABILITY
from purerec.runtime.arrays import Floats32
from purerec.runtime.jit import formula, leaf
from purerec.runtime.jit.simd import BLOCK, Lanes, filler, largest, load_block, loader, store, total

PAIRS = 64
SAMPLES = 2 * PAIRS
load_pairs, fill_pairs = loader(PAIRS), filler(PAIRS)
_LAST_MISS = 3e-6  # in log-odds: about what float32 can tell
_MAX_STEPS = 100


class HiddenLayer(NamedTuple):
    """It adds output·relu(x @ weights + bias[user]) to a score. Neither x nor the layer has over 32 numbers."""

    weights: Floats32  # (d, hidden)
    bias: Floats32  # (users, hidden)
    output: Floats32  # (hidden,)


class Normals(NamedTuple):
    by_pair: Floats32  # (PAIRS, d) ε
    by_axis: Floats32  # (d, PAIRS)


@formula
def weighted_rows(weights: Floats32, matrix: Floats32) -> Lanes:
    """weights @ matrix, of at most BLOCK columns."""
    products = zero_block(matrix)
    for row in range(len(matrix)):
        products += weights[np.uint32(row)] * load_block(matrix, (row, 0), matrix.shape[1])
    return products


@formula
def along(direction: Floats32, normals: Normals) -> Lanes:
    """direction·ε for each pair."""
    products = fill_pairs(np.float32(0))
    for axis in range(len(normals.by_axis)):
        products += direction[np.uint32(axis)] * load_pairs(normals.by_axis, (axis, 0), PAIRS)
    return products


@formula
def halves(samples: Floats32) -> tuple[Lanes, Lanes]:
    return load_pairs(samples, 0, PAIRS), load_pairs(samples, PAIRS, SAMPLES)


@formula
def store_halves(samples: Floats32, plus: Lanes, minus: Lanes) -> None:
    store(samples, 0, PAIRS, plus)
    store(samples, PAIRS, SAMPLES, minus)


@leaf
def find_noise(inputs: Floats32, root: Floats32, scale: float, normals: Normals, room: Floats32, out: Floats32) -> None:
    """out (units, PAIRS) = scale × inputs (units, d) @ Rε. All the items of a cell share it."""
    for unit in range(len(inputs)):
        store(room, (unit, 0), BLOCK, scale * weighted_rows(inputs[unit], root))
    for unit in range(len(inputs)):
        store(out, (unit, 0), PAIRS, along(room[unit], normals))


@leaf
def find_scores(layer: HiddenLayer, user: int, mean: Floats32, noise: Floats32, out: Floats32) -> None:
    """out (SAMPLES,): the scores, less w·μ, which the offset takes up. `noise` has a row for each unit, then w's."""
    hidden = len(layer.output)
    store(out, 0, BLOCK, weighted_rows(mean, layer.weights) + load_block(layer.bias, (user, 0), hidden))
    plus = load_pairs(noise, (hidden, 0), PAIRS)
    minus = -plus
    for unit in range(hidden):
        shift, centre = load_pairs(noise, (unit, 0), PAIRS), out[np.uint32(unit)]
        plus += layer.output[np.uint32(unit)] * max(centre + shift, 0.0)
        minus += layer.output[np.uint32(unit)] * max(centre - shift, 0.0)
    store_halves(out, plus, minus)


@formula
def _odds_against(scores: Lanes) -> Lanes:
    return exp(min(max(-scores, -40.0), 75.0))


@leaf
def apply_stage(scores: Floats32, probability: float, product: Floats32) -> None:
    """
    Multiply `product` (SAMPLES,) by sigmoid(scores + offset), and keep its mean at 1. The offset gives the sigmoid a
    mean of `probability` when weighted by the product so far. It is found by bracketed Newton on the log-odds.
    """
    probability = min(max(probability, MIN_PROBABILITY), MAX_PROBABILITY)
    target = math.log(probability / (1.0 - probability))
    (plus, minus), (before_plus, before_minus) = halves(scores), halves(product)
    low, high = target - largest(max(plus, minus)), target + largest(-min(plus, minus))
    offset = target - total(before_plus * plus + before_minus * minus) / SAMPLES
    for _ in range(_MAX_STEPS):
        odds_plus, odds_minus = _odds_against(plus + offset), _odds_against(minus + offset)
        yes_plus, yes_minus = 1.0 / (1.0 + odds_plus), 1.0 / (1.0 + odds_minus)
        no_plus, no_minus = before_plus * (odds_plus * yes_plus), before_minus * (odds_minus * yes_minus)
        yes, no = np.float64(total(before_plus * yes_plus + before_minus * yes_minus)), total(no_plus + no_minus)
        store_halves(product, before_plus * yes_plus * (SAMPLES / yes), before_minus * yes_minus * (SAMPLES / yes))
        miss = target - math.log(yes / no)
        if abs(miss) < _LAST_MISS * (1.0 + abs(offset)):
            break
        low, high = (offset, high) if miss > 0.0 else (low, offset)
        stepped = offset + miss * yes * no / (SAMPLES * total(no_plus * yes_plus + no_minus * yes_minus))
        offset = stepped if low <= stepped <= high else (low + high) / 2
