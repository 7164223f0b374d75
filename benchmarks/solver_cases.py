"""Policy problems over real factors, and a timer, for the solver's benchmarks."""

import argparse
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from purerec.policy import Display, Linear, Problem, Solution, solve


@dataclass(frozen=True)
class Case:
    means: np.ndarray
    covariances: np.ndarray  # of every category, in use or not
    cells: np.ndarray
    w: np.ndarray
    value: np.ndarray
    a: float
    b: float
    eta: float
    cap: float
    best_known: float = np.nan

    @property
    def kind(self) -> str:
        return f"n={len(self.means)} η={self.eta:g} cap={self.cap:g}"

    def problem(self, utility: Callable[..., Any] = Linear) -> Problem:
        return Problem(
            self.means, self.covariances, self.cells, utility(self.w, value=self.value), Display(self.a, self.b)
        )

    def solve(self, utility: Callable[..., Any] = Linear) -> Solution:
        """What is timed: building and checking a new problem, and solving it."""
        return solve(self.problem(utility), self.eta, self.cap)

    def reaches(self, objective: Any) -> Any:
        return objective >= self.best_known - 1e-3 * abs(self.best_known)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", type=Path, help="the folder that holds solver.jsonl and factors.npz")
    return parser


def read(folder: Path) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
    """The factors, and each case's description."""
    lines = (folder / "solver.jsonl").read_text().splitlines()
    return dict(np.load(folder / "factors.npz")), [json.loads(line) for line in lines]


def make_case(factors: dict[str, np.ndarray], described: dict[str, Any]) -> Case:
    items = described["items"]
    prices = factors["item_price"][items].astype(float)
    return Case(
        factors["item_factors"][items],
        factors["covariances"],
        factors["item_category"][items],
        factors["user_factors"][described["user"]],
        prices / prices.mean() if described["priced"] else np.ones(len(items)),
        *(described[name] for name in ("a", "b", "eta", "cap", "best_known")),
    )


def use_one_core() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def microseconds(work: Callable[[], Any], repeats: int = 7) -> float:
    """The best of several runs, so that compiling and other processes count for no one."""
    times = []
    for _ in range(repeats):
        started = perf_counter()
        work()
        times.append(perf_counter() - started)
    return 1e6 * min(times)


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))
