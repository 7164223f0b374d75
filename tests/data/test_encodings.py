"""Text comes out as it was written, or is refused."""

import os
import subprocess
import sys

import pytest

from purerec.data import ITEM_NAMES, Roles, read_table
from purerec.runtime.errors import InputError

WESTERN = [
    "GIFT VOUCHER £20",
    "Crème brûlée 4 € – “créée” l’été…",
    "Süßwaren Größe",
    "Ñandú ¿qué? ¡sí!",
    "Pão de açúcar MAÇÃ",
    "pääsiäinen hääyö",
    "Þórður þýðing",
    "½ × ¾ 20° ±5 µm m² cm³ ™ © ®",
    "Œuf cœur Smørrebrød",
]
ANY = [*WESTERN, "緑茶", "Чай", "😀🎉", "a\u200bb", "lost \ufffd before", "SÃ£o"]


def table_text(names, plain_rows=0):
    return "item\tname\r\n" + "".join(f"p{n}\t{name}\r\n" for n, name in enumerate(["tea"] * plain_rows + names))


def names_in(path):
    return read_table(path, Roles(ITEM_NAMES, ("item",))).cells["name"].to_list()


@pytest.mark.parametrize("name", ANY)
def test_one_name_is_enough_to_tell_the_encoding(saved, name):
    for encoding in ["utf-8", "utf-16", *["cp1252"] * (name in WESTERN)]:
        assert names_in(saved(table_text([name] * 3).encode(encoding))) == [name] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("block", [17_001, 10**6])
def test_the_first_accent_may_come_late_and_blocks_may_end_anywhere(saved, monkeypatch, encoding, block):
    monkeypatch.setattr("purerec.data.io.text._BLOCK", block)
    names = (WESTERN if encoding == "cp1252" else ANY) * 100
    content = (("\ufeff" if encoding == "utf-16-be" else "") + table_text(names, 3000)).encode(encoding)
    assert names_in(saved(content)) == ["tea"] * 3000 + names


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Чай зелёный", "cp1251"),
        ("Καφές", "cp1253"),
        ("Mąka", "cp1250"),
        ("Příze", "cp1250"),
        ("Düğme", "cp1254"),
        ("コーヒー", "shift_jis"),
        ("咖啡", "gbk"),
        ("녹차", "euc_kr"),
        ("Müsli", "mac_roman"),
        ("Müsli", "cp850"),
    ],
)
def test_another_code_page_is_refused_unless_its_column_is_unused(saved, name, encoding):
    with pytest.raises(InputError, match="'name' is not UTF-8: row 3"):
        names_in(saved(table_text([name], 1).encode(encoding)))
    assert names_in(saved(f"item,name,note\np1,tea,{name}".encode(encoding))) == ["tea"]


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
@pytest.mark.parametrize("between", [0, 3000])
def test_a_file_that_changes_its_encoding_is_refused(saved, encodings, between):
    content = table_text(["Café"]).encode(encodings[0]) + b"p\ttea\n" * between + "q\tThé".encode(encodings[1])
    with pytest.raises(InputError, match="not UTF-8"):
        names_in(saved(content))


def test_a_legacy_console_gets_escapes(saved):
    command = [
        sys.executable,
        "-c",
        "from purerec.cli.app import main; main()",
        "inspect",
        saved("user,item,茶\n1,2,3"),
    ]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp437"}, check=True)
    assert rb"\u8336" in done.stdout
