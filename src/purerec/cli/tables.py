"""Printing tables for people."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    import polars as pl


def print_table(frame: "pl.DataFrame") -> None:
    """Every row and column, with no cell cut short. Control characters in users' text cannot reach the terminal."""
    import polars as pl

    shown = frame.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", "\ufffd").fill_null(""))
    for column in frame.select(pl.col(pl.Float32, pl.Float64)):
        # In a large catalogue every response is tiny, and three decimals would show them all as 0.
        if (column != 0).any() and (column.abs() < 0.01).all():
            shown = shown.with_columns(column.map_elements("{:.2e}".format, pl.String))
    with pl.Config(
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=10_000,
        float_precision=3,
        tbl_formatting="NOTHING",
        tbl_cell_numeric_alignment="RIGHT",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    ):
        typer.echo(shown)


def write_or_print(frames: Iterable["pl.DataFrame"], out: Path | None) -> None:
    from purerec.data import write_table

    if out:
        write_table(frames, out)
    else:
        for frame in frames:
            print_table(frame.drop("candidates", strict=False))  # which is for programs
