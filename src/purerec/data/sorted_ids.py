"""Finding ids in a sorted column, and reading them back, as cheaply for one request as for a million rows."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import repeat

import numpy as np
import polars as pl

from purerec.runtime.arrays import Ints

# Polars has a fixed cost of dozens of reads of single values, and a query may have to wait for a reload's.
_FEW_SEARCHES, _FEW_READS = 400, 64
_MAX_LISTED = 100_000


class SortedIds:
    """A few ids are looked up in Python: in a dictionary of them all, or in a list of every nth of a long column."""

    def __init__(self, known: pl.Series) -> None:
        self._known, self._step = known, len(known) // _MAX_LISTED + 1

    def rows(self, ids: pl.Series | list[str]) -> Ints:
        """Each id's row, or -1."""
        if len(ids) <= _FEW_SEARCHES or self._known.is_empty() or (self._step == 1 and isinstance(ids, list)):
            names = ids if isinstance(ids, list) else ids.to_list()
            if self._step == 1:
                return np.fromiter(map(self._row_of.get, names, repeat(-1)), np.int64, len(names))
            return np.array([self._row(name or "") for name in names], np.int64)
        known, ids = self._known, pl.Series(ids)
        nearest = np.minimum(known.search_sorted(ids).to_numpy().astype(np.int64), len(known) - 1)
        return np.where(known.gather(nearest).eq_missing(ids).to_numpy(), nearest, -1)

    def ids(self, rows: np.ndarray) -> list[str]:
        return list(map(self._listed.__getitem__, rows.tolist())) if self._step == 1 else listed_ids(self._known, rows)

    @cached_property
    def _listed(self) -> tuple[str, ...]:
        return tuple(self._known.gather_every(self._step).to_list())  # The garbage collector skips a tuple of text.

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return dict(zip(self._listed, range(len(self._listed)), strict=True))

    def _row(self, name: str) -> int:
        at = bisect_right(self._listed, name) - 1
        if at >= 0 and self._listed[at] == name:
            return at * self._step
        if at < 0:
            return -1
        stop = min((at + 1) * self._step, len(self._known))
        row = bisect_left(self._known, name, at * self._step + 1, stop)
        return row if row < stop and self._known[row] == name else -1


def ids_at(ids: pl.Series, rows: np.ndarray) -> pl.Series:
    if len(rows) > _FEW_READS:
        return ids[rows]  # Unlike `gather`, this is no query.
    return pl.Series(ids.name, listed_ids(ids, rows), pl.String)


def listed_ids(ids: pl.Series, rows: np.ndarray) -> list[str]:
    return ids[rows].to_list() if len(rows) > _FEW_READS else [ids[row] for row in rows.tolist()]
