"""Seeded problems and batches."""

import numpy as np
from scipy.special import expit

from purerec.policy import Display, Funnel, Linear, Problem, Sampled, Sigmoid
from purerec.policy.batch import ProblemBatch, Stage
from purerec.policy.constraints.limits import BatchLimits

EXACT = ["linear", "sigmoid", "funnel"]
UTILITIES = [*EXACT, "sampled"]


def random_covariances(rng, count, size, rank=None):
    factors = rng.normal(size=(count, size, rank or size + 2))
    return factors @ factors.mT / (size * factors.shape[2])


def random_problem(seed, kind="linear", count=12, size=4, currency=1.0, influence=1.0):
    rng = np.random.default_rng(seed)
    means, covariances = rng.normal(size=(count, size)) / np.sqrt(size), random_covariances(rng, 3, size)
    (w, other), value = rng.normal(size=(2, size)), currency * rng.uniform(0.5, 2, count)
    click = Sigmoid(w, rng.normal(-1, 1, count))
    utility = {
        "linear": Linear(w, value),
        "sigmoid": Sigmoid(w, click.offset, value),
        "funnel": Funnel(click, Sigmoid(other, -0.5), value),
        "sampled": Sampled(lambda x: expit(np.tanh(x @ w) + x @ other), value),
    }[kind]
    return Problem(means, covariances, rng.integers(3, size=count), utility, Display(1.5, -2.0), influence)


def random_batch(seed, counts=(30, 0, 3, 41, 1, 25), stages=1, limits=None, size=6):
    rng = np.random.default_rng(seed)
    total, user = sum(counts), np.repeat(np.arange(len(counts)), counts)
    cells = rng.integers(9, size=total).astype(np.int32)
    weights = rng.normal(size=(stages, len(counts), size)).astype(np.float32)
    return ProblemBatch(
        offsets=np.cumsum([0, *counts]),
        means=(rng.normal(size=(total, size)) / np.sqrt(size)).astype(np.float32),
        covariances=random_covariances(rng, 9, size).astype(np.float32),
        cells=cells,
        spread=rng.uniform(0.2, 1, (len(counts), 9)).astype(np.float32)[user, cells],
        value=rng.uniform(-0.5, 5, total),
        bonus=np.zeros(total),
        stages=tuple(Stage(w, expit(rng.normal(-1, 1.5, total))) for w in weights),
        display=Display(2.0, -2.5),
        limits=limits or BatchLimits(5),
    )


def finite_differences(function, point, step=1e-5):
    return np.array([function(point + nudge) - function(point - nudge) for nudge in step * np.eye(point.size)]) / (
        2 * step
    )
