"""Running kernels side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from purerec.runtime.errors import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def available_threads() -> int:
    """The cores that this process may use, by its affinity and its container's CPU quota."""
    from joblib import cpu_count

    return int(cpu_count())


def map_in_order(work: Callable[[Task], Result], tasks: Iterable[Task], threads: int | None = None) -> Iterator[Result]:
    """Yield `work(task)` in the tasks' order, holding only a few results at a time."""
    if threads is None:
        threads = available_threads()
    if threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}.")
    if threads == 1:
        yield from map(work, tasks)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for task in tasks:
            pending.append(pool.submit(copy_context().run, work, task))  # with the caller's progress bars
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
