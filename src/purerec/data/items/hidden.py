"""Which items stay out of slates unless a rule brings them back, and why."""

from collections.abc import Callable
from enum import StrEnum

import polars as pl

from purerec.data.exports import is_set, matches, pattern, says
from purerec.data.parse.cells import to_text
from purerec.data.table import Table

SIGNALS = ("status", "archived", "in_stock", "out_of_stock", "stock", "backorder", "tracked", "gift_card")
"""The roles of an items table that say whether an item can be sold."""

_SMALL_CATEGORY = 5
_LONGEST_CHARGE = 100  # characters


class Hidden(StrEnum):
    """The values of the items' column `hidden`."""

    NOT_A_PRODUCT = "not a product"
    ARCHIVED = "archived"
    OUT_OF_STOCK = "out of stock"
    UNLISTED = "not in the catalogue"


def listed_reasons(table: Table) -> pl.Series:
    """For each row of an items table, why its own columns hide it. One that would hide all rows is not kept up."""

    def marked(role: str, read: Callable[[pl.Series], pl.Series]) -> pl.Expr:
        flags = (table.convert(key, read).fill_null(False) for key in table.keys(role))
        return pl.any_horizontal(False, *(pl.lit(flag) for flag in flags if role == "backorder" or not flag.all()))

    archived = marked("status", lambda cells: _is_no(cells) | (to_text(cells) == "-1")) | marked(
        "archived", lambda cells: is_set(cells) | says(cells, "items.archived")
    )
    sold_out = marked("in_stock", _is_no) | marked("out_of_stock", is_set)
    for role in ("status", "in_stock"):
        archived |= marked(role, lambda cells: says(cells, "items.archived"))
        sold_out |= marked(role, lambda cells: says(cells, "items.out_of_stock"))
    sells_on = marked("backorder", lambda cells: says(cells, "answers.yes", "items.backorder"))
    return table.cells.with_columns(
        hidden=pl.when(marked("gift_card", is_set))
        .then(pl.lit(Hidden.NOT_A_PRODUCT.value))
        .when(archived)
        .then(pl.lit(Hidden.ARCHIVED.value))
        .when(sold_out | (_none_left(table) & ~sells_on))
        .then(pl.lit(Hidden.OUT_OF_STOCK.value))
    )["hidden"]


def with_inherited(own: pl.Series, of_product: pl.Series) -> pl.Series:
    """Variants' reasons, given their products'. Being sold out is the weakest, since a stock file can lift it."""
    return of_product.replace(Hidden.OUT_OF_STOCK.value, None).fill_null(own).fill_null(of_product)


def with_non_products(items: pl.DataFrame) -> pl.DataFrame:
    """Hide postage, fees and the like, by their name, id or category. If most items look so, they are the goods."""
    ids, names = items["item_id"], items["name"]
    # A code such as TIP-01 says nothing once the item has a name.
    telling = names.is_null() | ~ids.str.contains(r"\d")
    by_id = _is_charge(ids) & telling | (names.is_null() & ids.str.contains(f"(?i)^{pattern('not_products.ids')}$"))
    for found in (by_id, _is_charge(names), _in_category_of_charges(items["category"])):
        if 0 < found.sum() <= len(items) / 2:
            items = items.with_columns(
                hidden=pl.when(found).then(pl.lit(Hidden.NOT_A_PRODUCT.value)).otherwise("hidden")
            )
    return items


def _is_no(cells: pl.Series) -> pl.Series:
    """An N is a no only beside a Y. Among other letters it may stand for new."""
    text = to_text(cells)
    no = says(text, "answers.no") | text.str.contains(r"^0[.,]0+$")
    return no if says(text, "answers.yes").any() else no & ~text.str.contains(r"^[A-Za-z]$")


def _none_left(table: Table) -> pl.Expr:
    """Whether no place has any of a row's item, where the shop counts it."""
    levels = [table.convert(key, _has_some) for key in table.keys("stock")]
    if not any(level.any() for level in levels):
        return pl.lit(False)
    counted = (~table.convert(key, _is_no).fill_null(True) for key in table.keys("tracked"))
    some = pl.max_horizontal(pl.lit(level) for level in levels)
    return pl.all_horizontal(~some.fill_null(True), *map(pl.lit, counted))


def _has_some(cells: pl.Series) -> pl.Series:
    """Null where the cell does not say. Only the sign counts, so 1,200 may have either kind of mark."""
    none = to_text(cells).str.contains(r"^(0+([.,]0*)?|[-−]\d[\d.,]*)$") | says(
        cells, "answers.no", "items.out_of_stock"
    )
    return (~none).set(says(cells, "placeholders.missing"), None)


def _is_charge(names: pl.Series) -> pl.Series:
    short = names.filter(
        (names.str.len_chars() <= _LONGEST_CHARGE) & names.str.contains(r"[^\d]{3}|[^\x00-\x7f]")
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
    small = says(last, "not_products.small_categories") & (sizes["count"] <= _SMALL_CATEGORY)
    return categories.is_in(names.filter(says(last, "not_products.categories") | small).implode()).fill_null(False)
