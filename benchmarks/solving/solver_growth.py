"""How the time of `solve` grows with items, dimensions and cells, and what one user of a batch costs. One core."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit
from solver_cases import Case, geometric_mean, make_case, microseconds, parser_for, read, use_one_core
from threadpoolctl import threadpool_limits

from purerec.policy import Display
from purerec.policy.batch import ProblemBatch, Settings, Stage, solve_batch
from purerec.policy.constraints.limits import BatchLimits

USERS = 10
BASE = {"items": 1000, "size": 32, "cells": 100}
SWEEPS = {"items": (100, 1000, 10_000), "size": (16, 32, 64, 128), "cells": (1, 10, 100, 1000)}


def resized(case: Case, size: int, cells: int) -> Case:
    """The same problem seen through a random map to `size` dimensions, with its covariances dealt out to `cells`."""
    random, stored = np.random.default_rng(0), case.means.shape[1]
    basis = np.linalg.qr(random.normal(size=(max(size, stored),) * 2)).Q[:stored, :size].astype(np.float32)
    covariances = basis.T @ case.covariances[case.cells[:cells]] @ basis
    dealt = np.arange(len(case.means)) % len(covariances)
    return replace(case, means=case.means @ basis, covariances=covariances, cells=dealt, w=case.w @ basis)


def best_items(factors: dict[str, np.ndarray], users: int, count: int) -> np.ndarray:
    return np.argsort(-factors["user_factors"][:users] @ factors["item_factors"].T)[:, :count]


def time_solve(factors: dict[str, np.ndarray], items: int, size: int, cells: int) -> float:
    settings = {"priced": False, "a": 6.5, "b": -3.35, "eta": 1.0, "cap": 1.0, "best_known": np.nan}
    ranked = enumerate(best_items(factors, USERS, items))
    cases = [
        resized(make_case(factors, settings | {"user": user, "items": rows}), size, cells) for user, rows in ranked
    ]
    return geometric_mean(microseconds(case.solve) for case in cases)


def make_batch(factors: dict[str, np.ndarray], stages: int, users: int = 500) -> ProblemBatch:
    """Each user's best 100 items at their prices, for slates of 10, with made-up probabilities."""
    random, items, w = (
        np.random.default_rng(0),
        best_items(factors, users, 100).ravel(),
        factors["user_factors"][:users],
    )
    return ProblemBatch(
        offsets=100 * np.arange(users + 1),
        means=factors["item_factors"][items],
        covariances=factors["covariances"],
        cells=factors["item_category"][items].astype(np.int32),
        spread=np.ones(items.size, np.float32),
        value=factors["item_price"][items].astype(float),
        bonus=np.zeros(items.size),
        stages=tuple(
            Stage(np.roll(w, stage, 0) + w, expit(random.normal(-2, 1, items.size))) for stage in range(stages)
        ),
        display=Display(2.36, -3.45),
        limits=BatchLimits(10),
    )


def main() -> None:
    factors, _ = read(parser_for(__doc__).parse_args().cases)
    use_one_core()
    threadpool_limits(1)
    base = time_solve(factors, **BASE)
    print(f"A new Problem and its solve at η = 1, as a ratio to {BASE} at {base:.0f} µs")
    for name, values in SWEEPS.items():
        ratios = [f"{value}: {time_solve(factors, **BASE | {name: value}) / base:.2f}" for value in values]
        print(f"  {name:6}", *ratios, sep="   ")
    print("solve_batch at explore 0.02, µs a user")
    for name, stages, influence in (("influence 0", 1, 0), ("sigmoid", 1, 1), ("funnel", 2, 1)):
        batch = make_batch(factors, stages)
        time = microseconds(partial(solve_batch, batch, Settings(influence, 0.02)), 5) / (batch.offsets.size - 1)
        print(f"  {name:12} {time:.1f}")


if __name__ == "__main__":
    main()
