"""Recall, MRR and NDCG of plain top-k on public benchmarks, beside the published results.

FOLDER holds a folder for each set, with:

    about.json      `kind`, `k`, `source`, `published` and, for sessions, the `days` that they span
    train.parquet   `user_id`, `item_id`, and `step` (the order within a user) or `timestamp` and `order_id`
    cases.parquet   `user_id`, and the lists `context` and `targets`
    items.parquet   optional: `item_id` and `name`

    kind        the targets are                                       repeats
    session     a new visitor's next click, after the context         count
    cart        the rest of a new visitor's order                     count
    baskets     a known user's next order                             count
    sequence    a known user's next item                              never occur
    new-items   a known user's choices among items with no events     never occur
    untimed     a known user's held-out items                         never occur

As in the papers, a `sequence` set's fit does not see the item before the target, which is given as history.
"""

import argparse
import json
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import purerec

PLACEMENTS = {"session": "next", "cart": "basket"}
_WITH_REPEATS = ("session", "cart", "baskets")
_LAST_SECOND, _DAY = 1_700_000_000, 86_400
_TIMED_REQUESTS = 500


def with_times(train: pl.DataFrame, about: dict[str, Any]) -> pl.DataFrame:
    """Most sources keep an order and no clock. Sessions are numbered by time, and a known user acts once a week."""
    if about["kind"] in ("cart", "untimed"):
        return train.drop("step", strict=False)
    user, step = pl.col("user_id").cast(pl.Int64), pl.col("step").cast(pl.Int64)
    steps_left = step.max().over("user_id") - step
    if about["kind"] == "session":
        ago = about["days"] * _DAY * (user.max() - user) // user.max() + 60 * steps_left
        train = train.with_columns(event=pl.lit("view"))
    else:
        ago = 7 * _DAY * steps_left + user * 7919 % _DAY
    return train.with_columns(timestamp=_LAST_SECOND - ago).drop("step")


def scores(slates: pl.DataFrame, cases: pl.DataFrame, k: int) -> dict[str, float]:
    """Each is a mean over the cases. The last is the shown items' predicted responses over their hits."""
    targets = cases.select("user_id", item_id=pl.col("targets").list.unique())
    targets = targets.with_columns(count=pl.col("item_id").list.len()).explode("item_id")
    hits = slates.join(targets.cast({"item_id": pl.String}), on=["user_id", "item_id"])
    slot, count = hits["slot"].to_numpy(), hits["count"].to_numpy()
    gains = 1 / np.log2(np.arange(2, k + 2))
    return {
        "recall": (1 / count).sum() / len(cases),
        "mrr": (1 / hits.group_by("user_id").agg(pl.col("slot").min())["slot"].to_numpy()).sum() / len(cases),
        "ndcg": (gains[slot - 1] / gains.cumsum()[np.minimum(count, k) - 1]).sum() / len(cases),
        "predicted/observed": slates["response"].sum() / max(len(hits), 1),
    }


def context_cost(model: purerec.Model, placement: Any, cases: pl.DataFrame) -> float:
    """The CPU time of single requests with a context, over that of known users' requests for home."""
    contexts = cases["context"].sample(_TIMED_REQUESTS, with_replacement=True, seed=0).to_list()
    users = model.users["user_id"].sample(_TIMED_REQUESTS, with_replacement=True, seed=0)
    home, placed, seconds = model.plan(), model.plan(placement=placement), np.zeros((_TIMED_REQUESTS, 2))
    for row, (user, context) in enumerate(zip(users, contexts, strict=True)):
        for column, (plan, call) in enumerate(((home, {}), (placed, {"context": context}))):
            started = time.process_time()
            plan.recommend(user, seed=0, threads=1, **call)
            seconds[row, column] = time.process_time() - started
    without, with_context = seconds[1:].sum(axis=0)  # The first may compile.
    return with_context / without


def run(folder: Path, most_cases: int | None) -> None:
    about = json.loads((folder / "about.json").read_text())
    kind, placement = about["kind"], PLACEMENTS.get(about["kind"], "home")
    events = with_times(pl.read_parquet(folder / "train.parquet"), about)
    rules, call = {}, {}
    if kind == "sequence":
        is_last = pl.col("timestamp") == pl.col("timestamp").max().over("user_id")
        events, call["history"] = events.filter(~is_last), events.filter(is_last)
    items = pl.read_parquet(folder / "items.parquet") if (folder / "items.parquet").exists() else None
    cases = pl.read_parquet(folder / "cases.parquet").cast({"user_id": pl.String})
    cases = cases.sample(min(most_cases or len(cases), len(cases)), seed=0)
    wall, cpu = time.perf_counter(), time.process_time()
    model = purerec.fit(events, items, repeats="allow" if kind in _WITH_REPEATS else "exclude")
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{folder.name} at {about['k']}: {about['source']}")
    print(f"  fit: {wall:.0f} s, {cpu:.0f} CPU-seconds, peak so far {peak:.1f} GB", flush=True)
    if kind == "new-items" and items is not None:
        rules["allow_items"] = items.join(events, on="item_id", how="anti")["item_id"].cast(pl.String).to_list()
    if placement != "home":
        call["context"] = cases.select("user_id", item_id="context").explode("item_id").drop_nulls()
    plan = model.plan(k=about["k"], explore=0, influence=0, lift=False, placement=placement, rules=rules)
    ours = scores(plan.recommend(cases["user_id"], seed=0, **call), cases, about["k"])
    if placement == "home":  # Its response is over a horizon, which these sets' targets do not span.
        del ours["predicted/observed"]
    else:
        ours["cost of a context"] = context_cost(model, placement, cases)
    for name, results in {"purerec": ours, **about["published"]}.items():
        print(f"  {name:<46}", *(f"{metric} {value:.4f} " for metric, value in results.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", help="by default all of them")
    parser.add_argument("--cases", type=int, help="score only a sample of this many")
    arguments = parser.parse_args()
    for name in arguments.sets or sorted(path.parent.name for path in arguments.folder.glob("*/about.json")):
        run(arguments.folder / name, arguments.cases)


if __name__ == "__main__":
    main()
