"""Any file or frame as columns with roles, and their conversion with messages that name the rows at fault."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import NoReturn

import polars as pl

from purerec.data.io.raw import Offsets, Raw, row_name
from purerec.data.io.sources import Opened, Source, damage_refused, open_source, source_name
from purerec.data.io.text import GUESSED_ENCODING
from purerec.data.loading import Wanted, load_columns
from purerec.data.parse.cells import NOT_UTF8, CellError, by_distinct, decoded, is_text, to_text
from purerec.data.parse.ids import parse_ids
from purerec.data.parse.numbers import parse_flags, parse_numbers
from purerec.data.parse.roles import Roles, list_columns
from purerec.data.parse.times import parse_times
from purerec.runtime.errors import InputError

_MAX_ROWS_LISTED = 8
_ID_ROLES = ("user", "item", "variant", "key")
_RESERVED = ("user_id", "item_id", "hidden", "parent")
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


@dataclass(frozen=True)
class Columns:
    """
    The columns of a source that may play a role, before it is settled which does.

    choices: the user's, and `candidates` the columns that fit the other roles, rank by rank.
    cells: by index in `headers`, and `wanted` how they were loaded.
    """

    name: str
    raw: Raw
    roles: Roles
    headers: Sequence[str]
    choices: Mapping[str, int | None]
    candidates: Mapping[str, Sequence[Sequence[int]]]
    cells: Mapping[int, pl.Series]
    wanted: Mapping[int, Wanted]
    lines: pl.Series
    skipped: Mapping[str, int]
    keep_others: bool
    meanings: Mapping[str, Mapping[str, str]]

    def options(self, role: str) -> dict[int, int]:
        """The columns that could play a role, each with its rank among them, from 0."""
        if role in self.choices:
            return {index: 0 for index in [self.choices[role]] if index is not None}
        ranks = list(enumerate(self.candidates[role]))
        return {index: number for number, rank in ranks[::-1] for index in rank if index not in self.choices.values()}

    def table(self, settled: Mapping[str, int] | None = None) -> Table:
        """Give each role its column. `settled` holds those that the caller has picked among the `options`."""
        found = self._found(settled or {})
        if missing := self.roles.lacking(found):
            raise _missing_roles(self.raw, self.roles, self.name, missing)
        others = _other_columns(self.raw, self.headers, found, self.roles)
        declined = self._declined()
        examined = self.keep_others or self.roles.examine
        wanted = found | {key: index for key, index in others.items() if examined and index in self.cells}
        table = Table(
            name=self.name,
            cells=pl.DataFrame([self.cells[index].alias(key) for key, index in wanted.items()]),
            lines=self.lines,
            headers={key: self.headers[index] for key, index in wanted.items()},
            places={key: index + 1 for key, index in wanted.items()},
            unused={key: self.raw.sample[index] for key, index in others.items()},
            skipped=self.skipped,
            tally=+self.raw.tally,
            separator=self.raw.separator,
            parts=self.raw.parts,
            settled={*self.choices, *self.roles.turned_off},
            declined=[key for key, index in others.items() if index in declined],
            meanings=self.meanings,
            prefix=self.roles.prefix,
        )
        return _without_closing_line(table) if self.raw.laid_out else table

    def _declined(self) -> set[int]:
        """The columns whose headers fit a role that the user or a layout has given to others."""
        usual = self.roles.usual or self.roles
        decided = {*self.choices, *(role for role, ranks in self.roles.names.items() if ranks != usual.names.get(role))}
        fitting = usual.candidates(self.headers) if decided else {}
        return {index for role in decided for rank in fitting.get(role, ()) for index in rank}

    def _found(self, settled: Mapping[str, int]) -> dict[str, int]:
        found = {role: index for role, index in {**self.choices, **settled}.items() if index is not None}
        for role, ranks in self.candidates.items():
            if role in self.choices or role in settled:
                continue
            free = [[i for i in rank if role in self.roles.sharing or i not in found.values()] for rank in ranks]
            fitting = [rank for rank in ([i for i in rank if self._fits(role, i)] for rank in free) if rank]
            if role in self.roles.several:
                found |= {f"{role} {n}" if n > 1 else role: index for n, index in enumerate(next(iter(fitting), ()), 1)}
            elif fitting:
                found[role] = self._only(role, fitting[0])
            needed = role in self.roles.required
            if role not in found and (
                rest := [i for rank in free for i in rank if needed or not self._holds_values(i)]
            ):
                found[role] = rest[0]
        return dict(sorted(found.items(), key=lambda pair: pair[1]))

    def _holds_values(self, index: int) -> bool:
        return self.cells[index].null_count() < len(self.lines)

    def _fits(self, role: str, index: int) -> bool:
        check = self.roles.checks.get(role)
        return self._holds_values(index) and (check is None or check(self.headers[index], self.cells[index]))

    def _only(self, role: str, rank: Sequence[int]) -> int:
        """Pick among equally fitting columns. Ask the user, unless they hold the same values."""
        first = self.cells[rank[0]]
        if role in self.roles.unasked or all(to_text(self.cells[index]).equals(to_text(first)) for index in rank[1:]):
            return rank[0]
        raise self.roles.question(role, rank, self.headers, self.name)


def header_of(key: str) -> str:
    """The header of a column in `Table.unused`, whose key may have been changed so as not to clash."""
    return re.sub(r"(?<=.) \(column \d+\)$| $", "", key)


def read_table(source: Source, roles: Roles, *, what: str = "table", keep_others: bool = False) -> Table:
    """
    Read the columns that play `roles`. A file of one column needs no header where one role is required.

    what: what messages call a frame, such as "events".
    keep_others: also read the columns without a role, under the keys of `Table.unused`.
    """
    return read_columns(source, roles, what=what, keep_others=keep_others).table()


def read_columns(source: Source | Opened, roles: Roles, *, what: str, keep_others: bool = False) -> Columns:
    """The first half of `read_table`, for a caller that knows better which of two columns plays a role."""
    name = source.name if isinstance(source, Opened) else source_name(source, what)
    roles, meanings = roles.without_meanings()
    with damage_refused(name):
        raw = source.raw if isinstance(source, Opened) else open_source(source, name, roles)
        headers = [header if raw.has_header and header else f"column {n}" for n, header in enumerate(raw.headers, 1)]
        roles, translations = roles.in_layout(headers)
        twins = roles.twins(headers)
        choices = {role: i if i is None else twins.get(i, i) for role, i in roles.choices(headers, name).items()}
        candidates = {
            role: [] if role in choices else [[index for index in rank if index not in twins] for rank in ranks]
            for role, ranks in roles.candidates(headers).items()
        }
        role_of = {index: role for role, ranks in candidates.items() for rank in ranks for index in rank}
        role_of |= {index: role for role, index in choices.items() if index is not None}
        if len(headers) == len(roles.required) == 1 and not role_of:
            choices, role_of = {roles.required[0]: 0}, {0: roles.required[0]}
        possible = [role for role in candidates if choices.get(role) is not None or any(candidates[role])]
        # Where all columns are loaded, the caller may yet find a role by its values.
        if (missing := roles.lacking(possible)) and not keep_others:
            raise _missing_roles(raw, roles, name, missing)
        ids = {index for role in _ID_ROLES for rank in candidates.get(role, ()) for index in rank}
        ids |= {index for index, role in role_of.items() if role in _ID_ROLES}
        examined = _to_examine(raw, roles, headers, {*role_of, *twins}, possible)
        outer_twins = {inner: outer for outer, inner in twins.items()}
        wanted = {index: Wanted() for index in range(len(headers)) if keep_others}
        wanted |= dict.fromkeys(examined, Wanted((*roles.never_ids, *roles.missing), None))
        for index, role in role_of.items():
            markers = roles.never_ids if index in ids else (*roles.never_ids, *roles.missing)
            coded = None if role == "time" else True
            wanted[index] = Wanted(markers, coded, outer_twins.get(index), translations.get(index))
        cells, lines = load_columns(raw, wanted)
    repeated = _repeated_headers({headers[index]: cells[index] for index in role_of}) if raw.laid_out else None
    if repeated is not None:
        cells, lines = {index: column.filter(~repeated) for index, column in cells.items()}, lines.filter(~repeated)
    skipped = {} if repeated is None else {"a repeated header": int(repeated.sum())}
    return Columns(
        name=name,
        raw=raw,
        roles=roles,
        headers=headers,
        choices=choices,
        candidates=candidates,
        cells=cells,
        wanted=wanted,
        lines=lines,
        skipped=skipped,
        keep_others=keep_others,
        meanings=meanings,
    )


def _to_examine(raw: Raw, roles: Roles, headers: Sequence[str], taken: set[int], found: Collection[str]) -> list[int]:
    others = [i for i in range(len(headers)) if i not in taken and not (raw.types and raw.types[i].is_nested())]
    if not roles.examine or not others:
        return []
    wanted = roles.examine([headers[i] for i in others], [raw.sample[i] for i in others], found)
    return list(compress(others, wanted))


def _repeated_headers(columns: Mapping[str, pl.Series]) -> pl.Series | None:
    """The rows at which files were joined, if there are any."""
    rows = None
    for header, cells in columns.items():
        if not is_text(cells):
            return None
        same = cells.to_frame().select(pl.first() == header).to_series()
        rows = same.fill_null(False) if rows is None else rows & same.fill_null(True)
        if not rows.any():
            return None
    return rows


def _missing_roles(raw: Raw, roles: Roles, name: str, missing: Sequence[str]) -> InputError:
    kind = "NAME" if raw.has_header else "NUMBER"
    options = " ".join(f"--column {roles.prefix}{role}={kind}" for role in missing)
    usual = " and ".join(repr(roles.names[role][0].split()[0]) for role in missing)
    remedy = f"Give it a header with {usual}." if roles.chosen is None else f"Say which it is with {options}."
    if raw.has_header:
        problem = f"has no column that is known as the {' or the '.join(missing)}. Its columns are"
    else:
        problem = f"has no header that names the {' or the '.join(missing)}. Its first row is"
        remedy += "" if roles.chosen is None else " If that row is a header, give its names in place of numbers."
    for role in roles.stand_ins.keys() & missing:
        remedy += (
            f" If it has none, name the {roles.stand_ins[role]} or give --column {role}= (nothing after the sign)."
        )
    if GUESSED_ENCODING in raw.tally:
        remedy += f" If the names are garbled, the file is in neither UTF-8 nor Windows-1252. {NOT_UTF8}"
    return InputError(f"{name} {problem} {list_columns(raw.headers)}. {remedy}")


def _other_columns(raw: Raw, headers: Sequence[str], found: Mapping[str, int], roles: Roles) -> dict[str, int]:
    """The columns without a role, under names that clash neither with each other nor with a role."""
    others: dict[str, int] = {}
    for index, header in enumerate(headers):
        if index not in found.values() and (raw.sample[index] or (raw.has_header and raw.headers[index])):
            clashes = header in others or header in found or re.sub(r" \d+$", "", header) in (*roles.names, *_RESERVED)
            clashes |= header == "*" or header.startswith("^")  # patterns to Polars
            others[f"{header} (column {index + 1})" if clashes else header] = index
    return others


def _without_closing_line(table: Table) -> Table:
    last = table.cells.row(-1) if len(table) else ()
    words = [cell for cell in last if isinstance(cell, str) and not re.fullmatch(r"\W*\d[\d\W]*", cell)]
    if len(words) == 1 and (_CLOSING.fullmatch(words[0]) or (len(last) > 1 and _TOTAL.fullmatch(words[0]))):
        return table.skip(table.lines == table.lines[-1], "a closing line, such as a total")
    return table
