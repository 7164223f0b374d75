"""A first `purerec fit` and `purerec recommend` on a 120-user log, with no kernel compiled, beside another checkout."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import purerec
from purerec.runtime.threads import available_threads

USERS, ITEMS, EVENTS_PER_USER, DAYS = 120, 120, 30, 200


def write_shop(folder: Path) -> None:
    """Each user favours one of eight categories."""
    rng, category = np.random.default_rng(0), np.arange(ITEMS) % 8
    appeal = rng.lognormal(0, 1, (USERS, ITEMS)) * np.where(category == np.arange(USERS)[:, None] % 8, 12, 1)
    items = np.concatenate([rng.choice(ITEMS, EVENTS_PER_USER, p=row / row.sum()) for row in appeal])
    times = [datetime(2024, 1, 1) + timedelta(days=day) for day in rng.uniform(0, DAYS, len(items))]
    events = {"user_id": np.repeat(np.arange(USERS), EVENTS_PER_USER), "item_id": items, "timestamp": times}
    pl.DataFrame(events).write_csv(folder / "events.csv")
    catalogue = {"item_id": range(ITEMS), "category": category, "price": rng.lognormal(2, 0.5, ITEMS).round(2)}
    pl.DataFrame(catalogue).write_csv(folder / "items.csv")


def run(source: Path, folder: Path, *arguments: str) -> np.ndarray:
    """Seconds on the clock, and of CPU."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "OPENBLAS_"))}
    environment |= {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-c", "from purerec.cli.app import main; main()", *arguments]
    started, cpu_started = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return np.array([time.perf_counter() - started, sum(os.times()[2:4]) - cpu_started])


@contextmanager
def busy_cores() -> Iterator[None]:
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(available_threads())]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def measure(name: str, source: Path) -> np.ndarray:
    """Print the times of a first run, a second, and a fit beside other work. Return the first's."""
    totals = []
    with TemporaryDirectory() as place:
        folder = Path(place)
        write_shop(folder)
        for turn in ("first", "second"):
            fit = run(source, folder, "fit", "events.csv", "--items", "items.csv", "--out", turn)
            recommend = run(source, folder, "recommend", turn, "--out", f"{turn}.csv")
            totals.append(fit + recommend)
            print(f"{name}, {turn} run: fit {fit[0]:.1f} s, recommend {recommend[0]:.1f} s, {totals[-1][1]:.1f} CPU s")
        with busy_cores():
            busy = run(source, folder, "fit", "events.csv", "--items", "items.csv", "--out", "busy")
        print(f"{name}, on busy cores: fit {busy[0]:.1f} s, {busy[0] / fit[0]:.1f} times the second")
    return totals[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, nargs="?", help="a checkout to compare with, such as the last release")
    other = parser.parse_args().other
    ours = measure("This code", Path(purerec.__file__).parents[1])
    if other:
        clock, cpu = ours / measure("The other", other.resolve() / "src")
        print(f"A first run takes {clock:.2f} times as long as the other's, and {cpu:.2f} times the CPU")


if __name__ == "__main__":
    main()
