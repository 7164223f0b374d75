"""Store models, logs and stores in the current formats, with what they give: `python -m tests.stored.record`."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import purerec
from purerec.recommender.storage import FORMAT_VERSION
from tests.postgres import running_postgres
from tests.serve.running import Server
from tests.shop import START, make_shop
from tests.stored import results
from tests.stored.results import ARMS, CONTEXTS, ERASED, STORED, STORED_EVENT, small_index

# With "model" and "products", they fill every optional part of a model.
VARIANTS = ("mlp-head", "funnel", "own-indexed")
END = START + timedelta(days=200)
COLOURS, THINGS = ("red", "blue", "green", "grey", "white"), ("cup", "lamp", "rug", "vase", "bowl", "pan", "mat", "jar")


def fit_variant(name):
    events, items, users = make_shop(users=60, items=400 if name == "own-indexed" else 40, events_per_user=30)
    if name == "mlp-head":
        return purerec.fit(events.drop("timestamp"), items.drop("category"), model="towers-mlp")
    rng = np.random.default_rng(0)
    tastes = rng.normal(size=(8, 4))
    own = {
        f"{side}_embeddings": (ids, tastes[np.arange(len(ids)) % 8] + rng.normal(0, 0.3, (len(ids), 4)))
        for side, ids in (("user", users["user_id"]), ("item", items["item_id"]))
    }
    if name == "own-indexed":
        with small_index():
            return purerec.fit(events, items, repeats="exclude", covariances={"c1": [4, 3, 2, 1]}, **own)
    unclicked = events.with_columns(pl.col("item_id").shuffle(seed=0), event=pl.lit("impression"))
    clicks = events.with_columns(event=pl.lit("click"))
    user, item = (pl.col(name).str.slice(1).cast(int) % 8 for name in ("user_id", "item_id"))
    purchases = events.filter((user == item) | (pl.row_index() % 5 == 0)).with_columns(event=pl.lit("purchase"))
    log = pl.concat([unclicked, clicks, purchases])
    return purerec.fit(log, items, users, objective="margin", means="cell", uncertainty="user", **own)


def shop_with_visits():
    """Each visit views five items, a minute apart, and orders the first three."""
    events, items, users = make_shop(users=400, items=60, events_per_user=10)
    events = events.with_columns(visit=pl.row_index() // 5, step=pl.row_index() % 5)
    views = events.with_columns(
        timestamp=pl.col("timestamp").first().over("visit") + pl.duration(minutes="step"), event=pl.lit("view")
    )
    purchases = views.filter(pl.col("step") < 3).with_columns(
        timestamp=pl.col("timestamp").first().over("visit") + timedelta(minutes=9), event=pl.lit("purchase")
    )
    names = [f"{COLOURS[item % 5]} {THINGS[item % 8]} {item}" for item in range(len(items))]
    return pl.concat([views, purchases]).drop("visit", "step"), items.with_columns(name=pl.Series(names)), users


def record_model(folder):
    """A model with every placement, and then one that has measured lift from the first one's experiment."""
    events, items, users = shop_with_visits()
    first = purerec.fit(events, items, users)
    first.save(folder / "model")
    log = purerec.Experiment(first, "recommended", k=8).recommend(seed=1, time=END)
    pair = ["user_id", "item_id"]
    new = log.drop_nulls("item_id").join(events, on=pair, how="anti", maintain_order="left")
    caused = new.sample(fraction=0.25, seed=0).select(
        *pair, timestamp=pl.lit(END + timedelta(days=3)), event=pl.lit("purchase")
    )
    anyway = events.sample(fraction=0.14, seed=0)
    outcomes = pl.concat([caused, anyway.with_columns(timestamp=END + (pl.col("timestamp") - START) * 0.145)])
    model = purerec.fit(pl.concat([events, outcomes]), items, users, log=log, previous=first)
    assert model.placements == tuple(CONTEXTS) and model.lift["home"].found, model
    model.save(folder / "model")
    log.write_parquet(folder / "log.parquet")
    outcomes.join(items.select("item_id", "price"), on="item_id").write_parquet(folder / "outcomes.parquet")


def fit_products(**settings):
    """Items come in three sizes. The shop shuts for three weeks, changes its prices, and takes returns."""
    events, items, _ = make_shop(users=60, items=48, events_per_user=30)
    number = pl.col("item_id").str.slice(1).cast(int)
    items = items.with_columns(
        item_group_id=pl.format("g{}", number // 3),
        name=pl.format("Shirt {} - {}", number // 3, (number % 3).replace_strict([0, 1, 2], ["S", "M", "L"])),
        category=pl.format("c{}", number // 3 % 4),
        in_stock=~number.is_in([3, 4, 5, 7]),
        status=pl.when(number // 3 == 4).then(pl.lit("archived")).otherwise(pl.lit("active")),
    )
    day = (pl.col("timestamp") - START).dt.total_days()
    events = events.filter(~day.is_between(90, 110)).join(items.select("item_id", "price"), on="item_id")
    events = events.with_columns(price=pl.col("price") * (1 - 0.2 * (day // 30 % 2)), quantity=1 + day % 3)
    returned = events.filter(user_id="u001").filter((number // 3).is_unique() & (number > 15)).head(1)
    returned = returned.with_columns(pl.col("timestamp") + timedelta(days=1), -pl.col("quantity"))
    vectors = np.random.default_rng(0).normal(size=(len(items), 4))
    return purerec.fit(pl.concat([events, returned]), items, item_embeddings=(items["item_id"], vectors), **settings)


def use(server):
    """Slates in every placement, feedback, events, item changes, a merge and an erasure."""
    for number in range(20):
        placement = list(CONTEXTS)[number % 8] if number % 8 < 4 else "home"
        slate = server.slate(f"u{number:03}", k=4, placement=placement, context=CONTEXTS[placement] or [])
        for row in slate["items"][:1]:
            bought = {"slate_id": slate["slate_id"], "item_id": row["item_id"], "value": row["value"]}
            server.post("feedback", **bought, event="purchase", feedback_id=f"o{number}").raise_for_status()
    slate = server.slate("clicker", k=1, where={"item_id": ["p009"]}, request_id="r1")
    server.post("feedback", slate_id=slate["slate_id"], item_id=slate["items"][0]["item_id"]).raise_for_status()
    events = [
        STORED_EVENT | {"quantity": 2, "price": 4.5, "order_id": "o100"},
        {"user_id": "u030", "item_id": "p006", "event": "view"},
        {"user_id": "u030", "item_id": "p015", "event": "return"},
        {"user_id": "visitor", "item_id": "p009", "event": "cart"},
        {"user_id": ERASED, "item_id": "p006", "event": "purchase"},
    ]
    times = [(END + timedelta(days=31, hours=hour)).isoformat() for hour in range(len(events))]
    server.send("events", *(event | {"time": time} for event, time in zip(events, times, strict=True)))
    server.send(
        "items",
        {"item_id": "p012", "in_stock": False},
        {"item_id": "p006", "price": 19.5, "offer": True},
        {"item_id": "brand-new", "name": "Teapot", "category": "c1", "price": 12, "offer": True},
    )
    server.post("users/merge", from_user_id="visitor", into_user_id="u031").raise_for_status()
    assert server.client.delete(f"/v1/users/{ERASED}").json() == {"finished": True}


def record_stores(folder, scratch):
    with running_postgres() as postgres:
        url, model = postgres.new_database(), shutil.copytree(folder / "model", scratch / "model")
        with Server(model, scratch / "log", "--arms", ARMS, "--store", url) as server:
            use(server)
        (folder / "store.sql").write_text(postgres.dump(url))
        write(folder / "store-postgres.json", results.store_results(model, scratch / "log", url))
    with Server(folder / "model", folder / "log", "--arms", ARMS) as server:
        use(server)
    with closing(sqlite3.connect(folder / "log" / "store.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    copy = shutil.copytree(folder, scratch / "copy")
    write(folder / "store-sqlite.json", results.store_results(copy / "model", copy / "log"))


def write(path, found):
    path.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")


def record(folder):
    folder.mkdir()
    record_model(folder)
    fit_products().save(folder / "products")
    for name in VARIANTS:
        fit_variant(name).save(folder / name)
        write(folder / f"{name}.json", results.variant_results(folder, name))
    with TemporaryDirectory() as scratch:
        record_stores(folder, Path(scratch))
        copy = shutil.copytree(folder, Path(scratch) / "unchanged")
        for name, read in results.READERS.items():
            write(folder / f"{name}.json", read(copy))
    for lock in folder.rglob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    record(STORED / f"v{FORMAT_VERSION}")
