"""Work that can take longer than a page may. The page goes out without it, and asks again."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from time import monotonic
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

Result = TypeVar("Result")

_MAX_RESULTS, _WAIT_SECONDS = 8, 0.2
# Work is not repeated for so many times as long as it took, so that a page left open does not keep a core busy.
_PAUSE_FACTOR = 10


@dataclass
class _Entry(Generic[Result]):
    version: Hashable
    latest: Future[Result]
    earlier: Future[Result] | None
    again_at: float = float("inf")


class Background:
    """One thread, and the results that were asked for last."""

    def __init__(self) -> None:
        self._pool, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._entries = LRUCache[Hashable, _Entry[Any]](_MAX_RESULTS)

    def result(self, key: Hashable, work: Callable[[], Result], version: Hashable = None) -> Result | None:
        """What `work` returns or raises, or None if that is not known yet.

        For a new `version` it is done again, and meanwhile the earlier result stands.
        """
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or (entry.version != version and monotonic() > entry.again_at):
                entry = self._start(key, work, _Entry(version, Future(), entry.latest if entry else None))
        wait([entry.latest], _WAIT_SECONDS)
        known = entry.latest if entry.latest.done() and not entry.latest.cancelled() else entry.earlier
        return known.result() if known else None

    def is_working(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._entries and not self._entries[key].latest.done()

    def _start(self, key: Hashable, work: Callable[[], Result], entry: _Entry[Result]) -> _Entry[Result]:
        def run() -> Result:
            started = monotonic()
            try:
                return work()
            finally:
                entry.again_at = monotonic() + _PAUSE_FACTOR * (monotonic() - started)

        if key not in self._entries and len(self._entries) == _MAX_RESULTS:
            self._entries.popitem()[1].latest.cancel()
        entry.latest, self._entries[key] = self._pool.submit(run), entry
        return entry
