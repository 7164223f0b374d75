"""The CPU time and peak memory that refusing a file past a limit takes, beside those of reading a tiny file.

Each file is read in a process of its own, which is stopped at 3 GB or 10 CPU seconds. It needs Linux.
"""

import argparse
import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import xlsxwriter

MAX_BYTES, MAX_SECONDS = 3e9, 10
HEADER, ROWS = b"user,item\n", b"1,1\n" * 2_500_000
READ = """
import re, sys, time
from purerec import InputError, read_dataset
started = time.process_time()
try:
    said = f"read {read_dataset(sys.argv[1]).account.events} events"
except InputError as error:
    said = str(error).replace(sys.argv[1], "it")
print(time.process_time() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], said)
"""


def packed(compress: Callable[[bytes], bytes], start: bytes = HEADER, block: bytes = ROWS) -> bytes:
    """It unpacks to 2 GB. These formats let streams follow each other."""
    return compress(start) + compress(block) * (2 * 10**9 // len(block))


def zipped(members: dict[str, Iterable[bytes]], method: int = zipfile.ZIP_DEFLATED, declared: int = 0) -> bytes:
    """`declared` is a false size for the last member."""
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, blocks in members.items():
            with archive.open(name, "w") as member:
                member.writelines(blocks)
        archive.filelist[-1].file_size = declared or archive.filelist[-1].file_size
    return content.getvalue()


def workbook(stray_cell: str = "C1", rows: int = 0, declared: int = 0) -> bytes:
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        (sheet := book.add_worksheet()).write_row("A1", ["user", "item"])
        sheet.write(stray_cell, "note")
    with zipfile.ZipFile(content) as archive:
        members = {name: [archive.read(name)] for name in archive.namelist()}
    start, end, rest = members.pop(name := "xl/worksheets/sheet1.xml")[0].partition(b"</sheetData>")
    block = b"<row><c><v>1</v></c><c><v>1</v></c></row>" * 100_000
    return zipped(members | {name: [start, *[block] * (rows // 100_000), end, rest]}, declared=declared)


def parquet(rows: int) -> bytes:
    frame = pl.LazyFrame({"user": [1] * 10**6, "item": [1] * 10**6})
    pl.concat([frame] * (rows // 10**6)).sink_parquet(content := io.BytesIO(), row_group_size=10**6)
    return content.getvalue()


def record(keys: Iterable[int]) -> bytes:
    return json.dumps({"user": "u", "item": "p"} | {f"k{key}": 1 for key in keys}).encode()


def feed(products: int, fields: int) -> bytes:
    item = "".join(f"<f{number}>1</f{number}>" for number in range(fields))
    return f"<rss><channel>{f'<item>{item}</item>' * products}</channel></rss>".encode()


def entities() -> bytes:
    declared = "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 10}">' for level in range(1, 10))
    return f'<!DOCTYPE rss [<!ENTITY e0 "x">{declared}]><rss><item><id>&e9;</id></item></rss>'.encode()


FILES: dict[str, Callable[[], bytes]] = {
    "a tiny CSV file": lambda: HEADER + b"1,1\n",
    "gzip": lambda: packed(gzip.compress),
    "gzip with a true start": lambda: packed(gzip.compress, HEADER + b"".join(b"%d,1\n" % n for n in range(200_000))),
    "gzip in gzip": lambda: gzip.compress(packed(gzip.compress)),
    "gzip of JSON": lambda: packed(gzip.compress, b"[\n", (record([]) + b",\n") * 100_000),
    "gzip of a feed": lambda: packed(gzip.compress, b"<rss>", b"<item><id>1</id></item>" * 100_000),
    "bzip2": lambda: packed(bz2.compress),
    "xz": lambda: packed(lzma.compress),
    "zstd": lambda: b"\x28\xb5\x2f\xfd\x00\x58" + b"\x02\x00\x10x" * 20_000,
    "zip": lambda: zipped({"a.csv": [HEADER, *[ROWS] * 20]}),
    "zip with a false size": lambda: zipped({"a.csv": [HEADER, *[ROWS] * 20]}, declared=1000),
    "zip of bzip2, false size": lambda: zipped({"a.csv": [HEADER, *[b"\n" * 10**7] * 80]}, zipfile.ZIP_BZIP2, 1000),
    "xlsx": lambda: workbook(rows=5_000_000),
    "xlsx with a false size": lambda: workbook(rows=10_000_000, declared=1000),
    "xlsx with a far cell": lambda: workbook("CZ1000000"),
    "Parquet": lambda: parquet(rows=200_000_000),
    "JSON line, 10,000 keys": lambda: record(range(10_000)) + b"\n",
    "JSON lines, 10,000 keys": lambda: b"\n".join([record(range(10_000)), *[record([])] * 10_000]),
    "JSON lines, new keys": lambda: b"\n".join(record([key]) for key in range(10_000)),
    "JSON document, new keys": lambda: b"[\n" + b",\n".join(record([key]) for key in range(10_000)) + b"]",
    "CSV, 100,000 columns": lambda: b"user,item," + b",".join(b"c%d" % n for n in range(100_000)) + b"\n1,1\n",
    "CSV, 10,000 by 200": lambda: (b",".join(b"c%d" % n for n in range(10_000)) + b"\n") * 200,
    "CSV, a line of 100 MB": lambda: HEADER + b"x" * 10**8,
    "feed, 10,000 fields": lambda: feed(products=400, fields=10_000),
    "feed of entities": entities,
    "XML that is no feed": lambda: b'<?xml version="1.0"?><a>' + b"<b>1</b>" * 5_000_000 + b"</a>",
}


def measure(python: str, path: Path) -> tuple[float, float, str]:
    """CPU seconds, peak MB, and what came of it."""
    with psutil.Popen([python, "-c", READ, path], stdout=subprocess.PIPE, text=True) as reader:
        with suppress(psutil.NoSuchProcess):
            while reader.poll() is None:
                seconds, resident = sum(reader.cpu_times()[:2]), reader.memory_info().rss
                if resident > MAX_BYTES or seconds > MAX_SECONDS:
                    reader.kill()
                    return seconds, resident / 1e6, "stopped"
                time.sleep(0.05)
        seconds, kilobytes, said = (reader.stdout.read() or "nan nan crashed").split(maxsplit=2)
    return float(seconds), float(kilobytes) / 1e3, said.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the files whose names hold this")
    parser.add_argument("--python", nargs="+", default=[sys.executable], help="one for each release to compare")
    options, tiny = parser.parse_args(), dict[str, float]()
    print(f"{'':26}{'file MB':>8}{'CPU s':>7}{'peak MB':>9}{'/ tiny':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in FILES.items():
            if options.only in name or not tiny:
                size = (path := Path(folder, "events")).write_bytes(make())
                for python in options.python:
                    seconds, peak, said = measure(python, path)
                    figures = f"{size / 1e6:8.2f}{seconds:7.2f}{peak:9.0f}{peak / tiny.setdefault(python, peak):8.1f}"
                    print(f"{name:26}{figures}  {said:.70}", flush=True)


if __name__ == "__main__":
    main()
