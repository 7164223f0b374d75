"""A table whose columns have roles, and the conversion of its cells with messages that name the rows at fault."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NoReturn

import polars as pl

from purerec.data.io.raw import Offsets, row_name
from purerec.data.parse.cells import CellError, by_distinct, decoded, to_text
from purerec.data.parse.ids import parse_ids
from purerec.data.parse.numbers import parse_flags, parse_numbers
from purerec.data.parse.times import parse_times
from purerec.runtime.errors import InputError

_MAX_ROWS_LISTED = 8


@dataclass(frozen=True)
class Table:
    """
    name: the source, for messages.
    cells: a column for each role found, and the other columns if they were asked for. Text is trimmed, blanks are
        null, and typed sources keep their types. Read them through the methods below.
    lines: each row's line in the file, or its place in a frame, from 1.
    headers: each column of `cells`, with its header as written.
    places: each column of `cells`, with its position in the source, from 1.
    unused: each column without a role, with some of its first values. Those that were loaded are in `cells` too.
    skipped: the rows left out, by reason.
    tally: oddities that cost no record, such as empty rows.
    parts: the files or sheets that `lines` runs through, if there are several.
    zoned_times: whether the times named their zone, once they have been parsed.
    cancelled: the cells of the rows that were skipped as cancelled orders.
    settled: the roles that the user has chosen or turned off, or a layout has turned off.
    declined: the keys of `unused` whose headers fit a role that the user or a layout gave to other columns.
    meanings: for some roles, the meanings that the user gave to values, which are in lower case.
    prefix: what stands before a role in `--column`, such as "items.".
    """

    name: str
    cells: pl.DataFrame
    lines: pl.Series
    headers: Mapping[str, str]
    places: Mapping[str, int]
    unused: Mapping[str, Sequence[str]]
    skipped: Mapping[str, int]
    tally: Mapping[str, int]
    separator: str | None
    parts: Offsets = ()
    zoned_times: bool = True
    cancelled: pl.DataFrame | None = None
    settled: Collection[str] = ()
    declined: Collection[str] = ()
    meanings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    prefix: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, role: str) -> bool:
        return role in self.cells.columns

    def keys(self, role: str) -> list[str]:
        """The columns of a role that may have several: "status", "status 2" and so on."""
        return [key for key in self.cells.columns if key.partition(" ")[0] == role and key not in self.unused]

    def with_columns(self, *columns: pl.Series | pl.Expr, **named: pl.Series | pl.Expr) -> "Table":
        return replace(self, cells=self.cells.with_columns(*columns, **named))

    def with_role(self, role: str, cells: pl.Series, source: str) -> "Table":
        """With a role whose cells were taken out of the column of `source`."""
        return replace(self.with_columns(cells.alias(role)), headers={**self.headers, role: self.headers[source]})

    def renamed(self, role: str, new: str) -> "Table":
        headers = {new if key == role else key: header for key, header in self.headers.items()}
        return replace(self, cells=self.cells.rename({role: new}), headers=headers)

    def without(self, *roles: str) -> "Table":
        """With these roles' columns unused, unless they play another role too."""
        headers = {role: header for role, header in self.headers.items() if role not in roles}
        # The space keeps a header such as "price" apart from the role.
        freed = [self.headers[role] for role in roles if self.headers[role] not in headers.values()]
        unused = {**self.unused, **{f"{name} ": () for name in freed}}
        return replace(self, cells=self.cells.drop(roles), headers=headers, unused=unused)

    def without_unused_cells(self) -> "Table":
        loaded = [key for key in self.unused if key in self]
        headers = {key: header for key, header in self.headers.items() if key not in loaded}
        return replace(self, cells=self.cells.drop(loaded), headers=headers)

    def take(self, rows: pl.Series) -> "Table":
        return replace(self, cells=self.cells[rows], lines=self.lines.gather(rows))

    def note(self, what: str, count: int) -> "Table":
        """Count an oddity that costs no record."""
        return replace(self, tally=Counter(self.tally) + Counter({what: count}))

    def blank(self, role: str) -> pl.Series:
        return self.cells[role].is_null()

    def skip(self, rows: pl.Series, reason: str) -> "Table":
        """Leave out the flagged rows, and count them under `reason`."""
        rows = rows.fill_null(False)
        if not rows.any():
            return self
        skipped = Counter(self.skipped) + Counter({reason: int(rows.sum())})
        return replace(self, cells=self.cells.filter(~rows), lines=self.lines.filter(~rows), skipped=skipped)

    def ids(self, role: str) -> pl.Series:
        return self.convert(role, parse_ids)

    def texts(self, role: str) -> pl.Series:
        return self.convert(role, lambda values: decoded(to_text(values)))

    def numbers(self, role: str) -> pl.Series:
        """Finite Float64, null where blank."""
        parse = partial(parse_numbers, separator=self.separator)
        return self.convert(role, parse, each_distinct=not self.cells[role].dtype.is_numeric())

    def amounts(self, role: str) -> pl.Series:
        """Numbers of a size that money and quantities have, so that their products neither overflow nor vanish."""
        numbers = self.numbers(role)
        self.require(role, numbers.abs() > 1e15, "holds amounts above 10^15", "Correct them, or use a larger unit.")
        return numbers * (numbers.abs() > 1e-15)

    def flags(self, role: str) -> pl.Series:
        return self.convert(role, parse_flags)

    def times(self, role: str, time_format: str | None = None) -> pl.Series:
        coded = isinstance(self.cells[role].dtype, pl.Categorical)
        return self.convert(role, partial(parse_times, time_format=time_format), coded)

    def convert(self, role: str, parse: Callable[[pl.Series], pl.Series], each_distinct: bool = True) -> pl.Series:
        """Parse a column, and name the rows of any `CellError`."""
        column = self.cells[role]
        try:
            distinct = each_distinct and not column.dtype.is_nested()
            return (by_distinct(column, parse) if distinct else parse(column)).alias(role)
        except CellError as error:
            self._refuse(role, error.bad, error.problem, error.remedy)

    def require(self, role: str, bad: pl.Series, problem: str, remedy: str) -> None:
        """Refuse the rows that `bad` marks, if any: "FILE: column 'NAME' {problem}: row 7 ('x'), …. {remedy}"."""
        if bad.any():
            self._refuse(role, bad, problem, remedy)

    def _refuse(self, role: str, bad: pl.Series, problem: str, remedy: str) -> NoReturn:
        rows = bad.fill_null(False).arg_true()
        shown = rows.head(_MAX_ROWS_LISTED)
        cells = ("blank" if cell is None else repr(cell[:40]) for cell in to_text(self.cells[role].gather(shown)))
        places = (row_name(line, self.parts) for line in self.lines.gather(shown))
        listed = ", ".join(f"{place} ({cell})" for place, cell in zip(places, cells, strict=True))
        more = f" and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
        header = self.headers[role]
        column = header if re.fullmatch(r"column \d+", header) else f"column {header!r}"
        raise InputError(f"{self.name}: {column} {problem}: {listed}{more}. {remedy}") from None


def header_of(key: str) -> str:
    """The header of a column in `Table.unused`, whose key may have been changed so as not to clash."""
    return re.sub(r"(?<=.) \(column \d+\)$| $", "", key)
