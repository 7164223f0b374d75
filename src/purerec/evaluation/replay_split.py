"""Dividing a log into what a model may learn from and what it is scored on."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, net_events, parse_time
from purerec.response import Timeline, read_signal
from purerec.runtime.errors import InputError

# Without times a model predicts a further seventh of its log, which is an eighth of the whole.
RANDOM_SHARE = 1 / 8
_FALLBACK_QUANTILE = 0.8
_IS_RESPONSE = ~pl.col("kind").is_in([Kind.IMPRESSION, Kind.RETURN])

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
