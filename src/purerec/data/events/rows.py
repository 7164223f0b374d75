"""From a log's rows to events."""

import warnings
from dataclasses import replace

import polars as pl

from purerec.data.columns import read_table
from purerec.data.currencies import LOCAL, in_one_currency
from purerec.data.events.amounts import after_refunds, holds_amounts, with_amounts
from purerec.data.events.guests import GUESTS, with_distinct_receipts, without_stock_entries
from purerec.data.events.ids import holds_ids, with_items, with_users
from purerec.data.events.inferred import columns_to_examine, with_inferred_event_roles
from purerec.data.events.kinds import NO_INTEREST, UNKNOWN, Kind, low_ratings, parse_event_types, parse_ratings
from purerec.data.events.orders import (
    STATUS_ROLES,
    holds_statuses,
    with_order_details,
    with_statuses,
    with_unpacked_lines,
    without_fees_and_bundle_parts,
    without_resent_orders,
)
from purerec.data.events.refunds import with_order_refunds_as_lines
from purerec.data.exports import EVENT_NAMES, LAYOUTS, MISSING, NEVER_IDS
from purerec.data.io.overlap import overlapping
from purerec.data.io.sources import Source
from purerec.data.items.listings import names_categories
from purerec.data.meanings import listed_values, refuse_unknown, with_meanings
from purerec.data.parse.cells import to_text
from purerec.data.parse.roles import Choices, Roles, column_option, header_key
from purerec.data.parse.times import CLOCK, names_zone
from purerec.data.table import Table
from purerec.runtime.errors import InputError

UNKNOWN_TYPE = "an unknown event type"
VISITS = ("order", "session")
_MONEY_ROLES = (
    "line_gross",
    "discount",
    "discount_rate",
    "order_discount",
    "order_total",
    "refund",
    *(f"base_{role}" for role in LOCAL),
)
_COUNT_ROLES = ("cancelled_quantity", "refunded_quantity")
EVENT_ROLES = Roles(
    {**EVENT_NAMES, "user": [*EVENT_NAMES["user"], *EVENT_NAMES["session"]]},
    ("user", "item"),
    stand_ins={"user": "order"},
    examine=columns_to_examine,
    layouts=LAYOUTS["events"],
    several=("categories", *STATUS_ROLES, *_COUNT_ROLES),
    sharing=("name", "session", "parent_line"),
    unasked=(
        "category",
        "email",
        "visitor",
        *VISITS,
        "family",
        "line",
        "parent_line",
        "line_type",
        "currency",
        "rating",
        *_MONEY_ROLES,
    ),
    checks={
        **dict.fromkeys(("user", "item", "email", "visitor"), holds_ids),
        **dict.fromkeys(("category", "categories"), names_categories),
        **dict.fromkeys((*_MONEY_ROLES, *_COUNT_ROLES), holds_amounts),
        "status": holds_statuses,
    },
    never_ids=NEVER_IDS,
    missing=MISSING,
)


def read_events(
    source: Source,
    *,
    columns: Choices | None = None,
    time_format: str | None = None,
    user: str | None = None,
    sort: bool = True,
) -> pl.DataFrame:
    """
    Read a log's events, with text `user_id` and `item_id` and the other columns of `Dataset.events`.

    source, columns, time_format: as for `read_dataset`.
    user: whose events these are if the log has no user column, as one user's history may not.
    sort: put them in the order of `Dataset.events`. Otherwise they keep the order of the rows.

    >>> read_events({"sku": ["b", "a"]}, user="u1")["item_id"].to_list()
    ['a', 'b']
    """
    roles = replace(EVENT_ROLES, chosen=columns, stand_ins={})
    if user is not None:
        roles = replace(roles, names=EVENT_NAMES, required=("item",))
    table, events = parse_events(with_inferred_event_roles(read_table(source, roles, what="events")), time_format)
    if "user" in table:
        table, events = table.skip(table.blank("user"), GUESTS), events.filter(~table.blank("user"))
    if table.skipped:
        reasons = "; ".join(f"{count:,} for {reason}" for reason, count in table.skipped.items())
        warnings.warn(f"Rows of {table.name} were skipped: {reasons}.", stacklevel=2)
    user_id = table.ids("user") if "user" in table else pl.repeat(user, len(table), dtype=pl.String, eager=True)
    named = pl.DataFrame([user_id.alias("user_id"), table.ids("item").alias("item_id"), *events])
    named = with_visit_codes(named, "user_id")
    return named.sort(named.columns) if sort else named


def with_visit_codes(events: pl.DataFrame, user: str = "user") -> pl.DataFrame:
    """Number the orders and the sessions from 0: by user, and then as they are numbered now."""
    users = pl.col(user) if events[user].dtype.is_integer() else pl.col(user).rank("dense")
    pairs = (pl.col(name) + users.cast(pl.Int64) * 2**32 for name in VISITS if name in events.columns)
    return events.with_columns((pair.rank("dense") - 1).cast(pl.Int32) for pair in pairs)


def _ranked_ids(values: pl.Series) -> pl.Series:
    """Number distinct ids in order. Shorter ones come first, so that numbers sort by value."""
    ids = to_text(values)
    order = ids.to_frame("id").select(pl.arg_sort_by(pl.col("id").str.len_bytes(), "id")).to_series()
    return order.arg_sort().cast(pl.Int32)


def parse_events(table: Table, time_format: str | None) -> tuple[Table, pl.DataFrame]:
    """Returns the table with one row for each event, and the columns of `Dataset.events` other than user and item."""
    table = table.without_unused_cells()
    table = with_unpacked_lines(table) if "packed" in table else table
    table = _without_empty_columns(table)
    table = without_fees_and_bundle_parts(with_order_details(table) if "order" in table else table)
    table = with_users(table) if "user" in table.headers else table
    table = with_items(table)
    table = _with_times(_without_empty_columns(table), time_format)
    if "event" in table:
        table = _with_known_types(table)
    if "quantity" in table:
        table = _with_quantities(_with_kinds(table.with_columns(table.amounts("quantity"))))
    else:
        table = _with_kinds(table)
    table = with_distinct_receipts(table)
    if table.parts:
        known = [table.cells[role] for role in ("time", "kind", "quantity") if role in table]
        known += [to_text(table.cells[role]).alias(role) for role in ("user", "item", "order") if role in table]
        table = table.skip(overlapping(pl.DataFrame(known), table.lines, table.parts), "also in another part")
    if "event" in table and "order" in table and "time" in table:
        table = without_resent_orders(table)
    table = with_amounts(in_one_currency(table))
    table = without_stock_entries(with_order_refunds_as_lines(table))
    table = _with_returns(after_refunds(with_statuses(table)))
    if "rating" in table:
        table = _with_dislikes(table)
    return table, event_columns(table)


def event_columns(table: Table) -> pl.DataFrame:
    """Of a table that `parse_events` returned."""
    columns = {"time": "time", "kind": "kind", "quantity": "quantity", "revenue": "revenue", "total_cost": "cost"}
    events = table.cells.select(pl.col(key).alias(name) for key, name in columns.items() if key in table)
    events = events.cast({"quantity": pl.Float32}) if "quantity" in table else events
    return events.with_columns(table.convert(name, _ranked_ids) for name in VISITS if name in table)


def _without_empty_columns(table: Table) -> Table:
    """Drop the roles of empty columns. An empty click or purchase flag stays, since it means that there were none."""
    optional = (role for role in table.headers if role not in ("user", "item", "click", "purchase"))
    return table.without(*(role for role in optional if len(table) and table.cells[role].null_count() == len(table)))


def _with_times(table: Table, time_format: str | None) -> Table:
    """Parse the times from a time column, a date column, or both."""
    if "time" in table and "date" in table:
        clock = to_text(table.cells["time"].drop_nulls().head(100))
        if clock.str.contains(f"(?i)^(?:1899-12-3[01] )?{CLOCK}$").all():
            day = to_text(table.cells["date"]).str.replace(r"[ T]00:00:00(\.0+)?$", "")
            clock = to_text(table.cells["time"]).str.replace("^1899-12-3[01] ", "")  # A sheet adds this date.
            table = table.with_columns((day + (" " + clock).fill_null("")).alias("time"))
        else:
            _require_same_days(table, time_format)
            table = table.without("date")
    elif "date" in table:
        table = table.renamed("date", "time")
    if "time" not in table:
        return table
    table = replace(table, zoned_times=names_zone(table.cells["time"], time_format))
    table = table.with_columns(table.times("time", time_format))
    return table.skip(table.blank("time"), "no time")


def _require_same_days(table: Table, time_format: str | None) -> None:
    """Refuse a date column that disagrees with the time column by more than a time zone could explain."""
    head = replace(table, cells=table.cells.head(10_000), lines=table.lines.head(10_000))
    for date_format in (None, "day-first", "month-first"):
        try:
            gaps = head.times("time", time_format) - head.times("date", date_format)
        except InputError:
            continue
        if (gaps.dt.total_hours().abs() < 48).all():
            return
    names = table.headers["time"], table.headers["date"]
    options = " or ".join(column_option("time", name) for name in names)
    raise InputError(f"{table.name}: which column is the time, {names[0]!r} or {names[1]!r}? Say with {options}.")


def _with_known_types(table: Table) -> Table:
    table = with_meanings(table, "event", lambda types: parse_event_types(types) != UNKNOWN)
    kinds = table.convert("event", parse_event_types)
    unknown = (kinds == UNKNOWN).fill_null(False)
    if unknown.sum() * 2 > len(table):
        is_all_sales = "order" in table and (kinds.filter(~unknown) == Kind.PURCHASE).all()
        if header_key(table.headers["event"]) == "type" and (unknown.all() or is_all_sales):
            # It is the type of the product or of the payment.
            return table.without("event")
        refuse_unknown(table, "event", unknown, ("view", "impression", "cart", "purchase", "return", "skip"))
    table = table.with_columns(kinds.alias("kind")).skip(kinds.is_null(), "no event type")
    for code, reason in ((UNKNOWN, UNKNOWN_TYPE), (NO_INTEREST, "an event type that shows no interest")):
        if (rows := table.cells["kind"] == code).any():
            table = table.skip(rows, f"{reason} ({listed_values(table.cells['event'].filter(rows))})")
    return table


def _with_kinds(table: Table) -> Table:
    """Settle each row's kind from its type, its flags and the sign of its quantity."""
    impression, click, purchase = (pl.lit(int(kind)) for kind in (Kind.IMPRESSION, Kind.CLICK, Kind.PURCHASE))
    untyped = impression if "click" in table else click if "purchase" in table else purchase
    kind = pl.col("kind") if "kind" in table else untyped
    if "click" in table:
        clicked = pl.lit(table.flags("click"))
        kind = (
            pl.when(kind > click).then(kind).when(clicked).then(click).when(~clicked).then(impression).otherwise(kind)
        )
    if "purchase" in table:
        kind = pl.when(pl.lit(table.flags("purchase")) & (kind < purchase)).then(purchase).otherwise(kind)
    if "quantity" in table:
        if "click" in table and "kind" not in table and "purchase" not in table:
            kind = pl.when((kind == click) & (pl.col("quantity") > 0)).then(purchase).otherwise(kind)
        returned = (pl.col("quantity") < 0) & ((kind == purchase) | ("kind" not in table))
        kind = pl.when(returned).then(int(Kind.RETURN)).otherwise(kind)
    return table.with_columns(kind=kind.cast(pl.UInt8))


def _with_quantities(table: Table) -> Table:
    """Make quantities positive, and 1 where a row gives none."""
    table = table.skip((table.cells["kind"] >= Kind.PURCHASE) & (table.cells["quantity"] == 0), "a quantity of 0")
    is_removal = (table.cells["kind"] < Kind.PURCHASE) & (table.cells["quantity"] < 0)
    table = table.skip(is_removal, "a negative quantity on a view or a cart")
    quantity = table.cells["quantity"].abs().replace(0.0, 1.0).fill_null(1.0)
    return table.with_columns(quantity)


def _with_returns(table: Table) -> Table:
    if "kept_share" in table:
        amounts = {"quantity", "revenue", "total_cost"} & {*table.cells.columns}
        table = table.with_columns(pl.col(amounts) * pl.col("kept_share"))
    if "is_returned" in table:
        table = _with_second_events(
            table, table.cells["is_returned"], Kind.RETURN, "refunded lines, each a purchase and a return"
        )
    return table


def _with_dislikes(table: Table) -> Table:
    """Turn low ratings into dislikes. In a log of sales, the purchase is kept and the dislike is added."""
    low = low_ratings(table.convert("rating", parse_ratings), table.cells["item"])
    if low is None:
        return table.without("rating")
    low &= table.cells["kind"].is_in([Kind.CLICK, Kind.CART, Kind.PURCHASE])
    sold = low & (table.cells["kind"] == Kind.PURCHASE) & ("quantity" in table or "order" in table)
    table = table.with_columns(kind=pl.when(low & ~sold).then(int(Kind.DISLIKE)).otherwise("kind").cast(pl.UInt8))
    return _with_second_events(table, sold, Kind.DISLIKE, "low ratings, each a purchase and a dislike")


def _with_second_events(table: Table, rows: pl.Series, kind: Kind, note: str) -> Table:
    """Follow each of `rows` with a copy that has another kind."""
    if not rows.any():
        return table
    taken = pl.concat([pl.int_range(len(table), dtype=pl.UInt32, eager=True), rows.arg_true()]).sort()
    kinds = pl.when(taken.diff() == 0).then(int(kind)).otherwise("kind").cast(pl.UInt8)
    return table.take(taken).with_columns(kind=kinds).note(note, int(rows.sum()))
