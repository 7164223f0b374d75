"""A log on its clock, and the log as it stood whole horizons ago."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, net_events
from purerec.response.clock import Clock
from purerec.response.histories import Histories
from purerec.response.item_counts import ItemCounts
from purerec.response.sorting import sort_order
from purerec.runtime.arrays import Flags, Floats, Ints32

_MIN_BOT_DAY = 500  # events
_FEW_STRAYS = 0.02  # of the events
_SAMPLED_EVENTS = 1_000_000
_RANDOM_FOLDS = 8


class UnsampledCounts(NamedTuple):
    """What the users outside a sample add to each item's counts."""

    items: dict[int, ItemCounts]  # by how many horizons ago they stood so
    buyers: Floats  # (3, items) as in `Buyers`


@dataclass(frozen=True)
class Timeline:
    """Events and guests carry a `clock`: horizons since the log's end. Without usable times, it is a random fold."""

    dataset: Dataset
    clock: Clock | None
    bots: Ints32  # rows of the users table
    unsampled: UnsampledCounts | None = None

    @classmethod
    def of(cls, dataset: Dataset, seed: int, like: "Timeline | None" = None) -> "Timeline":
        """A bot keeps only its last event of each kind with each item, so that it counts as any one user does.

        like: that of other users of the same log, whose clock this one takes.
        """
        events, of_users = dataset.with_guests(), len(dataset.events)
        is_bot = np.pad(_bots(dataset.events), (0, len(dataset.guests)))
        clock = None
        if "time" in events.columns:
            times = events["time"].dt.epoch("us").to_numpy()
            clock = like.clock if like else Clock.of(times[~is_bot][:: -(len(times) // _SAMPLED_EVENTS + 1)])
        if clock is None:
            readings: np.ndarray = -_RANDOM_FOLDS * np.random.default_rng(seed).random(len(events))
        else:
            readings = clock(times)
            # A few strays count as the latest events. Many would swamp the last horizon, so they count as the oldest.
            readings[readings > 0] = 0 if np.mean(readings > 0) < _FEW_STRAYS else readings.min()
        events = dataset.events.with_columns(clock=pl.Series(readings[:of_users], dtype=pl.Float32))
        guests = dataset.guests.with_columns(clock=pl.Series(readings[of_users:], dtype=pl.Float32))
        bots = np.unique(events["user"].to_numpy()[is_bot[:of_users]])
        if is_bot.any():
            is_last = pl.struct("user", "item", "kind").is_last_distinct()
            events = events.filter(pl.lit(pl.Series(~is_bot[:of_users])) | is_last)
        return cls(replace(dataset, events=events, guests=guests), clock, bots)

    @property
    def end(self) -> datetime | None:
        return self.clock.end if self.clock else None

    @property
    def horizon(self) -> timedelta | None:
        return self.clock.horizon if self.clock else None

    @property
    def year(self) -> float:
        """In horizons."""
        return timedelta(days=364) / self.horizon if self.horizon else np.inf

    def past(self, horizons_ago: int) -> Dataset:
        """The log up to that moment, with no knowledge of later returns."""
        if horizons_ago == 0:
            return self.dataset
        events, guests = (
            rows.filter(pl.col("clock") <= -horizons_ago) for rows in (self.dataset.events, self.dataset.guests)
        )
        return replace(self.dataset, events=events, guests=guests)

    def next_horizon(self, horizons_ago: int) -> pl.DataFrame:
        """The netted events of the horizon that follows `past(horizons_ago)`."""
        within = pl.col("clock").is_between(-horizons_ago, 1 - horizons_ago, closed="right")
        return net_events(self.dataset.events.filter(within))

    def histories(self, past: Dataset, horizons_ago: int) -> Histories:
        return self.in_order(net_events(past.events), horizons_ago)

    def guest_histories(self, past: Dataset, horizons_ago: int) -> Histories | None:
        return self.in_order(net_events(past.guests), horizons_ago) if len(past.guests) else None

    def in_order(self, netted: pl.DataFrame, horizons_ago: int) -> Histories:
        responses = netted.select("user", "item", "kind", "clock").filter(pl.col("kind") != Kind.IMPRESSION)
        user, item, kind, clock = (column.to_numpy() for column in responses)
        order, counts = sort_order(user, clock), np.bincount(user, minlength=len(self.dataset.users))
        time = clock[order] + np.float32(horizons_ago) if self.horizon else np.zeros(len(order), np.float32)
        return Histories(np.concatenate(([0], np.cumsum(counts))), item[order], time, kind[order])


def _bots(events: pl.DataFrame) -> Flags:
    """Flag the rows of users whose events, in all or on one day, are far beyond what others reach."""
    counts = np.bincount(events["user"].to_numpy(), minlength=1)
    if counts.max() <= _MIN_BOT_DAY:
        return np.zeros(len(events), np.bool_)
    is_bot = counts > max(2 * _MIN_BOT_DAY, 100 * np.quantile(counts[counts > 0], 0.9, method="lower"))
    if "time" in events.columns:
        sampled = pl.col("user") % (len(events) // _SAMPLED_EVENTS + 1) == 0
        usual, heavy = (
            events.lazy().filter(rows).group_by("user", pl.col("time").dt.date()).len().collect()
            for rows in (sampled, pl.lit(pl.Series(counts > _MIN_BOT_DAY)).gather(pl.col("user")))
        )
        busy_day = usual.group_by("user").agg(pl.col("len").max())["len"].quantile(0.9, "lower") or np.inf
        is_bot[heavy.filter(pl.col("len") > max(_MIN_BOT_DAY, 50 * busy_day))["user"].to_numpy()] = True
    return is_bot[events["user"].to_numpy()]
