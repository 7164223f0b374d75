"""Copying to the store what only the log has: the last slates before a crash, and those of an older release."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic, time
from typing import Any, NamedTuple

import polars as pl

from purerec.data.logs import (
    ASSIGNMENT_FIELDS,
    ASSIGNMENT_FILES,
    FEEDBACK_FIELDS,
    FEEDBACK_FILES,
    LINE_START,
    MAX_AMOUNT,
    PAGE_FIELDS,
    parse_lines,
)
from purerec.data.store import DAY, ShownSlate, Store, StoredFeedback, now
from purerec.serve.live import shown_slate
from purerec.serve.log import hour_name
from purerec.serve.retention import SLATE_DAYS

_logger = logging.getLogger(__name__)

_BLOCK_BYTES = 2**20
_MAX_TORN_BYTES = 2**16  # A line that a crash cut short is never copied.
_TURN_SECONDS = 1
_REST = 100  # times as long as it took to list the folder
_SLATES = pl.Schema(
    {**ASSIGNMENT_FIELDS, **PAGE_FIELDS, "unit_id": pl.String(), "items": pl.List(pl.Struct({"item_id": pl.String}))}
)


class Unread(NamedTuple):
    path: Path
    start: int
    stop: int


def unread_parts(folder: Path, store: Store) -> list[Unread]:
    """Slates come before feedback, and the latest hours first. A file that is moved is known by its name."""
    progress, parts = store.log_progress(), []
    for path in (*folder.rglob(ASSIGNMENT_FILES), *folder.rglob(FEEDBACK_FILES)):
        with suppress(OSError):
            parts.append(Unread(path, progress.get(path.name, 0), path.stat().st_size))
    parts.sort(key=lambda part: (part.path.match(ASSIGNMENT_FILES), part.path.name), reverse=True)
    return [part for part in parts if part.start < part.stop]


def backlog(folder: Path, store: Store) -> int:
    """The bytes that the store may lack. What running services have just written reaches it without a copy."""
    hours = [hour_name(int(time()) // 3600 - back) for back in (0, 1)]
    parts = (part for part in unread_parts(folder, store) if not any(hour in part.path.name for hour in hours))
    return sum(size for part in parts if (size := part.stop - part.start) > _MAX_TORN_BYTES)


class LogCopier:
    """What the store has already stays as it is, so replicas that share a folder may each run one."""

    def __init__(self, folder: Path, store: Store) -> None:
        self._folder, self._store, self._next_look = folder, store, 0.0

    def copy(self, max_seconds: float = _TURN_SECONDS) -> None:
        """Call it at intervals."""
        if (started := monotonic()) < self._next_look:
            return
        parts = unread_parts(self._folder, self._store)
        listed = monotonic()
        for path, lines, end in (block for part in parts for block in _blocks(part)):
            self._copy_lines(path, lines)
            self._store.set_log_progress(path.name, end)
            if monotonic() > listed + max_seconds:
                return
        self._next_look = listed + _REST * (listed - started)

    def _copy_lines(self, path: Path, lines: list[bytes]) -> None:
        is_feedback = path.match(FEEDBACK_FILES)
        if not is_feedback and not (lines := self._of_missing_slates(lines)):
            return
        records, damaged = parse_lines(lines, FEEDBACK_FIELDS if is_feedback else _SLATES)
        if damaged:
            _logger.warning("%s has %d damaged lines, which the console leaves out", path, len(damaged))
        # Version 1 logged any text, and PostgreSQL cannot hold the character NUL.
        has_nul = pl.any_horizontal(pl.col("^(user|item|feedback)_id$").str.contains("\0", literal=True))
        records = records.drop_nulls("time").filter(~has_nul.fill_null(False))
        is_kept = pl.col("time").dt.epoch("us") > now() - SLATE_DAYS * DAY
        if is_feedback:
            value = pl.when(pl.col("event") == "purchase").then("value")
            records = records.drop_nulls(["item_id", "event"]).filter(
                is_kept, (value.abs() <= MAX_AMOUNT).fill_null(True)
            )
            rows = records.with_columns(value, pl.col("time").dt.epoch("us")).iter_rows(named=True)
            self._store.copy_feedback([StoredFeedback(**row) for row in rows])
        else:
            wanted = is_kept | (pl.col("arm_share") < 1)
            self._store.add_slates(list(map(_as_slate, records.drop_nulls("user_id").filter(wanted).to_dicts())))

    def _of_missing_slates(self, lines: list[bytes]) -> list[bytes]:
        """While the service runs there are none, so nothing is parsed."""
        ids = [found[1].decode(errors="replace") if (found := LINE_START.match(line)) else "" for line in lines]
        missing = self._store.missing_slates(ids)
        return [line for line, slate_id in zip(lines, ids, strict=True) if slate_id in missing]


def _blocks(part: Unread) -> Iterator[tuple[Path, list[bytes], int]]:
    """Whole lines, and where in the file they end."""
    with suppress(OSError), part.path.open("rb") as file:
        end = file.seek(part.start)
        while end < part.stop and (lines := [line for line in file.readlines(_BLOCK_BYTES) if line.endswith(b"\n")]):
            end = file.seek(end + sum(map(len, lines)))
            yield part.path, lines, end


def _as_slate(record: dict[str, Any]) -> ShownSlate:
    return shown_slate(record, [item["item_id"] for item in record["items"] or ()])
