"""Reading each line of the log's files once, as they grow."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from purerec.data.logs import ASSIGNMENT_FILES, FEEDBACK_FILES

_BLOCK_BYTES = 4 * 2**20


class Block(NamedTuple):
    """Whole lines of one file."""

    is_feedback: bool
    text: bytes


class Tail:
    """Files are known by their names, which no two share. So one that is moved to a subfolder does not count twice."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[str, int] = {}
        self._unread: list[tuple[Path, int]] = []
        self.files = self.bytes_read = self.bytes_unread = 0

    def look(self) -> None:
        """Find what has been added."""
        sizes = {}
        for pattern in (ASSIGNMENT_FILES, FEEDBACK_FILES):
            for path in self._folder.rglob(pattern):
                with suppress(OSError):
                    sizes[path.name] = path, path.stat().st_size
        unread = [(path, size) for path, size in sizes.values() if size > self._read.get(path.name, 0)]
        self._unread = sorted(unread, key=lambda file: file[0].name.partition("-")[2])
        self.files = len(sizes)
        self.bytes_unread = sum(size - self._read.get(path.name, 0) for path, size in unread)

    def next_block(self) -> Block | None:
        """Of the latest hours first, as those are what the pages show."""
        while self._unread:
            path, size = self._unread[-1]
            start, text = self._read.get(path.name, 0), b""
            with suppress(OSError), path.open("rb") as file:
                file.seek(start)
                text = file.read(min(_BLOCK_BYTES, size - start)) + file.readline()
            text = text[: text.rfind(b"\n") + 1]
            self._read[path.name], self.bytes_read = start + len(text), self.bytes_read + len(text)
            self.bytes_unread -= min(len(text), size - start) or size - start
            if not text or start + len(text) >= size:
                self._unread.pop()
            if text:
                return Block(path.match(FEEDBACK_FILES), text)
        return None


def parse(text: bytes, schema: pl.Schema) -> tuple[pl.DataFrame, int]:
    """The records, and the number of lines that are none. An erased line is blank, and is neither."""
    if not text or text.isspace():
        return schema.to_frame(), 0
    with suppress(pl.exceptions.PolarsError):
        records = pl.read_ndjson(text, schema=schema)
        whole = records.drop_nulls(["slate_id", "time"])
        return whole, len(records) - len(whole)
    middle = text.rfind(b"\n", 0, len(text) // 2) + 1 or text.find(b"\n") + 1
    if middle == len(text):
        return schema.to_frame(), 1
    (first, before), (second, after) = parse(text[:middle], schema), parse(text[middle:], schema)
    return pl.concat([first, second]), before + after
