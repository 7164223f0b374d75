"""The variance of a within-slate experiment, from a backtest on past periods that needs no model."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from purerec import defaults
from purerec.data import ItemTable
from purerec.evaluation.experiments.within_slate import (
    Draws,
    ProductNumbers,
    Spending,
    ages,
    cost_of,
    residual_spending,
)
from purerec.recommender.lift import Neighbourhoods, Substitutes

_ITEMS_PER_USER = 2 * defaults.K
_MAX_USERS = 20_000
# This weighs a user's own spending on an item against what an average customer of their size would spend on it.
_OWN_WEIGHT = 0.1


@dataclass(frozen=True)
class WithinSlateBacktest:
    """`events` have their product's number as `item`. `description` says what the `substitutes` are."""

    events: pl.DataFrame
    products: int
    substitutes: Substitutes
    description: str | None
    cost: float

    @classmethod
    def of(cls, events: pl.DataFrame, table: ItemTable, end: datetime) -> "WithinSlateBacktest | None":
        """None for a shop with too few products to fill two slates."""
        products = ProductNumbers.of([table], events["item_id"])
        events = products.numbered(events.select("user_id", "item_id", "time", "amount")).drop("item_id")
        if len(sold := events["item"].unique().sort()) < _ITEMS_PER_USER:
            return None
        spending = _spending(
            events, events.select(pl.col("user_id").unique().sort()), end, timedelta(0), len(products.rows)
        )
        substitutes, description = products.substitutes(sold.to_numpy(), spending._replace(later=spending.earlier))
        return cls(events, len(products.rows), substitutes, description, cost_of(_likely_slates(spending), spending))

    def relative_variance(self, users: pl.DataFrame, start: datetime, length: timedelta) -> float:
        """The variance of the estimate for one of these users, over their squared mean amount."""
        spending = _spending(self.events, users, start, length, self.products)
        draws, count = _likely_slates(spending), len(spending.followed)
        residual = residual_spending(draws, spending, Neighbourhoods.of(self.substitutes, draws.user, draws.item))
        # Each item enters the estimate with an independent random sign, so the variances add up.
        return float(residual @ residual / count / max(spending.later.amount.sum() / count, 1e-12) ** 2)


def _spending(events: pl.DataFrame, users: pl.DataFrame, start: datetime, length: timedelta, products: int) -> Spending:
    users = users.sample(min(len(users), _MAX_USERS), seed=0).with_columns(opens=start + timedelta(microseconds=1))
    later = events.filter(pl.col("time").is_between(start, start + length, closed="right"))
    later = later.join(users.with_row_index("user"), on="user_id", maintain_order="left")
    return Spending.of(later, ages(events, users), np.ones(len(users)), products)


def _likely_slates(spending: Spending) -> Draws:
    """A simple stand-in for a model's best items: what each user spends most on, and what sells best."""
    user, item, (recent, lasting) = spending.earlier.row, spending.earlier.item, spending.earlier.amount.T
    users, sales = len(spending.followed), np.bincount(item, recent, len(spending.usual))
    if not sales.any():  # If all visitors are new there is no earlier spending, so the period itself says what sells.
        sales = np.bincount(spending.later.item, spending.later.amount.clip(0), len(spending.usual))
    totals, best = np.bincount(user, lasting, users), np.argsort(-sales, kind="stable")[:_ITEMS_PER_USER]
    user_scale = totals + totals.mean() / 10 + 1e-9
    pairs = pl.DataFrame(
        {
            "user": np.append(user, np.arange(users).repeat(len(best))),
            "item": np.append(item, np.tile(best, users)),
            "own": np.append(lasting, np.zeros(users * len(best))),
        }
    ).unique(["user", "item"], keep="first", maintain_order=True)
    user, item, own = (column.to_numpy() for column in pairs)
    expected_value = _OWN_WEIGHT * own + user_scale[user] * sales[item] / max(sales.sum(), 1e-12)
    order = np.lexsort((-expected_value, user))
    kept = order[np.arange(len(order)) - user[order].searchsorted(user[order]) < _ITEMS_PER_USER]
    response = expected_value[kept] / np.maximum(spending.usual[item[kept]], 1e-12)
    return Draws(
        user[kept], item[kept].astype(np.int64), np.full(len(kept), 0.5), np.zeros(len(kept), np.bool_), response
    )
