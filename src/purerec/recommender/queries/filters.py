"""Filters that hold for every user of a query."""

import hashlib
import json
import threading
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from purerec.recommender.catalogue import Catalogue
from purerec.recommender.fitted import FittedModel
from purerec.recommender.rules import Where, checked_where, items_where
from purerec.runtime.arrays import Flags, Ints32

_CACHE_BYTES, _MAX_CACHED = 64 * 2**20, 1024
_BYTES_PER_ITEM = 5  # of `allowed` and `left_out`
# Scoring a candidate costs about as much as ruling out 20 items, so a longer list of ids is cheaper as a mask.
_ALWAYS_LISTED, _ITEMS_PER_CANDIDATE = 1000, 20


@dataclass(frozen=True, eq=False)
class ItemFilter:
    """The items that a query may show. Queries that share one object can share a batch."""

    allowed: Flags  # (items,)
    variants: Flags  # the same for the rows of the catalogue's table

    @classmethod
    def of(cls, catalogue: Catalogue, variants: Flags) -> "ItemFilter":
        return cls(catalogue.items_with(variants), variants)

    @cached_property
    def left_out(self) -> Ints32:
        return np.flatnonzero(~self.allowed).astype(np.int32)

    @cached_property
    def digest(self) -> str:
        """Empty if it leaves nothing out."""
        rows = np.flatnonzero(~self.variants).astype(np.int32)
        return hashlib.sha256(rows.data).hexdigest() if len(rows) else ""


_filters = WeakKeyDictionary[Catalogue, LRUCache[bytes, ItemFilter]]()
_lock = threading.Lock()


def split_where(model: FittedModel, where: Where, as_candidates: bool) -> tuple[list[str] | None, ItemFilter | None]:
    """The ids that `where` lists, if they may be the candidates and are few enough, and a filter for the rest of it."""
    conditions, ids = checked_where(where), None
    limit = max(_ALWAYS_LISTED, len(model.catalogue.items) // _ITEMS_PER_CANDIDATE)
    if as_candidates and isinstance(listed := conditions.get("item_id"), tuple) and len(listed) <= limit:
        ids = list(listed)
        del conditions["item_id"]
    return ids, _cached_filter(model.catalogue, conditions) if conditions else None


def _cached_filter(catalogue: Catalogue, where: Where) -> ItemFilter:
    """The key is a digest, since a filter's own text can be far larger than its flags."""
    key, table = hashlib.sha256(json.dumps(where, sort_keys=True).encode()).digest(), catalogue.table
    with _lock:
        if catalogue not in _filters:
            _filters[catalogue] = LRUCache(min(_CACHE_BYTES // (_BYTES_PER_ITEM * len(table.rows)) + 1, _MAX_CACHED))
        found = _filters[catalogue].get(key)
    if found is None:
        found = ItemFilter.of(catalogue, items_where(table, where))
        with _lock:
            _filters[catalogue][key] = found
    return found
