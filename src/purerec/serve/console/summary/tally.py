"""Counts by hour and by day, for as long as a page can ask for them."""

from typing import NamedTuple

import polars as pl

from purerec.data.store import DAY, now

HOUR = DAY // 24
COUNTS = ("shown", "empty", "click", "cart", "purchase", "revenue")


class Period(NamedTuple):
    """So many steps, the last of which is under way. Times are in microseconds, and days are those of UTC."""

    name: str
    step: int
    steps: int

    def starts(self, back: int = 0) -> range:
        """Of this period's steps, or of those of the period so many `back`."""
        end = (now() // self.step + 1 - back * self.steps) * self.step
        return range(end - self.steps * self.step, end, self.step)


PERIODS = {"7d": Period("7 days", DAY, 7), "24h": Period("24 hours", HOUR, 24), "30d": Period("30 days", DAY, 30)}


class Tally:
    """`COUNTS` by some `keys`. One thread may add while others read."""

    def __init__(self, *keys: str, periods: int = 1) -> None:
        self._keys = keys
        self._schema = pl.Schema({**dict.fromkeys(keys, pl.String), **dict.fromkeys(COUNTS, pl.Float64)})
        steps = sorted((period.step, period.steps * periods) for period in PERIODS.values())
        self._kept = dict(steps)  # the longest for each size of step
        self._parts: dict[tuple[int, int], pl.DataFrame] = {}

    def add(self, rows: pl.DataFrame) -> None:
        """`rows` has the keys, a `time`, and some of the counts."""
        rows = rows.with_columns(**{name: 0.0 for name in COUNTS if name not in rows.columns})
        first = {step: (now() // step + 1 - kept) * step for step, kept in self._kept.items()}
        parts = {(step, start): part for (step, start), part in self._parts.items() if start >= first[step]}
        for step in self._kept:
            recent = rows.filter(pl.col("time") >= first[step])
            for (start,), new in recent.group_by(start=pl.col("time") // step * step):
                old = parts.get((step, start), self._schema.to_frame())
                both = pl.concat([old, new.select(self._schema.names()).cast(self._schema)])
                parts[step, start] = both.group_by(self._keys).sum()
        self._parts = parts

    def by_step(self, period: Period, back: int = 0) -> pl.DataFrame:
        """With the `start` of each step."""
        parts, none = self._parts, self._schema.to_frame()
        steps = {start: parts.get((period.step, start), none) for start in period.starts(back)}
        return pl.concat(part.with_columns(start=pl.lit(start, pl.Int64)) for start, part in steps.items())
