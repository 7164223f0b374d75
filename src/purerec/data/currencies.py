"""Amounts in different currencies are never added."""

import polars as pl

from purerec.data.parse.cells import to_text
from purerec.data.table import Table

OTHER_CURRENCY = "rows in another currency than"
# Each of these roles has a counterpart in the shop's own currency, such as "base_price".
LOCAL = ("price", "line_price", "line_gross", "discount", "order_discount", "refund")
_RATE_JUMP = 1.04  # No exchange rate moves so far between two sales.


def in_one_currency(table: Table) -> Table:
    """Where currencies are mixed, use the amounts in the shop's own. If there are none, keep only the commonest."""
    local, base = ([role for role in LOCAL if prefix + role in table] for prefix in ("", "base_"))
    currencies = table.convert("currency", _currency_codes) if "currency" in table else pl.Series(dtype=pl.String)
    if currencies.drop_nulls().n_unique() > 1:
        priced = table.cells.select(pl.any_horizontal(False, *(pl.col(role).is_not_null() for role in local)))
        currencies = currencies.set(~priced.to_series(), None) if local else currencies.clear()
    mixed = currencies.drop_nulls().n_unique() > 1
    if {*base} & {*LOCAL[:3]} and (
        mixed or not local or _rates_differ(table, [role for role in base if role in local])
    ):
        table = table.without(*local)
        for role in base:
            table = table.renamed("base_" + role, role)
        return table
    table = table.without(*("base_" + role for role in base))
    if not mixed:
        return table
    usual = currencies.drop_nulls().mode().min()
    foreign = (currencies != usual).fill_null(False)
    table = table.with_columns(pl.when(~foreign).then(pl.col(local)))
    return table.note(f"{OTHER_CURRENCY} {usual!s}, whose prices are not used", int(foreign.sum()))


def _currency_codes(values: pl.Series) -> pl.Series:
    codes = to_text(values).str.normalize("NFKC").str.to_uppercase().str.strip_chars(". ")
    return codes.replace({"$": "USD", "US$": "USD", "€": "EUR", "EURO": "EUR", "£": "GBP"})


def _rates_differ(table: Table, roles: list[str]) -> bool:
    """Whether the local amounts are in several currencies, by the rate at which each was converted."""
    if not roles or "currency" in table:
        return False
    rows = pl.DataFrame({"local": table.amounts(roles[0]), "base": table.amounts("base_" + roles[0])})
    rows = rows[table.cells["time"].arg_sort()] if "time" in table else rows
    rates = rows.filter(pl.min_horizontal("local", "base") >= 1).select(pl.col("local") / pl.col("base")).to_series()
    return bool((rates.drop_nulls().log().diff().abs() > _RATE_JUMP - 1).any())
