"""Sources that name and type their own columns, such as frames, Parquet and JSON."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, Protocol

import polars as pl

from purerec.data.io.depth import check_json_depth, check_schema_depth
from purerec.data.io.feeds import read_feed
from purerec.data.io.files import File
from purerec.data.io.header import named_roles
from purerec.data.io.nested import flattened
from purerec.data.io.raw import BATCH_ROWS, HEAD_ROWS, LINE, NUMBERED, EmptyError, LazySample, Raw, check_width
from purerec.data.io.text import MAX_LINE, line_blocks, text_blocks
from purerec.data.parse.cells import as_text
from purerec.data.parse.roles import Roles
from purerec.runtime.errors import InputError

_MAX_ORDERED_FIELDS = 32
_MAX_CELLS_PARSED = 2_000_000  # at a time. Each line of JSON gets a cell for every key that any line has.
_JSON_KEY = r'"(?:[^"\\]|\\.)*"\s*:'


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
        allow_offset_zones()
        return pl.DataFrame(_without_wide_decimals(frame)).lazy()
    if isinstance(frame, Mapping) or (isinstance(frame, list) and all(isinstance(row, dict) for row in frame)):
        return pl.DataFrame(frame, strict=False, infer_schema_length=None).lazy()
    raise InputError(f"{name} is a {type(frame).__name__}. Give a path, or a pandas, Polars or Arrow frame.")


def allow_offset_zones() -> None:
    """Arrow may give a time zone as an offset, such as +05:30. Without this switch Polars panics at one."""
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


def _without_wide_decimals(table: Any) -> Any:
    """Polars takes no PyArrow table that has a decimal256 column, but PyArrow can write those as text."""
    if type(table).__module__.startswith("pyarrow") and hasattr(table, "set_column"):
        for index, field in enumerate(table.schema):
            if str(field.type).startswith("decimal256"):
                table = table.set_column(index, field.name, table.column(index).cast("string"))
    return table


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


def open_frame(frame: pl.LazyFrame, name: str, roles: Roles, is_small: bool = False) -> Raw:
    """`is_small`: whether to read it at once, which for a small frame is quicker than in batches."""
    prepared = _prepared(frame.with_row_index(NUMBERED, offset=1), name, roles)
    return _open_chunks(lambda: iter([prepared]), is_small)


def _open_chunks(chunks: Callable[[], Iterator[pl.LazyFrame]], are_small: bool) -> Raw:
    """`chunks` gives flat frames of one schema, with their rows' numbers in `NUMBERED`."""
    schema = next(chunks()).collect_schema()
    places = [place for place, header in enumerate(schema) if header != NUMBERED]
    head = cache(lambda: next(chunks()).head(HEAD_ROWS).collect())

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        # By position, as Polars would take a header such as "*" for a pattern.
        columns = [pl.nth(places[index]).alias(str(index)) for index in indices]
        for chunk in chunks():
            wanted = chunk.select(*columns, pl.col(NUMBERED).alias(LINE))
            if are_small:
                yield wanted.collect(engine="in-memory")
            else:
                yield from wanted.collect_batches(chunk_size=BATCH_ROWS)

    sample = LazySample(lambda index: [str(value) for value in head().to_series(places[index]) if value is not None])
    headers, types = schema.names(), schema.dtypes()
    return Raw([headers[place].strip() for place in places], batches, sample, types=[types[place] for place in places])


def _prepared(frame: pl.LazyFrame, name: str, roles: Roles) -> pl.LazyFrame:
    """Flat, with times in UTC, and without the decimals that are too wide for Polars, unless one of those is needed."""
    if any(dtype.is_nested() for dtype in frame.collect_schema().values()):
        check_schema_depth(frame.collect_schema(), name)
        frame = flattened(frame, name, roles)
    schema = frame.collect_schema()
    check_width(len(schema), name)
    if wide := [key for key, dtype in schema.items() if isinstance(dtype, pl.Decimal) and dtype.precision > 38]:
        if needed := set(wide).intersection(chain(*named_roles(schema.names(), roles).values())):
            raise InputError(
                f"{name}: column {min(needed)!r} holds decimals of more than 38 digits. Export it as floats or text."
            )
        frame = frame.with_columns(pl.lit(None).alias(key) for key in wide)
    if any(getattr(dtype, "time_zone", None) not in (None, "UTC") for dtype in schema.values()):
        frame = frame.with_columns(pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC"))
    return frame


def open_feed(file: File) -> Raw:
    records = read_feed(file).lazy()
    return _open_chunks(lambda: iter([records]), are_small=True)


def open_json(file: File, roles: Roles) -> Raw:
    """JSON Lines, or one document. The values of a line are read as text, so that 7 and "007" stay apart."""
    first = next(text_blocks(file)).lstrip().partition("\n")[0].rstrip()
    if not (first.startswith("{") and first.endswith("}") and len(first) <= MAX_LINE):
        document = _parse_document(file, roles).lazy().with_row_index(NUMBERED, offset=1)
        records = _in_fixed_order(_prepared(document, file.name, roles))
        return _open_chunks(lambda: iter([records]), are_small=False)
    keys, shapes = set[str](), list[pl.DataFrame]()
    for block in _json_blocks(file):
        _add_keys(keys, block["text"], file.name)
        step = _MAX_CELLS_PARSED // max(len(keys), 1)
        shapes += (_parse_json(lines, file.name, None).clear() for lines in block.iter_slices(step))
    found = pl.concat(shapes, how="diagonal_relaxed").drop(NUMBERED).schema
    schema = pl.Schema({key: dtype if dtype.is_nested() else pl.String() for key, dtype in found.items()})

    def chunks() -> Iterator[pl.LazyFrame]:
        for lines in chain.from_iterable(block.iter_slices(step) for block in _json_blocks(file)):
            yield _in_fixed_order(_prepared(_parse_json(lines, file.name, schema).lazy(), file.name, roles))

    return _open_chunks(chunks, are_small=True)


def _add_keys(keys: set[str], texts: pl.Series, name: str) -> None:
    """Too many are refused before they are parsed, since that takes time and memory for every pair of row and key."""
    keys.update(texts.str.extract_all(_JSON_KEY).explode(empty_as_null=False).unique())
    check_width(len(keys), name)


def _in_fixed_order(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Polars gives the fields of a wide JSON record in random order, which would decide ties between columns."""
    headers = frame.collect_schema().names()
    if len(headers) <= _MAX_ORDERED_FIELDS:
        return frame
    return frame.select(
        pl.nth(sorted(range(len(headers)), key=lambda index: (headers[index].count("."), headers[index])))
    )


def _parse_document(file: File, roles: Roles) -> pl.DataFrame:
    keys, blocks = set[str](), list[str]()
    for block in text_blocks(file):
        _add_keys(keys, pl.Series([block]), file.name)
        blocks.append(block)
    text = "".join(blocks)
    blocks.clear()
    check_json_depth(content := text.encode(), file.name, by_line=False)
    try:
        return pl.read_json(content, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        if not file.named and roles.recognised(re.findall(r'"([^"]*)"\s*:', text))[0] < len(roles.required):
            raise EmptyError(file.name) from None  # some program's settings, beside the tables
        try:
            json.loads(text, parse_constant=_refuse_constant)
        except ValueError as error:  # Unlike Polars' error, this one says what is wrong.
            raise InputError(f"{file.name} is not valid JSON ({error}). Correct it, or export it again.") from None
        raise


def _refuse_constant(word: str) -> None:
    raise ValueError(f"it has {word} where a number or null belongs")


def _json_blocks(file: File) -> Iterator[pl.DataFrame]:
    seen = 0
    for lines in line_blocks(file):
        numbered = lines.to_frame("text").with_row_index(NUMBERED, offset=seen + 1)
        seen += len(lines)
        if len(records := numbered.filter(pl.col("text").str.contains(r"\S"))):
            yield records


def _parse_json(lines: pl.DataFrame, name: str, schema: pl.Schema | None) -> pl.DataFrame:
    text = lines["text"].str.join("\n").cast(pl.Binary).item()
    if schema is None:  # With one, these lines have been parsed before.
        check_json_depth(text, name, by_line=True)
    try:
        return pl.read_ndjson(text, schema=schema, infer_schema_length=None).with_columns(lines[NUMBERED])
    except pl.exceptions.PolarsError:
        broken = lines.filter(~pl.col("text").str.json_path_match("$").str.starts_with("{").fill_null(False))
        if broken.is_empty():
            raise
        raise InputError(
            f"{name}: row {broken[NUMBERED][0]} is not a JSON object. Write one a line, with null for NaN."
        ) from None
