"""Audiences for products that have not sold yet, against the busiest customers, on UCI's Online Retail.

At each date the model is fitted on what came before. Its catalogue also lists, by name and price, the products that
first sell in the next four weeks. A hit is a customer of the audience who buys the product in those weeks.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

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
