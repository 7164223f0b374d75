"""A log in parts reads as the whole one, or is refused."""

import gzip
import io
import random
import tarfile
from datetime import datetime, timedelta

import polars as pl
import pytest

from purerec.data import net_events, read_dataset
from purerec.data.io import files
from purerec.runtime.errors import InputError
from tests.data.saving import workbook, written, zipped

_random = random.Random(0)
LOG = pl.DataFrame(
    [
        (100 + _random.randrange(9), f"p{_random.randrange(7)}", datetime(2024, 1, 1) + timedelta(days=day), n, 1.5 * n)
        for day in range(91)
        for n in (1, 2, 2)
    ],
    schema=["user_id", "item_id", "timestamp", "quantity", "price"],
    orient="row",
)
JAN, FEB, MAR = LOG[:93], LOG[93:180], LOG[180:]
MONTHS = {"jan.csv": JAN.write_csv(), "feb.csv": FEB.write_csv(), "mar.csv": MAR.write_csv()}
ITEMS = "item_id,name,category,price,cost\n" + "".join(f"p{n},Tea {n},Tea,1,1\n" for n in range(7))
STRAYS = {"README.md": "user,item\na,b", "_SUCCESS": "", ".jan.csv.crc": b"\0\1", "__MACOSX/._jan.csv": b"\0\5"}
STRAYS |= {"notes.txt": "Exported on Monday", "jan.csv.bak": FEB.write_csv(), "logo.png": b"\x89PNG", "~$jan.xlsx": "x"}
STRAYS |= {"items.csv": ITEMS, "users.csv": "user_id,age\n100,30", "export.json": '{\n "rows": 273\n}', "apr.csv": ""}


def events(source, **options):
    dataset = read_dataset(source, **options)
    return dataset.with_ids(dataset.events).select("user_id", "item_id", "time", "kind", "quantity", "revenue").rows()


WHOLE = events(LOG)


@pytest.fixture
def folder(tmp_path):
    def save(contents):
        for name, content in contents.items():
            (path := tmp_path / "log [1]" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "log [1]"

    return save


def tarred(members):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        for name, text in members.items():
            (member := tarfile.TarInfo(f"./{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()


def sheet(frame):
    return [frame.columns, *frame.rows()]


def parquet(frame):
    return written(frame.write_parquet)


def test_paths_a_pattern_and_a_folder_read_alike(folder):
    log = folder(MONTHS | STRAYS)
    paths = [log / name for name in MONTHS]
    for source in (paths, [*paths, str(paths[0])], log, str(log / "*.csv"), log.parent / "**" / "???.csv"):
        assert events(source) == WHOLE
    noted = read_dataset(log).account.tables["events"].noted
    assert noted["parts"] == 3
    assert sum(count for note, count in noted.items() if "left out" in note) == 8


LAYOUTS = {
    "zip": {"all.zip": zipped({f"2024/{name}": text for name, text in (MONTHS | STRAYS).items()})},
    "tar": {"all.tar.gz": tarred(MONTHS)},
    "zips in a zip": {"a.zip": zipped({f"{name}.zip": zipped({name: text}) for name, text in MONTHS.items()})},
    "sheets": {"a.xlsx": workbook(Notes=[["Read me"]], Jan=sheet(JAN), Rest=[["Orders"], *sheet(LOG[93:])])},
    "untitled sheets": {
        "a.xlsx": workbook(Sheet1=sheet(JAN), Sheet2=LOG[93:].rows(), Sheet3=[list("abcde"), list("vwxyz")])
    },
    "a manifest": MONTHS | {"m/manifest.json": '{\n"shape": [1, {"b": 2}]}', "_old.csv": MAR[1:].write_csv()},
    "a lesser sheet": {"a.xlsx": workbook(Sales=sheet(LOG), Returns=sheet(JAN.drop("price")))},
    "order and spelling": MONTHS | {"feb.csv": FEB[:, ::-1].rename({"user_id": "User ID"}).write_csv(separator=";")},
    "a new column": MONTHS | {"mar.csv": MAR.with_columns(shop=pl.lit("x")).write_csv()},
    "ids as floats in one": MONTHS | {"feb.csv": FEB.cast({"user_id": float}).write_csv()},
    "encodings": MONTHS | {"feb.csv": MONTHS["feb.csv"].encode("utf-16")},
    "formats": {"1.parquet": parquet(JAN), "2.csv.gz": gzip.compress(FEB.write_csv().encode()), "3": MAR.write_json()},
    "types": {
        "0.parquet": parquet(JAN.cast({"user_id": pl.Int16, "timestamp": pl.Date, "item_id": pl.Categorical})),
        "1.parquet": parquet(FEB.cast({"user_id": float, "price": pl.Decimal(9, 2), "quantity": pl.UInt8})),
        "2.parquet": parquet(MAR.cast({"user_id": str, "timestamp": pl.Datetime("ns", "UTC")})),
        "3.parquet": parquet(MAR.clear().cast({"user_id": pl.Null})),
    },
    "cut by split": {"xaa": JAN.write_csv(), "xab": LOG[93:].write_csv(include_header=False)},
    "partitions": {
        f"year=2024/item_id={item}/part.csv": rows.drop("item_id").write_csv()
        for (item,), rows in LOG.group_by("item_id")
    },
    "overlapping periods": {"a.csv": LOG[:150].write_csv(), "b.csv": LOG[100:200].write_csv(), "c": parquet(LOG[140:])},
    "a copy": MONTHS | {"jan (1).csv": MONTHS["jan.csv"]},
    "the whole beside its parts": MONTHS | {"all.parquet": parquet(LOG), "q1.csv": LOG.reverse().write_csv()},
    "dealt at random": {f"{n}.csv": LOG.gather_every(2, n).write_csv() for n in range(2)},
    "pages": {"1.json": f'{{"orders": {LOG.write_json()}}}', "2.json": '{"orders": []}', "3.json": "[]"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parts_read_as_the_whole(folder, layout):
    assert events(folder(LAYOUTS[layout])) == WHOLE


def test_the_export_that_ends_later_has_the_last_word(folder):
    old = "order,user,item,date,status\n1,a,x,2024-01-01,paid\n2,b,y,2024-01-02,paid\n"
    new = "order,user,item,date,status\n2,b,y,2024-01-02,cancelled\n3,c,z,2024-02-03,paid\n"
    dataset = read_dataset(folder({"jan.csv": old, "feb.csv": new}))
    assert dataset.with_ids(net_events(dataset.events))["item_id"].to_list() == ["x", "z"]


def test_a_repeat_is_no_overlap_where_the_parts_differ_otherwise(folder):
    rows = ["user,item,date", "a,x,2024-01-01", "b,x,2024-01-02", "c,y,2024-01-03"]
    log = folder({"1.csv": "\n".join(rows), "2.csv": "\n".join([*rows[:2], "d,y,2024-01-02", "e,y,2024-01-03"])})
    assert read_dataset(log).account.events == 6


def test_parts_without_headers_line_up_by_place(folder):
    parts = {f"part-{n}": frame.write_csv(include_header=False) for n, frame in enumerate((JAN, FEB, MAR))}
    columns = {"user": 1, "item": 2, "time": 3, "quantity": 4, "price": 5}
    assert events(folder(parts | {"items.csv": ITEMS}), columns=columns) == WHOLE


def test_one_folder_gives_each_table(folder):
    log = folder(MONTHS | {"items.csv": ITEMS})
    assert read_dataset(log, items=log).items["category"].to_list() == ["Tea"] * 7


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"feb.csv": MONTHS["feb.csv"] + "1,p1,2024-02-02,many,1"}, r"row 89 of .+feb.csv \('many'\)"),
        ({"feb.csv": gzip.compress(MONTHS["feb.csv"].encode())[:-9]}, "feb.csv cannot be read"),
        ({"feb.csv": FEB.rename({"user_id": "who"}).write_csv()}, "only one has a column for the user"),
        ({"older.csv": FEB.rename({"user_id": "who"}).write_csv()}, "only one has a column for the user"),
        ({"older.csv": FEB.write_csv(include_header=False)}, "older.csv and .* cannot be read as one"),
        ({"feb.csv": FEB.drop("timestamp").write_csv()}, "only one has a column for the time"),
        ({"feb.csv": FEB.rename({"user_id": "email"}).write_csv()}, "the user is '.*' in one and"),
        ({"feb.csv": FEB.rename({"price": "price (€)"}).write_csv()}, "the price is '.*' in one and"),
        ({"web.csv": FEB.with_columns(event=pl.lit("view")).write_csv()}, "only one has a column for the event"),
        ({"feb.csv": MONTHS["feb.csv"].replace("\n1", "\n01"), "0": parquet(JAN)}, "zeros"),
        ({"views/feb.csv": FEB.write_csv()}, "different kinds of event"),
    ],
)
def test_no_part_is_lost_or_misread_silently(folder, changed, words):
    with pytest.raises(InputError, match=words):
        read_dataset(folder(MONTHS | changed))


def test_a_file_that_was_named_is_never_a_stray(folder):
    log = folder(MONTHS | {"items.csv": ITEMS})
    with pytest.raises(InputError, match=r"items\.csv and"):
        read_dataset([log / "jan.csv", log / "items.csv"])


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_a_table_format_is_never_read_as_plain_parquet(folder, saved, marker, kind):
    contents = {f"t/{marker}": "{}", "t/data/0.parquet": parquet(JAN), "t/data/1.parquet": parquet(JAN[1:])}
    log = folder(contents)
    data = log / "t" / "data"
    for source in (log, log / "t", data, data / "*.parquet", list(data.iterdir()), saved(zipped(contents))):
        with pytest.raises(InputError, match=kind):
            read_dataset(source)


ROWS = b"user,item\n" + b"1,1\n" * 500_000


@pytest.mark.parametrize(
    "bomb",
    [
        gzip.compress(ROWS),
        zipped({"a.csv": ROWS}),
        zipped({"[Content_Types].xml": "", "xl/worksheets/sheet1.xml": ROWS}),
        gzip.compress(zipped({f"{n}.gz": gzip.compress(ROWS[:400_000]) for n in range(5)})),
    ],
    ids=["gzip", "zip", "xlsx", "nested"],
)
def test_a_bomb_is_refused(saved, monkeypatch, bomb):
    monkeypatch.setattr(files, "_MIN_ROOM", 1_000_000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_dataset(saved(bomb))


def test_a_typed_part_may_have_a_column_that_the_text_lacks(saved):
    parts = [saved(JAN.drop("price").write_csv(), "jan.csv"), saved(written(FEB.write_parquet), "feb.parquet")]
    assert read_dataset(parts).events["revenue"].sum() == (FEB["price"] * FEB["quantity"]).sum()
