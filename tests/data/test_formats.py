"""However a log is saved, it reads as the clean one."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from purerec.data import ITEM_NAMES, Roles, read_dataset, read_events, read_table
from purerec.data.io.text import MAX_LINE
from purerec.runtime.errors import InputError
from tests.data.saving import workbook, written, zipped

HEADER = "user_id,item_id,timestamp,quantity,price"
ROWS = ["1,007,2024-01-13 10:00:00,2,1.5", "1,7,2024-01-14 11:00:00,1,1200.25", "20,007,2024-02-01 00:00:00,3,1.5"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
EVENTS = [
    ("1", "007", datetime(2024, 1, 13, 10, tzinfo=UTC), 3, 2.0, 3.0),
    ("1", "7", datetime(2024, 1, 14, 11, tzinfo=UTC), 3, 1.0, 1200.25),
    ("20", "007", datetime(2024, 2, 1, tzinfo=UTC), 3, 3.0, 4.5),
]
TYPED = pl.read_csv(CLEAN.encode(), schema_overrides={"item_id": pl.String}, try_parse_dates=True)
NUMBERED = {"user": 1, "item": 2, "time": 3, "quantity": 4, "price": 5}
INDIAN = TYPED.to_pandas().assign(timestamp=lambda log: log.timestamp.dt.tz_localize("UTC").dt.tz_convert("+05:30"))
WIDE = pa.array([Decimal("1.5")] * 3, pa.decimal256(76, 38))
ITEMS = Roles(ITEM_NAMES, ("item",))

SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "double colons": CLEAN.replace(",", "::"),
    "decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5 €").replace("1200.25", "1.200,25 €"),
    "dollars": CLEAN.replace("1.5", "$1.50").replace("1200.25", '"$1,200.25"'),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "spaces before quotes": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.splitlines()),
    "padded": CLEAN.replace(",", " , "),
    "title": "Orders, by user and item\n\nDate,2024-03-01\n" + CLEAN,
    "comments": "# ------\n# Export\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "closing separators below the header": HEADER + "\n" + ",\n".join(ROWS),
    "total": CLEAN + "Total,,,6,1203.25\n",
    "joined files": "\n".join([HEADER, ROWS[0], "\ufeff" + HEADER, *ROWS[1:]]),
    "other headers": CLEAN.replace(HEADER, "Customer ID,StockCode,InvoiceDate,QTY,Unit Price (£)"),
    "recbole": CLEAN.replace(HEADER, "user_id:token,item_id:token,timestamp:float,quantity:float,price:float"),
    "date and time apart": CLEAN.replace("timestamp", "Date,Time").replace(" ", ","),
    "protected zeros": CLEAN.replace("007", '="007"'),
    "other bytes in an unused column": CLEAN.replace("\n", ",Köln\n").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "small bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"a/log.csv": CLEAN, "__MACOSX/a/._log.csv": "x", "README.txt": "x"}),
    "parquet": written(TYPED.write_parquet),
    "zipped parquet": zipped({"log.parquet": written(TYPED.write_parquet)}),
    "arrow": written(TYPED.write_ipc),
    "arrow stream": written(TYPED.write_ipc_stream),
    "avro": written(TYPED.write_avro),
    "parquet with an offset for a zone": INDIAN.to_parquet(),
    "arrow with an offset for a zone": written(INDIAN.to_feather),
    "an unused decimal256": written(lambda file: pq.write_table(TYPED.to_arrow().append_column("x", WIDE), file)),
    "json in utf-16": TYPED.write_json().encode("utf-16"),
    "wrapped json": json.dumps({"date": "2025-01-01", "data": {"any": json.loads(TYPED.write_json())}}, indent=1),
    "edges and nodes": json.dumps({"edges": [{"node": row} for row in json.loads(TYPED.write_json())]}),
    "json lines": "\ufeff" + TYPED.write_ndjson().replace("\n", "\r\n\r\n"),
    "gzipped json lines": gzip.compress(TYPED.write_ndjson().encode()),
    "json": TYPED.write_json(),
    "xlsx": workbook(
        Notes=[["Read me"]], Log=[["Orders"], [], TYPED.columns, *TYPED.rows(), [], ["Total", None, None, 6]]
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(saved, form):
    assert read_events(saved(SAVED[form], "log [1].dat")).rows() == EVENTS


@pytest.mark.parametrize("above", ["", "Orders\n\n", "kunde,ware,zeit,menge,preis\n", "0,1,2,3,4\n"])
def test_columns_by_number_keep_the_first_record(saved, above):
    assert read_events(saved(above + "\n".join(ROWS)), columns=NUMBERED).rows() == EVENTS


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_a_value_that_is_a_usual_header_does_not_make_one(saved, separator):
    rows = "u1,p1,click\nu2,product,purchase\nuser,p2,click\nu3,p3,view".replace(",", separator)
    assert len(read_events(saved(rows), columns={"user": 1, "item": 2, "event": 3})) == 4


@pytest.mark.parametrize(
    "frame",
    [
        TYPED,
        TYPED.lazy(),
        TYPED.reverse(),
        TYPED.with_columns(pl.col("user_id").cast(float), pl.col("item_id").cast(pl.Categorical)),
        TYPED.with_columns(pl.col("price").cast(pl.Decimal(10, 2)), pl.col("timestamp").dt.epoch("ns")),
        TYPED.to_arrow(),
        TYPED.to_arrow().append_column("x", WIDE),
        pa.table(INDIAN),
        TYPED.to_pandas(),
        TYPED.to_pandas(use_pyarrow_extension_array=True),
        TYPED.to_pandas().convert_dtypes().astype({"item_id": "category"}).set_index("user_id"),
        TYPED.to_pandas().assign(user_id=[1, "1", 20.0], junk=[object(), {}, None]),
        TYPED.to_pandas().assign(timestamp=lambda log: log.timestamp.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        TYPED.to_dicts(),
    ],
    ids=lambda frame: type(frame).__name__,
)
def test_frames_read_alike(frame):
    assert read_events(frame).rows() == EVENTS


def test_missing_values_in_pandas_are_blank():
    log = pd.DataFrame({"user": [1.0, float("nan"), 2.0, 2.0], "item": ["a", "b", None, "c"]})
    log["time"] = pd.to_datetime(["2024-01-01", "2024-01-01", "2024-01-01", None])
    assert read_dataset(log).account.tables["events"].skipped == {"no user (guests)": 1, "no item": 1, "no time": 1}


def test_a_parquet_folder_reads_with_its_partitions(tmp_path):
    TYPED.write_parquet(tmp_path / "log", partition_by="item_id")
    (tmp_path / "log" / "_SUCCESS").touch()
    for part in (tmp_path / "log").rglob("*.parquet"):
        pl.read_parquet(part, hive_partitioning=False).drop("item_id").write_parquet(part)
    assert read_events(tmp_path / "log").rows() == EVENTS


def test_json_values_stay_text_and_late_keys_are_found(saved):
    records = [{"user": 7, "item": "007"}] * 300 + [{"user": "07", "item": 7, "price": 2.5}]
    events = read_events(saved("\n".join(map(json.dumps, records))))
    assert events.row(0) == ("07", "7", 3, 2.5)
    assert events.row(1) == ("7", "007", 3, None)


def test_nested_ga4_items_become_rows(saved):
    shared = {"event_date": "20240113", "event_timestamp": "1705140000000000", "user_pseudo_id": "1.20"}
    bought = [{"item_id": "a", "price": 2.0, "quantity": 3}, {"item_id": "b", "price": 5, "quantity": 1}]
    records = [
        shared | {"event_name": "session_start", "items": []},
        shared | {"event_name": "purchase", "items": bought},
    ]
    dataset = read_dataset(saved("\n".join(map(json.dumps, records))))
    assert dataset.with_ids(dataset.events).select("user_id", "item_id", "revenue").rows() == [
        ("1.20", "a", 6.0),
        ("1.20", "b", 5.0),
    ]
    assert dataset.account.rows_skipped == 1


LINES = [{"sku": "a", "price": 2.0, "quantity": 3}, {"sku": "b", "price": 5, "quantity": 1}]
NESTED = {
    "any name": [{"user": "u", "basket": LINES, "params": [{"key": "k", "value": 1}]}],
    "in a record": [{"user": "u", "properties": {"products": LINES}}],
    "lists in lists": [{"user": "u", "orders": [{"lines": LINES[:1]}, {"lines": LINES[1:]}]}],
    "an API's answer": [{"orders": [{"id": 1, "customer": {"id": "u"}, "line_items": LINES}]}],
    "beside others": [{"user": "u", "lines": LINES, "fulfillments": [{"lines": LINES[:1]}]}],
    "beside a catalogue": [{"products": [{"sku": "c"}], "orders": [{"user": "u", "lines": LINES}]}],
    "just ids": [
        {"user": "u", "items": [{"id": line["sku"], "price": line["price"] * line["quantity"]} for line in LINES]}
    ],
    "a list for each event": [
        {"user": "u", "event": "purchase", "ecommerce": {"products": LINES[:1]}},
        {"user": "u", "event": "order", "cart": [LINES[1] | {"colour": "red"}]},
    ],
    "from mongoexport": [{"user": {"$oid": "u"}, "lines": LINES}],
    "one or a list": [{"user": "u", **LINES[0], "products": LINES}, {"user": "u", "products": LINES[1:]}],
}


@pytest.mark.parametrize("form", NESTED)
@pytest.mark.parametrize("write", [pl.DataFrame.write_ndjson, pl.DataFrame.write_json, pl.DataFrame.write_parquet])
def test_nested_records_become_rows(saved, form, write):
    frame = pl.read_json(json.dumps(NESTED[form]).encode())
    events = read_events(saved(written(lambda file: write(frame, file))))
    assert events.select("user_id", "item_id", "revenue").rows() == [("u", "a", 6.0), ("u", "b", 5.0)]


def test_a_list_of_ids_becomes_rows():
    assert read_events([{"user": "u", "tags": ["x"], "product_ids": ["a", "b"]}])["item_id"].to_list() == ["a", "b"]


@pytest.mark.parametrize("logged", ["a", "7"])
def test_a_catalogue_joins_by_product_or_by_variant(saved, logged):
    product = {"id": 7, "handle": "tea", "title": "Tea", "product_type": "Drinks", "images": [{"id": 1}]}
    variants = [line | {"id": number} for number, line in enumerate(LINES)]
    path = saved(json.dumps({"products": [product | {"variants": variants}]}))
    items = read_dataset({"user": ["u"], "item": [logged]}, path).items
    assert items.filter(item_id=logged)["category"].item() == "Drinks"


def test_long_numbers_in_a_sheet_stay_where_they_are_exact_or_no_ids(saved):
    rows = [["1234567890123456789", 4006381333931, 1705140000000000], ["7", 5011400000000, 1705140060000000]]
    events = read_events(saved(workbook(A=[["user", "item", "time"], *rows])))
    assert events.select("user_id", "item_id", pl.col("time").dt.epoch("us")).rows() == [
        (user, str(item), time) for user, item, time in rows
    ]


@pytest.mark.parametrize("block", [40, 10**6])
def test_any_csv_gives_the_cells_and_lines_that_were_written(saved, monkeypatch, block):
    monkeypatch.setattr("purerec.data.io.text._BLOCK", block)
    generator = random.Random(0)
    pieces = ["a", "é", '"', "x y", ",;", "\nz", "\n\n"]
    rows = [
        [f"p{n}", "c" + "".join(generator.choices(pieces, k=generator.randrange(3))) + "c", "3"] for n in range(150)
    ]
    text, lines = io.StringIO("item,name,price\n"), []
    text.seek(0, io.SEEK_END)
    for row in rows:
        text.write("\n" * generator.randrange(2))
        lines.append(text.getvalue().count("\n") + 1)
        csv.writer(text, lineterminator="\n").writerow(row)
    monkeypatch.setattr("purerec.data.io.delimited.HEAD_ROWS", 20)
    table = read_table(saved(text.getvalue()), ITEMS)
    assert table.texts("name").to_list() == [row[1] for row in rows]
    assert table.lines.to_list() == lines


def test_stray_quotes_swallow_no_rows(saved):
    names = ['5" disk', "plain", '"Heat" (1995)', '3" nail']
    for separator, extra in ((",", []), ("\t", ['"Open', "middle", 'closed"'])):
        text = "\n".join(f"p{n}{separator}{name}" for n, name in enumerate(names + extra))
        assert read_table(saved(f"item{separator}name\n{text}"), ITEMS).texts("name").to_list() == names + extra


@pytest.mark.parametrize("text", ["sku\nA1\nB 2\n", "A1\nB 2\n", "Stock list\n\nSKU\nA1\nB 2", "```\nA1\nB 2\n```"])
def test_a_list_needs_no_header(saved, text):
    assert read_table(saved(text), ITEMS).ids("item").to_list() == ["A1", "B 2"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        (HEADER, "no rows below the header"),
        (CLEAN + "2,a,b,2024-01-01,1,1\n", "row 5 has 6 cells"),
        (CLEAN + '2,"a,2024-01-01,1,1\n3,b,2024-01-01,1,1\n', "row 5 opens a double quote"),
        (CLEAN + "x" * (MAX_LINE + 1), "row 5 is longer than the limit"),
        (gzip.compress(b"x" * 30_000_000, 1), "row 1 is longer than the limit"),
        ("user,item" + ",x" * 6000, "limit of 5,000 columns"),
        (CLEAN.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (b"7z\xbc\xaf\x27\x1c", "is a 7-Zip archive"),
        (written(lambda file: pq.write_table(TYPED.to_arrow().set_column(4, "price", WIDE), file)), "38 digits"),
        (json.dumps({key: [{"user": 1, "item": 2}] for key in "ab"}), "--column item=a.item or --column item=b.item"),
        (workbook(A=[["user", "item"], [1, 2], [1234567890123456789, 2]]), "a spreadsheet has rounded: row 3"),
        (workbook(A=[["user", "item"], [1, 4.00638e12], [1, 5.0114e12]]), "a spreadsheet has rounded: row 2"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
        (written(TYPED.write_parquet)[:-12], "damaged or cut short"),
        (SAVED["xlsx"][:-30], "damaged or cut short"),
        (workbook(A=[[], TYPED.columns, [], [1, 2, "2024-01-01", "many"]]), "row 4 ('many')"),
        (TYPED.write_ndjson() + '\n{"user_id": 3, "ite', "row 5 is not a JSON object"),
        ('[\n{"user": 1, "item": 2},\n]', "is not valid JSON ("),
        ("\n".join(ROWS), "--column user=NUMBER --column item=NUMBER"),
        (random.Random(0).randbytes(5000), "events.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_refusals_name_the_file_and_the_cause(saved, content, words):
    with pytest.raises(InputError, match=r"events\.csv") as refusal:
        read_dataset(saved(content))
    assert words in str(refusal.value)


@pytest.mark.parametrize("source", ["no-such-file.csv", "", 42, None])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(InputError):
        read_dataset(source)
