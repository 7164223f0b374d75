"""One user's problem as kernels hold it: all that does not depend on the policy, and room to work in."""

from typing import Any, NamedTuple

import numpy as np

from purerec.policy.kernels.algebra import Matrix, Rows, add_dots, row_dot, symmetric_product
from purerec.policy.kernels.layout import aligned
from purerec.policy.kernels.table import CENTRE, COVARIANCE, KAPPA, MEAN, ROWS, VARIANCE, Z, integrate
from purerec.runtime.arrays import Floats, Ints32
from purerec.runtime.jit import formula, inner, leaf

# The rows of `Model.items`.
VALUE = 0
BONUS = 1
PRIOR = 2
UTILITY = 3  # U when the item was last evaluated
SCORE = 4  # E[yₛ], for each stage
# The rows of `Model.cells`.
SPREAD = 0
MOMENTS = 1  # Var[y₁], Var[y₂], Cov[y₁, y₂]
INVERSE_S = 4
CELL_KAPPA = 5  # for each stage
# The rows of `Model.indices`.
EVERY = 0  # 0 to n - 1
CELL = 1  # each item's cell
SOURCE = 2  # each cell's index into the covariances
CURRENT = 3  # 1 where a cell's Σv, INVERSE_S and CELL_KAPPA are those of the present v
SHOWN = 4  # the places in the policy that are not 0
LISTED = 5  # scratch
# The first rows of `Model.vectors`. Then come, for each cell, Σv and each stage's Σw, without the spread.
V = 0
G = 1
_W = 2  # for each stage
_PRODUCTS = 4


class Gaussians(NamedTuple):
    """One user's n candidates and how they are displayed."""

    means: Matrix  # (n, d)
    covariances: Matrix  # (all cells, d, d), in the precision of `means`
    cells: Any  # (n,) integers
    a: float
    b: float
    influence: float


class Model(NamedTuple):
    """The user's c distinct cells are numbered from 0. Few arrays, with named rows, are quick to make and to pass."""

    gaussians: Gaussians
    weights: Any  # the utility's named tuple: see `table.integrate`
    user: int  # the row of each array in `weights`
    items: Floats  # (rows, n)
    cells: Floats  # (rows, c)
    indices: Rows  # (rows, n + 1)
    vectors: Matrix  # (rows, d), in the precision of `means`
    table: Floats  # (table.ROWS, n)


@leaf
def number_cells(cells: Ints32, numbers: Ints32, indices: Rows) -> int:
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
def new_model(gaussians: Gaussians, weights: Any, user: int) -> Model:
    """A model to be completed: its caller writes VALUE, BONUS, offsets in SCORE and each SPREAD, then `prepare`s it."""
    (count, size), stages = gaussians.means.shape, len(weights)
    indices = np.empty((LISTED + 1, count + 1), np.uint32)
    distinct = number_cells(gaussians.cells, np.zeros(len(gaussians.covariances), np.int32), indices)
    items, cells = np.empty((SCORE + stages, count)), np.empty((CELL_KAPPA + stages, distinct))
    vectors = aligned((_PRODUCTS + (1 + stages) * distinct, size), gaussians.means.dtype)
    return Model(gaussians, weights, user, items, cells, indices, vectors, np.empty((ROWS, count)))


@formula
def product_row(model: Model, cell: int) -> int:
    """The row of `vectors` that holds the cell's Σv. Each stage's Σw follows."""
    return _PRODUCTS + (1 + len(model.weights)) * cell


@leaf
def prepare(model: Model) -> None:
    """Add w·μ to each SCORE, and find each cell's Σw and MOMENTS."""
    gaussians, weights, user, items, cells, indices, vectors, _ = model
    for column in range(vectors.shape[1]):
        vectors[V, column] = np.nan  # no cell is current
    for stage in range(len(weights)):
        for column in range(vectors.shape[1]):
            vectors[_W + stage, column] = weights[stage][user, column]
        add_dots(gaussians.means, indices[EVERY][:-1], vectors[_W + stage], 1.0, items[SCORE + stage])
        for cell in range(cells.shape[1]):
            product, spread = product_row(model, cell) + 1 + stage, cells[SPREAD, cell]
            symmetric_product(gaussians.covariances, indices[SOURCE, cell], vectors, _W + stage, product)
            cells[MOMENTS + stage, cell] = max(spread * row_dot(vectors, product, vectors, _W + stage), 0.0)
            if stage == 1:
                cells[MOMENTS + 2, cell] = spread * row_dot(vectors, product, vectors, _W)


@formula
def describe_item(model: Model, row: int, place: int) -> None:
    """Copy the distribution of an item's scores to a column of the table."""
    cell, stages = model.indices[CELL, row], len(model.weights)
    for stage in range(stages):
        model.table[CENTRE + stage, place] = model.items[SCORE + stage, row]
        model.table[VARIANCE + stage, place] = model.cells[MOMENTS + stage, cell]
    if stages == 2:
        model.table[COVARIANCE, place] = model.cells[MOMENTS + 2, cell]


@leaf
def describe_priors(model: Model) -> None:
    """Put every item in the table as if being shown said nothing about it."""
    for row in range(model.items.shape[1]):
        describe_item(model, row, row)
        model.table[Z, row] = model.table[KAPPA, row] = model.table[KAPPA + 1, row] = 0.0


@leaf
def find_priors(model: Model) -> None:
    describe_priors(model)
    integrate(model.weights, model.table, model.items.shape[1])
    for row in range(model.items.shape[1]):
        model.items[PRIOR, row] = model.items[VALUE, row] * model.table[MEAN, row]
