"""Writing tables: streamed, all or nothing, and safe to open in a spreadsheet."""

import errno
import gzip
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import polars as pl

from purerec.data.parse.cells import is_text
from purerec.runtime.errors import InputError

# A spreadsheet runs a cell that starts so. Apostrophes count too, so that escaping can be undone exactly.
_FORMULA = r"'*[=+\-@\t\r\n]"
_NEGATIVE_NUMBER = r"^-\d+(?:\.\d+)?$"

Writer = Callable[[Iterable[pl.DataFrame], Path], None]


def escape_formulas(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run."""
    risky = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_NEGATIVE_NUMBER)
    return ("'" + text).zip_with(risky.fill_null(False), text).alias(text.name) if risky.any() else text


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Undo `escape_formulas`, and the ="007" with which other exporters keep leading zeros."""
    if not (text.str.starts_with("'") | text.str.starts_with("=")).any():
        return text
    return text.str.replace(r'^="([^"]+)"$', "$1").str.replace(f"^'({_FORMULA})", "$1")


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` cannot write. Call it before any long work."""
    target = Path(path)
    _writer(target)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"{target} cannot be written, as there is no folder {target.parent}. Make it first.")


def write_table(frames: Iterable[pl.DataFrame] | pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write frames of one schema in the format of the path's extension. After a failure the path is as it was."""
    check_destination(path)
    with replacing(path) as draft:
        _writer(draft)([frames] if isinstance(frames, pl.DataFrame) else frames, draft)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write, in a scratch folder beside the path. It takes the path's place if nothing fails."""
    target = Path(path).resolve()
    with TemporaryDirectory(prefix=f".{target.name[:100]}.", dir=target.parent) as scratch:
        draft = Path(scratch) / Path(path).name
        yield draft
        sync_to_disk(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    sync_to_disk(target.parent)


def sync_to_disk(path: Path) -> None:
    """Make a file's content, or a folder's entries, outlive a power cut. Sync the folder after a rename in it."""
    is_folder = path.is_dir()
    if is_folder and sys.platform == "win32":  # which cannot open one
        return
    # Windows syncs only what is open for writing, and no system opens a folder for that.
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_WRONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (is_folder and error.errno in (errno.EINVAL, errno.ENOTSUP)):  # Some network drives sync no folders.
            raise
    finally:
        os.close(descriptor)


def _writer(path: Path) -> Writer:
    writers: dict[str, Writer] = {
        ".csv": partial(_write_delimited, separator=","),
        ".tsv": partial(_write_delimited, separator="\t"),
        ".jsonl": _write_json_lines,
        ".ndjson": _write_json_lines,
    }
    name = path.name.lower()
    if name.endswith(".parquet"):
        return _write_parquet
    if writer := writers.get(Path(name.removesuffix(".gz")).suffix):
        return writer
    raise InputError(
        f"{path}: the extension picks the format. Use .csv, .tsv, .jsonl (each also with .gz) or .parquet."
    )


@contextmanager
def _created(path: Path) -> Iterator[IO[bytes]]:
    with gzip.GzipFile(path, "wb", 6, mtime=0) if path.suffix.lower() == ".gz" else path.open("wb") as stream:
        yield cast(IO[bytes], stream)


def _write_delimited(frames: Iterable[pl.DataFrame], path: Path, separator: str) -> None:
    with _created(path) as stream:
        for index, frame in enumerate(frames):
            texts = filter(is_text, frame)
            safe = frame.with_columns(escape_formulas(column.cast(pl.String)) for column in texts)
            safe.columns = escape_formulas(pl.Series(frame.columns, dtype=pl.String)).to_list()
            stream.write(safe.write_csv(separator=separator, include_header=index == 0).encode())


def _write_json_lines(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with _created(path) as stream:
        for frame in frames:
            stream.write(frame.write_ndjson().encode())


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars cannot append to a Parquet file, so the frames wait on disk beside it."""
    parts: list[Path] = []
    for frame in frames:
        parts.append(path.with_name(f"{len(parts)}.arrow"))
        frame.write_ipc(parts[-1], compression="lz4")
    (pl.scan_ipc(parts, glob=False) if parts else pl.LazyFrame()).sink_parquet(path)
