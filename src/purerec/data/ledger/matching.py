"""Finding events that were reported twice: as feedback and as an event, or to the service and in the export."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import polars as pl

from purerec.data.store import HOUR, SECOND

# An event's key, such as its user, item and kind, and its time.
Report = tuple[Hashable, float]
# The least and the most by which a repeat's time exceeds the original's.
Window = tuple[float, float]

# Two reports of one event bear times that are at most this many microseconds apart.
SAME_EVENT = 600 * SECOND
CLOSE_WINDOWS: list[Window] = [(-SECOND, SECOND), (-SAME_EVENT, SAME_EVENT)]
ANY_TIME: list[Window] = [(-float("inf"), float("inf"))]
# Time zones lie whole quarters of an hour from UTC, and 14 hours at most.
MAX_ZONE_OFFSET, _QUARTER_HOUR = 14 * HOUR, HOUR // 4
EVENT_KEY = ["user_id", "product_id", "kind"]

_MIN_FOR_A_ZONE = 10
_PAIRS = pl.Schema({"row": pl.Int64, "original": pl.Int64})


def find_originals(reports: Sequence[Report], known: Sequence[Report], windows: Iterable[Window]) -> list[int | None]:
    """For each of `reports`, the place in `known` of the one that it repeats, if any. The windows are tried in turn.

    Each known report is repeated at most once, so a second purchase stays one.
    """
    unpaired = defaultdict(list)
    for place, (key, time) in sorted(enumerate(known), key=lambda entry: entry[1][1]):
        unpaired[key].append((time, place))
    originals: list[int | None] = [None] * len(reports)
    left = sorted((at for at, (key, _) in enumerate(reports) if key in unpaired), key=lambda at: reports[at][1])
    for min_delay, max_delay in windows:
        for at in left:
            key, time = reports[at]
            options = unpaired[key]
            first = bisect_left(options, (time - max_delay,))
            if first < len(options) and options[first][0] <= time - min_delay:
                originals[at] = options.pop(first)[1]
        left = [at for at in left if originals[at] is None]
    return originals


def pair_duplicates(reports: pl.DataFrame, known: pl.DataFrame, on: list[str], windows: list[Window]) -> pl.DataFrame:
    """Each `row` of `reports` that repeats a known one, and that one's row as `original`. Both agree in `on`."""
    reports = reports.join(known, on=on, how="semi", maintain_order="left")
    known = known.join(reports, on=on, how="semi", maintain_order="left")
    listed = (
        list(zip(rows.select(on).iter_rows(), rows["time"].fill_null(0), strict=True)) for rows in (reports, known)
    )
    places = pl.Series(find_originals(next(listed), next(listed), windows), dtype=pl.UInt32)
    return pl.DataFrame([reports["row"], known["row"].gather(places).alias("original")], _PAIRS).drop_nulls()


def pair_by_time(reports: pl.DataFrame, known: pl.DataFrame, windows: list[Window], ids_differ: bool) -> pl.DataFrame:
    """Pair duplicates by user, product and kind. With `ids_differ`, two reports with order ids stay two."""
    if not ids_differ:
        return pair_duplicates(reports, known, EVENT_KEY, windows)
    unnamed = pl.col("order_id").is_null()
    first = pair_duplicates(reports.filter(~unnamed), known.filter(unnamed), EVENT_KEY, windows)
    return pl.concat(
        [first, pair_duplicates(reports.filter(unnamed), without_rows(known, first["original"]), EVENT_KEY, windows)]
    )


def without_rows(events: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    return events.filter(~pl.col("row").is_in(rows.implode()))


def zone_windows(reports: pl.DataFrame, known: pl.DataFrame) -> list[Window]:
    """Where `known` is in local time, it lags the reports by one amount, or by two if the clocks changed."""
    nearest = reports.sort("time").join_asof(
        known.select(*EVENT_KEY, "time", original="time").sort("time"),
        on="time",
        by=EVENT_KEY,
        strategy="nearest",
        tolerance=MAX_ZONE_OFFSET + SAME_EVENT,
        check_sortedness=False,
    )
    quarters = ((nearest["time"] - nearest["original"]).drop_nulls() / _QUARTER_HOUR).round().cast(pl.Int64)
    min_count = max(_MIN_FOR_A_ZONE, len(quarters) / 20)
    offsets = [
        quarter * _QUARTER_HOUR for quarter, count in quarters.value_counts(sort=True).rows() if count >= min_count
    ]
    return [(offset - SAME_EVENT, offset + SAME_EVENT) for offset in offsets]
