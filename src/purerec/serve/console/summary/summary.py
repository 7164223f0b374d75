"""The log's totals, which one thread keeps up to date while pages read them."""

import math
import sqlite3
import threading
from pathlib import Path
from time import monotonic

import polars as pl

from purerec.data.logs import ASSIGNMENT_FIELDS, FEEDBACK_FIELDS, MAX_AMOUNT
from purerec.serve.console.summary.ledger import Ledger
from purerec.serve.console.summary.tail import Block, Tail, parse
from purerec.serve.console.summary.tally import Tally

_SLATES = pl.Schema(
    {name: kind for name, kind in ASSIGNMENT_FIELDS.items() if name not in ("context", "horizon_days", "candidates")}
    | {"items": pl.List(pl.Struct({"item_id": pl.String}))}
)
_ROUND_SECONDS, _MATCHED_AT_ONCE = 2, 5000
_POLL_SECONDS, _FILES_A_SECOND = 0.5, 2000  # Each look lists the folder, so a long one is looked at less often.
_MICROSECONDS = pl.col("time").dt.epoch("us")


class LogSummary:
    """
    traffic: by placement. `shown` counts slates with items, and `empty` those that should have had some.
    items: by placement and item.
    experiments: the latest time of each that has several arms.
    may_read: while it is clear, reading gives way to other work.
    earliest: the time of the first slate.
    progress: the share of the log that has been read, until all has been once.
    """

    def __init__(self, log: Path) -> None:
        self.traffic, self.items = Tally("placement", periods=2), Tally("placement", "item_id")
        self.experiments: dict[str, int] = {}
        self.progress: float | None = 0.0
        self.earliest = math.inf
        self.damaged_lines = self.unmatched_feedback = 0
        self.fault: str | None = None
        self._tail, self._ledger, self._lock = Tail(log), Ledger(), threading.Lock()
        self.may_read = threading.Event()
        self.may_read.set()

    def read(self) -> float:
        """Take in new lines for a while. Returns the seconds until the next call, which are 0 if more are waiting."""
        self._tail.look()
        deadline, block = monotonic() + _ROUND_SECONDS, None
        try:
            with self._lock:
                while monotonic() < deadline and (block := self._tail.next_block()):
                    self.may_read.wait(_ROUND_SECONDS)
                    self._take(block)
                self._match_feedback()
                if not block:
                    self.unmatched_feedback = self._ledger.unmatched_feedback()
        except sqlite3.Error as error:
            self.fault = f"The console's totals are too low, as it could not write its temporary file: {error}."
        if self.progress is not None:
            self.progress = self._tail.bytes_read / (self._tail.bytes_read + self._tail.bytes_unread) if block else None
        return 0 if block else _POLL_SECONDS + self._tail.files / _FILES_A_SECOND

    def users(self, experiment: str, most: int) -> tuple[pl.DataFrame, int]:
        """See `Ledger.users`."""
        with self._lock:
            return self._ledger.users(experiment, most)

    def first_times(self, experiment: str, users: pl.Series) -> pl.DataFrame:
        """See `Ledger.first_times`."""
        with self._lock:
            return self._ledger.first_times(experiment, users)

    def _take(self, block: Block) -> None:
        records, damaged = parse(block.text, FEEDBACK_FIELDS if block.is_feedback else _SLATES)
        self.damaged_lines += damaged
        if block.is_feedback:
            value = pl.when(pl.col("event") == "purchase", pl.col("value").abs() <= MAX_AMOUNT).then("value")
            self._ledger.add_feedback(records.with_columns(_MICROSECONDS, value))
        else:
            self._count(
                self._ledger.add_slates(records.with_columns(_MICROSECONDS, pl.col("placement").fill_null("home")))
            )

    def _count(self, slates: pl.DataFrame) -> None:
        self.earliest = min([self.earliest, *slates["time"].bottom_k(1)])
        shown = pl.col("items").list.len() > 0
        self.traffic.add(slates.select("time", "placement", shown=shown, empty=~shown & ~pl.col("holdout")))
        items = slates.filter(shown).select("time", "placement", "items", shown=1).explode("items", empty_as_null=False)
        self.items.add(items.unnest("items").drop_nulls("item_id"))
        latest = slates.filter(pl.col("arm_share") < 1).group_by("experiment").agg(pl.max("time"))
        for label, time in latest.drop_nulls().rows():
            self.experiments = self.experiments | {label: max(time, self.experiments.get(label, 0))}

    def _match_feedback(self) -> None:
        while len(matched := self._ledger.match_feedback(_MATCHED_AT_ONCE)):
            events = {name: pl.col("event") == name for name in ("click", "cart", "purchase")}
            counts = matched.with_columns(**events, revenue=pl.col("value").fill_null(0))
            self.traffic.add(counts)
            self.items.add(counts)
