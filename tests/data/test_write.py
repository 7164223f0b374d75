"""Tables that we write."""

import csv
import fcntl
import os
import stat
import subprocess
import sys

import polars as pl
import pytest

from purerec.data import read_events, write_table
from purerec.runtime.errors import InputError

RISKY = ["=1+1", "+49 30", "-x", "@SUM(A1)", "'=quoted", "''-", '="007"', '=HYPERLINK("a,b")']
ORDINARY = ["007", "a-b", "-5", "O'Neil", "'tis", "NA", "é", "a;b"]
FRAME = pl.DataFrame({"user_id": "u", "item_id": RISKY + ORDINARY, "score": -0.5})


@pytest.mark.parametrize("extension", ["csv", "TSV", "csv.gz", "jsonl", "parquet"])
def test_our_reader_gives_the_ids_back(tmp_path, extension):
    path = tmp_path / f"slates [1].{extension}"
    write_table(iter([FRAME.clear(), FRAME[:3], FRAME[3:]]), path)
    assert read_events(path)["item_id"].to_list() == sorted(RISKY + ORDINARY)
    assert list(tmp_path.iterdir()) == [path]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_table(FRAME.rename({"score": "=score"}), tmp_path / "slates.csv")
    header, *rows = csv.reader((tmp_path / "slates.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["user_id", "item_id", "'=score"]
    assert [row[1] for row in rows] == ["'" + text for text in RISKY] + ORDINARY
    assert {row[2] for row in rows} == {"-0.5"}


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_a_failure_leaves_the_old_file(tmp_path, extension):
    def frames():
        yield FRAME
        raise KeyboardInterrupt

    path = tmp_path / f"slates.{extension}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("platform", "expected"), [("linux", ["file", "folder"]), ("win32", ["file"])])
def test_the_file_is_synced_and_then_its_new_name(tmp_path, monkeypatch, platform, expected):
    path, synced = tmp_path / "slates.csv", []

    def fsync(descriptor):
        is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        assert path.exists() == is_folder
        assert is_folder or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        synced.append("folder" if is_folder else "file")

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(sys, "platform", platform)
    write_table(FRAME, path)
    assert synced == expected


@pytest.mark.parametrize("name", ["slates.xlsx", "slates", "missing/slates.csv", "folder.csv"])
def test_a_bad_destination_is_refused_before_any_work(tmp_path, name):
    (tmp_path / "folder.csv").mkdir()
    frames = iter([FRAME])
    with pytest.raises(InputError):
        write_table(frames, tmp_path / name)
    assert next(frames) is FRAME


def test_importing_the_package_stays_light():
    code = "import sys, purerec.data; print(*{'pandas', 'scipy', 'numba', 'fastexcel', 'pyarrow'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
