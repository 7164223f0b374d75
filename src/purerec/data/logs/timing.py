"""Setting a shop's events beside a slate log, although their clocks may differ."""

from datetime import timedelta

import polars as pl

_WIDEST_OFFSET = timedelta(hours=14)  # of any zone from UTC
_MIDNIGHT_SHARE = 0.2  # With more of its times at midnight, a file has dates and not times.


def are_dates(times: pl.Series) -> bool:
    return bool((times == times.dt.truncate("1d")).sum() > _MIDNIGHT_SHARE * len(times))


def window_opening(slate_time: pl.Expr, event_times: pl.Series, zoned: bool) -> pl.Expr:
    """The earliest time that an event which followed the slate could bear. `zoned`: both files name their zone."""
    opening = slate_time if zoned else slate_time - _WIDEST_OFFSET
    return opening.dt.truncate("1d") if are_dates(event_times) else opening
