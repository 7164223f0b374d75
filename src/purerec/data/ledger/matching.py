"""Telling that one event was reported twice: as feedback and as an event, or to the service and in the export."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import polars as pl

from purerec.data.store import HOUR, SECOND

# What happened, such as a user, an item and a kind, and when.
Report = tuple[Hashable, float]
# The least and the most by which a repeat's time exceeds the original's.
Window = tuple[float, float]

# Two reports of one event bear times that are at most this many microseconds apart.
SAME_EVENT = 600 * SECOND
CLOSE: list[Window] = [(-SECOND, SECOND), (-SAME_EVENT, SAME_EVENT)]
ANY_TIME: list[Window] = [(-float("inf"), float("inf"))]
# Time zones lie whole quarters of an hour from UTC, and 14 hours at most.
MAX_ZONE_OFFSET, _QUARTER_HOUR = 14 * HOUR, HOUR // 4
WHAT = ["user_id", "product_id", "kind"]

_MIN_FOR_A_ZONE = 10
_PAIRS = pl.Schema({"row": pl.Int64, "original": pl.Int64})


def find_originals(reports: Sequence[Report], known: Sequence[Report], windows: Iterable[Window]) -> list[int | None]:
    """For each of `reports`, the place in `known` of the one that it repeats, if any. The windows are tried in turn.

    Each known report is repeated at most once, so a second purchase stays one.
    """
    unpaired = defaultdict(list)
    for place, (what, time) in sorted(enumerate(known), key=lambda entry: entry[1][1]):
        unpaired[what].append((time, place))
    originals: list[int | None] = [None] * len(reports)
    left = sorted((at for at, (what, _) in enumerate(reports) if what in unpaired), key=lambda at: reports[at][1])
    for least, most in windows:
        for at in left:
            what, time = reports[at]
            options = unpaired[what]
            first = bisect_left(options, (time - most,))
            if first < len(options) and options[first][0] <= time - least:
                originals[at] = options.pop(first)[1]
        left = [at for at in left if originals[at] is None]
    return originals


def pair_off(reports: pl.DataFrame, known: pl.DataFrame, on: list[str], windows: list[Window]) -> pl.DataFrame:
    """Each `row` of `reports` that repeats a known one, and that one's row as `original`. Both agree in `on`."""
    reports = reports.join(known, on=on, how="semi", maintain_order="left")
    known = known.join(reports, on=on, how="semi", maintain_order="left")
    listed = (
        list(zip(rows.select(on).iter_rows(), rows["time"].fill_null(0), strict=True)) for rows in (reports, known)
    )
    places = pl.Series(find_originals(next(listed), next(listed), windows), dtype=pl.UInt32)
    return pl.DataFrame([reports["row"], known["row"].gather(places).alias("original")], _PAIRS).drop_nulls()


def pair_by_time(reports: pl.DataFrame, known: pl.DataFrame, windows: list[Window], ids_differ: bool) -> pl.DataFrame:
    """`pair_off` by user, product and kind. With `ids_differ`, two reports that both have an order's id stay two."""
    if not ids_differ:
        return pair_off(reports, known, WHAT, windows)
    unnamed = pl.col("order_id").is_null()
    first = pair_off(reports.filter(~unnamed), known.filter(unnamed), WHAT, windows)
    return pl.concat([first, pair_off(reports.filter(unnamed), without_rows(known, first["original"]), WHAT, windows)])


def without_rows(events: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    return events.filter(~pl.col("row").is_in(rows.implode()))


def zone_windows(reports: pl.DataFrame, known: pl.DataFrame) -> list[Window]:
    """Where `known` is in local time, it lags the reports by one amount, or by two if the clocks changed."""
    nearest = reports.sort("time").join_asof(
        known.select(*WHAT, "time", original="time").sort("time"),
        on="time",
        by=WHAT,
        strategy="nearest",
        tolerance=MAX_ZONE_OFFSET + SAME_EVENT,
        check_sortedness=False,
    )
    quarters = ((nearest["time"] - nearest["original"]).drop_nulls() / _QUARTER_HOUR).round().cast(pl.Int64)
    least = max(_MIN_FOR_A_ZONE, len(quarters) / 20)
    offsets = [quarter * _QUARTER_HOUR for quarter, count in quarters.value_counts(sort=True).rows() if count >= least]
    return [(offset - SAME_EVENT, offset + SAME_EVENT) for offset in offsets]
