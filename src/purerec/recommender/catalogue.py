"""The users and items that a model knows, and the way from their ids to their rows."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from purerec.runtime.arrays import Ints, Ints32

# A Polars call has a fixed cost of about a hundred reads of single values, which is too much for one request.
_FEW_SEARCHES, _FEW_READS = 8, 64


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

    def user_rows(self, ids: pl.Series) -> Ints:
        """Each id's row, or -1."""
        return _rows(self.users["user_id"], ids)

    def item_rows(self, ids: pl.Series) -> Ints:
        """Each id's row, or -1."""
        return _rows(self.items["item_id"], ids)


def ids_at(ids: pl.Series, rows: np.ndarray) -> pl.Series:
    if len(rows) > _FEW_READS:
        return ids.gather(rows)
    return pl.Series(ids.name, [ids[row] for row in rows.tolist()], pl.String)


def _rows(known: pl.Series, ids: pl.Series) -> Ints:
    if len(ids) <= _FEW_SEARCHES or not len(known):
        return np.array([_row(known, name) for name in ids.to_list()], np.int64)
    nearest = np.minimum(known.search_sorted(ids).to_numpy().astype(np.int64), len(known) - 1)
    return np.where(known.gather(nearest).eq_missing(ids).to_numpy(), nearest, -1)


def _row(known: pl.Series, name: str | None) -> int:
    row = bisect_left(known, name or "")
    return row if row < len(known) and known[row] == name else -1
