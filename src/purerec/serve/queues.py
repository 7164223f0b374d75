"""Queues for the event loop's slow work."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import thread_time
from typing import Any, Generic, TypeVar

from purerec.runtime.errors import PurerecError

Entry = TypeVar("Entry")
Result = TypeVar("Result")

_MAX_WAITING = 512
_MAX_BATCH, _BATCH_SECONDS = 64, 0.02


class BusyError(PurerecError):
    """Too many requests are waiting already, or one has waited too long."""


class WorkQueue:
    """Some threads, with a bounded queue in front of them. Only the event loop may call it."""

    def __init__(self, threads: int) -> None:
        self._pool, self._waiting = ThreadPoolExecutor(threads), 0
        self._under_way: dict[Hashable, asyncio.Future[Any]] = {}

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if self._waiting >= _MAX_WAITING:
            raise BusyError(f"{_MAX_WAITING} requests are waiting already")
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


class BatchQueue(Generic[Entry, Result]):
    """Hands `work` as many waiting entries as it gets through in a moment. It never waits to fill a batch.

    With one thread the work runs in the event loop, since handing it over would cost as much as a small batch. Work
    that `may_block` never does.
    """

    def __init__(
        self,
        work: Callable[[list[Entry]], Sequence[Result | Exception]],
        threads: int,
        may_block: bool = False,
    ) -> None:
        self._work, self._threads = work, threads
        self._pool = ThreadPoolExecutor(threads) if threads > 1 or may_block else None
        self._waiting: deque[tuple[Entry, asyncio.Future[Result]]] = deque()
        self._draining: set[asyncio.Task[None]] = set()
        self._size = 1

    async def run(self, entry: Entry) -> Result:
        if len(self._waiting) >= _MAX_WAITING:
            raise BusyError(f"{_MAX_WAITING} requests are waiting already")
        loop = asyncio.get_running_loop()
        self._waiting.append((entry, future := loop.create_future()))
        self._draining = {task for task in self._draining if not task.done()}
        if len(self._draining) < self._threads:
            self._draining.add(loop.create_task(self._drain()))
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            size = min(self._size, -(-len(self._waiting) // self._threads))
            taken = [self._waiting.popleft() for _ in range(size)]
            if not (wanted := [(entry, future) for entry, future in taken if not future.cancelled()]):
                continue
            entries, futures = zip(*wanted, strict=True)
            if self._pool:
                results = await asyncio.get_running_loop().run_in_executor(self._pool, self._timed, list(entries))
            else:
                results = self._timed(list(entries))
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
            if self._waiting:
                await asyncio.sleep(0)

    def _timed(self, entries: list[Entry]) -> Sequence[Result | Exception]:
        started = thread_time()
        try:
            return self._work(entries)
        except Exception as error:
            return [error] * len(entries)
        finally:
            fitting = _BATCH_SECONDS * len(entries) / max(thread_time() - started, 1e-6)
            self._size = min(max(int(fitting), 1), _MAX_BATCH)
