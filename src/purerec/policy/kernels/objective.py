"""Σ πᵢ Uᵢ(π) and its gradient ("Solving" in docs/method.md). `reference.py` is the readable version."""

import math
from functools import singledispatch
from typing import Any

from purerec.policy.kernels.algebra import add_rows, row_dot, symmetric_product
from purerec.policy.kernels.inner import formula, implements
from purerec.policy.kernels.lanes import BLOCK, fill_block, load_block, store
from purerec.policy.kernels.model import (
    BONUS,
    CELL_KAPPA,
    INVERSE_S,
    PRIOR,
    SPREAD,
    UTILITY,
    VALUE,
    Model,
    describe_item,
)
from purerec.policy.kernels.table import BY_KAPPA, BY_Z, KAPPA, MEAN, Z, integrate
from purerec.runtime.arrays import Floats, Ints

_V, _G = 0, 1  # the rows of `Model.vectors`


@singledispatch
def evaluate(model: Any, rows: Ints, policy: Floats, gradient: Floats) -> tuple[float, float]:
    """
    For the policy that gives `policy` (m,) to the items `rows` (m,) and nothing to the rest: Σ πᵢ (Uᵢ + bonusᵢ) and
    Σ πᵢ |Uᵢ + bonusᵢ|. The first one's gradient in those rows goes to `gradient` (m,). This is all that a solver asks.
    """
    raise NotImplementedError


@formula
def _find_v(model: Model, rows: Ints, policy: Floats) -> None:
    for column in range(model.vectors.shape[1]):
        model.vectors[_V, column] = 0.0
    shown = 0
    for place in range(rows.size):
        model.listed[shown], model.amounts[shown] = rows[place], policy[place]
        shown += policy[place] != 0.0
    add_rows(model.gaussians.means, model.listed, model.amounts, shown, model.vectors, _V)


@formula
def _visit_cells(model: Model, rows: Ints) -> None:
    """Σv, 1 / s and κ for the cells of `rows`."""
    a, stages, cells, count = model.gaussians.a, len(model.weights), model.cells, 0
    for place in range(rows.size):
        cell = model.cell[rows[place]]
        model.listed[count] = cell
        count += model.marks[cell] < 0
        model.marks[cell] = 0
    for place in range(count):
        cell = model.listed[place]
        product = (1 + stages) * cell
        symmetric_product(model.gaussians.covariances, model.source[cell], model.vectors, _V, model.products, product)
    for place in range(count):
        cell = model.listed[place]
        model.marks[cell] = -1
        product, scale = (1 + stages) * cell, a * cells[cell, SPREAD]
        inverse_s = 1.0 / math.sqrt(1.0 + max(a * scale * row_dot(model.products, product, model.vectors, _V), 0.0))
        cells[cell, INVERSE_S] = inverse_s
        for stage in range(stages):
            alignment = row_dot(model.products, product + 1 + stage, model.vectors, _V)
            cells[cell, CELL_KAPPA + stage] = scale * alignment * inverse_s


@formula
def _fill_table(model: Model, rows: Ints) -> None:
    gaussians = model.gaussians
    for place in range(rows.size):
        row = rows[place]
        cell = model.cell[row]
        similarity = row_dot(gaussians.means, row, model.vectors, _V)
        model.table[Z, place] = (gaussians.a * similarity + gaussians.b) * model.cells[cell, INVERSE_S]
        for stage in range(len(model.weights)):
            model.table[KAPPA + stage, place] = model.cells[cell, CELL_KAPPA + stage]
        describe_item(model, row, place)


@formula
def _find_g(model: Model, rows: Ints, policy: Floats) -> None:
    """g = Σ πᵢ ∇ᵥUᵢ, from ∇z = (a / s)(μ - z a Σv / s) and ∇κ = (a / s)(Σw - κ a Σv / s)."""
    a, table, stages, shown = model.gaussians.a, model.table, len(model.weights), 0
    for place in range(rows.size):
        model.listed[shown] = place
        shown += policy[place] != 0.0
    size = model.vectors.shape[1]
    for start in range(0, size, BLOCK):
        g = fill_block(0.0)
        for entry in range(shown):
            place = model.listed[entry]
            row = rows[place]
            cell = model.cell[row]
            slope, product = a * model.cells[cell, INVERSE_S], (1 + stages) * cell
            share = policy[place] * model.items[VALUE, row] * model.gaussians.influence * slope
            spread_share, through_s = share * model.cells[cell, SPREAD], table[BY_Z, place] * table[Z, place]
            term = share * table[BY_Z, place] * load_block(model.gaussians.means, (row, start), size)
            for stage in range(stages):
                by_kappa = table[BY_KAPPA + stage, place]
                term += spread_share * by_kappa * load_block(model.products, (product + 1 + stage, start), size)
                through_s += by_kappa * table[KAPPA + stage, place]
            g += term - spread_share * slope * through_s * load_block(model.products, (product, start), size)
        store(model.vectors, (_G, start), size, g)


@implements(evaluate, Model)
def _evaluate(model: Model, rows: Ints, policy: Floats, gradient: Floats) -> tuple[float, float]:
    _find_v(model, rows, policy)
    _visit_cells(model, rows)
    _fill_table(model, rows)
    integrate(model.weights, model.table, rows.size)
    _find_g(model, rows, policy)
    items, expected, magnitude = model.items, 0.0, 0.0
    for place in range(rows.size):
        row = rows[place]
        shift = items[VALUE, row] * model.table[MEAN, place] - items[PRIOR, row]
        items[UTILITY, row] = items[PRIOR, row] + model.gaussians.influence * shift
        worth = items[UTILITY, row] + items[BONUS, row]
        expected += policy[place] * worth
        magnitude += policy[place] * abs(worth)
        gradient[place] = worth + row_dot(model.gaussians.means, row, model.vectors, _G)
    return expected, magnitude
