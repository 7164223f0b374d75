"""Many users' problems at once, under business rules. No Python runs for each user."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from purerec.policy import batch_kernels
from purerec.policy.batch_kernels import BatchArrays, BatchSolution
from purerec.policy.checks import as_array, as_cells, as_number, as_policy, require_finite
from purerec.policy.constraints.limits import BatchLimits
from purerec.policy.display import Display
from purerec.policy.kernels.algebra import aligned
from purerec.policy.kernels.objective import UserGaussians
from purerec.policy.network.objective import NetworkArrays
from purerec.policy.network.samples import PAIRS, SAMPLES, HiddenLayer, Normals
from purerec.policy.posterior.calibration import CalibratedHeads
from purerec.policy.posterior.importance_sampling import balanced_normals, covariance_roots
from purerec.policy.problem import Problem
from purerec.policy.utilities.funnel import Funnel, FunnelWeights
from purerec.policy.utilities.sampled import Sampled
from purerec.policy.utilities.sigmoid import Sigmoid, SigmoidWeights
from purerec.runtime.arrays import Floats, Floats32, Ints, Ints32
from purerec.runtime.errors import InputError
from purerec.runtime.jit.simd import BLOCK

__all__ = [
    "BatchSolution",
    "HiddenLayer",
    "PriorBatch",
    "ProblemBatch",
    "Settings",
    "Stage",
    "posterior_batch",
    "solve_batch",
    "solve_priors",
    "user_problem",
]

_UNEVEN_ROWS = "A batch's offsets must rise from 0 to the number of rows in each of its arrays."


@dataclass(frozen=True)
class Stage:
    """sigmoid(w·x + offset), with the offset that makes its prior mean `probability`, given any stage before it."""

    w: Floats32  # (users, d)
    probability: Floats  # (total,)
    layer: HiddenLayer | None = None  # adds to w·x, and the posterior is then sampled. All stages have one, or none


@dataclass(frozen=True)
class ProblemBatch:
    """The utility is value × one stage, or value × two for a funnel."""

    offsets: Ints  # (users + 1,) user u's candidates are rows offsets[u]:offsets[u + 1], of which there may be none
    means: Floats32  # (total, d)
    covariances: Floats32  # (cells, d, d), trusted to be positive semi-definite
    cells: Ints32  # (total,)
    spread: Floats32  # (total,) multiplies the cell's covariance; equal within one user's cell
    value: Floats  # (total,)
    bonus: Floats  # (total,) added to the utility in the objective only
    stages: tuple[Stage, ...]
    display: Display
    limits: BatchLimits
    roots: Floats32 | None = None  # `covariance_roots(covariances)`, which sampling otherwise finds for each batch


class PriorBatch(NamedTuple):
    """The part of a `ProblemBatch` that holds without the display effect."""

    offsets: Ints
    value: Floats
    probabilities: Sequence[Floats]  # each stage's
    bonus: Floats
    limits: BatchLimits


@dataclass(frozen=True)
class Settings:
    influence: float  # from 0 to 1
    explore: float  # the share of the top-k's mean |U| that variety may cost
    eta: float | None = None  # in the utility's units; overrides `explore`

    def __post_init__(self) -> None:
        vars(self).update(
            influence=as_number("influence", self.influence, 0.0, 1.0),
            explore=as_number("explore", self.explore, 0.0),
            eta=None if self.eta is None else as_number("eta", self.eta, 0.0),
        )


def solve_batch(batch: ProblemBatch, settings: Settings) -> BatchSolution:
    """
    Each user's best policy within their limits. It is the same, to the bit, whoever else is in the batch.

        policy = solve_batch(batch, Settings(influence=1.0, explore=0.02)).policy  # (total,)
    """
    solution = solve_priors(_priors(batch), settings)
    if settings.influence > 0.0:
        _require_cells(batch)
        users = _kernel_arrays(batch, settings.influence, solution.prior)
        if _is_sampled(batch):
            batch_kernels.solve_sampled(users, _network(batch), batch.limits, solution)
        else:
            batch_kernels.solve_posteriors(users, batch.limits, solution)
    return solution


def solve_priors(batch: PriorBatch, settings: Settings) -> BatchSolution:
    """`solve_batch` at influence 0. At any other, this is where the solver starts."""
    offsets, bonus, prior = _checked_rows(batch)
    count, eta = offsets.size - 1, settings.eta
    if eta is None:
        eta = 0.0 if settings.explore == settings.influence == 0.0 else np.nan
    solution = BatchSolution(np.empty(prior.size), prior.copy(), prior, np.full(count, eta), np.ones(count, np.bool_))
    batch_kernels.solve_priors(offsets, bonus, batch.limits, settings.explore, solution)
    return solution


def posterior_batch(batch: ProblemBatch, policy: ArrayLike) -> Floats:
    """(total,) the utilities at influence 1 under `policy` (total,). U is linear in the influence."""
    policy = as_policy(policy, batch.value.size).copy()
    out = np.empty((1 + len(batch.stages), policy.size))
    _require_cells(batch)
    users = _kernel_arrays(batch, 1.0, _checked_rows(_priors(batch))[2])
    if _is_sampled(batch):
        batch_kernels.assess_sampled(users, _network(batch), policy, out[0])
    else:
        batch_kernels.assess(users, 0, batch.offsets.size - 1, policy, out)
    return out[0]


def user_problem(batch: ProblemBatch, user: int, influence: float = 1.0) -> Problem:
    """One user who has candidates, as an ordinary problem: the same utilities, without the bonus and the limits."""
    rows = slice(batch.offsets[user], batch.offsets[user + 1])
    used, first, cells = np.unique(batch.cells[rows], return_index=True, return_inverse=True)
    covariances = batch.covariances[used] * batch.spread[rows][first, None, None].astype(float)
    utility = _sampled_utility(batch, user, rows) if _is_sampled(batch) else _exact_utility(batch, user, rows)
    problem = Problem(batch.means[rows], covariances, cells, utility, batch.display, influence, check=False)
    if _is_sampled(batch):
        problem.prior_utility()  # fixes the offsets on these samples, whatever estimator the utility is later given
    return problem


def _exact_utility(batch: ProblemBatch, user: int, rows: slice) -> Sigmoid | Funnel:
    means, value = batch.means[rows].astype(float), batch.value[rows]
    out = np.empty((1 + len(batch.stages), value.size))
    users = _kernel_arrays(batch, 1.0, prior=batch.value)  # the prior does not bear on the scores
    batch_kernels.assess(users, user, user + 1, np.zeros(value.size), out)
    parts = [(stage.w[user], score - means @ stage.w[user]) for stage, score in zip(batch.stages, out[1:], strict=True)]
    return Sigmoid(*parts[0], value) if len(parts) == 1 else Funnel(Sigmoid(*parts[0]), Sigmoid(*parts[1]), value)


def _sampled_utility(batch: ProblemBatch, user: int, rows: slice) -> Sampled:
    scores = [partial(_score, stage, user) for stage in batch.stages]
    return Sampled(CalibratedHeads(scores, [stage.probability[rows] for stage in batch.stages]), batch.value[rows])


def _score(stage: Stage, user: int, samples: Floats) -> Floats:
    assert stage.layer
    weights, bias, output = stage.layer
    return samples @ stage.w[user] + np.maximum(samples @ weights + bias[user], 0) @ output


def _is_sampled(batch: ProblemBatch) -> bool:
    return any(stage.layer for stage in batch.stages)


def _network(batch: ProblemBatch) -> NetworkArrays:
    layers = tuple(
        HiddenLayer(*(as_array("layer", part, np.float32) for part in stage.layer))
        for stage in batch.stages
        if stage.layer
    )
    size, hidden = batch.means.shape[1], layers[0].output.size
    shapes = [[(size, hidden), (batch.offsets.size - 1, hidden), (hidden,)]] * len(batch.stages)
    if max(size, hidden) > BLOCK or [[part.shape for part in layer] for layer in layers] != shapes:
        raise InputError(f"Each stage needs a hidden layer of one shape, with at most {BLOCK} inputs and units.")
    roots = covariance_roots(batch.covariances.astype(float)) if batch.roots is None else batch.roots
    return NetworkArrays(layers, as_array("roots", roots, np.float32), _normals(size))


@cache
def _normals(size: int) -> Normals:
    """Those of a `Sampled` utility at its defaults."""
    normals = balanced_normals(SAMPLES, size, 0)[:PAIRS]
    by_pair, by_axis = aligned((PAIRS, size), np.dtype(np.float32)), aligned((size, PAIRS), np.dtype(np.float32))
    by_pair[:], by_axis[:] = normals, normals.T
    return Normals(by_pair, by_axis)


def _priors(batch: ProblemBatch) -> PriorBatch:
    if not len(batch.means) == len(batch.cells) == len(batch.spread) == len(batch.value):
        raise InputError(_UNEVEN_ROWS)
    probabilities = [stage.probability for stage in batch.stages]
    return PriorBatch(batch.offsets, batch.value, probabilities, batch.bonus, batch.limits)


def _checked_rows(batch: PriorBatch) -> tuple[Ints, Floats, Floats]:
    """The offsets, the bonus and the prior utilities."""
    offsets, bonus = as_array("offsets", batch.offsets, np.int64), as_array("bonus", batch.bonus)
    listed, lengths = offsets.tolist(), set(map(len, (batch.value, bonus, *batch.probabilities)))
    if listed[0] != 0 or listed != sorted(listed) or lengths != {listed[-1]}:
        raise InputError(_UNEVEN_ROWS)
    prior = prod(batch.probabilities, start=np.asarray(batch.value, float))
    require_finite("value × probability", prior)
    require_finite("bonus", bonus)
    return offsets, bonus, prior


def _require_cells(batch: ProblemBatch) -> None:
    if batch.cells.size:
        as_cells(batch.cells, batch.cells.size, len(batch.covariances))


def _kernel_arrays(batch: ProblemBatch, influence: float, prior: Floats) -> BatchArrays:
    means = as_array("means", batch.means, np.float32)
    covariances = as_array("covariances", batch.covariances, np.float32)
    cells, weights = as_array("cells", batch.cells, np.int32), [as_array("w", stage.w) for stage in batch.stages]
    return BatchArrays(
        as_array("offsets", batch.offsets, np.int64),
        UserGaussians(means, covariances, cells, batch.display.a, batch.display.b, influence),
        as_array("spread", batch.spread, np.float32),
        as_array("value", batch.value),
        as_array("bonus", batch.bonus),
        as_array("prior", prior),
        SigmoidWeights(*weights) if len(weights) == 1 else FunnelWeights(*weights),
        tuple(as_array("probability", stage.probability) for stage in batch.stages),
    )
