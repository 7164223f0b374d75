"""Items: their categories, their families, and which are hidden."""

import json

import polars as pl
import pytest

from purerec.data import category_names, in_categories, read_dataset, upgrade_items
from purerec.runtime.errors import InputError


@pytest.fixture
def items_of(saved):
    """The items that a table gives, beside a log of one purchase of `sold`."""

    def read(text, sold="a", **columns):
        table = read_dataset({"user": ["u"], "item": [sold]}, saved(text, "items.csv"), columns=columns).item_table
        return table.rows.with_columns(hidden=table.hidden)

    return read


def by_id(items, column):
    return dict(items.select("item_id", column).drop_nulls().rows())


@pytest.mark.parametrize(
    ("header", "cell", "main"),
    [
        ("category", "Alcohol|Gifts", "Alcohol"),
        ("category", "Gifts | alcohol", "Gifts"),
        ("category", "Gifts; Alcohol", "Gifts"),
        ("category", "Gifts, Alcohol", "Gifts, Alcohol"),
        ("Categories", "Gifts > Hampers, Alcohol > Wine", "Gifts > Hampers"),
        ("categories", "Default Category/Gifts,Default Category/Alcohol/Wine", "Default Category/Gifts"),
        ("categories", "['Food, Drink', 'Alcohol']", "Food, Drink"),
        ("category", "{Gifts,Alcohol}", "Gifts"),
        ("category", "Food, Drink > Alcohol > Wine", "Food, Drink > Alcohol > Wine"),
        ("category_code", "drinks.alcohol.wine", "drinks.alcohol.wine"),
    ],
)
def test_an_item_is_found_under_each_of_its_categories(header, cell, main):
    columns = {"item": list("abcd"), header: [cell, "Non-Alcohol", "Alcohol free", None]}
    from_table = read_dataset({"user": ["u"], "item": ["a"]}, columns)
    for dataset in (from_table, read_dataset({"user": ["u"] * 4, **columns})):
        assert dataset.items["category"][0] == main
        assert in_categories(dataset.items, ["Alcohol"]).tolist() == [True, False, False, False]
        assert in_categories(dataset.items, [cell])[0] or cell[0] in "[{"
        assert in_categories(dataset.items, [main]).tolist() == [True, False, False, False]


def test_further_columns_lists_and_rows_hold_categories_too(items_of):
    items = items_of("item,category,subcategory,department\na,Gifts,Wine,Drinks\nb,Gifts,Toys,\n")
    assert in_categories(items, ["wine"]).tolist() == in_categories(items, ["Drinks"]).tolist() == [True, False]
    assert category_names(items) == ["Drinks", "Gifts", "Toys", "Wine", "Wine|Drinks"]
    assert items["department"].to_list() == ["Drinks", None]
    assert in_categories(items_of("item,category\na,Gifts\na,Wine\nb,Gifts\n"), ["Wine"]).tolist() == [True, False]
    listed = read_dataset({"user": [1], "item": [1], "categories": [["Gifts", "Wine"]]}).items
    assert (listed["category"][0], in_categories(listed, ["Wine"])[0]) == ("Gifts", True)
    assert in_categories(pl.DataFrame({"category": ["A > B > C", "B > C"]}), ["a>b"]).tolist() == [True, False]


WOOCOMMERCE = """ID,Type,SKU,Name,Published,Visibility in catalog,In stock?,Stock,Backorders allowed?,Sale price,\
Regular price,Categories,Parent
10,variable,gin,Gin,1,visible,1,,0,,,"Gifts, Alcohol > Spirits",
11,variation,a,Gin - 50cl,1,visible,1,4,0,,20,,gin
12,variation,b,Gin - 1l,1,visible,0,0,0,,35,,id:10
13,variable,,Cap,-1,visible,1,,0,,,Hats,
14,variation,c,Cap - Red,1,visible,1,,0,,9,,id:13
15,"simple, virtual",d,Course,1,hidden,1,,0,5,9,Events,
16,simple,e,Mug,1,visible,backorder,0,notify,,9,Kitchen,
"""
MAGENTO = """sku,store_view_code,product_type,categories,name,product_online,visibility,price,qty,is_in_stock,\
configurable_variations
a,,simple,,Gin 50,1,Not Visible Individually,20,4,1,
b,,simple,,Gin 100,1,Not Visible Individually,35,0,0,
gin,,configurable,Default Category/Alcohol,Gin,1,"Catalog, Search",20,0,1,"sku=a,size=50|sku=b,size=100"
c,,simple,Default Category/Hats,Cap,2,"Catalog, Search",9,3,1,
"""
SHOPIFY = """Title,URL handle,Product category,Type,Published on online store,Status,SKU,Option1 value,Price,\
Inventory tracker,Inventory quantity,Continue selling when out of stock,Gift card
Gin,gin,"Food, Beverages & Tobacco > Beverages",Alcohol,TRUE,active,a,50cl,20,shopify,4,deny,FALSE
,gin,,,,,b,1l,35,shopify,0,deny,
,gin,,,,,,,,,,,
Cap,cap,Hats,,TRUE,draft,,Red,9,shopify,3,deny,FALSE
Print,print,Art,,TRUE,active,d,Default Title,9,,0,deny,FALSE
Mug,mug,Kitchen,,TRUE,active,e,Default Title,9,shopify,-2,continue,FALSE
Treat,treat,,,TRUE,active,f,Default Title,9,,0,deny,TRUE
"""
SHOPWARE = """id;parent_id;product_number;active;stock;name;price_net;price_gross;categories
f1;;gin;1;0;Gin;16.8;20;Alcohol|Gifts
f2;f1;a;;4;;;;
f3;f1;b;;0;;;;
f4;;c;0;3;Cap;7.5;9;Hats
"""
BIGCOMMERCE = """Item,ID,Name,Type,SKU,Inventory Tracking,Current Stock,Price,Categories,Is Visible
Product,1,Gin,physical,gin,variant,,20,Alcohol;Gifts,TRUE
Variant,7,,,a,,4,,,
Variant,8,,,b,,0,35,,
Image,9,,,,,,,,
Product,2,Cap,physical,c,none,0,9,Hats,FALSE
Product,3,Print,physical,d,none,0,9,Art,TRUE
"""
SQUARE = """Token,Item Name,Variation Name,SKU,Categories,Price,Archived,Current Quantity Shop,Current Quantity Van
T1,Gin,50cl,a,Alcohol,20.00,N,0,4
T2,Gin,1l,b,Alcohol,variable,N,0,0
T3,Cap,Regular,c,Hats,9.00,Y,1,1
"""
GOOGLE = """id\ttitle\tprice\tsale_price\tavailability\titem_group_id\tgoogle_product_category\tgtin
a\tGin\t20.00 USD\t18.00 USD\tin stock\tg\tFood, Beverages & Tobacco > Alcohol\t1
b\tGin\t35.00 USD\t\tout of stock\tg\t\t2
c\tCap\t9.00 USD\t\tpreorder\t\tHats\t3
"""
PRESTASHOP = """Product ID;Name;Reference;Category;Price (tax excl.);Price (tax incl.);Quantity;Status;Position
1;Gin;a;Alcohol;20;24;4;1;0
1;Gin;b;Alcohol;35;42;0;1;0
2;Cap;c;Hats;9;11;5;0;1
"""
SHOPIFY_API = """{"products": [
{"id": 1, "title": "Gin", "handle": "gin", "product_type": "Alcohol", "status": "active", "variants": [
{"id": 11, "product_id": 1, "title": "50cl", "sku": "a", "price": "20.00", "inventory_quantity": 3},
{"id": 12, "product_id": 1, "title": "1l", "sku": "b", "price": "35.00", "inventory_quantity": 0}]},
{"id": 2, "title": "Cap", "handle": "cap", "product_type": "Hats", "status": "draft", "variants": [
{"id": 21, "product_id": 2, "title": "Red", "sku": "c", "price": "9.00", "inventory_quantity": 1}]}]}
"""
OUT, GONE, CHARGE = "out of stock", "archived", "not a product"


@pytest.mark.parametrize(
    ("table", "hidden"),
    [
        (WOOCOMMERCE, {"b": OUT, "c": GONE, "d": GONE}),
        (MAGENTO, {"b": OUT, "c": GONE}),
        (SHOPIFY, {"b": OUT, "Cap - Red": GONE, "f": CHARGE}),
        (SHOPWARE, {"b": OUT, "c": GONE}),
        (BIGCOMMERCE, {"b": OUT, "c": GONE}),
        (SQUARE, {"b": OUT, "c": GONE}),
        (GOOGLE, {"b": OUT}),
        (PRESTASHOP, {"b": OUT, "c": GONE}),
        (SHOPIFY_API, {"b": OUT, "c": GONE}),
    ],
    ids=["WooCommerce", "Magento", "Shopify", "Shopware", "BigCommerce", "Square", "Google", "PrestaShop", "API"],
)
def test_product_exports_give_families_categories_and_what_is_on_sale(items_of, table, hidden):
    items = items_of(table)
    gins = items.filter(pl.col("item_id").is_in(["a", "b", "gin"]))
    assert gins["family"].n_unique() == 1
    assert items.filter(pl.col("family") == gins["family"][0]).equals(gins)
    assert items.filter(in_categories(items, ["Alcohol"])).equals(gins)
    assert by_id(items, "price")["a"] == 20
    assert by_id(items, "hidden") == hidden


def test_a_variant_takes_what_only_the_first_row_says_and_not_its_siblings_size(items_of):
    items = items_of("item,item_group_id,brand,size\na,p,Acme,S\nb,p,,\nc,p,,L\nd,,,\n")
    assert items.select("family", "item_group_id", "brand", "size").rows() == [
        *(("p", "p", "Acme", size) for size in ("S", None, "L")),
        (None, None, None, None),
    ]


def test_a_grocers_family_is_a_category(items_of):
    items = items_of("item,family\na,DAIRY\nb,DAIRY\nc,BREAD\n")
    assert (by_id(items, "family"), by_id(items, "category")["a"]) == ({}, "DAIRY")
    assert by_id(items_of("item,family\na,DAIRY\n", family="family"), "family") == {"a": "DAIRY"}


def test_a_log_of_products_joins_a_table_of_variants(saved):
    table = saved("sku,product_id,price,stock,size\ns1,7,5,0,S\ns2,7,6,2,M\ns3,8,9,0,S\n", "items.csv")
    items = read_dataset({"user": [1, 1], "product_id": [7, 8]}, table).items
    assert items.select("item_id", "price", "hidden").rows() == [("7", 5, None), ("8", 9, OUT)]


@pytest.mark.parametrize(
    ("header", "cells", "hidden"),
    [
        ("status", ["Active", "Discontinued", "Sold out", ""], {"b": GONE, "c": OUT}),
        ("Verfügbarkeit", ["lieferbar", "Ausverkauft", "nicht lieferbar", ""], {"b": OUT, "c": OUT}),
        ("availability", ["in_stock", "out_of_stock", "preorder", "backorder"], {"b": OUT}),
        ("Actif", ["1", "0", "1", ""], {"b": GONE}),
        ("hidden", ["no", "yes", "", "false"], {"b": GONE}),
        ("deleted_at", ["", "2024-01-03 10:00", "NULL", "0000-00-00"], {"b": GONE}),
        ("stock", ["1200", "0", "-3", "n/a"], {"b": OUT, "c": OUT}),
        ("stock", ["0", "0", "0", ""], {}),
        ("active", ["0", "0", "0", "0"], {}),
    ],
)
def test_a_table_marks_items_as_archived_or_out_of_stock(items_of, header, cells, hidden):
    table = f"item,{header}\n" + "".join(f"{item},{cell}\n" for item, cell in zip("abcd", cells, strict=True))
    assert by_id(items_of(table), "hidden") == hidden


def test_a_signal_can_be_turned_off_and_its_column_stays_for_rules(items_of):
    table = "item,status,stock,hidden\na,active,1,no\nb,archived,0,no\n"
    assert items_of(table).select("status", "stock", "hidden (column 4)").row(1) == ("archived", "0", "no")
    assert by_id(items_of(table, status="", stock=""), "hidden") == {}


CHARGES = (
    "POSTAGE|DOTCOM POSTAGE|Next Day Carriage|PACKING CHARGE|Bank Charges|AMAZON FEE|Adjust bad debt|Manual|SAMPLES|"
    "Discount|Shipping to Canada|Standard Shipping (3-5 business days)|Tip|Route Package Protection|P&P|Bag fee|"
    "Gift Voucher £20.00|Acme E-Gift Card - $50|Rose serum sample 2ml|Versandkosten|Geschenkgutschein 25 €|Pfand 0,25|"
    "Frais de port|Carte cadeau|Gastos de envío|Spese di spedizione|Verzendkosten|送料|"
    "Shipping + handling fee|Packing and delivery fee|Bed & Breakfast Gift Voucher|Manual discount|Bottle deposit"
)
GOODS = (
    "Postage stamp print|FRENCH CARRIAGE LANTERN|VINTAGE POST OFFICE CABINET|Coffee|Toffee|JBL Charge 5|Shipping box|"
    "Gift card holder|Manual coffee grinder|Piping tip|Sample product 1|Kleine Fee|SPACEBOY GIFT WRAP|Delivery van toy|"
    "Tax guide 2024|Test tube vase|Deposit box|Tea sampler|Royal Mail post box|Discount bin sign|Heavy duty bag|"
    "Kiki's Delivery Service|Porto|Owner's manual|Bottle|Gift bag|Card|Small bag|Samples of Soul|Duty|"
    "Nail beads with bonus sample|Rose serum with free sample|Tin for gift cards|Hamper with $20 gift card|"
    "Shampoo + free sample|Shampoo & free sample|Shampoo (+ sample 5ml)|Mug + £10 gift card|Mug & Gift Card|"
    "Tasse + Geschenkgutschein|Sofa incl. delivery charge|Sofa, no delivery fee|Service manual|Sample bottle|"
    "Shipping bag"
)


def test_charges_are_known_by_their_names_and_goods_are_not_taken_for_them():
    names = [*CHARGES.split("|"), *GOODS.split("|")]
    items = read_dataset({"user": [1] * len(names), "item": range(len(names)), "description": names}).items
    assert set(items.drop_nulls("hidden")["name"]) == set(CHARGES.split("|"))


def test_charges_are_known_by_their_ids_and_categories_unless_they_are_the_goods(items_of):
    items = items_of(
        "item,name,category\na,,x\nb,,x\nc,,x\nPOST,,x\nSHIPPING,Van,x\nTIP-1,Nozzle,x\nd,Joy,Gift cards\n"
    )
    assert by_id(items, "hidden") == dict.fromkeys(["POST", "SHIPPING", "d"], CHARGE)
    assert by_id(items_of("item,name\na,Cinema gift card\nb,Book gift card\nc,Envelope\n"), "hidden") == {}


def test_rows_of_one_id_must_agree(items_of):
    with pytest.raises(InputError, match="repeats ids with different values of 'brand'"):
        items_of("item,brand\na,x\na,y\n")
    assert by_id(items_of("item,depot,stock\na,x,0\na,y,2\nb,x,0\nb,y,0\n"), "hidden") == {"b": OUT}


def test_the_items_of_an_old_model_gain_empty_columns():
    old = pl.DataFrame({"item_id": ["a"], "category": ["x|y"], "name": ["Postage"], "family": ["DAIRY"]})
    new = upgrade_items(old.with_columns(price=1.0, cost=0.5))
    assert new.select("family", "hidden", "family (own)").row(0) == (None, None, "DAIRY")
    assert in_categories(new, ["y"]).all()


SHOPIFY = "Handle,Title,Option1 Value,Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,Variant Price\n"


def test_shopify_products_may_share_a_title_or_a_sku(items_of):
    rows = "a,Mug,Default Title,,shopify,0,5\na,,,,,,\nb,Mug,Default Title,,shopify,2,6\n"
    rows += "c,Pot,S,'07,shopify,0,9\nc,,L,'07,shopify,0,8\nd,Pan,S,'90s,shopify,1,7\n"
    found = items_of(SHOPIFY + rows, sold="07").select("item_id", "price", "hidden").rows()
    assert found == [("'90s", 7, None), ("07", 8, OUT), ("Mug", 5, None)]


def test_an_archived_copy_does_not_rename_or_reprice_an_item(items_of):
    rows = "Handle,Title,Option1 Value,SKU,Price,Status\nc,Copy of Mug,S,a,1,draft\nm,Mug,S,a,5,active\n"
    assert items_of(rows).select("name", "price", "family", "hidden").rows() == [("Mug", 5, "m", None)]


def test_a_row_that_says_nothing_does_not_put_an_item_back_on_sale(items_of):
    assert by_id(items_of("sku,category,status\na,Tea,draft\na,Gifts,\nb,Tea,active\n"), "hidden") == {"a": GONE}


def test_bigcommerces_api_counts_stock_at_the_level_that_it_names(items_of):
    def product(sku, tracking, own, variants):
        listed = [{"sku": f"{sku}{n}", "inventory_level": level} for n, level in enumerate(variants)]
        return json.dumps({"name": sku, "inventory_tracking": tracking, "inventory_level": own, "variants": listed})

    rows = [product("a", "product", 0, [3]), product("b", "product", 5, [0]), product("c", "variant", 5, [0, 5])]
    assert by_id(items_of("\n".join([*rows, product("d", "none", 0, [0])]), sold="a0"), "hidden") == {
        "a0": OUT,
        "c0": OUT,
    }


def test_odoos_services_are_never_out_of_stock(items_of):
    rows = "Internal Reference,Product Type,Quantity On Hand\na,Storable Product,0\nb,Service,0\nc,Storable Product,1\n"
    assert by_id(items_of(rows), "hidden") == {"a": OUT}


@pytest.mark.parametrize("header", ["id_product", "sku"])
def test_prestashop_takes_orders_without_stock_only_where_it_says_1(items_of, header):
    rows = f"{header},quantity,out_of_stock\na,0,0\nb,0,1\nc,0,2\nd,1,1\n"
    assert by_id(items_of(rows), "hidden") == {"a": OUT, "c": OUT}
    assert by_id(items_of("reference,out_of_stock\na,0\nb,1\n"), "hidden") == {"b": OUT}


def test_escaped_text_is_read_as_the_shop_shows_it(items_of):
    record = {
        "sku": "a",
        "name": "Tom&#039;s R&D",
        "brand": "M&amp;amp;S",
        "categories": [{"id": 1, "name": "B &amp; C"}],
    }
    items = items_of(json.dumps(record))
    assert items.select("name", "brand", "category").row(0) == ("Tom's R&D", "M&S", "B & C")
    assert in_categories(items, ["B &amp; C"]).all()
