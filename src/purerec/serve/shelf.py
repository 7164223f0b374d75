"""Keeping the plans that were used last, within a budget of memory."""

import threading
from collections import OrderedDict
from dataclasses import is_dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from purerec.recommender import Experiment
from purerec.response import Index

Key = TypeVar("Key")

_MOST_BYTES = 256 * 2**20
_FEWEST, _MOST = 2, 256


class _Kept(NamedTuple):
    experiment: Experiment
    size: int


class PlanCache(Generic[Key]):
    def __init__(self) -> None:
        self._kept: OrderedDict[Key, _Kept] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Key) -> Experiment | None:
        with self._lock:
            if key not in self._kept:
                return None
            self._kept.move_to_end(key)
            return self._kept[key].experiment

    def put(self, key: Key, experiment: Experiment) -> None:
        size = _array_bytes([plan.scope for plan in experiment.plans.values()])
        with self._lock:
            self._kept[key] = _Kept(experiment, size)
            while self._overfull():
                self._kept.popitem(last=False)

    def oldest_first(self) -> list[Key]:
        with self._lock:
            return list(self._kept)

    def _overfull(self) -> bool:
        sizes = [kept.size for kept in self._kept.values()]
        return len(sizes) > _MOST or (len(sizes) > _FEWEST and sum(sizes) > _MOST_BYTES)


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
