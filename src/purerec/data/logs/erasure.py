"""Removing users' records from a slate log."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import polars as pl

from purerec.data.io.sources import damage_refused
from purerec.data.io.write import unescape_formulas, write_table
from purerec.data.logs.folder import compacted_files, compacted_sources, is_log_folder, rewriting, write_compacted
from purerec.data.logs.schema import ASSIGNMENT_FILES, ERASED, FEEDBACK_FILES, LINE_START
from purerec.runtime.errors import InputError

_TABLE_FORMATS = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson")
_ASSIGNMENT = re.compile(LINE_START.pattern + rb',"user_id":("(?:[^"\\]|\\.)*")(?:,"time":"([^"]*)")?')
_UNIT_KEY = b',"unit_id":'


def user_digest(user_id: str) -> str:
    """What is kept of an erased user's id, so that it can be recognised and kept out."""
    return hashlib.sha256((user_id.lower() if "@" in user_id else user_id).encode()).hexdigest()


def erased_among(user_ids: pl.Series, digests: Collection[str]) -> list[str]:
    return [user_id for user_id in user_ids if user_digest(user_id) in digests] if digests else []


def erase_from_log(log: Path, erasures: Mapping[str, int]) -> int:
    """Remove some users' slates, and the feedback on them, from the service's folder, a batch log or a folder of those.

    erasures: for each user's digest, the time in microseconds. The service's later slates for that id stay.

    Returns the number of slates removed. A service may go on appending meanwhile. It is safe to repeat after a crash.
    """
    if not log.is_dir():
        return _erase_from_table(log, erasures)
    if is_log_folder(log):
        with rewriting(log, *(path.parent for path in log.rglob("assignments-*"))):
            return _erase_from_folder(log, erasures)
    tables = sorted(path for path in log.rglob("[!.]*") if path.is_file() and _format(path) in _TABLE_FORMATS)
    return sum(_erase_from_table(path, erasures) for path in tables if not path.match(FEEDBACK_FILES))


def _erase_from_folder(folder: Path, erasures: Mapping[str, int]) -> int:
    erased_at = lru_cache(2**16)(lambda quoted: erasures.get(user_digest(json.loads(quoted))))

    def is_erased(quoted_id: bytes, time: bytes | None) -> bool:
        moment = erased_at(quoted_id)
        return bool(moment and (not time or datetime.fromisoformat(time.decode()).timestamp() * 1e6 <= moment))

    slates, holding, units = set(), set(), list[tuple[Path, int, int]]()
    for path in folder.rglob(ASSIGNMENT_FILES):
        with path.open("rb") as file:
            for found in filter(None, map(_ASSIGNMENT.match, file)):
                if is_erased(found[2], found[3]):
                    slates.add(found[1])
                    holding.add(path)
                elif found.string.endswith(b'"}\n') and _UNIT_KEY in found.string:
                    unit = found.string.rpartition(_UNIT_KEY)[2].removesuffix(b"}\n")
                    if is_erased(unit, found[3]):
                        units.append((path, file.tell() - len(unit) - 1, len(unit) - 2))
    compacted = {path: _erased_rows(path, erasures) for path in compacted_files(folder, ASSIGNMENT_FILES)}
    slates |= {slate.encode() for rows in compacted.values() for slate in rows.filter("is_theirs")["slate_id"]}
    # Whoever took their arm from the erased person's browser keeps their slates, under a unit that names nobody.
    for path, start, length in units:
        with path.open("r+b", buffering=0) as writable:
            writable.seek(start)
            writable.write(b"-" * length)
            os.fsync(writable.fileno())
    # Feedback goes first, since only the assignments say whose it is.
    is_gone = pl.col("slate_id").is_in([slate.decode() for slate in slates])
    for path in compacted_files(folder, FEEDBACK_FILES) if slates else ():
        if pl.scan_parquet(path, glob=False).select(is_gone.any()).collect().item():
            write_compacted(pl.read_parquet(path, glob=False).filter(~is_gone), path, compacted_sources(path))
    for path in (*folder.rglob(FEEDBACK_FILES), *holding) if slates else ():
        _blank_lines(path, lambda line: bool((found := LINE_START.match(line)) and found[1] in slates))
    for path, rows in compacted.items():
        if len(rows):
            has_their_arm = pl.col("slate_id").is_in(rows["slate_id"].implode())
            nobody = pl.col("unit_id").str.replace_all("(?s).", "-")
            kept = pl.read_parquet(path, glob=False).filter(~is_gone)
            kept = kept.with_columns(unit_id=pl.when(has_their_arm).then(nobody).otherwise("unit_id"))
            write_compacted(kept, path, compacted_sources(path))
    return len(slates)


def _erased_rows(path: Path, erasures: Mapping[str, int]) -> pl.DataFrame:
    """Each `slate_id` of a compacted file that names an erased user: it `is_theirs`, or else it has their arm."""
    with damage_refused(str(path)):
        rows = pl.read_parquet(path, columns=["slate_id", "user_id", "unit_id", "time"], glob=False)
    ids = erased_among(pl.concat([rows["user_id"], rows["unit_id"]]).drop_nulls().unique(), erasures)
    until = {user_id: erasures[user_digest(user_id)] for user_id in ids}
    theirs, inherited = (
        pl.col("time").dt.epoch("us") <= pl.col(name).replace_strict(until, default=None, return_dtype=pl.Int64)
        for name in ("user_id", "unit_id")
    )
    return rows.filter(theirs | inherited).select("slate_id", is_theirs=theirs.fill_null(False))


def _blank_lines(path: Path, unwanted: Callable[[bytes], bool]) -> None:
    """In place and at the same length, since a file that was replaced would lose what a service appends meanwhile."""
    with path.open("rb") as lines, path.open("r+b", buffering=0) as file:
        start = 0
        for line in lines:
            if unwanted(line) or (line.startswith(ERASED) and not line.isspace()):
                file.seek(start)
                file.write(ERASED * len(line.removesuffix(b"\n")))
            start += len(line)
        os.fsync(file.fileno())


def _format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _erase_from_table(path: Path, erasures: Mapping[str, int]) -> int:
    suffix = _format(path)
    try:
        if suffix in (".csv", ".tsv"):
            cells = pl.read_csv(path, separator="," if suffix == ".csv" else "\t", infer_schema=False, glob=False)
            rows = cells.with_columns(map(unescape_formulas, cells))
        elif suffix == ".parquet":
            rows = pl.read_parquet(path, glob=False)
        else:
            rows = pl.read_ndjson(path.read_bytes(), infer_schema_length=None)
        theirs = rows["user_id"].is_in(erased_among(rows["user_id"].unique(), erasures))
        slates = rows["slate_id"].filter(theirs).n_unique()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is not a file of slates that purerec wrote, and is left as it is.") from error
    if slates:
        write_table(rows.filter(~theirs), path)
    return slates
