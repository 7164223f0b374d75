"""From a log's rows to events."""

import warnings
from dataclasses import replace

import polars as pl

from purerec.data.events.kinds import NO_INTEREST, UNKNOWN, Kind, parse_event_types
from purerec.data.exports import EVENT_NAMES, LAYOUTS
from purerec.data.io.sources import Source
from purerec.data.items.listings import names_categories
from purerec.data.parse.cells import to_text
from purerec.data.parse.roles import Choices, Roles, column_option, header_key
from purerec.data.parse.times import CLOCK, names_zone
from purerec.data.table import Table, read_table
from purerec.runtime.errors import InputError

UNKNOWN_TYPE = "an unknown event type"
VISITS = ("order", "session")
EVENT_ROLES = Roles(
    {**EVENT_NAMES, "user": [*EVENT_NAMES["user"], *EVENT_NAMES["session"]]},
    ("user", "item"),
    layouts=LAYOUTS["events"],
    several=("categories",),
    sharing=("name", "session"),
    unasked=("order", "session", "family"),
    checks={"category": names_categories, "categories": names_categories},
)
_PRICES = {"revenue": ("price", "line_price"), "cost": ("cost", "line_cost")}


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
    roles = replace(EVENT_ROLES, chosen=columns)
    if user is not None:
        roles = replace(roles, names=EVENT_NAMES, required=("item",))
    table, events = parse_events(read_table(source, roles, what="events"), time_format)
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
    """Shorter ids come first, so that numbers stand in their order."""
    ids = to_text(values)
    ids = ids.set(ids.str.contains(r"^(\(not set\)|\\N|NULL|null|NA)$"), None)
    order = ids.to_frame("id").select(pl.arg_sort_by(pl.col("id").str.len_bytes(), "id")).to_series()
    return order.arg_sort().cast(pl.Int32).set(ids.is_null(), None)


def parse_events(table: Table, time_format: str | None) -> tuple[Table, pl.DataFrame]:
    """The rows that are events, and the columns of `Dataset.events` but for user and item."""
    if "order" in table:
        table = _with_order_details(table)
    if "user" in table:
        table = table.skip(table.blank("user"), "no user (guests)")
    table = _without_empty_columns(table.skip(table.blank("item"), "no item"))
    table = _with_times(table, time_format)
    if "event" in table:
        table = _with_known_types(table)
    if "quantity" in table:
        table = _with_quantities(_with_kinds(_with_column(table, table.amounts("quantity"))))
    else:
        table = _with_kinds(table)
    events = table.cells.select(role for role in ("time", "kind", "quantity") if role in table)
    for column, roles in _PRICES.items():
        if (amount := _row_amounts(table, *roles)) is not None:
            events = events.with_columns(amount.alias(column))
    events = events.cast({"quantity": pl.Float32}) if "quantity" in table else events
    return table, _with_refunds(events).with_columns(
        table.convert(name, _ranked_ids) for name in VISITS if name in table
    )


def _with_column(table: Table, column: pl.Series) -> Table:
    return replace(table, cells=table.cells.with_columns(column))


def _without_roles(table: Table, *roles: str) -> Table:
    unused = {**table.unused, **{table.headers[role]: () for role in roles}}
    headers = {role: header for role, header in table.headers.items() if role not in roles}
    return replace(table, cells=table.cells.drop(roles), headers=headers, unused=unused)


def _with_order_details(table: Table) -> Table:
    """Shopify may give the customer and the time on an order's first line only."""
    if header_key(table.headers["item"]).startswith("lineitem"):
        details = [pl.col(role) for role in ("user", "time", "date") if role in table]
        ordered = pl.col("order").is_not_null()
        filled = (pl.when(ordered).then(detail.forward_fill().over("order")).otherwise(detail) for detail in details)
        table = replace(table, cells=table.cells.with_columns(filled))
    return table


def _without_empty_columns(table: Table) -> Table:
    """A column with no values plays no role. Clicks are the exception: none of the rows was clicked."""
    optional = (role for role in table.headers if role not in ("user", "item", "click", "purchase"))
    return _without_roles(table, *(role for role in optional if len(table) and table.blank(role).all()))


def _with_times(table: Table, time_format: str | None) -> Table:
    """Times may stand in a time column, a date column, or both."""
    if "time" in table and "date" in table:
        clock = to_text(table.cells["time"].drop_nulls().head(100))
        if clock.str.contains(f"(?i)^(?:1899-12-3[01] )?{CLOCK}$").all():
            day = to_text(table.cells["date"]).str.replace(r"[ T]00:00:00(\.0+)?$", "")
            clock = to_text(table.cells["time"]).str.replace("^1899-12-3[01] ", "")  # how a sheet holds a time of day
            table = _with_column(table, (day + (" " + clock).fill_null("")).alias("time"))
        else:
            _require_same_days(table, time_format)
            table = _without_roles(table, "date")
    elif "date" in table:
        headers = {"time" if role == "date" else role: header for role, header in table.headers.items()}
        table = replace(table, cells=table.cells.rename({"date": "time"}), headers=headers)
    if "time" not in table:
        return table
    table = replace(table, zoned_times=names_zone(table.cells["time"], time_format))
    table = _with_column(table, table.times("time", time_format))
    return table.skip(table.blank("time"), "no time")


def _require_same_days(table: Table, time_format: str | None) -> None:
    """A date beside a full time is harmless if it only repeats that time's day, in whatever zone."""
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
    kinds = table.convert("event", parse_event_types)
    unknown = kinds == UNKNOWN
    if unknown.sum() * 2 > len(table):
        if header_key(table.headers["event"]) == "type" and unknown.all():  # of the product, then
            return _without_roles(table, "event")
        table.require(
            "event",
            unknown,
            "holds event types that are not known",
            "Name them impression, view, click, cart, purchase or return, or count every row as a purchase with "
            "--column event= (nothing after the sign).",
        )
    table = _with_column(table, kinds.alias("kind")).skip(kinds.is_null(), "no event type")
    for code, reason in ((UNKNOWN, UNKNOWN_TYPE), (NO_INTEREST, "an event type that shows no interest")):
        rows = table.cells["kind"] == code
        types = to_text(table.cells["event"].filter(rows).unique()).sort()
        listed = ", ".join(repr(name[:40]) for name in types.head(8)) + (", …" if len(types) > 8 else "")
        table = table.skip(rows, f"{reason} ({listed})")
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
    return replace(table, cells=table.cells.with_columns(kind=kind.cast(pl.UInt8)))


def _with_quantities(table: Table) -> Table:
    """Positive quantities, 1 where a row gives none."""
    table = table.skip((table.cells["kind"] >= Kind.PURCHASE) & (table.cells["quantity"] == 0), "a quantity of 0")
    taken_back = (table.cells["kind"] < Kind.PURCHASE) & (table.cells["quantity"] < 0)
    table = table.skip(taken_back, "a negative quantity on a view or a cart")
    quantity = table.cells["quantity"].abs().replace(0.0, 1.0).fill_null(1.0)
    return _with_column(table, quantity)


def _row_amounts(table: Table, unit_role: str, line_role: str) -> pl.Series | None:
    """A whole row's money. The line's own amount comes first, as it has the discounts."""
    quantity = table.cells["quantity"] if "quantity" in table else 1.0
    from_units = table.amounts(unit_role) * quantity if unit_role in table else None
    if line_role not in table:
        return from_units
    line = table.amounts(line_role)
    if from_units is None:
        return line
    # An order's total, repeated on each of its lines, is far above most of them.
    if (line.abs() > 1.5 * from_units.abs()).sum() > len(table) / 4:
        unit_header, line_header = table.headers[unit_role], table.headers[line_role]
        raise InputError(
            f"{table.name}: column {line_header!r} is often far above {unit_header!r} times the quantity. Which is "
            f"right? Say with {column_option(unit_role, unit_header)} or {column_option(line_role, line_header)}."
        )
    return line.fill_null(from_units)


def _with_refunds(events: pl.DataFrame) -> pl.DataFrame:
    """A purchase for a negative amount is a refund. Amounts are then positive, as quantities are."""
    if "revenue" in events.columns:
        refund = (pl.col("kind") == int(Kind.PURCHASE)) & (pl.col("revenue") < 0)
        events = events.with_columns(kind=pl.when(refund).then(int(Kind.RETURN)).otherwise("kind").cast(pl.UInt8))
    return events.with_columns(pl.col(column).abs() for column in _PRICES if column in events.columns)
