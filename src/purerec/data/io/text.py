"""Bytes as text and as lines, with no character lost or changed unnoticed."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl
from charset_normalizer import from_bytes

from purerec.data.io.files import File
from purerec.data.io.raw import LINE, Raw
from purerec.data.parse.cells import NOT_UTF8
from purerec.runtime.errors import InputError

MAX_LINE = 1_000_000  # characters
_BLOCK = 4_000_000  # bytes
# The first that fits counts. Any text fits a dozen code pages, and a guess among those would change characters.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
# Up to 16 kB from the first byte beyond ASCII, ending on a whole character in any of them.
_SAMPLE = re.compile(rb"(?s)[\x80-\xff](?:.{0,16000}\Z|.{3}(?:.{4}){0,4000}(?<![\x80-\xff])|.*)")
# What UTF-8 and other alphabets turn into under Windows-1252, and no Western language writes.
_GARBLED = "|".join(
    [
        "[ÂÃ][\xa0-\xbf‚ƒ„†‡ˆ‰Š‹ŒŽ˜šœžŸ]|â[€‚„]",
        "[À-ÿ][¡-ÿ]{3}|[¡-ÿ]{3}[À-ÿ]",
        "[a-zA-Z][¹¿‚ƒ‡ˆ‰¸ŽŸ][a-z]|[a-z]³[a-z]{2}|[a-z][ŽŸ]",
        "[øìùè][a-z]*[šžýí]|[šžý][a-z]*[øìùè]",  # Czech
        "[çü][a-z]*[ýþð]|[ýþð][a-z]*[çü]",  # Turkish
    ]
)
_UNREADABLE = "\uffff"  # a noncharacter, as files may hold the usual replacement character in their own right

codecs.register_error("purerec", lambda error: (_UNREADABLE, error.end))


def text_blocks(file: File) -> Iterator[str]:
    """A file's text, a few megabytes at a time, each line ending in "\\n". See `refusing_unreadable`."""
    encoding, decoder = "ascii", codecs.getincrementaldecoder("ascii")()
    newlines, is_last = io.IncrementalNewlineDecoder(None, translate=True), False
    with file.open() as stream:
        while not is_last:
            block = stream.read(_BLOCK) + stream.readline(MAX_LINE)
            is_last = len(block) < _BLOCK
            if encoding == "ascii" and not block.isascii():
                encoding = _encoding(block)
                decoder = codecs.getincrementaldecoder(encoding)("purerec")
            text = newlines.decode(decoder.decode(block, is_last), is_last)
            if encoding == "cp1252":
                text = pl.Series([text]).str.replace_all(_GARBLED, _UNREADABLE).item()
            yield text + "\n" if is_last and text and not text.endswith("\n") else text


def _encoding(block: bytes) -> str:
    sample = next(_SAMPLE.finditer(block))[0]
    fitting = from_bytes(
        sample, steps=1, chunk_size=16, threshold=float("inf"), cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    best = min((match.encoding for match in fitting), key=_ENCODINGS.index, default="utf_8")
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


def refusing_unreadable(raw: Raw, name: str) -> Raw:
    """Refuse text that could not be decoded, in the columns that are read and in no others."""

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        for batch in raw.batches(indices):
            for column in batch:
                if column.dtype == pl.String and len(rows := column.str.contains(_UNREADABLE, literal=True).arg_true()):
                    header = raw.headers[int(column.name)] if raw.has_header else int(column.name) + 1
                    raise InputError(
                        f"{name}: column {header!r} is not UTF-8: row {batch[LINE][rows[0]]}. Nor is the whole "
                        f"file UTF-16 or Windows-1252. {NOT_UTF8}"
                    )
            yield batch

    return replace(raw, batches=batches)
