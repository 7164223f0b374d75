"""Rows and cells of an items table that do not count, since the shop keeps that fact at another level."""

import polars as pl

from purerec.data.exports import says
from purerec.data.parse.cells import to_text
from purerec.data.table import Table


def without_store_views(table: Table) -> Table:
    """Magento writes a row for each store view, with only what that view overrides. The default row counts."""
    if "store_view" not in table:
        return table
    ids = to_text(table.cells["item"])
    is_default = table.blank("store_view")
    if not is_default.any():
        is_default = says(table.cells["store_view"], "items.default_views")
    return table.skip(~is_default & ids.is_in(ids.filter(is_default).implode()), "a store view's own values")


def with_stock_as_tracked(table: Table) -> Table:
    """BigCommerce counts stock either by product or by variant, and leaves stale numbers at the other level."""
    if "tracked" not in table or "stock" not in table:
        return table
    tracking = table.cells["tracked"]
    if "row_type" in table:
        is_variant = says(table.cells["row_type"], "items.variant_rows")
        tracking = to_text(tracking).fill_null("").set(is_variant, None).forward_fill()
        table = table.with_columns(tracked=tracking.replace("", None))
    else:
        is_variant = pl.repeat(False, len(table), eager=True)
    by_product, by_variant = (says(tracking, f"items.tracked_by_{level}") for level in ("product", "variant"))
    for key in table.keys("stock"):
        of_variant = is_variant | table.headers[key].startswith("variants.")
        is_stale = (by_product & of_variant) | (by_variant & ~of_variant & (len(table.keys("stock")) > 1))
        table = table.with_columns(pl.when(~is_stale).then(pl.col(key)))
    return table
