"""Reading the service's log folder, even while the service writes to it."""

import os
from datetime import timedelta
from pathlib import Path

import polars as pl

from purerec.data.io.sources import Source
from purerec.data.logs.schema import (
    ASSIGNMENT_FIELDS,
    ASSIGNMENT_FILES,
    ERASED,
    FEEDBACK_FIELDS,
    FEEDBACK_FILES,
    ITEM_FIELDS,
    MAX_AMOUNT,
    NO_FEEDBACK_ID,
    RETRY_SECONDS,
)
from purerec.runtime.errors import InputError

STORE_FILE = "store.sqlite"
_BLOCK_BYTES = 16_000_000


def is_log_folder(path: Path) -> bool:
    return any(path.rglob(ASSIGNMENT_FILES)) or (path / STORE_FILE).is_file()


def log_folders(source: Source | None) -> list[Path]:
    """The service's folders among a path or a list of paths."""
    listed = source if isinstance(source, list | tuple) else [source]
    return [Path(one) for one in listed if isinstance(one, str | os.PathLike) and is_log_folder(Path(one))]


def read_log_folder(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """The slate log as one table, the feedback, and notes on what was left out.

    Subfolders count too, so the folders of several servers can be copied side by side.
    """
    nested = pl.Schema({**ASSIGNMENT_FIELDS, "items": pl.List(pl.Struct(ITEM_FIELDS)), "unit_id": pl.String()})
    assignments, torn_assignments = _read_files(sorted(folder.rglob(ASSIGNMENT_FILES)), nested)
    feedback, torn_feedback = _read_files(sorted(folder.rglob(FEEDBACK_FILES)), FEEDBACK_FIELDS)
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


def _read_files(paths: list[Path], schema: pl.Schema) -> tuple[pl.DataFrame, int]:
    frames, torn = [schema.to_frame()], 0
    for path in paths:
        with path.open("rb") as stream:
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
