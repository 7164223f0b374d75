"""What a log needs of memory, and so how much of it fits in a budget.

The costs lie well above a first fit's measured peaks, since a refit also holds the old model and must sample the same
users. `benchmarks/streaming.py` checks them.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from purerec.data.io.sources import Fetched, unstreamed_files
from purerec.runtime.errors import InputError
from purerec.runtime.memory import in_gigabytes, machine_memory, parse_memory

_SHARE_OF_MACHINE = 0.8
_UNSTREAMED_GROWTH = 5  # from a file to the frame that it holds
_SMALL_LOG = 2_000_000  # events. The margin in `Costs` is much of what such a fit would seem to need.
_SHARE_STEPS = 4  # in each halving. A log that grows a little keeps its sample.


class Costs(NamedTuple):
    """In bytes, but for the last three."""

    base: int = 1_300_000_000  # the libraries, the compiler, and what the allocator keeps
    examples: int = 700_000_000  # those that the heads of all placements learn from
    event: int = 150
    stored_event: int = 400  # one that the service collected, or of an export that is matched with those
    user: int = 700
    item: int = 2_400
    part_row: int = 350  # while its part is parsed and counted
    slate: int = 8_000  # one user's rows in a batch, until they are written
    text_copies: float = 2  # of the cells as they were read
    min_events: int = 500_000  # A smaller sample would not be worth a fit.
    max_part_rows: int = 2_000_000


class LogSize(NamedTuple):
    """`cell_bytes` is the size of the log's cells as they were read, and `listed_bytes` that of its tables'."""

    rows: int = 0
    cell_bytes: int = 0
    users: int = 0
    items: int = 0
    listed_bytes: int = 0


@dataclass(frozen=True)
class Budget:
    """
    is_given: by the user. Otherwise it is most of the machine's memory.
    stored_events: how many the service has collected, which the fit adds to the log. None if it has no store.
    erased: the digests of its erased users. The ledger removes them from a sample, but never sees the rest of the log.
    """

    size: int
    is_given: bool = True
    stored_events: int | None = None
    erased: Collection[str] = ()
    costs: Costs = field(default_factory=Costs)

    @classmethod
    def of(cls, memory: "str | int | Budget | None") -> "Budget":
        if isinstance(memory, Budget):
            return memory
        if memory is None:
            return cls(round(_SHARE_OF_MACHINE * machine_memory()), is_given=False)
        return cls(parse_memory(memory))

    @classmethod
    def for_reading(cls) -> "Budget":
        """For a command that reads a log and fits nothing."""
        return replace(cls.of(None), costs=Costs(base=300_000_000, examples=0, event=60, user=150, item=400))

    def fits(self, log: LogSize) -> bool:
        """A small log is always tried, unless the user set the budget."""
        is_small = log.rows + (self.stored_events or 0) <= _SMALL_LOG
        return self._fixed(log) + self._by_users(log) <= self.size or (is_small and not self.is_given)

    def share(self, log: LogSize) -> float:
        """Of the users, for a log that does not fit."""
        least = min(self.costs.min_events / max(log.rows + (self.stored_events or 0), 1), 1)
        self.require(self._fixed(log) + least * self._by_users(log), f"A fit of {log.items:,} items")
        halvings = math.log2(self._by_users(log) / (self.size - self._fixed(log)))
        return 2 ** (-max(math.ceil(halvings * _SHARE_STEPS), 1) / _SHARE_STEPS)

    def require_items(self, log: LogSize) -> None:
        """Refuse, before the log is read, where no sample of it could fit."""
        if self.is_given:
            self.require(self._fixed(log), f"A fit of {log.items:,} items" if log.items else "A fit")

    def require_streaming(self, events: Fetched) -> None:
        """Refuse a large file in a format that can only be read whole."""
        for name, size in unstreamed_files(events, self.size / _UNSTREAMED_GROWTH):
            raise InputError(
                f"{name} has {in_gigabytes(size)} in a format that can only be read whole, which is too much for "
                f"{in_gigabytes(self.size)} of memory. Give it as Parquet, CSV or JSON Lines."
            )

    def part_rows(self, log: LogSize) -> int:
        """The most that a part should have. It takes a quarter of the room, as a sample grows beside it."""
        fitting = (self.size - self.costs.base) / 4 / self.part_row_bytes(log)
        return int(min(max(fitting, self.costs.min_events / 5), self.costs.max_part_rows))

    def part_row_bytes(self, log: LogSize) -> float:
        return self.costs.part_row + 2 * self.costs.text_copies * log.cell_bytes / max(log.rows, 1)

    def require(self, needed: float, what: str) -> None:
        if needed > self.size:
            enough, allowed = math.ceil(needed / 1e8) * 1e8, self.size // 1e8 * 1e8  # They never print alike.
            limit = "--memory allows" if self.is_given else "this machine can spare"
            remedy = "Give it more" if self.is_given else "Use a larger one, or to try all the same give more --memory"
            raise InputError(
                f"{what} needs at least {in_gigabytes(enough)}, and {limit} {in_gigabytes(allowed)}. {remedy}."
            )

    def _fixed(self, log: LogSize) -> float:
        costs = self.costs
        return costs.base + costs.examples + costs.item * log.items + 2 * costs.text_copies * log.listed_bytes

    def _by_users(self, log: LogSize) -> float:
        costs = self.costs
        each = costs.event if self.stored_events is None else costs.stored_event
        events = log.rows + (self.stored_events or 0)
        return each * events + costs.user * log.users + costs.text_copies * log.cell_bytes
