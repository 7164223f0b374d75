"""One row for each product, which is what a model learns and ranks."""

import numpy as np
import polars as pl

from purerec.data.items.hidden import Hidden
from purerec.data.items.listings import ITEM_COLUMNS
from purerec.data.items.table import FoundItems, ItemTable

_SEPARATORS = " -–—,/:;|(["


def product_ids(table: ItemTable, earlier: pl.DataFrame | None = None) -> pl.Series:
    """
    For each row, the id under which its product is learnt: the family's, or its own if it has no siblings.

    earlier: the `item_id`, `family` and `product` that a model's rows had before live changes. A row that is still in
        its family keeps its product, and the others join it, so that what was learnt is kept.
    """
    if earlier is None and not table.has_siblings.any():
        return table.ids.alias("product")
    known = (
        pl.DataFrame(schema=dict.fromkeys(("item_id", "family", "product"), pl.String)) if earlier is None else earlier
    )
    rows = table.rows.select("item_id", "family", group=pl.Series(table.product), several=pl.Series(table.has_siblings))
    rows = rows.join(known, on="item_id", how="left", suffix="_before", maintain_order="left")
    product, group = pl.col("product"), pl.col("group")
    stays = product.is_not_null() & pl.col("family").eq_missing(pl.col("family_before"))
    rows = rows.with_columns(kept=pl.when(stays).then(product))
    is_free = ~product.is_in(rows["kept"].implode()) & (group == group.first().over("product"))
    rows = rows.with_columns(freed=pl.when(is_free).then(product))
    inherited = (pl.col(name).drop_nulls().first().over("group") for name in ("kept", "freed"))
    # Products and variants may be numbered apart, and then a family's id can be another product's variant's too.
    is_taken = pl.col("family").is_in(table.ids.filter(~table.is_product_row).implode())
    fresh = pl.when(pl.col("several") & ~is_taken).then("family").otherwise(pl.col("item_id").first().over("group"))
    fresh = pl.when(fresh.is_in(known["product"].implode())).then(fresh + " (new)").otherwise(fresh)
    return rows.select(product=pl.coalesce("kept", *inherited, fresh)).to_series()


def product_table(table: ItemTable, products: pl.Series) -> pl.DataFrame:
    """
    A table like `Dataset.items` with a row for each of `products`, the result of `product_ids`.

    A product takes its own row's cells, and else what its variants agree on. Its price and cost are their median. It is
    hidden if they all are.
    """
    rows = table.rows.with_columns(hidden=table.hidden) if table.is_product_row.any() else table.rows
    if products.equals(table.ids):
        return rows
    rows, several = rows.with_columns(item_id=products), products.is_duplicated().to_numpy()
    # Each product's own row comes first, and takes no part in what its variants say.
    own, variants = rows.filter(several & table.is_product_row), rows.filter(several & ~table.is_product_row)
    hidden, amounts = pl.col("hidden"), ["price", "cost"]
    others = [pl.col(name) for name in rows.columns if name not in ITEM_COLUMNS]
    merged = variants.group_by("item_id").agg(
        pl.col(amounts).median(),
        pl.col("category", "categories", "family").drop_nulls().first(),
        pl.when(hidden.is_not_null().all()).then(hidden.first()),
        *(pl.when(cell.min() == cell.max()).then(cell.min()) for cell in others),
    )
    merged = merged.join(_common_names(variants), on="item_id", how="left").select(rows.columns)
    fallback = own.select("item_id", *amounts)
    merged = merged.update(own.drop("hidden", *amounts), on="item_id")
    merged = merged.update(fallback.update(merged.select(fallback.columns), on="item_id"), on="item_id")
    return pl.concat([rows.filter(~several), merged]).sort("item_id").rechunk()


def changed_product_table(
    items: pl.DataFrame, before: ItemTable, earlier: pl.Series, table: ItemTable, products: pl.Series
) -> pl.DataFrame:
    """
    `product_table` for a table that has changed, from the `items` that `before` and its `earlier` products gave.

    Only the products with a changed row are merged again. One that has no row left stays, as a hidden one.
    """
    key = "\0product"  # No column of a shop's has this name.
    old, new = before.rows.with_columns(earlier.alias(key)), table.rows.with_columns(products.alias(key))
    both = pl.concat([old, new], how="diagonal")
    changed = products.is_in(both[key].filter(both.hash_rows().is_unique()).implode()).arg_true().to_numpy()
    rows = table.named(FoundItems(changed.astype(np.int64), np.ones(len(changed), np.bool_)))
    merged = product_table(ItemTable(table.rows.filter(rows)), products.filter(rows))
    has_rows = pl.col("item_id").is_in(products.implode())
    others = items.join(merged, on="item_id", how="anti").with_columns(
        hidden=pl.when(has_rows).then("hidden").otherwise(pl.lit(Hidden.UNLISTED.value)),
        family=pl.when(has_rows).then("family"),
    )
    return pl.concat([merged, others], how="diagonal").sort("item_id").rechunk()


def _common_names(variants: pl.DataFrame) -> pl.DataFrame:
    """Each product's `name`: the words that all its variants have, or the first one's name if those are too few."""
    named = variants.select("item_id", "name").drop_nulls().unique(maintain_order=True)
    words = named.select("item_id", word=pl.col("name").str.split(" "), names=pl.len().over("item_id"))
    words = words.with_columns(pl.col("word").list.unique()).explode("word", empty_as_null=True)
    shared = words.filter(pl.len().over("item_id", "word") == pl.col("names")).select("item_id", "word").unique()
    first = named.unique("item_id", keep="first")
    kept = first.select("item_id", word=pl.col("name").str.split(" ")).explode("word", empty_as_null=True)
    kept = kept.join(shared, on=["item_id", "word"], how="semi", maintain_order="left")
    common = kept.group_by("item_id").agg(common=pl.col("word").str.join(" ").str.strip_chars(_SEPARATORS))
    is_enough = 3 * pl.col("common").str.len_chars() >= pl.col("name").str.len_chars()
    name = pl.when(is_enough).then("common").otherwise("name")
    return first.join(common, on="item_id", how="left").select("item_id", name=name)
