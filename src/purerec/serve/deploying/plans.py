"""The plans that one kind of request needs, and the cache of those used last."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from typing import NamedTuple

import numpy as np

from purerec.recommender import Catalogue, Experiment, FittedModel, ItemFilter, SlateRules
from purerec.response import Index
from purerec.runtime.errors import InputError
from purerec.serve.stock import StockList

# A cache grows with the model, so that the blocks of one page do not push each other out.
_MIN_CACHE_BYTES, _CACHED_PER_USUAL, _MAX_CACHED = 64 * 2**20, 2, 256
_PLAN_BYTES = 50_000  # beside its arrays

_ArraySizes = dict[int, int]  # the bytes of each array, by its id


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
    """The plans that were used last, within a budget of memory. A refusal is kept too, as it can be as slow to find.

    Plans share their largest arrays, so each array counts once, and those of the `usual` plans not at all.
    """

    def __init__(self, usual: Plans) -> None:
        self._entries = OrderedDict[PlanKey, tuple[Plans | str, _ArraySizes]]()
        self._free = dict(_array_sizes(usual))
        self._budget = max(_MIN_CACHE_BYTES, _CACHED_PER_USUAL * sum(self._free.values()))
        self._lock = threading.Lock()

    def get(self, key: PlanKey) -> Plans | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            found = self._entries[key][0]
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
        """The one that was used last comes last."""
        with self._lock:
            return list(self._entries)

    def _put(self, key: PlanKey, value: Plans | str) -> None:
        sizes = {number: size for number, size in _array_sizes(value) if number not in self._free}
        sizes[id(value)] = _PLAN_BYTES + len(repr(key.rules))
        with self._lock:
            self._entries[key] = value, sizes
            self._entries.move_to_end(key)
            counted, total = set[int](), 0
            for age, (one, (_, own)) in enumerate(list(reversed(self._entries.items()))):
                total += sum(size for number, size in own.items() if number not in counted)
                counted.update(own)
                if age >= _MAX_CACHED or (age and total > self._budget):
                    del self._entries[one]


def in_stock(kinds: tuple[Plans, ...], model: FittedModel, lists: tuple[StockList, ...]) -> ItemFilter:
    """It leaves out only the sold-out items that the plans could show, as each one costs every request."""
    eligible = [plan.scope.eligible for one in kinds for plan in one.experiment.plans.values() if plan.model is model]
    in_stock = np.all([listed.flags(model) for listed in lists], axis=0)
    allowed = ~np.any(eligible, axis=0) | model.catalogue.items_with(in_stock)
    return ItemFilter(allowed, in_stock if model.catalogue.variants else allowed)


def _array_sizes(value: object) -> Iterator[tuple[int, int]]:
    """The id and the bytes of each array that plans hold for their search."""
    if isinstance(value, np.ndarray):
        yield id(value), value.nbytes
    elif isinstance(value, Index):
        yield id(value.inverted_file), int(value.inverted_file.ntotal * value.inverted_file.code_size)
    elif isinstance(value, Plans):
        yield from _array_sizes([plan.scope for plan in value.experiment.plans.values()])
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _array_sizes(part)
    elif isinstance(value, dict) or (is_dataclass(value) and not isinstance(value, Catalogue)):
        yield from _array_sizes([*(value if isinstance(value, dict) else vars(value)).values()])
