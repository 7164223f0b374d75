"""Σ πᵢ Uᵢ(π) and its gradient ("Solving" in docs/method.md). `reference.py` is the readable version."""

import math
from functools import singledispatch
from typing import Any

import numpy as np

from purerec.policy.kernels.algebra import Rows, add_dots, row_dot, symmetric_product, zero_block
from purerec.policy.kernels.model import (
    BONUS,
    CELL,
    CELL_KAPPA,
    CURRENT,
    INVERSE_S,
    LISTED,
    PRIOR,
    SHOWN,
    SOURCE,
    SPREAD,
    UTILITY,
    VALUE,
    G,
    Model,
    V,
    describe_item,
    product_row,
)
from purerec.policy.kernels.table import BY_KAPPA, BY_Z, KAPPA, MEAN, Z, integrate
from purerec.runtime.arrays import Floats
from purerec.runtime.jit import formula, implements
from purerec.runtime.jit.simd import BLOCK, load_block, store, total


@singledispatch
def evaluate(model: Any, rows: Rows, policy: Floats, gradient: Floats) -> tuple[float, float]:
    """
    For the policy that gives `policy` (m,) to the items `rows` (m,) and nothing to the rest: Σ πᵢ (Uᵢ + bonusᵢ) and
    Σ πᵢ |Uᵢ + bonusᵢ|. The first one's gradient in those rows goes to `gradient` (m,).
    """
    raise NotImplementedError


@singledispatch
def mean_probit(model: Any) -> float:
    """Σ πᵢ (a v·μᵢ + b) = a |v|² + b, at the policy last evaluated."""
    raise NotImplementedError


@implements(mean_probit, Model)
def _mean_probit(model: Model) -> float:
    return model.gaussians.a * row_dot(model.vectors, V, model.vectors, V) + model.gaussians.b


@formula
def _list_shown(model: Model, policy: Floats) -> int:
    """List the places in `policy` that are not 0, and count them."""
    shown = 0
    for place in range(policy.size):
        model.indices[SHOWN, np.uint32(shown)] = place
        shown += policy[place] != 0.0
    return shown


@formula
def _find_v(model: Model, rows: Rows, policy: Floats, shown: int) -> None:
    """Cells stay current if v does, as it does when a working set's answer is checked on all items."""
    size, change = model.vectors.shape[1], 0.0
    for start in range(0, size, BLOCK):
        v = zero_block(model.vectors)
        for entry in range(shown):
            place = model.indices[SHOWN, entry]
            v += policy[place] * load_block(model.gaussians.means, (rows[place], start), size)
        change += total(abs(v - load_block(model.vectors, (V, start), size)))
        store(model.vectors, (V, start), size, v)
    if change != 0.0:
        for cell in range(model.cells.shape[1]):
            model.indices[CURRENT, cell] = 0


@formula
def _visit_cells(model: Model, rows: Rows) -> None:
    """Σv, 1 / s and κ for the cells of `rows`."""
    a, cells, indices, vectors, stale = model.gaussians.a, model.cells, model.indices, model.vectors, 0
    for place in range(rows.size):
        cell = indices[CELL, rows[place]]
        indices[LISTED, np.uint32(stale)] = cell
        stale += 1 - indices[CURRENT, cell]
        indices[CURRENT, cell] = 1
    for entry in range(stale):
        cell = indices[LISTED, entry]
        symmetric_product(model.gaussians.covariances, indices[SOURCE, cell], vectors, V, product_row(model, cell))
    for entry in range(stale):
        cell = indices[LISTED, entry]
        product, scale = product_row(model, cell), a * cells[SPREAD, cell]
        inverse_s = 1.0 / math.sqrt(1.0 + max(a * scale * row_dot(vectors, product, vectors, V), 0.0))
        cells[INVERSE_S, cell] = inverse_s
        for stage in range(len(model.weights)):
            cells[CELL_KAPPA + stage, cell] = scale * row_dot(vectors, product + 1 + stage, vectors, V) * inverse_s


@formula
def _fill_table(model: Model, rows: Rows) -> None:
    gaussians, table = model.gaussians, model.table
    for place in range(rows.size):
        table[Z, place] = gaussians.b
    add_dots(gaussians.means, rows, model.vectors[V], gaussians.a, table[Z])
    for place in range(rows.size):
        cell = model.indices[CELL, rows[place]]
        table[Z, place] *= model.cells[INVERSE_S, cell]
        for stage in range(len(model.weights)):
            table[KAPPA + stage, place] = model.cells[CELL_KAPPA + stage, cell]
        describe_item(model, rows[place], place)


@formula
def _find_g(model: Model, rows: Rows, policy: Floats, shown: int) -> float:
    """
    g = Σ πᵢ ∇ᵥUᵢ, from ∇z = (a / s)(μ - z a Σv / s) and ∇κ = (a / s)(Σw - κ a Σv / s).

    It is stored in a unit of value, which is returned, so that float32 rounds it alike in every currency.
    """
    gaussians, table, vectors = model.gaussians, model.table, model.vectors
    size, unit = vectors.shape[1], 1e-300
    for entry in range(shown):
        unit = max(unit, abs(model.items[VALUE, rows[model.indices[SHOWN, entry]]]))
    weight = gaussians.influence / unit
    for start in range(0, size, BLOCK):
        g = zero_block(vectors)
        for entry in range(shown):
            place = model.indices[SHOWN, entry]
            row = rows[place]
            cell = model.indices[CELL, row]
            slope, product = gaussians.a * model.cells[INVERSE_S, cell], product_row(model, cell)
            share = policy[place] * model.items[VALUE, row] * weight * slope
            spread_share, through_s = share * model.cells[SPREAD, cell], table[BY_Z, place] * table[Z, place]
            term = share * table[BY_Z, place] * load_block(gaussians.means, (row, start), size)
            for stage in range(len(model.weights)):
                by_kappa = table[BY_KAPPA + stage, place]
                term += spread_share * by_kappa * load_block(vectors, (product + 1 + stage, start), size)
                through_s += by_kappa * table[KAPPA + stage, place]
            g += term - spread_share * slope * through_s * load_block(vectors, (product, start), size)
        store(vectors, (G, start), size, g)
    return unit


@implements(evaluate, Model)
def _evaluate(model: Model, rows: Rows, policy: Floats, gradient: Floats) -> tuple[float, float]:
    shown = _list_shown(model, policy)
    _find_v(model, rows, policy, shown)
    _visit_cells(model, rows)
    _fill_table(model, rows)
    integrate(model.weights, model.table, rows.size)
    unit = _find_g(model, rows, policy, shown)
    items, expected, magnitude = model.items, 0.0, 0.0
    for place in range(rows.size):
        row = rows[place]
        shift = items[VALUE, row] * model.table[MEAN, place] - items[PRIOR, row]
        items[UTILITY, row] = items[PRIOR, row] + model.gaussians.influence * shift
        gradient[place] = worth = items[UTILITY, row] + items[BONUS, row]
        expected += policy[place] * worth
        magnitude += policy[place] * abs(worth)
    add_dots(model.gaussians.means, rows, model.vectors[G], unit, gradient)
    return expected, magnitude
