"""Rows with no user: guests' orders, and all of a till's export."""

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.parse.cells import to_text
from purerec.data.table import Table
from purerec.data.windows import SESSION_TIMEOUT

GUESTS = "no user (guests)"
_MIN_REUSED_SHARE = 0.2  # of the orders


def guest_rows(table: Table) -> pl.Series:
    return table.blank("user") if "user" in table else pl.repeat(False, len(table), eager=True)


def with_only_guests(table: Table) -> Table:
    """Mark every row of a table that has no user column as a guest's."""
    return table.with_columns(user=pl.lit(None, pl.String))


def with_distinct_receipts(table: Table) -> Table:
    """Tell apart the orders of a till that numbers its receipts from 1 every day."""
    if "order" not in table or "time" not in table or not (is_guest := guest_rows(table)).any():
        return table
    time, order = pl.col("time"), pl.col("order")
    sold = table.cells.select("order", "item", "time").filter(is_guest & (table.cells["kind"] == Kind.PURCHASE))
    # A later row of the same line is a change of status, so only each line's first time counts.
    lines = sold.drop_nulls("order").group_by("order", "item").agg(time.min())
    reused = lines.group_by("order").agg(reused=time.max() - time.min() > SESSION_TIMEOUT)["reused"]
    if reused.sum() <= _MIN_REUSED_SHARE * len(reused):
        return table
    pauses = (time.diff() > SESSION_TIMEOUT).fill_null(False).cum_sum().over(order, order_by=time)
    use = table.cells.select(pauses.cast(pl.String)).to_series()
    orders = to_text(table.cells["order"])
    return table.with_columns((orders + " " + use).zip_with(is_guest, orders).alias("order"))


def number_guests(events: pl.DataFrame) -> pl.DataFrame:
    """
    Give guests' events a `user`, counted from 0: one for each session, or else for each order.

    Rows that have neither are one order if they have the same time of day, and otherwise each stands alone.
    """
    keys = [pl.col(name).cast(pl.Int64) for name in ("session", "order") if name in events.columns]
    if "time" in events.columns and (events["time"].dt.second() > 0).any():
        keys.append(pl.col("time").dt.epoch("us"))
    # The rows' place in the file must not matter.
    events = events.sort(events.columns)
    keys.append(pl.int_range(pl.len()))
    source = pl.coalesce(pl.when(key.is_not_null()).then(number) for number, key in enumerate(keys))
    guest = pl.struct(source=source, key=pl.coalesce(keys)).rank("dense") - 1
    return events.select(guest.cast(pl.Int32).alias("user"), pl.exclude("user"))


def without_stock_entries(table: Table) -> Table:
    """Skip the lines that have neither a customer nor any money, as those are corrections of the stock count."""
    if "revenue" not in table or not (table.cells["revenue"] > 0).any():
        return table
    free = (table.cells["revenue"] == 0) & (table.cells["kind"] >= Kind.PURCHASE)
    return table.skip(guest_rows(table) & free, "no user and no money, as in a stock correction")
