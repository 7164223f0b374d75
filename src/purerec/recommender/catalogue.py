"""The users and items that a model knows, and the way from their ids to their rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from purerec.data import ItemTable, SortedIds, ids_at, listed_ids
from purerec.runtime.arrays import Ints, Ints32
from purerec.slates import user_uniforms

__all__ = ["Catalogue", "ids_at", "listed_ids"]


@dataclass(frozen=True)
class Catalogue:
    """The `users` and `items` tables of the fitted `Dataset`, each sorted by id."""

    users: pl.DataFrame
    items: pl.DataFrame

    @cached_property
    def item_family(self) -> Ints32 | None:
        """(items,) A number for each family of several items, or -1. None if there is no such family."""
        family = self.items["family"]
        codes = family.rank("dense").cast(pl.Int32).zip_with(family.is_duplicated(), pl.Series([-1], dtype=pl.Int32))
        return codes.fill_null(-1).to_numpy() if (codes >= 0).any() else None

    @cached_property
    def item_half(self) -> np.ndarray:
        """(items,) 1 or 2, by a hash that no refit changes. A product's sizes and colours stay together."""
        names = self.items["family"].fill_null(self.item_ids)
        return (1 + 2 * user_uniforms(0, names.to_list())).astype(np.uint8)

    def user_rows(self, ids: pl.Series | list[str]) -> Ints:
        """Each id's row, or -1."""
        return self._user_index.rows(ids)

    def item_rows(self, ids: pl.Series | list[str]) -> Ints:
        """Each id's row, in any spelling, or -1."""
        return self.table.find(ids).rows

    def listed_item_ids(self, rows: np.ndarray) -> list[str]:
        return self.table.index.ids(rows)

    @cached_property
    def user_ids(self) -> pl.Series:
        return self.users["user_id"]

    @cached_property
    def item_ids(self) -> pl.Series:
        return self.items["item_id"]

    @cached_property
    def _user_index(self) -> SortedIds:
        return SortedIds(self.user_ids)

    @cached_property
    def table(self) -> ItemTable:
        return ItemTable(self.items)
