"""One user's problem as kernels hold it: all that does not depend on the policy, and room to work in."""

from typing import Any, NamedTuple

import numpy as np

from purerec.policy.kernels.algebra import Matrix, row_dot, symmetric_product
from purerec.policy.kernels.inner import formula, inner, leaf
from purerec.policy.kernels.table import CENTRE, COVARIANCE, KAPPA, MEAN, ROWS, VARIANCE, Z, integrate
from purerec.runtime.arrays import Floats, Ints, Ints32

# The rows of `Model.items`.
VALUE = 0
BONUS = 1
PRIOR = 2
UTILITY = 3  # U when the item was last evaluated
SCORE = 4  # E[yₛ], for each stage
# The columns of `Model.cells`.
SPREAD = 0
MOMENTS = 1  # Var[y₁], Var[y₂], Cov[y₁, y₂]
INVERSE_S = 4
CELL_KAPPA = 5  # for each stage


class Gaussians(NamedTuple):
    """One user's n candidates and how they are displayed."""

    means: Matrix  # (n, d)
    covariances: Matrix  # (all cells, d, d), in the precision of `means`
    cells: Ints32  # (n,)
    a: float
    b: float
    influence: float


class Model(NamedTuple):
    """The user's c distinct cells are numbered from 0, in order of appearance."""

    gaussians: Gaussians
    weights: Any  # the utility's named tuple: see `table.integrate`
    user: int  # the row of each array in `weights`
    items: Floats  # (rows named above, n)
    cell: Ints  # (n,) each item's cell
    source: Ints  # (c,) each cell's index into the covariances
    cells: Floats  # (c, columns named above)
    products: Floats  # ((1 + stages) c, d): for each cell Σv, then Σwₛ, without the spread
    table: Floats  # (table.ROWS, n)
    vectors: Floats  # (2, d) scratch
    marks: Ints  # (c,) scratch, all -1 between evaluations
    listed: Ints  # (n,) scratch
    amounts: Floats  # like `listed`


@inner
def new_model(gaussians: Gaussians, weights: Any, user: int) -> Model:
    """A model to be completed: its caller writes VALUE, BONUS, offsets in SCORE and each SPREAD, then `prepare`s it."""
    (count, size), stages = gaussians.means.shape, len(weights)
    number, cell = np.zeros(len(gaussians.covariances), np.int32), np.empty(count, np.int64)
    source, distinct = np.empty(count + 1, np.int64), 0
    for row in range(count):
        index = gaussians.cells[row]
        known = number[index]
        source[distinct] = index
        distinct += known == 0
        number[index] = known if known else distinct
        cell[row] = number[index] - 1
    products, room = np.empty(((1 + stages) * distinct, size)), count
    items, cells = np.empty((SCORE + stages, count)), np.empty((distinct, CELL_KAPPA + stages))
    scratch = np.empty((ROWS, count)), np.empty((2, size)), np.empty(distinct, np.int64)
    return Model(
        gaussians,
        weights,
        user,
        items,
        cell,
        source,
        cells,
        products,
        scratch[0],
        scratch[1],
        scratch[2],
        np.empty(room, np.int64),
        np.empty(room),
    )


@leaf
def prepare(model: Model) -> None:
    """Add w·μ to each SCORE, and find each cell's Σw and MOMENTS."""
    gaussians, weights, user, stages = model.gaussians, model.weights, model.user, len(model.weights)
    for stage in range(stages):
        for row in range(model.cell.size):
            model.items[SCORE + stage, row] += row_dot(gaussians.means, row, weights[stage], user)
    for cell in range(len(model.cells)):
        model.marks[cell] = -1
        spread = model.cells[cell, SPREAD]
        for stage in range(stages):
            product = (1 + stages) * cell + 1 + stage
            symmetric_product(gaussians.covariances, model.source[cell], weights[stage], user, model.products, product)
            model.cells[cell, MOMENTS + stage] = max(
                spread * row_dot(model.products, product, weights[stage], user), 0.0
            )
            if stage == 1:
                model.cells[cell, MOMENTS + 2] = spread * row_dot(model.products, product, weights[0], user)


@formula
def describe_item(model: Model, row: int, place: int) -> None:
    """Copy the distribution of an item's scores to a column of the table."""
    cell, stages = model.cell[row], len(model.weights)
    for stage in range(stages):
        model.table[CENTRE + stage, place] = model.items[SCORE + stage, row]
        model.table[VARIANCE + stage, place] = model.cells[cell, MOMENTS + stage]
    if stages == 2:
        model.table[COVARIANCE, place] = model.cells[cell, MOMENTS + 2]


@leaf
def describe_priors(model: Model) -> None:
    """Put every item in the table as if being shown said nothing about it."""
    for row in range(model.cell.size):
        describe_item(model, row, row)
        model.table[Z, row] = model.table[KAPPA, row] = model.table[KAPPA + 1, row] = 0.0


@leaf
def find_priors(model: Model) -> None:
    describe_priors(model)
    integrate(model.weights, model.table, model.cell.size)
    for row in range(model.cell.size):
        model.items[PRIOR, row] = model.items[VALUE, row] * model.table[MEAN, row]
