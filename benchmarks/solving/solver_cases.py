"""Policy problems over real factors, and a timer, for the solver's benchmarks."""

import argparse
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

from purerec.data.journey import load_journey
from purerec.policy import Display, Linear, Problem, Solution, solve

Factors = dict[str, np.ndarray]
Description = dict[str, Any]
# Items, η, cap, and whether an item's value is its price.
KINDS = [(100, 10, 1, False), (100, 1, 1, False), (100, 0.1, 1, False), (200, 1, 0.1, True), (200, 0.1, 0.1, False)]
KINDS += [(1000, 10, 1, False), (1000, 1, 1, False)]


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

    def problem(self, utility: Callable[..., Any] = Linear, check: bool = False) -> Problem:
        display = Display(self.a, self.b)
        return Problem(
            self.means, self.covariances, self.cells, utility(self.w, value=self.value), display, check=check
        )

    def solve(self, utility: Callable[..., Any] = Linear, check: bool = False) -> Solution:
        """What is timed: building a new problem, and solving it."""
        return solve(self.problem(utility, check), self.eta, self.cap)

    def in_precision(self, dtype: type) -> "Case":
        return replace(self, means=self.means.astype(dtype), covariances=self.covariances.astype(dtype))

    def reaches(self, objective: Any) -> Any:
        return objective >= self.best_known - 1e-3 * abs(self.best_known)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "cases", type=Path, nargs="?", help="a folder with solver.jsonl and factors.npz, in place of generated cases"
    )
    return parser


def read(folder: Path | None) -> tuple[Factors, list[Description]]:
    """The factors, and each case's description. Without a folder they are made from Complete Journey."""
    if folder is None:
        factors, random = _journey_factors(), np.random.default_rng(0)
        return factors, [case for kind in KINDS for case in _draw_kind(factors, *kind, random)]
    lines = (folder / "solver.jsonl").read_text().splitlines()
    return dict(np.load(folder / "factors.npz")), [json.loads(line) for line in lines]


def _journey_factors(size: int = 32) -> Factors:
    """ALS on the items that 10 households or more bought. A category's covariance is that of its items' factors."""
    dataset = load_journey()
    pairs = dataset.events.group_by("user", "item").agg(count=pl.len(), price=pl.col("revenue").median())
    pairs = pairs.filter(pl.len().over("item") >= 10).sort("item", "user")
    items = pairs.group_by("item", maintain_order=True).agg(pl.col("price").median())
    columns = pairs["item"].rank("dense").to_numpy() - 1
    counts = csr_matrix((1 + np.log(pairs["count"].to_numpy()), (pairs["user"].to_numpy(), columns)), dtype=np.float32)
    als = AlternatingLeastSquares(size, regularization=10.0, alpha=5.0, iterations=10, random_state=0)
    als.fit(counts, show_progress=False)
    category = dataset.items["category"].gather(items["item"]).fill_null("").rank("dense").to_numpy().astype(int) - 1
    members, pooled = (
        [als.item_factors[category == code] for code in range(category.max() + 1)],
        np.cov(als.item_factors.T),
    )
    covariances = [(len(own) * np.cov(own.T, ddof=0) + 5 * pooled) / (len(own) + 5) for own in members]
    return {
        "user_factors": als.user_factors[np.diff(counts.indptr) > 0],
        "item_factors": als.item_factors,
        "item_category": category,
        "item_price": items["price"].to_numpy(),
        "covariances": np.array(covariances, np.float32),
    }


def draw_user(factors: Factors, count: int, random: np.random.Generator) -> Description:
    """A random user's best items, or for 100 items a sample of their best 2,000."""
    user = random.integers(len(factors["user_factors"]))
    ranked = np.argsort(-factors["item_factors"] @ factors["user_factors"][user])
    return {
        "user": user,
        "items": random.choice(ranked[:2000], count, replace=False) if count == 100 else ranked[:count],
    }


def _draw_kind(
    factors: Factors, count: int, eta: float, cap: float, priced: bool, random: np.random.Generator
) -> list[Description]:
    """20 users, with a and b by the paper's rule under their prior policies."""
    kind = {"eta": eta, "cap": cap, "priced": priced, "a": 0.0, "b": 0.0, "best_known": np.nan}
    described = [kind | draw_user(factors, count, random) for _ in range(20)]
    cases = [make_case(factors, entry) for entry in described]
    display = Display.from_similarities([case.means @ (case.solve().policy @ case.means) for case in cases])
    return [entry | vars(display) for entry in described]


def make_case(factors: Factors, described: Description) -> Case:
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
    """CPU time, the best of several runs, so that compiling and other processes count for no one."""
    times = []
    for _ in range(repeats):
        started = process_time()
        work()
        times.append(process_time() - started)
    return 1e6 * min(times)


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))
