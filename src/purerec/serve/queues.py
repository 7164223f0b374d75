"""Threads for the event loop's slow work."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from purerec.runtime.errors import PurerecError

Result = TypeVar("Result")

_MOST_WAITING = 512


class BusyError(PurerecError):
    """Too many requests are waiting already, or one has waited too long."""


class WorkQueue:
    """Some threads, with a bounded queue in front of them. Only the event loop may call it."""

    def __init__(self, threads: int) -> None:
        self._pool, self._waiting = ThreadPoolExecutor(threads), 0
        self._under_way: dict[Hashable, asyncio.Future[Any]] = {}

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if self._waiting >= _MOST_WAITING:
            raise BusyError(f"{_MOST_WAITING} requests are waiting already")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)
        finally:
            self._waiting -= 1

    async def run_once(self, work: Callable[..., Result], *arguments: Hashable) -> Result:
        """Callers who ask for the same work meanwhile share one run of it, and take no further thread."""
        if (key := (work, arguments)) not in self._under_way:
            self._under_way[key] = asyncio.ensure_future(self.run(work, *arguments))
            self._under_way[key].add_done_callback(lambda _: self._under_way.pop(key))
        return await asyncio.shield(self._under_way[key])
