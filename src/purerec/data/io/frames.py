"""Sources that name their own columns: frames, Parquet and JSON."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import polars as pl

from purerec.data.io.header import HEAD_ROWS
from purerec.data.io.raw import LINE, Opener, Raw, line_blocks
from purerec.data.parse.roles import header_key
from purerec.runtime.errors import InputError

_BATCH_ROWS = 500_000
_NUMBERED = "\0line"  # no column of a user's has this name


class ArrowTable(Protocol):
    """Any table that Arrow can stream, such as one of pandas, PyArrow or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Frame = pl.DataFrame | pl.LazyFrame | ArrowTable | Mapping[str, Sequence[object]] | Sequence[Mapping[str, object]]


def to_polars(frame: Frame, name: str) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if type(frame).__module__.partition(".")[0] == "pandas" and hasattr(frame, "columns"):
        return _from_pandas(frame, name).lazy()
    if hasattr(frame, "__arrow_c_stream__"):
        return pl.DataFrame(frame).lazy()
    if isinstance(frame, Mapping) or (isinstance(frame, list) and all(isinstance(row, dict) for row in frame)):
        return pl.DataFrame(frame, strict=False, infer_schema_length=None).lazy()
    raise InputError(f"{name} is a {type(frame).__name__}. Give a path, or a pandas, Polars or Arrow frame.")


def _from_pandas(frame: Any, name: str) -> pl.DataFrame:
    """Column by column, as an object column may mix numbers with text, and pyarrow may be absent."""
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    if frame.columns.has_duplicates:
        raise InputError(f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Drop one.")
    return pl.DataFrame([_from_pandas_column(column).alias(str(header)) for header, column in frame.items()])


def _from_pandas_column(column: Any) -> pl.Series:
    if column.dtype.kind == "M" and getattr(column.dtype, "tz", None) is not None:
        return _from_pandas_column(column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
    if type(column.dtype).__module__.startswith("numpy") and column.dtype.kind in "biufM":
        values = column.to_numpy()
        return pl.Series(values.astype("datetime64[us]") if column.dtype.kind == "M" else values)
    values = column.astype(object).where(column.notna(), None).tolist()
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1 and (kinds <= {str, int, float, bool, list} or "ndarray" in str(kinds)):
        return pl.Series(values, strict=False)
    return pl.Series([as_text(value) for value in values], dtype=pl.String)


def as_text(value: Any) -> str | None:
    """A Python value as a table's cell. A whole float is its integer, and NaN is blank."""
    if isinstance(value, float):
        return None if value != value else str(int(value)) if value.is_integer() else str(value)
    return None if value is None else str(value)


def open_frame(frame: pl.LazyFrame) -> Raw:
    numbered = _flattened(frame.with_row_index(_NUMBERED, offset=1))

    def batches(select: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Iterator[pl.DataFrame]:
        yield from select(numbered).collect_batches(chunk_size=_BATCH_ROWS)

    return _named(numbered.head(HEAD_ROWS).collect(), batches)


def open_json(opener: Opener, name: str, is_array: bool) -> Raw:
    """JSON Lines, or one array of records. Values are read as text, so that 7 and "007" stay apart."""
    if is_array:
        with opener() as stream:
            content = stream.read().removeprefix(b"\xef\xbb\xbf")
        return open_frame(pl.read_json(content, infer_schema_length=None).lazy())
    shapes = [_parse_json(lines, name, None).clear() for lines in _json_blocks(opener, name)]
    found = pl.concat(shapes, how="diagonal_relaxed").drop(_NUMBERED).schema
    schema = pl.Schema({key: dtype if dtype.is_nested() else pl.String() for key, dtype in found.items()})

    def parsed() -> Iterator[pl.LazyFrame]:
        return (_flattened(_parse_json(lines, name, schema).lazy()) for lines in _json_blocks(opener, name))

    return _named(
        next(parsed()).head(HEAD_ROWS).collect(), lambda select: (select(part).collect() for part in parsed())
    )


def _json_blocks(opener: Opener, name: str) -> Iterator[pl.DataFrame]:
    seen = 0
    for lines in line_blocks(opener, name):
        numbered = lines.to_frame("text").with_row_index(_NUMBERED, offset=seen + 1)
        seen += len(lines)
        if len(records := numbered.filter(pl.col("text").str.contains(r"\S"))):
            yield records


def _parse_json(lines: pl.DataFrame, name: str, schema: pl.Schema | None) -> pl.DataFrame:
    text = lines["text"].str.join("\n").cast(pl.Binary).item()
    try:
        return pl.read_ndjson(text, schema=schema, infer_schema_length=None).with_columns(lines[_NUMBERED])
    except pl.exceptions.PolarsError:
        broken = lines.filter(~pl.col("text").str.json_path_match("$").str.starts_with("{").fill_null(False))
        if broken.is_empty():
            raise
        raise InputError(
            f"{name}: row {broken[_NUMBERED][0]} is not a JSON object. Write one a line, with null for NaN."
        ) from None


def _flattened(frame: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each of an event's `items`, as GA4 nests them, and one column for each field of a record."""
    for header, dtype in frame.collect_schema().items():
        listed = isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct)
        if listed and header_key(header) in ("items", "lineitems"):
            frame = frame.explode(header, empty_as_null=True)
    records = [header for header, dtype in frame.collect_schema().items() if isinstance(dtype, pl.Struct)]
    return frame.unnest(records, separator=".") if records else frame


def _named(head: pl.DataFrame, read: Callable[[Callable[[pl.LazyFrame], pl.LazyFrame]], Iterator[pl.DataFrame]]) -> Raw:
    headers = [header for header in head.columns if header != _NUMBERED]

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        # By position, as Polars would take a header such as "*" for a pattern.
        columns = [pl.nth(head.columns.index(headers[index])).alias(str(index)) for index in indices]
        return read(lambda frame: frame.select(*columns, pl.col(_NUMBERED).alias(LINE)))

    sample = [[str(value) for value in head[header] if value is not None] for header in headers]
    return Raw([header.strip() for header in headers], batches, sample, laid_out=False)
