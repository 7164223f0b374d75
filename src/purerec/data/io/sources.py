"""Opening any supported file or frame. A file's first bytes say what it is, whatever its name."""

import bz2
import gzip
import io
import lzma
import os
import re
import weakref
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import polars as pl

from purerec.data.io.delimited import open_delimited
from purerec.data.io.frames import Frame, open_frame, open_json, to_polars
from purerec.data.io.header import HEAD_ROWS, find_start
from purerec.data.io.raw import LINE, Opener, Raw, sample_columns
from purerec.data.parse.roles import Roles
from purerec.runtime.errors import InputError

Location = str | os.PathLike[str]
Source = Location | Frame
"""A path, or a pandas, Polars or Arrow frame."""

_COMPRESSED: Mapping[bytes, Any] = {b"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, b"\xfd7zXZ": lzma.open}
_MAX_LAYERS = 3


def source_name(source: Source, what: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {what} frame"


@contextmanager
def damage_refused(name: str) -> Iterator[None]:
    """Turn the libraries' complaints about a source into one that names it."""
    try:
        yield
    except (pl.exceptions.PolarsError, EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{name} cannot be read ({reason}). If it is damaged or cut short, export it again.") from None


def open_source(source: Source, name: str, roles: Roles) -> Raw:
    if not isinstance(source, str | os.PathLike):
        return open_frame(to_polars(source, name))
    path = Path(source).expanduser()
    if not os.fspath(source) or not path.exists():
        raise InputError(f"{name}: there is no such file. Check the path.")
    if path.is_dir():
        return open_frame(_scan_folder(path))
    if not path.is_file():  # A pipe can be read only once.
        content = path.read_bytes()
        return _open_bytes(lambda: io.BytesIO(content), name, roles)
    if _is_parquet(path):
        return open_frame(pl.scan_parquet(path, glob=False))
    return _open_bytes(lambda: path.open("rb"), name, roles)


def _scan_folder(folder: Path) -> pl.LazyFrame:
    """Every part of a Parquet folder, with the columns that its subfolders name (`day=2024-01-02`)."""
    files = sorted(
        file
        for file in folder.rglob("*")
        if file.is_file() and not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
    )
    parts = [file for file in files if _is_parquet(file)]
    broken = [file for file in files if file.suffix.lower() == ".parquet" and file not in parts]
    if broken or not parts:
        problem = f"{broken[0]} is not a Parquet file" if broken else f"{folder} is a folder with no Parquet files"
        raise InputError(f"{problem}. Give one file, or a folder of Parquet parts.")
    frames = [pl.scan_parquet(part, glob=False).with_columns(**_partition(part.relative_to(folder))) for part in parts]
    return pl.concat(frames, how="diagonal_relaxed")


def _partition(part: Path) -> dict[str, pl.Expr]:
    pairs = (folder.split("=", 1) for folder in part.parent.parts if "=" in folder)
    missing = "__HIVE_DEFAULT_PARTITION__"
    return {key: pl.lit(None if value == missing else unquote(value), pl.String) for key, value in pairs}


def _is_parquet(path: Path) -> bool:
    return _first_bytes(lambda: path.open("rb")).startswith(b"PAR1")


def _first_bytes(opener: Opener) -> bytes:
    with opener() as stream:
        return stream.read(256)


def _open_bytes(opener: Opener, name: str, roles: Roles, layers: int = 0) -> Raw:
    magic = _first_bytes(opener)
    if inner := _unpacked(opener, magic, name):
        if layers == _MAX_LAYERS:
            raise InputError(f"{name} holds archives within archives. Unpack it, and give the table inside.")
        return _open_bytes(inner, name, roles, layers + 1)
    if re.search(rb'(?m)^(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]+"\s*:', magic):
        return open_json(opener, name, is_array=b"[" in magic.partition(b"{")[0])
    if not magic.startswith((b"PAR1", b"ARROW1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return open_delimited(opener, name, roles)
    with opener() as stream:
        content = stream.read()
    if magic.startswith((b"PAR1", b"ARROW1")):
        return open_frame(pl.scan_parquet(content) if magic.startswith(b"PAR1") else pl.scan_ipc(content))
    return _open_workbook(content, name, roles)


def _unpacked(opener: Opener, magic: bytes, name: str) -> Opener | None:
    """What a compressed file or an archive holds."""
    for prefix, decompress in _COMPRESSED.items():
        if re.match(prefix, magic):
            return lambda: _wrapped(decompress, opener())
    if not magic.startswith(b"PK\x03\x04"):
        return None
    with opener() as stream, zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):  # a workbook
        return None
    tables = [member for member in members if not member.is_dir() and not _is_clutter(member.filename)]
    if len(tables) != 1:
        listed = ", ".join(repr(member.filename) for member in tables[:10])
        raise InputError(f"{name} holds {len(tables)} files ({listed}). Unpack it, and give the one that you mean.")
    if tables[0].flag_bits & 1:
        raise InputError(f"{name} has a password. Unpack it, and give the table inside.")
    return lambda: _wrapped(lambda stream: zipfile.ZipFile(stream).open(tables[0]), opener())


def _wrapped(wrap: Callable[[IO[bytes]], IO[bytes]], stream: IO[bytes]) -> IO[bytes]:
    """Wrap a stream in a reader that closes it too, which the decompressors do not."""
    reader = wrap(stream)
    weakref.finalize(reader, stream.close)
    return reader


def _is_clutter(member: str) -> bool:
    path = PurePosixPath(member)
    return path.name.lower().startswith((".", "readme", "license", "licence")) or "__MACOSX" in path.parts


def _open_workbook(content: bytes, name: str, roles: Roles) -> Raw:
    """The sheet whose header names the most roles."""
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        sheets = {
            title: book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for title in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise OSError(str(error)) from None
    heads = {
        title: [[(cell or "").strip() for cell in row] for row in sheet.head(HEAD_ROWS).rows()]
        for title, sheet in sheets.items()
    }
    starts = {title: find_start(rows, roles) for title, rows in heads.items() if any(map(any, rows))}
    if not starts:
        raise InputError(f"{name} is empty. Export it again.")
    title = max(starts, key=lambda title: starts[title].recognised)
    start, rows = starts[title], heads[title]
    rivals = [other for other in starts if starts[other].recognised == start.recognised]
    if len(rivals) > 1 and start.recognised[0]:
        raise InputError(
            f"{name}: which sheet is meant, {' or '.join(map(repr, rivals))}? Save the rows to read as a single sheet."
        )
    sheet = sheets[title].select(pl.nth(index).alias(str(index)) for index in range(sheets[title].width))
    body = sheet.with_row_index(LINE, offset=1)[start.first_record :]
    records = body.filter(pl.any_horizontal(pl.exclude(LINE).str.strip_chars() != ""))
    tally = Counter({"lines above the table": sum(map(any, rows[: start.row])), "empty rows": len(body) - len(records)})
    tally[f"other sheets, beside {title!r}"] = len(starts) - 1

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        yield records.select(*map(str, indices), LINE)

    sample = sample_columns(rows[start.first_record :], sheet.width)
    return Raw(rows[start.row], batches, sample, start.has_header, tally=tally)
