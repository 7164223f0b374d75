"""Changing a fitted model without a refit: its items, its trends, and who is in it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from purerec import response
from purerec.data import ItemChanges
from purerec.data.logs import erased_among
from purerec.data.values import TAX_FACTORS
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.fitted import FittedModel
from purerec.recommender.placements import PLACEMENTS
from purerec.recommender.settings import fingerprint_of
from purerec.runtime.arrays import Floats, Ints

AnyModel = TypeVar("AnyModel", bound=FittedModel)


def with_items(model: AnyModel, changes: ItemChanges) -> AnyModel:
    """The model with new items, and with other prices, categories or columns: `{"p7": {"price": 4.5}}`.

    A new product starts as one that only the items table listed at the fit. A new variant has all that its product has.
    """
    return with_catalogue(model, model.catalogue.with_changes(changes))


def with_catalogue(model: AnyModel, catalogue: Catalogue) -> AnyModel:
    """Return the model with a changed version of its own catalogue."""
    if catalogue is model.catalogue:
        return model
    items, old_items = catalogue.items, model.catalogue.items
    change = int(catalogue.table.rows.hash_rows().sum())
    if items.drop("hidden").equals(old_items.drop("hidden")):
        return _changed(model, model.snapshot, change, catalogue=catalogue)
    old_rows = model.catalogue.item_index.rows(items["item_id"])
    names = None if items["name"].equals(old_items["name"]) else response.name_terms(items["name"])
    snapshot = response.with_items(
        model.snapshot, old_items, items, old_rows, _values(model, items, old_rows), names, model.sampled_share
    )
    placements = model.placement_models.with_items(items, old_rows, snapshot, names)
    gaussians = model.gaussians.with_items(old_rows, snapshot)
    arrays = {
        name: {key: np.concatenate([array, np.zeros_like(array[:1])])[old_rows] for key, array in own.items()}
        for name, own in model.placement_arrays.items()
    }
    parts = {"catalogue": catalogue, "gaussians": gaussians, "placement_models": placements, "placement_arrays": arrays}
    return _changed(model, snapshot, change, **parts)


def without_users(model: AnyModel, digests: Collection[str]) -> AnyModel:
    """The model without the id, history and vector of each user whose `user_digest` is listed."""
    if model.recent_orders and (orders := model.recent_orders.without_users(digests)) is not model.recent_orders:
        model = _changed(model, model.snapshot, len(orders.lines), recent_orders=orders)
    if not (erased := erased_among(model.users["user_id"], digests)):
        return model
    kept = ~model.users["user_id"].is_in(erased)
    snapshot = response.without_users(model.snapshot, kept.to_numpy())
    catalogue = model.catalogue.with_users(kept.to_numpy())
    return _changed(model, snapshot, (~kept).arg_true().to_list(), catalogue=catalogue)


def with_trends(model: AnyModel, events: pl.DataFrame) -> AnyModel:
    """The model with its items' recent popularity moved by later events: `item_id`, `kind`, `time` in microseconds.

    Where a column `is_first` marks each user's first event of a kind with an item, only those count as buyers.
    """
    rows, times = model.catalogue.item_rows(events["item_id"]), model.clock(events["time"].to_numpy())
    kinds, fitted_kinds = events["kind"].to_numpy(), np.flatnonzero(np.bincount(model.snapshot.histories.kind))
    # Views would swamp the counts of a model that knows only purchases.
    later = (rows >= 0) & ((times > 0) | (model.end is None)) & (np.isin(kinds, fitted_kinds) | (not len(fitted_kinds)))
    if not later.any():
        return model
    # As in the fit, a buyer counts once, and in a log with purchases nothing else does.
    sold = later & (kinds == (fitted_kinds[-1] if len(fitted_kinds) else kinds.max()))
    sold &= events["is_first"].to_numpy() if "is_first" in events.columns else True
    buyers = np.bincount(rows[sold], minlength=len(model.catalogue.items))
    arrays = {
        name: PLACEMENTS[name](model).with_buyers(buyers) for name in model.placement_arrays if name in PLACEMENTS
    }
    rows, times, kinds = rows[later], times[later], kinds[later]
    snapshot = response.with_trends(model.snapshot, rows, times, kinds, model.sampled_share)
    return _changed(model, snapshot, [len(rows), int(rows.sum()), float(times.max())], placement_arrays=arrays)


def _changed(model: AnyModel, snapshot: response.Snapshot, change: object, **parts: Any) -> AnyModel:
    responder = replace(model.responder, snapshot=snapshot)
    return replace(model, responder=responder, fingerprint=fingerprint_of(model.fingerprint, change), **parts)


def _values(model: FittedModel, items: pl.DataFrame, old_rows: Ints) -> Floats:
    """Revalue the items. Each keeps its typical quantity, and its margin rate if it has no cost."""
    if model.objective == "engagement":
        return np.ones(len(items))
    quantity = model.snapshot.prices.quantity if model.snapshot.prices else None
    old = model.catalogue.items.select(
        "price", "cost", value=model.snapshot.item_value, quantity=1.0 if quantity is None else pl.lit(quantity)
    )
    old = old[pl.Series(old_rows).replace(-1, None)].rename(lambda name: f"old_{name}")
    price, cost, old_price, old_cost = map(pl.col, ("price", "cost", "old_price", "old_cost"))
    value, units = pl.col("old_value"), pl.col("old_quantity").fill_null(1)
    unchanged = price.eq_missing(old_price) & cost.eq_missing(old_cost)
    scaled = pl.when(old_price > 0).then(value * price / old_price)
    if model.objective == "revenue":
        priced = pl.coalesce(scaled, units * price)
    else:
        # The fit took off any tax that the listed prices include, and an item's value still says how much that was.
        factor = (old_price / (value / units + old_cost)).fill_nan(None)
        factor = pl.when(factor.is_between(*TAX_FACTORS)).then(factor).when(factor.is_not_null()).then(1.0)
        factor = pl.coalesce(factor, factor.median(), 1.0)
        price, old_price = price / factor, old_price / factor
        usual_rate = pl.when(price > 0).then(1 - cost / price).median().fill_null(1)
        old_margin = old_price - old_cost
        units = pl.when(old_margin != 0).then(value / old_margin).otherwise(units)
        priced = pl.coalesce(units * (price - cost), scaled, units * price * usual_rate)
    known = pl.coalesce(pl.when(unchanged).then(value), priced, value)
    in_category = pl.when(pl.col("category").is_not_null()).then(known.median().over("category"))
    table = items.select("category", "price", "cost").hstack(old)
    return table.select(pl.coalesce(known, in_category, known.median())).to_series().to_numpy(writable=True)
