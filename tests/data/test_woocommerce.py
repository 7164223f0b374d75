"""A WooCommerce shop, read through a stand-in that is built on a real one's replies."""

import json
import random
import sqlite3
from contextlib import closing
from copy import deepcopy
from datetime import datetime, timedelta

import httpx
import polars as pl
import pytest

from purerec import InputError
from purerec.data import Kind, net_events, read_dataset
from purerec.data.catalogue import read_catalogue
from purerec.data.items.changes import with_item_changes
from purerec.data.ledger import read_ledger
from purerec.data.store import Store
from purerec.data.woocommerce import ShopApi, ShopCopy, ShopSource, is_signed, kept_in, reread_stale, sync, take_webhook
from tests.web import Answer
from tests.woocommerce import KEY, SECRET, TRUTH, VARIABLES, WEBHOOKS, StandIn, delivery, recorded

SIGNED = WEBHOOKS["deliveries"][1:]
# A guest is the account that has the same address.
USERS = {order["customer"]: str(order["customer_id"]) for order in TRUTH["orders"] if order["customer_id"]}


class Synced:
    def __init__(self, shop, location):
        self.shop, self.location, self.api = shop, location, ShopApi(shop.url)
        self.copy = ShopCopy(Store(location), ShopSource(shop.url))
        self.store = self.copy.store

    def read(self, *sources):
        with kept_in(self.location, self.copy.shop):
            return read_dataset(*sources or [self.shop.source])

    def deliver(self, *deliveries, reread=True):
        for one in deliveries:
            body, headers = one["raw_body"].encode(), {key.lower(): value for key, value in one["headers"].items()}
            assert is_signed(body, headers, WEBHOOKS["secret"])
            assert take_webhook(self.copy, body, headers)
            if reread:
                reread_stale(self.api, self.copy)

    def live_table(self, dataset):
        return with_item_changes(dataset.item_table, self.store.changes().items)


@pytest.fixture
def shop(trusted, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    with StandIn(page_size=4) as stand_in:
        yield stand_in


@pytest.fixture
def synced(shop, tmp_path):
    return Synced(shop, tmp_path / "store.sqlite")


def shown(table):
    """The ids that a slate may have: variants, and products that have none."""
    return set(table.ids.filter(table.hidden.is_null() & ~pl.Series(table.is_product_row)))


def truly_shown():
    """WooCommerce itself recommends no product whose visibility is hidden, though it can be bought."""
    products = [one for one in TRUTH["products"] if one["for_sale"] and one["visibility"] != "hidden"]
    return {str(one["id"]) for product in products for one in product["variants"] or [product] if one["for_sale"]}


def sales(dataset):
    events = dataset.with_ids(net_events(dataset.events))
    return sorted(events.select("user_id", "item_id", "quantity", pl.col("revenue").round(2), "time").rows())


def true_sales(jar="36"):
    rows = []
    for order in TRUTH["orders"]:
        time = datetime.fromisoformat(order["created_utc"] or "2027-01-02T09:16:39Z")
        for line in filter(lambda line: line["is_sale"], order["lines"]):
            item_id = str(line["variation_id"] or line["product_id"]).replace("36", jar)
            user_id = USERS.get(order["customer"], order["customer"])
            rows.append((user_id, item_id, line["quantity"], float(line["net_revenue"]), time))
    return sorted(rows)


def assert_truth(dataset, jar="36"):
    assert sales(dataset) == true_sales(jar)
    assert shown(dataset.item_table) == truly_shown()


def test_the_stand_in_answers_as_the_real_shop_did(shop):
    shop.page_size = 100
    replies = [
        reply
        for name in ("products", "variations", "orders", "orders_modified", "refunds")
        for reply in recorded(name).values()
    ]
    lists = [reply for reply in replies if isinstance(reply["body"], list)]
    assert len(lists) == 30
    with httpx.Client(auth=(KEY, SECRET)) as client:
        for reply in lists:
            answer = client.get(reply["request"]["url"].replace("https://shop.example", shop.url))
            assert sorted(one["id"] for one in answer.json()) == sorted(one["id"] for one in reply["body"]), reply[
                "request"
            ]
            assert answer.headers["X-WP-Total"] == reply["headers"]["X-WP-Total"]


def test_the_recorded_shop_reads_as_the_truth(shop):
    dataset = read_dataset(shop.source)
    # Nothing in the shop still says which product the jar was, so it goes by its name.
    assert_truth(dataset, jar="Glass Jar")
    assert sum(row[3] for row in sales(dataset)) == pytest.approx(float(TRUTH["totals"]["net_revenue"]))
    assert not dataset.account.to_dict()["warnings"]
    rows = {row["item_id"]: row for row in dataset.items.iter_rows(named=True)}
    for_sale = [int(key) for key, row in rows.items() if row["published"] == row["in_stock"] == "true"]
    variants = [one["id"] for product in TRUTH["products"] for one in product["variants"] if one["for_sale"]]
    assert sorted(for_sale) == sorted(TRUTH["for_sale_ids"] + variants)
    for product in (one for one in TRUTH["products"] if one["status"] not in ("trash", "deleted")):
        row = rows[str(product["id"])]
        assert (row["name"], row["brand"], row["currency"]) == (product["name"], product["brand"], "EUR")
        assert (row["categories"] or row["category"]) == "|".join(map(" > ".join, product["categories"]))
        for one in product["variants"] or [product] * (product["type"] != "grouped"):
            row = rows[str(one["id"])]
            assert (row["price"], row["cost"]) == (float(one["price"]), one["cost"] and float(one["cost"]))
            assert row["on_sale"] == str(one["discounted"]).lower()
            assert row["family"] == (str(product["id"]) if product["variants"] else None)
            assert all(row[f"attribute_{key.lower()}"] == value for key, value in one.get("attributes", {}).items())
    assert dataset.item_table.own_ids(pl.Series(["TEA-1", "APR", "clo-b"])).to_list() == ["11", "13", "19"]


def test_a_later_sync_fetches_only_what_changed(synced, shop):
    shop.rewind()
    assert {"18", "35", "36"} < shown(synced.read().item_table)
    shop.finish()
    shop.asked.clear()
    assert_truth(synced.read())
    orders = [asked.query for asked in shop.asked if asked.path.endswith("/orders") and asked.query["_fields"] != "id"]
    assert all("modified_after" in query for query in orders)
    assert [asked.path.split("/")[-2] for asked in shop.asked if asked.path.endswith("variations")] == ["17"]


def test_the_hourly_catalogue_equals_the_truth_too(synced, shop):
    shop.rewind()
    before = synced.read().item_table
    shop.finish()
    with kept_in(synced.location, synced.copy.shop):
        after = read_catalogue(shop.source, before, {})
    assert shown(after) == truly_shown() and after.ids.equals(before.ids)
    assert after.own_ids(pl.Series(["CLO-B"])).item() == "19"


def test_no_order_is_lost_to_the_shops_time_zone(synced, shop):
    synced.read()
    shop.clock += timedelta(minutes=20)
    shop.change(shop.orders[55], status="processing")
    sync(synced.api, synced.copy, thorough=False)
    assert synced.store.events().select("user_id", "item_id", "order_id").rows() == [("4", "28", "55")]


@pytest.mark.parametrize("seed", range(4))
def test_webhooks_that_come_twice_and_out_of_order(seed, shop, tmp_path, request):
    location = request.getfixturevalue("postgres").new_database() if seed == 0 else tmp_path / "store.sqlite"
    synced = Synced(shop, location)
    shop.rewind()
    before = synced.read()
    late = [delivery("order.updated", shop.orders[number]) for number in (50, 51, 52)]
    late += [delivery("product.updated", shop.products[number]) for number in (17, 35)]
    late += [delivery("product.updated", shop.variations[18])]
    shop.finish()
    deliveries = [*SIGNED, *SIGNED, *late]
    random.Random(seed).shuffle(deliveries)
    synced.deliver(*deliveries, reread=seed % 2)
    reread_stale(synced.api, synced.copy)

    # Only the jar, of which the shop sent nothing, waits for the next sync.
    assert shown(synced.live_table(before)) == truly_shown() | {"36"}
    lena = synced.store.events().filter(order_id="57").select("user_id", "item_id", "quantity", "price").rows()
    assert lena == [("lena@example.com", "18", 1, 40)]
    shop.interfere = lambda asked: Answer(b"[]") if "modified_after" in asked.query else None
    after = synced.read()
    assert_truth(after)
    assert shown(synced.live_table(before)) == truly_shown()
    total = read_ledger([synced.store], after).sales()["revenue"].sum()
    assert total == pytest.approx(float(TRUTH["totals"]["net_revenue"]))


def test_webhooks_take_effect_while_the_api_is_down(synced, shop):
    shop.rewind()
    before, late = (
        synced.read(),
        [delivery("product.updated", shop.variations[18]), delivery("product.updated", shop.products[35])],
    )
    synced.deliver(*SIGNED, *late, *SIGNED, reread=False)
    assert shown(synced.live_table(before)) == truly_shown() | {"36"}
    assert synced.store.events()["order_id"].to_list() == ["57"]


def test_a_repeated_deletion_or_a_staging_site_changes_nothing_for_good(synced, shop):
    before = synced.read()
    synced.deliver(delivery("product.deleted", {"id": 11}))
    staged = delivery(
        "product.updated",
        shop.products[12] | {"stock_status": "outofstock", "date_modified_gmt": "2027-02-01T00:00:00"},
    )
    staged["headers"]["X-WC-Webhook-Source"] = "https://staging.shop.example/"
    synced.deliver(staged)
    assert shown(synced.live_table(before)) == truly_shown()


def test_live_changes_give_what_a_new_reading_gives(synced, shop):
    before = synced.read()
    hat = shop.products[60] = deepcopy(shop.products[13]) | {"id": 60, "name": "Hat", "sku": "", "variations": [61]}
    shop.variations[61] = shop.variations[15] | {"id": 61, "parent_id": 60, "sku": ""}
    shop.variations[16] |= {"status": "publish"}
    shop.variations[22] |= {"stock_status": "instock"}
    del shop.variations[20]
    changed = [
        shop.change(hat),
        shop.change(shop.products[13], price="27.00", name="Apron"),
        shop.change(shop.products[21], stock_status="instock"),
        shop.change(shop.products[25], status="publish"),
        shop.change(shop.products[31], status="draft"),
        shop.change(shop.products[17], status="private"),
        shop.change(shop.products[12], catalog_visibility="hidden"),
        shop.change(shop.products[11], post_password="open sesame", brands=[]),
        shop.change(shop.products[32], price="45.00", on_sale=False),
    ]
    synced.deliver(*(delivery("product.updated", one) for one in changed), delivery("product.deleted", {"id": 20}))
    live, fresh = synced.live_table(before), read_dataset(shop.source).item_table
    assert shown(live) == shown(fresh) == truly_shown() - {"11", "12", "19", "20", "31"} | {"61", "16", "22", "25"}
    columns = "item_id", "name", "price", "family", "category", "on_sale"
    ours, theirs = (table.rows.filter(pl.col("item_id").is_in(shown(fresh))).select(columns) for table in (live, fresh))
    assert ours.rows() == theirs.rows()


def test_an_orders_events_follow_it(synced, shop):
    synced.read()

    def after(**fields):
        synced.deliver(delivery("order.updated", shop.change(order, **fields)))
        sold = read_ledger([synced.store]).sales()
        return sold["quantity"].sum(), round(sold["revenue"].sum(), 2)

    order = shop.orders[70] = deepcopy(shop.orders[45]) | {"id": 70, "number": "A-70", "refunds": []}
    assert after(status="on-hold") == (0, 0)
    assert after(status="processing") == after(status="shipped") == (3, 60)
    shop.refunds[71] = shop.refunds[46] | {"id": 71, "parent_id": 70}
    assert after(refunds=[{"id": 71}]) == (2, 40)
    # 12.00 of the 48.00 that is left, with tax, for no line in particular.
    shop.refunds[72] = shop.refunds[42] | {"id": 72, "parent_id": 70, "amount": "12.00"}
    assert after(refunds=[{"id": 71}, {"id": 72}]) == (2, 30)
    assert after(status="refunded") == (0, 0)
    assert synced.store.events()["kind"].to_list() == [Kind.PURCHASE, Kind.RETURN]
    assert after(status="cancelled") == (0, 0)
    assert synced.store.events().is_empty()


def test_a_429_and_a_shop_that_lists_refunds_only_by_order(shop):
    def interfere(asked):
        if len(shop.asked) % 3 == 0 and "variations" not in asked.path:
            return Answer(status=429, headers={"Retry-After": 0})
        return Answer(b'{"code": "rest_no_route"}', 404) if asked.path.endswith("v3/refunds") else None

    shop.interfere = interfere
    assert_truth(read_dataset(shop.source), jar="Glass Jar")


@pytest.mark.parametrize("is_first", [True, False])
def test_a_sync_that_is_cut_off_anywhere_goes_on(is_first, shop, tmp_path):
    for cut in range(2, 100, 3):
        synced = Synced(shop, tmp_path / f"{cut}.sqlite")
        if not is_first:
            shop.rewind()
            sync(synced.api, synced.copy)
            shop.finish()
        shop.asked.clear()
        shop.interfere = lambda asked, cut=cut: Answer(b"[{", status=403) if len(shop.asked) > cut else None
        try:
            sync(synced.api, synced.copy)
        except InputError:
            shop.interfere = lambda asked: None
            assert_truth(synced.read(), jar="Glass Jar" if is_first else "36")
        else:
            assert cut > 10
            break


def test_orders_deleted_during_a_sync_hide_no_others(synced, shop):
    shop.orders = {number: shop.orders[38] | {"id": number, "number": str(number)} for number in range(100, 140)}

    def interfere(asked):
        if asked.path.endswith("orders") and asked.query.get("page") == "4":
            for number in range(100, 106):
                shop.orders.pop(number, None)
        return Answer(status=403) if asked.query.get("page") == "7" and 110 in shop.orders else None

    shop.interfere = interfere
    with pytest.raises(InputError):
        sync(synced.api, synced.copy, thorough=False)
    for number in range(110, 116):
        del shop.orders[number]
    shop.asked.clear()
    sync(synced.api, synced.copy, thorough=False)
    assert set(synced.store.shop_versions("order")["id"]) == set(range(100, 140))
    assert all(asked.query["page"] != "1" for asked in shop.asked if "line_items" in asked.query["_fields"])
    sync(synced.api, synced.copy)
    assert set(synced.store.shop_versions("order")["id"]) == set(shop.orders)


def dump(synced):
    with closing(sqlite3.connect(synced.location)) as connection:
        return "\n".join(connection.iterdump())


@pytest.mark.parametrize("name", ["4", "Mira@example.com"])
def test_no_name_or_address_is_kept_and_an_erased_customer_stays_out(synced, shop, name):
    synced.read()
    synced.deliver(*SIGNED)
    assert not [
        word for word in ("Probe", "Mira", "Lena", "Example Street", "Exampletown", "wc_order_") if word in dump(synced)
    ]
    synced.store.erase(name)
    synced.deliver(delivery("order.updated", shop.change(shop.orders[39])), *SIGNED)
    assert sales(synced.read()) == [row for row in true_sales() if row[0] != "4"]
    assert "mira@" not in dump(synced)


def test_a_feed_or_an_export_joins_the_shop_by_sku(synced, shop):
    feed = pl.DataFrame(
        {"id": ["TEA-1", "CLO-B", "CLO-G", "APR-S"], "availability": ["in stock"] * 3 + ["out of stock"]}
    )
    synced.copy = ShopCopy(synced.store, ShopSource(shop.url, gives_items=False))
    dataset = synced.read(shop.source, feed)
    assert shown(dataset.item_table) == {"TEA-1", "CLO-B", "CLO-G"}
    assert [row[2] for row in sales(dataset) if row[1] == "TEA-1"] == [2, 2, 2]
    synced.deliver(delivery("product.updated", shop.change(shop.products[11], stock_status="outofstock")))
    synced.deliver(delivery("product.updated", shop.change(shop.products[30], stock_status="instock")))
    assert shown(synced.live_table(dataset)) == {"CLO-B", "CLO-G"}

    shop.asked.clear()
    dataset = read_dataset({"user": ["a", "b"], "sku": ["GRI-1", "CLO-B"]}, shop.source)
    assert dataset.items.filter(item_id="CLO-B").select("family", "price").row(0) == ("CLO", 42)
    assert not any("orders" in asked.path for asked in shop.asked)


@pytest.mark.parametrize(
    ("variables", "answer", "words"),
    [
        ({"PUREREC_WOOCOMMERCE_KEY": ""}, None, "without a key"),
        ({"PUREREC_WOOCOMMERCE_SECRET": "Tiger"}, None, "Consumer secret is invalid"),
        ({}, Answer(b"<html>Not found</html>", 404), "permalinks"),
        ({}, Answer(b"<b>Warning</b>: []"), "PHP warning"),
        ({}, Answer(json.dumps([{"id": 1}]).encode()), "not as WooCommerce's API describes"),
        ({}, Answer(b'[{"id": 1, "name": "A", "parent": 0}]', headers={"X-WP-TotalPages": 3}), "cache"),
    ],
    ids=range(6),
)
def test_what_goes_wrong_is_named(shop, monkeypatch, variables, answer, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    shop.interfere = lambda asked: answer
    with pytest.raises(InputError, match=words) as refused:
        read_dataset(shop.source)
    assert "Tiger" not in str(refused.value)


def test_the_key_does_not_follow_a_shop_to_another_host(shop):
    with StandIn() as other:
        place = other.url.replace("127.0.0.1", "localhost")
        shop.interfere = lambda asked: Answer(status=301, headers={"Location": place + asked.path})
        with pytest.raises(InputError, match=f"moved to {place}"):
            read_dataset(shop.source)
        assert [asked.headers.get("Authorization") for asked in other.asked] == [None]
