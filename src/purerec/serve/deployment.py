"""One version of what is served: a model, rules and arms, with the plans that requests have asked of them."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from purerec.data import Kind
from purerec.recommender import Event, Experiment, Id, Plan, Rules
from purerec.response import Index
from purerec.runtime.errors import InputError
from purerec.serve.config import ServeConfig
from purerec.serve.sources import Inputs

_SIZES_CARRIED_OVER = 8
_CACHE_BYTES, _FEWEST_CACHED, _MOST_CACHED = 256 * 2**20, 2, 256
_WARMING_RULES = Rules(min_new_items=1, relevance_floor=0.9)


class PlanKey(NamedTuple):
    """The part of a request that needs a plan of its own."""

    k: int
    rules: Rules | None = None


class PlanCache:
    """The plans that were used last, within a budget of memory."""

    def __init__(self) -> None:
        self._plans = LRUCache[PlanKey, Experiment](_CACHE_BYTES, getsizeof=_counted_bytes)
        self._lock = threading.Lock()

    def get(self, key: PlanKey) -> Experiment | None:
        with self._lock:
            return self._plans.get(key)

    def put(self, key: PlanKey, experiment: Experiment) -> None:
        with self._lock:
            self._plans[key] = experiment

    def keys(self) -> list[PlanKey]:
        with self._lock:
            return list(self._plans)


class Deployment:
    """Any number of threads may use it at once."""

    def __init__(self, config: ServeConfig, inputs: Inputs) -> None:
        self.inputs, self._config = inputs, config
        self.usual = self._build(PlanKey(config.k))
        # Apart, so that requests' many rules cannot push out the sizes, whose exposure prices are slow to find.
        self._sizes, self._narrowings = PlanCache(), PlanCache()

    def ready(self, key: PlanKey) -> Experiment | None:
        """The plans for `key`, if they are at hand."""
        return self.usual if key == PlanKey(self._config.k) else self._cache(key).get(key)

    def experiment(self, key: PlanKey) -> Experiment:
        """The plans for `key`. Making them reads the whole catalogue."""
        if found := self.ready(key):
            return found
        built = self._build(key)
        self._cache(key).put(key, built)
        return built

    def recent_sizes(self) -> list[PlanKey]:
        return self._sizes.keys()[-_SIZES_CARRIED_OVER:]

    def warm(self, sizes: Iterable[PlanKey] = ()) -> None:
        """Take every path that a request can, so that each kernel is loaded and a model that cannot serve fails now."""
        items, stranger = self._items_in_every_arm(), self._stranger()
        self.usual.recommend([*self.inputs.model.users["user_id"].head(8), stranger], seed=0, threads=1)
        self.usual.assign(stranger, 0, history=[*items, *(Event(item, Kind.CLICK) for item in items)], exclude=items)
        self.usual.assign(stranger, 0, offers=(items, [0.5] * len(items)))
        for key in sizes:
            with suppress(InputError):  # The new rules do not fit this k, and its requests will be told so.
                self.experiment(key)

    def warm_request_rules(self) -> None:
        """Their kernels are the same for every model, so once in a process is enough."""
        self._build(PlanKey(self._config.k, _WARMING_RULES)).assign(self._stranger(), 0)

    def _stranger(self) -> str:
        return next(name for name in map("visitor-{}".format, count()) if not self.inputs.arms.arm_of(name).holdout)

    def _items_in_every_arm(self) -> list[Id]:
        items = self.inputs.model.catalogue.items["item_id"].head(1000)
        for plan in self.usual.plans.values():
            items = items.filter(plan.model.catalogue.item_rows(items) >= 0)
        return items.head(3).to_list()

    def _cache(self, key: PlanKey) -> PlanCache:
        return self._sizes if key.rules is None else self._narrowings

    def _build(self, key: PlanKey) -> Experiment:
        if key.rules is not None:
            return self.experiment(PlanKey(key.k)).revised(partial(Plan.narrowed, asked=key.rules))
        settings = self._config.plan | {"rules": self.inputs.rules}
        return Experiment(self.inputs.model, self.inputs.arms, key.k, **settings)


def _counted_bytes(experiment: Experiment) -> int:
    size = _array_bytes([plan.scope for plan in experiment.plans.values()])
    return min(max(size, _CACHE_BYTES // _MOST_CACHED), _CACHE_BYTES // _FEWEST_CACHED)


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
