"""A product's variants in an items table: which rows are one family, and what they take from their product's row."""

import re
from dataclasses import replace

import polars as pl

from purerec.data.exports import says
from purerec.data.parse.cells import to_text
from purerec.data.table import Table

# The roles whose blanks are never filled from another row, and those that any sibling may fill.
_NEVER_INHERITED = ("item", "variant", "key", "family", "variants", "option", "row_type", "stock")
_SHARED_BY_SIBLINGS = ("category", "categories", "name", "status", "archived", "gift_card")
# What hides a parent hides its variants anyway. A copy in their cells would outlast a live change to the parent.
_AVAILABILITY_ROLES = ("status", "archived", "in_stock", "out_of_stock")
_NO_FAMILY = ["0", "#N/A", "nan", "-"]
_USUAL_SIZE, _MAX_SIZE = 12, 100


def names_families(header: str, cells: pl.Series) -> bool:
    """Whether a column names families. A grocer's "family", with its few large groups, is a category instead."""
    if not re.search(r"(?i)(family|product.?code)$", header):
        return True
    groups = to_text(cells).replace(_NO_FAMILY, None).drop_nulls()
    count = groups.n_unique()
    if header.lower().endswith("family") and count < 10 and not groups.str.contains(r"\d").any():
        return False
    return len(groups) <= count * max(_USUAL_SIZE, min(count, _MAX_SIZE))


def family_labels(cells: pl.Series) -> pl.Series:
    return cells.str.replace(r"^id:", "").str.replace(r"^(\d+)\.0$", "$1").replace(_NO_FAMILY, None)


def with_families(table: Table) -> Table:
    """Give the table a text column "family", and fill each variant's blanks from its product's row or first row."""
    if "row_type" in table:
        table = table.skip(~says(table.cells["row_type"], "items.product_rows", "items.variant_rows"), "no item")
    if not {"family", "variants", "row_type"} & set(table.cells.columns):
        return table
    rows = _without_false_parents(table, _families_and_parents(table))
    first = pl.when(pl.col("family").is_not_null()).then(pl.col("index").first().over("family"))
    parent, head = rows.with_row_index().select("parent", head=pl.coalesce("parent", first))
    later = head.is_not_null() & (head != pl.int_range(len(head), eager=True))
    cells = table.cells.with_columns(rows["family"])
    for key in table.cells.columns:
        role = None if key in table.unused else key.partition(" ")[0]
        if role not in _NEVER_INHERITED:
            # A size or a colour that one variant lacks is not its sibling's.
            of_product = role in _SHARED_BY_SIBLINGS or table.cells[key].filter(later).is_null().all()
            source = head if of_product else parent
            if role in _AVAILABILITY_ROLES:
                source = source.set(parent.is_not_null(), None)
            cells = cells.with_columns(cells[key].fill_null(cells[key].gather(source)))
    return replace(table, cells=_without_stock_of_products(cells, table.keys("stock"), parent).with_columns(parent))


def _without_stock_of_products(cells: pl.DataFrame, stock: list[str], parent: pl.Series) -> pl.DataFrame:
    """Where variants are counted, their product's own count is 0 or a sum, and does not say that it is sold out."""
    if not stock:
        return cells
    is_parent = parent.eq_missing(pl.int_range(len(cells), eager=True))
    has_count = cells.select(pl.any_horizontal(pl.col(stock).is_not_null())).to_series()
    counted = cells["family"].is_in(cells["family"].filter(has_count & ~is_parent).implode())
    return cells.with_columns(pl.when(~(is_parent & counted)).then(pl.col(key)) for key in stock)


def _without_false_parents(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """
    A family may be named after its first variant, as in many feeds. That row is no parent, or its selling out would
    hide its siblings. A true parent that names itself lacks a cell that all its variants have, or starts their ids.
    """
    if "family" not in table or "row_type" in table:
        return rows
    named, is_parent = (
        family_labels(to_text(table.cells["family"])),
        pl.col("parent").eq_missing(pl.int_range(pl.len())),
    )
    facts = rows.with_columns(named=named, item=to_text(table.cells["item"]), is_parent=is_parent)
    if not (facts["is_parent"] & named.is_not_null()).any():
        return rows

    def in_all_variants(flag: pl.Expr) -> pl.Expr:
        return (flag | pl.col("is_parent")).all().over("family")

    filled = table.cells.select(pl.all().is_not_null().name.prefix("has "))
    lacks = (~pl.col(name) & in_all_variants(pl.col(name)) for name in filled.columns)
    starts_ids = in_all_variants(pl.col("item").str.starts_with(pl.col("family")))
    is_variant = pl.col("is_parent") & pl.col("named").is_not_null() & ~starts_ids & ~pl.any_horizontal(*lacks)
    is_false_parent = (
        facts.hstack(filled).select(is_variant.fill_null(False)).to_series().gather(rows["parent"]).fill_null(False)
    )
    label = named.gather(rows["parent"])
    label = (label + " (product)").zip_with(label.is_in(facts["item"].implode()), label)
    return pl.DataFrame(
        {"family": label.zip_with(is_false_parent, rows["family"]), "parent": rows["parent"].set(is_false_parent, None)}
    )


def _with_parents_by_id(table: Table, parents: pl.Series) -> pl.Series:
    """WooCommerce names a parent by its SKU if it has one, also where the items go by their ids."""
    if not {"variant", "key", "family"} <= {*table.cells.columns} or table.headers["key"] != table.headers["item"]:
        return parents
    if table.headers["family"].lower().endswith("id"):
        return parents
    tops = pl.DataFrame([to_text(table.cells[role]) for role in ("variant", "key")]).filter(parents.is_null())
    tops = tops.drop_nulls().unique("variant", keep="none")
    return parents.replace(tops["variant"], tops["key"])


def _families_and_parents(table: Table) -> pl.DataFrame:
    """Each row's `family`, and its `parent`: the row that stands for its whole product, if there is one."""
    blank = pl.Series(dtype=pl.String).clear(len(table))
    item, key, named = (to_text(table.cells[role]) if role in table else blank for role in ("item", "key", "family"))
    family = family_labels(_with_parents_by_id(table, named))
    if "variants" in table:
        children = to_text(table.cells["variants"]).str.extract_all(r"(?:^|[|,])sku=[^,|]+")
        pairs = pl.DataFrame({"child": children, "parent": item}).explode("child", empty_as_null=True).drop_nulls()
        pairs = (
            pairs.with_columns(pl.col("child").str.replace(r"^.?sku=", "")).sort("parent").unique("child", keep="first")
        )
        family = family.fill_null(item.replace_strict(pairs["child"], pairs["parent"], default=None))
    if "row_type" in table:
        of_variant = says(table.cells["row_type"], "items.variant_rows")
        family = item.fill_null(key).fill_null(to_text(table.lines)).set(of_variant, None).forward_fill()
        item = item.fill_null(family.set(of_variant, None))
    # A row whose family is another's is a variant, though its id may happen to equal some family's.
    heads = family.is_null() | (family == item) | (family == key)
    numbers = pl.int_range(len(table), dtype=pl.UInt32, eager=True)
    places = pl.concat(pl.DataFrame({"id": ids, "row": numbers}).filter(heads).drop_nulls() for ids in (item, key))
    places = places.unique("id", keep="first")
    parent = family.replace_strict(places["id"], places["row"], default=None, return_dtype=pl.UInt32)
    parent = numbers.zip_with(numbers.is_in(parent.drop_nulls().implode()), parent)
    label = item.fill_null(key).gather(parent).fill_null(family)
    return pl.DataFrame({"family": label, "parent": parent})
