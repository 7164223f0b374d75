"""What the towers learn from: batches of a log's pairs, with sampled negatives if it has none, and side features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Dataset, net_events
from purerec.response.histories import Outcomes
from purerec.response.labels import label_codes
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints32

# Each run of this many rows shares its negatives, so a negative's tower is computed once for all of them.
_SHARING_ROWS, _NEGATIVES = 64, 16
_SMALL_BATCH, _LARGE_BATCH, _LARGE_LOG = 256, 2048, 100_000
_NOISE_POWER = 0.75
_UNSEEN_COUNT = 0.2
_VALIDATION_SHARE, _MAX_VALIDATION_PAIRS = 0.05, 50_000
_MAX_LABELS = 4096
_MAX_ATTRIBUTES = 3
_PRICE_BANDS = 16
_MIN_ROWS_PER_LABEL = 5


class PairBatch(NamedTuple):
    """Rows that only fill the batch have no clicks and no unclicked impressions."""

    user: Ints32  # (rows,)
    item: Ints32
    clicks: Floats32
    unclicked: Floats32
    negatives: Ints32 | None  # (runs, negatives)


class Priors(NamedTuple):
    """The logit that counting alone gives a pair is `user + item`. The towers learn the rest."""

    user: Floats32
    item: Floats32
    # A pair is drawn as a negative exp(user + noise) times an epoch, on average.
    noise: Floats32  # (items,)


@dataclass(frozen=True)
class Pairs:
    rows: PairBatch  # all of them, without negatives
    held_out: Flags
    priors: Priors
    noise_cumulative: Floats | None  # (items,) for drawing negatives; None on an impression log

    @classmethod
    def of(cls, log: Dataset, per_impression: bool, rng: np.random.Generator) -> "Pairs":
        pairs = Outcomes.of(net_events(log.events))
        clicks = pairs.clicks if per_impression else np.ones(len(pairs.user))
        ids = pairs.user.astype(np.int32), pairs.item.astype(np.int32)
        rows = PairBatch(*ids, clicks.astype(np.float32), pairs.unclicked.astype(np.float32), None)
        held_out = rng.random(len(clicks)) < min(_VALIDATION_SHARE, _MAX_VALIDATION_PAIRS / (len(clicks) or 1))
        if per_impression:
            odds = (rows.clicks.sum() + 0.5) / (rows.unclicked.sum() + 0.5)
            zeros = np.zeros(len(log.items), np.float32)
            return cls(rows, held_out, Priors(np.full(len(log.users), np.log(odds), np.float32), zeros, zeros), None)
        counts = np.bincount(rows.item[~held_out], minlength=len(log.items)) + _UNSEEN_COUNT
        noise = counts**_NOISE_POWER / np.sum(counts**_NOISE_POWER)
        per_user = np.bincount(rows.user, minlength=len(log.users)).clip(1)
        logarithms = (np.log(part, dtype=np.float32) for part in (per_user, counts / counts.sum(), _NEGATIVES * noise))
        return cls(rows, held_out, Priors(*logarithms), np.cumsum(noise))

    @property
    def batch_size(self) -> int:
        """One of two, since each size is compiled anew."""
        return _LARGE_BATCH if len(self.held_out) > _LARGE_LOG else _SMALL_BATCH

    def batches(self, among: Flags, rng: np.random.Generator) -> Iterator[PairBatch]:
        """Those pairs once each, shuffled."""
        order, size = rng.permutation(np.flatnonzero(among)), self.batch_size
        user, item, clicks, unclicked, _ = self.rows
        for start in range(0, len(order), size):
            rows = np.resize(order[start : start + size], size)
            real = np.arange(size) < len(order) - start
            yield PairBatch(
                user[rows], item[rows], clicks[rows] * real, unclicked[rows] * real, self._negatives(size, rng)
            )

    def _negatives(self, size: int, rng: np.random.Generator) -> Ints32 | None:
        if self.noise_cumulative is None:
            return None
        uniforms = rng.random((size // _SHARING_ROWS, _NEGATIVES))
        return np.searchsorted(self.noise_cumulative[:-1], uniforms).astype(np.int32)


def user_sides(users: pl.DataFrame) -> Ints32:
    """(users, features), as rows of one embedding table."""
    return _stacked([users["group"]], len(users))


def item_sides(items: pl.DataFrame) -> Ints32:
    """(items, features): category, price band, and the table's first other columns whose labels many items share."""
    price = items["price"]
    band = (price.rank("min") * _PRICE_BANDS // (price.count() + 1)).cast(pl.String)
    others = items.drop("item_id", "category", "name").select(pl.col(pl.String))
    shared = [column for column in others if 1 < column.n_unique() <= len(items) / _MIN_ROWS_PER_LABEL]
    return _stacked([items["category"], band, *shared[:_MAX_ATTRIBUTES]], len(items))


def _stacked(columns: Sequence[pl.Series], rows: int) -> Ints32:
    """Each feature has its own run of rows, of which the first is for a missing or rare label."""
    codes = [label_codes(column, _MAX_LABELS) + 1 for column in columns if column.n_unique() > 1]
    table = np.array(codes or [np.zeros(rows, np.int32)], np.int32).T
    sizes = table.max(axis=0, initial=0) + 1
    return np.ascontiguousarray(table + (np.cumsum(sizes) - sizes), np.int32)
