"""The files that a path, a pattern or a folder stands for."""

import glob
import io
import lzma
import os
import re
import shutil
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path, PurePath
from tempfile import mkdtemp
from typing import IO, TypeVar

import polars as pl

from purerec.data.io.urls import without_secrets
from purerec.runtime.errors import InputError

# An archive may unpack to the larger of these. Logs shrink 5 to 50 times, and a bomb 1,000 times or more.
MAX_GROWTH, _MIN_ROOM = 300, 100_000_000
_HIDDEN = re.compile(r"\.|~\$|_[^.=]*$")
_ABOUT = re.compile(r"(?i)_.*|read.?me.*|licen[cs]e|notice|changelog|(md5|sha\d+)sums|checksums?")
_TABLE_SUFFIX = re.compile(
    r"(?i)(\.([ct]sv|psv|tab|te?xt|data?|log|inter|(nd)?jsonl?|parquet|parq|pq|arrows?|feather|ipc|xls[xmb]?|ods"
    r"|t?gz|bz2|xz|zip|tar|zst|avro|orc|xml|rss|atom|c?\d+))?"
)
# What marks the folder of a table format, whose files also hold rows that were deleted or replaced.
_TABLE_FORMATS = {"_delta_log": "a Delta", "metadata/*.metadata.json*": "an Iceberg", ".hoodie": "a Hudi"}

_Path = TypeVar("_Path", bound=PurePath)


@dataclass(frozen=True)
class File:
    """
    name: for messages.
    room: the most bytes that it may unpack to.
    on_disk: gives a path at which Polars can read it, unless it is packed or piped.
    folders: those between the folder that was given and the file, which may name partitions.
    named: whether the user named this very file. If so it is never taken for a stray one.
    modified: when it was written, in seconds since 1970, if that is known.
    encoding: that of its text, unless the text is Unicode.
    notes: what the account should say of how it was decoded.
    """

    name: str
    open: Callable[[], IO[bytes]]
    room: float
    on_disk: Callable[[], Path] | None = None
    folders: tuple[str, ...] = ()
    named: bool = True
    modified: float | None = None
    encoding: str | None = None
    notes: set[str] = field(default_factory=set)

    @property
    def may_be_table(self) -> bool:
        path = PurePath(self.name)
        return self.named or bool(_TABLE_SUFFIX.fullmatch(path.suffix) and not _ABOUT.fullmatch(path.stem))

    def first_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read(512)

    def content(self) -> bytes:
        with self.open() as stream:
            return stream.read()


@contextmanager
def damage_refused(name: str) -> Iterator[None]:
    """Turn the libraries' complaints about a source into one that names it."""
    polars = pl.exceptions.PolarsError, pl.exceptions.PanicException
    archives = zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, NotImplementedError
    try:
        yield
    except (*polars, *archives, EOFError, OSError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{name} cannot be read ({reason}). If it is damaged or cut short, export it again.") from None


class ScratchFolder:
    """A private temporary folder, which is deleted when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="purerec-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def disk_file(name: str, on_disk: Callable[[], Path], size: int, modified: float | None = None) -> File:
    return File(name, lambda: on_disk().open("rb"), room_for(size), on_disk, modified=modified)


def _local_file(name: str, path: Path) -> File:
    if path.is_file():
        return disk_file(name, lambda: path, path.stat().st_size, path.stat().st_mtime)
    content = path.read_bytes()  # A pipe can be read only once.
    return File(name, partial(io.BytesIO, content), room_for(len(content)))


def local_files(name: str, is_part: bool) -> list[File]:
    """`is_part`: whether other paths were given with this one."""
    path = Path(name).expanduser()
    if name and path.exists() and not path.is_dir():
        if is_part:
            _refuse_local_table_formats([path], name)
        return [replace(_local_file(name, path), folders=path.parent.parts if is_part else ())]
    root = next(filter(Path.is_dir, [path, *path.parents]), path)
    pattern = str(path.relative_to(root))
    matches = [root / match for match in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
    if not name or not matches:
        raise InputError(f"{without_secrets(name)}: there is no such file. Check the path.")
    files = {file for match in matches for file in (_below(match) if match.is_dir() else [match])}
    found = {file.relative_to(root): file for file in files}
    wanted = visible_files(found, name)
    _refuse_local_table_formats([found[file] for file in wanted], name)
    return [
        replace(_local_file(str(found[file]), found[file]), folders=file.parts[:-1], named=False) for file in wanted
    ]


def visible_files(files: Iterable[_Path], name: str) -> list[_Path]:
    """Without what programs leave in folders and archives, such as `_SUCCESS`, `.DS_Store` and `__MACOSX`."""
    visible = sorted(file for file in files if not any(map(_HIDDEN.match, file.parts)))
    if not visible:
        raise InputError(f"{name} holds no files of data. Check the path.")
    return visible


def refuse_table_formats(files: Iterable[PurePath], name: str) -> None:
    for file in files:
        for marker, kind in _TABLE_FORMATS.items():
            if marker in file.parts or file.match(marker):
                raise InputError(
                    f"{name} belongs to {kind} table, whose files also hold rows that were deleted or replaced. Export "
                    "the table as Parquet, or pass its frame in Python, such as polars.scan_delta(path)."
                )


def _refuse_local_table_formats(files: Iterable[Path], name: str) -> None:
    folders = {above for file in files for above in file.absolute().parents}
    for folder, marker in product(folders, _TABLE_FORMATS):
        if os.path.exists(f"{folder}/{marker.partition('/')[0]}"):  # noqa: PTH110 (never raises)
            refuse_table_formats(folder.glob(marker), name)


def _below(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = (name for name in folders if not _HIDDEN.match(name) and Path(parent, name).resolve() not in seen)
        yield from (file for name in files if (file := Path(parent, name)).is_file() or not file.exists())


def room_for(size: int) -> int:
    """The most bytes that so many may unpack to."""
    return max(MAX_GROWTH * size, _MIN_ROOM)


def check_room(file: File, size: float, room: float | None = None) -> None:
    if size > min(file.room, room or file.room):
        raise InputError(
            f"{file.name} unpacks to more than the limit of {MAX_GROWTH} times its size. If you trust it, unpack it "
            "and give what is inside."
        )
