"""Audiences for products that have not sold yet, against the busiest customers, on UCI's Online Retail.

At each date the model is fitted on what came before. Its catalogue also lists, by name and price, the products that
first sell in the next four weeks. A hit is a customer of the audience who buys the product in those weeks.
"""

import argparse
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

import purerec
from purerec.data import Kind

AUDIENCE, MIN_BUYERS, WEEKS = 300, 10, timedelta(days=28)
DATES = "2011-09-01", "2011-10-01", "2011-11-01"


class Launch(NamedTuple):
    model: purerec.Model
    earlier: pl.DataFrame  # purchases
    buyers: dict[str, set[str]]  # of each new product, among the known customers


def launch(log: str, at: datetime) -> Launch:
    dataset = purerec.read_dataset(log)
    events = dataset.events.filter(pl.col("kind") == Kind.PURCHASE).with_columns(
        user_id=dataset.users["user_id"].gather(dataset.events.filter(pl.col("kind") == Kind.PURCHASE)["user"]),
        item_id=dataset.items["item_id"].gather(dataset.events.filter(pl.col("kind") == Kind.PURCHASE)["item"]),
    )
    first = dataset.with_guests().group_by("item").agg(pl.col("time").min())
    listed = dataset.items[first.filter(pl.col("time") < at + WEEKS)["item"]].select("item_id", "name", "price")
    new = dataset.items["item_id"].gather(first.filter(pl.col("time").is_between(at, at + WEEKS))["item"])
    rows = pl.read_csv(log, infer_schema=False)
    model = purerec.fit(rows.filter(pl.col("InvoiceDate").str.to_datetime(time_zone="UTC") < at), listed)
    earlier = events.filter(pl.col("time") < at)
    later = events.filter(pl.col("time").is_between(at, at + WEEKS), pl.col("item_id").is_in(new.implode()))
    later = later.filter(pl.col("user_id").is_in(earlier["user_id"].implode()))
    buyers = {item: set(users) for item, users in later.group_by("item_id").agg("user_id").sort("item_id").rows()}
    return Launch(model, earlier, {item: users for item, users in buyers.items() if len(users) >= MIN_BUYERS})


def hits(launched: Launch) -> dict[str, int]:
    model, busiest = (
        launched.model,
        launched.earlier["user_id"].value_counts().sort("count", "user_id", descending=True),
    )
    users, totals = model.users["user_id"], dict.fromkeys(("busiest", "predict", "audience"), 0)
    for item, buyers in launched.buyers.items():
        predicted = model.predict(users, [item] * len(users)).sort("response", descending=True)
        chosen = {"busiest": busiest, "predict": predicted, "audience": model.audience(item, AUDIENCE, seed=0)}
        for name, table in chosen.items():
            totals[name] += len(buyers.intersection(table["user_id"].head(AUDIENCE)))
    return totals


def time_a_large_shop(users: int, items: int = 20_000, events_per_user: int = 8) -> None:
    """A made-up shop in which each user favours one of 50 categories."""
    rng, user = np.random.default_rng(0), np.arange(users).repeat(events_per_user)
    category = np.where(rng.random(len(user)) < 0.7, user % 50, rng.integers(50, size=len(user)))
    item = 50 * (items // 50 * rng.random(len(user)) ** 2).astype(int) + category
    events = pl.DataFrame({"user_id": user, "item_id": item, "time": 1_700_000_000 + rng.integers(2e7, size=len(user))})
    listed = np.arange(items + 1)
    model = purerec.fit(events, pl.DataFrame({"item_id": listed, "category": listed % 50, "price": 5.0 + listed % 7}))
    for name, chosen in (("a product with no sales", items), ("a best seller", 7)):
        started, cpu = time.perf_counter(), time.process_time()
        told = model.audience(chosen, AUDIENCE, seed=0)["user_id"].cast(int)
        taken = f"{time.perf_counter() - started:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"
        print(f"{name}, among {users:,} users: {taken}; {(told % 50 == chosen % 50).mean():.0%} favour its category")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", help="online-retail.csv.gz")
    parser.add_argument("--dates", nargs="+", default=DATES)
    parser.add_argument("--users", type=int, help="time an audience among so many made-up users")
    options = parser.parse_args()
    overall = Counter[str]()
    for date in options.dates if options.log else ():
        launched = launch(options.log, datetime.fromisoformat(date).replace(tzinfo=UTC))
        overall.update(totals := hits(launched))
        ratios = ", ".join(f"{name} {count / totals['busiest']:.2f}" for name, count in totals.items())
        print(
            f"{date}: {len(launched.buyers)} products, {totals['busiest']} hits among the busiest. {ratios}", flush=True
        )
    print(", ".join(f"{name} {count / overall['busiest']:.2f}" for name, count in overall.items()))
    if options.users:
        time_a_large_shop(options.users)


if __name__ == "__main__":
    main()
