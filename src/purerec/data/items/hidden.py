"""Which items stay out of slates unless a rule brings them back, and why."""

from collections.abc import Callable
from enum import StrEnum

import polars as pl

from purerec.data.exports import is_set, matches, pattern, says
from purerec.data.items.statuses import ARCHIVED, LIVE, SOLD_OUT, is_no, state_parser
from purerec.data.table import Table

AVAILABILITY_ROLES = ("status", "archived", "in_stock", "out_of_stock", "stock", "backorder", "tracked", "gift_card")
"""The roles of an items table that say whether an item can be sold."""

_MAX_CHARGE_CATEGORY_SIZE = 5
_MAX_CHARGE_NAME_LENGTH = 100  # characters


class Hidden(StrEnum):
    """The values of the items' column `hidden`."""

    NOT_A_PRODUCT = "not a product"
    ARCHIVED = "archived"
    OUT_OF_STOCK = "out of stock"
    UNLISTED = "not in the catalogue"


def listed_reasons(table: Table) -> pl.Series:
    """
    For each row of an items table, why its own cells hide it, or null.

    A column that would hide every row is ignored, since the shop evidently does not maintain it.
    """

    def flagged(role: str, read: Callable[[pl.Series], pl.Series]) -> pl.Expr:
        flags = (table.convert(key, read).fill_null(False) for key in table.keys(role))
        return pl.any_horizontal(False, *(pl.lit(flag) for flag in flags if role == "backorder" or not flag.all()))

    archived = flagged("archived", lambda cells: is_set(cells) | says(cells, "items.archived"))
    sold_out = flagged("out_of_stock", is_set)
    for key in (*table.keys("status"), *table.keys("in_stock")):
        states = table.convert(key, state_parser(table, key))
        is_archived, is_sold_out = (states.eq_missing(state) for state in (ARCHIVED, SOLD_OUT))
        archived |= pl.lit(is_archived & (not is_archived.all()))
        sold_out |= pl.lit(is_sold_out & (not is_sold_out.all()))
    allows_backorders = flagged("backorder", lambda cells: says(cells, "answers.yes", "items.backorder"))
    return table.cells.with_columns(
        hidden=pl.when(flagged("gift_card", is_set))
        .then(pl.lit(Hidden.NOT_A_PRODUCT.value))
        .when(archived)
        .then(pl.lit(Hidden.ARCHIVED.value))
        .when(sold_out | (_is_out_of_stock(table) & ~allows_backorders))
        .then(pl.lit(Hidden.OUT_OF_STOCK.value))
    )["hidden"]


def with_inherited(own: pl.Series, of_product: pl.Series) -> pl.Series:
    """Variants' reasons, given their products'. Being sold out is the weakest, since a stock file can lift it."""
    return of_product.replace(Hidden.OUT_OF_STOCK.value, None).fill_null(own).fill_null(of_product)


def with_non_products(items: pl.DataFrame) -> pl.DataFrame:
    """
    Hide postage, fees and the like, by their name, id or category. If most items match, the shop sells such things.
    """
    ids, names = items["item_id"], items["name"]
    # A code such as TIP-01 says nothing once the item has a name.
    id_is_descriptive = names.is_null() | ~ids.str.contains(r"\d")
    by_id = _is_charge(ids) & id_is_descriptive | (
        names.is_null() & ids.str.contains(f"(?i)^{pattern('not_products.ids')}$")
    )
    for found in (by_id, _is_charge(names), _in_category_of_charges(items["category"])):
        if 0 < found.sum() <= len(items) / 2:
            items = items.with_columns(
                hidden=pl.when(found).then(pl.lit(Hidden.NOT_A_PRODUCT.value)).otherwise("hidden")
            )
    return items


def _is_untracked(cells: pl.Series) -> pl.Series:
    return is_no(cells) | says(cells, "items.untracked")


def _is_out_of_stock(table: Table) -> pl.Expr:
    """Whether a row's stock is tracked, and is zero or less in every location."""
    levels = [table.convert(key, state_parser(table, key)) == LIVE for key in table.keys("stock")]
    if not any(level.any() for level in levels):
        return pl.lit(False)
    tracked = (~table.convert(key, _is_untracked).fill_null(True) for key in table.keys("tracked"))
    some = pl.max_horizontal(pl.lit(level) for level in levels)
    return pl.all_horizontal(~some.fill_null(True), *map(pl.lit, tracked))


def _is_charge(names: pl.Series) -> pl.Series:
    short = names.filter(
        (names.str.len_chars() <= _MAX_CHARGE_NAME_LENGTH) & names.str.contains(r"[^\d]{3}|[^\x00-\x7f]")
    ).unique()
    other = f"(?:{pattern('not_products.qualifiers', 'not_products.charges')}|[0-9]+(?:st|nd|h|hrs?)?)"
    whole = f"^(?:{other}_)*{pattern('not_products.charges')}(?:_{other})*$"
    spelled = short.str.replace_many({"+": " plus ", "&": " and "})
    bundled = matches(spelled, f"_{pattern('not_products.joined')}{pattern('not_products.extras')}")
    by_part = matches(short, pattern("not_products.patterns")) & ~bundled
    found = matches(short, whole) | by_part
    return names.is_in(short.filter(found).implode()).fill_null(False)


def _in_category_of_charges(categories: pl.Series) -> pl.Series:
    sizes = categories.drop_nulls().value_counts()
    names = sizes["category"]
    last = names.str.replace(r"^.*>", "")
    small = says(last, "not_products.small_categories") & (sizes["count"] <= _MAX_CHARGE_CATEGORY_SIZE)
    return categories.is_in(names.filter(says(last, "not_products.categories") | small).implode()).fill_null(False)
