"""The training log as the baselines read it, and the slates that they are asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from purerec.data import Kind
from purerec.metrics import ShownItems, entries, slot_discounts
from purerec.recommender import FittedModel, Plan
from purerec.response import Histories, ItemLists, RepeatFilter
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32

# Without times a model predicts a further seventh of its log, which is an eighth of the whole.
RANDOM_SHARE = 1 / 8
_VIEW_WEIGHT = 0.2  # against a purchase's 1, where only purchases count
_QUANTITY_DEPTH = 5  # slates' worth of items to rank, where a user's own quantities may change their order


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
    repeat_filter: RepeatFilter
    rejected: csr_array  # the pairs that were sent back or disliked
    guests: "Interactions | None" = None  # orders with no user, which can only say what is popular

    @classmethod
    def of(cls, model: FittedModel) -> "Interactions":
        def of(past: Histories, rejected: ItemLists) -> Interactions:
            shape = len(past.offsets), len(model.catalogue.items)
            return cls(
                user=past.user,
                item=past.item,
                time=past.time,
                purchase=past.kind == Kind.PURCHASE,
                shape=shape,
                funnel=model.funnel,
                repeat_filter=model.repeat_filter,
                rejected=pairs_matrix(rejected.user, rejected.items, shape),
            )

        snapshot = model.snapshot
        guests = snapshot.guests and of(snapshot.guests, ItemLists.empty(0))
        return replace(of(snapshot.histories, snapshot.rejected), guests=guests)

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
        return pairs_matrix(log.user, log.item, self.shape)

    def barred(self, rows: Ints) -> csr_array:
        """(rows, items) The pairs that no slate may hold: the rejected ones, and those of the repeats setting."""
        if self.repeat_filter == RepeatFilter.NOTHING:
            return self.rejected[rows]
        return (self.rejected + self.of_users(rows).pairs(only_purchases=self.repeat_filter == RepeatFilter.PURCHASED))[
            rows
        ]


def pairs_matrix(user: np.ndarray, item: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(user), np.bool_), (user, item)), shape)


@dataclass(frozen=True)
class SlateLimits:
    """What a plan asks of every slate, as far as a baseline can follow it."""

    k: int
    eligible: Flags
    family: Ints32 | None = None  # (items,) -1 for none
    max_per_family: int = 1
    # For pairs of user and item, the units that the user takes over the item's usual number. Hits are valued by it.
    quantity_factors: Callable[[np.ndarray, np.ndarray], Floats] | None = None

    @classmethod
    def of(cls, plan: Plan) -> "SlateLimits":
        snapshot, family, most = plan.model.snapshot, plan.model.catalogue.item_family, plan.rules.family_cap
        if copies := plan.scope.config.near_copies:
            family, most = copies.group, copies.most
        factors = snapshot.quantity_factors if snapshot.quantities else None
        return cls(plan.settings.k, plan.scope.eligible, family, most, factors)

    @property
    def depth(self) -> int:
        """How many items of a list that is the same for all users may reach a slate."""
        return self.k * (_QUANTITY_DEPTH if self.quantity_factors else 1)

    def relatives(self, lists: ItemLists) -> csr_array:
        """(lists, items) Each list's items, and the others of their families."""
        items = len(self.eligible)
        listed = pairs_matrix(lists.user, lists.items, (len(lists.offsets) - 1, items))
        if self.family is None:
            return listed
        members = np.flatnonzero(self.family >= 0)
        families = pairs_matrix(members, self.family[members], (items, self.family.max() + 1))
        return listed + listed @ families @ families.T

    def within_families(self, ranked: pl.DataFrame, *by: str) -> pl.DataFrame:
        """`ranked` without each `item` that has too many of its family before it."""
        if self.family is None:
            return ranked
        family = pl.lit(pl.Series(self.family)).gather(pl.col("item"))
        ranked = ranked.with_columns(family=family)
        earlier = pl.int_range(pl.len()).over(*by, "family")
        return ranked.filter((pl.col("family") < 0) | (earlier < self.max_per_family))


@dataclass(frozen=True)
class SlateQueries:
    """Who needs a slate, and what may be on it."""

    rows: Ints  # (queries,) each one's user in the log, or -1
    barred: csr_array  # (queries, items)
    limits: SlateLimits
    contexts: ItemLists | None = None  # oldest first

    def quantities(self, query: np.ndarray, item: np.ndarray) -> Floats:
        factors = self.limits.quantity_factors
        return factors(self.rows[query], item) if factors else np.ones(len(item))

    def slates(self, own: ItemScores, fallback: Floats, blend: float = 0.0, quantity_power: float = 0.0) -> ShownItems:
        """Each query's best items of positive score, topped up with the items of highest `fallback` (items,).

        With a `blend`, all items are ranked by their own score plus that much of the fallback. Both are
        multiplied by the user's `quantities` to the power `quantity_power`.
        """
        order = np.flatnonzero(self.limits.eligible)
        order = order[np.argsort(-fallback[order], kind="stable")]
        order = self.limits.within_families(pl.DataFrame({"item": order}))["item"].to_numpy()
        depth = self.limits.depth if quantity_power else self.limits.k
        depths = np.minimum(depth + np.diff(self.barred.indptr), len(order))
        places = np.arange(depths.sum()) - np.repeat(depths.cumsum() - depths, depths)
        user, item, score = (column[own.score > 0] for column in own)
        user, item = np.append(user, np.repeat(np.arange(len(depths)), depths)), np.append(item, order[places])
        factors = self.quantities(user, item) ** quantity_power if quantity_power else 1.0
        score = np.append(score, np.zeros(len(places))) + blend * fallback[item]
        return self.best(ItemScores(user, item, score * factors), fallback[item] * factors)

    def best(self, scored: ItemScores, ties: np.ndarray) -> ShownItems:
        """Each query's allowed items of highest score, and among equal ones those highest in `ties`."""
        k, (user, item, score) = self.limits.k, scored
        table = pl.DataFrame({"user": user, "item": item, "score": score, "tie": ties})
        table = table.filter(self.limits.eligible[item] & ~entries(self.barred, user, item))
        if self.limits.family is None:  # Cheaper than sorting whole histories. An item can be listed twice.
            table = table.filter(pl.col("score") >= pl.col("score").top_k(2 * k).min().over("user"))
        table = table.sort("user", "score", "tie", "item", descending=[False, True, True, False])
        table = self.limits.within_families(table.unique(["user", "item"], keep="first", maintain_order=True), "user")
        table = table.with_columns(slot=pl.int_range(pl.len()).over("user")).filter(pl.col("slot") < k)
        user, item, slot = (table[name].to_numpy() for name in ("user", "item", "slot"))
        return ShownItems(user, item, np.ones(len(user)), slot_discounts(k)[slot])
