"""The files that a path, a pattern, a folder or an archive stands for."""

import bz2
import glob
import gzip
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
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryFile, mkdtemp
from typing import IO, TypeVar, cast

import polars as pl

from purerec.data.io.urls import without_secrets
from purerec.runtime.errors import InputError

# An archive may unpack to the larger of these. Logs shrink 5 to 50 times, and a bomb 1,000 times or more.
_MAX_GROWTH, _SMALL_ENOUGH = 300, 100_000_000
_Decompress = Callable[[IO[bytes]], io.BufferedIOBase]
_DECOMPRESSORS: dict[bytes, _Decompress] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
_HIDDEN = re.compile(r"\.|~\$|_[^.=]*$")
_ABOUT = re.compile(r"(?i)_.*|read.?me.*|licen[cs]e|notice|changelog|(md5|sha\d+)sums|checksums?")
_TABLE_SUFFIX = re.compile(
    r"(?i)(\.([ct]sv|psv|tab|te?xt|data?|log|inter|(nd)?jsonl?|parquet|parq|pq|arrows?|feather|ipc|xls[xmb]?|ods"
    r"|t?gz|bz2|xz|zip|tar|zst|avro|orc|xml|rss|atom|c?\d+))?"
)
# What marks the folder of a table format, whose files also hold rows that were deleted or replaced.
_TABLE_FORMATS = {"_delta_log": "a Delta", "metadata/*.metadata.json*": "an Iceberg", ".hoodie": "a Hudi"}

_Path = TypeVar("_Path", bound=PurePath)
_Archive = TypeVar("_Archive")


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
    return File(name, lambda: on_disk().open("rb"), _room(size), on_disk, modified=modified)


def _local_file(name: str, path: Path) -> File:
    if path.is_file():
        return disk_file(name, lambda: path, path.stat().st_size, path.stat().st_mtime)
    content = path.read_bytes()  # A pipe can be read only once.
    return File(name, partial(io.BytesIO, content), _room(len(content)))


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


def unpacked(file: File, first_bytes: bytes) -> list[File] | None:
    """What a compressed file or an archive holds. None for any other file."""
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, first_bytes):
            return [replace(file, open=partial(_decompressed, file, decompress), on_disk=None)]
    if first_bytes[257:262] == b"ustar":
        return _tar_members(file)
    return _zip_members(file) if first_bytes.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None


def _zip_members(file: File) -> list[File] | None:
    archive = _opened(file, zipfile.ZipFile)
    members = [member for member in archive.infolist() if not member.is_dir()]
    # zipfile reads no further than the size that a member declares.
    _check_room(file, sum(member.file_size for member in members))
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):  # a workbook
        return None
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{file.name} has a password. Unpack it, and give what is inside.")
    return _members(file, {one.filename: (partial(archive.open, one), one.compress_size) for one in members})


def _tar_members(file: File) -> list[File]:
    archive = _opened(file, lambda stream: tarfile.TarFile(fileobj=stream))
    members = [member for member in archive if member.isfile()]
    _check_room(file, sum(member.size for member in members))
    extract = cast(Callable[[tarfile.TarInfo], IO[bytes]], archive.extractfile)
    return _members(file, {member.name: (partial(extract, member), member.size) for member in members})


def _members(archive: File, members: dict[str, tuple[Callable[[], IO[bytes]], int]]) -> list[File]:
    """Members share their archive's room by size, so that archives within it cannot multiply it."""
    by_path = {PurePosixPath(name): member for name, member in members.items()}
    refuse_table_formats(by_path, archive.name)
    paths, total = visible_files(by_path, archive.name), max(1, sum(size for _, size in members.values()))
    return [
        File(
            name=f"{archive.name}/{path}",
            open=by_path[path][0],
            room=archive.room * by_path[path][1] / total,
            folders=archive.folders + path.parts[:-1],
            named=archive.named and len(paths) == 1,
            encoding=archive.encoding,
        )
        for path in paths
    ]


def _opened(file: File, open_archive: Callable[[IO[bytes]], _Archive]) -> _Archive:
    """An archive that stays open while its members are in use. They are read in any order, so it must be on disk."""
    stream = file.open() if file.on_disk else TemporaryFile()  # noqa: SIM115
    try:
        if not file.on_disk:
            with file.open() as content:
                shutil.copyfileobj(content, stream)
            stream.seek(0)
        archive = open_archive(stream)
    except BaseException:
        stream.close()
        raise
    weakref.finalize(archive, stream.close)
    return archive


class _Decompressed(io.RawIOBase):
    """A stream that stops at its file's room, and closes the file too, which the decompressors do not."""

    def __init__(self, file: File, decompress: _Decompress) -> None:
        self._file, self._source = file, file.open()
        self._content = decompress(self._source)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._content.readinto(buffer)
        _check_room(self._file, self._content.tell())
        return count

    def close(self) -> None:
        self._content.close()
        self._source.close()
        super().close()


def _decompressed(file: File, decompress: _Decompress) -> IO[bytes]:
    return io.BufferedReader(_Decompressed(file, decompress))


def _room(size: int) -> int:
    return max(_MAX_GROWTH * size, _SMALL_ENOUGH)


def _check_room(file: File, size: int) -> None:
    if size > file.room:
        raise InputError(
            f"{file.name} unpacks to more than the limit of {_MAX_GROWTH} times its size. If you trust it, unpack it "
            "and give what is inside."
        )
