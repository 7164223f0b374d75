"""Reading any file or frame as a `Table`: which columns are loaded, and which role each gets."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import polars as pl

from purerec.data.io.raw import Raw
from purerec.data.io.sources import Opened, Source, damage_refused, open_source, source_name
from purerec.data.io.text import GUESSED_ENCODING
from purerec.data.loading import Wanted, load_columns
from purerec.data.parse.cells import NOT_UTF8, is_text, to_text
from purerec.data.parse.roles import Roles, list_columns
from purerec.data.table import Table
from purerec.runtime.errors import InputError

_ID_ROLES = ("user", "item", "variant", "key")
_RESERVED = ("user_id", "item_id", "hidden", "parent")
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|合计|合計):?")
_CLOSING = re.compile(r"```|\(\d+ rows?( affected)?\)")


@dataclass(frozen=True)
class CandidateColumns:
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


def read_table(source: Source, roles: Roles, *, what: str = "table", keep_others: bool = False) -> Table:
    """
    Read the columns that play `roles`. A file of one column needs no header where one role is required.

    what: what messages call a frame, such as "events".
    keep_others: also read the columns without a role, under the keys of `Table.unused`.
    """
    return read_columns(source, roles, what=what, keep_others=keep_others).table()


def read_columns(source: Source | Opened, roles: Roles, *, what: str, keep_others: bool = False) -> CandidateColumns:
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
    return CandidateColumns(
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
