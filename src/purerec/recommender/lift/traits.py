"""What lift may depend on: facts about items, and about pairs of user and item."""

from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32

_CHANCE_RANGE = 1e-8, 0.95


class ItemTraits(NamedTuple):
    """Each array is (items,)."""

    log_price: Floats
    category: pl.Series
    value: Floats
    popularity: Floats  # above 0
    category_value: Floats  # of the usual purchase in the item's category, or 0 if it has none
    shop_value: float  # of the usual purchase in the whole shop

    @classmethod
    def of(cls, items: pl.DataFrame, values: Floats, buyers: Ints | Ints32) -> "ItemTraits":
        """An item's value stands in for a price that the table lacks."""
        listed = items["price"].to_numpy()
        prices = np.where(listed > 0, listed, values)
        log_price = np.log(np.where(prices > 0, prices, prices[prices > 0].min(initial=1.0)))
        codes, weights = category_codes(items["category"]) + 1, buyers.astype(np.float64) + 1e-3
        means = np.bincount(codes, weights * values)[codes] / np.bincount(codes, weights)[codes]
        return cls(log_price, items["category"], values, weights, means * (codes > 0), weights @ values / weights.sum())

    def places_among(self, categories: list[str]) -> Ints:
        """(items,) The place of each item's category in the list, or −1."""
        coded = self.category.replace_strict(categories, range(len(categories)), default=-1, return_dtype=pl.Int64)
        return coded.fill_null(-1).to_numpy()


def category_codes(category: pl.Series) -> Ints:
    """Numbers from 0, or −1 for none."""
    return (category.rank("dense").cast(pl.Int64).fill_null(0) - 1).to_numpy()


class PairTraits(NamedTuple):
    """(pairs,) Users and items, as they stood before a slate was drawn."""

    item: Ints | Ints32
    times_had: Floats | Floats32  # the user's visits with an event of the item
    response: Floats
    category_events: Floats | Floats32
    log_slot: Floats

    @property
    def new(self) -> Flags:
        return self.times_had == 0

    @property
    def chance(self) -> Floats:
        """The response, kept away from 0 and 1."""
        return np.clip(self.response, *_CHANCE_RANGE)

    @property
    def room(self) -> Floats:
        """p (1 − p): the lift of a rise of 1 in the log odds."""
        chance = self.chance
        return chance * (1 - chance)

    def take(self, rows: slice | Flags | Ints) -> "PairTraits":
        return PairTraits._make(column[rows] for column in self)
