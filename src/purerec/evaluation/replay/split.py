"""Dividing a log into what a model may learn from and what it is scored on, and the users who are scored."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from purerec.data import Dataset, Kind, net_events, parse_time
from purerec.evaluation.baselines.ranking import RANDOM_SHARE, Interactions, SlateLimits, SlateQueries
from purerec.metrics import GroundTruth, entries
from purerec.recommender import Catalogue, Plan, ResolvedQuery
from purerec.response import Timeline, read_signal
from purerec.response.placements import Activity
from purerec.runtime.arrays import Flags, Floats, Ints
from purerec.runtime.errors import InputError

MAX_USERS = 20_000
_FALLBACK_QUANTILE = 0.8
_IS_RESPONSE = pl.col("kind").is_between(int(Kind.CLICK), int(Kind.PURCHASE))

Moment = str | int | float | date


@dataclass(frozen=True)
class Split:
    train: Dataset
    test: pl.DataFrame  # events with text ids
    at: datetime | None  # None for a random split
    cases: Dataset  # some held-out users' events, to cut cases from. With times, their earlier ones too.
    keeps_orders: bool = True  # whether each visit and order lies on one side

    @classmethod
    def of(
        cls, dataset: Dataset, at: Moment | None, time_format: str | None, seed: int, for_placements: bool = False
    ) -> "Split":
        """`for_placements`: a log with no times and no orders is split by user, and each user is one order."""
        if dataset.is_till:
            return _users_as_guests(cls.of(_guests_as_users(dataset), at, time_format, seed, for_placements))
        if at is not None:
            moment = parse_time(at, time_format)
        elif (found := _default_moment(timeline := Timeline.of(dataset, seed))) is not None:
            moment = found
        else:
            return _at_random(dataset, timeline, seed, for_placements)
        train, test = _at_time(dataset, moment)
        users = dataset.events.filter(_IS_RESPONSE, pl.col("time") >= moment)["user"].unique().sort()
        recent = dataset.events.filter(pl.col("user").is_in(sample(users, MAX_USERS, seed).implode()))
        return cls(train, test, moment, replace(dataset, events=recent))

    def by_product(self, catalogue: Catalogue) -> "Split":
        """Merge each product's variants, as the model does. Any size of a product that was shown is then a hit."""
        test = self.test.with_columns(catalogue.product_ids(self.test["item_id"]))
        return replace(self, train=self.train.by_product(), test=test, cases=self.cases.by_product())

    def is_held_out(self, activity: Activity, rows: np.ndarray) -> Flags:
        """Flag the held-out ones among some rows of the activity of `cases`."""
        if self.at is None or activity.time is None:
            return np.ones(len(rows), np.bool_)
        return activity.time[rows] >= pl.Series([self.at]).dt.epoch("us").item()


def _guests_as_users(till: Dataset) -> Dataset:
    """Treat each order of a log without users as a user. The model will not know them, so they count as cold."""
    ids = "guest " + pl.int_range(till.guests["user"].n_unique(), eager=True).cast(pl.String).str.zfill(10)
    users = till.users.clear(len(ids)).with_columns(user_id=ids)
    origins = {role: origin for role, origin in till.origins.items() if role != "user"}
    return replace(till, events=till.guests, guests=till.guests.clear(), users=users, origins=origins)


def _users_as_guests(split: Split) -> Split:
    train = split.train
    origins = {role: origin for role, origin in train.origins.items() if role != "user"}
    till = replace(train, events=train.events.clear(), guests=train.events, users=train.users.clear(), origins=origins)
    return replace(split, train=till)


def _at_random(dataset: Dataset, timeline: Timeline, seed: int, for_placements: bool) -> Split:
    events, random = net_events(dataset.events), np.random.default_rng([seed, 1])
    groups = [name for name in ("session", "order") if name in events.columns][:1]
    if keeps_orders := bool(groups or for_placements):
        group = events.select(pl.struct("user", *groups).rank("dense")).to_series().to_numpy()
        held = random.random(len(events) + 1)[group] < RANDOM_SHARE
    elif read_signal(timeline, earns_money=False, repeats=None).repeats:
        # Holding out whole pairs would make a repeat impossible, in a shop that lives on them.
        held = random.random(len(events)) < RANDOM_SHARE
    else:
        return Split(*dataset.split_randomly(RANDOM_SHARE, seed), None, replace(dataset, events=events.clear()), False)
    train, test = (replace(dataset, events=events.filter(side)) for side in (~held, held))
    return Split(train, dataset.with_ids(test.events), None, test, keeps_orders)


def _at_time(dataset: Dataset, moment: datetime) -> tuple[Dataset, pl.DataFrame]:
    train, test = dataset.split(moment)
    nothing_before = train.events.filter(_IS_RESPONSE).is_empty()
    if nothing_before or test.is_empty():
        fault = "no click, view or purchase before it" if nothing_before else "no event after it"
        span = f"{dataset.account.first_time} to {dataset.account.last_time}"
        raise InputError(
            f"The split at {moment:%Y-%m-%dT%H:%M:%SZ} leaves {fault}. The log runs from {span}: "
            "give --split-at a time well inside that, or leave it out."
        )
    return train, test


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
class TestSet:
    """Cases with a held-out hit to find. In home each is one user. Arrays have a row for each."""

    query: ResolvedQuery  # made when the training log ends, so that rules which look back count from then
    population: int  # of users, of which the query's may be a sample
    queries: SlateQueries
    truth: GroundTruth

    @property
    def user_ids(self) -> pl.Series:
        return self.query.user_ids


def warm_and_cold_users(
    plan: Plan, log: Interactions, held_out: pl.DataFrame, values: Floats, seed: int
) -> tuple[TestSet, TestSet]:
    """Return the test sets of warm and of cold users. `held_out` is netted, with text ids. `values` is (items,)."""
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


def sample(user_ids: pl.Series, max_users: int, seed: int) -> pl.Series:
    return user_ids.gather(np.sort(np.random.default_rng(seed).permutation(len(user_ids))[:max_users]))


def _test_users(plan: Plan, log: Interactions, pairs: pl.DataFrame, values: Floats, seed: int) -> TestSet:
    everyone, catalogue = pairs["user_id"].unique().sort(), plan.model.catalogue
    user_ids = sample(everyone, MAX_USERS, seed)
    rows = catalogue.user_rows(user_ids)
    queries = SlateQueries(rows, log.barred(rows), SlateLimits.of(plan))

    pairs = pairs.join(user_ids.to_frame().with_row_index("user"), on="user_id")
    user, item = pairs["user"].to_numpy().astype(np.int64), catalogue.item_rows(pairs["item_id"])
    earned = values[item] * pairs["earns"].to_numpy() * plan.model.snapshot.quantity_factors(rows[user], item)
    truth = ground_truth(queries, user, item, earned, log.of_users(rows).pairs()[rows])
    return TestSet(plan.resolve(user_ids, time=plan.model.end), len(everyone), queries, truth)


def ground_truth(queries: SlateQueries, case: Ints, item: Ints, earned: Floats, seen: csr_array) -> GroundTruth:
    """
    Build the truth from what each case chose next. Item -1 is unknown to the model, and so a miss for every policy.
    """
    possible = (item < 0) | ~entries(queries.barred, case, np.maximum(item, 0))
    kept = possible & (item >= 0)
    hits, money = (csr_array((each[kept], (case[kept], item[kept])), seen.shape) for each in (possible, earned))
    return GroundTruth(hits, money, seen, np.bincount(case[possible], minlength=seen.shape[0]))
