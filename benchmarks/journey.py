"""Results on Complete Journey: fit before 4 December 2017, and score slates of 10 on the four weeks that follow.

An item's price is the median value of its training rows. The households scored bought on both sides of that day.
"""

import argparse
import resource
import time
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse

import purerec
from purerec.data.journey import CREDIT, load_journey

SPLIT = datetime(2017, 12, 4, tzinfo=UTC)
TOP_K: dict[str, Any] = {"explore": 0, "influence": 0}
PAIR = ["user_id", "item_id"]


class Journey:
    def __init__(self) -> None:
        dataset = load_journey()
        rows = dataset.with_ids(dataset.events)
        train = rows.filter(pl.col("time") < SPLIT)
        self.events = train.select(*PAIR, "time")
        prices = train.group_by("item_id").agg(price=pl.col("revenue").median())
        self.items = prices.join(dataset.items.select("item_id", "category", "brand"), on="item_id")
        self.users = dataset.users.drop_nulls("group")
        self.test = rows.filter(pl.col("time") >= SPLIT).join(train, on="user_id", how="semi").select(PAIR).unique()

    def fit(self, **options: Any) -> purerec.Model:
        return purerec.fit(self.events, self.items, self.users, **options)

    def report(self, name: str, slates: pl.DataFrame, among: pl.Series | None = None) -> None:
        test = self.test if among is None else self.test.filter(pl.col("user_id").is_in(among.implode()))
        hits, households = slates.join(test, on=PAIR).join(self.items, on="item_id"), test["user_id"].n_unique()
        print(
            f"{name:<48} hits {len(hits) / households:.3f}   revenue {hits['price'].sum() / households:.3f}", flush=True
        )

    def popular(self) -> pl.DataFrame:
        recent = self.events.filter(pl.col("time") >= pl.lit(SPLIT).dt.offset_by("-28d"))
        return recent.group_by("item_id").len().top_k(10, by=["len", "item_id"])


def report_cold_start(journey: Journey) -> None:
    """A fifth of the households are left out of the fit, and come back with three purchases and no times."""
    is_left_out = pl.col("user_id").cast(pl.Int64) % 5 == 0
    model = purerec.fit(journey.events.filter(~is_left_out), journey.items, objective="engagement")
    shuffled = journey.events.filter(is_left_out).sample(fraction=1, shuffle=True, seed=0)
    households = shuffled["user_id"].unique().sort()
    journey.report("left out: popularity", households.to_frame().join(journey.popular(), how="cross"), households)
    journey.report("left out: no history", model.recommend(households, seed=0), households)
    for name, rows in (("any", shuffled), ("last", shuffled.sort("time", maintain_order=True))):
        history = rows.group_by("user_id").tail(3).select(PAIR)
        journey.report(
            f"left out: history= {name} three purchases", model.recommend(history=history, seed=0), households
        )


def implicit_embeddings(journey: Journey) -> dict[str, Any]:
    """A caller's own model, lightly regularised and trained on all the events that purerec calibrates on."""
    (user_ids, user), (item_ids, item) = (np.unique(journey.events[name], return_inverse=True) for name in PAIR)
    als = AlternatingLeastSquares(factors=64, regularization=1, random_state=0)
    als.fit(sparse.csr_matrix((np.ones(len(user), np.float32), (user, item))), show_progress=False)
    return {"user_embeddings": (user_ids, als.user_factors), "item_embeddings": (item_ids, als.item_factors)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", metavar="MODEL", help="keep the revenue model, for the other benchmarks")
    arguments = parser.parse_args()
    print(CREDIT)
    journey = Journey()
    started = time.perf_counter()
    model = journey.fit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Fitted in {time.perf_counter() - started:.0f} s, with a peak of {peak:.2f} GB\n{model}")
    if arguments.save:
        model.save(arguments.save)
    journey.report("popularity", journey.test.select("user_id").unique().join(journey.popular(), how="cross"))
    journey.report("revenue, plain top-k", model.recommend(**TOP_K, seed=0))
    journey.report("revenue, default", model.recommend(seed=0))
    journey.report("revenue, influence 1", model.recommend(influence=1, seed=0))
    journey.report("revenue, plain top-k, repeats excluded", journey.fit(repeats="exclude").recommend(**TOP_K, seed=0))
    own = journey.fit(**implicit_embeddings(journey))
    journey.report("revenue, plain top-k, implicit's embeddings", own.recommend(**TOP_K, seed=0))
    engagement = journey.fit(objective="engagement")
    journey.report("engagement, plain top-k", engagement.recommend(**TOP_K, seed=0))
    journey.report("engagement, default", engagement.recommend(seed=0))
    report_cold_start(journey)


if __name__ == "__main__":
    main()
