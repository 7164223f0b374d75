"""A product's variants in an items table: which rows are one family, and what they take from their product's row."""

import re
from dataclasses import replace

import polars as pl

from purerec.data.exports import says
from purerec.data.parse.cells import to_text
from purerec.data.table import Table

_OWN = ("item", "variant", "key", "family", "variants", "option", "row_type", "stock")
_SHARED = ("category", "categories", "name", "status", "archived", "gift_card")
_NO_FAMILY = ["0", "#N/A", "nan", "-"]
_USUAL_SIZE, _LARGEST_SIZE = 12, 100


def names_families(header: str, cells: pl.Series) -> bool:
    """Under a header that may mean either, a few large groups are a kind of category, as a grocer's "family" is."""
    if not re.search(r"(?i)(family|product.?code)$", header):
        return True
    groups = to_text(cells).replace(_NO_FAMILY, None).drop_nulls()
    count = groups.n_unique()
    if header.lower().endswith("family") and count < 10 and not groups.str.contains(r"\d").any():
        return False
    return len(groups) <= count * max(_USUAL_SIZE, min(count, _LARGEST_SIZE))


def family_labels(cells: pl.Series) -> pl.Series:
    return cells.str.replace(r"^id:", "").str.replace(r"^(\d+)\.0$", "$1").replace(_NO_FAMILY, None)


def with_families(table: Table) -> Table:
    """Give the table a text column "family", and fill each variant's blanks from its product's row or first row."""
    if "row_type" in table:
        table = table.skip(~says(table.cells["row_type"], "items.product_rows", "items.variant_rows"), "no item")
    if not {"family", "variants", "row_type"} & set(table.cells.columns):
        return table
    rows = _linked(table)
    first = pl.when(pl.col("family").is_not_null()).then(pl.col("index").first().over("family"))
    parent, head = rows.with_row_index().select("parent", head=pl.coalesce("parent", first))
    later = head.is_not_null() & (head != pl.int_range(len(head), eager=True))
    cells = table.cells.with_columns(rows["family"])
    for key in table.cells.columns:
        role = None if key in table.unused else key.partition(" ")[0]
        if role not in _OWN:
            # A size or a colour that one variant lacks is not its sibling's.
            of_product = role in _SHARED or table.cells[key].filter(later).is_null().all()
            cells = cells.with_columns(cells[key].fill_null(cells[key].gather(head if of_product else parent)))
    return replace(table, cells=cells.with_columns(parent))


def _linked(table: Table) -> pl.DataFrame:
    """Each row's `family`, and its `parent`: the row that stands for its whole product, if there is one."""
    blank = pl.Series(dtype=pl.String).clear(len(table))
    item, key, named = (to_text(table.cells[role]) if role in table else blank for role in ("item", "key", "family"))
    family = family_labels(named)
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
