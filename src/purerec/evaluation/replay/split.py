"""Dividing a log into what a model may learn from and what it is scored on, and the users who are scored."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from purerec.data import Dataset, Kind, net_events, parse_time
from purerec.evaluation.baselines.ranking import RANDOM_SHARE, Interactions, Queries, SlateLimits
from purerec.metrics import GroundTruth, entries
from purerec.recommender import Plan
from purerec.response import Timeline, read_signal
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError

MOST_USERS = 20_000
_FALLBACK_QUANTILE = 0.8
_IS_RESPONSE = pl.col("kind").is_between(int(Kind.CLICK), int(Kind.PURCHASE))

Moment = str | int | float | date


@dataclass(frozen=True)
class Split:
    train: Dataset
    test: pl.DataFrame  # events with text ids
    at: datetime | None  # None for a random split

    @classmethod
    def of(cls, dataset: Dataset, at: Moment | None, time_format: str | None, seed: int) -> "Split":
        if at is not None:
            return _at_chosen_time(dataset, parse_time(at, time_format))
        timeline = Timeline.of(dataset, seed)
        moment = _default_moment(timeline)
        if moment is not None:
            return cls(*dataset.split(moment), moment)
        if not read_signal(timeline, earns_money=False, repeats=None).repeats:
            return cls(*dataset.split_randomly(RANDOM_SHARE, seed), None)
        # Holding out whole pairs would make a repeat impossible, in a shop that lives on them.
        events = net_events(dataset.events)
        held = np.random.default_rng([seed, 1]).random(len(events)) < RANDOM_SHARE
        return cls(replace(dataset, events=events.filter(~held)), dataset.with_ids(events.filter(held)), None)


def _at_chosen_time(dataset: Dataset, moment: datetime) -> Split:
    train, test = dataset.split(moment)
    nothing_before = train.events.filter(_IS_RESPONSE).is_empty()
    if nothing_before or test.is_empty():
        fault = "no click, view or purchase before it" if nothing_before else "no event after it"
        span = f"{dataset.account.first_time} to {dataset.account.last_time}"
        raise InputError(
            f"The split at {moment:%Y-%m-%dT%H:%M:%SZ} leaves {fault}. The log runs from {span}: "
            "give --split-at a time well inside that, or leave it out."
        )
    return Split(train, test, moment)


def _default_moment(timeline: Timeline) -> datetime | None:
    """One horizon before the log's end, or else wherever there are responses on both sides."""
    events = timeline.dataset.events
    if "time" not in events.columns:
        return None
    times = events.select(pl.col("time").filter(_IS_RESPONSE)).to_series()
    if timeline.end and timeline.horizon:
        moment = timeline.end - timeline.horizon
        if timeline.horizon >= timedelta(days=7):
            moment = moment.replace(hour=0, minute=0, second=0, microsecond=0)
        if (times < moment).any() and (times >= moment).any():
            return moment
    later = times.filter(times > times.min()).sort() if len(times) else times
    return later[int(_FALLBACK_QUANTILE * len(later))] if len(later) else None


@dataclass(frozen=True)
class TestUsers:
    """Users with a held-out hit to find. Arrays have a row for each of `user_ids`."""

    user_ids: pl.Series
    population: int  # of which `user_ids` may be a sample
    queries: Queries
    truth: GroundTruth


def warm_and_cold_users(
    plan: Plan, log: Interactions, held_out: pl.DataFrame, values: Floats, seed: int
) -> tuple[TestUsers, TestUsers]:
    """Those with a history, and the cold ones. `held_out` is netted, with text ids, and `values` is (items,)."""
    purchase = pl.col("kind") == Kind.PURCHASE
    pairs = (
        held_out.filter(pl.col("kind") != Kind.IMPRESSION)
        .group_by("user_id", "item_id")
        .agg(purchased=purchase.any())
        .filter(pl.col("purchased") | (not log.funnel))
        .with_columns(earns=pl.col("purchased") | (not log.purchase.any()))
    )
    user_ids = pairs["user_id"].unique().sort()
    has_history = np.isin(plan.model.catalogue.user_rows(user_ids), log.user)
    warm, cold = (
        _test_users(plan, log, pairs.filter(pl.col("user_id").is_in(user_ids.filter(kept).implode())), values, seed)
        for kept in (has_history, ~has_history)
    )
    return warm, cold


def sample(user_ids: pl.Series, most: int, seed: int) -> pl.Series:
    return user_ids.gather(np.sort(np.random.default_rng(seed).permutation(len(user_ids))[:most]))


def _test_users(plan: Plan, log: Interactions, pairs: pl.DataFrame, values: Floats, seed: int) -> TestUsers:
    everyone, catalogue = pairs["user_id"].unique().sort(), plan.model.catalogue
    user_ids = sample(everyone, MOST_USERS, seed)
    rows = catalogue.user_rows(user_ids)
    queries = Queries(rows, log.barred(rows), SlateLimits.of(plan))

    pairs = pairs.join(user_ids.to_frame().with_row_index("user"), on="user_id")
    user, item = pairs["user"].to_numpy().astype(np.int64), catalogue.item_rows(pairs["item_id"])
    known = item >= 0
    possible = ~known | ~entries(queries.barred, user, np.maximum(item, 0))

    def matrix(amounts: np.ndarray) -> csr_array:
        kept = known & possible
        return csr_array((amounts[kept], (user[kept], item[kept])), queries.barred.shape)

    relevant = np.bincount(user[possible], minlength=len(rows))
    truth = GroundTruth(
        matrix(possible), matrix(values[item] * pairs["earns"].to_numpy()), log.of_users(rows).pairs()[rows], relevant
    )
    return TestUsers(user_ids, len(everyone), queries, truth)
