"""Roles, event kinds, attributes, the account and splits."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from purerec.data import Kind, as_ids, read_dataset, read_events, rejected_pairs
from purerec.runtime.errors import InputError


def log(**columns):
    rows = len(next(iter(columns.values())))
    return pl.DataFrame({"user": ["u"] * rows, "item": [f"p{n:02}" for n in range(rows)], **columns})


def assert_same(one, other):
    for table in ("events", "users", "items"):
        assert_frame_equal(getattr(one, table), getattr(other, table), check_exact=True)


@pytest.mark.parametrize(
    ("header", "row", "roles"),
    [
        ("USER_ID,ITEM_ID,EVENT_TYPE,EVENT_VALUE,TIMESTAMP", "1,2,click,,1705154700", "user item event - time"),
        (
            "event_date,event_timestamp,event_name,user_pseudo_id,item_id,item_name,item_category,item_revenue",
            "20240113,1705154700000000,purchase,1.2,a,A,tea,3",
            "- time event user item name category line_price",
        ),
        (
            "Name,Email,Paid at,Total,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,Id",
            "#1,a@example.com,2024-01-14,9,2024-01-13 09:05:00 -0500,1,A,3,a,77",
            "order user - - time quantity name price item -",
        ),
        (
            "clk,time_stamp,userid,adgroup_id,cate_id,customer,price,final_gender_code,age_level",
            "0,1705154700,1,2,3,4,5,1,3",
            "click time user item category - price gender age",
        ),
    ],
)
def test_usual_exports_need_no_options(saved, header, row, roles):
    expected = {role: name for role, name in zip(roles.split(), header.split(","), strict=True) if role != "-"}
    assert read_dataset(saved(f"{header}\n{row}")).account.tables["events"].roles == expected


def test_later_lines_of_a_shopify_order_take_its_customer_and_time(saved):
    lines = ["Name,Email,Created at,Lineitem sku", "#1,a,2024-01-13,x", "#1,,,y", "#2,,2024-01-14,x", "#2,,,y"]
    dataset = read_dataset(saved("\n".join(lines)))
    assert (dataset.account.events, dataset.account.rows_skipped, dataset.account.users) == (2, 2, 1)
    assert dataset.account.last_time == "2024-01-13T00:00:00Z"


@pytest.mark.parametrize(
    ("role", "first", "second"),
    [
        ("user", {"customer_id": "c"}, {"user": "u"}),
        ("item", {"sku": "s"}, {"item": "p00"}),
        ("price", {"price": "1"}, {"Unit Price": "2"}),
        ("time", {"timestamp": "2024-01-01"}, {"created_at": "2024-03-01"}),
        ("time", {"order_date": "2024-01-01"}, {"invoice_date": "2024-03-01"}),
        ("time", {"order_date": "2024-01-01"}, {"created_at": "2024-03-01"}),
    ],
)
def test_two_fitting_headers_get_a_question_that_an_option_answers(role, first, second):
    events = log(**{header: [value] for header, value in (first | second).items()})
    with pytest.raises(InputError, match=f"which column is the {role}") as question:
        read_dataset(events)
    for header in (*first, *second):
        assert f"{role}={header}" in str(question.value)
        assert read_dataset(events, columns={role: header}).account.tables["events"].roles[role] == header


@pytest.mark.parametrize(
    "columns", [{"prize": "a"}, {"price": "nothing"}, {"user": 0}, {"user": 9}, {"user": 2, "item": 2}, {"item": ""}]
)
def test_choices_that_fit_nothing_are_refused(columns):
    with pytest.raises(InputError, match="--column"):
        read_dataset(log(a=[1]), columns=columns)


def test_choices_reach_the_table_that_has_the_header(saved):
    events, items = pl.DataFrame({"who": ["u"], "what": ["a"]}), saved("a,tea,2.5\nb,tea,3\n", "items.csv")
    named = pl.DataFrame({"what": ["a", "b"], "aisle": ["tea", "tea"], "msrp": [2.5, 3.0]})
    ids = {"user": "who", "item": "what"}
    by_name = read_dataset(events, named, columns=ids | {"category": "aisle", "price": "MSRP"})
    assert_same(
        by_name, read_dataset(events, items, columns=ids | {"items.item": 1, "items.category": 2, "items.price": 3})
    )
    assert by_name.items[:, :5].rows() == [("a", "tea", None, 2.5, None), ("b", "tea", None, 3.0, None)]


@pytest.mark.parametrize(
    ("header", "value", "option"),
    [
        ("wann", "13.01.2024", "time=wann"),
        ("x", "1705154700", "time=x"),
    ],
)
def test_an_unrecognised_column_that_matters_is_pointed_out(header, value, option):
    assert f"--column {option}" in str(read_dataset(log(**{header: [value]})).account)


def test_a_no_break_space_in_an_id_is_a_space():
    users = read_dataset({"user": ["Ann Lee", "Ann\xa0Lee"], "item": [1, 1]}).users["user_id"]
    assert users.to_list() == as_ids("Ann\xa0Lee").to_list() == ["Ann Lee"]


def test_an_id_is_the_same_with_an_exporters_decimal_place():
    assert read_dataset({"user": ["7", "7.0", "A1"], "item": [1] * 3}).users["user_id"].to_list() == ["7", "A1"]


def test_an_id_finds_its_row_in_another_case_or_without_its_zeros():
    table = {"sku": ["SK-1", "SK-2", "108", "7", "07"], "category": ["Wine", "Tea", "Gin", "x", "y"]}
    dataset = read_dataset({"user": [1] * 5, "sku": ["SK-1", "sk-1", "sk-2", "0108", "007"]}, table)
    assert dict(dataset.items.select("item_id", "category").rows()) == {
        **{"SK-1": "Wine", "SK-2": "Tea", "108": "Gin"},
        **{"007": None, "7": "x", "07": "y"},
    }
    assert dataset.with_ids(dataset.events)["item_id"].to_list() == ["007", "108", "SK-1", "SK-1", "SK-2"]
    assert dataset.account.matches["items"].matched == 3


def test_headers_cannot_steer_the_terminal():
    assert "\x1b" not in str(read_dataset(log(**{"\x1b[2J": [1], "*": [2], "^a$": [3]})).account)


TYPES = {
    Kind.IMPRESSION: ["impression", "view_item_list", "no_click", "Not clicked"],
    Kind.CLICK: ["pv", "View", "view_item", "Product Viewed", "select_item", "click", "watch"],
    Kind.CART: ["cart", "fav", "addtocart", "AddToCart", "add_to_wishlist", "begin_checkout"],
    Kind.PURCHASE: ["buy", "PURCHASE", "transaction", "Order Completed", "checkout_completed", "checkout"],
    Kind.RETURN: ["return", "refund", "order_cancelled", "Retoure"],
    Kind.DISLIKE: ["dislike", "thumbs_down"],
}


def test_event_types_mean_what_they_say():
    known = [name for names in TYPES.values() for name in names]
    dataset = read_dataset(log(event=[*known, "remove_from_cart", "Order Updated", "zap", None]))
    assert dataset.events["kind"].to_list() == [kind for kind, names in TYPES.items() for _ in names]
    assert dataset.account.rows_skipped == 4
    assert any("'zap'" in warning for warning in dataset.account.warnings)


def test_a_column_of_unknown_types_is_refused_until_it_is_turned_off():
    with pytest.raises(InputError, match="--column event="):
        read_dataset(log(action=[1, 4]))
    assert read_dataset(log(action=[1, 4]), columns={"event": ""}).account.kinds == {"purchase": 2}
    assert read_dataset(log(type=["shoe", "hat"])).account.kinds == {"purchase": 2}


@pytest.mark.parametrize(
    ("columns", "kinds"),
    [
        ({"click": [0, 1, None], "price": [3, 3, 3]}, [0, 1, 0]),
        ({"click": [0, 1, 1], "purchased": [0, 0, 1]}, [0, 1, 3]),
        ({"click": [0, 1, 1], "quantity": [1, 0, 2]}, [0, 1, 3]),
        ({"event": ["impression", "impression", "purchase"], "clicked": [False, True, False]}, [0, 1, 3]),
        ({"quantity": [2, -1, 0, None]}, [3, 4, 3]),
        ({"event": ["cart", "refund", "view"], "quantity": [-1, 1, None]}, [4, 1]),
        ({"revenue": [5, -5]}, [3, 4]),
    ],
)
def test_flags_and_signs_settle_the_kind(columns, kinds):
    dataset = read_dataset(log(**columns))
    assert dataset.events["kind"].to_list() == kinds
    assert dataset.account.events + dataset.account.rows_skipped == len(log(**columns))


def test_amounts_are_for_the_whole_row():
    events = read_events(log(qty=[2, -3, 4], price=[5, 5, 5], line_total=[9, -15, None], unit_cost=[1, 1, None]))
    assert events.select("quantity", "revenue", "cost").rows() == [(2, 9, 2), (3, 15, 3), (4, 20, None)]
    with pytest.raises(InputError, match="far above"):
        read_events(log(price=[5, 6], total_price=[11, 11]))


def test_one_users_history_needs_no_user_column():
    assert read_events(pl.DataFrame({"item_id": [7]}), user="new").rows() == [("new", "7", Kind.PURCHASE)]


def test_tables_come_before_events_and_are_matched():
    events = pl.DataFrame({"user": [1, 2, 3], "item": list("abc"), "category": list("xxx"), "age": [30, 30, None]})
    items = pl.DataFrame({"id": list("abdee"), "category": ["Tea", None, "tea.", "Tea", "Tea"], "size": [1.0] * 5})
    dataset = read_dataset(events, items, pl.DataFrame({"user_id": [1.0, 4.0], "sex": ["f", "m"]}))
    assert dataset.users.rows() == [("1", "F 25-34"), ("2", "25-34"), ("3", None), ("4", "M")]
    assert dataset.items["category"].to_list() == ["Tea", "x", "x", "Tea", "Tea"]
    assert dataset.items["size"].to_list() == ["1", "1", None, "1", "1"]
    assert dataset.account.to_dict()["matches"]["items"] == {"matched": 2, "only_in_events": 1, "only_in_table": 2}
    assert replace(dataset, events=dataset.events.clear()).known_items().tolist() == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ("item,price\nq1,1\n", "matches no item"),
        ("item,price\n", "lists no items"),
        ("item,price\np00,1\np01,1\np00,2\n", "repeats ids with different values of 'price': row 2.*row 4"),
        ("item,price\np00,-1\n", "negative"),
        ("item,price\np00,1e308\n", "amounts above"),
    ],
)
def test_faulty_tables_are_refused(saved, items, words):
    with pytest.raises(InputError, match=f"items.csv.*{words}"):
        read_dataset(log(price=[1]), saved(items, "items.csv"))


def test_a_total_is_not_an_item(saved):
    dataset = read_dataset(log(qty=[1]), saved("item,category,price\np00,tea,1\nTOTAL,,1\n", "items.csv"))
    assert dataset.items["item_id"].to_list() == ["p00"]


START = datetime(2024, 1, 1)


def random_log(seed, rows=120):
    generator = np.random.default_rng(seed)

    def sometimes(values):
        return [
            values[index] if index < len(values) else None for index in generator.integers(2 * len(values), size=rows)
        ]

    return pl.DataFrame(
        {
            "user": generator.integers(40, size=rows),
            "item": generator.integers(40, size=rows),
            "time": [START + timedelta(days=int(day)) for day in generator.integers(8, size=rows)],
            "quantity": generator.choice([-1, 1, 2], size=rows),
            "price": sometimes([1.5, 2.0]),
            "category": sometimes(["a", "b", "c"]),
            "item_name": sometimes(["A", "B"]),
            "age": sometimes([20, 40]),
            "gender": sometimes(["M", "F"]),
            "subcategory": sometimes(["d", "e|f"]),
            "order_id": sometimes(["9", "10", "11"]),
        }
    )


TABLES = {
    "items": pl.DataFrame({"item": [1, 2, 3, 99], "category": ["z", None, "z", None], "brand": list("klmn")}),
    "users": pl.DataFrame({"user": [1, 2, 3, 99], "age": [70, None, 70, None]}),
}


@pytest.mark.parametrize("seed", range(3))
def test_row_order_and_format_change_nothing(seed, saved):
    events = random_log(seed)
    shuffled = saved(events.sample(fraction=1, shuffle=True, seed=seed).write_csv())
    assert_same(read_dataset(events, **TABLES), read_dataset(shuffled, **TABLES))


@pytest.mark.parametrize("tables", [{}, TABLES])
@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_what_reading_the_earlier_rows_gives(seed, tables):
    events = random_log(seed)
    dataset = read_dataset(events, **tables)
    for days in (5, 3):
        at = START + timedelta(days=days)
        dataset, later = dataset.split(at.isoformat())
        assert_same(dataset, read_dataset(events.filter(pl.col("time") < at), **tables))
        assert_frame_equal(later.drop("order"), read_events(events.filter(pl.col("time") >= at)).drop("order"))
        events = events.filter(pl.col("time") < at)


def test_a_random_split_is_seeded_and_keeps_pairs_whole():
    dataset = read_dataset(random_log(0, rows=2000).drop("time"))
    kept, held = dataset.split_randomly(0.25, seed=1)
    assert_frame_equal(held, dataset.split_randomly(0.25, seed=1)[1])
    assert len(kept.events) + len(held) == 2000
    assert 400 < len(held) < 600
    assert kept.with_ids(kept.events).join(held, on=["user_id", "item_id"]).is_empty()
    with pytest.raises(InputError, match="no times"):
        dataset.split("2024-01-01")


def test_a_dataset_passes_through():
    dataset = read_dataset(random_log(0))
    assert read_dataset(dataset) is dataset
    with pytest.raises(InputError):
        read_dataset(dataset, items=TABLES["items"])


def test_orders_and_sessions_are_numbered_by_user_and_id():
    visits = {"user": list("babab"), "InvoiceNo": ["10", "9", "9", None, "10"], "session_id": list("yyxyx")}
    events = read_dataset(log(**visits)).events
    assert events.select("user", "order", "session").rows() == [
        (0, 0, 0),
        (0, None, 0),
        (1, 2, 2),
        (1, 1, 1),
        (1, 2, 1),
    ]
    assert read_events(log(**visits)).select("order", "session").equals(events.select("order", "session"))
    assert read_dataset(log(**visits).drop("user")).users["user_id"].to_list() == ["x", "y"]


def test_an_item_is_rejected_when_nothing_of_it_was_kept():
    quantities = {"all": [2, -2], "some": [3, -1], "again": [1, -1, 1], "bought earlier": [-1], "kept": [1]}
    rows = [(item, day, count) for item, counts in quantities.items() for day, count in enumerate(counts)]
    events = read_events(pl.DataFrame(rows, ["item", "time", "qty"], orient="row"), user="u")
    assert rejected_pairs(events).rows() == [("u", "all"), ("u", "bought earlier")]


def test_events_may_keep_the_order_of_their_rows():
    assert read_events({"item": list("bab")}, user="u", sort=False)["item_id"].to_list() == list("bab")


def test_a_shop_may_start_from_its_items_alone(saved):
    items, header = {"sku": ["a", "b"], "price": [1, 2]}, saved("user,item,time,qty,price,event,order_id\n")
    for dataset in (read_dataset(None, items), read_dataset(header, items, may_be_empty=True)):
        assert (len(dataset.events), len(dataset.users), dataset.items["price"].to_list()) == (0, 0, [1, 2])
        assert dataset.events.columns[:4] == ["user", "item", "time", "kind"]
        assert dataset.account.events == 0
    with pytest.raises(InputError, match="no events"):
        read_dataset(header, items)
