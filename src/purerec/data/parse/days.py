"""Calendar days as people write them."""

from datetime import date, timedelta
from typing import cast

import polars as pl

from purerec.data.parse.cells import require

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
_GAP = r"[-/.,\s年月]+"
_PARTS = rf"^(?<first>\d+|[a-z]+){_GAP}(?<second>\d+|[a-z]+){_GAP}(?<third>\d+)[.日]?$"


def parse_days(text: pl.Series, order: str | None) -> pl.Series:
    """Dates, null where a value is none. `order` is "day-first", "month-first", or None to let the column decide."""
    plain = text.str.normalize("NFKC").str.to_lowercase().str.replace(_WEEKDAY, "")
    plain = plain.str.replace(r"(\d)(?:st|nd|rd|th)\b", "$1").str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
    parts = plain.str.extract_groups(_PARTS).struct.unnest()
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    day_first, month_first, year_first = (
        _date(third, second, first),
        _date(third, first, second),
        _date(first, second, third),
    )
    plainly = (
        pl.when(first.str.contains(r"^\d{4}$"))
        .then(year_first)
        .when(first.str.contains("[a-z]"))
        .then(month_first)
        .when(second.str.contains("[a-z]"))
        .then(day_first)
    )
    readings = parts.select(
        plainly.fill_null(day_first).alias("day-first"),
        plainly.fill_null(month_first).alias("month-first"),
        plainly.fill_null(year_first).alias("year-first"),
    )
    return readings[order] if order in readings.columns else _only_reading(*readings)


def _date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    century = pl.when(year.str.len_chars() == 4).then(pl.lit("")).when(year.str.len_chars() == 2)
    full_year = century.then(pl.when(year < "69").then(pl.lit("20")).otherwise(pl.lit("19"))) + year
    numbers = {name: str(number) for number, name in enumerate(_MONTHS, start=1)}
    written = pl.concat_str(full_year, month.str.head(3).replace(numbers), day, separator="-")
    return written.str.to_date("%Y-%m-%d", strict=False)


def _only_reading(day_first: pl.Series, month_first: pl.Series, year_first: pl.Series) -> pl.Series:
    """The order that fits the most days. The days that it does not fit stay null, to be refused."""
    best = min(day_first, month_first, year_first, key=pl.Series.null_count)
    if day_first.null_count() == month_first.null_count() == best.null_count() and not best.has_nulls():
        require(
            day_first != month_first,
            "holds dates that read both day-first and month-first",
            "Say which with --time-format day-first or --time-format month-first, or give a format like '%d/%m/%Y'.",
        )
    # Most days with a two-digit year also read year-first, but then they scatter over decades.
    if not year_first.has_nulls() and _span(year_first) < _span(best):
        require(
            year_first != best,
            f"holds dates that read both year-first and {best.name}",
            "Say which with --time-format '%y-%m-%d', day-first or month-first.",
        )
    return best


def _span(days: pl.Series) -> timedelta:
    return cast(date, days.max()) - cast(date, days.min()) if len(days) else timedelta()
