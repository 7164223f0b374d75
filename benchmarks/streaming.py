"""A log larger than memory: the peak of a fit and of everyone's slates, and what sampling users costs in recall."""

import argparse
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import purerec
from purerec import batch
from purerec.data import Budget, in_sample
from purerec.data.journey import load_journey
from purerec.data.streaming.budget import Costs

_WEEKS, _YEAR_START, _WEEK_SECONDS = 52, 1_704_067_200, 7 * 86_400
_PER_CATEGORY = 200
# Under these, a budget buys a given share of a log that would fit.
_ONLY_EVENTS = Costs(base=0, examples=0, event=1000, user=0, item=0, part_row=1, text_copies=0, min_events=1)
_SHARES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)


def generate(folder: Path, events: int, users: int, items: int, orders: bool) -> None:
    """
    A file for each week, in the order of time, so every user is spread over all of them. Users come in visits of
    five events and favour three categories. One event in five is a purchase, and the others are views.
    """
    rng, categories = np.random.default_rng(0), items // _PER_CATEGORY
    favourites = (categories * rng.random((users, 3)) ** 2).astype(np.int32)
    activity, prices = rng.lognormal(0, 1, users), np.round(rng.lognormal(3, 0.8, items), 2)
    (folder / "events").mkdir(parents=True)
    for week, numbers in enumerate(np.array_split(np.arange(events // 5), _WEEKS)):
        visits, count = len(numbers), 5 * len(numbers)
        visitor = rng.permutation(np.repeat(np.arange(users), rng.multinomial(visits, activity / activity.sum())))
        category = favourites[visitor, rng.integers(0, 3, visits)]
        category = np.where(rng.random(visits) < 0.25, rng.integers(0, categories, visits), category)
        item = category.repeat(5) * _PER_CATEGORY + (_PER_CATEGORY ** rng.random(count, np.float32)).astype(int) - 1
        start = _YEAR_START + week * _WEEK_SECONDS + np.sort(rng.integers(0, _WEEK_SECONDS, visits))
        rows = pl.DataFrame(
            {
                "user_id": 1 + visitor.repeat(5),
                "item_id": 1 + item,
                "event": pl.Series(["view", "purchase"]).gather((rng.random(count, np.float32) < 0.2).astype(np.uint8)),
                "timestamp": (start[:, None] + 30 * np.arange(5)).ravel(),
            }
        )
        if orders:
            lines = {"order_id": numbers.repeat(5), "quantity": rng.geometric(0.7, count), "price": prices[item]}
            rows = rows.drop("event").with_columns(**lines)
        rows.write_parquet(folder / "events" / f"week-{week:02}.parquet")
    ids = np.arange(items)
    table = pl.DataFrame({"item_id": 1 + ids, "category": ids // _PER_CATEGORY, "price": prices})
    table.write_parquet(folder / "items.parquet")


def run(*arguments: object) -> None:
    """Print the peak of the command and all its children. A page that several of them share counts once."""
    started, peak, seconds = time.perf_counter(), 0, dict[int, float]()
    command = psutil.Popen([Path(sys.executable).with_name("purerec"), *map(str, arguments)])
    while command.poll() is None:
        used, high_water = 0, 0
        with suppress(psutil.Error):
            tree = [command, *command.children(recursive=True)]
            for process in tree:
                with suppress(psutil.Error):
                    used += process.memory_full_info().pss if len(tree) > 1 else 0
                    seconds[process.pid] = sum(process.cpu_times()[:2])
            # The kernel's own record of the main process, which misses no short peak.
            status = Path(f"/proc/{command.pid}/status").read_text()
            high_water = 1024 * int(status.partition("VmHWM:")[2].split()[0] if "VmHWM:" in status else 0)
        peak = max(peak, used, high_water)
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            command.wait(0.5)
    if command.returncode:
        sys.exit(f"purerec {arguments[0]} failed")
    wall, cpu = time.perf_counter() - started, sum(seconds.values())
    print(f"{arguments[0]}: peak {peak / 1e9:.2f} GB, {cpu:,.0f} CPU seconds, {wall:,.0f} s", flush=True)


def measure_memory(arguments: argparse.Namespace) -> None:
    folder, memory = arguments.folder, ("--memory", arguments.memory)
    if not (folder / "items.parquet").exists():
        generate(folder, arguments.events, arguments.users, arguments.items, arguments.orders)
    model, slates, items = folder / "model", folder / "slates.parquet", ("--items", folder / "items.parquet")
    if "fit" in arguments.steps:
        run("fit", folder / "events", *items, "--out", model, *memory)
    for engine in (step for step in arguments.steps if step in ("ray", "local")):
        run("recommend", model, "--events", folder / "events", *items, "--out", slates, "--engine", engine, *memory)
        served, logged = (
            pl.scan_parquet(path).select(pl.col("user_id").n_unique()).collect(engine="streaming").item()
            for path in (slates, folder / "events")
        )
        print(f"{served:,} of the log's {logged:,} users have a slate")


def recall_cases(arguments: argparse.Namespace) -> tuple[pl.DataFrame, pl.DataFrame | None, pl.DataFrame, str]:
    """The events to fit, the items, each user's later items, and whether users' own items may be shown."""
    if arguments.folder is None:
        journey = load_journey()
        before, after = journey.split(journey.events["time"].max() - timedelta(days=28))
        events = before.with_ids(before.events).select("user_id", "item_id", "time", "quantity")
        return events, journey.items.select("item_id", "category"), after.select("user_id", "item_id"), "auto"
    events, cases = (pl.read_parquet(arguments.folder / f"{name}.parquet") for name in ("train", "cases"))
    later = cases.select("user_id", item_id="targets").explode("item_id").cast(pl.String)
    return events.drop("step"), None, later, "exclude"


def measure_recall(arguments: argparse.Namespace) -> None:
    """Each row sets the sampled fit against the whole one, on the same users."""
    events, items, later, repeats = recall_cases(arguments)
    later, whole, k = later.unique(), None, arguments.k
    print(f"Recall@{k}, and in brackets that of the same users after a fit of everyone")
    for share in _SHARES:
        with warnings.catch_warnings(action="ignore"):
            budget = Budget(round(1.01 * share * len(events) * _ONLY_EVENTS.event), costs=_ONLY_EVENTS)
            model = purerec.fit(events, items, objective="engagement", repeats=repeats, memory=budget)
        plan = model.plan(k, explore=0, influence=0, lift=False)
        slates = pl.concat(batch.log_job(plan, events, query=purerec.Query(seed=0)).run())
        hits = later.join(slates.select("user_id", "item_id", hit=True), on=["user_id", "item_id"], how="left")
        recall = hits.join(slates, on="user_id", how="semi").group_by("user_id").agg(pl.col("hit").fill_null(0).mean())
        whole = recall.rename({"hit": "whole"}) if whole is None else whole
        recall = recall.join(whole, on="user_id")
        inside = in_sample(recall["user_id"], share)
        groups = {"inside": recall.filter(inside), "outside": recall.filter(~inside)}
        cells = (
            f"{name} {rows['hit'].mean():.4f} ({rows['whole'].mean():.4f}), {len(rows):,} users"
            for name, rows in groups.items()
            if len(rows)
        )
        print(f"{share:7.2%}: {'; '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    memory = commands.add_parser("memory", help="on a generated log (Linux only)")
    memory.add_argument("folder", type=Path, help="a log found there is used again, and a model is refitted")
    memory.add_argument("--memory", default="8GB")
    memory.add_argument("--events", type=int, default=200_000_000)
    memory.add_argument("--users", type=int, default=2_000_000)
    memory.add_argument("--items", type=int, default=100_000)
    memory.add_argument("--orders", action="store_true", help="order lines with quantities and prices, and no views")
    memory.add_argument("--steps", nargs="*", choices=("fit", "ray", "local"), default=("fit", "ray"))
    memory.set_defaults(measure=measure_memory)
    recall = commands.add_parser("recall", help="on the Complete Journey's last four weeks, or on a leaderboard")
    recall.add_argument("folder", type=Path, nargs="?", help="with train.parquet and cases.parquet, such as Gowalla's")
    recall.add_argument("--k", type=int, default=20)
    recall.set_defaults(measure=measure_recall)
    arguments = parser.parse_args()
    arguments.measure(arguments)


if __name__ == "__main__":
    main()
