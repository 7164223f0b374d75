"""A file past a limit is refused before its parser sees it, and an honest one is unpacked only once."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import polars as pl
import pytest
import xlsxwriter

from purerec.data import read_dataset
from purerec.data.io import archives, files, frames
from purerec.runtime.errors import InputError
from tests.data.saving import workbook, written

HEADER, ROWS = b"user,item\n", b"1,1\n" * 500_000
HONEST = b"".join(b"%d,%d\n" % (number, number % 97) for number in range(20_000))


@pytest.fixture
def no_parsing(monkeypatch):
    monkeypatch.setattr(files, "_MIN_ROOM", 1_000_000)
    for parser in ("polars.scan_csv", "polars.read_ndjson", "polars.read_json", "fastexcel.read_excel"):
        monkeypatch.setattr(parser, lambda *_, **__: pytest.fail("it was parsed"))


def with_false_size(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
        archive.filelist[-1].file_size = 1000
    return content.getvalue()


def record(keys):
    return json.dumps({"user": "u", "item": "p"} | {f"k{key}": 1 for key in keys})


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress], ids=["gzip", "bzip2", "xz"])
def test_a_bomb_is_refused_unparsed(saved, no_parsing, compress):
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_dataset(saved(compress(HEADER) + compress(ROWS[:200_000]) * 500))


def test_a_large_file_buys_a_bomb_no_room(saved, no_parsing):
    content = gzip.compress(HEADER) + gzip.compress(ROWS) * 5 + gzip.compress(HONEST) * 10
    assert 5 * len(ROWS) < files.MAX_GROWTH * len(content) / 2
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_dataset(saved(content))


def test_a_true_start_hides_a_bomb_for_at_most_two_blocks(saved, monkeypatch):
    parsed, parse = [], pl.scan_csv
    monkeypatch.setattr(pl, "scan_csv", lambda text, **named: parsed.append(len(text)) or parse(text, **named))
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_dataset(saved(gzip.compress(HEADER + HONEST) + gzip.compress(ROWS) * 100))
    assert len(parsed) <= 2


def test_parquet_is_refused_by_its_number_of_rows(saved, no_parsing):
    same = pl.select(user=pl.repeat(1, 1_000_000), item=1)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_dataset(saved(written(lambda file: same.write_parquet(file, row_group_size=len(same)))))
    varied = same.head(300_000).with_columns(user=pl.int_range(pl.len()) // 10)
    assert read_dataset(saved(written(varied.write_parquet))).account.events == len(varied)


def test_only_a_file_that_grows_unusually_is_unpacked_twice(saved, monkeypatch):
    checked, check = [], archives._check_unpacked_size
    monkeypatch.setattr(archives, "_check_unpacked_size", lambda *given: checked.append(check(*given)))
    assert read_dataset(saved(gzip.compress(HEADER + HONEST))).account.events == 20_000 and not checked
    repeated = b"1,%s\n" % (b"p" * 200) * 20_000
    assert read_dataset(saved(gzip.compress(HEADER + repeated))).account.events == 20_000 and len(checked) == 1


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zips_of_other_methods_are_read_unless_their_size_is_false(saved, method):
    with zipfile.ZipFile(path := saved(""), "w", method) as archive:
        archive.writestr("a.csv", HEADER + HONEST)
    assert read_dataset(path).account.events == 20_000
    with pytest.raises(InputError, match="larger than it says"):
        read_dataset(saved(with_false_size({"a.csv": HEADER + HONEST}, method)))


def test_a_workbook_with_a_false_size_or_a_far_cell_is_refused_unparsed(saved, no_parsing):
    with pytest.raises(InputError, match="larger than it says"):
        read_dataset(saved(with_false_size({"[Content_Types].xml": "", "xl/worksheets/sheet1.xml": ROWS})))
    with xlsxwriter.Workbook(path := saved("", "far.xlsx")) as book:
        (sheet := book.add_worksheet()).write("AB1", "note")
        sheet.write("C900000", "note")
    with pytest.raises(InputError, match="column AB and row 900,000"):
        read_dataset(path)


def test_a_far_cell_that_has_only_a_format_does_no_harm(saved):
    with xlsxwriter.Workbook(path := saved("", "far.xlsx")) as book:
        (sheet := book.add_worksheet()).write_column("A1", ["user", "u"])
        sheet.write_column("B1", ["item", "p"])
        sheet.write_blank("XFD1048576", None, book.add_format({"bold": True}))
    assert (
        read_dataset(path).account.events
        == read_dataset(saved(workbook(a=[["user", "item"], ["u", "p"]]))).account.events
    )


@pytest.mark.parametrize(
    "text",
    [
        record(range(6000)),
        "\n".join(record([key]) for key in range(6000)),
        "[\n" + ",\n".join(record([key]) for key in range(6000)) + "]",
        # The broken end shows that the parser stopped before it.
        "<rss><item>" + "".join(f"<f{key}>1</f{key}>" for key in range(6000)) + "</item>" + " " * 2_000_000 + "<<",
    ],
    ids=["line", "lines", "document", "feed"],
)
def test_too_many_keys_are_refused_unparsed(saved, no_parsing, text):
    with pytest.raises(InputError, match="limit of 5,000 columns"):
        read_dataset(saved(text))


def test_texts_that_look_like_keys_are_not_counted(saved):
    lines = (json.dumps({"user": f"u{n}", "item": f":{n}", "note": json.dumps({f"k{n}": n})}) for n in range(6000))
    assert read_dataset(saved("\n".join(lines))).account.events == 6000


def test_lines_with_many_keys_between_them_are_parsed_a_few_at_a_time(saved, monkeypatch):
    cells, parse = [], pl.read_ndjson
    monkeypatch.setattr(frames, "_MAX_CELLS_PARSED", 100)
    monkeypatch.setattr(pl, "read_ndjson", lambda *given, **named: cells.append(parse(*given, **named)) or cells[-1])
    assert read_dataset(saved("\n".join(record([line % 8]) for line in range(50)))).account.events == 50
    assert max(part.width * part.height for part in cells) == 100


def test_other_xml_is_refused_by_its_first_tag(saved):
    with pytest.raises(InputError, match="no RSS or Atom feed"):
        read_dataset(saved('<?xml version="1.0"?><orders>' + " " * 2_000_000 + "<<"))
