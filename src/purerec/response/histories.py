"""A log as arrays by user: what each did before some moment, and in the horizon after it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Kind
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32

_MAX_PAIRS_PER_USER = 500


class Histories(NamedTuple):
    """Every user's responses, oldest first. User u's are rows `offsets[u]:offsets[u + 1]`."""

    offsets: Ints
    item: Ints32
    time: Floats32  # in horizons since the snapshot, so never positive
    kind: np.ndarray  # uint8, a `Kind`

    @property
    def user(self) -> Ints32:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    def of_users(self, users: np.ndarray) -> "Histories":
        """The histories of these users, where -1 has none."""
        offsets, rows = rows_of(self.offsets, users)
        return Histories(offsets, self.item[rows], self.time[rows], self.kind[rows])

    def followed_by(self, others: "Histories | None") -> "Histories":
        if others is None:
            return self
        offsets = np.append(self.offsets, others.offsets[1:] + self.offsets[-1])
        return Histories(offsets, *map(np.concatenate, zip(self[1:], others[1:], strict=True)))


class ItemLists(NamedTuple):
    """Some items for each user of a batch: user u's are `items[offsets[u]:offsets[u + 1]]`."""

    offsets: Ints
    items: Ints32

    @classmethod
    def empty(cls, users: int) -> "ItemLists":
        return cls(np.zeros(users + 1, np.int64), np.empty(0, np.int32))

    @classmethod
    def from_pairs(cls, user: np.ndarray, item: np.ndarray, users: int) -> "ItemLists":
        if users == 1:
            return cls(np.array([0, len(item)]), item.astype(np.int32))
        order = user.argsort(kind="stable")
        return cls(user[order].searchsorted(np.arange(users + 1)), item[order].astype(np.int32))

    @classmethod
    def for_all(cls, items: Ints32, users: int) -> "ItemLists":
        """The same items for each user."""
        return cls(np.arange(users + 1) * len(items), np.tile(items, users) if len(items) and users != 1 else items)

    def joined(self, other: "ItemLists") -> "ItemLists":
        """Each user's items from both."""
        if not len(self.items) or not len(other.items):
            return self if len(self.items) else other
        items = np.concatenate((self.items, other.items))
        if len(self.offsets) == 2:
            return ItemLists(self.offsets + other.offsets, items)
        return ItemLists.from_pairs(np.concatenate((self.user, other.user)), items, len(self.offsets) - 1)

    def of_users(self, users: np.ndarray) -> "ItemLists":
        """The lists of these users, where -1 has none."""
        offsets, rows = rows_of(self.offsets, users)
        return ItemLists(offsets, self.items[rows])

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def user(self) -> Ints:
        return np.arange(len(self.offsets) - 1).repeat(self.lengths)

    def where(self, kept: Flags) -> "ItemLists":
        (rows,) = kept.nonzero()
        return ItemLists(rows.searchsorted(self.offsets), self.items[rows])

    def among(self, other: "ItemLists") -> Flags:
        """Whether each item is in the same user's list in `other` too."""
        return np.isin(self.user << 32 | self.items, other.user << 32 | other.items)


@dataclass(frozen=True)
class Outcomes:
    """What each pair of user and item did in one horizon, sorted by user, then item."""

    user: Ints
    item: Ints
    clicks: Ints  # at least 1 for any response
    unclicked: Ints
    purchased: np.ndarray

    @classmethod
    def of(cls, events: pl.DataFrame) -> "Outcomes":
        kind = pl.col("kind")
        pairs = events.group_by(pl.col("user", "item").cast(pl.Int64)).agg(
            clicks=pl.max_horizontal((kind == Kind.CLICK).sum(), (kind != Kind.IMPRESSION).any()).cast(pl.Int64),
            unclicked=(kind == Kind.IMPRESSION).sum().cast(pl.Int64),
            purchased=(kind == Kind.PURCHASE).any(),
        )
        return cls(*(column.to_numpy() for column in pairs.sort("user", "item")))

    def where(self, kept: np.ndarray) -> "Outcomes":
        return Outcomes(*(column[kept] for column in vars(self).values()))

    def lists(self, users: Ints, rng: np.random.Generator) -> ItemLists:
        starts, stops = np.searchsorted(self.user, users), np.searchsorted(self.user, users, "right")
        lists = [rng.permutation(self.item[a:b])[:_MAX_PAIRS_PER_USER] for a, b in zip(starts, stops, strict=True)]
        return ItemLists(np.cumsum([0, *map(len, lists)]), np.concatenate(lists).astype(np.int32))

    def rows(self, users: Ints, lists: ItemLists) -> Ints:
        """The row of each listed pair, or -1."""
        starts, stops = np.searchsorted(self.user, users), np.searchsorted(self.user, users, "right")
        rows = np.full(len(lists.items), -1)
        for place, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            span = slice(lists.offsets[place], lists.offsets[place + 1])
            if stop > start:
                found = start + np.searchsorted(self.item[start : stop - 1], lists.items[span])
                rows[span] = np.where(self.item[found] == lists.items[span], found, -1)
        return rows


def rows_of(offsets: Ints, lists: np.ndarray) -> tuple[Ints, Ints]:
    """Where list n is rows `offsets[n]:offsets[n + 1]`: the new offsets and the rows of these `lists`. -1 is empty."""
    starts = offsets[lists]
    sizes = (offsets[lists + 1] - starts) * (lists >= 0)
    kept = np.append(0, np.cumsum(sizes))
    # As a running sum of steps, since `np.repeat` holds Python's lock, and a service does this for millions of rows.
    steps, filled = np.ones(kept[-1], np.int64), sizes > 0
    steps[kept[:-1][filled]] = starts[filled] - np.append(0, (starts + sizes - 1)[filled][:-1])
    return kept, np.cumsum(steps, out=steps)
