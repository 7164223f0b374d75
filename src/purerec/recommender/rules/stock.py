"""Reading the table of items in stock: a bare list of ids, or ids with quantities or a yes-or-no column."""

from pathlib import Path

import polars as pl

from purerec.data import ITEM_NAMES, Roles, Table, parse_numbers, read_table, to_text
from purerec.runtime.errors import InputError

_ROLES = Roles(
    {
        "item": ITEM_NAMES["item"],
        "quantity": (
            "available available_quantity quantity_available qty_available units_available",
            "stock stock_level stock_quantity stock_qty units_in_stock quantity_in_stock on_hand quantity_on_hand "
            "qty_on_hand inventory inventory_quantity variant_inventory_qty",
            "quantity qty units",
        ),
        "in_stock": ("in_stock is_in_stock is_available availability stock_status",),
        "out_of_stock": ("out_of_stock is_out_of_stock sold_out is_sold_out",),
    },
    required=("item",),
)
_YES = ("true", "t", "yes", "y", "instock", "available", "lowstock")
_NO = ("false", "f", "no", "n", "outofstock", "unavailable", "notavailable", "soldout", "discontinued")


def read_stock(path: Path) -> list[str]:
    """An item with several rows, one for each warehouse say, is in stock if any row has it."""
    table = read_table(path, _ROLES, keep_others=True)
    table = table.skip(table.blank("item"), "no item")
    if not len(table):
        raise InputError(f"{path} lists no item. Export it again.")
    roles = [role for role in ("quantity", "in_stock", "out_of_stock") if role in table]
    if not roles:
        _refuse_unread_zeros(table)
    in_stock = pl.repeat(True, len(table), eager=True)
    for role in roles:
        table.require(role, table.blank(role), "has blanks", "Write a quantity, or yes or no, in every row.")
        in_stock &= (table.convert(role, _amounts) > 0) ^ (role == "out_of_stock")
    return table.ids("item").filter(in_stock).to_list()


def _words(cells: pl.Series) -> pl.Series:
    return to_text(cells).str.to_lowercase().str.replace_all(r"[\s_-]", "")


def _amounts(cells: pl.Series) -> pl.Series:
    """Only the sign counts, so it does not matter whether 1,200 has a decimal mark."""
    answers = _words(cells).replace_strict(dict.fromkeys(_YES, "1") | dict.fromkeys(_NO, "0"), default=None)
    return parse_numbers(answers.fill_null(to_text(cells).str.replace_all(r"[.,](\d)", "$1")))


def _refuse_unread_zeros(table: Table) -> None:
    """A column under another name may be the stock level, and ignoring it would show what is sold out."""
    for column in table.unused:
        words = _words(table.cells[column])
        remedy = "If it tells what is in stock, head it stock. If not, remove it."
        table.require(
            column, words.is_in(_NO) | words.str.contains(r"^0([.,]0+)?$"), "may mark items as sold out", remedy
        )
