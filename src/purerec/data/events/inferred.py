"""Finding a log's roles by the values of its columns, where the headers are not the usual ones."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from purerec.data.events.kinds import UNKNOWN, Kind, parse_event_types
from purerec.data.exports import is_set
from purerec.data.parse.cells import to_text
from purerec.data.parse.ids import EMAIL
from purerec.data.table import Table
from purerec.data.unused import (
    MAX_WORDS,
    PRICE_ROLES,
    Column,
    Header,
    apply_steps,
    columns_of,
    has_values,
    holds_dates,
    is_unassigned,
    likeliest_price,
    may_be_sale_amount,
    only_one,
    price_spread,
    unused_columns,
    with_column_as,
)

_STATUS_WORDS = ("orders.sold", "orders.cancelled", "orders.refunded", "orders.partly_undone", "orders.unplaced")
_HINTS = ("event", "status", "sale_flags", "quantity", "price", "total", "discount")
_FLAG_WORDS = ("orders.undone", "events.purchase_flags", "events.browsing_flags")
_NUMBER = re.compile(r"\D{0,4}\d[\d.,' ]*\D{0,4}")
_MIN_CUSTOMERS = 5
_MAX_BLANK_TIMES = 0.01  # of the rows. A column with more is about shipping or returning, say.
_MAX_CODES = 12
_CENT = 0.011


def columns_to_examine(headers: Sequence[str], samples: Sequence[Sequence[str]], roles: Collection[str]) -> list[bool]:
    """Which columns without a role are worth loading, by their first values. `roles` are those that headers fit."""
    lacks_amounts = not {*PRICE_ROLES} & {*roles} or ("order" in roles and "quantity" not in roles)

    lacks_times = not {"time", "date"} & {*roles}

    def is_wanted(header: Header, sample: Sequence[str]) -> bool:
        if lacks_times and holds_dates(sample):
            return True
        if "user" not in roles or header.has(*(f"hints.{hint}" for hint in _HINTS), *_FLAG_WORDS):
            return True
        if sample and all(map(_NUMBER.fullmatch, sample)):
            return lacks_amounts and not header.has("hints.measures")
        return len({*sample}) <= MAX_WORDS

    return list(map(is_wanted, Header.of_each(headers), samples))


def with_inferred_event_roles(table: Table) -> Table:
    """
    Give a role to each unused column whose values leave no doubt about it. Stop at one that could change which rows
    are sales, or their amounts, and whose meaning is in doubt.
    """
    steps = (
        _with_time,
        _with_event,
        _with_event_flags,
        _with_statuses,
        _with_undone_flags,
        _with_quantity,
        _with_price,
        _with_discounts,
    )
    return apply_steps(table, steps) if unused_columns(table) or "order_total" in table else table


def with_inferred_user(table: Table) -> Table:
    """A log is only taken for a till's if no column could name the customers."""
    if "user" in table or "user" in table.settled:
        return table
    columns = unused_columns(table)
    emails = [column for column in columns if column.distinct.head(100).str.contains(EMAIL).all()]
    if emails := [
        column for column in emails if len(column.distinct) > 1 and not column.header.has("hints.order_facts")
    ]:
        return with_column_as(table, only_one(emails, "user"), "user")
    for column in sorted(columns, key=lambda column: not column.header.has("hints.customer")):
        if column.header.has("hints.order_facts") or column.is_flag or len(column.distinct) < 2:
            continue
        rows = column.beside("order")
        orders, values = rows["key"].n_unique(), rows["value"].n_unique()
        is_money = column.header.has("hints.total", "hints.price", "hints.quantity", "hints.taxes", "hints.discount")
        recurs = max(_MIN_CUSTOMERS, orders / 100) <= values < orders and rows.n_unique() == orders
        if not is_money and (column.header.has("hints.customer") or (recurs and not column.belongs_to("item"))):
            column.refuse("whose orders these are", "user")
    return table


def _with_time(table: Table, columns: list[Column]) -> Table:
    """A column of dates on every row is the time, unless each user or item has just one, such as a birthday."""
    if not is_unassigned(table, "time", "date"):
        return table

    def fits(column: Column) -> bool:
        if not holds_dates(table.unused[column.key]):
            return False
        if column.cells.filter(~table.blank("item")).null_count() > _MAX_BLANK_TIMES * len(table):
            return False
        beside = (column.beside(role) for role in ("user", "item") if role in table)
        return all(rows.n_unique() > rows["key"].n_unique() for rows in beside)

    dated = list(filter(fits, columns))
    return with_column_as(table, only_one(dated, "time"), "time") if dated else table


def _with_event(table: Table, columns: list[Column]) -> Table:
    if "event" in table.settled or any(role in table for role in ("click", "purchase")):
        return table
    if has_values(table, "event") and _known_share(columns_of(table, ["event"])[0]) >= 0.5:
        return table
    if fitting := [column for column in columns if _holds_event_types(column)]:
        hinted = [column for column in fitting if column.header.has("hints.event")]
        chosen = only_one(hinted or fitting, "event")
        return with_column_as(table.without(*table.keys("event")), chosen, "event")
    if not has_values(table, "event") and not _is_all_orders(table):
        for column in columns:
            if column.header.only_has("hints.event") and 1 < len(column.counts) <= min(_MAX_CODES, len(table) / 3):
                return with_column_as(table, column, "event")  # Its unknown types are refused, with their remedy.
    return table


def _with_event_flags(table: Table, columns: list[Column]) -> Table:
    """A column for each kind of event, such as "viewed", "added_to_cart" and "ordered"."""
    if not is_unassigned(table, "event", "purchase") or _is_all_orders(table):
        return table
    flags = [column for column in columns if column.is_flag or (column.numbers is not None and "0" in column.counts)]
    flags = [column for column in flags if not column.belongs_to("item") and not column.belongs_to("user")]
    if bought := [column for column in flags if column.header.only_has("events.purchase_flags")]:
        return with_column_as(table, only_one(bought, "purchase"), "purchase")
    for column in flags if is_unassigned(table, "click", "rating") else ():
        if column.header.only_has("events.browsing_flags"):
            column.refuse("which rows are sales", "click", "purchase")
    return table


def _known_share(column: Column) -> float:
    known = column.table.convert(column.key, parse_event_types).drop_nulls() != UNKNOWN
    return int(known.sum()) / max(len(known), 1)


def _is_all_orders(table: Table) -> bool:
    return "order" in table and table.cells["order"].null_count() < len(table) / 100


def _holds_event_types(column: Column) -> bool:
    """Plain event words are needed, since a category such as "Watches" or "Bags" would pass for a type too."""
    beside = ["events.fillers", "hints.fillers"]
    browsing, sales, returns = (
        column.share(f"events.{kind}", beside=beside) for kind in ("browsing", "sales", "returns")
    )
    if not (browsing or (sales and returns)) or column.belongs_to("item") or _known_share(column) < 0.5:
        return False
    table = column.table
    if _is_all_orders(table):  # "Click" or "cart" may then say how the sale came about.
        return sales > 0 and _known_share(column) > 0.9
    is_counted = "quantity" in table and not table.cells["quantity"].has_nulls()
    if is_counted and Kind.PURCHASE not in set(parse_event_types(column.distinct)):
        column.refuse("which rows are sales", "event")
    return True


def _with_statuses(table: Table, columns: list[Column]) -> Table:
    """A column that might be a status becomes one. If its values are not known, they are refused as a status's are."""
    if "status" in table.settled:
        return table
    is_first = not has_values(table, "status")
    for column in columns:
        if not column.counts or column.header.has("hints.other_subjects"):
            continue
        beside = [*_STATUS_WORDS, "orders.fillers"]
        known, undone = column.share(*_STATUS_WORDS, beside=beside), column.share("orders.undone", beside=beside)
        failed = column.share("orders.cancelled", "orders.unplaced", beside=beside) and column.share(
            "orders.paid", beside=beside
        )
        is_hinted = column.header.has("hints.status")
        if is_first:
            is_flag = column.is_flag and column.header.only_has("hints.sale_flags") and _is_all_orders(table)
            fits = undone or (failed and known > 0.5) or ((is_hinted or is_flag) and len(column.counts) > 1)
        else:
            fits = (undone or (failed and is_hinted)) and known > 0.9
        if fits and not column.belongs_to("user") and not column.belongs_to("item"):
            table = with_column_as(table, column, "status")
    return table


def _with_undone_flags(table: Table, columns: list[Column]) -> Table:
    """Columns whose header speaks of cancelling or returning."""
    knows_returns = has_values(table, "status", "event", "cancelled", "refunded", "refund", "refunded_quantity")
    for column in columns:
        header = column.header
        role = "refunded" if header.has("orders.refunded") else "cancelled"
        if not header.has("orders.undone") or header.has("hints.other_subjects") or role in table.settled:
            continue
        is_dates = column.numbers is None and is_set(column.distinct.head(100)).all()
        if (column.is_flag or is_dates) and header.only_has("orders.undone", "orders.when"):
            table = with_column_as(table, column, role)
        elif column.numbers is not None and header.has("hints.quantity") and is_unassigned(table, f"{role}_quantity"):
            table = with_column_as(table, column, f"{role}_quantity")
        elif not knows_returns and column.share("answers.no", beside=["answers.no"]) < 1 and not _has_negatives(table):
            column.refuse("which rows are sales", role, *["refund"] * (column.numbers is not None))
    return table


def _has_negatives(table: Table) -> bool:
    """Whether returns have rows of their own."""
    amounts = (table.cells[role].unique() for role in ("quantity", "line_price") if role in table)
    return any(to_text(values).str.starts_with("-").any() for values in amounts)


def _with_quantity(table: Table, columns: list[Column]) -> Table:
    if not is_unassigned(table, "quantity", "packed"):
        return table
    others = ("hints.stock", "hints.price", "hints.discount", "orders.undone")
    numeric = [column for column in columns if column.numbers is not None and not column.header.has(*others)]
    named = [column for column in numeric if column.header.only_has("hints.quantity")]
    if fitting := [column for column in numeric if _multiplies_price(column)] or named:
        return with_column_as(table, only_one(fitting, "quantity"), "quantity")
    if "order" in table and not has_values(table, "line_price", "line_gross"):
        for column in numeric:
            if (column.header.has("hints.quantity") or not column.header.has("hints.measures")) and _counts_units(
                column
            ):
                column.refuse("how much was sold", "quantity")
    return table


def _numbers_of(table: Table, role: str) -> pl.Series | None:
    return columns_of(table, [role])[0].numbers if role in table else None


def _multiplies_price(column: Column) -> bool:
    prices, totals = (_numbers_of(column.table, role) for role in ("price", "line_price"))
    if prices is None or totals is None or column.numbers is None or not (column.numbers > 1).any():
        return False
    return ((prices * column.numbers - totals).abs() < _CENT).sum() > 0.9 * len(totals)


def _counts_units(column: Column) -> bool:
    """Small whole numbers, often 1, that are neither the order's, nor the item's, nor a line's place in its order."""
    assert column.numbers is not None
    given = column.numbers.drop_nulls().abs()
    if (given % 1 != 0).any() or (given == 0).sum() > len(given) / 20 or not 0.2 <= (given == 1).sum() / len(given) < 1:
        return False
    lines = pl.DataFrame({"order": column.table.cells["order"].head(len(column.numbers)), "value": column.numbers})
    value = pl.col("value")
    is_place = (value.min() == 1) & (value.n_unique() == pl.len()) & (value.max() == pl.len())
    places = lines.drop_nulls().group_by("order").agg(is_place)["value"]
    return places.sum() < 0.9 * len(places) and not any(map(column.belongs_to, ("order", "item", "user")))


def _with_price(table: Table, columns: list[Column]) -> Table:
    if not is_unassigned(table, *PRICE_ROLES):
        return table
    if "order_total" in table:
        columns = [*columns, *columns_of(table, ["order_total"])]
    if (column := likeliest_price(columns, "hints.price", "hints.total")) is None:
        return table
    as_is, per_unit = (price_spread(column, per_unit) for per_unit in (False, True))
    is_total = column.header.has("hints.total") if abs(as_is - per_unit) < 0.1 else per_unit < as_is
    role = "line_price" if is_total else "price"
    if column.key == "order_total":
        return table.with_role(role, column.cells, column.key)
    assert column.numbers is not None
    if "quantity" not in table and (column.numbers % 1 == 0).all() and column.numbers.mode().min() == 1:
        column.refuse("how much was sold, or for what", "price", "quantity", "line_price")  # "Amount" may be either.
    return with_column_as(table, column, role)


def _with_discounts(table: Table, columns: list[Column]) -> Table:
    """Beside a unit price, look for a line's total that is lower, or for a discount."""
    prices, quantities = _numbers_of(table, "price"), _numbers_of(table, "quantity")
    if (
        prices is None
        or has_values(table, "line_price")
        or not is_unassigned(table, "discount", "discount_rate", "order_discount")
    ):
        return table
    gross = (prices * (1 if quantities is None else quantities)).abs()
    numeric = [(column, column.numbers.abs()) for column in columns if column.numbers is not None]
    for column, amounts in numeric if "line_price" not in table.settled else ():
        is_total = column.header.has("hints.total") and may_be_sale_amount(column.header) and not amounts.has_nulls()
        undiscounted = (amounts > gross - _CENT).sum()
        if is_total and (amounts < gross + _CENT).all() and len(gross) / 4 < undiscounted < len(gross):
            return with_column_as(table, column, "line_price")
    for column, amounts in numeric:
        is_other = column.header.has("hints.other_amounts", "hints.taxes") or column.header.words.endswith(
            ("id", "code")
        )
        if column.header.has("hints.discount") and not is_other and not column.is_flag and (amounts > 0).any():
            column.refuse("what a sale is worth", "discount", "discount_rate", "order_discount", "price")
    return table
