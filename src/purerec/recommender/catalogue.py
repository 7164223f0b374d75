"""The users and items that a model knows, and the way from their ids to their rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from purerec.runtime.arrays import Ints


@dataclass(frozen=True)
class Catalogue:
    """The `users` and `items` tables of the fitted `Dataset`, each sorted by id."""

    users: pl.DataFrame
    items: pl.DataFrame

    def user_rows(self, ids: pl.Series) -> Ints:
        """Each id's row, or -1."""
        return _rows(self.users["user_id"], ids)

    def item_rows(self, ids: pl.Series) -> Ints:
        """Each id's row, or -1."""
        return _rows(self.items["item_id"], ids)


def _rows(known: pl.Series, ids: pl.Series) -> Ints:
    if ids.is_empty():
        return np.empty(0, np.int64)
    nearest = np.minimum(known.search_sorted(ids).to_numpy().astype(np.int64), len(known) - 1)
    return np.where(known.gather(nearest).eq_missing(ids).to_numpy(), nearest, -1)
