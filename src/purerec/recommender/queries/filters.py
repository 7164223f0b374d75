"""Filters that hold for every user of a query."""

import hashlib
import json
import threading
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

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

    allowed: Flags

    @cached_property
    def left_out(self) -> Ints32:
        return np.flatnonzero(~self.allowed).astype(np.int32)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.left_out.data).hexdigest()


_filters = WeakKeyDictionary[FittedModel, LRUCache[str, ItemFilter]]()
_lock = threading.Lock()


def split_where(model: FittedModel, where: Where) -> tuple[list[str] | None, ItemFilter | None]:
    """The ids that `where` lists, if they are few enough to be the candidates, and a filter for the rest of it."""
    conditions, ids = checked_where(where), None
    limit = max(_ALWAYS_LISTED, len(model.catalogue.items) // _ITEMS_PER_CANDIDATE)
    if isinstance(listed := conditions.get("item_id"), tuple) and len(listed) <= limit:
        ids = list(listed)
        del conditions["item_id"]
    return ids, _cached_filter(model, conditions) if conditions else None


def _cached_filter(model: FittedModel, where: Where) -> ItemFilter:
    key, items = json.dumps(where, sort_keys=True), model.catalogue.items
    with _lock:
        if model not in _filters:
            _filters[model] = LRUCache(min(_CACHE_BYTES // (_BYTES_PER_ITEM * len(items)) + 1, _MAX_CACHED))
        found = _filters[model].get(key)
    if found is None:
        found = ItemFilter(items_where(items, where))
        with _lock:
            _filters[model][key] = found
    return found
