"""Opening any supported source. A file's first bytes say what it is, whatever its name."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TypeVar, cast

import polars as pl

from purerec.data.io import postgres, s3, web
from purerec.data.io.archives import unpacked
from purerec.data.io.delimited import open_delimited
from purerec.data.io.files import MAX_GROWTH, File, check_room, damage_refused, local_files
from purerec.data.io.frames import Frame, allow_offset_zones, open_feed, open_frame, open_json, to_polars
from purerec.data.io.parts import Part, joined
from purerec.data.io.raw import EmptyError, Raw
from purerec.data.io.text import checked_encoding, refusing_unreadable
from purerec.data.io.urls import split_url, without_secrets
from purerec.data.io.workbook import open_sheets
from purerec.data.parse.roles import Roles
from purerec.runtime.errors import InputError

__all__ = [
    "Fetched",
    "Opened",
    "Source",
    "damage_refused",
    "fetch",
    "locations_of",
    "open_source",
    "source_name",
    "unstreamed_files",
    "with_encoding",
]

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class EncodedFiles:
    locations: list[str]
    encoding: str


@dataclass(frozen=True)
class _Files:
    files: list[File]


@dataclass(frozen=True)
class Fetched:
    """A source that can be read again with no new download. `time` is that of its oldest file, in microseconds."""

    name: str
    content: _Files | Frame
    time: int


@dataclass(frozen=True)
class Opened:
    """A source whose headers have been read."""

    name: str
    raw: Raw


Source = Location | Sequence[Location] | EncodedFiles | Fetched | Frame
"""A file, a folder, a pattern, a URL or a list of those, or else a pandas, Polars or Arrow frame."""

_MAX_LAYERS = 4
_Given = TypeVar("_Given")
_MIN_ROW_BYTES = len("1,1\n")  # A columnar file says how many rows it unpacks to.
_SMALL_FILE = 2_000_000  # bytes
_JSON = re.compile(rb'(?m)^\s*(\[\s*)?\{\s*"[^"]+"\s*:')
_XML = re.compile(rb"(?i)\s*<(\?xml|!doctype|!--|(rss|feed|rdf:RDF)[\s>])")
_COLUMNAR = {
    b"PAR1": lambda content: pl.scan_parquet(content, glob=False),
    b"ARROW1": lambda content: pl.scan_ipc(content, glob=False),
    b"\xff\xff\xff\xff": lambda content: pl.read_ipc_stream(content).lazy(),
    b"Obj\x01": lambda content: pl.read_avro(content).lazy(),
}
_UNSTREAMED = re.compile(rb"\xff{4}|Obj\x01|(\xef\xbb\xbf)?\s*(\[\s*\{|\{[ \t\r]*\n)")
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED = {
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!\x1a": "a RAR archive",
    b"SQLite format 3": "an SQLite database",
    b"ORC\n": "an ORC file",
    b"%PDF-": "a PDF",
}


def with_encoding(source: _Given, encoding: str | None) -> _Given | EncodedFiles:
    """The same source, with the encoding of those of its files that are not Unicode. A frame stays as it is."""
    locations = locations_of(source)
    return EncodedFiles(locations, checked_encoding(encoding)) if encoding and locations else source


def source_name(source: Source, what: str) -> str:
    """What messages and the account call a source. It holds no password."""
    if isinstance(source, Fetched):
        return source.name
    if (locations := locations_of(source)) is None:
        return f"the {what} frame"
    scheme, _ = split_url(locations[0]) or ("", "")
    first = postgres.postgres_name(locations[0]) if scheme in postgres.SCHEMES else without_secrets(locations[0])
    return first + (f" and {len(locations) - 1:,} more" if len(locations) > 1 else "")


def fetch(source: Source, what: str) -> Fetched:
    """Find a source's files, and download those of a web address. A frame, a query or a pipe is dated now."""
    if isinstance(source, Fetched):
        return source
    name, started = source_name(source, what), time.time()
    if (locations := locations_of(source)) is None:
        return Fetched(name, cast(Frame, source), round(started * 1e6))
    files = [file for location in locations for file in _files(location, len(locations) > 1)]
    if isinstance(source, EncodedFiles):
        files = [replace(file, encoding=source.encoding) for file in files]
    written = min([started, *(file.modified for file in files if file.modified and file.may_be_table)])
    return Fetched(name, _Files(files), round(written * 1e6))


def open_source(source: Source, name: str, roles: Roles) -> Raw:
    content = fetch(source, name).content
    if not isinstance(content, _Files):
        return open_frame(to_polars(content, name), name, roles)
    left_out: list[str] = []
    parts = list(_parts(content.files, roles, left_out))
    if not parts:
        raise EmptyError(name)
    return joined(parts, left_out, roles)


def unstreamed_files(source: Fetched, min_bytes: float) -> Iterator[tuple[str, float]]:
    """The names and sizes of the large files that are read at once: Arrow streams, Avro and JSON documents."""
    for file in source.content.files if isinstance(source.content, _Files) else ():
        if file.on_disk and file.may_be_table and file.room / MAX_GROWTH > min_bytes:
            with damage_refused(file.name):
                if _UNSTREAMED.match(file.first_bytes()):
                    yield file.name, file.on_disk().stat().st_size


def locations_of(source: object) -> list[str] | None:
    if isinstance(source, EncodedFiles):
        return source.locations
    listed = source if isinstance(source, list | tuple) else [source]
    paths = [os.fspath(one) for one in listed if isinstance(one, str | os.PathLike)]
    return list(dict.fromkeys(paths)) if paths and len(paths) == len(listed) else None


def _files(location: str, is_part: bool) -> list[File]:
    if (url := split_url(location)) is None:
        return local_files(location, is_part)
    if url[0] in postgres.SCHEMES:
        return [postgres.postgres_file(location)]
    if url[0] in s3.SCHEMES:
        return s3.s3_files(url[1], is_part)
    if url[0] in web.SCHEMES:
        return [web.web_file(f"{url[0]}://{url[1]}")]
    raise InputError(f"{without_secrets(location)} cannot be read from there. Download it, and give its path.")


def _parts(files: Sequence[File], roles: Roles, left_out: list[str], layers: int = 0) -> Iterator[Part]:
    """The tables in these files. The names of the files that hold none are added to `left_out`."""
    tables = [file for file in files if file.may_be_table] or files
    left_out += (PurePath(file.name).name for file in files if len(tables) < len(files) and not file.may_be_table)
    for file in tables:
        try:
            with damage_refused(file.name):
                first_bytes = file.first_bytes()
                if (inner := unpacked(file, first_bytes)) is None:
                    yield from _tables(file, first_bytes, roles)
                elif layers < _MAX_LAYERS:
                    yield from _parts(inner, roles, left_out, layers + 1)
                else:
                    raise InputError(f"{file.name} lies in too many archives. Unpack them, and give what is inside.")
        except EmptyError:
            left_out.append(PurePath(file.name).name)


def _tables(file: File, first_bytes: bytes, roles: Roles) -> list[Part]:
    if first_bytes.startswith(_WORKBOOK):
        sheets = open_sheets(file.content(), roles)
        return [Part(file, raw, title if len(sheets) > 1 else None) for title, raw in sheets.items()]
    raw = _table(file, first_bytes, roles)

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        with damage_refused(file.name):
            yield from raw.batches(indices)

    return [Part(file, replace(raw, batches=batches))]


def _table(file: File, first_bytes: bytes, roles: Roles) -> Raw:
    for magic, scan in _COLUMNAR.items():
        if first_bytes.startswith(magic):
            allow_offset_zones()
            content = file.on_disk() if file.on_disk else file.content()
            size = len(content) if isinstance(content, bytes) else content.stat().st_size
            frame = scan(content)
            check_room(file, _MIN_ROW_BYTES * frame.select(pl.len()).collect().item())
            return open_frame(frame, file.name, roles, is_small=size < _SMALL_FILE)
    for magic, kind in _UNSUPPORTED.items():
        if first_bytes.startswith(magic):
            raise InputError(f"{file.name} is {kind}, which cannot be read. Give its table as CSV or Parquet.")
    start = first_bytes.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # as in ASCII, whatever the encoding
    if re.match(rb"(?i)\s*<(!doctype\s+)?html[\s>]", start):
        raise InputError(f"{file.name} is a web page, such as a sign-in, and no table. Give the file itself.")
    if re.fullmatch(rb"\s*\[\s*\]\s*", start):
        raise EmptyError(file.name)
    if _XML.match(start):
        return open_feed(file)
    return refusing_unreadable(open_json(file, roles) if _JSON.search(start) else open_delimited(file, roles), file)
