"""Columns are read by what they hold, under headers that no list has. One in doubt stops the run, and no other does."""

import re

import numpy as np
import polars as pl
import pytest

from purerec.data import Kind, net_events, read_dataset
from purerec.runtime.errors import InputError

RANDOM = np.random.default_rng(0)
ORDER = np.sort(RANDOM.integers(60, size=120))
ITEM, QUANTITY = RANDOM.integers(12, size=120), RANDOM.choice([1, 1, 1, 2, 3], 120)
PRICE = 4.25 + 3.5 * ITEM
IS_ODD = ORDER % 7 == 0  # The lines of a few orders.
VISITS = {"user": ORDER % 12, "item": ITEM, "date": [f"2024-01-{1 + order % 28:02}" for order in ORDER]}
ORDERS = VISITS | {"order_id": ORDER}
SALES = ORDERS | {"quantity": QUANTITY, "price": PRICE}


def either(usual, odd):
    return [odd if is_odd else usual for is_odd in IS_ODD]


def read(log, items=None, **columns):
    """All as text, as in a file."""
    return read_dataset(pl.DataFrame(log).cast(pl.String), items, columns=columns)


def sold(dataset):
    return net_events(dataset.events).filter(pl.col("kind") == Kind.PURCHASE)


@pytest.mark.parametrize(
    ("header", "view", "purchase"),
    [
        ("what", "view", "buy"),
        ("kind", "PRODUCT_VIEW", "ORDER_COMPLETED"),
        ("verb", "viewedProduct", "purchased"),
        ("status", "viewed", "bought"),
        ("Vorgang", "Ansicht", "Kauf"),
        ("tip", "просмотр", "покупка"),
        ("类型", "浏览", "购买"),
        ("signal", "detail-page-view", "purchase-complete"),
    ],
)
def test_a_column_of_event_words_is_the_event(header, view, purchase):
    account = read(VISITS | {header: either(view, purchase), "device": either("phone", "desktop")}).account
    assert account.kinds == {"click": (~IS_ODD).sum(), "purchase": IS_ODD.sum()}


def test_a_column_of_dates_is_the_time_unless_it_is_of_something_else():
    pairs, days = {"user": VISITS["user"], "item": ITEM}, VISITS["date"]
    others = {
        "urodziny": [f"1980-01-{1 + user:02}" for user in VISITS["user"]],
        "premiera": [f"2020-01-{1 + item:02}" for item in ITEM],
        "wysylka": [day if is_odd else None for day, is_odd in zip(days, IS_ODD, strict=True)],
    }
    assert read(pairs | others | {"kiedy": days}).events.equals(read(VISITS).events)
    with_blank_row = pl.DataFrame(pairs | {"kiedy": days}).shift().head(60)
    assert "time" in read(with_blank_row).events.columns
    assert "time" not in read(pairs | others).events.columns
    assert "time" not in read(pairs | {"kiedy": days}, time="").events.columns
    with pytest.raises(InputError, match="which column is the time, 'kiedy' or 'potem'"):
        read(pairs | {"kiedy": days, "potem": [day.replace("-01-", "-02-") for day in days]})


def test_a_flag_for_each_kind_of_event_says_which_rows_are_sales():
    log = VISITS | {"viewed": [1] * 120, "added_to_cart": QUANTITY % 2}
    assert len(sold(read(log | {"ordered": either(0, 1)}))) == IS_ODD.sum()
    with pytest.raises(InputError, match="'viewed'"):
        read(log)


def test_a_log_of_only_views_holds_no_purchases():
    assert read(VISITS | {"x": ["view"] * 120}).account.kinds == {"click": 120}
    with pytest.raises(InputError, match="--column event=x"):
        read(VISITS | {"x": ["view"] * 120, "quantity": QUANTITY})


def test_a_return_under_a_kind_of_document_undoes_an_earlier_sale():
    log = {"user": [1, 1, 1], "item": list("aba"), "time": [1, 2, 3], "Beleg": ["Rechnung", "Rechnung", "Gutschrift"]}
    assert sold(read(log))["item"].to_list() == [1]


@pytest.mark.parametrize(
    ("header", "usual", "odd"),
    [
        ("outcome", "completed", "cancelled"),
        ("Stage", "Shipped", "Refunded"),
        ("result", "success", "failed"),
        ("remark", None, "Cancelled by customer"),
        ("Stan", "Zrealizowane", "Anulowane"),
        ("Sipariş Durumu", "Teslim edildi", "İptal edildi"),
        ("Состояние", "Выполнен", "Отменён"),
        ("주문상태", "배송완료", "취소"),
        ("Was cancelled?", "FALSE", "TRUE"),
        ("Zwrot", "nie", "tak"),
        ("Status zwrotu", "Brak zwrotu", "Zwrot"),
        ("退款状态", "没有申请退款", "退款成功"),
        ("Storno-Datum", None, "2024-02-01"),
        ("Status", "Sales Order", "Quotation Sent"),
    ],
)
def test_a_column_of_statuses_is_a_status(header, usual, odd):
    assert len(sold(read(SALES | {header: either(usual, odd)}))) == (~IS_ODD).sum()


def test_a_status_counts_where_each_user_has_one_order_and_orders_have_no_ids():
    assert len(sold(read(VISITS | {"user": ORDER, "outcome": either("ok", "cancelled")}))) == (~IS_ODD).sum()


def test_a_second_status_counts_too():
    log = SALES | {"status": ["shipped"] * 120, "Money": either("paid", "refunded")}
    assert len(sold(read(log))) == (~IS_ODD).sum()


def test_a_status_may_first_appear_far_down_a_file(saved):
    text = "user,item,flag\n" + "u,a,\n" * 1000 + "u,b,cancelled\n"
    assert read_dataset(saved(text)).account.items == 1


@pytest.mark.parametrize(
    ("header", "usual", "odd"),
    [("status", 5, 6), ("Rendelés állapota", "A", "X"), ("order_status", "paid", "zap"), ("valid", 1, 0)],
)
def test_unknown_statuses_stop_the_run_until_they_are_given_meanings(header, usual, odd):
    log = SALES | {header: either(usual, odd)}
    with pytest.raises(InputError, match=rf"{header}.*--column status:"):
        read(log)
    assert len(sold(read(log, **{f"status:{odd}": "cancelled", "status:*": "sale"}))) == (~IS_ODD).sum()
    assert len(sold(read(log, status=""))) == 120


def test_a_rare_unknown_status_is_left_out_and_a_sole_one_is_a_sale():
    skipped = read(SALES | {"status": ["zap"] + ["paid"] * 119}).account.tables["events"].skipped
    assert skipped == {"an unknown status ('zap')": 1}
    assert len(sold(read(SALES | {"status": ["zap"] * 120}))) == 120


def test_event_codes_stop_the_run_until_they_are_given_meanings():
    log = VISITS | {"action_code": either(1, 4)}
    with pytest.raises(InputError, match=r"action_code.*--column event:1=view"):
        read(log)
    assert len(sold(read(log, **{"event:1": "view", "event:4": "purchase"}))) == IS_ODD.sum()


@pytest.mark.parametrize(
    "columns",
    [
        {"Počet kusů": QUANTITY, "Cena za kus": PRICE},
        {"Adet": QUANTITY, "Birim Fiyatı": PRICE},
        {"Кол-во": QUANTITY, "Цена": PRICE},
        {"수량": QUANTITY, "판매가": PRICE},
        {"Stk.": QUANTITY, "Nettopreis": PRICE, "Bruttopreis": PRICE * 1.19, "Einkaufspreis": PRICE / 2},
        {"qty": QUANTITY, "Amount": PRICE * QUANTITY, "Tax amount": PRICE / 5},
        {"qty": QUANTITY, "Amount": PRICE},
        {"qty": QUANTITY, "Total": PRICE * QUANTITY},
        {"Total": (PRICE * QUANTITY) @ (ORDER[:, None] == ORDER)},
        {"qty": QUANTITY, "x": [f"{price:.2f} €" for price in PRICE]},
        {"n": QUANTITY, "price": PRICE, "line_total": PRICE * QUANTITY},
        {"qty": QUANTITY, "price": PRICE * np.where(IS_ODD, 2, 1), "Wartość": PRICE * QUANTITY},
        {"Line: SKU": ITEM, "Line: Quantity": QUANTITY, "Line: Price": PRICE, "Line: Type": ["Line Item"] * 120},
    ],
    ids=lambda columns: "/".join(columns),
)
def test_quantities_and_prices_are_found(columns):
    log = {name: cells for name, cells in ORDERS.items() if name != "item" or "Line: SKU" not in columns}
    assert sold(read(log | columns))["revenue"].sum() == pytest.approx(PRICE @ QUANTITY)


@pytest.mark.parametrize(
    ("columns", "header", "role"),
    [
        ({"price": PRICE, "Kogus": QUANTITY}, "Kogus", "quantity"),
        ({"price": PRICE, "amount": QUANTITY}, "amount", "quantity"),
        ({"quantity": QUANTITY, "Hind": PRICE}, "Hind", "price"),
        ({"price": PRICE, "Sleva": either(0.0, 2.5)}, "Sleva", "discount"),
        ({"price": PRICE, "Return reason": either(None, "too small")}, "Return reason", "refunded"),
        ({"Preis A": PRICE, "Preis B": PRICE + 1}, "Preis B", "price"),
    ],
)
def test_a_column_in_doubt_is_named(columns, header, role):
    with pytest.raises(InputError, match=rf"{re.escape(header)}.*--column '?{role}="):
        read(ORDERS | columns)
    assert read(ORDERS | columns, **{role: ""}).account.events == 120
    assert header in read(ORDERS | columns, **{role: header}).account.tables["events"].roles.values()


ORDINARY = {
    "Country": either("Germany", "Austria"),
    "State": either("OH", "NY"),
    "Payment method": either("Credit card", "Cash on delivery"),
    "Shipping method": either("Standard", "Click and collect"),
    "Attribution": either("click", "view"),
    "Customer type": either("new", "returning"),
    "Customer status": either("active", "blocked"),
    "Email status": either("delivered", "failed"),
    "Subscription": either("active", "cancelled"),
    "Returnable": either("yes", "no"),
    "Return policy": either("30 days", "no returns"),
    "Discount code": either(None, "1010"),
    "Type": either("DEBIT", "PAYMENT"),
    "Landing page": either("cart", "checkout"),
    "Gift": either(0, 1),
    "Group": [["Bags", "Watches", "Books"][item % 3] for item in ITEM],
    "Line": [(ORDER[:row] == order).sum() + 1 for row, order in enumerate(ORDER)],
    "sales_channel_id": either(1, 2),
    "Parcels": ORDER % 3 + 1,
    "Pack": ITEM % 3 + 1,
    "Weight": ITEM * 1.25,
    "Shipping cost": either(4.95, 0.0),
    "Tax": PRICE / 5,
    "dwell": RANDOM.uniform(0, 99, 120).round(2),
}


@pytest.mark.parametrize("log", [ORDERS, ORDERS | {"price": PRICE}, SALES | {"status": ["paid"] * 120}], ids=range(3))
def test_ordinary_columns_change_nothing(log):
    assert read(log | ORDINARY).events.equals(read(log).events)


def test_a_log_is_a_tills_only_if_no_column_could_be_the_customer():
    till = {name: cells for name, cells in SALES.items() if name != "user"}
    assert read(till | {"Cashier": ORDER % 9, "Shop": ORDER % 2, "Tender": ORDINARY["Payment method"]}).account.guests
    assert read(till | {"x": [f"{user}@example.com" for user in ORDER % 12]}).account.users == 12
    for header in ("Ostja", "Loyalty card"):
        with pytest.raises(InputError, match=rf"--column '?user={header}"):
            read(till | {header: ORDER % 12})
    assert read(till | {"Ostja": ORDER % 12}, user="").account.users == 0


GONE, OUT = "archived", "out of stock"


def hidden(columns, **choices):
    """Why the items 1 and 2 are hidden, given a cell for each of them and one for all the others."""
    table = {"sku": range(12)} | {name: [cells[0], *cells[1:], *[cells[0]] * 9] for name, cells in columns.items()}
    items = read(SALES, pl.DataFrame(table).cast(pl.String), **choices).items.drop_nulls("hidden")
    return dict(items.select("item_id", "hidden").rows())


@pytest.mark.parametrize(
    ("header", "cells", "reasons"),
    [
        ("x", ["In stock", "Out of stock", "Only 2 left"], {"1": OUT}),
        ("Lieferstatus", ["sofort lieferbar", "derzeit nicht lieferbar", "2-3 Tage"], {"1": OUT}),
        ("Dostępność", ["Dostępny", "Niedostępny", "Brak"], {"1": OUT, "2": OUT}),
        ("Наличие", ["В наличии", "Нет в наличии", "Под заказ"], {"1": OUT}),
        ("在庫状況", ["在庫あり", "在庫切れ", "残りわずか"], {"1": OUT}),
        ("availability", ["in stock", "Temporarily out of stock", "Out of stock, on backorder"], {"1": OUT}),
        ("Lifecycle", ["Current", "Discontinued", "Seasonal"], {"1": GONE}),
        ("phase", ["live", "draft", "hidden"], {"1": GONE, "2": GONE}),
        ("status", ["publish", "pending", "Discontinued by supplier"], {"1": GONE, "2": GONE}),
        ("Artikelstatus", ["aktiv", "nicht aktiv", "gesperrt"], {"1": GONE, "2": GONE}),
        ("Show in shop", ["yes", "no", "yes"], {"1": GONE}),
        ("Aktywny", [1, 0, 1], {"1": GONE}),
        ("Veröffentlicht", ["1.0", "-1.0", "2.0"], {"1": GONE, "2": GONE}),
        ("stock", ["3E+00", "(1)", "−2"], {"1": OUT, "2": OUT}),
        ("Kann verkauft werden", ["WAHR", "FALSCH", "WAHR"], {"1": GONE}),
        ("Gesperrt", ["nein", "ja", "nein"], {"1": GONE}),
        ("Stan magazynowy", [4, 0, -1], {"1": OUT, "2": OUT}),
        ("Stock Berlin", [4, 0, 7], {"1": OUT}),
        ("stock", ["10+", "0 pcs", "5-10"], {"1": OUT}),
    ],
)
def test_what_is_on_sale_is_found_by_its_words(header, cells, reasons):
    assert hidden({header: cells}) == reasons


@pytest.mark.parametrize(("header", "cells"), [("Überverkäufe ermöglichen", "NNY"), ("is_inventory_tracked", "YYN")])
def test_an_item_may_be_sold_without_stock(header, cells):
    assert hidden({"stock": [5, 0, 0], header: list(cells)}) == {"1": OUT}


def test_a_tag_is_no_status_beside_a_column_of_them():
    assert hidden({"status": ["active", "draft", "active"], "Tags": ["wool", "silk", "discontinued"]}) == {"1": GONE}


def test_a_vendors_own_meaning_comes_before_any_guess():
    visibility = ["Katalog, Suche", "Einzeln nicht sichtbar", "Suche"]  # as Magento has it for every variant
    assert hidden({"product_online": [1, 1, 2], "visibility": visibility}) == {"2": GONE}


def test_ordinary_attributes_hide_nothing():
    columns = {
        "Published": [1999, 2004, 2010],
        "Condition": ["new", "used", "refurbished"],
        "State": ["OH", "NY", "TX"],
        "Zip": ["visible", "exposed", "none"],
        "Display": ["OLED", "LCD", "none"],
        "Display order": [3, 0, 2],
        "On sale": [1, 0, 1],
        "Is featured": [1, 0, 1],
        "Online only": [1, 0, 1],
        "Reviews enabled": [1, 0, 1],
        "Gift wrap": ["available", "unavailable", "available"],
        "Tax status": ["taxable", "none", "shipping"],
        "Google status": ["approved", "pending", "expired"],
        "Low stock threshold": [2, 0, 5],
        "Minimum quantity": [2, 0, 5],
        "Stock number": [2, 0, 5],
        "Lager": ["Berlin", "Wien", "Bern"],
        "Available from": ["2024-01-01", None, "2024-02-01"],
    }
    assert hidden(columns) == {}


@pytest.mark.parametrize(
    ("header", "cells", "role"),
    [
        ("status", ["A", "D", "A"], "status"),
        ("Status", [1, 2, 1], "status"),
        ("Saatavuus", ["on", "pois", "on"], "in_stock"),
    ],
)
def test_unknown_item_statuses_stop_the_run_until_they_are_given_meanings(header, cells, role):
    with pytest.raises(InputError, match=rf"{header}.*--column items.{role}:"):
        hidden({header: cells})
    assert hidden({header: cells}, **{f"items.{role}:{cells[1]}": "archived", f"items.{role}:*": "active"}) == {
        "1": GONE
    }
    assert hidden({header: cells}, **{f"items.{role}": ""}) == {}


def test_an_item_with_a_rare_unknown_status_is_kept_out():
    items = read_dataset(None, {"sku": range(200), "status": ["zap"] + ["active"] * 199}).items
    assert items.drop_nulls("hidden")["item_id"].to_list() == ["0"]


def test_a_flag_that_may_hide_items_is_named():
    with pytest.raises(InputError, match=r"'Visible to guests'.*items.status="):
        hidden({"Visible to guests": [1, 0, 1]})


def test_a_stray_cell_does_not_hide_a_column_of_prices():
    table = {"sku": range(12), "Regulärer Preis": ["n/a", *["4,50"] * 11]}
    assert read(ORDERS, table).items["price"].sum() == 11 * 4.5
    with pytest.raises(InputError, match="about 5"):
        read(ORDERS, table | {"Regulärer Preis": ["about 5", *["4,50"] * 11]})


def test_the_column_that_holds_the_logs_ids_is_the_item():
    table = {"Nr": range(100, 112), "Kood": range(12), "name": list("abcdefghijkl")}
    assert read(SALES, table).account.tables["items"].roles["item"] == "Kood"


WOOCOMMERCE = """,,,,,,,,,,,,,,,,,,,,
1,simple,0,Tea,1,0,visible,Green,taxable,1,,,0,0,0.5,1,,4.5,Drinks,,
2,simple,1,Gin,-1,0,visible,,taxable,1,,,0,0,1.5,1,,20,Drinks,,
3,simple,2,Mug,1,1,hidden,,taxable,1,,,0,0,0.5,1,,9,Home,,0
4,simple,3,Cup,1,0,visible,,none,0,0,2,0,0,0.5,1,6,7,Home,,
5,variable,4,Cap,1,0,visible,,taxable,1,,,0,0,,1,,,Hats,,
6,variation,5,Cap - S,1,0,visible,,taxable,1,3,,0,0,,0,,12,,4,
7,variation,6,Cap - M,1,0,visible,,taxable,backorder,0,,notify,0,,0,,12,,4,
"""


def test_woocommerces_products_in_a_language_that_is_not_known(saved):
    headers = (
        "ID,Tüüp,Tootekood,Nimi,Avaldatud,Esile tõstetud?,Nähtavus,Kirjeldus,Maksustamine,Laos?,Laoseis,Madal laoseis,"
        "Järeltellimine?,Üksikult?,Kaal,Arvustused?,Soodushind,Tavahind,Rubriigid,Ülem,Lisamüük"
    )
    table = saved(headers + WOOCOMMERCE.lstrip(","), "products.csv")
    items = read({"user": [1] * 3, "sku": [0, 5, 6]}, table, **{"items.item": "Tootekood"}).items
    assert items.select("name", "category", "price", "family", "hidden").rows() == [
        ("Tea", "Drinks", 4.5, None, None),
        ("Gin", "Drinks", 20, None, GONE),
        ("Mug", "Home", 9, None, GONE),
        ("Cup", "Home", 7, None, OUT),
        ("Cap", "Hats", None, "4", None),
        ("Cap - S", "Hats", 12, "4", None),
        ("Cap - M", "Hats", 12, "4", None),
    ]
