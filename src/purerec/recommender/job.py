"""A pass over users, cut into batches that any thread or machine can do in any order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from purerec.runtime.progress import step
from purerec.runtime.threads import map_in_order

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job(Generic[Result]):
    """`work(start)` does the batch that begins with user number `start`, and gives the same result wherever it runs."""

    work: Callable[[int], Result]
    users: int
    batch_users: int

    @property
    def starts(self) -> range:
        """With no users there is still one batch, which gives an empty table its columns."""
        return range(0, max(self.users, 1), self.batch_users)

    def run(self, threads: int | None = None) -> Iterator[Result]:
        """Each batch's result, in order, on this machine."""
        starts = self.starts
        with step("Solving policies", len(starts)) as advance:
            for result in map_in_order(self.work, starts, 1 if len(starts) == 1 and threads != 0 else threads):
                yield result
                advance(1)
