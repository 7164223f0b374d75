"""Any file or frame as columns with roles, and their conversion with messages that name the rows at fault."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import polars as pl

from purerec.data.io.raw import LINE, Raw
from purerec.data.io.sources import Source, damage_refused, open_source, source_name
from purerec.data.io.write import unescape_formulas
from purerec.data.parse.cells import CellError, by_distinct, decoded, is_text, to_text, trimmed
from purerec.data.parse.ids import parse_ids
from purerec.data.parse.numbers import parse_flags, parse_numbers
from purerec.data.parse.roles import Roles, list_columns
from purerec.data.parse.times import parse_times
from purerec.runtime.errors import InputError

_ROWS_NAMED = 8
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|合计|合計):?")
_CLOSING = re.compile(r"```|\(\d+ rows?( affected)?\)")


@dataclass(frozen=True)
class Table:
    """
    name: the source, for messages.
    cells: a column for each role found, and the other columns if they were asked for. Text is trimmed, blanks are
        null, and typed sources keep their types. Read them through the methods below.
    lines: each row's line in the file, or its place in a frame, from 1.
    headers: each column of `cells`, with its header as written.
    unused: each column without a role, with some of its first values. With `keep_others` these are columns of `cells`.
    skipped: the rows left out, by reason.
    tally: oddities that cost no record, such as empty rows.
    """

    name: str
    cells: pl.DataFrame
    lines: pl.Series
    headers: Mapping[str, str]
    unused: Mapping[str, Sequence[str]]
    skipped: Mapping[str, int]
    tally: Mapping[str, int]
    separator: str | None

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, role: str) -> bool:
        return role in self.cells.columns

    def blank(self, role: str) -> pl.Series:
        return self.cells[role].is_null()

    def skip(self, rows: pl.Series, reason: str) -> "Table":
        """Without the marked rows, which are counted."""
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
        return self.convert(role, partial(parse_times, time_format=time_format), each_distinct=False)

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
        shown = rows.head(_ROWS_NAMED)
        cells = ("blank" if cell is None else repr(cell[:40]) for cell in to_text(self.cells[role].gather(shown)))
        listed = ", ".join(f"row {line} ({cell})" for line, cell in zip(self.lines.gather(shown), cells, strict=True))
        more = f" and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
        raise InputError(f"{self.name}: column {self.headers[role]!r} {problem}: {listed}{more}. {remedy}") from None


def read_table(source: Source, roles: Roles, *, what: str = "table", keep_others: bool = False) -> Table:
    """
    Read the columns that play `roles`. A file of one column needs no header where one role is required.

    what: what messages call a frame, such as "events".
    keep_others: also read the columns without a role, under the keys of `Table.unused`.
    """
    name = source_name(source, what)
    with damage_refused(name):
        raw = open_source(source, name, roles)
        headers = [header if raw.has_header and header else f"column {n}" for n, header in enumerate(raw.headers, 1)]
        found = _find_roles(raw, headers, roles, name)
        others = _other_columns(raw, headers, found, roles)
        wanted = found | others if keep_others else found
        cells, lines = _load(raw, wanted, coded=set(found) - {"time"})
    table = Table(
        name=name,
        cells=cells,
        lines=lines,
        headers={key: headers[index] for key, index in wanted.items()},
        unused={key: raw.sample[index] for key, index in others.items()},
        skipped={},
        tally=+raw.tally,
        separator=raw.separator,
    )
    return _records_only(table) if raw.laid_out else table


def _find_roles(raw: Raw, headers: Sequence[str], roles: Roles, name: str) -> dict[str, int]:
    found = roles.match(headers, name)
    missing = [role for role in roles.required if role not in found]
    if len(headers) == len(roles.required) == 1 and not found:
        return {missing[0]: 0}
    if not missing:
        return found
    kind = "NAME" if raw.has_header else "NUMBER"
    options = " ".join(f"--column {roles.prefix}{role}={kind}" for role in missing)
    usual = " and ".join(repr(roles.names[role][0].split()[0]) for role in missing)
    remedy = f"Give it a header with {usual}." if roles.chosen is None else f"Say which it is with {options}."
    if raw.has_header:
        problem = f"has no column that is known as the {' or the '.join(missing)}. Its columns are"
    else:
        problem = f"has no header that names the {' or the '.join(missing)}. Its first row is"
        remedy += "" if roles.chosen is None else " If that row is a header, give its names in place of numbers."
    raise InputError(f"{name} {problem} {list_columns(raw.headers)}. {remedy}")


def _other_columns(raw: Raw, headers: Sequence[str], found: Mapping[str, int], roles: Roles) -> dict[str, int]:
    """The columns without a role, under names that clash neither with each other nor with a role."""
    others: dict[str, int] = {}
    for index, header in enumerate(headers):
        if index not in found.values() and (raw.sample[index] or (raw.has_header and raw.headers[index])):
            clashes = header in others or header in roles.names or header in ("user_id", "item_id")
            clashes |= header == "*" or header.startswith("^")  # patterns to Polars
            others[f"{header} (column {index + 1})" if clashes else header] = index
    return others


def _load(raw: Raw, wanted: Mapping[str, int], coded: set[str]) -> tuple[pl.DataFrame, pl.Series]:
    """Text in the `coded` columns is held as four bytes a cell, so that a long log fits in memory."""
    dictionaries = {key: pl.Categorical(pl.Categories.random()) for key in coded}

    def columns(batch: pl.DataFrame) -> Iterator[pl.Series]:
        for key, index in wanted.items():
            column = _cleaned(batch[str(index)], raw.separator is not None).alias(key)
            yield column.cast(dictionaries[key]) if key in coded and column.dtype == pl.String else column

    cells, lines = [], []
    for batch in raw.batches(sorted(set(wanted.values()))):
        cells.append(pl.DataFrame(list(columns(batch))))
        lines.append(batch[LINE])
    if not cells:
        return pl.DataFrame(schema=dict.fromkeys(wanted, pl.String)), pl.Series(dtype=pl.UInt32)
    return pl.concat(cells), pl.concat(lines)


def _cleaned(column: pl.Series, delimited: bool) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None)
    if not is_text(column) and column.dtype != pl.Null:
        return column
    text = trimmed(column.cast(pl.String))
    return unescape_formulas(text) if delimited else text


def _records_only(table: Table) -> Table:
    """Without the headers that joined files repeat, and without a closing total."""
    same = [pl.col(role) == header for role, header in table.headers.items() if role not in table.unused]
    if not same:
        return table
    table = table.skip(table.cells.select(pl.all_horizontal(same)).to_series(), "a repeated header")
    last = table.cells.row(-1) if len(table) else ()
    words = [cell for cell in last if cell is not None and not re.fullmatch(r"\W*\d[\d\W]*", cell)]
    if len(words) == 1 and (_CLOSING.fullmatch(words[0]) or (len(last) > 1 and _TOTAL.fullmatch(words[0]))):
        return table.skip(table.lines == table.lines[-1], "a closing line, such as a total")
    return table
