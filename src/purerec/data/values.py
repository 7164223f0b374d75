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
TAX_FACTORS = 1.015, 1.285  # the lowest and the highest by which a tax raises a price
_MIN_ITEMS_AT_RATE, _MIN_SHARE_AT_RATE = 3, 0.05  # Fewer items may share a ratio by chance.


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
    events = priced_events(dataset)
    netted = net_events(events)
    if objective == "margin":
        amounts["margin"] = pl.col("price") - pl.col("cost")
        items = items.with_columns(price=pl.col("price") / _tax_factors(netted, items))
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


def _tax_factors(events: pl.DataFrame, items: pl.DataFrame) -> pl.Series:
    """
    For each item, its listed price over that price without tax. A table's prices often include a tax that the orders
    and the costs do not. That shows as a few ratios of listed to last paid price, which most items share.
    """
    untaxed = pl.repeat(1.0, len(items), eager=True)
    if "revenue" not in events.columns:
        return untaxed
    sold = events.filter(pl.col("kind") == Kind.PURCHASE, pl.col("revenue") > 0)
    paid = pl.col("revenue").cast(pl.Float64) / (pl.col("quantity") if "quantity" in sold.columns else 1)
    latest = paid.get(pl.col("time").arg_max()) if "time" in sold.columns else paid.median()
    ratio, is_rate = pl.col("ratio"), pl.col("is_rate")
    ratios = (
        items.join(sold.group_by("item").agg(paid=latest), on="item", how="left", maintain_order="left")
        .with_columns(ratio=(pl.col("price") / pl.col("paid")).round(2))
        .with_columns(
            is_rate=ratio.is_between(1, TAX_FACTORS[1])
            & (pl.len().over(ratio) >= pl.max_horizontal(_MIN_ITEMS_AT_RATE, _MIN_SHARE_AT_RATE * ratio.count()))
        )
    )
    if (ratios.select((is_rate & (ratio >= TAX_FACTORS[0])).mean()).item() or 0) <= 0.5:
        return untaxed
    return ratios.select(_filled(pl.when(is_rate).then(ratio))).to_series()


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
