"""A log that is too large for its budget is read as any other, and then sampled."""

import gzip
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from purerec import InputError, PurerecError, read_dataset
from purerec.data import Budget, in_sample
from purerec.runtime.memory import machine_memory, parse_memory
from tests.shop import START, budget_for


def messy_orders(orders=2400):
    """Lines of orders, with the customer on the first line, by address only, or as a guest under a placeholder."""
    rng, rows = np.random.default_rng(0), []
    for order in range(orders):
        user, style, time = 1000 + int(rng.integers(300)), rng.random(), START + timedelta(hours=order, seconds=7)
        customer, email = rng.choice([str(user), f"{user}.0"]), f"c{user}@shop.example"
        if style < 0.15:
            customer, email = None, email.upper()
        elif style < 0.35:
            customer, email = "0", None
        status = rng.choice(["paid", "cancelled", "refunded"], p=[0.9, 0.05, 0.05])
        for line, item in enumerate(np.unique((600 * rng.random(3) ** 3).astype(int))):
            name = f"Mug {item}, edition {order // 100}"
            head = (customer, email, f"{time:%d/%m/%Y %H:%M:%S}") if line == 0 else (None, None, None)
            rows.append((f"#{order}", *head, f"sku-{item}", int(rng.integers(1, 4)), 1.5 + item, status, name))
    schema = ["order_id", "customer_id", "email", "created_at", "sku", "quantity", "price", "status", "product_name"]
    return pl.DataFrame(rows, schema, orient="row", infer_schema_length=None)


def tracked_visits(visits=1500):
    """Visitors who sign in on some visits, one computer that many share, and refunds that name only an order."""
    rng, rows = np.random.default_rng(0), []
    for visit in range(visits):
        person, time = int(rng.integers(400)), START + timedelta(hours=visit, seconds=7)
        device = "kiosk-1" if rng.random() < 0.1 else f"d{person}"
        user = f"u{person}" if person % 2 and rng.random() < 0.5 else None
        item = f"p{rng.integers(80)}"
        rows += [(user, device, "view_item", item, None, time), (user, device, "purchase", item, f"o{visit}", time)]
        if visit % 10 == 0:
            rows.append((None, "server-1", "refund", None, f"o{visit}", time + timedelta(days=1)))
    schema = ["user_id", "user_pseudo_id", "event_name", "item_id", "transaction_id", "time"]
    return pl.DataFrame(rows, schema, orient="row", infer_schema_length=None)


def all_events(dataset):
    """Those of the sample and of everyone else, with no users."""
    parts = [(dataset.events, dataset.guests, dataset.items["item_id"]), *(dataset.unsampled or ())]
    rows = pl.concat(
        own.select(
            dataset.item_table.own_ids(ids).gather(own["item"]).alias("item_id"), pl.col("^(time|kind|quantity)$")
        )
        for *frames, ids in parts
        for own in frames
    )
    return rows.sort(rows.columns)


def assert_read_alike(source, rows, **options):
    whole, sampled = read_dataset(source, **options), read_dataset(source, budget=budget_for(0.3, rows), **options)
    share = sampled.unsampled.sample.share
    assert sampled.unsampled.count > 3
    assert 0.2 < share <= 0.3
    assert (sampled.unsampled.sample.users, sampled.unsampled.sample.events) == (
        whole.account.users,
        len(whole.events) + len(whole.guests),
    )
    assert_frame_equal(sampled.users, whole.users.filter(in_sample(whole.users["user_id"], share)))
    assert_frame_equal(sampled.items, whole.items)
    own = whole.with_ids(whole.events).join(sampled.users, on="user_id", how="semi", maintain_order="left")
    assert_frame_equal(sampled.with_ids(sampled.events).drop("order", strict=False), own.drop("order", strict=False))
    assert_frame_equal(all_events(sampled), all_events(whole))
    for name, reading in whole.readings.items():
        # A placeholder is counted where it was written, and not on its order's other lines.
        assert replace(sampled.readings[name], noted=reading.noted) == reading
        assert sampled.readings[name].noted.keys() == reading.noted.keys()
    return whole, sampled


@pytest.mark.parametrize("form", ["csv.gz", "overlapping parquet"])
def test_a_messy_export_is_read_as_it_is_in_memory(form, tmp_path):
    orders = messy_orders()
    if form == "csv.gz":
        (source := tmp_path / "orders.csv.gz").write_bytes(gzip.compress(orders.write_csv(separator=";").encode()))
    else:
        source, starts = tmp_path, orders["created_at"].is_not_null().arg_true()
        orders[: starts[1500]].write_parquet(tmp_path / "orders-1.parquet")
        orders[starts[1000] :].write_parquet(tmp_path / "orders-2.parquet")
    whole, sampled = assert_read_alike(source, len(orders) * (1 if form == "csv.gz" else 1.2))
    assert whole.account.users == 300
    assert len(whole.guests) > 1000
    # Items that nobody in the sample bought still have the price that others paid.
    priced = [set(one.with_guests().filter(pl.col("kind") == 3)["item"]) for one in (whole, sampled)]
    assert priced[0] == priced[1]


def test_visitors_and_refunds_go_with_their_users():
    visits = tracked_visits()
    whole, _ = assert_read_alike(visits, len(visits))
    assert whole.account.kinds["return"] > 100
    assert len(whole.guests)


def test_tables_join_under_other_spellings(shop):
    items = shop.items.with_columns(pl.col("item_id").str.replace("p0", "P0"))
    users = pl.concat([shop.users, shop.users.with_columns(user_id="new-" + pl.col("user_id"))])
    assert_read_alike(shop.events, len(shop.events), items=items, users=users)


def test_a_till_is_sampled_by_receipt():
    orders = messy_orders().select("order_id", "sku", pl.col("created_at").forward_fill())
    sampled = read_dataset(orders, budget=budget_for(0.3, len(orders)))
    assert_frame_equal(all_events(sampled), all_events(whole := read_dataset(orders)))
    sizes = [one.guests["user"].unique_counts() for one in (sampled, whole)]
    assert 0.2 < (sizes[0] == 3).sum() / (sizes[1] == 3).sum() < 0.4


def test_parts_never_take_different_currencies_for_the_shops_own(shop):
    currency = pl.when(pl.col("user_id") < "u150").then(pl.lit("EUR")).otherwise(pl.lit("USD"))
    with pytest.raises(InputError, match="no one usual currency"):
        read_dataset(shop.events.with_columns(price=2.5, currency=currency), budget=budget_for(0.3, 12_000))


def test_a_log_that_fits_is_read_whole(shop):
    dataset = read_dataset(shop.events, budget=Budget.of("4GB"))
    assert dataset.unsampled is None
    assert_frame_equal(dataset.events, read_dataset(shop.events).events)


def test_the_sample_stays_as_the_log_grows_and_lies_within_a_larger_one(shop):
    def users(events, share):
        return set(read_dataset(events, budget=budget_for(share, len(shop.events))).users["user_id"])

    earlier = shop.events.filter(pl.col("timestamp") < START + timedelta(days=195)).reverse()
    assert users(earlier, 0.27) == users(shop.events, 0.27) < users(shop.events, 0.6)
    # The hash is part of what a stored model means.
    by_hand = [sha256(name.encode()).digest()[0] < 64 for name in shop.users["user_id"]]
    assert in_sample(shop.users["user_id"].str.to_uppercase(), 0.25).tolist() == by_hand


def test_a_bad_cell_is_named_by_its_row_and_file(shop, tmp_path):
    events = shop.events.with_columns(quantity=pl.lit("1"))
    events[:6000].write_csv(tmp_path / "a-1.csv")
    events[6000:].with_columns(quantity=events["quantity"][6000:].scatter(4000, "two")).write_csv(tmp_path / "a-2.csv")
    with pytest.raises(InputError, match=r"row 4002 of .*a-2.csv \('two'\)"):
        read_dataset(tmp_path, budget=budget_for(0.3, len(events)))


def test_a_budget_that_cannot_be_met_is_refused_before_the_log_is_read(shop, tmp_path):
    (tmp_path / "events.csv").write_text("not read")
    with pytest.raises(InputError, match=r"A fit of 240 items needs at least 2\.\d GB, and --memory allows 0.5 GB"):
        read_dataset(tmp_path / "events.csv", shop.items, budget=Budget.of("500MB"))
    assert read_dataset(shop.events, budget=Budget(500_000_000, is_given=False)).unsampled is None


def test_a_large_file_that_cannot_be_streamed_is_refused(shop, tmp_path):
    events, budget = pl.concat([shop.events] * 2), budget_for(0.1, len(shop.events))
    events.write_json(tmp_path / "events.json")
    with pytest.raises(InputError, match="can only be read whole"):
        read_dataset(tmp_path / "events.json", budget=budget)
    events.write_ndjson(tmp_path / "events.jsonl")
    assert read_dataset(tmp_path / "events.jsonl", budget=budget).unsampled.sample.events == len(events)


def test_one_id_with_more_rows_than_fit_is_refused(shop):
    events, budget = shop.events.with_columns(user_id=pl.lit("u1")), budget_for(0.3, len(shop.events))
    with pytest.raises(InputError, match="one id on most of 12,000 rows"):
        read_dataset(events, budget=replace(budget, costs=budget.costs._replace(part_row=budget.costs.event)))


def test_the_copy_on_disk_goes_with_the_dataset(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    dataset = read_dataset(shop.events, budget=budget_for(0.3, len(shop.events)))
    assert list(tmp_path.iterdir())
    del dataset
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named(shop, monkeypatch):
    def full(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    with pytest.raises(PurerecError, match=r"No space left on device.*TMPDIR"):
        read_dataset(shop.events, budget=budget_for(0.3, len(shop.events)))


@pytest.mark.parametrize("amount", ["8", 8, "lots", "-1GB", "1,5GB", ""])
def test_an_amount_needs_its_unit(amount):
    assert parse_memory("8GB") == parse_memory("8 g") == parse_memory(8_000_000_000) == 8e9
    with pytest.raises(InputError, match="such as 8GB"):
        parse_memory(amount)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "300000000"}),
        ("0::/pod/app", {"pod/memory.max": "300000000", "pod/app/memory.max": "max"}),
        ("5:cpu:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "300000000"}),
    ],
)
def test_a_containers_limit_counts(groups, files, tmp_path):
    assert machine_memory(tmp_path) > 300_000_000
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{key}": files[key] for key in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine_memory(tmp_path) == 300_000_000


def test_quantities_take_no_memory_for_each_user_and_item():
    program = """
import numpy as np, psutil, purerec
from concurrent.futures import ThreadPoolExecutor
from purerec.response.quantities import fit_quantities
user = np.arange(60_000) // 4
items = np.random.default_rng(0).integers(15_000, size=len(user))
log, process = purerec.read_dataset({"user": user, "item": items, "quantity": 1 + user % 9}), psutil.Process()
before = peak = process.memory_info().rss
fitted = ThreadPoolExecutor().submit(fit_quantities, log)
while not fitted.done():
    peak = max(peak, process.memory_info().rss)
assert fitted.result() and peak - before < 400e6, peak - before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
