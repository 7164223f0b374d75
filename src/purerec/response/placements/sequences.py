"""Finding a log's visits and orders: from its `session` and `order` columns, or else from its times."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Kind, net_events
from purerec.data.windows import SESSION_TIMEOUT
from purerec.response.sorting import sort_order
from purerec.response.timeline import Timeline
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32

_PAUSE = SESSION_TIMEOUT // timedelta(microseconds=1)
_MAX_EVENTS = 20_000_000  # the latest; older ones would add time and memory, and little else
_MOMENTS = 4000
_MIN_CRAWL, _CRAWL_FACTOR = 100, 20  # in events, and in times the 90th percentile of visits
_PRIME, _MODULUS = 1_327_217_909, 2**31 - 1  # of a hash that no library's version can change


class Sequences(NamedTuple):
    """Groups of one user's events. Group s is the log's rows `rows[offsets[s]:offsets[s + 1]]`, oldest first."""

    offsets: Ints
    rows: Ints32
    ordered: bool  # whether the order within a group means anything

    @classmethod
    def of(cls, rows: np.ndarray, keys: np.ndarray, ordered: bool) -> "Sequences":
        """`rows` with equal `keys` are together already."""
        return cls(np.append(np.flatnonzero(_changes(keys)), len(rows)), rows.astype(np.int32), ordered)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def first_rows(self) -> Ints32:
        return self.rows[self.offsets[:-1]]

    def where(self, kept: Flags) -> "Sequences":
        """Only the entries of `rows` that are `kept`. Groups left empty go."""
        keys = np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), self.sizes)
        return Sequences.of(self.rows[kept], keys[kept], self.ordered)


@dataclass(frozen=True)
class Activity:
    """A log's responses by user, oldest first. Events of one moment are shuffled, so that ids imply no order.

    Each guest is a user here, with a number beyond the rows of the users table. Bots are left out.
    """

    user: Ints32
    item: Ints32
    kind: np.ndarray
    clock: Floats32  # as in `Histories.time`
    progress: Floats32  # the share of the log that came earlier; without times, a random number for each order
    time: Ints | None  # microseconds
    visit: Ints32
    order: Ints32  # the visit, for events with no order of their own

    @classmethod
    def of(cls, timeline: Timeline, seed: int) -> "Activity":
        events = net_events(timeline.dataset.with_guests())
        timed = "time" in events.columns and events["time"].min() != events["time"].max()
        wanted = (events["kind"] != Kind.IMPRESSION) & ~events["user"].is_in(timeline.bots.tolist())
        if (share := _MAX_EVENTS / max(int(wanted.sum()), 1)) < 1:
            latest = events["time"].quantile(1 - share, "lower") if timed else None
            wanted &= events["time"] >= latest if timed else events["user"] % 1000 < 1000 * share
        rng = np.random.default_rng(seed)
        codes = {name: pl.col(name).fill_null(-1) for name in ("session", "order") if name in events.columns}
        events = (
            events.lazy()
            .filter(wanted)
            .select(
                "user",
                "item",
                "kind",
                clock=pl.col("clock") if timeline.horizon else pl.lit(0.0, pl.Float32),
                moment=pl.col("time").dt.epoch("us") if timed else pl.lit(0, pl.Int64),
                **codes,
            )
            .collect()
        )
        if not timed:
            groups = events.select(pl.struct("user", *list(codes)[:1]).rank("dense")).to_series().to_numpy()
            events = events.with_columns(moment=rng.permutation(len(groups) + 1)[groups] * 2 * _PAUSE)
        shuffled = (pl.col("item").cast(pl.Int64) * _PRIME + pl.col("user").cast(pl.Int64) * 40_503) % _MODULUS
        shuffled = (shuffled * shuffled % _MODULUS).cast(pl.Int32)
        events = events.sort("user", "moment", shuffled, "kind", *codes)
        user, item, kind, clock, moment = (column.to_numpy(writable=True) for column in events[:, :5])
        returns = (np.diff(moment, prepend=0) > _PAUSE) & (user < len(timeline.dataset.users))  # A guest comes once.
        visit = np.cumsum(_changes(user) | returns, dtype=np.int32)
        visit = _coded(events, "session", visit)
        order = _coded(events, "order", visit)
        if (crawled := _in_crawl(visit)).any():
            columns = user, item, kind, clock, moment, visit, order
            user, item, kind, clock, moment, visit, order = (column[~crawled] for column in columns)
        return cls(user, item, kind, clock, _progress(moment, visit, rng), moment if timed else None, visit, order)

    def paced_by(self, sequences: Sequences) -> "Activity":
        """With `progress` as a share of these sequences' events, which may cover only a part of the log's time."""
        rows = sequences.rows[np.repeat(sequences.sizes > 1, sequences.sizes)]
        if not len(rows):
            return self
        shares = np.linspace(0, 0.9999, 201)
        marks = np.quantile(self.progress[rows[:: len(rows) // (100 * _MOMENTS) + 1]], shares)
        return replace(self, progress=np.interp(self.progress, marks, shares).astype(np.float32))

    def visits(self) -> Sequences:
        """Each visit's steps. Carting or buying the item just seen is no step, and nor are the lines of an order."""
        rows = sort_order(self.visit)
        visit, kind = self.visit[rows], self.kind[rows]
        same_visit = ~_changes(visit)
        idle = same_visit & ~_changes(self.item[rows]) & (kind > np.roll(kind, 1))
        if (kind == Kind.CLICK).any():
            idle |= kind == Kind.PURCHASE
        return Sequences.of(rows[~idle], visit[~idle], ordered=True)

    def orders(self) -> Sequences:
        """Each order's distinct items. A log with no purchases may still have carts."""
        rows = np.flatnonzero(self.kind == (Kind.PURCHASE if (self.kind == Kind.PURCHASE).any() else Kind.CART))
        return self._distinct(rows, self.order)

    def occasions(self) -> Sequences:
        """Each visit's distinct items, whatever was done with them."""
        return self._distinct(np.arange(len(self.user)), self.visit)

    def histories(self) -> Sequences:
        """Each user's distinct items."""
        return self._distinct(np.arange(len(self.user)), self.user)

    def timed_share(self, visits: Sequences) -> float:
        """The share of steps within visits whose time differs from that of the step before."""
        if self.time is None:
            return 0.0
        moved = _changes(self.time[visits.rows])
        moved[visits.offsets[:-1]] = False
        return float(moved.sum() / max(len(visits.rows) - len(visits.sizes), 1))

    def earlier_rows(self, rows: np.ndarray) -> tuple[Ints, Ints]:
        """The start and stop of what each row's user did before that row's visit."""
        first = np.full(self.visit.max(initial=0) + 1, len(self.user), np.int32)
        np.minimum.at(first, self.visit, np.arange(len(self.user), dtype=np.int32))
        return np.searchsorted(self.user, self.user[rows]), first[self.visit[rows]].astype(np.int64)

    def _distinct(self, rows: np.ndarray, keys: Ints32) -> Sequences:
        pairs = pl.Series(keys[rows].astype(np.int64) << 32 | self.item[rows])
        rows = rows[pairs.is_first_distinct().to_numpy()]
        rows = rows[sort_order(keys[rows])]
        return Sequences.of(rows, keys[rows], ordered=False)


def _in_crawl(visit: Ints32) -> Flags:
    """Flag the events of visits that dwarf all others. A few would supply most of the cases to learn from."""
    sizes = np.bincount(visit)
    if sizes.max(initial=0) <= _MIN_CRAWL:
        return np.zeros(len(visit), np.bool_)
    return (sizes > max(_MIN_CRAWL, _CRAWL_FACTOR * np.quantile(sizes[sizes > 0], 0.9)))[visit]


def _changes(values: np.ndarray) -> Flags:
    """Whether each value differs from the one before. The first does."""
    changed = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def _progress(moment: Ints, visit: Ints32, rng: np.random.Generator) -> Floats32:
    """Each moment's rank, from 0 to 1. Visits of one moment, such as a date with no time, are ranked at random."""
    sample = np.sort(moment[:: len(moment) // (100 * _MOMENTS) + 1])
    marks = sample[:: len(sample) // _MOMENTS + 1]
    low, high = (np.searchsorted(marks, moment, side).astype(np.float32) for side in ("left", "right"))
    return (low + (high - low) * rng.random(visit.max(initial=0) + 1, np.float32)[visit]) / np.float32(len(marks) + 1)


def _coded(events: pl.DataFrame, column: str, fallback: Ints32) -> Ints32:
    """The column's codes, and numbers beyond them from `fallback` where it has none."""
    if column not in events.columns:
        return fallback
    codes = events[column].to_numpy()
    return np.where(codes >= 0, codes, fallback + codes.max(initial=0) + 1).astype(np.int32)
