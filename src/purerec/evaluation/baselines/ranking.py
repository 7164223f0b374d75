"""The training log as the baselines read it, and the slates that they are asked for."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from purerec.data import Kind
from purerec.metrics import ShownItems, entries, slot_discounts
from purerec.recommender import FittedModel
from purerec.response import Bar
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints

# Without times a model predicts a further seventh of its log, which is an eighth of the whole.
RANDOM_SHARE = 1 / 8
_VIEW_WEIGHT = 0.2  # against a purchase's 1, where only purchases count


class ItemScores(NamedTuple):
    """Some scored items for each query."""

    user: np.ndarray
    item: np.ndarray
    score: np.ndarray

    @classmethod
    def none(cls) -> "ItemScores":
        return cls(*np.zeros((3, 0), np.int64))


@dataclass(frozen=True)
class Interactions:
    """Responses. Its matrices have a last, empty row, which user -1 picks."""

    user: np.ndarray
    item: np.ndarray
    time: Floats32  # in horizons, never positive
    purchase: Flags
    shape: tuple[int, int]
    funnel: bool  # only purchases count as hits
    bar: Bar

    @classmethod
    def of(cls, model: FittedModel) -> "Interactions":
        past = model.snapshot.histories
        shape = len(past.offsets), len(model.catalogue.items)
        return cls(past.user, past.item, past.time, past.kind == Kind.PURCHASE, shape, model.funnel, model.bar)

    def where(self, kept: Flags, later_by: float = 0.0) -> "Interactions":
        time = self.time[kept] + np.float32(later_by)
        return replace(self, user=self.user[kept], item=self.item[kept], time=time, purchase=self.purchase[kept])

    def of_users(self, rows: Ints) -> "Interactions":
        return self.where(np.isin(self.user, rows))

    def counts(self, half_life: float) -> csr_array:
        """Each pair's events, of which one counts half for each `half_life` horizons of its age."""
        weights = np.exp2(self.time / np.float32(half_life))
        if self.funnel:
            weights[~self.purchase] *= _VIEW_WEIGHT
        return csr_array((weights, (self.user, self.item)), self.shape)

    def pairs(self, only_purchases: bool = False) -> csr_array:
        log = self.where(self.purchase) if only_purchases else self
        return csr_array((np.ones(len(log.user), np.bool_), (log.user, log.item)), self.shape)

    def barred(self) -> csr_array:
        """The pairs that the repeats setting keeps off slates."""
        if self.bar == Bar.NOTHING:
            return csr_array(self.shape, dtype=np.bool_)
        return self.pairs(only_purchases=self.bar == Bar.PURCHASED)


@dataclass(frozen=True)
class Queries:
    """Who needs a slate, and what may be on it."""

    rows: Ints  # (users,) in the log, or -1
    barred: csr_array  # (users, items)
    eligible: Flags
    k: int

    def slates(self, own: ItemScores, fallback: Floats) -> ShownItems:
        """Each user's best items of positive score, topped up with the items of highest `fallback` (items,)."""
        order = np.flatnonzero(self.eligible)
        order = order[np.argsort(-fallback[order], kind="stable")]
        depths = np.minimum(self.k + np.diff(self.barred.indptr), len(order))
        places = np.arange(depths.sum()) - np.repeat(depths.cumsum() - depths, depths)
        top_up = ItemScores(np.repeat(np.arange(len(depths)), depths), order[places], -1.0 - places)
        own = ItemScores(*(column[own.score > 0] for column in own))
        user, item, score = (np.concatenate(pair) for pair in zip(own, top_up, strict=True))
        chosen = (
            pl.LazyFrame({"user": user, "item": item, "score": score, "tie": fallback[item]})
            .filter(self.eligible[item] & ~entries(self.barred, user, item))
            # Cheaper than sorting whole histories. An item can be listed twice.
            .filter(pl.col("score") >= pl.col("score").top_k(2 * self.k).min().over("user"))
            .sort("user", "score", "tie", "item", descending=[False, True, True, False])
            .unique(["user", "item"], keep="first", maintain_order=True)
            .with_columns(slot=pl.int_range(pl.len()).over("user"))
            .filter(pl.col("slot") < self.k)
            .collect()
        )
        user, item, slot = (chosen[name].to_numpy() for name in ("user", "item", "slot"))
        return ShownItems(user, item, np.ones(len(user)), slot_discounts(self.k)[slot])
