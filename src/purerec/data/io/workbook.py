"""The sheets of an Excel or OpenDocument workbook."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import cast

import polars as pl

from purerec.data.io.header import find_start
from purerec.data.io.raw import HEAD_ROWS, LINE, Raw, sample_columns
from purerec.data.parse.roles import Roles
from purerec.runtime.errors import InputError

_FILLED_CELL = r'[<:]c r="[A-Z]{1,3}\d{1,10}"[^>/]*>'
_SMALL_SHEET = 5_000_000  # cells


def check_sheet_area(xml: Iterable[bytes], name: str, max_cells: int) -> None:
    """Refuse a sheet that is nearly all empty, since the reader takes memory for every cell up to the farthest."""
    rows, letters = 0, "A"
    for block in xml:
        cells = pl.Series([block.decode("latin-1")]).str.extract_all(_FILLED_CELL).explode(empty_as_null=False)
        if len(cells):
            columns = cells.str.extract("([A-Z]+)").unique()
            letters = max([letters, *columns], key=lambda column: (len(column), column))
            rows = max(rows, cast(int, cells.str.extract(r"(\d+)").cast(pl.Int64).max()))
    width = reduce(lambda number, letter: 26 * number + ord(letter) - ord("@"), letters, 0)
    if rows * width > max(max_cells, _SMALL_SHEET):
        raise InputError(
            f"{name} has a sheet that reaches column {letters} and row {rows:,}, but is nearly all empty. Clear the "
            "stray cells beyond its table, or save the table as CSV."
        )


def open_sheets(content: bytes, roles: Roles) -> dict[str, Raw]:
    """Each sheet that is not empty, by its title."""
    import fastexcel

    def load(title: str, dtype: "fastexcel.DType") -> pl.DataFrame:
        return book.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    try:
        book = fastexcel.read_excel(content)
        # Of a sheet's cells, just the numbers can be read as yes or no.
        sheets = {
            title: _rounding_shown(load(title, "string"), cache(partial(load, title, "boolean")))
            for title in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise OSError(str(error)) from None
    return {title: raw for title, sheet in sheets.items() if (raw := _open_sheet(sheet, roles))}


def _rounding_shown(sheet: pl.DataFrame, load_numbers: Callable[[], pl.DataFrame]) -> pl.DataFrame:
    """
    Numbers that have lost digits, written as a spreadsheet shows them (1.23457E+12), which no column of ids accepts.

    A cell keeps 15 digits. One that has been through a CSV file keeps 6, if it has 12 or more.
    """
    for text in sheet:
        long = text.str.contains(r"^[1-9]\d{11,}$")
        if not text.filter(long).str.contains(r"^\d{6}0+$").all():
            long &= text.str.len_bytes() > 15
        if long.any():
            shown = text.str.replace(r"^(\d)", "$1.") + "E+" + (text.str.len_bytes() - 1).cast(pl.String)
            sheet = sheet.with_columns(shown.zip_with(long & load_numbers()[text.name].is_not_null(), text))
    return sheet


def _open_sheet(sheet: pl.DataFrame, roles: Roles) -> Raw | None:
    rows = [[(cell or "").strip() for cell in row] for row in sheet.head(HEAD_ROWS).rows()]
    if not any(map(any, rows)):
        return None
    start = find_start(rows, roles)
    sheet.columns = [str(index) for index in range(sheet.width)]
    body = sheet.with_row_index(LINE, offset=1)[start.first_record :]
    records = body.filter(pl.any_horizontal(pl.exclude(LINE).str.strip_chars() != ""))
    tally = Counter({"lines above the table": sum(map(any, rows[: start.row])), "empty rows": len(body) - len(records)})

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        yield records.select(*map(str, indices), LINE)

    sample = sample_columns(rows[start.first_record :], sheet.width)
    return Raw(rows[start.row], batches, sample, start.has_header, tally=tally)
