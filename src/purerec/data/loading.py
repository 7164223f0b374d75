"""Loading some columns of a source: trimmed, with blanks as nulls, and compactly enough for a long log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from purerec.data.io.raw import LINE, Raw
from purerec.data.io.write import unescape_formulas
from purerec.data.parse.cells import Parser, by_distinct, is_text, to_text, trimmed

_PROBE = 5000  # rows


@dataclass(frozen=True)
class Wanted:
    """
    How to load one column.

    markers: the words that stand for an empty cell.
    coded: hold text as four bytes a cell. None does so if the first values repeat.
    twin: a column that fills this one's blanks.
    """

    markers: Sequence[str] = ()
    coded: bool | None = False
    twin: int | None = None
    translation: Parser | None = None


def load_columns(raw: Raw, wanted: Mapping[int, Wanted]) -> tuple[dict[int, pl.Series], pl.Series]:
    """The cells by column index, and each row's line."""
    delimited = raw.separator is not None
    codings: dict[int, pl.Categorical | None] = {}

    def column(batch: pl.DataFrame, index: int, how: Wanted) -> pl.Series:
        if (cells := _cells(batch, index, how)).dtype != pl.String:
            return cells
        if index not in codings:
            repeats = how.coded is None and cells.head(_PROBE).n_unique() < min(len(cells), _PROBE) / 10
            codings[index] = pl.Categorical(pl.Categories.random()) if how.coded or repeats else None
        return cells.cast(coding) if (coding := codings[index]) else _cleaned(cells, how.markers, delimited)

    parts, lines = [], []
    for batch in raw.batches(sorted({*wanted, *(how.twin for how in wanted.values() if how.twin is not None)})):
        parts.append(pl.DataFrame([column(batch, index, how).alias(str(index)) for index, how in wanted.items()]))
        lines.append(batch[LINE])
    if not parts:
        return dict.fromkeys(wanted, pl.Series(dtype=pl.String)), pl.Series(dtype=pl.UInt32)
    loaded = dict(zip(wanted, pl.concat(parts), strict=True))
    for index in (index for index, coding in codings.items() if coding):
        loaded[index] = _cleaned_codes(loaded[index], wanted[index].markers, delimited)
    return loaded, pl.concat(lines)


def load_batch(batch: pl.DataFrame, index: int, how: Wanted, delimited: bool) -> pl.Series:
    """One column of one batch, with its text not coded."""
    cells = _cells(batch, index, how)
    return _cleaned(cells, how.markers, delimited) if cells.dtype == pl.String else cells


def _cells(batch: pl.DataFrame, index: int, how: Wanted) -> pl.Series:
    """Text is not cleaned yet."""
    cells = batch[str(index)]
    if how.twin is not None:
        cells = trimmed(to_text(_blanks_as_null(cells))).fill_null(to_text(_blanks_as_null(batch[str(how.twin)])))
    if how.translation:
        cells = how.translation(cells)
    return cells.cast(pl.String) if is_text(cells) or cells.dtype == pl.Null else _blanks_as_null(cells)


def _blanks_as_null(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.List):
        return cells.to_frame().select(pl.when(pl.first().list.len() > 0).then(pl.first())).to_series()
    return cells.fill_nan(None) if cells.dtype.is_float() else cells


def _cleaned(text: pl.Series, markers: Sequence[str], delimited: bool) -> pl.Series:
    text = trimmed(text, markers)
    if text.str.starts_with("'").any():  # Shopify writes '1001, so that a spreadsheet keeps the number as text.
        text = text.str.replace(r"^'(-?\d[\d.,/ Ee+-]*)$", "$1")
    return unescape_formulas(text) if delimited else text


def _cleaned_codes(cells: pl.Series, markers: Sequence[str], delimited: bool) -> pl.Series:
    """Each distinct value is cleaned once, and most columns need no change."""
    distinct = cells.unique().cast(pl.String)
    if _cleaned(distinct, markers, delimited).equals(distinct):
        return cells
    return by_distinct(cells, lambda text: _cleaned(text, markers, delimited).cast(cells.dtype))
