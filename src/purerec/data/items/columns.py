"""The shop's own item columns, which are kept as text: their numbers and their lists."""

import re
from contextlib import suppress

import polars as pl

from purerec.data.items.listings import ITEM_COLUMNS
from purerec.data.parse.labels import list_entries
from purerec.data.parse.times import parse_times
from purerec.runtime.errors import InputError

# No leading zero and at most 15 digits, so that the number reads back as it was written, in JavaScript too.
_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?$"
_CODE = re.compile(
    r"(?i:(?<![a-z])(id|sku|code|gtin\d*|ean\d*|upc|isbn\d*|mpn|barcode|handle|parent|zip))\W*$|[a-z]I[dD]$"
)
_CREATED = re.compile(
    r"(?i)(date|time)?\W?_?(create|creation|publish|launch|release|add|list)(e?d)?[\W_]?(at|on|date|time|gmt)?"
)


def typed_column(cells: pl.Series) -> pl.Series:
    """Numbers as numbers, and true or false as such, if the whole column is so. An id or a bar code stays text."""
    if cells.dtype != pl.String or cells.name in ITEM_COLUMNS or _CODE.search(cells.name) or not cells.count():
        return cells
    values = cells.drop_nulls().unique()
    if values.str.contains(_NUMBER).all():
        return cells.cast(pl.Float64 if values.str.contains(".", literal=True).any() else pl.Int64)
    return cells.str.to_lowercase() == "true" if values.str.to_lowercase().is_in(["true", "false"]).all() else cells


def created_times(items: pl.DataFrame) -> pl.Series | None:
    """When each item was first listed, from the first column that says so in its name and holds dates."""
    for name in filter(_CREATED.fullmatch, items.columns):
        with suppress(InputError):
            return parse_times(items[name])
    return None


def cell_entries(cells: pl.Series) -> pl.DataFrame:
    """Each distinct `cell` with each `entry` that finds it: itself, and the parts of a list such as `UK|DE`."""
    distinct = cells.drop_nulls().unique(maintain_order=True).alias("cell")
    whole = pl.DataFrame([distinct, distinct.alias("entry")])
    if cells.dtype != pl.String or cells.name in ("name", "family"):
        return whole
    # A comma may separate entries or be part of one, so both readings count. Between digits it is a decimal mark.
    parts = [
        (cell, entry)
        for cell in distinct.filter(distinct.str.contains(r"[|;,]|^[\[{]") & ~distinct.str.contains(r"^\d+,\d+$"))
        for entry in dict.fromkeys([*list_entries(cell), *list_entries(cell, commas=True)])
    ]
    return pl.concat([whole, pl.DataFrame(parts, whole.schema, orient="row")])
