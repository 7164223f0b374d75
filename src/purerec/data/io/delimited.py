"""CSV and its kin. Polars parses each block of regular lines, and the csv module any block with an odd one."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from purerec.data.io.files import File
from purerec.data.io.header import Start, find_start
from purerec.data.io.raw import HEAD_ROWS, LINE, MAX_COLUMNS, EmptyError, Raw, check_width, sample_columns
from purerec.data.io.text import MAX_LINE, line_blocks
from purerec.data.parse.cells import NOT_UTF8
from purerec.data.parse.roles import Roles
from purerec.runtime.errors import InputError

# Commas and bars also stand inside values, so they lose a tie.
_SEPARATORS = ("\t", ";", "::", ",", "|", " ")
_UNIT_SEPARATOR = "\x1f"  # stands in for "::", as both parsers want one character


def open_delimited(file: File, roles: Roles) -> Raw:
    head = next(line_blocks(file), pl.Series(dtype=pl.String)).head(HEAD_ROWS).to_list()
    if not re.search(r'[^\s,;|"]', "".join(head)):
        raise EmptyError(file.name)
    if head[0].count("\0") > len(head[0]) / 4:
        raise InputError(f"{file.name} is no table, or it is UTF-16 without a byte-order mark. {NOT_UTF8}")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    layout = _best_layout(head, roles)
    start, headers = layout.start, layout.rows[layout.start.row]
    check_width(len(headers), file.name)
    tally = Counter({"lines above the table": sum(map(any, layout.rows[: start.row]))})

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        parser = _Parser(file.name, layout.separator, len(headers), indices, tally)
        return parser.batches(line_blocks(file), layout.lines_before[start.first_record])

    sample = sample_columns(layout.rows[start.first_record :], len(headers))
    return Raw(headers, batches, sample, start.has_header, layout.separator, tally=tally)


@dataclass(frozen=True)
class _SplitLines:
    """The first lines as one separator splits them."""

    separator: str
    rows: list[list[str]]
    lines_before: list[int]
    start: Start

    @classmethod
    def of(cls, head: list[str], separator: str, roles: Roles) -> "_SplitLines":
        delimiter = _delimiter(separator)
        lines = (line.replace(separator, delimiter) + "\n" for line in head)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=separator != " ")
        rows, lines_before = [], [0]
        try:
            for row in reader:
                rows.append([cell.strip() for cell in row[: MAX_COLUMNS + 1]])
                lines_before.append(reader.line_num)
        except csv.Error:  # An open quote. The parser names its row.
            pass
        if not any(map(any, rows)):
            return cls(separator, [[""]], [0, 1], Start(0, False))
        return cls(separator, rows, lines_before, find_start(rows, roles))

    def merit(self, roles: Roles) -> tuple[tuple[int, int], float]:
        """The roles that the header names, and then the share of rows as wide as it."""
        width = len(self.rows[self.start.row])
        widths = [len(row) for row in self.rows[self.start.row :] if any(row)]
        regular = widths.count(width) / len(widths) if width > 1 else 0.0
        if self.separator != " ":
            return self.start.recognised, regular
        # Spaces stand in titles, names and times, so they separate only where nothing else does.
        return self.start.recognised if regular == 1 else (0, 0), regular / 100 if roles.numbered else -1.0


def _best_layout(head: list[str], roles: Roles) -> _SplitLines:
    layouts = {}
    for separator in sorted(_SEPARATORS, key=lambda separator: separator not in head[-1]):
        layouts[separator] = layout = _SplitLines.of(head, separator, roles)
        (required, _), regular = layout.merit(roles)
        if required == len(roles.required) > 1 and regular == 1:
            return layout
    return max((layouts[separator] for separator in _SEPARATORS), key=lambda layout: layout.merit(roles))


def _delimiter(separator: str) -> str:
    return separator if len(separator) == 1 else _UNIT_SEPARATOR


class _Parser:
    def __init__(self, name: str, separator: str, width: int, indices: Sequence[int], tally: Counter[str]) -> None:
        self.name, self.separator, self.width, self.indices, self.tally = name, separator, width, indices, tally
        self.delimiter = _delimiter(separator)
        self.lines_read = 0

    def batches(self, blocks: Iterator[pl.Series], skip: int) -> Iterator[pl.DataFrame]:
        if self.delimiter != self.separator:
            blocks = (lines.str.replace_all(self.separator, self.delimiter, literal=True) for lines in blocks)
        self.lines_read = skip
        for lines in blocks:
            lines, skip = lines[skip:], 0
            filled = lines.str.contains(rf'[^\s\x00\x1a"\x{ord(self.delimiter):02x}]')
            if self._regular(lines.filter(filled)):
                yield self._parse_regular(lines, filled)
            else:
                yield self._parse_odd(deque(lines), blocks)

    def _regular(self, lines: pl.Series) -> bool:
        """Whether each line is one whole record, quoted by the book."""
        if lines.str.contains('"', literal=True).any():
            between = rf"\x{ord(self.delimiter):02x}"
            cell = rf'(?:"(?:[^"]|"")*"|[^"{between}]*)'
            if not lines.str.contains(f"^{cell}(?:{between}{cell})*$").all():
                return False
            lines = lines.str.replace_all('"[^"]*"', "")
        return len(lines) > 0 and (lines.str.count_matches(self.delimiter, literal=True) == self.width - 1).all()

    def _parse_regular(self, lines: pl.Series, filled: pl.Series) -> pl.DataFrame:
        text = lines.filter(filled).str.join("\n").cast(pl.Binary).item()
        schema = {str(index): pl.String for index in range(self.width)}
        cells = pl.scan_csv(text, has_header=False, separator=self.delimiter, schema=schema)
        numbers = filled.arg_true() + (self.lines_read + 1)
        self.lines_read += len(lines)
        self.tally["empty rows"] += len(lines) - len(numbers)
        return cells.select(map(str, self.indices)).collect().with_columns(numbers.alias(LINE))

    def _parse_odd(self, pending: deque[str], blocks: Iterator[pl.Series]) -> pl.DataFrame:
        records, numbers = [], []
        while pending:
            number = self.lines_read + 1
            cells = self._next_record(pending, blocks)
            if not "".join(cells).strip(" \t\0\x1a"):
                self.tally["empty rows"] += 1
                continue
            records.append(cells if len(cells) == self.width else self._fitted(cells, number))
            numbers.append(number)
        columns = [pl.Series(str(index), [cells[index] for cells in records], pl.String) for index in self.indices]
        return pl.DataFrame([*columns, pl.Series(LINE, numbers, pl.UInt32)])

    def _next_record(self, pending: deque[str], blocks: Iterator[pl.Series]) -> list[str]:
        if '"' not in pending[0]:
            self.lines_read += 1
            return pending.popleft().split(self.delimiter)
        taken: list[str] = []
        lines = _take_lines(pending, blocks, taken)
        try:
            cells = next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            cells = []
        swallowed = len(taken) > 1 and all(line.count(self.delimiter) == self.width - 1 > 0 for line in taken)
        if cells and not swallowed:
            self.lines_read += len(taken)
            return cells
        pending.extendleft(reversed(taken[1:]))
        self.lines_read += 1
        return self._unquoted(taken[0])

    def _unquoted(self, line: str) -> list[str]:
        """A line whose quotes are part of its values, such as `"Heat" (1995)`."""
        cells = line.split(self.delimiter)
        closed = self.separator in ("\t", "::") or all(cell.count('"') % 2 == 0 for cell in cells)
        if len(cells) != self.width or not closed:
            raise InputError(
                f"{self.name}: row {self.lines_read} opens a double quote that does not close at the end of its cell. "
                'Close it, and write a quote inside a value as "".'
            )
        return [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", cell) for cell in cells]

    def _fitted(self, cells: list[str], number: int) -> list[str]:
        if "".join(cells[self.width :]).strip():
            raise InputError(
                f"{self.name}: row {number} has {len(cells)} cells, but the table has {self.width} columns. "
                f"Put double quotes around any value that holds a {self.separator!r}."
            )
        self.tally["rows with fewer cells than the header"] += len(cells) < self.width
        return cells + [""] * (self.width - len(cells))


def _take_lines(pending: deque[str], blocks: Iterator[pl.Series], taken: list[str]) -> Iterator[str]:
    """Move lines from `pending` to `taken` as they are asked for. A quoted cell may run on into the next block."""
    while pending:
        taken.append(pending.popleft())
        yield taken[-1] + "\n"
        if not pending:
            pending.extend(next(blocks, ()))
