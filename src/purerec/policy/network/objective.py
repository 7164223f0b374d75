"""Σ πᵢ Uᵢ(π) and its gradient for one user, from their items' samples."""

import math
from typing import NamedTuple

import numpy as np

from purerec.policy.kernels.algebra import Rows, add_dots, aligned, row_dot, zero_block
from purerec.policy.kernels.objective import BONUS, PRIOR, UTILITY, UserGaussians, evaluate, mean_probit
from purerec.policy.kernels.special import ROOT_TWO_PI, exp, mills_ratio
from purerec.policy.network.control import control_scratch, fit_control
from purerec.policy.network.samples import (
    PAIRS,
    SAMPLES,
    HiddenLayer,
    Normals,
    along,
    apply_stage,
    fill_pairs,
    find_noise,
    find_scores,
    halves,
    store_halves,
    weighted_rows,
)
from purerec.policy.posterior.control_variate import CENTRES, PRIOR_MEANS, PULL, TERMS
from purerec.runtime.arrays import Floats, Floats32
from purerec.runtime.jit import formula, implements, inner, leaf
from purerec.runtime.jit.simd import BLOCK, Lanes, fill, if_less, largest, load, load_block, store, total

_SCALE = UTILITY + 1  # the last row of `NetworkWorkspace.items`: the root of the spread
# The rows of `NetworkWorkspace.vectors`: v, g, one item's Rᵀv, and the gradient in that.
_V, _G, _U, _BY_U = range(4)


class NetworkArrays(NamedTuple):
    """What a batch's users share."""

    layers: tuple[HiddenLayer, ...]  # for each stage, all of one shape
    roots: Floats32  # (cells, d, d) R
    normals: Normals


class NetworkWorkspace(NamedTuple):
    """An item's utility is its prior × (1 + its control + its residual at a sample)."""

    gaussians: UserGaussians
    roots: Floats32
    normals: Normals
    items: Floats  # (rows, n)
    residuals: Floats32  # (n + 1, SAMPLES), the last being scratch
    axes: Floats32  # (n, BLOCK)
    coefficients: Floats  # (n, TERMS)
    vectors: Floats32  # (rows, d)


@inner
def network_workspace(
    gaussians: UserGaussians,
    spread: Floats32,
    network: NetworkArrays,
    weights: tuple[Floats, ...],
    user: int,
    probabilities: tuple[Floats, ...],
    first: int,
) -> NetworkWorkspace:
    """With no PRIOR or BONUS yet. The user's probabilities start at row `first`."""
    (layers, roots, normals), (count, size), single = network, gaussians.means.shape, gaussians.means.dtype
    items, coefficients = np.empty((_SCALE + 1, count)), np.empty((count, TERMS))
    residuals, axes = aligned((count + 1, SAMPLES), single), aligned((count, BLOCK), single)
    hidden, cells, scores = len(layers[0].output), gaussians.cells, residuals[count]
    inputs, room = aligned((hidden + 1, size), single), aligned((hidden + 1, BLOCK), single)
    noise, scratch, done = aligned((hidden + 1, PAIRS), single), control_scratch(), np.zeros(count, np.int32)
    for row in range(count):
        items[_SCALE, row] = math.sqrt(spread[row])
        store_halves(residuals[row], fill_pairs(np.float32(1)), fill_pairs(np.float32(1)))
    for stage in range(len(layers)):
        layer = layers[stage]
        for axis in range(size):
            inputs[hidden, axis] = weights[stage][user, axis]
            for unit in range(hidden):
                inputs[unit, axis] = layer.weights[axis, unit]
        for lead in range(count):
            if done[lead] > stage:
                continue
            find_noise(inputs, roots[cells[lead]], items[_SCALE, lead], normals, room, noise)
            for row in range(lead, count):
                if cells[row] == cells[lead]:
                    find_scores(layer, user, gaussians.means[row], noise, scores)
                    apply_stage(scores, probabilities[stage][first + row], residuals[row])
                    done[row] += 1
    for row in range(count):
        fit_control(residuals[row], normals, scratch, axes[row], coefficients[row])
    vectors = aligned((_BY_U + 1, size), single)
    return NetworkWorkspace(gaussians, roots, normals, items, residuals, axes, coefficients, vectors)


@formula
def _cumulative(probits: Lanes, depth: float) -> tuple[Lanes, Lanes]:
    """Φ and φ, both over φ(depth), so that they hold in the far tail. `depth` is at most 0, and about their highest."""
    density = exp(max(0.5 * (depth - probits) * (depth + probits), -50.0))
    tail = density * mills_ratio(abs(probits))
    return if_less(probits, 0.0, tail, ROOT_TWO_PI * math.exp(min(0.5 * depth * depth, 50.0)) - tail), density


@leaf
def _sampled_shift(residuals: Floats32, centre: float, noise: Lanes, pulls: Floats32) -> tuple[float, float]:
    """The residuals' mean, weighted by Φ(centre ± noise), and its derivative in the centre. Those in the noise go to
    `pulls`."""
    depth, (plus, minus) = min(centre + largest(abs(noise)), 0.0), halves(residuals)
    weight_plus, density_plus = _cumulative(centre + noise, depth)
    weight_minus, density_minus = _cumulative(centre - noise, depth)
    inverse = 1.0 / total(weight_plus + weight_minus)
    shift = total(weight_plus * plus + weight_minus * minus) * inverse
    plus, minus = density_plus * (plus - shift) * inverse, density_minus * (minus - shift) * inverse
    store(pulls, 0, PAIRS, plus - minus)
    return shift, total(plus + minus)


@leaf
def _control_shift(coefficients: Floats, z: float, rho: float) -> tuple[float, float, float]:
    """coefficients·`control_variate.expect_terms`, with a bump in each lane."""
    centres, depth, inverse = load(CENTRES, 0, TERMS - 1), min(z, 0.0), 1.0 / math.sqrt(1.0 - PULL * rho * rho)
    moved, sizes = (z + PULL * rho * centres) * inverse, load(coefficients, 1, TERMS) * load(PRIOR_MEANS, 0, TERMS - 1)
    (shown, edge), (means, slopes) = _cumulative(fill(z), depth), _cumulative(moved, depth)
    rate, line = largest(edge / shown), coefficients[0]
    means, slopes = sizes * means / shown, sizes * slopes * inverse / shown
    by_z = total(slopes - means * rate) - line * rho * rate * (z + rate)
    by_rho = total(slopes * PULL * (centres + rho * inverse * moved)) + line * rate
    return total(means - sizes) + line * rho * rate, by_z, by_rho


@leaf
def _shift(work: NetworkWorkspace, row: int, share: float) -> float:
    """What being shown adds to the item's response, as a share of it. Adds share × its gradient in v to g."""
    (means, _, cells, a, b, _), vectors, pulls = work.gaussians, work.vectors, work.residuals[-1]
    root, scale, size = work.roots[cells[row]], a * work.items[_SCALE, row], means.shape[1]
    u, axis = scale * weighted_rows(vectors[_V], root), load_block(work.axes, (row, 0), BLOCK)
    store(vectors, (_U, 0), size, u)
    centre, inverse_s = a * row_dot(means, row, vectors, _V) + b, 1.0 / math.sqrt(1.0 + total(u * u))
    sampled, by_centre = _sampled_shift(work.residuals[row], centre, along(vectors[_U], work.normals), pulls)
    z, rho = centre * inverse_s, total(u * axis) * inverse_s
    known, by_z, by_rho = _control_shift(work.coefficients[row], z, rho)
    if share != 0.0:
        through_s = (by_z * z + by_rho * rho) * inverse_s * inverse_s
        by_u = weighted_rows(pulls, work.normals.by_pair) + by_rho * inverse_s * axis - through_s * u
        store(vectors, (_BY_U, 0), size, scale * by_u)
        by_mean = a * (by_centre + by_z * inverse_s)
        for column in range(size):
            vectors[_G, column] += share * (by_mean * means[row, column] + row_dot(root, column, vectors, _BY_U))
    return sampled + known


@implements(evaluate, NetworkWorkspace)
def _evaluate(work: NetworkWorkspace, rows: Rows, policy: Floats, gradient: Floats) -> tuple[float, float]:
    means, influence, items, vectors = work.gaussians.means, work.gaussians.influence, work.items, work.vectors
    # g is stored in a unit of utility, so that float32 rounds it alike in every currency.
    v, unit = zero_block(vectors), 1e-300
    for place in range(rows.size):
        if policy[place] != 0.0:
            v += policy[place] * load_block(means, (rows[place], 0), means.shape[1])
            unit = max(unit, abs(items[PRIOR, rows[place]]))
    store(vectors, (_V, 0), means.shape[1], v)
    store(vectors, (_G, 0), means.shape[1], zero_block(vectors))
    expected, magnitude = 0.0, 0.0
    for place in range(rows.size):
        row = rows[place]
        reach = influence * items[PRIOR, row]
        items[UTILITY, row] = items[PRIOR, row] + reach * _shift(work, row, policy[place] * reach / unit)
        gradient[place] = worth = items[UTILITY, row] + items[BONUS, row]
        expected += policy[place] * worth
        magnitude += policy[place] * abs(worth)
    add_dots(means, rows, vectors[_G], unit, gradient)
    return expected, magnitude


@implements(mean_probit, NetworkWorkspace)
def _mean_probit(work: NetworkWorkspace) -> float:
    return work.gaussians.a * row_dot(work.vectors, _V, work.vectors, _V) + work.gaussians.b
