"""Printing tables and results for people, and writing slates."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Protocol

import typer

from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from purerec.recommender import SlateLayout


class _Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def print_result(result: _Result, as_json: bool) -> None:
    typer.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else str(result))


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
            print_table(frame.drop("candidates", strict=False))  # That column is only for programs.


def check_outputs(out: Path | None, wide: Path | None) -> None:
    from purerec.data import check_destination

    for path in filter(None, (out, wide)):
        check_destination(path)
    if out and wide and out.resolve() == wide.resolve():
        raise InputError(f"--out and --wide are both {out}. Give each a file of its own.")


def write_slates(slates: Iterable["pl.DataFrame"], layout: "SlateLayout", out: Path | None, wide: Path | None) -> None:
    """Write the wide file last, so that nothing can be mailed that was not logged."""
    import polars as pl

    if not (out and wide):
        return write_or_print(map(layout.wide if wide else layout.long, slates), out or wide)
    with TemporaryDirectory(prefix=".wide.", dir=wide.parent) as folder:
        parts: list[Path] = []

        def long_forms() -> Iterator[pl.DataFrame]:
            for frame in slates:
                parts.append(Path(folder, str(len(parts))))
                layout.wide(frame).write_ipc(parts[-1])
                yield layout.long(frame)

        write_or_print(long_forms(), out)
        return write_or_print((pl.read_ipc(part.read_bytes()) for part in parts), wide)
