"""Orders that browsers report. A report is never a sale: it only says which visitor placed one of the shop's orders.

Order numbers are easy to guess, so a report must also know when the order was placed and what it held.
"""

from collections.abc import Iterable

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.ledger.events import IS_PURCHASE, IS_RETURN, Products, order_keys
from purerec.data.ledger.people import is_nobody
from purerec.data.store import DAY, EVENT_SCHEMA, HOUR, Reach

_MAX_REPORT_DELAY = HOUR  # A buyer may come back late from a payment provider.
_MAX_ORDER_DELAY = DAY  # A shop may send an order some time after it was placed.
_REPORT, _ORDER = ["order_id", "reporter"], ["order_id", "buyer"]
# An export's guest has another number on each line that lacks the order's code, such as a return.
_BUYER = pl.when(is_nobody()).then(pl.lit("")).otherwise("user_id")


def reported_lines(chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """`chunks` are `Store.reported_purchases`. Only a line that names its order can ever be confirmed."""
    lines = pl.concat([EVENT_SCHEMA.to_frame(), *chunks])
    return lines.with_columns(order_keys(lines["order_id"])).drop_nulls("order_id")


def without_late_browser_events(stored: pl.DataFrame, export: Dataset | None) -> pl.DataFrame:
    """Drop the browsers' events that came after the last of the shop's own.

    Where an export is late, they would add days on which nobody seems to buy, and so move the end of the log.
    """
    of_shop = pl.col("reach") == Reach.EVERYTHING.value
    parts = (export.events, export.guests) if export and "time" in export.events.columns else ()
    times = pl.concat([stored.filter(of_shop)["time"], *(part["time"].dt.epoch("us").top_k(1) for part in parts)])
    return stored if (end := times.max()) is None else stored.filter(of_shop | (pl.col("time") <= end))


def with_reporters(
    events: pl.DataFrame, lines: pl.DataFrame, products: Products, slack: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The shop's `events`, in which each confirmed order is `sent_as` its visitor, and the reports.

    A guest's order becomes the visitor's own. A customer's stays theirs, and the visitor learns nothing of them.
    A report has an `order_id`, a `reporter`, the time at which it was `reported`, whether it is `confirmed`, and if
    so its `buyer`, which is "" for a guest.
    `slack` is by how much the export's times may be off.
    """
    lines = products.added_to(lines).rename({"user_id": "reporter"})
    reports = lines.group_by(_REPORT).agg(
        reported=pl.min("time"), reported_as=pl.first("sent_as"), named=pl.col("product_id").unique()
    )
    is_reported = pl.col("order_id").is_in(reports["order_id"].implode())
    trades = events.filter(is_reported, IS_PURCHASE | IS_RETURN).with_columns(buyer=_BUYER)
    best = _best_reports(trades, reports, slack)
    rows = trades.join(best, on=_ORDER)
    is_guest, knows_visitor = pl.col("buyer") == "", pl.col("sent_as") != pl.col("user_id")
    facts = rows.filter(is_guest | ~knows_visitor).select(
        "row",
        user_id=pl.when(is_guest & ~is_nobody("reporter")).then("reporter"),
        sent_as="reported_as",
        service_time=pl.when(IS_PURCHASE).then(pl.coalesce("service_time", "reported")),
    )
    reports = reports.join(best.select(*_REPORT, "buyer").sort("buyer").unique(_REPORT), on=_REPORT, how="left")
    reports = reports.select(*_REPORT, "reported", "buyer", confirmed=pl.col("buyer").is_not_null())
    return events.update(facts, on="row") if len(facts) else events, reports.sort("reported", *_REPORT)


def under_reporters(events: pl.DataFrame, reports: pl.DataFrame, shown_to: pl.Series) -> pl.DataFrame:
    """Move a customer's orders to their visitor id if only that id was shown slates, so that lift can be measured."""
    moved = reports.filter("confirmed", ~is_nobody("reporter"), ~pl.col("buyer").is_in(shown_to.implode()))
    if moved.is_empty():
        return events
    rows = events.join(moved, left_on=["order_id", "user_id"], right_on=_ORDER)
    return events.update(rows.select("row", user_id="reporter"), on="row")


def _best_reports(trades: pl.DataFrame, reports: pl.DataFrame, slack: int) -> pl.DataFrame:
    """For each order, the report that agrees with it best, and of those the nearest in time."""
    orders = (
        trades.filter(IS_PURCHASE)
        .group_by(_ORDER)
        .agg(
            placed=pl.coalesce("service_time", "time").min(),
            slack=pl.col("service_time").is_null().all() * pl.lit(slack, pl.Int64),
            held=pl.col("product_id").unique(),
        )
    )
    shared = pl.col("named").list.set_intersection("held").list.len()
    named, held = pl.col("named").list.len(), pl.col("held").list.len()
    delay = (pl.col("reported") - pl.col("placed")).fill_null(0)
    is_timely = delay.is_between(-_MAX_ORDER_DELAY - pl.col("slack"), _MAX_REPORT_DELAY + pl.col("slack"))
    # An order may have a line for postage, or have lost one that was out of stock.
    pairs = orders.join(reports, on="order_id").filter(is_timely, 2 * shared > named, 2 * shared >= held)
    pairs = pairs.sort(-(shared / (named + held)), delay.abs(), "reporter").unique(_ORDER, keep="first")
    return pairs.select(*_ORDER, "reporter", "reported", "reported_as")
