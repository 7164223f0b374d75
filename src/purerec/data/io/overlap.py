"""Events that two parts of a log both hold, as exports of overlapping periods do."""

import numpy as np
import polars as pl

from purerec.data.io.raw import Offsets
from purerec.runtime.arrays import Ints

_AGREEMENT = 0.9


def overlapping(events: pl.DataFrame, lines: pl.Series, parts: Offsets) -> pl.Series:
    """
    Mark the rows that a fresher part holds too: one that ends later, and so knows of more refunds. `events` has the
    columns that identify an event, `time` among them if the log has times.

    A log that was merely cut up may have the same row in two parts, and both count. So two parts overlap only if they
    agree on nearly all rows of the period that they share.
    """
    rows = pl.DataFrame({"part": pl.Series([offset for offset, _ in parts]).search_sorted(lines.cast(pl.Int64)) - 1})
    rows = rows.with_columns(time=events["time"].to_physical() if "time" in events else 0).with_row_index("row")
    periods = rows.group_by("part").agg(start=pl.min("time"), end=pl.max("time")).sort("start")
    marked = pl.repeat(False, len(rows), eager=True)
    if (periods["start"] > periods["end"].cum_max().shift()).all():
        return marked
    # The second such row of a part is a copy only of the second such row of another.
    repeats = rows.with_columns(event=events.hash_rows()).filter(pl.col("event").is_duplicated())
    repeats = repeats.with_columns(nth=pl.int_range(pl.len()).over("part", "event"))
    repeats = repeats.join(periods, "part").sort("end", "part", descending=True)
    copies = repeats.with_columns(fresher=pl.col("part").shift().over("event", "nth")).drop_nulls("fresher")
    times, copied = _times_by_part(rows), _times_by_part(copies)
    for (part, fresher), pair in copies.partition_by("part", "fresher", as_dict=True).items():
        shared = min(_within(times[part], times[fresher]), _within(times[fresher], times[part]))
        if _within(copied[part], times[fresher]) >= _AGREEMENT * shared:
            marked.scatter(pair["row"], True)
    return marked


def _times_by_part(rows: pl.DataFrame) -> dict[object, Ints]:
    return {part: np.sort(own["time"]) for (part,), own in rows.partition_by("part", as_dict=True).items()}


def _within(times: Ints, period: Ints) -> int:
    return int(times.searchsorted(period[-1], "right") - times.searchsorted(period[0]))
