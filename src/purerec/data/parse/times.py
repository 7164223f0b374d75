"""Times as people write them, in one unit and one order of day and month for the whole column."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import cast

import polars as pl

from purerec.data.parse.cells import CellError, by_distinct, require, to_text
from purerec.runtime.errors import InputError

TIME = pl.Datetime("us", "UTC")
CLOCK = (
    r"(?<hour>\d{1,2})[:.](?<minute>\d\d)(?:[:.](?<second>\d\d(?:[.,]\d+)?))?\s*(?:(?<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:(?<sign>[-+−])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?)?(?:\s*utc)?"
)

_DAY_AND_CLOCK = rf"(?i)^(?<day>.{{6,40}}?)(?:(?:t|,?\s+(?:at\s+)?|_){CLOCK})?$"
_ISO_FORMATS = (
    # Polars reads a format without fractions and offsets five times as fast.
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y%m%dT%H%M%S%#z",
    "%Y%m%dT%H%M%S",
)
_DIGIT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_MICROSECONDS = {"days": 86_400e6, "s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_PACKED_DAY = r"^(?:[0-3]?\d[0-3]\d(?:19|20)\d\d|\d\d[01]\d[0-3]\d|(?:19|20)\d\d[01]\d)$"
_ORDERS = ("day-first", "month-first")
_SPREADSHEET_DAYS = 25_569  # from a spreadsheet's day 0 to 1970
_EARLIEST, _LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
_ZONES = {
    name: offset
    for offset, names in {
        "-1000": "HST", "-0900": "AKST", "-0800": "PST AKDT", "-0700": "MST PDT", "-0600": "CST MDT",
        "-0500": "EST CDT", "-0400": "EDT", "-0300": "BRT", "+0000": "UTC GMT WET", "+0100": "CET MEZ BST WEST",
        "+0200": "EET CEST MESZ SAST", "+0300": "EEST MSK", "+0800": "HKT SGT AWST", "+0900": "JST KST",
        "+0930": "ACST", "+1000": "AEST", "+1030": "ACDT", "+1100": "AEDT", "+1200": "NZST", "+1300": "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip
_ZONE = rf"\b({'|'.join(_ZONES)}|IST|AST)(?:\s|$)"
_SLICE = 1_000_000  # Parsing this many rows at a time bounds the memory.
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
_GAP = r"[-/.,\s年月]+"
_PARTS = rf"^(?<first>\d+|[a-z]+){_GAP}(?<second>\d+|[a-z]+){_GAP}(?<third>\d+)[.日]?$"
_NO_TIME = (
    "holds values that are not times",
    "Write them like 2024-01-31 14:05:00, or give their format, such as --time-format '%d/%m/%Y %H:%M'.",
)


def parse_times(values: pl.Series, time_format: str | None = None) -> pl.Series:
    """
    Microseconds in UTC, which is also the zone of times that name none. Blanks stay null.

    time_format: a strftime format, "day-first", "month-first", or the unit of numbers: days, s, ms, us or ns.
    """
    if time_format is not None and "%" not in time_format and time_format not in (*_ORDERS, *_MICROSECONDS):
        raise InputError(
            f"--time-format {time_format!r} is not a format. Give one like '%d/%m/%Y %H:%M', "
            f"or one of {', '.join((*_ORDERS, *_MICROSECONDS))}."
        )
    if values.dtype in (pl.Datetime, pl.Date):
        times = values.cast(TIME)
    elif time_format and "%" in time_format and time_format != "%s":
        times = _parse_formatted(to_text(values), time_format)
    elif (numbers := _as_numbers(values)) is not None:
        times = _parse_numeric(numbers, "s" if time_format == "%s" else time_format)
    else:
        times = _parse_written(to_text(values), time_format)
    require(~times.is_between(_EARLIEST, _LATEST), "holds times outside the years 1900 to 2199", _NO_TIME[1])
    return times


def parse_time(moment: str | int | float | date, time_format: str | None = None) -> datetime:
    """One time that a user typed, such as `--split-at`: as a column would read it, or else in the log's format."""
    values = pl.Series([moment.strip() if isinstance(moment, str) else moment])
    for attempt in (time_format, None):
        try:
            time = parse_times(values, attempt).item()
        except CellError:
            continue
        if time is not None:
            return cast(datetime, time)
    raise InputError(
        f"{moment!r} is not a time that reads one way only. Write it like 2024-01-31 or 2024-01-31T14:05Z."
    )


def names_zone(values: pl.Series, time_format: str | None = None) -> bool:
    """Whether times that `parse_times` reads say their zone. Those that do not may well be local time."""
    if values.dtype in (pl.Datetime, pl.Date):
        return getattr(values.dtype, "time_zone", None) is not None
    first = values.drop_nulls().head(1000)
    if time_format in ("%s", "s", "ms", "us", "ns"):
        return True
    if (numbers := _as_numbers(first)) is not None:
        typical = cast(float, numbers.median())
        return time_format in (None, *_ORDERS) and typical >= 1e8 and _digit_format(typical) is None
    return to_text(first).str.contains(rf"(?i){_ZONE}|\dz$|(?::\d\d|t\d{{6}})[\d.,apm\s]*(?:utc|gmt)?[-+−]\d").all()


def _as_numbers(values: pl.Series) -> pl.Series | None:
    """The column as numbers, if most of its first values are."""
    if values.dtype.is_numeric():
        return values.cast(pl.Int64 if values.dtype.is_integer() else pl.Float64)
    text = to_text(values)
    first = text.drop_nulls().head(1000).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if first.null_count() * 2 >= len(first):
        return None
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count():
        rounded = text.str.contains(r"^\d[.,]\d{1,5}E\+\d+$")
        if rounded.all():
            require(rounded, "holds times that a spreadsheet has rounded", "Export them again with all their digits.")
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        require(text.is_not_null() & ~numbers.is_finite().fill_null(False), *_NO_TIME)
    return numbers


def _parse_numeric(numbers: pl.Series, unit: str | None) -> pl.Series:
    require(~numbers.is_finite(), *_NO_TIME)
    typical = cast(float, numbers.median() or 0.0)
    if unit not in _MICROSECONDS:
        if digit_format := _digit_format(typical):
            return _parse_formatted(to_text(numbers), digit_format)
        if numbers.is_between(32_874, 73_051).all():  # 1990 to 2099, as a spreadsheet counts days
            return ((numbers - _SPREADSHEET_DAYS) * 86_400e3).round().cast(pl.Int64).cast(pl.Datetime("ms")).cast(TIME)
        if 1e4 < typical < 1e8 and (packed := to_text(numbers).str.contains(_PACKED_DAY)).all():
            require(packed, "holds numbers that may be dates", "Say how with --time-format, such as '%d%m%Y', or s.")
        unit = "ns" if typical >= 1e17 else "us" if typical >= 1e14 else "ms" if typical >= 1e11 else "s"
    scale = _MICROSECONDS[unit]
    mixed = f"holds numbers that do not fit the others, which count {unit} since 1970", "Use one unit for the column."
    if typical * scale >= 1e14:  # Real dates, among which 0 or less is a placeholder for none.
        numbers = numbers.set(numbers.fill_null(0) <= 0, None)
        require(numbers < typical / 100, *mixed)
    require(numbers.abs() > _LATEST.timestamp() * 1e6 / scale, *mixed)
    if numbers.dtype.is_float():
        return (numbers * scale).round().cast(pl.Int64).cast(TIME)
    return (numbers // 1000 if unit == "ns" else numbers * int(scale)).cast(TIME)


def _digit_format(number: float) -> str | None:
    """The format of a date that is written without separators."""
    digits = str(int(number))
    # Ten digits from 19 on are more likely seconds, of the years 2030 to 2033.
    return _DIGIT_FORMATS.get(len(digits)) if digits.startswith("20" if len(digits) == 10 else ("19", "20")) else None


def _zones_as_offsets(text: pl.Series) -> pl.Series:
    """PST becomes -0800. Polars would skip such a name, and so read it as UTC."""
    zones = text.str.extract(_ZONE)
    named = set(zones.drop_nulls().unique())
    # CST is also China's, which has no summer time.
    unclear = (named - _ZONES.keys()) | (set() if "CDT" in named else {"CST"})
    require(
        zones.is_in(list(unclear)),
        "names a time zone whose letters stand for several",
        "Write its offset in their place, such as +0530.",
    )
    for zone in named:
        text = text.str.replace(rf"\b{zone}(\s|$)", f"{_ZONES[zone]}$1")
    return text


def _strptime(text: pl.Series, time_format: str) -> pl.Series:
    return text.str.to_datetime(time_format, time_unit="us", time_zone="UTC", strict=False, cache=False)


def _parse_formatted(text: pl.Series, time_format: str) -> pl.Series:
    """A format may leave out the time of day."""
    chrono_format = time_format.replace(".%f", "%.f").replace("%z", "%#z")
    if "%Z" in time_format and not re.search("%[:#]*z", time_format):
        text, chrono_format = _zones_as_offsets(text), chrono_format.replace("%Z", "%#z")
    if time_format.endswith("%H"):  # Polars wants minutes with an hour.
        text, chrono_format = text + ":00", chrono_format + ":%M"
    problem = f"holds values that do not fit the format {time_format!r}", "Correct them, or the --time-format."
    try:
        times = _strptime(text, chrono_format)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--time-format {time_format!r} cannot be used: {str(error).splitlines()[0]}") from None
    if times.null_count() > text.null_count():
        times = times.fill_null(_day_and_clock(text, lambda days: _strptime(days, chrono_format)))
    require(text.is_not_null() & times.is_null(), *problem)
    return times


def _parse_written(text: pl.Series, order: str | None) -> pl.Series:
    first = text.drop_nulls().head(1)
    for iso_format in _ISO_FORMATS:
        if first.str.contains(r"^\d{4}").all() and not _strptime(first, iso_format).has_nulls():
            times = _strptime(text, iso_format)
            if times.null_count() == text.null_count():
                return times
    read_days = partial(_parse_days, order=order)
    times = _day_and_clock(text, read_days)
    if times.null_count() > text.null_count():
        beside_offset = rf"([-+]\d\d:?\d\d) (?:{_ZONE})"  # as Go and Ruby write them
        times = _day_and_clock(_zones_as_offsets(text.str.replace(beside_offset, "$1")), read_days)
    require(text.is_not_null() & times.is_null(), *_NO_TIME)
    return times


def _day_and_clock(text: pl.Series, read_days: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Split off each time of day, so that the few distinct days can be read together."""
    hour, minute, zone_hour, zone_minute = (
        pl.col(part).cast(pl.Int64, strict=False).fill_null(0)
        for part in ("hour", "minute", "zone_hour", "zone_minute")
    )
    second = pl.col("second").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(0.0)
    half = pl.col("half").str.to_lowercase()
    valid = (hour <= pl.when(half.is_null()).then(24).otherwise(12)) & (minute < 60) & (second < 61) & (zone_hour < 15)
    hours = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    zone = (60 * zone_hour + zone_minute) * pl.when(pl.col("sign") == "+").then(1).otherwise(-1)
    clock = pl.when(valid).then((60 * hours + minute - zone) * 60_000_000 + (second * 1e6).round().cast(pl.Int64))
    day = pl.col("day").cast(pl.Categorical(pl.Categories.random()))
    slices = (text[start : start + _SLICE] for start in range(0, max(len(text), 1), _SLICE))
    parts = pl.concat(
        part.str.extract_groups(_DAY_AND_CLOCK).struct.unnest().select(day, clock=clock) for part in slices
    )
    return by_distinct(parts["day"], read_days) + parts["clock"].cast(pl.Duration("us"))


def _parse_days(text: pl.Series, order: str | None) -> pl.Series:
    """Parse dates, giving null for other values. `order` is "day-first", "month-first", or None to detect it."""
    plain = text.str.normalize("NFKC").str.to_lowercase().str.replace(_WEEKDAY, "")
    plain = plain.str.replace(r"(\d)(?:st|nd|rd|th)\b", "$1").str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
    parts = plain.str.extract_groups(_PARTS).struct.unnest()
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    day_first, month_first, year_first = (
        _date(third, second, first),
        _date(third, first, second),
        _date(first, second, third),
    )
    unambiguous = (
        pl.when(first.str.contains(r"^\d{4}$"))
        .then(year_first)
        .when(first.str.contains("[a-z]"))
        .then(month_first)
        .when(second.str.contains("[a-z]"))
        .then(day_first)
    )
    readings = parts.select(
        unambiguous.fill_null(day_first).alias("day-first"),
        unambiguous.fill_null(month_first).alias("month-first"),
        unambiguous.fill_null(year_first).alias("year-first"),
    )
    return (readings[order] if order in readings.columns else _only_reading(*readings)).cast(TIME)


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
