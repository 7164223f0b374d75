"""What a table's header names, and where it stands among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse

from purerec.data.parse.roles import Roles, find_header, position_of

Rows = Sequence[Sequence[str]]

_DIGIT = re.compile(r"\d")
_LONG_NUMBER = re.compile(r"^[^(\[]*\d\d")
_NUMERIC = re.compile(r"[-+]?\d[-+\d.,:/ TZ]*")
_WORD = re.compile(r"[^\W\d_]{2}")


@dataclass(frozen=True)
class Start:
    """`row` is the index of the header, or of the first record where there is no header."""

    row: int
    has_header: bool
    recognised: tuple[int, int] = (0, 0)

    @property
    def first_record(self) -> int:
        return self.row + self.has_header


def named_roles(headers: Sequence[str], roles: Roles) -> dict[str, set[str]]:
    """Each role that these headers may name, with those that may."""
    fitting = roles.in_layout(headers)[0].candidates(headers)
    named = {role: {headers[index] for rank in ranks for index in rank} for role, ranks in fitting.items()}
    for role, choice in {**roles.offered, **(roles.chosen or {})}.items():
        if position_of(choice) is None:
            chosen = {headers[index] for index in find_header(headers, str(choice))} if choice else set()
            named[role] = chosen if chosen or role in (roles.chosen or {}) else named.get(role, set())
    return {role: found for role, found in named.items() if found}


def find_start(rows: Rows, roles: Roles) -> Start:
    """The row that names the most roles is the header. Failing that, the table starts at its first full row."""
    # No usual header has a long number in it, and most cells do.
    any_cell = any(_LONG_NUMBER.search(str(name)) for name in {**roles.offered, **(roles.chosen or {})}.values())
    scores = [roles.recognised(row if any_cell else [*filterfalse(_LONG_NUMBER.search, row)]) for row in rows]
    named = [index for index, score in enumerate(scores) if _names_columns(rows, index, score)]
    if named:
        best = max(named, key=lambda index: (scores[index], _filled(rows[index]), -index))
        return Start(best, True, scores[best])
    usual = Counter(_filled(row) for row in rows if any(row)).most_common(1)[0][0]
    full = (index for index, row in enumerate(rows) if _filled(row) >= min(usual, 2) and not row[0].startswith("```"))
    first = next(full, 0)
    return Start(first, _unlike_records(rows[first], rows[first + 1 :]))


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _names_columns(rows: Rows, index: int, score: tuple[int, int]) -> bool:
    """One role's name could be a value, such as the event "click" or the category "product"."""
    required, named = score
    below = rows[index + 1 :]
    below_records = index > 0 and _filled(rows[index - 1]) >= _filled(rows[index]) > 1
    if named == 0 or (below_records and _shares_a_shape(rows[index], below)):
        return False
    if named > 1:
        return required > 0 or not any(map(_NUMERIC.fullmatch, rows[index]))
    is_title = _filled(rows[index]) == 1 and sum(_filled(row) > 1 for row in below) > len(below) / 2
    unlike = _unlike_records(rows[index], below)
    return not is_title and (unlike or (required == 1 and not below_records))


def _unlike_records(row: Sequence[str], below: Rows) -> bool:
    """Whether a row has words where the rows below have numbers."""
    if len(row) > 1 and list(row) == [str(index) for index in range(len(row))]:  # pandas' default header
        return True
    wordy = []
    for index, cell in enumerate(row):
        column = [other[index] for other in below if index < len(other) and other[index]]
        if not cell or not column:
            continue
        if all(map(_NUMERIC.fullmatch, column)):
            wordy.append(bool(_WORD.search(cell)) and not re.search(r"\d{3}", cell))
        elif all(map(_DIGIT.search, column)) and not _DIGIT.search(cell):
            wordy.append(True)
        elif all(map(_DIGIT.search, column)) and _shape(cell) in map(_shape, column):
            wordy.append(False)
    return bool(wordy) and all(wordy)


def _shares_a_shape(row: Sequence[str], below: Rows) -> bool:
    """Whether a cell with digits is written like one beneath it, as "u1" is like "u25"."""
    cells = ((cell, beneath) for other in below for cell, beneath in zip(row, other, strict=False))
    return any(_DIGIT.search(cell) and _shape(cell) == _shape(beneath) for cell, beneath in cells)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
