"""Order lines as shop systems export them: who bought what, whether it stood, and for how much."""

import json
import re

import polars as pl
import pytest

from purerec.data import Kind, as_ids, net_events, read_dataset, read_events, rejected_pairs
from purerec.runtime.errors import InputError


def standing(dataset):
    """Each purchase that stands: its user, item, quantity and revenue."""
    events = dataset.with_ids(net_events(dataset.events)).filter(pl.col("kind") == Kind.PURCHASE)
    columns = (events.get_column(name, default=pl.repeat(None, len(events), eager=True)) for name in AMOUNTS)
    rows = zip(events["user_id"], events["item_id"], *columns, strict=True)
    return [(user, item, quantity, revenue and round(revenue, 2)) for user, item, quantity, revenue in rows]


AMOUNTS = ("quantity", "revenue")

# In each of these Ann keeps two of a for 18 and one of b for 5. Her other lines did not stand.
EXPORTS = {
    "Shopify": """Name,Email,Financial Status,Currency,Subtotal,Total,Discount Amount,Created at,Lineitem quantity,\
Lineitem name,Lineitem price,Lineitem sku,Cancelled at,Refunded Amount,Lineitem discount
#1,Ann@example.com,paid,USD,23,28,2,2024-01-13 10:00:00 -0500,2,Mug,10,a,,0,2
#1,,,,,,,,1,Cup,5,b,,,0
#2,ann@example.com,refunded,USD,12,17,0,2024-01-14 10:00:00 -0500,1,Pot,7,c,,17,0
#2,,,,,,,,1,Cup,5,b,,,0
#3,ann@example.com,pending,USD,12,17,0,2024-01-15 10:00:00 -0500,1,Pot,7,c,2024-01-16 10:00:00 -0500,0,0
#3,,,,,,,,1,Cup,5,b,,,0
""",
    "WooCommerce": """Order Number,Order Status,Order Date,Customer User ID,Email (Billing),Order Total Amount,\
SKU,Item #,Item Name,Quantity (- Refund),Item Cost,Discount Amount
1,wc-completed,2024-01-13 10:00,0,ann@example.com,28,a,1,Mug,2,9,2
1,wc-completed,2024-01-13 10:00,0,ann@example.com,28,b,2,Cup,1,5,2
2,wc-failed,2024-01-14 10:00,0,ann@example.com,7,c,1,Pot,1,7,
3,wc-checkout-draft,2024-01-14 10:00,0,ann@example.com,7,c,1,Pot,1,7,
4,wc-processing,2024-01-15 10:00,0,ann@example.com,7,c,1,Pot,0,7,
""",
    "Magento": """item_id,order_id,parent_item_id,created_at,customer_id,customer_email,product_id,product_type,\
sku,name,qty_ordered,qty_canceled,qty_refunded,order_currency_code,price,base_price,row_total,base_row_total,\
discount_amount,base_discount_amount,amount_refunded
1,1,\\N,2024-01-13 10:00:00,\\N,ann@example.com,5,bundle,a,Set,3,0,1,SEK,100,10,300,30,30,3,90
2,1,1,2024-01-13 10:00:00,\\N,ann@example.com,6,simple,part,Lid,3,0,1,SEK,100,10,300,30,0,0,0
3,2,\\N,2024-01-14 10:00:00,\\N,ann@example.com,7,simple,b,Cup,1,0,0,EUR,5,5,5,5,0,0,0
4,2,\\N,2024-01-14 10:00:00,\\N,ann@example.com,8,simple,c,Pot,2,2,0,EUR,7,7,14,14,0,0,0
5,2,\\N,2024-01-14 10:00:00,\\N,ann@example.com,9,simple,d,Pan,1,0,1,EUR,7,7,7,7,0,0,7
""",
    "BigCommerce": """Order ID,Customer Email,Order Date,Order Status,Order Total (inc tax),Product Details
1,ann@example.com,13/01/2024,Partially Shipped,23,"Product ID: 1, Product Qty: 2, Product SKU: a, Product Name: Mug, \
big | blue, Product Weight: 1, Product Unit Price: 9.00, Product Total Price: 18.00|Product ID: 2, Product Qty: 1, \
Product SKU: , Product Name: b, Product Weight: 1, Product Unit Price: 5.00, Product Total Price: 5.00"
2,ann@example.com,14/01/2024,Declined,7,"Product ID: 3, Product Qty: 1, Product SKU: c, Product Unit Price: 7.00"
""",
    "PrestaShop": """id_order;email;date_add;current_state;product_id;product_name;product_quantity;\
product_quantity_refunded;product_price;unit_price_tax_incl;total_price_tax_incl;product_reference
1;ann@example.com;2024-01-13 10:00:00;5;a;Mug;2;0;8.333333;9.000000;18.000000;M1
1;ann@example.com;2024-01-13 10:00:00;5;b;Cup;2;1;4.166667;5.000000;10.000000;C1
2;ann@example.com;2024-01-14 10:00:00;6;c;Pot;1;0;5.833333;7.000000;7.000000;P1
3;ann@example.com;2024-01-15 10:00:00;7;c;Pot;1;0;5.833333;7.000000;7.000000;P1
""",
    "Shopware": """id;parent_id;order_number;order_date_time;email;order_state;type;label;product_number;quantity;\
unit_price;total_price
l1;;1;2024-01-13T10:00:00+00:00;ann@example.com;completed;product;Set;a;2;9;18
l2;l1;1;2024-01-13T10:00:00+00:00;ann@example.com;completed;product;Lid;part;2;0;0
l3;;1;2024-01-13T10:00:00+00:00;ann@example.com;completed;promotion;Winter;;1;-1;-1
l4;;2;2024-01-14T10:00:00+00:00;ann@example.com;in_progress;product;Cup;b;1;5;5
l5;;3;2024-01-15T10:00:00+00:00;ann@example.com;cancelled;product;Pot;c;1;7;7
""",
    "Amazon": """amazon-order-id,purchase-date,buyer-email,order-status,product-name,sku,asin,item-status,quantity,\
currency,item-price,item-tax,item-promotion-discount
1-1,2024-01-13T10:00:00+00:00,ann@example.com,Shipped,Mug,a,B01,Shipped,2,EUR,20.00,3,2.00
1-1,2024-01-13T10:00:00+00:00,ann@example.com,Shipped,Pot,c,B03,Cancelled,1,,,,
1-2,2024-01-14T10:00:00+00:00,ann@example.com,Pending,Cup,b,B02,Unshipped,1,EUR,5.00,1,
""",
    "Etsy": """Sale Date,Item Name,Buyer,Quantity,Price,Discount Amount,Item Total,Currency,Transaction ID,Listing ID,\
Order ID,SKU
01/13/24,Mug,ann@example.com,2,18.00,23.00,36,USD,7,a,1,
01/13/24,Cup,ann@example.com,1,10.00,0.00,10,USD,8,b,1,C1
""",
    "Square": """Date,Time,Category,Item,Qty,Price Point Name,SKU,Gross Sales,Discounts,Net Sales,Transaction ID,\
Event Type,Customer ID,Customer Name,Itemization Type
2024-01-13,10:00:00,Kitchen,Mug,2.0,Regular,a,$20.00,-$2.00,$18.00,T1,Payment,ann@example.com,Ann,Physical Good
2024-01-13,10:00:00,None,b,1.0,Regular,,$5.00,$0.00,$5.00,T1,Payment,ann@example.com,Ann,Physical Good
2024-01-13,10:00:00,None,Custom Amount,1.0,,,$3.00,$0.00,$3.00,T1,Payment,ann@example.com,Ann,Custom Amount
2024-01-13,11:00:00,Kitchen,Pot,1.0,Regular,c,$7.00,$0.00,$7.00,T2,Payment,ann@example.com,Ann,Physical Good
2024-01-14,10:00:00,Kitchen,Pot,-1.0,Regular,c,-$7.00,$0.00,-$7.00,T2,Refund,ann@example.com,Ann,Physical Good
""",
    "a German sheet with merged cells": """Bestellnummer;Bestelldatum;E-Mail;Status;Artikelnummer;Bezeichnung;Menge;\
Einzelpreis;Rabatt (%)
1;13.01.2024;ann@example.com;Teilweise erstattet;a;Becher;2;10,00;10
;;;;b;Tasse;1;5,00;0
2;14.01.2024;ann@example.com;Storniert;c;Topf;1;7,00;0
;;;;b;Tasse;1;5,00;0
""",
    "French": """N° commande;Date de commande;Courriel;Statut;Référence produit;Désignation;Quantité;\
Prix unitaire;Remise
1;13/01/2024;ann@example.com;Livrée;a;Bol;2;10,00 €;10 %
1;13/01/2024;ann@example.com;Livrée;b;Tasse;1;5,00 €;
2;14/01/2024;ann@example.com;Remboursée;c;Pot;1;7,00 €;
3;14/01/2024;ann@example.com;Erreur de paiement;c;Pot;1;7,00 €;
""",
    "a rate of discount, and a flag on one line": """OrderID,CustomerID,ProductID,UnitPrice,Quantity,Discount,Returned
1,ann@example.com,c,7,1,0,Yes
1,ann@example.com,a,10,2,0.1,
1,ann@example.com,b,5,1,0,
""",
    "a bundle's parts": """order_id,email,sku,line_type,qty,price
1,ann@example.com,a,bundle,2,9
1,ann@example.com,c,component,2,7
1,ann@example.com,b,product,1,5
""",
    "records whose discount and revenue are the order's": """\
{"order_id": 1, "email": "ann@example.com", "revenue": 23, "discount": 23, "contents": [{"id": "a", "quantity": 2, \
"price": 18}, {"id": "b", "quantity": 1, "price": 10}]}
""",
    "Segment, with only SKUs": """\
{"event": "Product Viewed", "userId": "ann@example.com", "properties": {"sku": "c", "price": 7}}
{"event": "Order Completed", "userId": "ann@example.com", "properties": {"order_id": 1, "revenue": 23, "cart": [\
{"sku": "a", "price": 9, "quantity": 2}, {"sku": "b", "price": 5, "quantity": 1}]}}
""",
    "a total on every line": """order_id,email,sku,qty,price,total_price
1,ann@example.com,a,2,9,23
1,ann@example.com,b,1,5,23
""",
    "a row for each change of status": """order_id,time,email,sku,qty,price,status
1,2024-01-12,ann@example.com,a,2,9,pending
1,2024-01-13,ann@example.com,a,2,9,paid
1,2024-01-14,ann@example.com,a,2,9,shipped
2,2024-01-13,ann@example.com,b,1,5,refund denied
3,2024-01-13,ann@example.com,c,1,7,paid
3,2024-01-15,ann@example.com,c,1,7,refunded
4,2024-01-15,ann@example.com,b,1,5,paid
4,2024-01-16,ann@example.com,b,1,5,cancelled
4,2024-01-17,ann@example.com,b,1,5,refunded
""",
    "a cart among the orders": """order_id,email,sku,qty,price,status
1,ann@example.com,a,2,9,complete
1,ann@example.com,b,1,5,complete
2,ann@example.com,c,1,7,cart
3,ann@example.com,c,1,7,canceled
""",
    "a negative line beside a status": """order_id,time,email,sku,qty,price,status
1,2024-01-12,ann@example.com,a,2,9,paid
1,2024-01-12,ann@example.com,b,1,5,paid
2,2024-01-13,ann@example.com,b,1,5,refunded
2,2024-01-15,ann@example.com,b,-1,5,refunded
""",
}


def line(sku, quantity, price, **more):
    return {"id": 9, "name": sku.upper(), "sku": sku, "product_id": 1, "quantity": quantity, "price": price, **more}


def order(number, *lines, **more):
    return {"id": number, "created_at": "2024-01-13T10:00:00Z", "currency": "EUR", "line_items": lines, **more}


ANN = {"customer": {"id": None, "email": "ann@example.com"}, "email": "ann@example.com", "total_price": "99"}
EXPORTS["Shopify's API"] = json.dumps(
    {
        "orders": [
            order(
                1, line("a", 2, "10.00", total_discount="2.00"), line("b", 1, "5.00"), financial_status="paid", **ANN
            ),
            order(2, line("c", 1, "7.00"), financial_status="voided", **ANN),
            order(3, line("c", 1, "7.00"), financial_status="paid", test=True, **ANN),
        ]
    }
)
ANN = {"customer_id": 0, "billing": {"email": "ann@example.com"}, "total": "99"}
EXPORTS["WooCommerce's API"] = json.dumps(
    [
        order(1, line("a", 2, 9, subtotal="20", total="18"), line("b", 1, 5, total="5"), status="completed", **ANN),
        order(2, line("c", 1, 7, total="7"), status="cancelled", **ANN),
    ]
)


@pytest.mark.parametrize("name", EXPORTS)
def test_what_stands_of_an_export(saved, name):
    dataset = read_dataset(saved(EXPORTS[name]))
    assert standing(dataset) == [("ann@example.com", "a", 2, 18), ("ann@example.com", "b", 1, 5)]
    assert dataset.account.warnings == []


@pytest.mark.parametrize("written", [" {}", "{}.0"])
def test_status_codes_survive_a_spreadsheet(saved, written):
    rows = re.sub(r"(?<=:00;)\d", lambda code: written.format(code[0]), EXPORTS["PrestaShop"])
    assert standing(read_dataset(saved(rows))) == [("ann@example.com", "a", 2, 18), ("ann@example.com", "b", 1, 5)]


def test_an_item_that_is_added_to_an_order_later_counts_again():
    lines = {"user": [1, 1], "order_id": [1, 1], "item": ["a", "a"], "time": [1, 2], "status": ["paid", "paid"]}
    assert len(standing(read_dataset(lines))) == 2


def test_the_steps_around_a_purchase_are_no_further_purchases():
    types = ["Subscribed to Back in Stock", "payment_started", "Ordered Product", "Fulfilled Order", "Delivered Order"]
    assert read_dataset({"user": [1] * 5, "item": [1] * 5, "event": types}).account.kinds == {"cart": 2, "purchase": 1}


@pytest.mark.parametrize("orders", [[1, 1, 2], [None, None, 2]])
def test_one_customers_discount_does_not_reach_another(orders):
    lines = {"user": [1, 2, 3], "order_id": orders, "item": list("abc"), "price": [10] * 3}
    dataset = read_dataset(lines | {"line_discount": [4, 0, 0], "order_discount": [4, 2, 0]})
    assert [row[3] for row in standing(dataset)] == [6, 8, 10]


def test_stripes_payments(saved):
    rows = """id,Created date (UTC),Amount,Amount Refunded,Currency,Converted Amount,Converted Amount Refunded,\
Description,Status,Customer ID,Customer Email
ch_1,2024-01-13 10:00:00,250.00,50.00,sek,25.00,5.00,Course,Paid,cus_1,ann@example.com
ch_2,2024-01-13 11:00:00,9.00,9.00,eur,9.00,9.00,Book,Paid,cus_1,ann@example.com
ch_3,2024-01-13 12:00:00,9.00,0.00,eur,9.00,0.00,Book,Failed,cus_2,bo@example.com
ch_4,2024-01-13 13:00:00,9.00,0.00,eur,9.00,0.00,Poster,Paid,,ann@example.com
"""
    assert standing(read_dataset(saved(rows))) == [("cus_1", "Course", None, 20), ("cus_1", "Poster", None, 9)]


STATUSES = {
    "sale": "paid|Partially refunded|partially_refunded|Not Returned|On hold|Pending payment|Unfulfilled|Return "
    "requested|Refund cancelled|Abgeschlossen|Teilerstattung|Remboursement partiel|Entregado|已完成|Awaiting Pickup|"
    "Quote accepted|Label printed",
    "return": "REFUNDED|wc-refunded|Returned|Shipped - Returned to Seller|Rückerstattet|Remboursé|Reembolsado|Devuelto|"
    "Rimborsato|Terugbetaald|已退款|返品|chargeback",
    "none": "Cancelled|canceled|CANCELED|voided|Payment failed|Declined|Incomplete|expired|Storniert|Fehlgeschlagen|"
    "Annulée|Cancelado|Anulado|Annullato|Geannuleerd|Anulowane|İptal edildi|"
    "Отменён|已取消|キャンセル済み|OrderCancelled|Payment timeout|Not approved|Aborted|Quote",
}


def test_statuses_in_many_words():
    outcomes = {status: outcome for outcome, statuses in STATUSES.items() for status in statuses.split("|")}
    dataset = read_dataset({"user": [1] * len(outcomes), "item": list(outcomes), "status": list(outcomes)})
    found = dict.fromkeys(outcomes, "none") | dict.fromkeys(dataset.items["item_id"], "return")
    assert found | {row[1]: "sale" for row in standing(dataset)} == outcomes
    assert dataset.account.warnings == []
    rejected = rejected_pairs(dataset.with_ids(dataset.events))["item_id"]
    assert set(rejected) == set(STATUSES["return"].split("|"))


def test_an_orders_discount_and_refund_are_shared_among_its_lines():
    lines = {"user": [1] * 3, "order_id": [1, 1, 2], "item": list("abc"), "price": [30, 10, 5]}
    for header in ("order_discount", "refunded_amount"):
        for amounts in ([8, None, 0], [8, 8, 0]):
            assert [row[3] for row in standing(read_dataset(lines | {header: amounts}))] == [24, 8, 5]
    assert [row[3] for row in standing(read_dataset(lines | {"discount": ["SUMMER", None, None]}))] == [30, 10, 5]
    assert [row[3] for row in standing(read_dataset(lines | {"discount": [3, 0, 1], "line_total": [27, 10, 4]}))] == [
        27,
        10,
        4,
    ]


@pytest.mark.parametrize(
    ("header", "discounts", "revenue"),
    [
        ("discount", [3, 0], [37, 10]),
        ("discount", [0.5, 0], [20, 10]),
        ("discount", [5, 20], [38, 8]),
        ("discount", [1, 0], [40, 10]),
        ("discount_amount", [0.5, 0], [39.5, 10]),
        ("discount_pct", [5, 0], [38, 10]),
    ],
)
def test_a_discount_is_an_amount_or_a_rate(header, discounts, revenue):
    lines = {"user": [1, 1], "item": ["a", "b"], "price": [40, 10], header: discounts}
    assert read_events(lines)["revenue"].to_list() == revenue


def test_a_stray_cell_does_not_switch_a_column_off(saved):
    header = "user,item,price,discount_amount,currency,cancelled_at\n"
    rows = ",,,(EUR),,\n1,a,9,2,EUR,\n1,b,9,1,eur.,\n1,c,9,0,EUR,45343.3\n"
    assert read_dataset(saved(header + rows)).events["revenue"].to_list() == [7, 8]
    with pytest.raises(InputError, match=r"'discount_amount'.*row 4"):
        read_dataset(saved(header + rows.replace(",1,eur", ",about 1,eur")))


def test_columns_that_only_look_like_statuses_undo_nothing():
    others = {"state": ["OH", "NY"] * 10, "test": [1, 0] * 10, "return_date": ["2024-01-20"] * 20}
    account = read_dataset({"user": [1] * 20, "item": range(20), "date": ["2024-01-13"] * 20, **others}).account
    assert (account.kinds, account.warnings) == ({"purchase": 20}, [])


def test_a_purchase_that_a_tracker_sent_twice_counts_once():
    rows = [(1, "T1", 1), (1, "T1", 2), (1, "T2", 3), (2, "0", 4), (2, "0", 5), (3, "0", 6), (3, None, 7), (3, None, 8)]
    log = pl.DataFrame(rows, ["user", "transaction_id", "time"], orient="row").with_columns(item=1, event=pl.lit("buy"))
    assert read_dataset(log).events["time"].dt.second().to_list() == [1, 3, 4, 5, 6, 7, 8]


def test_an_orders_total_counts_once():
    lines = {"user": [1] * 6, "order_id": [1, 1, 2, 2, 3, 3], "item": list("abcdef"), "revenue": [8, 8, 6, 6, 4, 4]}
    assert read_events(lines)["revenue"].sum() == 18
    assert read_events(lines | {"revenue": [5] * 6})["revenue"].sum() == 30


def test_currencies_are_never_added():
    lines = {"user": [1] * 3, "item": list("abc"), "price": [5, 6, 900], "currency": ["EUR", "eur", "JPY"]}
    dataset = read_dataset(lines)
    assert dataset.events["revenue"].to_list() == [5, 6, None]
    assert "1 rows in another currency than EUR" in dataset.account.warnings[0]
    table = read_dataset({"user": [1], "item": ["a"]}, {key: lines[key] for key in ("item", "price", "currency")})
    assert table.items["price"].to_list() == [5, 6, None]


@pytest.mark.parametrize(("local", "revenue"), [([10, 1500], [11, 10]), ([10, 9.1], [10, 9.1])])
def test_ga4s_local_prices_count_only_where_they_are_of_one_currency(saved, local, revenue):
    events = [
        {
            "event_name": "purchase",
            "event_timestamp": 1705154700000000 + number,
            "event_params": [{"key": "ga_session_id", "value": {"int_value": 70 - number}}],
            "user_id": "ann" if number else None,
            "user_pseudo_id": "1.2",
            "device": {"category": "mobile"},
            "ecommerce": {"transaction_id": "T1", "purchase_revenue": 99},
            "items": [
                {
                    "item_id": f"p{number}",
                    "price": price,
                    "price_in_usd": usd,
                    "item_revenue": price,
                    "item_revenue_in_usd": usd,
                }
            ],
        }
        for number, (price, usd) in enumerate(zip(local, [11, 10], strict=True))
    ]
    dataset = read_dataset(saved("\n".join(map(json.dumps, events))))
    assert dataset.events.select("session", "order", "revenue").rows() == [(1, 0, revenue[0]), (0, 0, revenue[1])]
    assert dataset.account.tables["events"].roles["price"] == "items.price" + "_in_usd" * (local != revenue)
    assert (dataset.users["user_id"].to_list(), dataset.account.categories) == (["ann"], 0)


@pytest.mark.parametrize(
    ("ids", "guests"),
    [
        (["NULL", "17.0", "18.0", "19.0"], 1),
        (["0", "12346", "12350", "12351"], 1),
        (["0", "u1", "u2", "u3"], 1),
        (["-1", "1", "2", "3"], 1),
        (["0"] * 9 + ["1", "2", "3"], 9),
        (["NA"] * 9 + ["u1", "u2", "u3"], 9),
        (["n/a", "a@example.com", "b@example.com", "c@example.com"], 1),
        (["00000000-0000-0000-0000-000000000000", *(f"{n}b9f1c2e-0000-4000-8000-00000000000a" for n in range(3))], 1),
        (["Guest", "\\N", "(not set)", "ann"], 3),
        (["0", "0", "1", "2", "3"], 0),
        (["NA", "NB", "NC", "ND"], 0),
        (["NA"], 0),
    ],
)
def test_a_placeholder_is_no_user_where_it_stands_out(ids, guests):
    account = read_dataset({"user": ids, "item": ["a"] * len(ids)}).account
    assert (account.events, account.rows_skipped) == (len(ids) - guests, guests)


def test_an_id_that_several_addresses_share_stands_for_guests():
    log = {"customer_id": [0, 0, 1, 2, 3], "email": [f"{name}@example.com" for name in "abcdb"], "item": [1] * 5}
    assert read_events(log, sort=False)["user_id"].to_list() == ["a@example.com", "3", "1", "2", "3"]


def test_a_visitor_is_the_user_who_signed_in_there():
    rows = [("7", "x"), (None, "x"), (None, "y"), ("8", "shared"), ("9", "shared"), (None, "shared"), (None, "7")]
    log = pl.DataFrame(rows, ["user_id", "anonymous_id"], orient="row").with_columns(item=pl.int_range(7))
    with pytest.warns(UserWarning, match="1 for no user"):
        assert read_events(log, sort=False)["user_id"].to_list() == ["7", "7", "y", "8", "9", "visitor 7"]
    assert read_dataset(log, columns={"user": "user_id"}).account.events == 3


def test_e_mail_addresses_ignore_case_everywhere():
    users = {"email": ["ANN@example.com"], "age": [30]}
    dataset = read_dataset({"email": ["Ann@Example.com", "ann@example.com", "Bo"], "item": [1] * 3}, users=users)
    assert dataset.users.rows() == [("Bo", None), ("ann@example.com", "25-34")]
    assert as_ids(["ANN@example.com", "Bo"], dataset.users["user_id"]).to_list() == ["ann@example.com", "Bo"]
    assert as_ids("Old@example.com", pl.Series(["Old@example.com"])).to_list() == ["Old@example.com"]


def test_a_line_without_an_id_goes_by_its_name_but_a_page_does_not():
    lines = {"user": [1] * 4, "sku": ["a", None, None, None], "title": ["Mug", "Mug", "Cup", "Home"]}
    dataset = read_dataset(lines | {"qty": [1, 1, 1, None]})
    assert [row[1] for row in standing(dataset)] == ["Cup", "a", "a"]


def test_a_bare_name_is_the_items_only_if_it_goes_with_the_item():
    lines = {"user": [1, 1, 2, 2], "item": list("abab")}
    assert read_dataset(lines | {"name": ["Mug", "Cup"] * 2}).items["name"].to_list() == ["Mug", "Cup"]
    assert read_dataset(lines | {"name": ["Ann", "Ann", "Bo", "Bo"]}).items["name"].to_list() == [None, None]


def test_a_line_without_an_id_finds_its_row_by_name():
    table = {"sku": [None, "t", None], "name": ["Gin", "Tea", "Heading"], "category": ["Alcohol", "Soft", None]}
    for skus, listed in (([None, "t"], None), ([None, None], None), ([None, "t"], "g")):
        table["sku"][0] = listed
        items = read_dataset({"user": [1, 1], "sku": skus, "item_name": ["Gin", "Tea"]}, table).items
        assert dict(items.select("name", "category").drop_nulls().rows()) == {"Gin": "Alcohol", "Tea": "Soft"}


def test_no_needless_question():
    lines = {"user_id": [None, None], "customer_id": [1, 2], "sku": ["s1", "s2"], "product_id": [7, 8]}
    assert read_dataset(lines, {"id": [7, 8, 9]}).items["item_id"].to_list() == ["7", "8", "9"]
    assert read_dataset(lines, {"id": [1, 2], "sku": ["s1", "s2"]}).items["item_id"].to_list() == ["s1", "s2"]
    assert read_dataset(lines | {"user_id": ["NULL"] * 2, "product_id": ["s1", "s2"]}).account.users == 2


@pytest.mark.parametrize(
    ("ratings", "low"),
    [
        ([0.5, 2.5, 3, 5, None], 2),
        ([1, 5, 6, 10], 2),
        ([0, 1, 1], 1),
        ([-1, 1], 1),
        ([-7.5, -1, 2, 9], 2),
        ([2, 0, 0, 0, 9], 1),
        ([2, -1, 8, 9], 1),
        ([1] * 30 + [2, 9], 0),
        ([2.3, 4.1, 4.7], 0),
    ],
)
def test_a_low_rating_is_a_dislike(ratings, low):
    events = read_dataset(
        {
            "user": ["u"] * len(ratings),
            "item": range(10, 10 + len(ratings)),
            "rating": pl.Series(ratings, dtype=pl.Float64),
        }
    ).events
    assert events["kind"].to_list() == [Kind.DISLIKE] * low + [Kind.PURCHASE] * (len(ratings) - low)
    assert (len(net_events(events)), len(rejected_pairs(events))) == (len(ratings) - low, low)


def test_ratings_as_people_write_them():
    ratings = ["1 out of 5 stars", "2,5/5", "★★☆☆☆", "★★★★☆", "not rated"]
    events = read_events({"item": list("abcde"), "rating": ratings}, user="u")
    assert events["kind"].to_list() == [Kind.DISLIKE] * 3 + [Kind.PURCHASE] * 2


def test_a_sale_with_a_low_rating_stands_and_is_rejected_until_it_is_bought_again():
    lines = {"user": [1] * 3, "item": list("abb"), "time": [1, 1, 2], "qty": [1] * 3, "stars": [1, 2, 5]}
    dataset = read_dataset(lines)
    assert len(standing(dataset)) == 3
    assert rejected_pairs(dataset.with_ids(dataset.events)).rows() == [("1", "a")]


def test_a_refund_that_names_only_its_order_returns_all_its_lines():
    rows = [
        ("ann", "a", "purchase", "T1", 1, 2, 10),
        ("ann", "b", "purchase", "T1", 1, 1, 5),
        ("ann", "b", "purchase", "T2", 2, 1, 5),
        ("ann", "b", "refund", "T1", 3, 1, 5),
        ("a server", None, "refund", "T1", 4, None, None),
        ("a server", None, "refund", "T1", 5, None, None),
        ("ann", None, "refund", "T2", 6, None, 2),
        ("ann", None, "refund", "T9", 7, None, None),
    ]
    log = pl.DataFrame(rows, ["user", "item", "event", "transaction_id", "time", "quantity", "price"], orient="row")
    dataset = read_dataset(log)
    assert standing(dataset) == [("ann", "b", 1, 5)]
    returns = dataset.events.filter(pl.col("kind") == Kind.RETURN)
    assert returns.select("item", pl.col("time").dt.second(), "quantity").rows() == [(0, 4, 2), (1, 3, 1)]


@pytest.mark.parametrize(
    ("more", "revenue"),
    [
        ({"total": [50, 50], "refunded_amount": [45, 45]}, [3, 1]),
        ({"total": [50, None], "refunded_amount": [50, None]}, []),
        ({"status": ["partially refunded"] * 2, "refunded_amount": [45, 45]}, [0, 0]),
    ],
)
def test_a_refund_is_a_share_of_all_that_was_paid(more, revenue):
    lines = {"user": [1, 1], "order_id": [1, 1], "item": ["a", "b"], "price": [30, 10]}
    assert [row[3] for row in standing(read_dataset(lines | more))] == revenue


def test_odoos_export_for_import(saved):
    rows = """name,partner_id,date_order,state,order_line/product_id,order_line/product_uom_qty,order_line/price_unit,\
order_line/discount
S1,ann@example.com,2024-01-13 10:00:00,sale,[a] Mug,2,10,10
,,,,[b] Cup,1,5,0
S2,ann@example.com,2024-01-14 10:00:00,sent,[c] Pot,1,7,0
S3,ann@example.com,2024-01-15 10:00:00,cancel,[c] Pot,1,7,0
"""
    assert standing(read_dataset(saved(rows))) == [("ann@example.com", "a", 2, 18), ("ann@example.com", "b", 1, 5)]


def test_a_wide_records_order_is_never_its_lines_id(saved):
    wide = {f"field {number}": number for number in range(40)}
    lines = [line("a", 1, 5) | {"id": 1}, line("b", 1, 5) | {"id": 2}]
    path = saved(json.dumps([{"line_items": lines, "customer_id": 7, "id": 3, **wide}]))
    readings = [read_dataset(path).account.tables["events"] for _ in range(3)]
    assert readings[0].roles["order"] == "id"
    assert readings[0] == readings[1] == readings[2]
