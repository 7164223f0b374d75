"""The speed of `recommend` on Complete Journey beside implicit's bare ALS top 10, and the command's start-up."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import purerec


def best_seconds(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """In turns, so that a slow spell of the machine falls on all alike."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def bare_als(model: purerec.Model) -> Callable[[], object]:
    histories = model.snapshot.histories
    bought = sparse.csr_matrix((np.ones(len(histories.item), np.float32), (histories.user, histories.item)))
    bought = bought[:, np.flatnonzero(model.snapshot.item_buyers >= 5)]
    als = AlternatingLeastSquares(factors=64, iterations=5, num_threads=1, random_state=0)
    als.fit(bought, show_progress=False)
    return lambda: als.recommend(np.arange(bought.shape[0]), bought, N=10, filter_already_liked_items=False)


def command(*arguments: str) -> Callable[[], object]:
    return lambda: subprocess.run(
        [Path(sys.executable).with_name("purerec"), *arguments], check=True, capture_output=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="as `benchmarks/journey.py --save` writes it")
    path = parser.parse_args().model
    model = purerec.load(path)
    with threadpool_limits(1):
        contenders = {
            "implicit, one thread": bare_als(model),
            "influence 1, one thread": lambda: model.recommend(influence=1, seed=0, threads=1),
            "influence 1, two threads": lambda: model.recommend(influence=1, seed=0, threads=2),
            "default, one thread": lambda: model.recommend(seed=0, threads=1),
            "influence 0, one thread": lambda: model.recommend(influence=0, seed=0, threads=1),
        }
        seconds = best_seconds(contenders, rounds=7)
    for name, taken in seconds.items():
        ratio = seconds["implicit, one thread"] / taken
        print(f"{name:<26} {len(model.users) / taken:>7,.0f} users/s  {ratio:.2f} x implicit")
    print(f"two threads: {seconds['influence 1, one thread'] / seconds['influence 1, two threads']:.2f} x one")
    starts = {
        "python -c pass": lambda: subprocess.run([sys.executable, "-c", "pass"], check=True),
        "purerec --help": command("--help"),
        "one user's slate": command("recommend", path, "--user", model.users["user_id"][0], "--influence", "1"),
    }
    for name, taken in best_seconds(starts, rounds=4).items():
        print(f"{name:<26} {taken:.2f} s")


if __name__ == "__main__":
    main()
