"""Order lines: filling in order-level cells, skipping lines that are no sales, and applying statuses."""

import re
from dataclasses import replace

import polars as pl

from purerec.data.events.kinds import Kind, parse_event_types
from purerec.data.exports import PACKED_LINES, REGION_HEADERS, is_set, mentions, says
from purerec.data.meanings import MAX_UNKNOWN_SHARE, is_uniform, listed_values, refuse_unknown, with_meanings
from purerec.data.parse.cells import to_text
from purerec.data.parse.roles import header_key
from purerec.data.table import Table
from purerec.data.unused import columns_of

STATUS_ROLES = ("status", "cancelled", "refunded")
_LINE_KEY = ("user", "order", "item")
_LINE_HEADER = r"(?i)item|line|product|return|fulfil|artikel|position"
_ORDER_HEADER = r"(?i)order|financial|payment|cancel|bestell|commande|pedido"
_BUNDLE_PART = "a part of a bundle, whose own line counts"
_STATUS_WORDS = ("orders.sold", "orders.cancelled", "orders.refunded", "orders.partly_undone")
_MIN_RENTAL_LINES = 20


def holds_statuses(header: str, cells: pl.Series) -> bool:
    """Whether a column holds order statuses, and not event types or regions such as Ohio."""
    values = to_text(cells.drop_nulls().unique().head(100))
    if header_key(header) in REGION_HEADERS:
        return _is_known(values).sum() * 2 > len(values)
    if mentions(values, "orders.cancelled").any():
        return True
    is_browsing = parse_event_types(values).is_in([Kind.CLICK, Kind.CART]) & ~mentions(values, *_STATUS_WORDS)
    return is_browsing.sum() * 3 < len(values)


def with_unpacked_lines(table: Table) -> Table:
    """One row for each line, where a cell holds all the lines of an order."""
    lines = to_text(table.cells["packed"]).str.replace_all(PACKED_LINES["separator"], "\0$1").str.split("\0")
    rows = pl.DataFrame({"line": lines}).with_row_index().explode("line", empty_as_null=True)
    table = table.take(rows["index"])
    for role, pattern in PACKED_LINES["roles"].items():
        table = table.with_role(role, rows["line"].str.extract(pattern).str.strip_chars().replace("", None), "packed")
    return table.without("packed")


def with_order_details(table: Table) -> Table:
    """Copy the customer, time and status to every line, where an export writes them on an order's first line only."""
    partly_blank = [role for role in ("user", "email", "time", "date") if role in table and table.blank(role).any()]
    if {"time", "date"} & {*partly_blank}:  # A sheet with merged cells leaves out even the order's number.
        continues = table.cells.select(
            pl.all_horizontal(pl.col({"order", "user", *partly_blank} & {*table.cells.columns}).is_null())
        ).to_series()
        if continues.any():
            first = pl.when(~continues).then(pl.int_range(len(table))).forward_fill()
            table = table.with_columns(pl.col("order").gather(first))
    candidates = [key for role in (*STATUS_ROLES, "currency") for key in table.keys(role) if table.blank(key).any()]
    details = partly_blank + [key for key in candidates if _is_order_level(table, key)]
    return table.with_columns(*(_filled_by_order(table, key) for key in details))


def _is_order_level(table: Table, key: str) -> bool:
    header, filled = table.headers[key], ~table.blank(key)
    if re.search(_LINE_HEADER, header) and not re.search(r"(?i)^(order|fulfil\w+)\W*stat", header):
        return False
    on_first_lines = not (filled & ~table.cells["order"].is_first_distinct()).any()
    return on_first_lines or bool(re.search(_ORDER_HEADER, header))


def _filled_by_order(table: Table, key: str) -> pl.Series:
    """Fill blanks from the order's other lines if they agree. Some shops number each customer's orders from 1."""
    order, cells = table.cells["order"], table.cells[key]
    incomplete = order.filter(cells.is_null()).drop_nulls().unique()
    sources = cells.is_not_null() & order.is_in(incomplete.implode())
    if not sources.any() or cells.dtype.is_nested():
        return cells
    filled = pl.DataFrame({"order": order, "value": cells}).filter(sources).unique().unique("order", keep="none")
    return cells.fill_null(order.to_frame().join(filled, on="order", how="left", maintain_order="left")["value"])


def without_fees_and_bundle_parts(table: Table) -> Table:
    """Skip lines for shipping, tax and fees, and the parts of a bundle that has a line of its own."""
    if "line_type" in table:
        charges = table.convert("line_type", lambda types: says(types, "orders.charge_lines"))
        table = table.skip(charges, "a line for shipping, tax, a fee or a coupon")
        table = table.skip(table.convert("line_type", lambda types: says(types, "orders.bundle_parts")), _BUNDLE_PART)
    if "parent_line" not in table:
        return table
    order = to_text(table.cells["order"]) if "order" in table else pl.repeat("", len(table), eager=True)

    def within_order(role: str) -> pl.Series:
        return order + "\0" + to_text(table.cells[role]).str.strip_suffix(".0")

    parents = within_order("parent_line")
    child = pl.repeat(False, len(table), eager=True)
    for role in ("line", "item") if "order" in table else ("line",):
        if role in table:
            child |= (parents.is_in(within_order(role).implode()) & (parents != within_order(role))).fill_null(False)
    if "line" not in table and "price" in table and "sku" not in table.headers["parent_line"].lower():
        free = table.amounts("price").fill_null(0) == 0
        child |= free & parents.is_not_null() & ~parents.str.ends_with("\0" + "0")
    return table.skip(child, _BUNDLE_PART)


def without_resent_orders(table: Table) -> Table:
    """Skip repeated purchases of one order. A tracker sends them again when the confirmation page is reloaded."""
    bought = (table.cells["kind"] == Kind.PURCHASE) & ~table.blank("order")
    line = [role for role in _LINE_KEY if role in table]
    lines = table.cells.select(*line, "time").filter(bought)
    later = pl.col("time") > pl.col("time").min().over(line)
    if "user" in table:  # An id that several users have, such as 0, is no order's.
        later &= pl.col("user").n_unique().over("order") == 1
    resent = bought.clone().scatter(bought.arg_true(), lines.select(later).to_series())
    return table.skip(resent, "a purchase that repeats an earlier one of the same order")


def with_statuses(table: Table) -> Table:
    """
    Skip cancelled lines, and flag fully refunded ones in "is_returned".

    A line that was partly cancelled or refunded keeps the rest of its quantity.
    """
    if not any(role in table for role in (*STATUS_ROLES, "cancelled_quantity", "refunded_quantity")):
        return table
    table = with_meanings(table, "status", _is_known)
    cancelled, refunded = (_lines_with_outcome(table, role) for role in ("cancelled", "refunded"))
    table = table.with_columns(is_cancelled=cancelled, is_returned=refunded & ~cancelled)
    if "quantity" in table:
        table = _with_kept_shares(table)
    bought = pl.col("kind") == int(Kind.PURCHASE)
    line = [role for role in _LINE_KEY if role in table]
    if "order" in table and "time" in table:
        table = _with_status_changes(table)
    if (table.cells["kind"] == Kind.RETURN).any():
        # The log has a return of its own for these lines, and a second would undo some other purchase.
        is_return = pl.col("kind") == int(Kind.RETURN)
        has_return = is_return.any().over(line)
        # A credit note has a number of its own, so it may be that of any order of the item.
        table = table.with_columns(is_credit_note=is_return & ~bought.any().over(line))
        has_credit_note = pl.col("is_credit_note").any().over([role for role in line if role != "order"])
        table = table.with_columns(
            pl.col("is_cancelled") & ~has_return, pl.col("is_returned") & ~has_return & ~has_credit_note
        )
    table = table.with_columns(pl.col("is_cancelled", "is_returned") & bought)
    table = replace(table, cancelled=table.cells.filter("is_cancelled"))
    table = table.skip(table.cells["is_cancelled"], "a cancelled or failed order")
    for key in table.keys("status"):
        table = _without_unknown_statuses(table, key)
    return table


def partly_refunded(table: Table) -> pl.Series:
    """Flag the lines whose status says that only a part was refunded."""

    def says_so(statuses: pl.Series) -> pl.Series:
        return mentions(statuses, "orders.partly_undone") & mentions(statuses, "orders.refunded")

    flags = (table.convert(key, says_so) for key in table.keys("status"))
    return table.cells.with_columns(partly=pl.any_horizontal(False, *flags).fill_null(False))["partly"]


def _without_unknown_statuses(table: Table, key: str) -> Table:
    """An unknown status may be a cancellation. Skip a few such sales, and ask about more."""
    is_sale = (table.cells["kind"] == Kind.PURCHASE) & ~table.cells["is_returned"]
    unknown = ~table.convert(key, _is_known).fill_null(True) & is_sale
    # If every row has the same one, it is what the shop calls a sale.
    if not unknown.any() or is_uniform(table.cells[key].filter(is_sale)):
        return table
    if unknown.sum() <= MAX_UNKNOWN_SHARE * int(is_sale.sum()):
        return table.skip(unknown, f"an unknown status ({listed_values(table.cells[key].filter(unknown))})")
    if not any(map(columns_of(table, [key])[0].belongs_to, ("user", "item"))):
        refuse_unknown(table, key, unknown, ("sale", "cancelled", "refunded"))
    return table  # It is the customer's or the product's status.


def _with_status_changes(table: Table) -> Table:
    """
    Handle logs with a row for each change of status: the first sale counts, and a later cancellation is its return.
    """
    if table.cells.select(pl.struct("order", "time").n_unique() == pl.col("order").n_unique()).item():
        return table
    line, time = [role for role in _LINE_KEY if role in table], pl.col("time")
    bought = (pl.col("kind") == int(Kind.PURCHASE)) & pl.col("order").is_not_null()
    undone = pl.col("is_cancelled") | pl.col("is_returned")

    def first(rows: pl.Expr) -> pl.Expr:
        return pl.when(rows).then(time).min().over(line)

    table = table.with_columns(after_sale=(bought & (time > first(bought & ~undone))).fill_null(False))
    undoes = pl.col("after_sale") & undone
    if keys := table.keys("status"):  # A later row with the same status is a further sale or return.
        repeats = pl.lit(False)
        for rows in (bought & ~undone, undoes):
            status = pl.when(rows).then(pl.struct(keys).hash())
            repeats |= rows & (time > first(rows)) & (status.min().over(line) != status.max().over(line))
        table = table.skip(table.cells.select(repeats).to_series(), "a later status of the same line")
    return table.with_columns(kind=pl.when(undoes).then(int(Kind.RETURN)).otherwise("kind").cast(pl.UInt8))


def _is_known(statuses: pl.Series) -> pl.Series:
    return mentions(statuses, *_STATUS_WORDS) | says(statuses, "orders.unplaced")


def _lines_with_outcome(table: Table, outcome: str) -> pl.Series:
    def by_words(statuses: pl.Series) -> pl.Series:
        return mentions(statuses, f"orders.{outcome}") & ~mentions(statuses, "orders.partly_undone")

    marks = [table.convert(key, by_words) for key in table.keys("status")]
    if outcome == "cancelled":
        marks += [table.convert(key, lambda cells: says(cells, "orders.unplaced")) for key in table.keys("status")]
    marks += [table.convert(key, lambda cells: is_set(cells) | by_words(cells)) for key in table.keys(outcome)]
    if outcome == "refunded" and len(table) >= _MIN_RENTAL_LINES:
        # If nearly everything is returned, these are rentals.
        marks = [mark for mark in marks if mark.sum() < 0.9 * len(table)]
    return table.cells.with_columns(undone=pl.any_horizontal(False, *marks).fill_null(False))["undone"]


def _with_kept_shares(table: Table) -> Table:
    """Add "kept_share": the share of each line that was neither cancelled nor refunded."""
    ordered = table.cells["quantity"]
    cancelled, refunded = (
        pl.max_horizontal(0.0, *(table.amounts(key).abs() for key in table.keys(role)))
        for role in ("cancelled_quantity", "refunded_quantity")
    )
    left = pl.lit(ordered) - cancelled - refunded
    none_left = (left < 1e-9) & (pl.col("kind") == int(Kind.PURCHASE))
    kept_share = pl.when(left >= 1e-9).then(left / ordered).otherwise(1.0)
    return table.with_columns(
        is_cancelled=pl.col("is_cancelled") | (none_left & (refunded == 0)),
        is_returned=pl.col("is_returned") | (none_left & (refunded > 0)),
        kept_share=kept_share,
    )
