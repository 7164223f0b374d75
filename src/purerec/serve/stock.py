"""What is in stock. Each request is checked against it, so a sell-out never waits for a new plan."""

from collections.abc import Collection
from weakref import WeakKeyDictionary

import polars as pl

from purerec.data import ItemChanges, availability, still_available
from purerec.recommender import FittedModel, Rules, items_in_stock
from purerec.runtime.arrays import Flags


class StockList:
    """The only items that may be shown, as a stock file lists them."""

    def __init__(self, item_ids: Collection[str]) -> None:
        self.item_ids = item_ids
        self._flags = WeakKeyDictionary[FittedModel, Flags]()

    def flags(self, model: FittedModel) -> Flags:
        """Which rows of the catalogue's table are in stock. Refuses a list that names none of the model's items."""
        if model not in self._flags:
            self._flags[model] = self._in_stock(model)
        return self._flags[model]

    def added_to(self, rules: Rules) -> Rules:
        return rules.narrowed(Rules(stock=self.item_ids))

    def _in_stock(self, model: FittedModel) -> Flags:
        return items_in_stock(model.catalogue.table, self.item_ids)


class SoldOut(StockList):
    """The items that may not be shown, as `/v1/items` was told. `words` is the `availability` of all live changes."""

    def __init__(self, words: pl.DataFrame | None = None) -> None:
        self._words = availability({}) if words is None else words
        super().__init__(self._words.filter(~pl.col("value"))["item_id"].to_list())

    def after(self, changes: ItemChanges) -> "SoldOut":
        """`changes` hold all that was ever sent for their items."""
        is_changed, words = self._words["item_id"].is_in(list(changes)), availability(changes)
        if words.equals(self._words.filter(is_changed)):
            return self
        return SoldOut(pl.concat([self._words.filter(~is_changed), words], rechunk=True))

    def _in_stock(self, model: FittedModel) -> Flags:
        return still_available(model.catalogue.table, self._words)
