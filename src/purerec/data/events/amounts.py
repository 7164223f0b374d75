"""Each row's revenue and cost, after discounts and refunds."""

import re

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.events.orders import partly_refunded
from purerec.data.parse.cells import CellError, to_text
from purerec.data.parse.numbers import NOT_A_NUMBER, parse_numbers
from purerec.data.parse.roles import column_option
from purerec.data.table import Table
from purerec.runtime.errors import InputError

_CENT = 0.011


def holds_amounts(header: str, cells: pl.Series) -> bool:
    """Whether a column holds numbers, unlike a "discount" of coupon codes. A few stray words are refused later."""
    distinct = cells.unique().drop_nulls()
    try:
        _without_percent(distinct)
    except CellError as error:
        return error.problem != NOT_A_NUMBER[0] or error.bad.sum() * 2 <= len(distinct)
    return cells.dtype != pl.Boolean


def with_amounts(table: Table) -> Table:
    """Add "revenue" and "total_cost" where the log has them. A purchase for a negative amount is a return."""
    quantity = table.cells["quantity"] if "quantity" in table else 1.0
    if "line_gross" in table and "line_price" in table:
        table = table.without("line_gross")
    table, revenue = _row_amounts(table, quantity, "price", "line_gross" if "line_gross" in table else "line_price")
    table, cost = _row_amounts(table, quantity, "cost", "line_cost")
    if cost is not None:
        table = table.with_columns(total_cost=cost.abs().replace(0.0, None))  # A cost that was never entered is 0.
    if revenue is None:
        return table
    refund = (pl.col("kind") == int(Kind.PURCHASE)) & pl.lit(revenue < 0)
    kind = pl.when(refund).then(int(Kind.RETURN)).otherwise("kind").cast(pl.UInt8)
    return table.with_columns(kind=kind, revenue=_after_discounts(table, revenue.abs(), quantity))


def after_refunds(table: Table) -> Table:
    """
    Take refunded amounts off the revenue, or mark the lines as returned if all that was paid came back.

    A refund includes tax and shipping, so it counts as a share of the order's total where that is known.
    """
    if "refund" not in table or "revenue" not in table or "refunded_quantity" in table:
        return table.without(*table.keys("order_total"))
    bought = table.cells["kind"] == Kind.PURCHASE
    revenue = table.cells["revenue"]
    returned = table.cells.get_column("is_returned", default=pl.repeat(False, len(table), eager=True))
    refund = (_line_shares(table, table.amounts("refund").abs(), revenue) * (bought & ~returned)).fill_null(0.0)
    paid = _line_shares(table, table.amounts("order_total").abs(), revenue) if "order_total" in table else revenue
    # Some shops write the total that is left after the refund, and that is no more than the goods came to.
    paid = pl.select(pl.max_horizontal(paid, revenue)).to_series()
    in_full = (refund > 0) & (refund > paid - _CENT).fill_null(False) & ~partly_refunded(table)
    kept = revenue * (1 - (refund / paid).fill_nan(0.0).clip(0, 1).fill_null(0.0) * ~in_full)
    return table.with_columns(revenue=kept, is_returned=returned | in_full)


def _row_amounts(table: Table, quantity: pl.Series | float, unit: str, line: str) -> tuple[Table, pl.Series | None]:
    """Each row's total, from the roles `unit` and `line`. The line's own is preferred, as it includes discounts."""
    from_units = table.amounts(unit) * quantity if unit in table else None
    if line not in table:
        return table, from_units
    amounts = table.amounts(line)
    if from_units is None:
        if not _is_order_total(table, amounts, min_amounts=3):
            return table, amounts
        weights = table.cells.get_column("quantity", default=pl.repeat(1.0, len(table), eager=True))
        note = f"rows that share their order's {table.headers[line]}"
        return table.note(note, len(table)), _line_shares(table, amounts, weights)
    # An order's total, repeated on each of its lines, is far above most of them.
    far_above = (amounts.abs() > 1.5 * from_units.abs()).sum()
    if far_above and _is_order_total(table, amounts, min_amounts=1):
        return table.without(line), from_units
    if far_above > len(table) / 4:
        unit_header, line_header = table.headers[unit], table.headers[line]
        raise InputError(
            f"{table.name}: column {line_header!r} is often far above {unit_header!r} times the quantity. Which is "
            f"right? Say with {column_option(unit, unit_header)} or {column_option(line, line_header)}."
        )
    return table, amounts.fill_null(from_units)


def _is_order_total(table: Table, amounts: pl.Series, min_amounts: int) -> bool:
    """
    Whether `amounts` repeat an order's total on each of its lines. It takes `min_amounts` different ones to rule out a
    flat price.
    """
    if "order" not in table:
        return False
    rows = table.cells.select(*{"user", "order"} & {*table.cells.columns}, amount=amounts).drop_nulls("order")
    amount = pl.col("amount")
    for part in (rows.head(1000), rows):
        orders = part.group_by(pl.exclude("amount")).agg(low=amount.min(), high=amount.max(), lines=pl.len())
        orders = orders.filter(pl.col("lines") > 1).drop_nulls("low")
        if (orders["low"] != orders["high"]).any():
            return False
    return orders["low"].n_unique() >= min_amounts


def _line_shares(table: Table, amounts: pl.Series, weights: pl.Series) -> pl.Series:
    """Spread an order's amount over its lines by their weights. Lines with different amounts keep their own."""
    if "order" not in table:
        return amounts
    order = [role for role in ("user", "order") if role in table]
    amount, weight = pl.col("amount"), pl.col("weight")
    is_order_level = (amount.min() == amount.max()).over(order) & pl.col("order").is_not_null()
    share = (amount.max() * weight / weight.sum()).over(order).fill_nan(0.0)
    rows = table.cells.select(*order, amount=amounts, weight=weights)
    return rows.select(pl.when(is_order_level).then(share).otherwise(amount)).to_series()


def _order_sums(table: Table, amounts: pl.Series) -> pl.Series:
    """For each line, the sum over its order. A line with no order id is an order of its own."""
    if "order" not in table:
        return amounts
    order, amount = [role for role in ("user", "order") if role in table], pl.col("amount")
    sums = pl.when(pl.col("order").is_null()).then(amount).otherwise(amount.sum().over(order))
    return table.cells.select(*order, amount=amounts).select(sums).to_series()


def _after_discounts(table: Table, revenue: pl.Series, quantity: pl.Series | float) -> pl.Series:
    """Subtract discounts from gross amounts. A line's total is net already, unless it equals price times quantity."""
    has_line_discounts = "discount" in table or "discount_rate" in table
    if not has_line_discounts and "order_discount" not in table:
        return revenue
    gross = pl.repeat("line_price" not in table, len(table), eager=True)
    if "line_price" in table and "price" in table:
        gross = ((table.amounts("price") * quantity).abs() - revenue).abs().fill_null(1.0) < _CENT
    discounts = _line_discounts(table, revenue).fill_null(0.0) if has_line_discounts else revenue * 0
    if "order_discount" in table:  # An order's discount includes those of its lines.
        total = _line_shares(table, table.amounts("order_discount").abs().replace(0.0, None), revenue).fill_null(0.0)
        discounts += (total - _line_shares(table, _order_sums(table, discounts), revenue)).clip(0).fill_null(0.0)
    return (revenue - discounts * gross).clip(0)


def _line_discounts(table: Table, revenue: pl.Series) -> pl.Series:
    """
    Each line's discount as an amount.

    A column headed just "discount" holds rates if all are below 1, or if some exceed their line and none exceeds 100.
    """
    role = "discount" if "discount" in table else "discount_rate"
    numbers, header = table.convert(role, _without_percent).abs(), table.headers[role]
    percent = table.convert(role, lambda cells: to_text(cells).str.contains("%", literal=True)).any()
    fractions = (numbers <= 1).all() and not percent
    is_rate = percent or role == "discount_rate" or "%" in header
    if not is_rate and not re.search(r"(?i)amount|amt|value|total|item|line|s$|[(\[]", header):
        if numbers.is_in([0.0, 1.0]).all():  # The column only flags that there was a discount.
            return revenue * 0
        is_rate = fractions or ((numbers <= 100).all() and ((numbers > revenue) & (revenue > 0)).any())
    return revenue * numbers / (1 if fractions else 100) if is_rate else numbers


def _without_percent(cells: pl.Series) -> pl.Series:
    return parse_numbers(cells if cells.dtype.is_numeric() else to_text(cells).str.strip_suffix("%").str.strip_chars())
