"""The plans that one kind of request needs, and the cache of those used last."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from purerec.recommender import Experiment, FittedModel, ItemFilter, SlateRules
from purerec.response import Index
from purerec.runtime.errors import InputError
from purerec.serve.stock import StockList

_CACHE_BYTES, _MIN_CACHED, _MAX_CACHED = 256 * 2**20, 2, 256


class PlanKey(NamedTuple):
    """The part of a request that needs plans of its own."""

    k: int
    placement: str = "home"
    rules: SlateRules | None = None
    block: str | None = None


@dataclass(eq=False)
class Plans:
    """Every arm's plan. `shortfall` says why the rules cannot all hold with today's stock, if they cannot."""

    experiment: Experiment
    shortfall: str | None = None

    def __post_init__(self) -> None:
        self.days_remembered = max(plan.rules.days_remembered for plan in self.experiment.plans.values())


class PlanCache:
    """The plans that were used last, within a budget of memory. A refusal is kept too, as it can be as slow to find."""

    def __init__(self) -> None:
        self._plans = LRUCache[PlanKey, Plans | str](_CACHE_BYTES, getsizeof=_counted_bytes)
        self._lock = threading.Lock()

    def get(self, key: PlanKey) -> Plans | None:
        with self._lock:
            found = self._plans.get(key)
        if isinstance(found, str):
            raise InputError(found)
        return found

    def build(self, key: PlanKey, build: Callable[[PlanKey], Plans]) -> Plans:
        try:
            plans = build(key)
        except InputError as error:
            self._put(key, str(error))
            raise
        self._put(key, plans)
        return plans

    def keys(self) -> list[PlanKey]:
        with self._lock:
            return list(self._plans)

    def _put(self, key: PlanKey, value: Plans | str) -> None:
        with self._lock:
            self._plans[key] = value


def in_stock(kinds: tuple[Plans, ...], model: FittedModel, lists: tuple[StockList, ...]) -> ItemFilter:
    """It leaves out only the sold-out items that the plans could show, as each one costs every request."""
    eligible = [plan.scope.eligible for one in kinds for plan in one.experiment.plans.values() if plan.model is model]
    in_stock = np.all([listed.flags(model) for listed in lists], axis=0)
    allowed = ~np.any(eligible, axis=0) | model.catalogue.items_with(in_stock)
    return ItemFilter(allowed, in_stock if model.catalogue.variants else allowed)


def _counted_bytes(plans: Plans | str) -> int:
    size = 0 if isinstance(plans, str) else _array_bytes([plan.scope for plan in plans.experiment.plans.values()])
    return min(max(size, _CACHE_BYTES // _MAX_CACHED), _CACHE_BYTES // _MIN_CACHED)


def _array_bytes(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, Index):
        return int(value.inverted_file.ntotal * value.inverted_file.code_size)
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_array_bytes, value)) if isinstance(value, list | tuple) else 0
