"""Σ πᵢ Uᵢ(π) and its gradient for one user ("Solving" in docs/method.md)."""

import math
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from purerec.policy.kernels.algebra import Matrix, Rows, add_dots, aligned, row_dot, symmetric_product, zero_block
from purerec.policy.kernels.table import (
    BY_KAPPA,
    BY_Z,
    CENTRE,
    COVARIANCE,
    KAPPA,
    MEAN,
    ROWS,
    VARIANCE,
    Weights,
    Z,
    integrate,
)
from purerec.runtime.arrays import Floats, Ints32
from purerec.runtime.jit import formula, implements, inner, leaf
from purerec.runtime.jit.simd import BLOCK, load_block, store, total

# The rows of `Workspace.items`.
VALUE = 0
BONUS = 1
PRIOR = 2
UTILITY = 3  # U when the item was last evaluated
SCORE = 4  # E[yₛ], for each stage
# The rows of `Workspace.cells`.
SPREAD = 0
MOMENTS = 1  # Var[y₁], Var[y₂], Cov[y₁, y₂]
INVERSE_S = 4
CELL_KAPPA = 5  # for each stage
# The rows of `Workspace.indices`.
EVERY = 0  # 0 to n - 1
CELL = 1  # each item's cell
SOURCE = 2  # each cell's index into the covariances
CURRENT = 3  # 1 where a cell's Σv, INVERSE_S and CELL_KAPPA are those of the present v
SHOWN = 4  # the places in the policy that are not 0
LISTED = 5  # scratch
# The first rows of `Workspace.vectors`. Then come, for each cell, Σv and each stage's Σw, without the spread.
V = 0
G = 1
_W = 2  # for each stage
_PRODUCTS = 4


class UserGaussians(NamedTuple):
    """One user's n candidates and how they are displayed."""

    means: Matrix  # (n, d)
    covariances: Matrix  # (all cells, d, d), in the precision of `means`
    cells: NDArray[np.integer]  # (n,)
    a: float
    b: float
    influence: float


class Workspace(NamedTuple):
    """
    All that does not depend on the policy, and room to work in. The user's c distinct cells are numbered from 0.
    Few arrays, with named rows, are quick to make and to pass.
    """

    gaussians: UserGaussians
    weights: Weights
    user: int  # the row of each array in `weights`
    items: Floats  # (rows, n)
    cells: Floats  # (rows, c)
    indices: Rows  # (rows, n + 1)
    vectors: Matrix  # (rows, d), in the precision of `means`
    table: Floats  # (table.ROWS, n)


@leaf
def _number_cells(cells: NDArray[np.integer], numbers: Ints32, indices: Rows) -> int:
    """Write the rows EVERY, CELL and SOURCE, and return c. `numbers` holds a 0 for each covariance."""
    distinct = 0
    for row in range(cells.size):
        known = numbers[cells[row]]
        indices[SOURCE, distinct] = cells[row]
        distinct += known == 0
        numbers[cells[row]] = known if known else distinct
        indices[EVERY, row], indices[CELL, row] = row, numbers[cells[row]] - 1
    return distinct


@inner
def new_workspace(gaussians: UserGaussians, weights: Weights, user: int, per_item: tuple[Matrix, ...]) -> Workspace:
    """With no offsets in its scores, and no PRIOR yet. `per_item` is value, bonus and spread, each (n,) or (1,)."""
    (count, size), stages, (value, bonus, spread) = gaussians.means.shape, len(weights), per_item
    indices = np.empty((LISTED + 1, count + 1), np.uint32)
    distinct = _number_cells(gaussians.cells, np.zeros(len(gaussians.covariances), np.int32), indices)
    items, cells = np.empty((SCORE + stages, count)), np.empty((CELL_KAPPA + stages, distinct))
    for row in range(count):
        items[VALUE, row], items[BONUS, row] = value[min(row, value.size - 1)], bonus[min(row, bonus.size - 1)]
        cells[SPREAD, indices[CELL, row]] = spread[min(row, spread.size - 1)]
    vectors = aligned((_PRODUCTS + (1 + stages) * distinct, size), gaussians.means.dtype)
    work = Workspace(gaussians, weights, user, items, cells, indices, vectors, np.empty((ROWS, count)))
    _find_moments(work)
    return work


@formula
def _product_row(work: Workspace, cell: int) -> int:
    """The row of `vectors` that holds the cell's Σv. Each stage's Σw follows."""
    return _PRODUCTS + (1 + len(work.weights)) * cell


@leaf
def _find_moments(work: Workspace) -> None:
    """Each item's SCORE, and each cell's Σw and MOMENTS."""
    gaussians, weights, user, items, cells, indices, vectors, _ = work
    for column in range(vectors.shape[1]):
        vectors[V, column] = np.nan  # no cell is current
    for stage in range(len(weights)):
        for column in range(vectors.shape[1]):
            vectors[_W + stage, column] = weights[stage][user, column]
        for row in range(items.shape[1]):
            items[SCORE + stage, row] = 0.0
        add_dots(gaussians.means, indices[EVERY][:-1], vectors[_W + stage], 1.0, items[SCORE + stage])
        for cell in range(cells.shape[1]):
            product, spread = _product_row(work, cell) + 1 + stage, cells[SPREAD, cell]
            symmetric_product(gaussians.covariances, indices[SOURCE, cell], vectors, _W + stage, product)
            cells[MOMENTS + stage, cell] = max(spread * row_dot(vectors, product, vectors, _W + stage), 0.0)
            if stage == 1:
                cells[MOMENTS + 2, cell] = spread * row_dot(vectors, product, vectors, _W)


@formula
def _describe_item(work: Workspace, row: int, place: int) -> None:
    """Copy the distribution of an item's scores to a column of the table."""
    cell, stages = work.indices[CELL, row], len(work.weights)
    for stage in range(stages):
        work.table[CENTRE + stage, place] = work.items[SCORE + stage, row]
        work.table[VARIANCE + stage, place] = work.cells[MOMENTS + stage, cell]
    if stages == 2:
        work.table[COVARIANCE, place] = work.cells[MOMENTS + 2, cell]


@leaf
def describe_priors(work: Workspace) -> None:
    """Put every item in the table as if being shown said nothing about it."""
    for row in range(work.items.shape[1]):
        _describe_item(work, row, row)
        work.table[Z, row] = work.table[KAPPA, row] = work.table[KAPPA + 1, row] = 0.0


@leaf
def find_priors(work: Workspace) -> None:
    describe_priors(work)
    integrate(work.weights, work.table, work.items.shape[1])
    for row in range(work.items.shape[1]):
        work.items[PRIOR, row] = work.items[VALUE, row] * work.table[MEAN, row]


@singledispatch
def evaluate(posterior: object, rows: Rows, policy: Floats, gradient: Floats) -> tuple[float, float]:
    """
    For the policy that gives `policy` (m,) to the items `rows` (m,) and nothing to the rest: Σ πᵢ (Uᵢ + bonusᵢ) and
    Σ πᵢ |Uᵢ + bonusᵢ|. The first one's gradient in those rows goes to `gradient` (m,).
    """
    raise NotImplementedError


@singledispatch
def mean_probit(posterior: object) -> float:
    """Σ πᵢ (a v·μᵢ + b) = a |v|² + b, at the policy last evaluated."""
    raise NotImplementedError


@implements(mean_probit, Workspace)
def _mean_probit(work: Workspace) -> float:
    return work.gaussians.a * row_dot(work.vectors, V, work.vectors, V) + work.gaussians.b


@formula
def _list_shown(work: Workspace, policy: Floats) -> int:
    """List the places in `policy` that are not 0, and count them."""
    shown = 0
    for place in range(policy.size):
        work.indices[SHOWN, np.uint32(shown)] = place
        shown += policy[place] != 0.0
    return shown


@formula
def _find_v(work: Workspace, rows: Rows, policy: Floats, shown: int) -> None:
    """Cells stay current if v does, as it does when a working set's answer is checked on all items."""
    size, change = work.vectors.shape[1], 0.0
    for start in range(0, size, BLOCK):
        v = zero_block(work.vectors)
        for entry in range(shown):
            place = work.indices[SHOWN, entry]
            v += policy[place] * load_block(work.gaussians.means, (rows[place], start), size)
        change += total(abs(v - load_block(work.vectors, (V, start), size)))
        store(work.vectors, (V, start), size, v)
    if change != 0.0:
        for cell in range(work.cells.shape[1]):
            work.indices[CURRENT, cell] = 0


@formula
def _visit_cells(work: Workspace, rows: Rows) -> None:
    """Σv, 1 / s and κ for the cells of `rows`."""
    a, cells, indices, vectors, stale = work.gaussians.a, work.cells, work.indices, work.vectors, 0
    for place in range(rows.size):
        cell = indices[CELL, rows[place]]
        indices[LISTED, np.uint32(stale)] = cell
        stale += 1 - indices[CURRENT, cell]
        indices[CURRENT, cell] = 1
    for entry in range(stale):
        cell = indices[LISTED, entry]
        symmetric_product(work.gaussians.covariances, indices[SOURCE, cell], vectors, V, _product_row(work, cell))
    for entry in range(stale):
        cell = indices[LISTED, entry]
        product, scale = _product_row(work, cell), a * cells[SPREAD, cell]
        inverse_s = 1.0 / math.sqrt(1.0 + max(a * scale * row_dot(vectors, product, vectors, V), 0.0))
        cells[INVERSE_S, cell] = inverse_s
        for stage in range(len(work.weights)):
            cells[CELL_KAPPA + stage, cell] = scale * row_dot(vectors, product + 1 + stage, vectors, V) * inverse_s


@formula
def _fill_table(work: Workspace, rows: Rows) -> None:
    gaussians, table = work.gaussians, work.table
    for place in range(rows.size):
        table[Z, place] = gaussians.b
    add_dots(gaussians.means, rows, work.vectors[V], gaussians.a, table[Z])
    for place in range(rows.size):
        cell = work.indices[CELL, rows[place]]
        table[Z, place] *= work.cells[INVERSE_S, cell]
        for stage in range(len(work.weights)):
            table[KAPPA + stage, place] = work.cells[CELL_KAPPA + stage, cell]
        _describe_item(work, rows[place], place)


@formula
def _find_g(work: Workspace, rows: Rows, policy: Floats, shown: int) -> float:
    """
    g = Σ πᵢ ∇ᵥUᵢ, from ∇z = (a / s)(μ - z a Σv / s) and ∇κ = (a / s)(Σw - κ a Σv / s).

    It is stored in a unit of value, which is returned, so that float32 rounds it alike in every currency.
    """
    gaussians, table, vectors = work.gaussians, work.table, work.vectors
    size, unit = vectors.shape[1], 1e-300
    for entry in range(shown):
        unit = max(unit, abs(work.items[VALUE, rows[work.indices[SHOWN, entry]]]))
    weight = gaussians.influence / unit
    for start in range(0, size, BLOCK):
        g = zero_block(vectors)
        for entry in range(shown):
            place = work.indices[SHOWN, entry]
            row = rows[place]
            cell = work.indices[CELL, row]
            slope, product = gaussians.a * work.cells[INVERSE_S, cell], _product_row(work, cell)
            share = policy[place] * work.items[VALUE, row] * weight * slope
            spread_share, through_s = share * work.cells[SPREAD, cell], table[BY_Z, place] * table[Z, place]
            term = share * table[BY_Z, place] * load_block(gaussians.means, (row, start), size)
            for stage in range(len(work.weights)):
                by_kappa = table[BY_KAPPA + stage, place]
                term += spread_share * by_kappa * load_block(vectors, (product + 1 + stage, start), size)
                through_s += by_kappa * table[KAPPA + stage, place]
            g += term - spread_share * slope * through_s * load_block(vectors, (product, start), size)
        store(vectors, (G, start), size, g)
    return unit


@implements(evaluate, Workspace)
def _evaluate(work: Workspace, rows: Rows, policy: Floats, gradient: Floats) -> tuple[float, float]:
    shown = _list_shown(work, policy)
    _find_v(work, rows, policy, shown)
    _visit_cells(work, rows)
    _fill_table(work, rows)
    integrate(work.weights, work.table, rows.size)
    unit = _find_g(work, rows, policy, shown)
    items, expected, magnitude = work.items, 0.0, 0.0
    for place in range(rows.size):
        row = rows[place]
        shift = items[VALUE, row] * work.table[MEAN, place] - items[PRIOR, row]
        items[UTILITY, row] = items[PRIOR, row] + work.gaussians.influence * shift
        gradient[place] = worth = items[UTILITY, row] + items[BONUS, row]
        expected += policy[place] * worth
        magnitude += policy[place] * abs(worth)
    add_dots(work.gaussians.means, rows, work.vectors[G], unit, gradient)
    return expected, magnitude
