"""A source's cells before any has a meaning."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from purerec.runtime.errors import InputError

LINE = "line"
NUMBERED = "\0line"  # a frame's row numbers, beside a user's columns, none of which has this name
HEAD_ROWS = 200
BATCH_ROWS = 500_000
MAX_COLUMNS = 5_000

Offsets = Sequence[tuple[int, str]]
"""For each part of a table, what was added to its line numbers, and its name."""


class EmptyError(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is empty. Export it again.")


@dataclass(frozen=True)
class LazySample:
    """A sample that is read when it is asked for, as most of a thousand parts never are."""

    of_column: Callable[[int], Sequence[str]]

    def __getitem__(self, index: int) -> Sequence[str]:
        return self.of_column(index)


@dataclass(frozen=True)
class Raw:
    """
    headers: the header's cells, or the first record's where `has_header` is false.
    batches: takes column indices, and yields frames with those columns, named by index, and with `LINE`.
    sample: the first records' text, by column.
    separator: None unless the source is delimited text.
    types: each column's type. None for text and sheets, which may also hold rows that are no records.
    tally: oddities that cost no record, counted as the batches are read.
    parts: filled as the batches are read, if the table has several.
    """

    headers: Sequence[str]
    batches: Callable[[Sequence[int]], Iterator[pl.DataFrame]]
    sample: Sequence[Sequence[str]] | LazySample
    has_header: bool = True
    separator: str | None = None
    types: Sequence[pl.DataType] | None = None
    tally: Counter[str] = field(default_factory=Counter)
    parts: Offsets = ()

    @property
    def laid_out(self) -> bool:
        return self.types is None


def sample_columns(records: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    return [[row[index] for row in records if index < len(row) and row[index]] for index in range(width)]


def check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{name} has more than the limit of {MAX_COLUMNS:,} columns. Export only those that are needed."
        )


def row_name(line: int, parts: Offsets) -> str:
    """What messages call a row: "row 7", or "row 7 of feb.csv"."""
    if not parts:
        return f"row {line}"
    offset, name = parts[bisect_left(parts, line, key=lambda part: part[0]) - 1]
    return f"row {line - offset} of {name}"
