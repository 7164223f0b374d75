"""What items are, whatever their events: the terms of their names, and their prices."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from purerec.data import Dataset
from purerec.response.features.text import name_vectors
from purerec.response.labels import label_codes
from purerec.runtime.arrays import Floats32, Ints, Ints32

MOST_TERMS, MOST_ITEMS_PER_TERM = 48, 96
_MOST_PRICED_EVENTS = 5_000_000


class Sparse(NamedTuple):
    """Row r's entries are `offsets[r]:offsets[r + 1]`."""

    offsets: Ints
    column: Ints32
    weight: Floats32


class Content(NamedTuple):
    terms: Sparse  # each item's terms
    named: Sparse  # each term's items, only those where it weighs most
    usual_price: float
    log_price: Floats32  # of the ratio to `usual_price`; NaN where unknown
    by_price: Ints32  # the items by category, then by price
    price_rank: Ints32  # each item's place in `by_price`
    family: Ints32  # the same for one product's sizes or colours; -1 for an item with no others

    @classmethod
    def of(cls, items: pl.DataFrame, prices: Floats32, category: Ints32) -> "Content":
        """`prices` are for one unit, and NaN where unknown."""
        usual_price = float(np.median(prices[prices > 0])) if (prices > 0).any() else 1.0
        return cls._of(items, category, usual_price, _log_ratio(prices, usual_price), None)

    def with_items(self, items: pl.DataFrame, old_rows: Ints, category: Ints32, renamed: bool) -> "Content":
        """`old_rows` gives each item's earlier row, or -1. An item with no listed price keeps the one that it had."""
        listed = _log_ratio(items["price"].cast(pl.Float32).to_numpy(), self.usual_price)
        log_price = np.where(np.isnan(listed) & (old_rows >= 0), self.log_price[old_rows], listed)
        return self._of(items, category, self.usual_price, log_price, None if renamed else (self.terms, self.named))

    @classmethod
    def _of(
        cls,
        items: pl.DataFrame,
        category: Ints32,
        usual_price: float,
        log_price: Floats32,
        index: tuple[Sparse, Sparse] | None,
    ) -> "Content":
        if index is None:
            vectors = name_vectors(items["name"])
            index = _heaviest(vectors, MOST_TERMS), _heaviest(vectors.T.tocsr(), MOST_ITEMS_PER_TERM)
        by_price = np.lexsort((log_price, category)).astype(np.int32)
        price_rank = np.empty_like(by_price)
        price_rank[by_price] = np.arange(len(by_price))
        family = label_codes(items["family"].set(items["family"].is_unique(), None), len(items))
        return cls(*index, usual_price, log_price, by_price, price_rank, family)


def _log_ratio(prices: Floats32, usual_price: float) -> Floats32:
    """Relative and rounded, so that a change of currency unit changes nothing."""
    return np.round(np.log(np.where(prices > 0, prices / usual_price, np.nan)), 3).astype(np.float32)


def unit_prices(dataset: Dataset) -> Floats32:
    """The items table's price, or else the median paid. NaN where nothing says."""
    prices, events = dataset.items["price"], dataset.events
    if "revenue" in events.columns and prices.has_nulls():
        unit = pl.col("revenue") / (pl.col("quantity") if "quantity" in events.columns else 1)
        sample = events.lazy().gather_every(len(events) // _MOST_PRICED_EVENTS + 1).filter(pl.col("revenue") > 0)
        paid = sample.group_by("item").agg(unit.median()).collect()
        prices = prices.fill_null(prices.clear(len(prices)).scatter(paid["item"], paid["revenue"]))
    return prices.cast(pl.Float32).to_numpy()


def _heaviest(matrix: sparse.csr_matrix, most: int) -> Sparse:
    lengths = np.diff(matrix.indptr)
    row = np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
    # The bits of a positive float rise with it.
    order = np.argsort((row << 32) - matrix.data.view(np.int32), kind="stable")
    kept = order[np.arange(len(row)) - matrix.indptr[row] < most]
    offsets = np.concatenate(([0], np.cumsum(np.minimum(lengths, most), dtype=np.int64)))
    return Sparse(offsets, matrix.indices[kept].astype(np.int32), matrix.data[kept])
