"""A pass over users, cut into batches that any thread or machine can do in any order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from purerec.runtime.progress import step
from purerec.runtime.threads import available_threads, map_in_order

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job(Generic[Result]):
    """`work(start)` does the batch that begins with user number `start`, and gives the same result wherever it runs.

    load: if given, `work` takes `load(start)`, which reads this machine's disk. `users` is then an estimate.
    max_workers: how many batches fit in this machine's memory at once.
    """

    work: Callable[[Any], Result]
    users: int
    batch_users: int
    load: Callable[[int], Any] | None = None
    max_workers: int | None = None

    @property
    def starts(self) -> range:
        """With no users there is still one batch, which gives an empty table its columns."""
        return range(0, max(self.users, 1), self.batch_users)

    def workers(self, wanted: int | None) -> int | None:
        """How many threads or processes to use here. None stands for one on each core."""
        if self.max_workers is None:
            return wanted
        return min(available_threads() if wanted is None else wanted, self.max_workers)

    def result(self, start: int) -> Result:
        return self.work(self.load(start) if self.load else start)

    def run(self, threads: int | None = None) -> Iterator[Result]:
        """Each batch's result, in order, on this machine."""
        starts, threads = self.starts, self.workers(threads)
        with step("Solving policies", len(starts)) as advance:
            for result in map_in_order(self.result, starts, 1 if len(starts) == 1 and threads != 0 else threads):
                yield result
                advance(1)
