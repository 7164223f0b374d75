"""Which users a fit learnt from, and what it keeps of the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data.io.files import ScratchFolder
from purerec.data.items.spellings import folded_ids
from purerec.data.logs.erasure import user_digest
from purerec.runtime.arrays import Flags
from purerec.runtime.memory import in_gigabytes


class UserSample(NamedTuple):
    """`share` of a log's users, which had so many `users` and `events` in all. `memory` is the budget, in bytes."""

    share: float
    users: int
    events: int
    memory: int

    def holds(self, user_ids: pl.Series) -> pl.Series:
        """For a column in which ids may recur."""
        distinct = user_ids.drop_nulls().unique()
        return user_ids.is_in(distinct.filter(in_sample(distinct, self.share)).implode())

    def __str__(self) -> str:
        share, reason = f"{100 * self.share:.3g}%", f"to keep within {in_gigabytes(self.memory)}"
        if not self.events:  # They are all in the service's store.
            return f"{share} of the users, {reason}"
        counted = f"Items are counted over all its {self.events:,} events"
        return f"{share} of the log's {self.users:,} users, {reason}. {counted}"


def in_sample(user_ids: pl.Series, share: float) -> Flags:
    """By a hash of the id alone. So each refit has the same users, and a smaller sample lies within a larger one."""
    words = np.fromiter((int(user_digest(name)[:13], 16) for name in folded_ids(user_ids).to_list()), np.int64)
    return words < share * 16**13


class UnsampledPart(NamedTuple):
    """`events` and `guests` are as in a `Dataset`, but in no order. `item` is a row of `item_ids`."""

    events: pl.DataFrame
    guests: pl.DataFrame
    item_ids: pl.Series


@dataclass(frozen=True)
class Unsampled:
    """The events of the users and guests outside a `sample`, on disk in `count` parts.

    sampled_guests: how many of the dataset's guests are in the sample. The rest are there for the sake of an item.
    """

    sample: UserSample
    folder: ScratchFolder
    count: int
    sampled_guests: int

    def __iter__(self) -> Iterator[UnsampledPart]:
        for number in range(self.count):
            paths = (self.folder.path / f"{name}-{number}" for name in UnsampledPart._fields)
            events, guests, items = (pl.read_ipc(path.read_bytes()) for path in paths)
            yield UnsampledPart(events, guests, items.to_series())


def write_part(part: UnsampledPart, folder: ScratchFolder, number: int) -> None:
    for name, frame in zip(part._fields, (part.events, part.guests, part.item_ids.to_frame()), strict=True):
        (folder.path / f"{name}-{number}").write_bytes(frame.write_ipc(None, compression="lz4").getvalue())
