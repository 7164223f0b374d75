"""Reading the service's log folder, even while the service writes to it."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from purerec.data.io.sources import Source, damage_refused
from purerec.data.io.write import replacing
from purerec.data.logs.candidates import repacked_candidates
from purerec.data.logs.schema import (
    ASSIGNMENT_FIELDS,
    ASSIGNMENT_FILES,
    ERASED,
    FEEDBACK_FIELDS,
    FEEDBACK_FILES,
    ITEM_FIELDS,
    MAX_AMOUNT,
    NO_FEEDBACK_ID,
    PAGE_FIELDS,
    RETRY_SECONDS,
)
from purerec.runtime.errors import InputError

STORE_FILE = "store.sqlite"
_SLATES = pl.Schema(
    {**ASSIGNMENT_FIELDS, **PAGE_FIELDS, "items": pl.List(pl.Struct(ITEM_FIELDS)), "unit_id": pl.String()}
)
SCHEMAS = {ASSIGNMENT_FILES: _SLATES, FEEDBACK_FILES: FEEDBACK_FIELDS}

_BLOCK_BYTES = 16_000_000
_LOCK_FILE = ".rewriting.lock"
_SOURCES_KEY = "purerec.sources"  # In a compacted file's metadata: the size of each file that went into it, by name.
_COMPRESSION_LEVEL = 19  # It takes a millisecond a slate, and saves a fifth on the usual level.


def is_log_folder(path: Path) -> bool:
    return (
        any(path.rglob(ASSIGNMENT_FILES))
        or bool(compacted_files(path, ASSIGNMENT_FILES))
        or (path / STORE_FILE).is_file()
    )


def log_folders(source: Source | None) -> list[Path]:
    """The service's folders among a path or a list of paths."""
    listed = source if isinstance(source, list | tuple) else [source]
    return [Path(one) for one in listed if isinstance(one, str | os.PathLike) and is_log_folder(Path(one))]


def read_log_folder(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """The slate log as one table, the feedback, and notes on what was left out.

    Subfolders count too, so the folders of several servers can be copied side by side.
    """
    assignments, torn_assignments = _read_all(folder, ASSIGNMENT_FILES)
    feedback, torn_feedback = _read_all(folder, FEEDBACK_FILES)
    rows = assignments.explode("items", empty_as_null=True).unnest("items")
    # Version 1 logged any value that it was sent.
    feedback = feedback.with_columns(pl.when(pl.col("event") == "purchase").then("value"))
    possible = feedback.filter((pl.col("value").abs() <= MAX_AMOUNT).fill_null(True))
    left_out = {
        "unfinished last lines": torn_assignments + torn_feedback,
        "purchases of impossible value": len(feedback) - len(possible),
    }
    notes = [f"{count:,} {what} were left out." for what, count in left_out.items() if count]
    return rows, without_retries(possible), notes


def compacted_files(folder: Path, pattern: str) -> list[Path]:
    """The Parquet files that have taken the place of files with this pattern."""
    return sorted(folder.rglob(pattern.replace("*.jsonl", "????????T??-*.parquet")))


def uncompacted_files(folder: Path, pattern: str) -> list[Path]:
    return [path for path in _files(folder, pattern) if path.suffix != ".parquet"]


def compacted_sources(path: Path) -> str:
    with path.open("rb") as file, damage_refused(str(path)):
        return pl.read_parquet_metadata(file).get(_SOURCES_KEY, "{}")


def write_compacted(records: pl.DataFrame, path: Path, sources: str) -> None:
    with replacing(path) as draft:
        draft.touch(0o640)
        with draft.open("wb") as file:
            records.write_parquet(file, compression_level=_COMPRESSION_LEVEL, metadata={_SOURCES_KEY: sources})


@contextmanager
def rewriting(*folders: Path) -> Iterator[None]:
    """Erasures, compactions and backups take turns, or one could bring back what another has just erased."""
    with ExitStack() as locks:
        for folder in sorted({folder.resolve() for folder in folders}):
            if os.access(folder, os.W_OK):
                locks.enter_context(FileLock(folder / _LOCK_FILE))
        yield


def without_retries(feedback: pl.DataFrame) -> pl.DataFrame:
    """With an id, the first counts. Without one, feedback is a retry if the same came in the five minutes before."""
    about, unnamed = ["slate_id", "item_id", "event", "feedback_id"], pl.col("feedback_id") == NO_FEEDBACK_ID
    new = (pl.col("time").diff().over(*about, "value") > timedelta(seconds=RETRY_SECONDS)).fill_null(True)
    counted = pl.when(unnamed).then(new).otherwise(pl.struct(about).is_first_distinct())
    return feedback.sort("time", maintain_order=True).filter(pl.col("feedback_id").is_null() | counted)


def parse_lines(lines: list[bytes], schema: pl.Schema) -> tuple[pl.DataFrame, list[int]]:
    """The records, and the places of the lines that are damaged. An erased line is neither."""
    try:
        text = b"".join(line for line in lines if not line.startswith(ERASED))
        records = pl.read_ndjson(text, schema=schema) if text.strip() else schema.to_frame()
        if not records["slate_id"].has_nulls():
            return records, []
    except pl.exceptions.PolarsError:
        pass
    if len(lines) == 1:
        return schema.to_frame(), [0]
    half = len(lines) // 2
    (first, before), (second, after) = parse_lines(lines[:half], schema), parse_lines(lines[half:], schema)
    return pl.concat([first, second]), [*before, *(half + place for place in after)]


def _files(folder: Path, pattern: str) -> list[Path]:
    """Oldest first. A compaction that is under way, or was cut short, leaves files whose records are in Parquet too."""
    lines = list(folder.rglob(pattern))
    compacted, day = compacted_files(folder, pattern), lambda path: path.name.partition("T")[0]
    days, merged = set(map(day, lines)), set[tuple[Path, int]]()
    for path in (path for path in compacted if day(path) in days):
        merged |= {(path.with_name(name), size) for name, size in json.loads(compacted_sources(path)).items()}
    return sorted([*compacted, *(path for path in lines if (path, path.stat().st_size) not in merged)])


def _read_all(folder: Path, pattern: str) -> tuple[pl.DataFrame, int]:
    """It starts again if a file is compacted meanwhile."""
    while True:
        try:
            return read_files(_files(folder, pattern), SCHEMAS[pattern])
        except FileNotFoundError as error:
            if not error.filename or os.path.lexists(error.filename):
                raise


def read_files(paths: list[Path], schema: pl.Schema) -> tuple[pl.DataFrame, int]:
    frames, torn = [schema.to_frame()], 0
    for path in paths:
        with path.open("rb") as stream:
            if path.suffix == ".parquet":
                with damage_refused(str(path)):
                    frames.append(_as_schema(pl.read_parquet(stream), schema))
                continue
            first_line = 1
            while lines := stream.readlines(_BLOCK_BYTES):
                whole = [line for line in lines if line.endswith(b"\n")]
                records, damaged = parse_lines(whole, schema)
                if damaged:
                    raise InputError(
                        f"{path}: row {first_line + damaged[0]} is not a record of the service. "
                        "Restore the file, or delete the row."
                    )
                frames.append(records)
                first_line += len(lines)
                if len(whole) < len(lines):
                    torn += 1
                    break
    return pl.concat(frames), torn


def _as_schema(records: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """An earlier release may have compacted the file, with other fields."""
    records = records.with_columns(map(repacked_candidates, records.select("^candidates$")))
    fields: dict[str, Any] = {"missing_struct_fields": "insert", "extra_struct_fields": "ignore"}
    return records.match_to_schema(schema, missing_columns="insert", extra_columns="ignore", **fields)
