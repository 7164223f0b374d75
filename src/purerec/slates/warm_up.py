"""Compiling the kernels that solve and draw, before there is a model."""

import numpy as np

from purerec.policy import BatchLimits, Display
from purerec.policy.batch import ProblemBatch, Settings, Stage, solve_batch
from purerec.slates.draw import draw


def warm_up_solver(stages: int) -> None:
    """Make a slate of one item, from arrays of the types that a plan uses."""
    offsets, one, vectors = np.arange(2), np.ones(1), np.ones((1, 1), np.float32)
    batch = ProblemBatch(
        offsets=offsets,
        means=vectors,
        covariances=vectors[None],
        cells=np.zeros(1, np.int32),
        spread=vectors[0],
        value=one,
        bonus=one,
        stages=(Stage(vectors, one / 2),) * stages,
        display=Display(1.0, 0.0),
        limits=BatchLimits(1),
    )
    solution = solve_batch(batch, Settings(influence=0.0, explore=0.0))
    draw(offsets, solution.policy, solution.utility, batch.limits, np.zeros(1))
