"""What stored models, logs and stores give, through the public API, the commands and HTTP alone.

No result may depend on today's date, or on how well a fit learns.
"""

import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import polars as pl
from typer.testing import CliRunner

import purerec
from purerec.cli.app import app
from purerec.data import read_log
from purerec.response.retrieval import index, pools
from tests.serve.running import ThreadServer
from tests.shop import START

STORED = Path(__file__).parent
ARMS = STORED.parents[1] / "docs" / "arms.toml"
ERASED = "u005"
CONTEXTS = {"home": None, "next": ["p003", "p011"], "basket": ["p003", "p011"], "similar": ["p003"]}
RULES = {"max_per_category": 2, "min_new_items": 2, "exclude_items": ["p010"], "pin": [{"item": "p017", "slot": 2}]}
STORED_EVENT = {"user_id": "u030", "item_id": "p003", "event": "purchase", "event_id": "e1"}


@contextmanager
def small_index():
    with patch.object(index, "MIN_INDEXED_ITEMS", 100), patch.object(pools, "_EXACT_ITEMS", 16):
        yield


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


def slate_results(folder):
    """The items of seeded slates, in the order shown."""
    model, users = purerec.load(folder / "model"), ["u001", "u002", "u007", "stranger"]
    slates = {}
    for placement in model.placements:
        call = {"placement": placement, "context": CONTEXTS[placement], "seed": 7}
        slates[placement] = model.recommend(users, k=6, **call)
        slates[f"{placement}, exploring"] = model.recommend(users, k=6, explore=0.3, influence=1, **call)
        slates[f"{placement}, with rules"] = model.recommend(users, k=6, rules=RULES, **call)
    slates["without lift"] = model.recommend(users, k=6, seed=7, lift=False)
    slates["filtered"] = model.recommend(
        users, k=6, seed=7, history=["p004"], exclude=["p012"], where={"category": ["c1", "c4"]}
    )
    slates["arms"] = purerec.Experiment(model, ARMS, k=6).recommend([f"u{user:03}" for user in range(10, 22)], seed=7)
    items = [f"p{item:03}" for item in range(0, 60, 2)]
    chances = [0.02 + 0.01 * (item * 7 % 11) for item in range(len(items))]
    for name, settings in {"rerank": {}, "rerank, exploring": {"explore": 0.3, "influence": 1}}.items():
        slates[name] = pl.concat(model.rerank(user, items, chances, k=6, seed=7, **settings) for user in users)
    return {
        f"{name}: {user}": " ".join(slate["item_id"].drop_nulls())
        for name, frame in slates.items()
        for (user,), slate in frame.sort("user_id", "slot").group_by("user_id", maintain_order=True)
    }


def placement_results(folder):
    """Each placement's responses, and the lift and influence that were measured."""
    model, numbers = purerec.load(folder / "model"), {}
    for placement, context in CONTEXTS.items():
        policy = model.policy("u001", placement=placement, context=context).top_k(5, by="utility")
        for row in policy.iter_rows(named=True):
            numbers |= {f"{placement} {row['item_id']} {column}": row[column] for column in ("response", "utility")}
    for item, lift in model.recommend("u001", k=5, seed=7).select("item_id", "lift").rows():
        numbers[f"{item} lift"] = lift
    return numbers | {"influence": model.influence}


def log_results(folder):
    candidates = read_log(folder / "log.parquet", ()).candidates()
    numbers = {"candidates": len(candidates)}
    numbers |= {column: candidates[column].sum() for column in ("slot", "propensity", "pooled_propensity", "response")}
    for arm in purerec.compare(folder / "log", metric="value").arms:
        numbers |= {f"{arm.name} users": arm.users, f"{arm.name} mean": arm.mean.value}
    return numbers


def product_results(folder):
    """A catalogue with variants, and with items that are hidden, sold out or sent back."""
    model = purerec.load(folder / "products")
    family = dict(model.items.select("item_id", "family").rows())
    slates = model.recommend(["u001", "u002", "stranger"], k=6, seed=7)
    shown = model.recommend("u001", k=len(family))
    return {
        **{user: " ".join(slate["item_id"]) for (user,), slate in slates.group_by("user_id", maintain_order=True)},
        "products on offer to u001": " ".join(sorted(family[item] or item for item in shown["item_id"])),
    }


def folder_results(folder):
    """The model before, and the erasure, which holds in it and in what is saved later. This changes the folder."""
    path = folder / "model"
    assert CliRunner().invoke(app, ["rollback", str(path)]).exit_code == 0
    previous = purerec.load(path)
    purerec.load(folder / "products").save(path)
    found = {"users before": len(previous.users), "users of a later save": len(purerec.load(path).users)}
    return model_results(previous) | found


def store_results(model, log, store=None):
    """What the service and a fit make of a store. The service may write to all three."""
    some = ["p003", "p006", "p009", "p012", "p015", "brand-new"]
    request = {"k": len(some), "where": {"item_id": some}, "with": ["price"]}
    found = {}
    with ThreadServer(model, log, store) as server:
        for user in ("u030", "u031", "visitor", "clicker", ERASED):
            for row in server.slate(user, **request)["items"]:
                found |= {f"{user} {row['item_id']} {column}": row[column] for column in ("response", "price")}
        found["on offer"] = " ".join(sorted(server.items("u040", where={"offer": True})))
        found["events repeated"] = server.send("events", STORED_EVENT)["repeated"]
    items = [f"p{item:03}" for item in range(20)]
    export = pl.DataFrame({"user_id": ["u001", ERASED] * 10, "item_id": items, "timestamp": START})
    with warnings.catch_warnings(action="ignore"):  # So short an export teaches no lift.
        fitted = purerec.fit(export, log=log, store=store)
    return found | {"users of a fit": " ".join(sorted(fitted.users["user_id"]))}


# Each is recorded in the JSON file of its name. An older release lacks some.
READERS = {
    "results": results,
    "slates": slate_results,
    "placements": placement_results,
    "logs": log_results,
    "products": product_results,
    "folder": folder_results,
}
