"""Bytes as text and as lines, with no character lost or changed unnoticed."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import polars as pl
from charset_normalizer import from_bytes

from purerec.data.io.files import File
from purerec.data.io.raw import LINE, Raw
from purerec.data.parse.cells import NOT_UTF8
from purerec.runtime.errors import InputError

GUESSED_ENCODING = "files that are not UTF-8, read as Windows-1252. If that garbles their text, give --encoding"
MAX_LINE = 1_000_000  # characters
_BLOCK = 4_000_000  # bytes
_UNICODE = ("utf_32", "utf_16", "utf_8")
# Most text fits a dozen code pages and a guess among them often changes characters, so any other must be named.
_USUAL_CODE_PAGE = "cp1252"
_MAX_MESS = 0.8  # by charset-normalizer's measure. Its default refuses Finnish and Portuguese
_SAMPLE_LINES = 300
_CELL_WIDTH = 10  # A shorter cell is padded, since a lone £ would count as a mess.
_UNREADABLE = "\uffff"  # a noncharacter, as files may hold the usual replacement character in their own right

codecs.register_error("purerec", lambda error: (_UNREADABLE, error.end))


def checked_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(f"--encoding {name!r} is not known. Give one such as cp1250, shift_jis or gbk.") from None
    return name


def text_blocks(file: File) -> Iterator[str]:
    """A file's text, a few megabytes at a time, each line ending in "\\n". See `refusing_unreadable`."""
    is_ascii, decoder = True, codecs.getincrementaldecoder(file.encoding or "ascii")("purerec")
    newlines, is_last = io.IncrementalNewlineDecoder(None, translate=True), False
    with file.open() as stream:
        while not is_last:
            block = stream.read(_BLOCK) + stream.readline(MAX_LINE)
            is_last = len(block) < _BLOCK
            if is_ascii and not block.isascii():
                is_ascii, encoding = False, _encoding(block, file.encoding)
                decoder = codecs.getincrementaldecoder(encoding)("purerec")
                if encoding == _USUAL_CODE_PAGE and not file.encoding:
                    file.notes.add(GUESSED_ENCODING)
            text = newlines.decode(decoder.decode(block, is_last), is_last)
            yield text + "\n" if is_last and text and not text.endswith("\n") else text


def _encoding(block: bytes, given: str | None) -> str:
    """Unicode is always read as such, so one `--encoding` serves for files that differ."""
    if block.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        sample = block[:4]
    else:
        # The ids, dates and amounts of a wide row would hide that its names are garbled.
        lines = islice((line for line in block.splitlines() if not line.isascii()), _SAMPLE_LINES)
        cells = dict.fromkeys(cell for line in lines for cell in re.split(rb'[,;\t"]', line) if not cell.isascii())
        sample = b"\n".join(cell.ljust(_CELL_WIDTH) for cell in cells)
    wanted = [*_UNICODE] if given else [*_UNICODE, _USUAL_CODE_PAGE]
    matches = from_bytes(sample, threshold=float("inf"), cp_isolation=wanted, preemptive_behaviour=False)
    fitting = (match.encoding for match in matches if match.encoding in _UNICODE or match.chaos < _MAX_MESS)
    best = min(fitting, key=wanted.index, default=given or "utf_8")
    return "utf_8_sig" if best == "utf_8" or block.startswith(codecs.BOM_UTF8) else best


def line_blocks(file: File) -> Iterator[pl.Series]:
    """The file's lines, a few megabytes at a time."""
    seen, unfinished = 0, ""
    for text in text_blocks(file):
        lines = pl.Series([unfinished + text]).str.split("\n")[0]
        may_be_too_long = (lines.str.len_bytes() > MAX_LINE).any()
        if may_be_too_long and len(too_long := (lines.str.len_chars() > MAX_LINE).arg_true()):
            raise InputError(
                f"{file.name}: row {seen + too_long[0] + 1} is longer than the limit of {MAX_LINE:,} characters a "
                "line. Give a table with one record a line."
            )
        lines, unfinished = lines[:-1], lines[-1]
        seen += len(lines)
        if len(lines):
            yield lines
    if unfinished:
        yield pl.Series([unfinished])


def refusing_unreadable(raw: Raw, file: File) -> Raw:
    """Refuse text that could not be decoded, in the columns that are read and in no others."""

    def refusal(what: str, where: str = "") -> InputError:
        return InputError(f"{file.name}: {what} is not {file.encoding or 'UTF-8'}{where}. {NOT_UTF8}")

    raw.tally.update(dict.fromkeys(file.notes, 1))
    if sum(_UNREADABLE in header for header in raw.headers) * 2 > len(raw.headers):
        raise refusal("the first row")

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        for batch in raw.batches(indices):
            for column in batch:
                if column.dtype == pl.String and len(rows := column.str.contains(_UNREADABLE, literal=True).arg_true()):
                    header = raw.headers[int(column.name)] if raw.has_header else int(column.name) + 1
                    raise refusal(f"column {header!r}", f": row {batch[LINE][rows[0]]}")
            yield batch
        raw.tally.update(file.notes - raw.tally.keys())

    return replace(raw, batches=batches)
