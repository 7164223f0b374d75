"""Side features: what the tables say of users and items, as rows of one embedding table for each tower."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from purerec.response.snapshot import label_codes
from purerec.runtime.arrays import Ints32

_MOST_LABELS = 4096
_MOST_ATTRIBUTES = 3
_PRICE_BANDS = 16
_LEAST_ROWS_PER_LABEL = 5


def user_sides(users: pl.DataFrame) -> Ints32:
    """(users, features)"""
    return _stacked([users["group"]], len(users))


def item_sides(items: pl.DataFrame) -> Ints32:
    """(items, features): category, price band, and the table's first other columns whose labels many items share."""
    price = items["price"]
    band = (price.rank("min") * _PRICE_BANDS // (price.count() + 1)).cast(pl.String)
    others = items.drop("item_id", "category", "name").select(pl.col(pl.String))
    shared = [column for column in others if 1 < column.n_unique() <= len(items) / _LEAST_ROWS_PER_LABEL]
    return _stacked([items["category"], band, *shared[:_MOST_ATTRIBUTES]], len(items))


def _stacked(columns: Sequence[pl.Series], rows: int) -> Ints32:
    """Each feature has its own run of rows, of which the first is for a missing or rare label."""
    codes = [label_codes(column, _MOST_LABELS) + 1 for column in columns if column.n_unique() > 1]
    table = np.array(codes or [np.zeros(rows, np.int32)], np.int32).T
    sizes = table.max(axis=0, initial=0) + 1
    return np.ascontiguousarray(table + (np.cumsum(sizes) - sizes), np.int32)
