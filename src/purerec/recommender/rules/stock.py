"""Reading the table of items in stock: a bare list of ids, or ids with quantities or a yes-or-no column."""

from pathlib import Path

import polars as pl

from purerec.data import ITEM_NAMES, Roles, Table, read_table
from purerec.data.exports import says
from purerec.data.items.statuses import LIVE, stock_states
from purerec.runtime.errors import InputError

_ROLES = Roles(
    {
        "item": ITEM_NAMES["item"],
        "quantity": (
            "available available_quantity quantity_available qty_available units_available",
            *ITEM_NAMES["stock"],
            "quantity qty units",
        ),
        "in_stock": ITEM_NAMES["in_stock"],
        "out_of_stock": ITEM_NAMES["out_of_stock"],
    },
    required=("item",),
)
_REMEDY = "Write a quantity, or yes or no, in every row."


def read_stock(path: Path) -> list[str]:
    """Return the ids in stock. An item with several rows, such as one per warehouse, needs stock in only one."""
    table = read_table(path, _ROLES, keep_others=True)
    table = table.skip(table.blank("item"), "no item")
    if not len(table):
        raise InputError(f"{path} lists no item. Export it again.")
    roles = [role for role in ("quantity", "in_stock", "out_of_stock") if role in table]
    if not roles:
        _refuse_unread_zeros(table)
    in_stock = pl.repeat(True, len(table), eager=True)
    for role in roles:
        table.require(role, table.blank(role), "has blanks", _REMEDY)
        says_no = table.convert(role, lambda cells: says(cells, "answers.no"))
        states = table.convert(role, stock_states)
        table.require(role, states.is_null() & ~says_no, "holds values that are not known", _REMEDY)
        in_stock &= says_no if role == "out_of_stock" else states.eq_missing(LIVE)
    return table.ids("item").filter(in_stock).to_list()


def _refuse_unread_zeros(table: Table) -> None:
    """A column under another name may be the stock level, and ignoring it would show what is sold out."""
    for column in table.unused:
        cells = table.cells[column]
        is_none_left = says(cells, "answers.no", "items.out_of_stock", "items.withdrawn")
        remedy = "If it tells what is in stock, head it stock. If not, remove it."
        table.require(column, is_none_left & ~says(cells, "placeholders.missing"), "may mark items as sold out", remedy)
