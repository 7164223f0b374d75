"""One table of items for files and live changes: ids, products, and whose word counts."""

import os

import numpy as np
import polars as pl
import pytest

from purerec.data import (
    DELETED,
    FieldChange,
    ItemTable,
    availability,
    changed_product_table,
    in_categories,
    product_ids,
    product_table,
    read_dataset,
    still_available,
    typed_column,
    with_item_changes,
)
from purerec.data.store import SECOND, now
from tests.catalogue_changes import RECALLED, ShopTruth


def table_of(items, sold=("a",)):
    return read_dataset({"user": ["u"] * len(sold), "item": list(sold)}, items).item_table


def on_sale(table):
    recalled = in_categories(table.rows, [RECALLED])
    return table.hidden.is_null().to_numpy() & ~table.is_product_row & ~recalled & ~recalled[table.product_row]


@pytest.mark.parametrize("parents", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_exports_and_requests_in_any_order_leave_just_what_the_shop_last_said_on_sale(tmp_path, parents, seed):
    variants = [f"line{number}-cap-{size}" for number in range(6) for size in "SML"]
    rng, file = np.random.default_rng(seed), tmp_path / "items.csv"
    shop, stored, clock = ShopTruth(variants, parents, rng), {}, now() - 1000 * SECOND
    for step in range(30):
        clock += SECOND
        if step == 0 or rng.random() < 0.1:
            shop.export().write_csv(file)
            os.utime(file, (clock / SECOND, clock / SECOND))
            exported = fitted = table_of(file, variants)
        else:
            item_id, fields = shop.request()
            changed = {name: FieldChange(value, clock) for name, value in (fields or {DELETED: True}).items()}
            stored[item_id] = {"item_id": FieldChange(item_id, clock), **stored.get(item_id, {}), **changed}
        if rng.random() < 0.2:  # A fit takes in the changes so far, and the service then applies them all again.
            fitted = with_item_changes(exported, stored)
        served = with_item_changes(fitted, stored)
        assert set(served.ids.filter(on_sale(served))) == shop.on_sale()
        assert still_available(served, availability(stored))[on_sale(served)].all()


def test_a_live_change_stands_where_a_later_export_says_nothing():
    earlier = now() - SECOND
    changes = {
        "a": {name: FieldChange(value, earlier) for name, value in {"price": 9, "cost": 4, "in_stock": False}.items()},
        "new": {"name": FieldChange("Mug", earlier)},
        "newer": {"name": "Cup"},
    }
    rows = with_item_changes(table_of({"sku": ["a"], "price": [5.0], "stock": [0]}), changes).rows
    assert rows.select("item_id", "price", "cost", "hidden").rows() == [
        ("a", 5, 4, "out of stock"),
        ("new", None, None, "not in the catalogue"),
        ("newer", None, None, None),
    ]


@pytest.mark.parametrize(
    ("later", "is_back"),
    [
        ({"price": 3}, False),
        ({"in_stock": False}, False),
        ({"category": "Tea"}, False),
        ({"in_stock": True}, True),
        ({"name": "Mug"}, True),
        ({"category": "Tea", "price": 3}, True),
    ],
)
def test_a_deleted_item_comes_back_only_when_it_is_offered_anew(later, is_back):
    table = table_of({"sku": ["a", "b"], "stock": [1, 1]}, ["a", "dropped"])
    changes = {"a": {DELETED: FieldChange(True, now()), **later}, "dropped": later}
    assert with_item_changes(table, changes).hidden.is_null().to_list() == [is_back, True, is_back]


def test_an_id_is_found_in_any_spelling_unless_it_fits_two_products():
    items = {"sku": ["SK-1", "ab", "AB", "007", "T-S", "T-M"], "item_group_id": [*[None] * 4, "Tee", "Tee"]}
    table = table_of(items | {"name": ["Blue mug", *"vwxyz"]}, ["ab", "blue mug"])
    asked = pl.Series(["sk-1", "blue mug", "AB", "Ab", "7", "7.0", "t-s", "tee", "w", None])
    assert table.own_ids(asked).to_list() == ["SK-1", "SK-1", "AB", "Ab", "007", "007", "T-S", "Tee", "w", None]
    assert table.ids.filter(table.named(table.find(["TEE"]))).to_list() == ["T-M", "T-S"]


@pytest.mark.parametrize(
    ("ids", "sizes", "hidden"),
    [
        (["10", "11", "12"], ["S", "M", "L"], [True, False, False]),  # a feed that names a family after its first size
        (["10", "11", "12"], [None, "M", "L"], [True, True, True]),
        (["10", "10-M", "10-L"], ["S", "M", "L"], [True, True, True]),
    ],
)
def test_a_row_that_names_itself_as_the_family_hides_the_others_only_if_it_is_their_product(ids, sizes, hidden):
    items = {"id": [*ids, "a"], "item_group_id": ["10"] * 3 + [None], "size": [*sizes, None]}
    table = table_of(items | {"availability": ["out of stock", *["in stock"] * 3]})
    assert table.hidden.gather(table.find(ids).rows).is_not_null().to_list() == hidden
    assert product_ids(table).n_unique() == 2


def test_a_products_price_reaches_the_variants_that_had_it_and_a_new_variant_fills_its_blanks():
    items = {"sku": ["a", "a-S", "a-XL"], "parent_sku": [None, "a", "a"], "price": [9.0, None, 12.0]}
    table = table_of(items | {"brand": ["Acme", None, None]})
    rows = with_item_changes(table, {"a": {"price": 8}, "a-M": {"parent_sku": "a"}}).rows
    assert rows.select("item_id", "price", "brand").rows() == [
        (item_id, price, "Acme") for item_id, price in (("a", 8), ("a-M", 8), ("a-S", 8), ("a-XL", 12))
    ]


def test_a_product_has_what_its_variants_agree_on_and_all_their_events():
    items = {
        "sku": ["1", "2", "3", "4", "5", "6"],
        "item_group_id": ["tee", "tee", "tee", "1", "1", "mug"],  # The second family has the id of a shirt.
        "name": ["Red linen shirt - S", "Red linen shirt - M", "Blue linen shirt - M", "Cap", "Hat", "Mug"],
        "price": [10.0, 10.0, 16.0, 4.0, 6.0, 3.0],
        "brand": ["A", "A", "A", "B", "C", "D"],
        "stock": [0, 0, 1, 0, 0, 1],
    }
    dataset = read_dataset({"user": ["u"] * 4, "sku": ["1", "3", "TEE", "5"]}, items).by_product()
    assert dataset.items.select("item_id", "name", "price", "brand", "hidden").rows() == [
        ("4", "Cap", 5, None, "out of stock"),
        ("6", "Mug", 3, "D", None),
        ("tee", "linen shirt", 10, "A", None),
    ]
    assert dataset.with_ids(dataset.events)["item_id"].to_list() == ["4", "tee", "tee", "tee"]
    assert dataset.item_table.own_ids(pl.Series(["1", "5"])).to_list() == ["tee", "4"]


def test_items_that_are_regrouped_live_keep_a_row_that_the_model_has():
    before = table_of({"sku": [*"abcd"], "item_group_id": [None, None, "g", "g"]})
    earlier = before.rows.select("item_id", "family", product=product_ids(before))
    moves = {"a": "h", "b": "h", "d": "", "n": "g", "x": "k", "y": "k"}
    table = with_item_changes(before, {item_id: {"item_group_id": group} for item_id, group in moves.items()})
    products = product_ids(table, earlier)
    assert dict(zip(table.ids, products, strict=True)) == dict(zip("abcdnxy", "aagdgkk", strict=True))
    items = changed_product_table(
        product_table(before, earlier["product"]), before, earlier["product"], table, products
    )
    assert items.filter(pl.col("hidden").is_null()).equals(product_table(table, products))
    assert items.drop_nulls("hidden")["item_id"].to_list() == ["b"]


@pytest.mark.parametrize(
    ("name", "cells", "typed"),
    [
        ("reviews", ["12", None, "0"], [12, None, 0]),
        ("rating", ["4.5", "4"], [4.5, 4.0]),
        ("vegan", ["TRUE", "false"], [True, False]),
        ("size", ["8", "M"], ["8", "M"]),
        ("shelf", ["007", "12"], ["007", "12"]),
        ("Variant Barcode", ["5012345678900"], ["5012345678900"]),
        ("brandId", ["12"], ["12"]),
        ("category", ["12"], ["12"]),
    ],
)
def test_a_column_of_numbers_gives_numbers_and_a_code_stays_text(name, cells, typed):
    found = typed_column(pl.Series(name, cells)).to_list()
    assert [(type(value), value) for value in found] == [(type(value), value) for value in typed]


def test_a_table_with_no_rows_finds_nothing():
    table = ItemTable(table_of({"sku": ["a"]}).rows.clear())
    assert table.find(["a"]).rows.tolist() == [-1]
    assert with_item_changes(table, {"a": {"price": 1, "in_stock": False}}).hidden.to_list() == ["out of stock"]


def changed_rows(items, changes):
    return with_item_changes(ItemTable(items), changes).rows


def test_item_changes_set_only_their_cells():
    listed = {"item_id": ["a", "c"], "category": ["Tea", "Jam"], "price": [1.0, 2.0], "Brand": ["X", "Y"]}
    items = read_dataset({"user": ["u"], "item": ["a"]}, listed).items
    changes = {"c": {"price": 5, "in_stock": False}, "b": {"category": "tea|Gifts", "brand": "Z", "size": 2.0}}
    changed = changed_rows(items, changes)
    assert changed.select("item_id", "category", "price", "Brand", "size", "hidden").rows() == [
        ("a", "Tea", 1.0, "X", None, None),
        ("b", "Tea", None, "Z", "2", None),
        ("c", "Jam", 5.0, "Y", None, "out of stock"),
    ]
    assert not changed_rows(changed, {"c": {"in_stock": True}})["hidden"].is_not_null().any()
    assert items["price"].to_list() == [1, 2]


SHIRTS = [
    {"item_id": "a", "name": "Shirt", "category": "Tops", "price": 9.0},
    {"item_id": "b", "name": "Mug", "category": "Home", "price": 4.0},
    {"item_id": "c", "name": "Postage", "price": 3.0},
    {"item_id": "d", "name": "Lamp", "category": "Home", "price": 20.0},
    {"item_id": "e", "name": "Rug", "category": "Home", "price": 30.0},
]


@pytest.mark.parametrize(
    ("listed", "changes", "item", "family", "hidden"),
    [
        ({}, {"n": {"name": "Gift card"}}, "n", None, "not a product"),
        ({}, {"POST": {}}, "POST", None, "not a product"),
        ({}, {"n": {"name": "Treat", "is_gift_card": True}}, "n", None, "not a product"),
        ({}, {"c": {"name": "Poster"}}, "c", None, None),
        ({}, {"b": {"status": "draft"}}, "b", None, "archived"),
        ({"b": {"status": "draft"}}, {"b": {"status": "active"}}, "b", None, None),
        ({"b": {"status": "draft"}}, {"b": {"name": "Cup"}}, "b", None, "archived"),
        (
            {"a": {"stock": 3}, "b": {"status": "draft", "stock": 0}},
            {"b": {"status": "active"}},
            "b",
            None,
            "out of stock",
        ),
        ({}, {"n": {"item_group_id": 7.0, "name": "Hat"}, "m": {"name": "Cap"}}, "n", "7", None),
        ({"a": {"handle": "shirt"}}, {"n": {"handle": "shirt"}}, "n", "shirt", None),
        ({"a": {"handle": "shirt"}}, {"a": {"product_id": "12"}}, "a", "shirt", None),
        ({}, {"a": {"handle": ""}, "b": {"handle": "NULL"}, "d": {"handle": " x "}}, "a", None, None),
        ({"a": {"family": "f1"}, "b": {"family": "f1"}}, {"a": {"family": ""}}, "a", None, None),
        ({}, {"n": {"parent_sku": "a"}}, "a", "a", None),
        ({"b": {"parent_sku": "a"}}, {"a": {"status": "archived"}}, "b", "a", "archived"),
    ],
)
def test_a_changed_item_is_read_as_its_row_in_the_items_table(listed, changes, item, family, hidden):
    def read(*layers):
        rows = {row["item_id"]: dict(row) for row in SHIRTS}
        for item_id, fields in (pair for layer in layers for pair in layer.items()):
            rows.setdefault(item_id, {"item_id": item_id}).update(fields)
        return read_dataset({"user": ["u"], "item": ["a"]}, pl.DataFrame(list(rows.values()))).items

    changed, columns = (
        changed_rows(read(listed), changes),
        ["item_id", "name", "category", "price", "family"],
    )
    assert changed.with_columns(ItemTable(changed).hidden).filter(item_id=item).select("family", "hidden").row(0) == (
        family,
        hidden,
    )
    assert changed[columns].rows() == read(listed, changes)[columns].rows()
    assert ItemTable(changed).hidden.equals(ItemTable(read(listed, changes)).hidden)
    assert changed_rows(changed, changes).equals(changed)


def test_a_live_item_takes_its_family_from_the_column_that_was_chosen():
    listed = {"item_id": ["a", "b"], "range": ["x", "y"]}
    items = read_dataset({"user": ["u"], "item": ["a"]}, listed, columns={"items.family": "range"}).items
    assert changed_rows(items, {"n": {"range": "x"}})["family"].to_list() == ["x", "y", "x"]


def test_being_in_stock_does_not_show_a_gift_card_and_a_status_that_is_not_kept_up_hides_nothing():
    items = read_dataset(
        {"user": ["u"], "item": ["a"]}, pl.DataFrame(SHIRTS).with_columns(status=pl.lit("draft"))
    ).items
    changed = changed_rows(items, {"n": {"name": "Gift card", "in_stock": True}, "a": {"name": "Vest"}})
    assert changed.drop_nulls("hidden")["item_id"].to_list() == ["c", "n"]
