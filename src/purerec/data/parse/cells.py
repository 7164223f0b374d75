"""What the column converters share."""

from collections.abc import Callable, Sequence
from typing import cast

import polars as pl

from purerec.runtime.errors import InputError

Parser = Callable[[pl.Series], pl.Series]

NOT_UTF8 = 'Save the file as UTF-8 ("CSV UTF-8" in a spreadsheet), or give its --encoding, such as cp1250 or gbk.'
PADDING = " \t\r\n\0\xa0\u3000\u200b\ufeff"


class CellError(InputError):
    """Some of a column's values cannot be used. A table adds the file, the column and the rows."""

    def __init__(self, bad: pl.Series, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}. {remedy}")
        self.bad, self.problem, self.remedy = bad, problem, remedy


def require(bad: pl.Series, problem: str, remedy: str) -> None:
    """Refuse the values that `bad` marks, if there are any."""
    if bad.any():
        raise CellError(bad.fill_null(False), problem, remedy)


def by_distinct(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert each distinct value once. `convert` sees no blanks, and they stay blank."""
    distinct = column.unique().drop_nulls()

    def spread(results: pl.Series) -> pl.Series:
        places, codes = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True), distinct.to_physical()
        size = cast(int, codes.max() or 0) + 1 if isinstance(column.dtype, pl.Categorical) else None
        if size and size <= 2 * len(column):  # Its codes are dense, so a lookup table will do.
            return results.gather(places.clear(size).scatter(codes, places)).gather(column.to_physical())
        return results.gather(column.to_physical().replace_strict(codes, places, default=None).cast(pl.UInt32))

    try:
        return spread(convert(distinct.cast(pl.String) if is_text(distinct) else distinct))
    except CellError as error:
        raise CellError(spread(error.bad).fill_null(False), error.problem, error.remedy) from None


def is_text(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def trimmed(text: pl.Series, markers: Sequence[str] = ()) -> pl.Series:
    """Without padding, and null where nothing else is left, or only one of the `markers`."""
    stripped = pl.first().str.strip_chars(PADDING)
    return text.to_frame().select(pl.when(~stripped.is_in(["", *markers])).then(stripped)).to_series()


def decoded(text: pl.Series) -> pl.Series:
    """Refuse text that lost bytes, as two values could then have become one. Accents get one spelling."""
    require(text.str.contains("\ufffd", literal=True), "is not UTF-8", NOT_UTF8)
    return text.str.normalize("NFC")


def as_text(value: object) -> str | None:
    """A Python value as a table's cell. A whole float is its integer, and NaN is blank."""
    if isinstance(value, float):
        return None if value != value else str(int(value)) if value.is_integer() else str(value)
    return None if value is None else str(value)


def to_text(values: pl.Series) -> pl.Series:
    """Any column as text. Whole floats lose their ".0", and a list's entries, or their names, are joined by "|"."""
    inner = values.dtype.inner if isinstance(values.dtype, pl.List) else None
    if isinstance(inner, pl.Struct) and "name" in inner.to_schema():
        values = values.list.eval(pl.element().struct["name"].drop_nulls())
    if isinstance(values.dtype, pl.List | pl.Array):
        entries = pl.Series(
            [None if row is None else "|".join(map(str, row)) for row in values.to_list()], dtype=pl.String
        )
        return trimmed(entries)
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Duration):
        return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    if values.dtype == pl.Binary:
        return pl.Series(
            [None if value is None else value.decode(errors="replace") for value in values], dtype=pl.String
        )
    if values.dtype.is_float() or values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0+$", "")
    return values.cast(pl.String)
