"""Fit and recommend on a generated log. At --size 1 it has the paper's 1 M users and 5 M items, and 50 M events."""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import purerec
from purerec.response.histories import ItemLists
from purerec.response.search import RepeatFilter, Search, find_candidates
from purerec.response.user_states import states_of

USERS, ITEMS, EVENTS, CATEGORIES = 1_000_000, 5_000_000, 50_000_000, 5_000
_PARTS = 10
_YEAR_START, _YEAR_SECONDS = 1_704_067_200, 365 * 86_400


def generate(folder: Path, size: float) -> None:
    """Users favour three categories each. Within one, popularity has a long tail. One event in seven is a repeat."""
    rng = np.random.default_rng(0)
    users, items, categories = (int(count * size) for count in (USERS, ITEMS, CATEGORIES))
    per_category = items // categories
    favourites = (categories * rng.random((users, 3)) ** 2).astype(np.int64)
    (folder / "events").mkdir(parents=True)
    for part, members in enumerate(np.array_split(np.arange(users), _PARTS)):
        activity, count = rng.lognormal(0, 1, len(members)), int(EVENTS * size) // _PARTS
        user = np.repeat(members, 1 + rng.multinomial(count - len(members), activity / activity.sum()))
        item = favourites[user, rng.integers(0, 3, count)] * per_category + per_category ** rng.random(count) - 1
        item = np.where(rng.random(count) < 0.25, rng.integers(0, items, count), item.astype(np.int64))
        item = np.where((rng.random(count) < 1 / 7) & (user == np.roll(user, 1)), np.roll(item, 1), item)
        events = {"user_id": user, "item_id": item, "timestamp": _YEAR_START + rng.integers(0, _YEAR_SECONDS, count)}
        pl.DataFrame(events).write_parquet(folder / "events" / f"{part}.parquet")
    ids = np.arange(items)
    prices = np.round(rng.lognormal(3, 0.8, items), 2)
    pl.DataFrame({"item_id": ids, "category": ids // per_category, "price": prices}).write_parquet(
        folder / "items.parquet"
    )
    people = {"user_id": np.arange(users), "age": rng.integers(18, 70, users), "gender": rng.choice(["F", "M"], users)}
    pl.DataFrame(people).write_parquet(folder / "users.parquet")


def run(*arguments: object) -> tuple[float, float]:
    """The command's seconds and peak GB."""
    started = time.perf_counter()
    process = subprocess.Popen([Path(sys.executable).with_name("purerec"), *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"purerec {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def time_strangers(model: purerec.Model, events: pl.DataFrame) -> None:
    history, plan = events.with_columns(user_id=pl.format("stranger {}", "user_id")), model.plan()
    plan.recommend(history=history.head(1), seed=0)
    started = time.perf_counter()
    users = plan.recommend(history=history, seed=0, threads=1)["user_id"].n_unique()
    print(f"users outside the fit, by history=, one thread: {users / (time.perf_counter() - started):,.0f} users/s")


def with_snapshot(model: purerec.Model, **changes: Any) -> purerec.Model:
    return replace(model, responder=replace(model.responder, snapshot=replace(model.snapshot, **changes)))


def with_equal_lengths(model: purerec.Model) -> purerec.Model:
    """Cosine embeddings and no prices: exact search can skip nothing, so every user needs the index."""
    embeddings = model.snapshot.embeddings
    lengths = np.linalg.norm(embeddings.items, axis=1, keepdims=True)
    items = embeddings.items * (np.quantile(lengths, 0.999) / np.maximum(lengths, 1e-30))
    return with_snapshot(model, embeddings=replace(embeddings, items=items), item_value=np.ones(len(items)))


def compare_with_exact_search(model: purerec.Model, users: pl.Series) -> None:
    utility, best_affinities = {}, {}
    for name, searched in (("index", model), ("exact", with_snapshot(model, item_clusters=None))):
        plan = searched.plan(explore=0, influence=0)
        plan.recommend(users[:1], seed=0)
        started = time.perf_counter()
        slates = plan.recommend(users, seed=0, threads=1)
        print(f"  {name}, plain top-k, one thread: {len(users) / (time.perf_counter() - started):,.0f} users/s")
        utility[name] = (slates["response"] * slates["value"]).sum()
        best_affinities[name] = retrieved_affinity(plan, users)
    print(f"  the index keeps {utility['index'] / utility['exact']:.2%} of the slates' predicted utility")
    print(f"  and {best_affinities['index'] / best_affinities['exact']:.2%} of the ten best candidates' affinity")


def retrieved_affinity(plan: purerec.Plan, users: pl.Series) -> float:
    """Slates lean on repeats and popular items too, which hides a poor search. This measures the search alone."""
    snapshot, nobody = plan.model.snapshot, ItemLists.empty(len(users))
    states = states_of(snapshot, plan.model.catalogue.user_rows(users))
    found = find_candidates(snapshot, states, Search(plan.scope.pools, RepeatFilter.SEEN, nobody, nobody)).lists
    affinity = np.vecdot(states.vectors[found.user], snapshot.embeddings.items[found.items])
    weighted = np.split(affinity * snapshot.item_value[found.items], found.offsets[1:-1])
    return sum(np.sort(own)[-10:].sum() for own in weighted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the log and the model; a model found there is used again")
    parser.add_argument("--size", type=float, default=1.0)
    parser.add_argument("--users", type=int, default=100_000, help="how many to recommend for")
    arguments = parser.parse_args()
    folder, model = arguments.folder, arguments.folder / "model"
    if not model.exists():
        generate(folder, arguments.size)
        tables = "--items", folder / "items.parquet", "--users", folder / "users.parquet"
        seconds, peak = run("fit", folder / "events", *tables, "--out", model, "--memory", "1TB")  # never sampled
        stored = sum(file.stat().st_size for file in model.rglob("*")) / 1e9
        print(f"fit: {seconds:.0f} s, peak {peak:.1f} GB, model {stored:.2f} GB", flush=True)
    chosen = pl.read_parquet(folder / "users.parquet", columns=["user_id"]).head(arguments.users)
    chosen.write_parquet(folder / "chosen.parquet")
    seconds, peak = run(
        "recommend", model, "--for-users", folder / "chosen.parquet", "--out", folder / "slates.parquet"
    )
    print(f"recommend: {len(chosen) / seconds:,.0f} users/s, start-up included, peak {peak:.1f} GB", flush=True)
    loaded, users = purerec.load(model), chosen["user_id"].cast(pl.String)
    print(f"slates: {(folder / 'slates.parquet').stat().st_size / len(users):.0f} bytes a user")
    time_strangers(loaded, pl.scan_parquet(folder / "events").filter(pl.col("user_id") < 5_000).collect())
    print("The fitted vectors")
    compare_with_exact_search(loaded, users.head(2_000))
    print("Vectors of equal length")
    compare_with_exact_search(with_equal_lengths(loaded), users.head(500))


if __name__ == "__main__":
    main()
