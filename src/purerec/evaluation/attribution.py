"""Matching a shop's events to the slates that they follow, although the two files' clocks may differ."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import cast

import polars as pl

from purerec.data import SlateLog, are_dates, window_opening
from purerec.data.ledger import People
from purerec.evaluation.outcomes import OutcomeEvents
from purerec.runtime.errors import InputError

_PAIR = ["user_id", "item_id"]
_NO_TIME = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Attribution:
    """A log's rows and the events, on one clock.

    rows: with `start`, the slate's time or its date where the events have only dates, and `opens`, the earliest time
        that an event which followed the slate could bear.
    """

    rows: pl.DataFrame
    events: pl.DataFrame
    end: datetime  # of the events
    notes: list[str]

    @classmethod
    def of(cls, log: SlateLog, rows: pl.DataFrame, outcomes: OutcomeEvents, time_zone: str | None) -> "Attribution":
        """`rows` are some of the log's. `time_zone` is that of the times which name none."""
        events = outcomes.events
        if "time" not in log or "time" not in events.columns:
            lacking = "The log has" if "time" in events.columns else "The outcomes have"
            note = f"{lacking} no times, so every event is taken to follow its user's slates."
            return cls(
                rows.with_columns(start=_NO_TIME, opens=_NO_TIME), events.with_columns(time=_NO_TIME), _NO_TIME, [note]
            )
        is_exact = pl.col("service_time").is_not_null() if "service_time" in events.columns else pl.lit(False)
        exported = events.filter(~is_exact)["time"]
        start, dates_only, notes = pl.col("time"), are_dates(exported), []
        one_clock = time_zone is not None or (log.zoned_times and outcomes.zoned_times)
        if time_zone is not None:
            local = pl.col("time").dt.convert_time_zone(time_zone).dt.replace_time_zone("UTC")
            start = local if log.zoned_times else start
            is_zoned = is_exact | (outcomes.zoned_times and not dates_only)
            events = events.with_columns(pl.when(is_zoned).then(local).otherwise("time").alias("time"))
        elif not one_clock:
            notes.append(
                f"The {'log names' if outcomes.zoned_times else 'outcomes name'} no time zone, so events count from 14 "
                "hours before a slate, and a local clock loses none. To count from the slate itself, give "
                "--time-zone, such as UTC or America/Chicago."
            )
        opens = window_opening(start, exported, one_clock)
        if dates_only:
            start = start.dt.truncate("1d")
            notes.append("The outcomes have dates and no times of day, so all those of a slate's own day count.")
        return cls(rows.with_columns(start=start, opens=opens), events, cast(datetime, events["time"].max()), notes)

    def by_account(self, people: People) -> "Attribution":
        """Move each visitor's rows to their account, so that an event can follow a slate of either id."""
        times = self.rows.get_column("time", default=self.rows["start"]).dt.epoch("us")
        rows = self.rows.with_columns(people.accounts(self.rows["user_id"], times))
        # The export may know a buyer under an id that the site never used.
        has_slates = pl.col("user_id").is_in(rows["user_id"].drop_nulls().implode())
        user_id = pl.when(has_slates).then("user_id").otherwise(pl.col("sent_as").replace(people.first_accounts))
        return replace(self, rows=rows, events=self.events.with_columns(user_id=user_id))

    def by_assignment(self) -> "Attribution":
        """Date events before the assignment if the service received them earlier. `rows` must have one row per user."""
        if "service_time" not in self.events.columns or "time" not in self.rows.columns:
            return self
        assigned = self.rows.select("user_id", "opens", assigned="time")
        events = self.events.join(assigned, on="user_id", how="left", maintain_order="left")
        before = pl.min_horizontal("time", pl.col("opens") - timedelta(microseconds=1))
        time = pl.when(pl.col("service_time") < pl.col("assigned")).then(before).otherwise("time")
        return replace(self, events=events.with_columns(time=time).select(self.events.columns))

    def totals(self) -> pl.DataFrame:
        """Return each user's unweighted `count` and `total` of events since assignment. `rows` must have one row per
        user.
        """
        events = self.events.filter(~pl.col("repeat")).join(self.rows.select("user_id", "opens"), on="user_id")
        later = events.filter(pl.col("time") >= pl.col("opens"))
        return later.group_by("user_id").agg(count=pl.len(), total=pl.sum("amount"))

    def on_items(self, pairs: pl.DataFrame) -> "Attribution":
        """Keep only the events of these pairs of user and item."""
        return replace(self, events=self.events.join(pairs, on=_PAIR, how="semi", maintain_order="left"))

    def checked(self, log_name: str) -> "Attribution":
        """Refuse events that cannot be the log's outcomes."""
        if self.events.join(self.rows, on="user_id", how="semi").is_empty():
            raise InputError(
                f"No user of {log_name} has an event in the outcomes. Check that both use the same user ids."
            )
        if (self.rows["opens"] > self.end).all():
            raise InputError(
                f"The outcomes end at {self.end:%Y-%m-%d %H:%M}, before the first slate of {log_name} at "
                f"{self.rows['time'].sort()[0]:%Y-%m-%d %H:%M} (UTC). Give later events. For slates that are shown at "
                "another time than they are made, use `recommend --at TIME`."
            )
        return self

    def credited(self, window: timedelta) -> pl.DataFrame:
        """Credit each event to the latest impression of its item within the window.

        Returns each row's `reward`, and as `direct` the part that came before the user's next slate. Simultaneous
        impressions share an event equally.
        """
        start = pl.col("start")
        keys = ["user_id", *(["placement"] if "placement" in self.rows.columns else [])]
        slates = self.rows.select(*keys, "start").unique().sort("start")
        slates = slates.with_columns(next_slate=start.shift(-1).over(keys))
        impressions = (
            self.rows.join(slates, on=[*keys, "start"], nulls_equal=True)
            .group_by(*_PAIR, "start")
            .agg(pl.col("opens", "next_slate").min(), count=pl.len())
            .sort("start")
            # The allowance for time zones must not take an event away from an earlier impression.
            .with_columns(
                opens=pl.max_horizontal("opens", (start.shift().over(_PAIR) + window).clip(upper_bound=start))
            )
        )
        each = pl.col("amount") / pl.col("count")
        credits = (
            self.events.sort("time")
            .join_asof(impressions.sort("opens"), left_on="time", right_on="opens", by=_PAIR, check_sortedness=False)
            .filter(pl.col("time") < start + window)
            .group_by(*_PAIR, "start")
            .agg(reward=each.sum(), direct=each.filter((pl.col("time") < pl.col("next_slate")).fill_null(True)).sum())
        )
        joined = self.rows.join(credits, on=[*_PAIR, "start"], how="left", maintain_order="left")
        return joined.select("reward", "direct").fill_null(0.0)

    def notes_on_open_windows(self, window: timedelta, allowed: float = 0.01) -> list[str]:
        """Warn if more than the `allowed` share of the rows have windows that outlast the events."""
        share = (self.rows["start"] + 0.95 * window > self.end).sum() / len(self.rows)
        if share <= allowed or self.end == _NO_TIME:
            return []
        return [f"The outcomes end before {share:.0%} of the windows close, so amounts are too low."]
