"""Finding an items table's roles by the values of its columns, where the headers are not the usual ones."""

import polars as pl

from purerec.data.exports import plain_words
from purerec.data.items.families import family_labels
from purerec.data.parse.cells import to_text
from purerec.data.table import Table
from purerec.data.unused import (
    Column,
    apply_steps,
    columns_of,
    has_values,
    is_unassigned,
    likeliest_price,
    unused_columns,
    with_column_as,
)

_AVAILABILITY_WORDS = ("items.live", "items.archived", "items.in_stock", "items.out_of_stock")
_SALE_ROLES = ("status", "stock", "in_stock")
_STOCK_HINTS = ("hints.stock", "hints.availability")


def with_inferred_item_roles(table: Table) -> Table:
    """
    Give a role to each unused column whose values leave no doubt about it. Stop at one that could change what is on
    sale, and whose meaning is in doubt.
    """
    steps = _with_woocommerce_columns, _with_parents, _with_availability_words, _with_stock, _with_flags, _with_price
    table = _with_ordering_codes(table)
    return apply_steps(table, steps) if unused_columns(table) else table


def _with_ordering_codes(table: Table) -> Table:
    """An "out of stock" that holds a 2 is no flag but PrestaShop's setting, in which 1 allows orders without stock."""
    if "out_of_stock" not in table or not is_unassigned(table, "backorder") or "backorder" in table:
        return table
    if not {"2"} <= columns_of(table, ["out_of_stock"])[0].counts.keys() <= {"0", "1", "2"}:
        return table
    allows = table.convert("out_of_stock", lambda codes: plain_words(codes).replace("2", "0"))
    return table.with_columns(allows).renamed("out_of_stock", "backorder")


def _with_woocommerce_columns(table: Table, _: list[Column]) -> Table:
    """WooCommerce translates its headers, but keeps the order of its columns and the English words in them."""
    keys = sorted(
        (
            key
            for key in table.places
            if key in table and key not in table.declined and not table.cells[key].dtype.is_nested()
        ),
        key=table.places.__getitem__,
    )
    columns = columns_of(table, keys)
    kind = next((n for n, column in enumerate(columns[:3]) if column.share("items.kinds") == 1), None)
    if kind is None:
        return table
    visibility = next((n for n, column in enumerate(columns) if column.share("items.visibility") == 1), None)
    if visibility is None:
        return table

    def first_flag(start: int, stop: int | None = None) -> int | None:
        flags = (n for n in range(len(columns))[start:stop] if not columns[n].cells.has_nulls())
        return next((n for n in flags if columns[n].share("items.woocommerce_flags") == 1), None)

    def is_mostly_on(n: int | None) -> bool:
        return n is not None and 2 * columns[n].counts.get("0", 0) < len(table)

    published, in_stock = first_flag(1, visibility), first_flag(visibility)
    found: dict[str, int | None] = {}
    if published is not None and is_mostly_on(published):
        found |= {"status": published, "name": published - 1 if columns[published - 1].numbers is None else None}
        found |= {"variant": kind + 1} if kind + 2 < published else {}
    if in_stock is not None and is_mostly_on(in_stock):
        found |= {"in_stock": in_stock, "backorder": first_flag(in_stock + 1, in_stock + 4)}
    # The regular price comes after the weight and the sale price, and just before the categories.
    for n in range(len(columns) - 1, (in_stock or visibility) + 1, -1):
        before, here = columns[n - 1], columns[n]
        is_price = before.numbers is not None and not before.is_flag and 2 * before.cells.count() > len(table)
        if is_price and here.numbers is None and 4 * here.cells.count() > len(table):
            found |= {"price": n - 1, "category": n}
    for role, place in found.items():
        if place is not None and role not in table.settled and (role == "status" or is_unassigned(table, role)):
            table = with_column_as(table, columns[place], role)
    return table


def _with_parents(table: Table, columns: list[Column]) -> Table:
    """A column in which variants name other rows of the table, which name none themselves."""
    if not is_unassigned(table, "family", "variants", "row_type"):
        return table
    types = next((column for column in columns if column.share("items.kinds") == 1), None)
    is_variant = (
        None if types is None else table.convert(types.key, lambda cells: to_text(cells).str.contains("varia(tion|nt)"))
    )
    ids = [table.cells[role] for role in ("item", "key", "variant") if role in table]
    for column in columns:
        filled = column.cells.is_not_null()
        on_variants = is_variant is not None and filled.equals(is_variant.fill_null(False))
        if not column.header.has("hints.parent") and not on_variants:
            continue
        parents = family_labels(column.distinct).drop_nulls()
        is_top = family_labels(to_text(column.cells)).is_null()
        tops = pl.concat(to_text(cells.filter(is_top)) for cells in ids)
        if len(parents) and parents.is_in(tops.implode()).sum() > len(parents) / 2:
            return with_column_as(table, column, "family")
    return table


def _with_availability_words(table: Table, columns: list[Column]) -> Table:
    """Columns of words such as "sold out" or "draft". Their unknown words are refused as any status's are."""
    for column in columns:
        if column.counts and column.numbers is None and not column.is_flag:
            role = None if column.header.has("hints.other_subjects") else _role_of_words(column)
            table = with_column_as(table, column, role) if role and role not in table.settled else table
    return table


def _role_of_words(column: Column) -> str | None:
    def share(*lists: str) -> float:
        return column.share(*lists, beside=(*_AVAILABILITY_WORDS, "items.fillers", "items.negations"))

    header, known = column.header, share(*_AVAILABILITY_WORDS)
    if header.has(*_STOCK_HINTS) and not header.has("hints.other_stock"):
        # A bare "Lager" or "Magazyn" may name the warehouse.
        is_named = header.only_has(*_STOCK_HINTS, "hints.status") and header.has("hints.availability", "hints.status")
        if known or is_named:
            return "in_stock"
    # Beside a column that says what is on sale, a stray "sold out" among tags or notes is no second one.
    if known < 0.9 and not header.has("hints.status", "hints.live_flags") and has_values(column.table, *_SALE_ROLES):
        return None
    if share("items.stock_phrases"):
        return "in_stock"
    if share("items.withdrawn") or (known > 0.5 and share("items.archived") and share("items.live")):
        return "status"
    if header.only_has("hints.status") or (known and header.has("hints.status", "hints.live_flags")):
        return "status"
    if known > 0.9 and share("items.out_of_stock") and is_unassigned(column.table, "stock", "in_stock", "out_of_stock"):
        column.refuse("what is on sale", "in_stock")
    return None


def _with_stock(table: Table, columns: list[Column]) -> Table:
    """Counts of stock, with a column for each warehouse if there are several, and flags for being in stock."""
    needs_count, needs_flag = is_unassigned(table, "stock"), is_unassigned(table, "in_stock", "out_of_stock")
    for column in columns:
        header = column.header
        if header.has("hints.backorders") and column.counts and is_unassigned(table, "backorder"):
            table = with_column_as(table, column, "backorder")
        elif (
            header.has("hints.tracking")
            and header.has("hints.stock")
            and column.is_flag
            and is_unassigned(table, "tracked")
        ):
            table = with_column_as(table, column, "tracked")
        elif header.has("hints.other_stock", "hints.other_subjects", "hints.price"):
            continue
        elif not column.is_flag:
            in_one_place = header.has("hints.stock") and not header.has("hints.measures")
            is_count = in_one_place or header.only_has(*_STOCK_HINTS, "hints.quantity")
            if needs_count and is_count and column.numbers is not None:
                table = with_column_as(table, column, "stock")
        elif needs_flag and header.only_has("items.out_of_stock"):
            table = with_column_as(table, column, "out_of_stock")
        elif needs_flag and header.only_has(*_STOCK_HINTS, "hints.status") and header.has(*_STOCK_HINTS):
            table = with_column_as(table, column, "in_stock")
        elif needs_flag and needs_count and header.has("items.out_of_stock", *_STOCK_HINTS) and len(column.counts) > 1:
            column.refuse("what is on sale", "in_stock", "out_of_stock", "backorder")
    return table


def _with_flags(table: Table, columns: list[Column]) -> Table:
    """Yes or no, or a few codes, under a header that speaks of being live or withdrawn."""
    if "status" in table.settled:
        return table
    has_status = has_values(table, "status", "archived")
    for column in columns:
        header = column.header
        if not column.counts or header.has("hints.other_subjects", "hints.price"):
            continue
        is_codes = column.numbers is not None and header.only_has("hints.status")
        if is_codes or (column.is_flag and header.only_has("hints.live_flags", "hints.status")):
            table = with_column_as(table, column, "status")
        elif not column.is_flag or header.has("hints.other_stock"):
            continue
        elif header.only_has("items.archived") and "archived" not in table.settled:
            table = with_column_as(table, column, "archived")
        elif header.has("hints.live_flags", "items.archived") and len(column.counts) > 1 and not has_status:
            column.refuse("what is on sale", "status", "archived")
    return table


def _with_price(table: Table, columns: list[Column]) -> Table:
    column = likeliest_price(columns, "hints.price", "hints.total") if is_unassigned(table, "price") else None
    return table if column is None else with_column_as(table, column, "price")
