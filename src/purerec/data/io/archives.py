"""What compressed files and archives hold. One that unpacks to too much is refused before it is parsed."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tarfile
import weakref
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import IO, TypeVar, cast

from purerec.data.io.files import MAX_GROWTH, File, check_room, refuse_table_formats, room_for, visible_files
from purerec.data.io.workbook import check_sheet_area
from purerec.runtime.errors import InputError

_Archive = TypeVar("_Archive")
_Decompress = Callable[[IO[bytes]], io.BufferedIOBase]

_DECOMPRESSORS: dict[bytes, _Decompress] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
_BLOCK_BYTES = 4_000_000
# With these, zipfile unpacks all that it has read before it looks at the size, and 40 bytes of bzip2 can give 45 MB.
_UNBOUNDED_METHODS, _SMALL_STEP = (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA), 64
_USUAL_GROWTH, _MAX_CREDIT = MAX_GROWTH // 3, 2 * _BLOCK_BYTES


def unpacked(file: File, first_bytes: bytes) -> list[File] | None:
    """What a compressed file or an archive holds. None for any other file."""
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, first_bytes):
            check_size = cache(partial(_check_unpacked_size, file, decompress))
            if not file.on_disk:  # Each of several layers may look ordinary.
                check_size()
            return [replace(file, open=partial(_decompressed, file, decompress, check_size), on_disk=None)]
    if first_bytes[257:262] == b"ustar":
        return _tar_members(file)
    return _zip_members(file) if first_bytes.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None


def _true_blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """All that a member unpacks to. It is refused once that is more than its declared size."""
    unlimited = copy(member)
    unlimited.file_size = sys.maxsize
    size, step = 0, _SMALL_STEP if member.compress_type in _UNBOUNDED_METHODS else _BLOCK_BYTES
    with cast(zipfile.ZipExtFile, archive.open(unlimited)) as stream:
        stream.MIN_READ_SIZE = step
        while block := stream.read(step):
            if (size := size + len(block)) > member.file_size:
                raise zipfile.BadZipFile(f"{member.filename} is larger than it says")
            yield block


def _zip_members(file: File) -> list[File] | None:
    archive = _opened(file, zipfile.ZipFile)
    members = [member for member in archive.infolist() if not member.is_dir()]
    check_room(file, sum(member.file_size for member in members))
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{file.name} has a password. Unpack it, and give what is inside.")
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):  # a workbook
        for member in members:
            check_sheet_area(_true_blocks(archive, member), file.name, max_cells=member.file_size)
        return None
    for member in members:
        if member.compress_type in _UNBOUNDED_METHODS:
            deque(_true_blocks(archive, member), maxlen=0)
    return _members(file, {one.filename: (partial(archive.open, one), one.compress_size) for one in members})


def _tar_members(file: File) -> list[File]:
    archive = _opened(file, lambda stream: tarfile.TarFile(fileobj=stream))
    members = [member for member in archive if member.isfile()]
    check_room(file, sum(member.size for member in members))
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


def _check_unpacked_size(file: File, decompress: _Decompress) -> None:
    """Unpack the file and keep nothing. The limit holds for what has been read so far, so a large bomb fails early."""
    with file.open() as source, decompress(source) as content:
        while content.read(_BLOCK_BYTES):
            check_room(file, content.tell(), room_for(source.tell()) if file.on_disk else None)


def _decompressed(file: File, decompress: _Decompress, check_size: Callable[[], None]) -> IO[bytes]:
    return io.BufferedReader(_Decompressed(file, decompress, check_size))


class _Decompressed(io.RawIOBase):
    """A stream that calls `check_size` where it grows unusually, so that an ordinary file is unpacked only once."""

    def __init__(self, file: File, decompress: _Decompress, check_size: Callable[[], None]) -> None:
        self._source, self._check_size = file.open(), check_size
        self._content, self._is_watched = decompress(self._source), bool(file.on_disk)
        self._position = self._credit = 0  # the packed bytes read, and how many more they may usually unpack to

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._content.readinto(buffer)
        if self._is_watched:
            before, self._position = self._position, self._source.tell()
            self._credit = min(self._credit + _USUAL_GROWTH * (self._position - before) - count, _MAX_CREDIT)
            if self._credit < 0:
                self._check_size()
        return count

    def close(self) -> None:
        """The decompressors do not close their source."""
        self._content.close()
        self._source.close()
        super().close()
