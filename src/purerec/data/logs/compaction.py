"""Turning the service's finished log files into Parquet, and deleting those that nothing needs any more."""

import json
import re
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import polars as pl

from purerec.data.logs.candidates import compacted_candidates
from purerec.data.logs.folder import SCHEMAS, compacted_files, read_files, rewriting, uncompacted_files, write_compacted
from purerec.data.logs.schema import ASSIGNMENT_FILES, FEEDBACK_FILES
from purerec.runtime.errors import InputError

# A service appends to a file only during the hour that it is named after. The margin allows for replicas' clocks.
_FINISHED_AFTER = timedelta(hours=1, minutes=10)
_MAX_BYTES_MERGED = 256 * 2**20
_SPAN_COLUMNS = ("time", "experiment", "arm_share")
_HOUR = re.compile(r"[a-z]+-(\d{8})T(\d\d)-")


class Compacted(NamedTuple):
    slates: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


def compact_log(folder: Path) -> Compacted:
    """Merge each day's finished files. It is safe beside a service and its readers, and to repeat after a crash."""
    total, problems = Compacted(), []
    for pattern in SCHEMAS:
        with rewriting(folder):
            files = set(uncompacted_files(folder, pattern))
            for leftover in set(folder.glob(pattern)) - files:
                if _is_finished(leftover):
                    leftover.unlink()
        finished = (path for path in sorted(files) if path.parent == folder and _is_finished(path))
        for paths in _groups(finished):
            try:
                total = Compacted(*map(sum, zip(total, _merge(folder, pattern, paths), strict=True)))
            except InputError as error:  # A damaged file must not hold up the other days.
                problems.append(error)
    if problems:
        raise problems[0]
    return total


def expire_log(folder: Path, before: datetime) -> int:
    """
    Delete the compacted slates from before a time, and their feedback. Returns how many slates went.

    An experiment stays whole while any of its slates is newer, since a user's first slate decides how they count.
    """
    with rewriting(folder):
        spans = {path: _spans(pl.scan_parquet(path, glob=False)) for path in compacted_files(folder, ASSIGNMENT_FILES)}
        if not any((span["last"] < before).all() for span in spans.values()):
            return 0
        schema = pl.Schema({name: SCHEMAS[ASSIGNMENT_FILES][name] for name in ("slate_id", *_SPAN_COLUMNS)})
        recent, _ = read_files(uncompacted_files(folder, ASSIGNMENT_FILES), schema)
        everything = pl.concat([*spans.values(), _spans(recent.lazy())])
        is_needed = (pl.col("last") >= before) | pl.col("experiment").is_in(
            everything.filter(pl.col("last") >= before)["experiment"].drop_nulls().implode()
        )
        old = [path for path, span in spans.items() if path.parent == folder and span.filter(is_needed).is_empty()]
        kept = [span for path, span in spans.items() if path not in old]
        first_kept = pl.concat([*kept, _spans(recent.lazy())])["first"].min()
        # Feedback follows its slate, so any that is older than every slate that stays is about none of them.
        for path in compacted_files(folder, FEEDBACK_FILES):
            last = pl.scan_parquet(path, glob=False).select(pl.max("time")).collect().item()
            if path.parent == folder and (last is None or last < min(before, first_kept or before)):
                path.unlink()
        for path in old:
            path.unlink()
    return sum(int(spans[path]["slates"].sum()) for path in old)


def _spans(slates: pl.LazyFrame) -> pl.DataFrame:
    """Each experiment's first and last time. Slates that were in no experiment are under null."""
    experiment = pl.when(pl.col("arm_share") < 1).then("experiment")
    return slates.group_by(experiment).agg(first=pl.min("time"), last=pl.max("time"), slates=pl.len()).collect()


def _is_finished(path: Path) -> bool:
    try:
        hour = datetime.strptime("".join(_HOUR.findall(path.name)[0]), "%Y%m%d%H").replace(tzinfo=UTC)
    except (IndexError, ValueError):
        return False
    return hour + _FINISHED_AFTER < datetime.now(UTC)


def _groups(paths: Iterator[Path]) -> Iterator[list[Path]]:
    """Each is of one day, and small enough to hold in memory."""
    group, size = list[Path](), 0
    for path in paths:
        if group and (_day(path) != _day(group[0]) or size + path.stat().st_size > _MAX_BYTES_MERGED):
            yield group
            group, size = [], 0
        group.append(path)
        size += path.stat().st_size
    if group:
        yield group


def _day(path: Path) -> str:
    return _HOUR.findall(path.name)[0][0]


def _merge(folder: Path, pattern: str, paths: list[Path]) -> Compacted:
    """The new file names its sources, so that readers pass over those from the moment that it is there."""
    with rewriting(folder):
        sizes = {path.name: path.stat().st_size for path in paths if path.is_file()}  # Another run may have been first.
        if len(sizes) < len(paths):
            return Compacted()
        records, _ = read_files(paths, SCHEMAS[pattern])
        records = records.with_columns(map(compacted_candidates, records.select("^candidates$")))
        target = (
            folder / pattern.replace("*", f"{'T'.join(_HOUR.findall(paths[0].name)[0])}-{secrets.token_hex(4)}")
        ).with_suffix(".parquet")
        write_compacted(records, target, json.dumps(sizes))
        for path in paths:
            path.unlink()
    return Compacted(len(records) * (pattern == ASSIGNMENT_FILES), sum(sizes.values()), target.stat().st_size)
