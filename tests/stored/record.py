"""Store models and logs in the current format, with what they give: `python -m tests.stored.record`."""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import purerec
from purerec.recommender.storage import FORMAT_VERSION
from purerec.response.retrieval import index, pools
from tests.serve.running import Server
from tests.shop import make_shop

STORED = Path(__file__).parent
ARMS = STORED.parents[1] / "docs" / "arms.toml"
USERS = [f"u{user:03}" for user in range(20)]
# Between them they fill every optional part of a model.
VARIANTS = ("mlp-head", "funnel", "own-indexed")


@contextmanager
def small_index():
    with patch.object(index, "LEAST_INDEXED_ITEMS", 100), patch.object(pools, "_EXACT_ITEMS", 16):
        yield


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


def model_results(model, best=5):
    """Numbers that depend on every part of the model, and on no random draw."""
    numbers = {}
    for user, history in (("u001", None), ("u002", ["p003"]), ("stranger", None)):
        policy = model.policy(user, history=history, influence=1).top_k(best, by="utility")
        for row in policy.iter_rows(named=True):
            for column in ("response", "value", "utility"):
                numbers[f"{user} {row['item_id']} {column}"] = row[column]
    return numbers


def variant_results(folder, name):
    with small_index():
        return model_results(purerec.load(folder / name), best=10)


def results(folder):
    model = purerec.load(folder / "model")
    numbers = model_results(model)
    served = purerec.estimate(folder / "log", model, metric="value")
    numbers["logged value"] = served.logged.value
    for arm in purerec.compare(folder / "log.parquet", folder / "outcomes.parquet").arms:
        numbers |= {f"{arm.name} users": arm.users, f"{arm.name} mean": arm.mean.value}
    return numbers


def record_variants(folder):
    for name in VARIANTS:
        fit_variant(name).save(folder / name)
        (folder / f"{name}.json").write_text(json.dumps(variant_results(folder, name), indent=1) + "\n")


def record(folder):
    folder.mkdir()
    model = purerec.fit(*make_shop())
    model.save(folder / "model")
    with Server(folder / "model", folder / "log", "--arms", ARMS) as server:
        for user in USERS:
            slate = server.slate(user)
            for row in slate["items"][:1]:
                bought = {"slate_id": slate["slate_id"], "item_id": row["item_id"], "value": row["value"]}
                server.post("feedback", **bought, event="purchase").raise_for_status()
    log, outcomes = purerec.Simulator(model).trial(purerec.Experiment(model, ARMS)).run(0)
    log.write_parquet(folder / "log.parquet")
    outcomes.write_parquet(folder / "outcomes.parquet")
    (folder / "results.json").write_text(json.dumps(results(folder), indent=1) + "\n")
    record_variants(folder)


if __name__ == "__main__":
    record(STORED / f"v{FORMAT_VERSION}")
