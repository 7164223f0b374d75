"""A log's clock: the horizon that responses are predicted over, and the log as it stood whole horizons ago."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, net_events
from purerec.response.histories import Histories

_HORIZONS = [timedelta(days=days) for days in (364, 182, 91, 28, 14, 7, 3, 1)] + [
    timedelta(minutes=minutes) for minutes in (360, 60, 10, 1)
]
_USUAL_HORIZON = timedelta(days=28)
# The last horizon must hold enough of the log to learn from, and leave enough before it to predict from.
_LEAST_SHARE, _MOST_SHARE = 0.01, 0.5
_HORIZONS_IN_SPAN = 6
_RANDOM_FOLDS = 8


@dataclass(frozen=True)
class Timeline:
    """`dataset.events` carry a `clock`: horizons since the log's end. Without usable times it deals random folds."""

    dataset: Dataset
    end: datetime | None
    horizon: timedelta | None

    @classmethod
    def of(cls, dataset: Dataset, seed: int) -> "Timeline":
        events = dataset.events
        end, horizon = _end_and_horizon(events["time"]) if "time" in events.columns else (None, None)
        if horizon is None:
            clock = pl.lit(pl.Series(-_RANDOM_FOLDS * np.random.default_rng(seed).random(len(events))))
        else:
            clock = ((pl.col("time") - end) / horizon).clip(upper_bound=0)
        events = events.with_columns(clock=clock.cast(pl.Float32))
        return cls(replace(dataset, events=events), end, horizon)

    def past(self, horizons_ago: int) -> Dataset:
        """The log up to that moment, with no knowledge of later returns."""
        if horizons_ago == 0:
            return self.dataset
        return replace(self.dataset, events=self.dataset.events.filter(pl.col("clock") <= -horizons_ago))

    def next_horizon(self, horizons_ago: int) -> pl.DataFrame:
        """The netted events of the horizon that follows `past(horizons_ago)`."""
        within = pl.col("clock").is_between(-horizons_ago, 1 - horizons_ago, closed="right")
        return net_events(self.dataset.events.filter(within))

    def histories(self, past: Dataset, horizons_ago: int) -> Histories:
        time = pl.col("clock") + horizons_ago if self.horizon else pl.lit(0.0)
        responses = (
            net_events(past.events)
            .lazy()
            .filter(pl.col("kind") != Kind.IMPRESSION)
            .select("user", "item", "kind", "clock", time=time.cast(pl.Float32))
            .sort("user", "clock", maintain_order=True)
            .collect()
        )
        counts = np.bincount(responses["user"].to_numpy(), minlength=len(past.users))
        columns = (responses[name].to_numpy(writable=True) for name in ("item", "time", "kind"))
        return Histories(np.concatenate(([0], np.cumsum(counts))), *columns)


def _end_and_horizon(times: pl.Series) -> tuple[datetime | None, timedelta | None]:
    first, late, last = times.to_frame("time").select(
        first=pl.col("time").quantile(0.01, "higher"),
        late=pl.col("time").quantile(0.999, "lower"),
        last=pl.col("time").max(),
    ).row(0)  # fmt: skip
    span = late - first
    # One mistyped year must not make the whole log look long past.
    end = last if last - late <= span / _HORIZONS_IN_SPAN else late
    fitting = [horizon for horizon in _HORIZONS if horizon * _HORIZONS_IN_SPAN <= span]
    usual = [horizon for horizon in fitting if horizon <= _USUAL_HORIZON]
    for horizon in usual + fitting[::-1]:
        if _LEAST_SHARE <= (times > end - horizon).sum() / len(times) <= _MOST_SHARE:
            return end, horizon
    return None, None
