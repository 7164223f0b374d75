"""Unicode and Windows-1252 need no option, and any other encoding can be named."""

import gzip
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from purerec.cli.app import app
from purerec.data import ITEM_NAMES, Roles, read_dataset, read_table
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


OTHERS = [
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
]


@pytest.mark.parametrize(("name", "encoding"), [*OTHERS, ("tea", "utf-16-le"), ("Café", "utf-16-be")])
def test_a_given_encoding_is_for_the_files_that_are_not_unicode(saved, name, encoding):
    events = saved(gzip.compress(f"user,item\nu,{name}\n".encode(encoding)))
    items = saved(f"item,name\n{name},{name}\n".encode("utf-8-sig" if "16" in encoding else "utf-8"), "items.csv")
    assert read_dataset(events, items, encoding=encoding).items.select("item_id", "name").rows() == [(name, name)]


@pytest.mark.parametrize(("name", "encoding"), OTHERS)
def test_another_code_page_is_refused_or_else_the_guess_is_told(saved, name, encoding):
    try:
        said = str(read_dataset(saved(f"user,item\nu,{name}\n".encode(encoding))).account)
    except InputError as refusal:
        said = str(refusal)
    assert "--encoding" in said


def wide_export(names, encoding):
    row = "2024-01-02 10:00:00,paid,fulfilled,12.50,1,Standard Shipping,manual,web,jan@example.com,p{},{}\r\n"
    header = "created,state,fulfilment,price,quantity,shipping,payment,source,email,item,name\r\n"
    return (header + "".join(row.format(*pair) for pair in enumerate(names * 20))).encode(encoding)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["Чай зелёный", "Кружка белая", "Свеча Lipton"], "cp1251"),
        (["Καφές φίλτρου", "Κούπα λευκή"], "cp1253"),
        (["Łóżko dziecięce", "Mąka pszenna", "Kubek biały", "Świeca zapachowa"], "cp1250"),
        (["녹차 티백", "머그컵 흰색"], "cp949"),
        (["绿茶袋泡茶", "白色马克杯"], "gbk"),
    ],
)
def test_a_wide_export_in_another_code_page_is_refused_and_not_garbled(saved, names, encoding):
    with pytest.raises(InputError, match=r"'name' is not UTF-8.*--encoding"):
        names_in(saved(wide_export(names, encoding)))


@pytest.mark.parametrize("names", [WESTERN, ["£"], ["€", "–"], ["£5", "£1.50", "€ 7"], ["Öl"], ["½", "®", "°"]])
def test_a_wide_export_in_windows_1252_is_read(saved, names):
    assert names_in(saved(wide_export(names, "cp1252"))) == names * 20


def test_the_commands_take_an_encoding(saved):
    arguments = ["inspect", str(saved("会员ID,商品编码\n1,茶\n".encode("gbk"))), "--encoding"]
    assert "user=会员ID" in CliRunner().invoke(app, [*arguments, "GBK"]).stdout
    assert "not known" in str(CliRunner().invoke(app, [*arguments, "chinois"]).exception)


def test_a_stray_byte_in_utf_8_is_refused_unless_its_column_is_unused(saved):
    content = table_text(["Café"] * 400).encode() + "q\tThé".encode("cp1252")
    with pytest.raises(InputError, match="'name' is not UTF-8: row 402"):
        names_in(saved(content))
    assert len(read_table(saved(content.replace(b"name", b"note")), Roles(ITEM_NAMES, ("item",)))) == 401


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
