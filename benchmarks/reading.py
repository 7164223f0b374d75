"""How the time and memory of reading a log grow with its rows, beside Polars' own typed read and sort of the file."""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from purerec.data import read_dataset

FORMS = ("parquet", "csv", "day-first.csv")
PART_ROWS = 1_000_000


def log_part(rows: int, total: int, seed: int) -> pl.DataFrame:
    """One user for 50 rows and one item for 10, in no order, with 2% guests and 2% returns."""
    generator = np.random.default_rng(seed)
    user, item = generator.integers(total // 50, size=rows), generator.integers(total // 10, size=rows)
    seconds, luck = generator.integers(365 * 86_400, size=rows), generator.random(rows)
    return pl.DataFrame({"user": user, "item": item, "seconds": seconds, "luck": luck}).select(
        user_id=pl.when(pl.col("luck") > 0.02).then(pl.format("u{}", "user")),
        item_id=pl.format("p{}", "item"),
        timestamp=datetime(2024, 1, 1) + pl.duration(seconds="seconds"),
        quantity=pl.when(pl.col("luck") > 0.98).then(-1).otherwise(1 + pl.col("seconds") % 3),
        price=(1 + pl.col("item") % 9_000) / 100,
    )


def write_log(path: Path, rows: int) -> None:
    starts = range(0, rows, PART_ROWS)
    log = pl.concat(log_part(min(PART_ROWS, rows - start), rows, start) for start in starts)
    if path.suffix == ".parquet":
        log.write_parquet(path)
    else:
        log.write_csv(path, datetime_format="%d/%m/%Y %H:%M:%S" if "day-first" in path.name else "%Y-%m-%dT%H:%M:%SZ")


def measure(reader: str, path: Path, rows: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and this process's peak memory in GB."""
    started, cpu_started = time.perf_counter(), time.process_time()
    if reader == "purerec":
        account = read_dataset(path).account
        if account.events + account.rows_skipped != rows:
            raise SystemExit(f"{rows - account.events - account.rows_skipped} rows were dropped uncounted")
    else:
        log = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, try_parse_dates=True)
        log.sort("user_id", "item_id", "timestamp")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return time.perf_counter() - started, time.process_time() - cpu_started, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[300_000, 3_000_000])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    arguments = parser.parse_args()
    print("form                rows  seconds  CPU s     GB  CPU/Polars  GB/Polars  CPU/smallest")
    # A new process for each job, so that each peak of memory is its own.
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for form in arguments.forms:
            path, smallest = Path(folder) / f"log.{form}", 0.0
            for rows in sorted(arguments.rows):
                pool.submit(write_log, path, rows).result()
                seconds, cpu, peak = pool.submit(measure, "purerec", path, rows).result()
                _, peer_cpu, peer_peak = pool.submit(measure, "polars", path, rows).result()
                smallest = smallest or cpu
                print(
                    f"{form:<13} {rows:>10,} {seconds:8.1f} {cpu:6.1f} {peak:6.2f} {cpu / peer_cpu:11.1f} "
                    f"{peak / peer_peak:10.1f} {cpu / smallest:13.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
