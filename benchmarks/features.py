"""The CPU time of each feature, from Python and the command line, as a ratio to a yardstick from the same run.

    python benchmarks/features.py                        # a small made-up shop
    python benchmarks/features.py EVENTS --model MODEL   # your own log, and the model fitted on it

The yardsticks are the least that such a call could cost: Polars reading the log, hashing a copy of the model's folder,
one slate or a batch of slates from a plan that is kept, and a process that only imports NumPy, Polars and Numba.
"""

import argparse
import hashlib
import re
import resource
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

import purerec
from purerec.recommender import with_catalogue

BATCH_USERS = 2000
QUICK_SECONDS = 0.3  # A call that takes less is repeated, which also leaves out its first use of a kernel.


class Case(NamedTuple):
    name: str
    call: Callable[[], object]
    yardstick: str | None = None  # None for a yardstick itself


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(call: Callable[[], object]) -> float:
    """The least CPU time of one call."""
    seconds: list[float] = []
    while sum(seconds) < QUICK_SECONDS or (len(seconds) < 2 and seconds[0] < 2):
        started = cpu_seconds()
        call()
        seconds.append(cpu_seconds() - started)
    return min(seconds)


def write_made_up_log(path: Path, users: int) -> None:
    generator, rows = np.random.default_rng(0), users * 30
    user = generator.integers(users, size=rows)
    item = (user % 10 * 30 + generator.zipf(1.3, rows)) % (users // 2)
    pl.DataFrame({"user": user, "item": item, "day": generator.integers(200, size=rows)}).select(
        user_id=pl.format("u{}", "user"),
        item_id=pl.format("p{}", "item"),
        timestamp=datetime(2024, 1, 1) + pl.duration(days="day"),
        price=1 + pl.col("item") % 40 / 4,
        category=pl.format("c{}", pl.col("item") % 12),
    ).write_csv(path)


def copy_and_hash(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)
    for file in target.rglob("*"):
        if file.is_file():
            hashlib.sha256(file.read_bytes())


def run(*arguments: object, folder: Path) -> None:
    done = subprocess.run([*map(str, arguments)], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{arguments} failed: {done.stderr}")


def cases(events: Path, stored: Path, folder: Path) -> Iterator[Case]:
    model, rules = purerec.load(stored), folder / "rules.toml"
    plan, users = model.plan(), model.users["user_id"].shuffle(0).head(BATCH_USERS).to_list()
    items = plan.most_shown(100)["item_id"].to_list()
    user, item, chances = users[0], items[0], np.linspace(0.2, 0.01, len(items))

    rules.write_text(f"min_new_items = 2\n[[boost]]\nwhere = {{ item_id = {items[50:]} }}\nfactor = 1.2", "utf-8")

    yield Case("read", lambda: (pl.read_parquet if events.suffix == ".parquet" else read_text_table)(events))
    yield Case("read_dataset", lambda: purerec.read_dataset(events), "read")
    yield Case("power", lambda: purerec.power(events), "read")

    yield Case("copy", lambda: copy_and_hash(stored, folder / "copy"))
    yield Case("load", lambda: purerec.load(stored), "copy")
    yield Case("save", lambda: model.save(folder / "saved"), "copy")
    renamed = model.catalogue.items.with_columns(pl.col("name") + "!")
    yield Case("update items", lambda: with_catalogue(model, replace(model.catalogue, items=renamed)).plan(), "copy")

    yield Case("slate", lambda: plan.recommend(user, seed=0))
    yield Case("model.recommend", lambda: model.recommend(user, seed=0), "slate")
    yield Case("model.recommend, rules", lambda: model.recommend(user, seed=0, rules=rules), "slate")
    yield Case("model.recommend, similar", lambda: model.recommend(user, placement="similar", context=[item]), "slate")
    yield Case("model.policy", lambda: model.policy(user), "slate")
    yield Case("model.page", lambda: model.page(user, ["for-you", "best-sellers", "buy-again"], seed=0), "slate")
    yield Case("model.sort", lambda: model.sort(user, items), "slate")
    yield Case("model.rerank", lambda: model.rerank(user, items, chances, seed=0), "slate")
    yield Case("model.predict", lambda: model.predict([user] * len(items), items), "slate")
    yield Case("model.explain", lambda: model.explain(user, items[:3]), "slate")
    yield Case("plan.explain", lambda: plan.explain(user, items[:3]), "slate")

    offers = pl.DataFrame({"user_id": users}).join(
        pl.DataFrame({"item_id": items, "probability": chances}), how="cross"
    )
    yield Case("batch", lambda: plan.recommend(users, seed=0))
    yield Case("batch, rules", lambda: model.recommend(users, seed=0, rules=rules), "batch")
    yield Case("batch page", lambda: model.page(users, ["for-you", "best-sellers", "buy-again"], seed=0), "batch")
    yield Case("batch rerank", lambda: plan.recommend(users, seed=0, items=offers), "batch")
    yield Case("batch predict", lambda: model.predict(offers["user_id"], offers["item_id"]), "batch")
    yield Case("audience", lambda: model.audience([item], len(users) // 10, seed=0), "batch")
    yield Case("costs", lambda: model.plan(rules=rules).costs(), "batch")

    arms = purerec.Arms("trial", (purerec.Arm("holdout", 0.2, holdout=True), purerec.Arm("slates", 0.8)))
    log, outcomes = purerec.Simulator(model).trial(purerec.Experiment(model, arms), users).run()
    log.write_parquet(folder / "log.parquet")
    outcomes.write_parquet(folder / "outcomes.parquet")
    offers.write_parquet(folder / "offers.parquet")
    yield Case("compare", lambda: purerec.compare(log, outcomes), "batch")
    yield Case("estimate", lambda: purerec.estimate(log, model, outcomes=outcomes), "batch")

    yield Case("start", partial(run, sys.executable, "-c", "import numba, numpy, polars", folder=folder))
    for name, *arguments in (
        ("--help",),
        ("inspect", events),
        ("recommend", stored, "--user", user),
        ("recommend", stored, "--out", "slates.parquet"),
        ("sort", stored, "--user", user, "--item", items[0], "--item", items[1]),
        ("audience", stored, "--item", item, "--n", 100),
        ("rerank", stored, "offers.parquet", "--out", "slates.parquet"),
        ("explain", stored, "--user", user),
        ("compare", "log.parquet", "--outcomes", "outcomes.parquet"),
        ("estimate", "log.parquet", "--target", stored, "--outcomes", "outcomes.parquet"),
        ("power", events),
        ("forget", "copy", "--user", user),
        ("init", events),
    ):
        label = " ".join(["purerec", name, *(word for word in arguments if word in ("--user", "--out"))])
        command = Path(sys.executable).with_name("purerec")
        yield Case(label, partial(run, command, name, *arguments, folder=folder), "start")

    yield Case("fit", lambda: purerec.fit(events))
    yield Case("evaluate", lambda: purerec.evaluate(events), "fit")


def read_text_table(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, infer_schema=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", nargs="?", type=Path, help="A CSV or Parquet log. By default one is made up.")
    parser.add_argument("--model", type=Path, help="By default the log is fitted first.")
    parser.add_argument("--users", type=int, default=600, help="The size of the made-up shop.")
    parser.add_argument("--only", default="", help="A pattern for the features to time.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as name:
        folder = Path(name)
        events, stored = options.events or folder / "events.csv", options.model or folder / "model"
        if not options.events:
            write_made_up_log(events, options.users)
        if not options.model:
            purerec.fit(events).save(stored)
        copy_and_hash(stored, folder / "copy")
        yardsticks: dict[str, Callable[[], object]] = {}
        seconds: dict[str, float] = {}
        for case in cases(events.resolve(), stored.resolve(), folder):
            if case.yardstick is None:
                yardsticks[case.name] = case.call
            elif re.search(options.only, case.name):
                if case.yardstick not in seconds:
                    seconds[case.yardstick] = timed(yardsticks[case.yardstick])
                    print(f"{case.yardstick:<30}{seconds[case.yardstick] * 1000:>10,.1f} ms", flush=True)
                taken = timed(case.call)
                ratio = f"{taken / seconds[case.yardstick]:>8.1f} x {case.yardstick}"
                print(f"  {case.name:<28}{taken * 1000:>10,.1f} ms{ratio}", flush=True)


if __name__ == "__main__":
    main()
