"""How a change of price moves demand. The heads learn from events at an item's usual price, and this corrects them."""

from dataclasses import replace

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, item_values, priced_events
from purerec.response.snapshot import Prices
from purerec.runtime.arrays import Floats

# Until the log shows otherwise, spending on an item holds: at half the price it sells twice as often.
_PRIOR_ELASTICITY, _PRIOR_SPREAD = 1.0, 0.3
_MAX_ELASTICITY = 3.0
_MIN_CHANGE = 0.1  # in the logarithm of a price
_MAX_CHANGE = np.log(4)
_PERIODS_IN_HORIZON, _MIN_SALES = 4, 3
_MAX_EVENTS = 5_000_000


def fit_prices(log: Dataset, timed: bool) -> tuple[Prices, Floats]:
    """Also each item's usual price, where its listed one is a change from that, and otherwise NaN."""
    listed, sales = log.items["price"].to_numpy(), _sales(log)
    weight, price = 2 ** pl.col("clock").clip(-20), pl.col("price")
    paid = sales.group_by("item").agg(
        median=price.median(), last=price.sort_by("clock", "price").last(), mean=(weight * price).sum() / weight.sum()
    )
    median, last, mean = np.full((3, len(listed)), np.nan)
    median[paid["item"]], last[paid["item"]], mean[paid["item"]] = paid.drop("item").to_numpy().T
    with np.errstate(divide="ignore", invalid="ignore"):
        now = np.log(np.where(listed > 0, listed, np.nan))
    change = now - mean
    if (comparable := ~np.isnan(change)).any():
        # The table may differ from the tills by a tax. Where it holds list prices that few pay, only a cut is news.
        mark_up = np.median((now - last)[comparable])
        is_paid = np.mean(np.minimum(abs(now - last - mark_up), abs(now - median - mark_up))[comparable] < 0.02) > 0.8
        change = change - mark_up if is_paid else np.minimum(change, 0)
    change = np.round(np.where(abs(change) > _MIN_CHANGE, change, np.nan), 3)
    elasticity = _elasticity(sales) if timed else _PRIOR_ELASTICITY
    current = np.exp(np.where(np.isnan(now), median, now))
    quantity = None
    if "quantity" in log.events.columns:
        quantity = item_values(replace(log, items=log.items.with_columns(price=1.0)), "revenue")
    return Prices(current, demand(np.nan_to_num(change), elasticity), elasticity, quantity), listed / np.exp(change)


def demand(log_change: Floats, elasticity: float) -> Floats:
    return np.exp(-elasticity * np.clip(log_change, -_MAX_CHANGE, _MAX_CHANGE))


def _sales(log: Dataset) -> pl.DataFrame:
    """The latest purchases' `item`, `clock` and the logarithm of their unit `price`."""
    events = priced_events(log)
    if "revenue" not in events.columns:
        return pl.DataFrame(schema={"item": pl.Int32, "clock": pl.Float64, "price": pl.Float64})
    unit = pl.col("revenue").cast(pl.Float64) / (pl.col("quantity") if "quantity" in events.columns else 1)
    sold = events.lazy().filter(pl.col("kind") == Kind.PURCHASE, pl.col("revenue") > 0)
    sales = sold.select("item", pl.col("clock").cast(pl.Float64), price=unit.log()).collect()
    if len(sales) <= _MAX_EVENTS:
        return sales
    return sales.filter(pl.col("clock") >= pl.col("clock").quantile(1 - _MAX_EVENTS / len(sales)))


def _elasticity(sales: pl.DataFrame) -> float:
    """The slope of log sales on log price, from one period to another of the same item, shrunk toward the prior."""
    cells = (
        sales.group_by("item", period=(pl.col("clock") * _PERIODS_IN_HORIZON).ceil())
        .agg(pl.col("price").median(), sales=pl.len())
        .with_columns(share=(pl.col("sales") / pl.col("sales").sum().over("period")).log())
        .filter(pl.col("sales").median().over("item") >= _MIN_SALES)
        .with_columns(pl.col("price") - pl.col("price").median().over("item"))
        .with_columns(pl.col("price") * pl.col("price").abs().is_between(_MIN_CHANGE, _MAX_CHANGE))
        .filter((pl.col("price") != 0).any().over("item"))
        .sort("item", "period")
        .with_columns(pl.col("price", "share") - pl.col("price", "share").mean().over("item"))
    )
    price, share = cells["price"].to_numpy(), cells["share"].to_numpy()
    items = cells["item"].n_unique()
    if items < 2:
        return _PRIOR_ELASTICITY
    slope = -np.sum(price * share) / np.sum(price**2)
    # An item's periods share their errors.
    errors = np.bincount(cells["item"].to_numpy(), price * (share + slope * price))
    variance = np.sum(errors**2) / np.sum(price**2) ** 2 * items / (items - 1) + 1 / len(price)
    trust = _PRIOR_SPREAD**2 / (_PRIOR_SPREAD**2 + variance)
    return round(float(np.clip(trust * slope + (1 - trust) * _PRIOR_ELASTICITY, 0, _MAX_ELASTICITY)), 2)
