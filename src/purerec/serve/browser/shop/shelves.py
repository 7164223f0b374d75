"""The sample shop's own listings, which a real shop would take from its database."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from purerec.recommender import Catalogue, FittedModel

_MENU_SIZE = 9
_on_sale = WeakKeyDictionary[Catalogue, pl.DataFrame]()


class Shelves(NamedTuple):
    model: FittedModel

    @property
    def menu(self) -> list[str]:
        """The categories with the most buyers."""
        totals = self._products.drop_nulls("category").group_by("category").agg(pl.sum("buyers"))
        return totals.sort("buyers", "category", descending=[True, False])["category"].head(_MENU_SIZE).to_list()

    def listing(self, category: str | None, words: str) -> pl.Series:
        """The ids of the products on sale, best sellers first."""
        found = self._products if category is None else self._products.filter(category=category)
        for word in words.lower().split()[:5]:
            text = pl.concat_str("name", "category", "item_id", separator=" ", ignore_nulls=True)
            found = found.filter(text.str.to_lowercase().str.contains(word, literal=True))
        return found["item_id"]

    def on_sale(self, item_ids: list[str]) -> list[str]:
        rows, hidden = self.model.catalogue.item_rows(item_ids).tolist(), self.model.catalogue.items["hidden"]
        return [item_id for item_id, row in zip(item_ids, rows, strict=True) if row >= 0 and hidden[row] is None]

    def customers(self, is_wanted: Callable[[str], bool]) -> list[str]:
        """A light, a middling and a heavy shopper."""
        ranked = np.argsort(np.diff(self.model.snapshot.histories.offsets), kind="stable")
        wanted = list(filter(is_wanted, self.model.catalogue.user_ids.gather(ranked)))
        return [wanted[len(wanted) * quarter // 4] for quarter in (1, 2, 3)]

    @property
    def _products(self) -> pl.DataFrame:
        if (catalogue := self.model.catalogue) not in _on_sale:
            items = catalogue.items.with_columns(buyers=self.model.snapshot.item_buyers)
            items = items.filter(pl.col("hidden").is_null()).select("item_id", "name", "category", "buyers")
            _on_sale[catalogue] = items.sort("buyers", descending=True, maintain_order=True)
        return _on_sale[catalogue]
