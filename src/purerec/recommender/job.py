"""A pass over users, cut into batches that any thread or machine can do in any order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from purerec.data import Budget
from purerec.runtime.progress import step
from purerec.runtime.threads import available_threads, map_in_order

Result = TypeVar("Result")


class Footprint(NamedTuple):
    """In bytes: what the process that made a job holds, how much of that is the model, and what each batch takes."""

    budget: Budget
    driver: float
    model: float
    batch: float

    def workers(self, wanted: int | None, each: float = 0, shared: float = 0) -> int:
        """As many as fit. An engine's own needs are `each` for a worker and `shared` for all of them."""
        fixed, worker = self.driver + shared, self.batch + each
        if self.budget.is_given:
            self.budget.require(fixed + worker, "This batch")
        fitting = max(int((self.budget.size - fixed) // worker), 1)
        return min(available_threads() if wanted is None else wanted, fitting)


@dataclass(frozen=True)
class Job(Generic[Result]):
    """`work(start)` does the batch that begins with user number `start`, and gives the same result wherever it runs.

    load: if given, `work` takes `load(start)`, which reads this machine's disk. `users` is then an estimate.
    footprint: where batches are so large that memory limits how many run at once.
    """

    work: Callable[[Any], Result]
    users: int
    batch_users: int
    load: Callable[[int], Any] | None = None
    footprint: Footprint | None = None

    @property
    def starts(self) -> range:
        """With no users there is still one batch, which gives an empty table its columns."""
        return range(0, max(self.users, 1), self.batch_users)

    def result(self, start: int) -> Result:
        return self.work(self.load(start) if self.load else start)

    def run(self, threads: int | None = None) -> Iterator[Result]:
        """Each batch's result, in order, on this machine."""
        starts, threads = self.starts, self.footprint.workers(threads) if self.footprint else threads
        with step("Solving policies", len(starts)) as advance:
            for result in map_in_order(self.result, starts, 1 if len(starts) == 1 and threads != 0 else threads):
                yield result
                advance(1)
