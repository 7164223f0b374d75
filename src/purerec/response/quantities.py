"""How many units each user takes. An item's value counts its usual quantity, which may be that of wholesalers."""

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, net_events
from purerec.response.snapshot import Quantities

# In pairs of user and item. They draw an item toward one unit, and a user toward the others.
_ITEM_PRIOR, _USER_PRIOR = 0.5, 1.0
_SWEEPS = 10
_LARGE_QUANTITY = 0.9  # the quantile of an item's quantities that nobody is expected to exceed
_MIN_SHIFT = 0.25  # Where no user differs from a new one by this much, all are taken to be alike.


def fit_quantities(log: Dataset) -> Quantities | None:
    """The logarithm of a quantity is taken to be the item's term plus the user's. None where users do not differ."""
    if "quantity" not in log.events.columns:
        return None
    pairs = _purchases(log.with_guests()).group_by("user", "item").mean().sort("user", "item")
    user, item, units = (column.to_numpy() for column in pairs)
    if not units.any():
        return None
    of_user, of_item = np.bincount(user, minlength=len(log.users)), np.bincount(item)
    shift = np.zeros(len(of_user))
    for _ in range(_SWEEPS):
        item_terms = np.bincount(item, units - shift[user]) / (of_item + _ITEM_PRIOR)
        shift = np.bincount(user, units - item_terms[item], len(shift)) / (of_user + _USER_PRIOR)
    # A new visitor is like the middle buyer, of whom each counts once, however much they buy.
    shift = np.where(of_user > 0, shift - np.median(shift[of_user > 0]), 0)
    if np.abs(shift).max() < _MIN_SHIFT:
        return None
    # Guests count in an item's value only if no user bought it, so the same lines say who its usual buyer is.
    lines, usual = _purchases(log.events), pl.col("units").median()
    lines = pl.concat((lines, _purchases(log.with_guests()).join(lines.select("item").unique(), "item", "anti")))
    # Looked up before the grouping, inside which Polars would copy all the users' terms for each item.
    lines = lines.with_columns(buyer=shift[lines["user"].to_numpy()])
    by_item = lines.group_by("item").agg(
        buyer=pl.col("buyer").median(),
        low=-usual.clip(0),
        high=(pl.col("units").quantile(_LARGE_QUANTITY, "lower") - usual).clip(0),
    )
    items = np.zeros((len(log.items), 3), np.float32)
    items[by_item["item"].to_numpy()] = by_item.drop("item").to_numpy()
    return Quantities(shift[: len(log.users)].astype(np.float32), items)


def _purchases(events: pl.DataFrame) -> pl.DataFrame:
    bought = net_events(events).filter(pl.col("kind") == Kind.PURCHASE, pl.col("quantity") > 0)
    return bought.select("user", "item", units=pl.col("quantity").cast(pl.Float64).log())
