"""The ledger's rules, one small case each. tests/serve/test_evidence.py puts them together on a whole site."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from purerec.data import Kind, read_dataset
from purerec.data.ledger import gather, read_ledger
from purerec.data.store import SECOND, ShownSlate, Store, StoredEvent, StoredFeedback, microseconds

T0 = datetime(2025, 3, 1, 12, tzinfo=UTC)
HOUR, DAY = 3600, 86_400
ITEMS = {"item_id": ["a", "b", "s", "m"], "price": [7.0, 8.0, 9.0, 9.0], "item_group_id": [None, None, "t", "t"]}
COLUMNS = ["user_id", "item_id", "time", "order_id", "status", "quantity", "price"]


def at(seconds):
    return microseconds(T0) + seconds * SECOND


def sent(seconds=0, order=None, user="ann", item="a", kind=Kind.PURCHASE, quantity=None, price=10.0):
    return StoredEvent(user, item, kind, at(seconds), quantity, price, order)


def returned(seconds, order=None, **more):
    return sent(seconds, order, kind=Kind.RETURN, **more)


def fed(seconds=0, event="purchase", value=10.0, name="-", item="a", slate="s1"):
    return StoredFeedback(slate, item, at(seconds), event, value if event == "purchase" else None, name)


def filed(seconds=0, order="1", status="paid", user="ann", item="a", quantity=1, price=10.0):
    return user, item, T0 + timedelta(seconds=seconds), order, status, quantity, price


def export_of(lines):
    others = [filed(-9 * DAY - n, f"9{n}", user=f"other{n}", item="b", price=0.0) for n in range(3)]
    return read_dataset(pl.DataFrame([*lines, *others], COLUMNS, orient="row"), ITEMS)


def store_of(tmp_path, reports):
    """Each report is a request of its own, but for a list of them."""
    store = Store(tmp_path / "store.sqlite")
    store.add_slates([ShownSlate(name, "ann", at(-HOUR), ["a", "m"]) for name in ("s1", "s2")])
    for report in reports:
        if isinstance(report, StoredFeedback):
            assert store.add_feedback(report)
        elif type(report) is not tuple:
            store.add_events(report if isinstance(report, list) else [report])
    return store


def sales_of(tmp_path, reports):
    export = export_of([report for report in reports if type(report) is tuple])
    return read_ledger([store_of(tmp_path, reports)], export).sales().filter(pl.col("revenue") > 0).sort("time")


CASES = {
    "an order sent again": ([sent(0, "1"), sent(DAY, "1")], 10),
    "two like lines of one order": ([[sent(0, "1"), sent(0, "1")]], 20),
    "two orders a minute apart": ([sent(0, "1"), sent(60, "2")], 20),
    "a placeholder for the order": ([sent(0, "undefined"), sent(DAY, "undefined")], 20),
    "no price": ([sent(quantity=2, price=None)], 14),
    "feedback without a value": ([fed(value=None)], 7),
    "a retry across any edge": ([fed(seconds) for seconds in (0, 200, 400)], 10),
    "the same feedback much later": ([fed(0), fed(HOUR)], 20),
    "both routes, by time": ([fed(0), sent(30)], 10),
    "both routes, by id": ([fed(0, name="1"), sent(DAY, "1")], 10),
    "both routes, with unrelated ids": ([fed(0, name="f7"), sent(30, "1")], 10),
    "both routes, and two orders": ([fed(0, name="1"), sent(0, "1"), fed(HOUR, name="2"), sent(HOUR, "3")], 30),
    "both routes, under two ids": ([fed(0, name="1"), sent(30, "1", user="bob")], 10),
    "both routes, in two sizes": ([fed(item="m"), sent(item="s")], 10),
    "one line for two slates": ([fed(0, name="1"), fed(1, name="1", slate="s2")], 10),
    "the export's amount": ([filed(price=9.0), sent(2 * DAY, "#1")], 9),
    "the export's lines": ([filed(), [sent(0, "1"), sent(0, "1", item="b")]], 10),
    "the export's other numbers": ([filed(order="7"), sent(30, "1")], 10),
    "a second order beside one in the export": ([filed(), filed(HOUR, "2"), sent(0, "1"), sent(HOUR, "3")], 30),
    "numbers that collide": ([filed(user="bob", item="b"), sent(DAY, "1")], 20),
    "orders numbered by customer": ([filed(user="bob"), filed(user="cy"), sent(DAY, "1")], 30),
    "a guest's order": ([filed(user=None), sent(0, "1", user="session")], 10),
    "another id for the buyer": ([filed(user="ann@shop.test"), sent(0, "1")], 10),
    "cancelled": ([filed(status="cancelled"), sent(DAY, "1")], 0),
    "a guest's, cancelled": ([filed(status="cancelled", user=None), sent(DAY, "1")], 0),
    "cancelled, with no id": ([filed(status="cancelled"), sent(30)], 0),
    "cancelled, as feedback": ([filed(status="cancelled"), fed(30)], 0),
    "cancelled both ways": ([filed(-DAY, "0b"), filed(status="cancelled"), sent(0), returned(HOUR)], 10),
    "a failed payment and a good one": ([filed(status="failed"), filed(60, "2"), sent(10)], 10),
    "and its return": ([filed(status="failed"), filed(60, "2"), sent(10), returned(DAY)], 0),
    "refunded both ways": ([filed(-DAY, "2"), filed(status="refunded"), sent(0, "1"), returned(5 * DAY, "1")], 10),
    "refunded, with no ids": ([filed(-DAY, "2"), filed(status="refunded"), sent(0), returned(5 * DAY)], 10),
    "cancelled, beside a return": ([filed(status="cancelled"), filed(9, "C2", user="bob", quantity=-1)], 0),
    "refunded, beside a return": ([filed(status="refunded"), filed(9, "C2", user="bob", quantity=-1)], 0),
    "refunded with a credit note": ([filed(-9, "3"), filed(status="refunded"), filed(9, "C2", quantity=-1)], 10),
    "a credit note": ([filed(quantity=3), filed(DAY, "C2", quantity=-1), returned(DAY + HOUR, "1")], 20),
    "returned since the export": ([filed(quantity=3), sent(0, "1", quantity=3), returned(DAY, "1")], 20),
    "made smaller in the export": ([filed(quantity=2), sent(0, "1", quantity=3), returned(DAY, "1")], 20),
    "a return of the earlier order": ([sent(0, "1"), sent(HOUR, "2", price=3.0), returned(DAY, "1")], 3),
    "a return sent twice": ([sent(0, "1", price=3.0), sent(HOUR, "2"), returned(DAY, "2"), returned(DAY + 9, "2")], 3),
    "a return under another id": ([sent(0, "1"), returned(DAY, "1", user="customer 7")], 0),
    "a return of another size": ([fed(item="m"), returned(DAY, item="s")], 0),
    "one of three sent back": ([fed(value=30.0), returned(DAY)], 20),
    "a refund as feedback": ([sent(quantity=3), fed(DAY, value=-10.0)], 20),
}


@pytest.mark.parametrize(("reports", "revenue"), CASES.values(), ids=CASES)
def test_a_sale_counts_once_and_the_export_has_the_last_word(tmp_path, reports, revenue):
    assert sales_of(tmp_path, reports)["revenue"].sum() == pytest.approx(revenue)


def test_a_partial_refund_in_the_export_is_not_taken_off_again(tmp_path):
    lines = {"user": ["ann"] * 2, "item": ["a", "b"], "order_id": [1, 1], "time": [T0] * 2, "price": [10, 30]}
    export = read_dataset(lines | {"Refunded Amount": [10, None]})
    store = store_of(tmp_path, [[sent(0, "1"), sent(0, "1", item="b", price=30.0)], returned(DAY, "1")])
    assert read_ledger([store], export).sales()["revenue"].sum() == pytest.approx(30)


CREDITS = {
    "after a click": ([fed(0, "click"), sent(DAY)], "s1"),
    "after the later of two": ([fed(0, "click"), fed(9, "cart", slate="s2"), sent(DAY)], "s2"),
    "named by feedback": ([fed(0, "click", slate="s2"), fed(9), sent(9)], "s1"),
    "in the export": ([fed(0, "click"), filed(HOUR)], "s1"),
    "in the export, under another id": ([fed(0, "click"), sent(9, "1"), filed(9, user="ann@shop.test")], "s1"),
    "in another size": ([fed(0, "click", item="m"), sent(9, item="s")], "s1"),
    "with no click": ([sent(9)], None),
    "before the click": ([sent(0), fed(9, "click")], None),
    "eight days later": ([fed(0, "click"), sent(8 * DAY)], None),
    "by someone else": ([fed(0, "click"), sent(9, user="bob")], None),
    "not in the slate": ([fed(0, "click", item="b"), fed(9, item="b")], None),
}


@pytest.mark.parametrize(("reports", "slate"), CREDITS.values(), ids=CREDITS)
def test_a_sale_is_credited_to_the_slate_whose_click_it_followed(tmp_path, reports, slate):
    assert sales_of(tmp_path, reports)["slate_id"].to_list() == [slate]


def test_feedback_is_an_outcome_only_where_the_other_purchases_are_events(tmp_path):
    store = store_of(tmp_path, [fed(0, "click"), fed(9), sent(-DAY, user="bob")])
    assert read_ledger([store]).outcomes(since=at(0))["user_id"].to_list() == ["bob"]
    store.add_events([sent(HOUR, user="bob")])
    assert sorted(read_ledger([store]).outcomes(since=at(0))["user_id"]) == ["ann", "bob", "bob"]


def test_a_shared_computers_exported_events_go_to_whoever_had_it_then(tmp_path):
    store = Store(tmp_path / "store.sqlite")
    store.merge("pc", "ann", at(HOUR))
    store.merge("pc", "bob", at(DAY))
    export = export_of([filed(seconds, f"o{seconds}", user="pc") for seconds in (0, 2 * HOUR, 2 * DAY)])
    assert read_ledger([store], export).sales().filter(item_id="a").sort("time")["user_id"].to_list() == [
        "ann",
        "ann",
        "bob",
    ]


def test_placeholders_that_an_older_release_stored_are_nobody(tmp_path):
    store = Store(tmp_path / "store.sqlite")
    store.add_events([sent(0, "1", user="guest"), sent(9, "2", user="guest"), sent(user="Nan")])
    store.merge("guest", "ann")
    dataset = gather(export_of([filed(DAY, "3", user="Nan")]), tmp_path).dataset
    assert dataset.users["user_id"].to_list() == ["Nan", "other0", "other1", "other2"]
    assert (len(dataset.events), dataset.guests["user"].to_list()) == (5, [0, 1])
