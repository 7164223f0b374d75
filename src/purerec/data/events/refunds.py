"""Refunds that name an order and no item, as GA4 sends them."""

import polars as pl

from purerec.data.events.kinds import Kind, parse_event_types
from purerec.data.parse.cells import to_text
from purerec.data.table import Table

_MIN_REFUNDED_SHARE = 0.99


def order_refunds(table: Table) -> pl.Series:
    """Flag the rows that return or cancel an order without listing its items."""
    if "event" not in table or "order" not in table:
        return pl.repeat(False, len(table), eager=True)
    is_return = (table.convert("event", parse_event_types) == Kind.RETURN).fill_null(False)
    return is_return & table.blank("item") & ~table.blank("order")


def with_order_refunds_as_lines(table: Table) -> Table:
    """
    Replace each such refund by a return of each line of its order, from the user who bought it.

    One for less than the order's revenue, as for its shipping, returns nothing. Nor is a line returned twice.
    """
    if not table.blank("item").any():
        return table
    revenue, kind = pl.col("revenue") if "revenue" in table else pl.lit(None, pl.Float64), pl.col("kind")
    rows = table.cells.select("item", "kind", revenue=revenue).with_columns(order=to_text(table.cells["order"]))
    rows = rows.with_row_index("row")
    refunds = rows.filter(pl.col("item").is_null()).select(
        "order", refund="row", refunded=pl.col("revenue").replace(0, None)
    )
    lines = rows.drop_nulls("item").join(refunds, on="order", how="semi")
    lines = lines.filter(kind == int(Kind.PURCHASE), ~(kind == int(Kind.RETURN)).any().over("order", "item"))
    lines = lines.with_columns(total=pl.col("revenue").sum().over("order")).join(refunds, on="order")
    is_whole = (pl.col("refunded") >= _MIN_REFUNDED_SHARE * pl.col("total")).fill_null(True)
    pairs = lines.filter(is_whole).sort("row", "refund").unique("row", keep="first", maintain_order=True)
    is_used = rows["row"].is_in(pairs["refund"].implode())
    kept = rows["row"].filter(~is_used)
    is_copy = pl.int_range(len(kept) + len(pairs), eager=True) >= len(kept)
    when = [table.cells["time"].gather(pl.concat([kept, pairs["refund"]]))] if "time" in table else []
    table = table.take(pl.concat([kept, pairs["row"]]))
    table = table.with_columns(*when, kind=table.cells["kind"].set(is_copy, int(Kind.RETURN)))
    return table.skip(table.blank("item"), "no item").note(
        "lines returned by a refund of their whole order", len(pairs)
    )
