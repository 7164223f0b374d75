"""Applying the changes that the service was sent to a bare table of items."""

import polars as pl

from purerec.data.items import changes
from purerec.data.items.table import ItemTable


def with_item_changes(items: pl.DataFrame, changed: changes.ItemChanges) -> pl.DataFrame:
    return changes.with_item_changes(ItemTable(items), changed).rows
