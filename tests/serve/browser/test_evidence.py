"""A shop that has only the script and a nightly export."""

from datetime import UTC, datetime

import polars as pl

import purerec
from purerec.data import Kind, read_dataset
from purerec.data.ledger import gather, read_ledger
from purerec.data.store import Store
from tests.serve.browser.sites import BrowserServer, Visitor
from tests.serve.test_evidence import ARMS


def test_the_export_confirms_orders_for_their_visitors_arms(listed, site, tmp_path):
    """The export knows a buyer as a customer or a guest, and never by their visitor's id."""
    (tmp_path / "arms.toml").write_text(ARMS)
    orders, users, revenue = [], {True: 0, False: 0}, {True: 0.0, False: 0.0}
    with BrowserServer(listed, tmp_path / "log", site.origin, arms=tmp_path / "arms.toml") as server:
        for number in range(1, 61):
            block = (visitor := Visitor(server)).block(k=2)
            users[is_shown := bool(block["items"])] += 1
            item_id = block["items"][0]["item_id"] if is_shown else "p002"
            if is_shown:
                visitor.click(block, item_id)
            visitor.report("purchase", item_id, order_id=str(number))
            if number % 3:  # The other reports are false.
                orders.append((f"#{number}", f"customer {number}" if number % 2 else None, item_id, datetime.now(UTC)))
                revenue[is_shown] += 10
            Visitor(server, consent=False).block(k=2)
    export = pl.DataFrame(orders, ["order_id", "user_id", "item_id", "time"], orient="row").with_columns(price=10.0)

    result = purerec.compare(tmp_path / "log", export)
    assert [(arm.users, arm.total) for arm in result.arms] == [(users[key], revenue[key]) for key in (True, False)]

    # The console has the export only as the last fit kept it.
    kept, table = gather(read_dataset(export), tmp_path / "log").orders, purerec.load(listed).catalogue.table
    sales = read_ledger([Store(tmp_path / "log/store.sqlite")], items=table, orders=kept).sales()
    assert (sales["revenue"].sum(), sales.drop_nulls("slate_id")["revenue"].sum()) == (400, revenue[True])


def test_a_browsers_impressions_are_fitted_only_where_its_clicks_would_be(listed, site, tmp_path):
    with BrowserServer(listed, tmp_path, site.origin) as server:
        for visitor in [Visitor(server, "198.51.100.7") for _ in range(10)]:
            block = visitor.block(k=4)
            visitor.click(block, block["items"][0]["item_id"])
    rows = {"user_id": ["ann", "bob"], "item_id": "p001", "event": ["impression", "click"], "time": datetime.now(UTC)}
    fitted = gather(read_dataset(pl.DataFrame(rows)), tmp_path).dataset
    theirs = fitted.with_ids(fitted.events).filter(pl.col("user_id").str.starts_with("visitor-"))
    assert dict(theirs["kind"].value_counts().rows()) == {Kind.CLICK: 3, Kind.IMPRESSION: 9}
