"""A source's cells before any has a meaning, and its text as lines."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

import polars as pl

from purerec.runtime.errors import InputError

MAX_LINE = 1_000_000  # characters
LINE = "line"
NOT_UTF8 = 'Save the file as UTF-8 ("CSV UTF-8" in a spreadsheet).'
_BLOCK = 4_000_000  # characters

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Raw:
    """
    headers: the header's cells, or the first record's where `has_header` is false.
    batches: takes column indices, and yields frames with those columns, named by index, and with `LINE`.
    sample: the first records' text, by column.
    separator: None unless the source is delimited text.
    laid_out: whether the source is text or a sheet, which may hold rows that are no records.
    tally: oddities that cost no record, counted as the batches are read.
    """

    headers: Sequence[str]
    batches: Callable[[Sequence[int]], Iterator[pl.DataFrame]]
    sample: Sequence[Sequence[str]]
    has_header: bool = True
    separator: str | None = None
    laid_out: bool = True
    tally: Counter[str] = field(default_factory=Counter)


def sample_columns(records: Sequence[Sequence[str]], width: int) -> list[list[str]]:
    return [[row[index] for row in records if index < len(row) and row[index]] for index in range(width)]


def line_blocks(opener: Opener, name: str) -> Iterator[pl.Series]:
    """The text's lines, a few megabytes at a time. A byte that is not UTF-8 is refused later, if its cell is used."""
    seen = 0
    with io.TextIOWrapper(opener(), encoding="utf-8-sig", errors="replace") as text:
        while block := text.read(_BLOCK):
            block += text.readline(MAX_LINE + 1)
            lines = pl.Series([block.removesuffix("\n")]).str.split("\n")[0]
            too_long = (lines.str.len_chars() > MAX_LINE).arg_true()
            if len(too_long):
                raise InputError(
                    f"{name}: row {seen + too_long[0] + 1} is longer than the limit of {MAX_LINE:,} characters a line. "
                    "Give a table with one record a line."
                )
            seen += len(lines)
            yield lines
