"""What tells a product's variants apart, such as "M" or "navy", in terms that hold across products."""

import polars as pl

from purerec.data.items.listings import ITEM_COLUMNS
from purerec.data.items.rereading import availability_columns
from purerec.data.items.table import ItemTable

_WORD = r"[^\W_]+(?:[.,]\d+)?"
_MAX_VALUES = 200  # A column with more is no size or colour.


def variant_options(table: ItemTable) -> pl.DataFrame:
    """
    Each variant's `row`, rising, with the number of each `option` that it has and that some sibling lacks.

    An option is a word of the id or the name, or a value of another column. Shops keep sizes in any of the three.
    """
    is_variant = table.has_siblings & ~table.is_product_row
    rows = table.rows.filter(is_variant)
    keys = pl.DataFrame({"row": is_variant.nonzero()[0], "product": table.product[is_variant]})
    keys = keys.with_columns(variants=pl.len().over("product"))
    # A code such as P017XL has its size after the last digit.
    ids = rows["item_id"].str.replace(r"^([^\W_]*\d)([^\W\d_]+)$", "$1 $2")
    words = (ids + " " + rows["name"].fill_null("")).str.to_lowercase().str.extract_all(_WORD).list.unique()
    parts = [keys.with_columns(text=words).explode("text", empty_as_null=True)]
    for name in sorted({*rows.columns} - {*ITEM_COLUMNS, *availability_columns(rows)}):
        if 1 < rows[name].n_unique() <= _MAX_VALUES:
            parts.append(keys.with_columns(text=f"{name}=" + rows[name].str.to_lowercase()))
    distinguishing = pl.concat(
        part.drop_nulls().filter(pl.len().over("product", "text") < pl.col("variants")) for part in parts
    )
    shared = distinguishing.filter(pl.col("product").min().over("text") != pl.col("product").max().over("text"))
    return shared.select("row", option=(pl.col("text").rank("dense") - 1).cast(pl.Int32)).sort("row", "option")
