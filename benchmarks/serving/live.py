"""What live events are worth, and what a full store costs.

    python benchmarks/serving/live.py replay online-retail.csv.gz
    python benchmarks/serving/live.py load shop.purerec [--store postgresql://…]

`replay` fits on all but a week of a log with orders, and plays that week through the service twice: once sending
nothing, and once sending each line as an event. It asks for a slate before each order, and again when half of the
order's lines are in. A hit is a shown item that the rest of the order holds.

`load` compares a slate's latency on an empty store and on one with many users, in turns, sends batches of events,
and times writes from one replica to another. Give it empty databases: it writes to them.
"""

import argparse
import asyncio
import gc
import json
import tempfile
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl
from service import Client, Files, latencies, running

import purerec
from purerec.data import Kind, read_dataset
from purerec.data.store import DAY, Store, StoredEvent, microseconds, store_location

TREND_SECONDS = 6  # The service counts trends every five.
BATCH = 1000


async def play(client: Client, orders: list[pl.DataFrame], live: bool) -> np.ndarray:
    """(orders, 2) hits."""

    async def hits(user: str, bought: pl.DataFrame) -> int:
        slate = json.loads(await client.ask("/v1/recommend", {"user_id": user}))
        return len({row["item_id"] for row in slate["items"]} & set(bought["item_id"]))

    found, day = [], None
    for order in orders:
        if live and day != (day := order["time"][0].date()):
            await asyncio.sleep(TREND_SECONDS)
        lines = order.select("user_id", "item_id", pl.col("time").dt.to_string("%FT%TZ"), event=pl.lit("purchase"))
        half = len(lines) // 2
        for rest, sent in ((lines, lines[:half]), (lines[half:], lines[half:])):
            found.append(await hits(order["user_id"][0], rest))
            if live:
                await client.ask("/v1/events", {"events": sent.to_dicts()})
    return np.reshape(found, (-1, 2))


def replay(options: argparse.Namespace, folder: Path) -> None:
    dataset = read_dataset(options.events)
    start = dataset.events["time"].max() - timedelta(weeks=options.weeks_back + 1)
    earlier, later = dataset.split(start)
    week = later.filter(pl.col("time") <= start + timedelta(weeks=1), kind=Kind.PURCHASE.value)
    orders = week.sample(fraction=1, shuffle=True, seed=0).sort("time", maintain_order=True).partition_by("order")
    with running(Files(purerec.fit(earlier), folder)) as port:
        frozen, live = (asyncio.run(play(Client(port), orders, live)) for live in (False, True))
    _, user = np.unique([order["user_id"][0] for order in orders], return_inverse=True)
    weights = np.random.default_rng(0).poisson(size=(2000, user.max() + 1))[:, user]
    low, high = np.percentile(weights @ (live - frozen) / weights.sum(axis=1, keepdims=True), [2.5, 97.5], axis=0)
    print(f"{len(orders)} orders of {user.max() + 1} users; hits in a slate of 10, with a 95% interval over users")
    for at, moment in enumerate(("before the order", "halfway through")):
        was, now = frozen[:, at].mean(), live[:, at].mean()
        print(f"{moment:18}frozen {was:.3f}  live {now:.3f}  gain {now - was:+.3f} ({low[at]:+.3f} to {high[at]:+.3f})")


async def compare_stores(empty: Client, full: Client, model: purerec.Model, options: argparse.Namespace) -> None:
    rng, items = np.random.default_rng(0), model.items["item_id"].to_list()
    due = np.arange(1, options.rate + 1) / options.rate

    def ask(client: Client, told: int) -> Awaitable[bytes]:
        history = [{"item_id": items[row], "event": "view"} for row in rng.integers(len(items), size=told)]
        return client.ask("/v1/recommend", {"user_id": f"user-{rng.integers(options.users)}", "history": history})

    # An empty store's users are cold, and a cold slate is less work. With a history, only the store differs.
    rows = {"full": (full, 0), "empty": (empty, 0), "empty, with history": (empty, options.events_each)}
    taken, cpu = {name: [] for name in rows}, dict.fromkeys(rows, 0.0)
    for _ in range(options.seconds):
        for name, (client, told) in rows.items():
            before = await client.cpu_seconds()
            taken[name].extend(await latencies(partial(ask, client, told), due))
            cpu[name] += await client.cpu_seconds() - before
    figures = {name: [*np.percentile(one, [50, 99]), 1000 * cpu[name] / len(one)] for name, one in taken.items()}
    ratios = {f"full / {name}": np.divide(figures["full"], figures[name]) for name in rows if name != "full"}
    for name, (p50, p99, each) in (figures | ratios).items():
        print(f"{name:28}p50 {p50:7.2f}  p99 {p99:7.2f}  CPU {each:6.2f}")
    batches = [
        [
            {"user_id": f"user-{user}", "item_id": items[user % len(items)], "event": "view", "event_id": f"{n}-{at}"}
            for at, user in enumerate(rng.integers(options.users, size=BATCH).tolist())
        ]
        for n in range(50)
    ]
    started, before = perf_counter(), await full.cpu_seconds()
    for batch in batches:
        await full.ask("/v1/events", {"events": batch})
    seconds, spent = perf_counter() - started, await full.cpu_seconds() - before
    print(f"{50 * BATCH / seconds:,.0f} events a second from one client, {50 * BATCH / spent:,.0f} a second of CPU")


async def time_replicas(one: Client, other: Client) -> None:
    """From a write's answer until the other replica's slates show it."""

    async def lag(path: str, body: object, asked: dict[str, object], shows: Callable[[list], bool]) -> float:
        await one.ask(path, body)
        started = perf_counter()
        while not shows(json.loads(await other.ask("/v1/recommend", asked))["items"]):
            await asyncio.sleep(0.005)
        return 1000 * (perf_counter() - started)

    lags = []
    for user in map("replica-{}".format, range(20)):
        item = json.loads(await other.ask("/v1/recommend", {"user_id": user}))["items"][0]["item_id"]
        viewed = {"events": [{"user_id": user, "item_id": item, "event": "view"}]}
        sold_out, only = {"items": [{"item_id": item, "in_stock": False}]}, {"where": {"item_id": [item]}}
        event = await lag("/v1/events", viewed, {"user_id": user}, lambda items: not items[0]["cold"])
        lags.append((event, await lag("/v1/items", sold_out, {"user_id": user, **only}, lambda items: not items)))
    print(
        "the longest of 20 to reach another replica: an event {:.0f} ms, a sell-out {:.0f} ms".format(*np.max(lags, 0))
    )


def load(options: argparse.Namespace, folder: Path) -> None:
    model, rng = purerec.load(options.model), np.random.default_rng(0)
    items, end = model.items["item_id"].to_list(), microseconds(model.end)
    store = Store(store_location(folder / "full/log", options.store))
    for first in range(0, options.users, 10_000):
        users = np.arange(first, min(first + 10_000, options.users)).repeat(options.events_each).tolist()
        rows = zip(
            users, rng.choice(items, len(users)).tolist(), rng.integers(DAY, size=len(users)).tolist(), strict=True
        )
        store.add_events([StoredEvent(f"user-{user}", item, int(Kind.CLICK), end + time) for user, item, time in rows])
    empty_store, full_store = ([] if url is None else ["--store", url] for url in (options.empty_store, options.store))
    with (
        running(Files(model, folder / "empty"), *empty_store) as empty,
        running(Files(model, folder / "full"), *full_store) as full,
    ):
        gc.freeze()
        asyncio.run(compare_stores(Client(empty), Client(full), model, options))
        with running(
            Files(model, folder / "other"), "--store", str(store_location(folder / "empty/log", options.empty_store))
        ) as other:
            asyncio.run(time_replicas(Client(empty), Client(other)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    replaying, loading = commands.add_parser("replay"), commands.add_parser("load")
    replaying.set_defaults(run=replay)
    replaying.add_argument("events", type=Path)
    replaying.add_argument("--weeks-back", type=int, default=0, help="play an earlier week")
    loading.set_defaults(run=load)
    loading.add_argument("model", type=Path)
    loading.add_argument("--store", help="a database to fill; by default SQLite")
    loading.add_argument("--empty-store", help="another, to compare with")
    loading.add_argument("--users", type=int, default=1_000_000)
    loading.add_argument("--events-each", type=int, default=3)
    loading.add_argument("--rate", type=int, default=100, help="requests a second")
    loading.add_argument("--seconds", type=int, default=30, help="for each row")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.run(options, Path(folder))


if __name__ == "__main__":
    main()
