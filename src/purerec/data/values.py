"""What one purchase of each item is worth."""

from dataclasses import replace

import numpy as np
import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.events.kinds import Kind
from purerec.data.events.returns import net_events
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError

OBJECTIVES = ("engagement", "revenue", "margin")
_MIN_PURCHASES_FOR_MEDIAN = 3  # With fewer purchases, one outlier can decide the median.
_QUANTITY_CAP_QUANTILE = 0.95


def has_prices(dataset: Dataset) -> bool:
    return _has(dataset, "price", "revenue")


def has_costs(dataset: Dataset) -> bool:
    return _has(dataset, "cost", "cost")


def item_values(dataset: Dataset, objective: str) -> Floats:
    """
    (items,) The typical revenue or margin of one purchase, quantity included, or 1 for engagement. See docs/method.md.

    An unknown revenue is the median of the item's category, or of all items. An unknown margin is the revenue times
    the median rate of margin there. If the events were cut short before their first price, all items are worth 1.
    """
    if objective == "engagement":
        return np.ones(len(dataset.items))
    revenue = _filled(pl.col("revenue"))
    rate = _filled(pl.when(pl.col("revenue") > 0).then(pl.col("margin") / pl.col("revenue"))).fill_null(1.0)
    value = revenue if objective == "revenue" else pl.col("margin").fill_null(revenue * rate)
    return _known_values(dataset, objective).select(value.fill_null(1.0)).to_series().to_numpy(writable=True)


def priced_events(dataset: Dataset) -> pl.DataFrame:
    """The users' events, and the guests' for the items that no user bought. Guests may pay other prices."""
    if dataset.guests.is_empty():
        return dataset.events
    bought = dataset.events["item"].filter(dataset.events["kind"] == Kind.PURCHASE).unique()
    return replace(dataset, guests=dataset.guests.filter(~pl.col("item").is_in(bought.implode()))).with_guests()


def _has(dataset: Dataset, item_column: str, event_column: str) -> bool:
    logged = (events[event_column] for events in (dataset.events, dataset.guests) if event_column in events.columns)
    return any((column > 0).any() for column in (dataset.items[item_column], *logged))


def _filled(value: pl.Expr) -> pl.Expr:
    in_category = pl.when(pl.col("category").is_not_null()).then(value.median().over("category"))
    return pl.coalesce(value, in_category, value.median())


def _require_columns(dataset: Dataset, objective: str) -> None:
    if objective not in OBJECTIVES:
        raise InputError(f"The objective must be one of {', '.join(OBJECTIVES)}, not {objective!r}.")
    needs = {"price": "revenue", "cost": "cost"} if objective == "margin" else {"price": "revenue"}
    for role, column in needs.items():
        none_yet = column in dataset.events.columns and dataset.events[column].is_null().all()
        if not _has(dataset, role, column) and not none_yet:
            raise InputError(
                f"The {objective} objective needs {role}s, and neither the events nor the items table has any. Name "
                f"their column with --column {role}=NAME (per unit) or --column line_{role}=NAME (per row), "
                "or choose another objective."
            )


def _known_values(dataset: Dataset, objective: str) -> pl.DataFrame:
    """Each item's `category`, `revenue` and, for that objective, `margin`. Null where nothing says."""
    _require_columns(dataset, objective)
    items = dataset.items.select("category", "price", "cost", item=pl.int_range(pl.len(), dtype=pl.Int32))
    amounts = {"revenue": pl.col("price")}
    if objective == "margin":
        amounts["margin"] = pl.col("price") - pl.col("cost")
    events = priced_events(dataset)
    netted = net_events(events)
    for name, unit_amount in amounts.items():
        listed = items.select(unit_amount).to_series()
        bought = netted["kind"] == Kind.PURCHASE
        if "quantity" not in netted.columns:  # Then purchases add nothing to a listed amount.
            bought &= listed.is_null().gather(netted["item"])
        purchases = _with_capped_quantities(_unit_amounts(netted.filter(bought), items))
        known = _typical(purchases, unit_amount * pl.col("quantity"), items).fill_null(listed)
        if known.has_nulls():  # Views and returned orders still tell the price of one unit.
            others = events.filter(known.is_null().gather(events["item"]))
            known = known.fill_null(_typical(_unit_amounts(others, items), unit_amount, items))
        items = items.with_columns(known.alias(name))
    return items


def _with_capped_quantities(purchases: pl.LazyFrame) -> pl.LazyFrame:
    quantity = pl.col("quantity")
    usual = pl.min_horizontal(quantity, quantity.quantile(_QUANTITY_CAP_QUANTILE, "lower"))
    few = pl.len().over("item") < _MIN_PURCHASES_FOR_MEDIAN
    return purchases.with_columns(quantity=pl.when(few).then(usual).otherwise(quantity))


def _unit_amounts(events: pl.DataFrame, items: pl.DataFrame) -> pl.LazyFrame:
    """Each event's `item`, `quantity`, and unit `price` and `cost`: the table's current ones, or else its own."""
    quantity = pl.col("quantity").cast(pl.Float64) if "quantity" in events.columns else pl.lit(1.0)
    units = {}
    for name, column in (("price", "revenue"), ("cost", "cost")):
        own = pl.col(column) / quantity if column in events.columns else pl.lit(None, pl.Float64)
        units[name] = pl.lit(items[name]).gather(pl.col("item")).fill_null(own)
    return events.lazy().select("item", quantity=quantity, **units)


def _typical(rows: pl.LazyFrame, amount: pl.Expr, items: pl.DataFrame) -> pl.Series:
    """Each item's median amount, leaving out free rows unless all are free.

    Between two middle rows it is capped at twice the smaller, so that it is never half of an outlier.
    """
    priced = rows.select("item", amount=amount, paid=pl.col("price") > 0).drop_nulls("amount")
    bound = 2 * pl.col("smaller")
    typical = (
        priced.group_by("item", "paid")
        .agg(median=pl.col("amount").median(), smaller=pl.col("amount").abs().quantile(0.5, "lower"))
        .sort("paid")
        .unique("item", keep="last")
        .select("item", typical=pl.col("median").clip(-bound, bound))
    )
    return items.lazy().join(typical, on="item", how="left", maintain_order="left").collect()["typical"]
