"""An experiment's users and purchases, given to `compare` in a bounded amount of memory."""

from dataclasses import dataclass

import polars as pl

from purerec.data import Kind
from purerec.data.logs import user_digest
from purerec.data.store import SECOND
from purerec.evaluation import Comparison, Visitors, compare
from purerec.report import Chart, lifts
from purerec.serve.console.shop import Served
from purerec.serve.console.summary import LogSummary, user_keys

_MAX_USERS, _MAX_EVENTS = 200_000, 500_000
_AS_LOGGED = pl.col("user").cast(pl.String).alias("user_id"), pl.col("time").cast(pl.Datetime("us", "UTC"))


@dataclass(frozen=True)
class Analysis:
    """
    measure: what the arms are compared in.
    from_feedback: only the responses to slates count, as the service hears of no other purchases.
    users, analysed: how many the experiment has, and how many of those were compared.
    seconds: from its first assignment to its last.
    """

    result: Comparison
    chart: Chart | None
    measure: str
    from_feedback: bool
    users: int
    analysed: int
    seconds: float


def analyse(served: Served, summary: LogSummary, label: str) -> Analysis:
    users, count = summary.users(label, _MAX_USERS)
    seconds = (summary.experiments[label] - users.select(pl.min("time")).item()) / SECOND
    erased = user_keys(served.live.heard.erasures)
    users = users.filter(~pl.col("user").is_in(erased.implode()))
    users, purchases = _purchases(served, users, _visitors(served, summary, label))
    log = users.select(*_AS_LOGGED, "arm", "arm_share", "holdout")
    if len(purchases):
        priced = purchases["price"].count() > 0
        event = pl.when(pl.col("kind") == Kind.RETURN.value).then(pl.lit("return")).otherwise(pl.lit("purchase"))
        outcomes = purchases.select(*_AS_LOGGED, "item_id", pl.col("quantity").fill_null(1), "price", event=event)
        result = compare(log, outcomes if priced else outcomes.drop("price"))
        measure = "revenue" if priced else "purchases"
    else:
        valued = bool((users["reward"] != 0).any())
        largest = next(iter(users.filter(~pl.col("holdout")).sort("arm_share", "arm")["arm"].tail(1)), None)
        log = log.with_columns(reward=users["reward" if valued else "click"])
        result = compare(log, metric="value", control=largest)
        measure = "revenue from slates" if valued else "responses to slates"
    chart = lifts(result, measure) if len(result.arms) > 1 and result.split_ok is not False else None
    return Analysis(result, chart, measure, not len(purchases), count, len(users), seconds)


def _visitors(served: Served, summary: LogSummary, label: str) -> Visitors:
    merges = dict(served.live.store.merges().sort("time").select("user_id", "account").rows())
    visitor, account = (user_keys(map(user_digest, ids)) for ids in (merges.keys(), merges.values()))
    assigned = summary.first_times(label, pl.concat([visitor, account])).select(user_id="user", opens="time")
    return Visitors.of(assigned, pl.DataFrame({"visitor": visitor, "account": account}))


def _purchases(served: Served, users: pl.DataFrame, visitors: Visitors) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Where the purchases would be too many, users are dropped by their random keys, which favours no arm.

    Feedback is left out, since a holdout can have none.
    """
    bought = pl.col("kind").is_in([Kind.PURCHASE.value, Kind.RETURN.value]) & ~pl.col("is_feedback")
    kept: list[pl.DataFrame] = []
    for chunk in served.live.store.event_chunks(0, served.live.store.last_event()):
        events = chunk.filter(bought).select("user_id", "item_id", "kind", "time", "quantity", "price")
        events = visitors.credited(events.with_columns(user_id=user_keys(map(user_digest, events["user_id"]))))
        kept.append(events.rename({"user_id": "user"}).join(users, on="user", how="semi"))
        if sum(map(len, kept)) > _MAX_EVENTS:
            users = users.head(len(users) * 3 // 4)
            kept = [pl.concat(kept).join(users, on="user", how="semi")]
    prices = served.deployment.model.catalogue.items.select("item_id", listed="price")
    purchases = pl.concat(kept).join(prices, on="item_id", how="left")
    return users, purchases.with_columns(pl.col("price").fill_null(pl.col("listed")))
