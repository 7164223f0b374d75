"""Orders that a browser reports. tests/serve/browser/ has them over HTTP."""

import polars as pl
import pytest

from purerec.data import Kind
from purerec.data.ledger import gather, read_ledger
from purerec.data.logs import BROWSER_FEEDBACK_ID
from purerec.data.store import Reach, ShownSlate, Store
from tests.data.test_ledger import DAY, HOUR, T0, at, export_of, fed, filed, returned, sent


def reported(seconds=30, order="1", items="a", user="visitor"):
    return [sent(seconds, order, user, item, price=999.0)._replace(reach=Reach.OWN_SLATES) for item in items]


def ledger_of(tmp_path, reports):
    """The visitor has clicked item a on a slate."""
    store = Store(tmp_path / "store.sqlite")
    store.add_slates([ShownSlate("s1", "visitor", at(-HOUR), ["a", "m"])])
    store.add_feedback(fed(-600, "click", name=BROWSER_FEEDBACK_ID), Reach.OWN_SLATES)
    for report in reports:
        if type(report) is not tuple:
            store.add_events(report if isinstance(report, list) else [report])
    return read_ledger([store], export_of([report for report in reports if type(report) is tuple]))


CASES = {  # the shop's revenue, and that which is credited to the slate
    "a report alone": ([reported()], 0, 0),
    "an order alone": ([filed()], 10, 0),
    "confirmed by the export": ([reported(), filed()], 10, 10),
    "confirmed by an event": ([reported(), sent(0, "#1")], 10, 10),
    "confirmed as a guest's": ([reported(), filed(user=None)], 10, 10),
    "by the export and an event": ([reported(), filed(), sent(0, "1")], 10, 10),
    "reported again": ([reported(), reported(600), filed()], 10, 10),
    "another order": ([reported(order="2"), filed()], 10, 0),
    "no order id": ([reported(order=None), filed(order=None)], 10, 0),
    "another product": ([reported(items="b"), filed()], 10, 0),
    "every product there is": ([reported(items="abs"), filed()], 10, 0),
    "one line of a large order": ([reported(), filed(), filed(item="b"), filed(item="s")], 30, 0),
    "with a line that the page lacked": ([reported(), filed(), filed(item="b")], 20, 10),
    "another size": ([reported(items="as"), filed(), filed(item="m")], 20, 10),
    "hours late": ([reported(3 * HOUR), filed()], 10, 0),
    "days early": ([reported(), filed(2 * DAY)], 10, 0),
    "the buyer's report is nearer": ([reported(900), reported(user="buyer"), filed()], 10, 0),
    "cancelled": ([reported(), filed(status="cancelled")], 0, 0),
    "a guest's, half returned": (
        [reported(), sent(0, "1", "(nobody) 1", quantity=2), returned(DAY, "1", user="(nobody) 1")],
        10,
        10,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_report_is_no_sale_but_tells_whose_an_order_was(tmp_path, case):
    reports, revenue, credited = CASES[case]
    sales = ledger_of(tmp_path, reports).sales()
    assert (sales["revenue"].sum(), sales.drop_nulls("slate_id")["revenue"].sum()) == (revenue, credited)


def test_a_fit_reads_only_confirmed_orders_and_the_views_that_reach_it(tmp_path):
    views = [sent(-60, user=reach.name, kind=Kind.CLICK)._replace(reach=reach) for reach in Reach]
    views.append(sent(DAY, user="after the export", kind=Kind.CLICK)._replace(reach=Reach.FITS))
    orders = [filed(), filed(order="2", user=None, item="b")]
    ledger = ledger_of(tmp_path, [views, reported(), reported(order="2", items="b"), reported(order="3"), *orders])
    assert ledger.reports.select("order_id", "confirmed").rows() == [("1", True), ("2", True), ("3", False)]

    dataset = gather(export_of(orders), None, tmp_path / "store.sqlite").dataset
    events = dataset.with_ids(dataset.events).select("user_id", "item_id", "kind").rows()
    assert {row for row in events if not row[0].startswith("other")} == {
        ("EVERYTHING", "a", Kind.CLICK),
        ("FITS", "a", Kind.CLICK),
        ("ann", "a", Kind.PURCHASE),  # A customer's order stays theirs.
        ("visitor", "b", Kind.PURCHASE),
    }


def test_lift_is_measured_on_the_orders_of_customers_who_saw_slates_as_visitors(tmp_path):
    orders = [filed(), filed(order="2", user="bob")]
    ledger_of(tmp_path, [reported(), reported(order="2"), *orders])
    log = pl.DataFrame({"user_id": ["visitor", "bob"], "item_id": "a", "slot": 1, "propensity": 0.5, "time": T0})
    data = gather(export_of(orders), log.with_columns(slate_id="user_id"), tmp_path / "store.sqlite")
    buyers = (one.with_ids(one.events).filter(item_id="a")["user_id"] for one in (data.dataset, data.without_feedback))
    assert list(map(sorted, buyers)) == [["ann", "bob"], ["bob", "visitor"]]
