"""Deciding whether an items table is the whole catalogue, and if so hiding the items that it lacks."""

from dataclasses import replace

import numpy as np
import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.items.hidden import Hidden
from purerec.data.items.table import Export
from purerec.runtime.arrays import Flags

_STOCK_ROLES = {"in_stock", "out_of_stock", "stock"}
_STATUS_ROLES = {"status", "archived"}
_RECENT_SHARE = 0.1  # of the events
_MIN_RECENT_EVENTS = 1000
# The share of recent business that a table must list to be the catalogue, if it says neither stock nor status.
_MIN_COVERED, _MIN_COVERED_BY_BARE_TABLE = 0.5, 0.9


def with_export(dataset: Dataset, time: int) -> Dataset:
    """
    The dataset of an items table that was written at `time`. If that is the catalogue, what it lacks is hidden.

    A table that says what is in stock or live is the catalogue. Any other is if it lists enough of what sold lately.
    """
    items, listed = dataset.items, dataset.origins["item"].listed
    headers = [(role.partition(" ")[0], header) for role, header in dataset.readings["items"].roles.items()]
    roles = {role for role, _ in headers}
    has_stock = any(role in _STOCK_ROLES and _is_maintained(items, role, header) for role, header in headers)
    has_stock |= bool(items["hidden"].eq(Hidden.OUT_OF_STOCK.value).any())
    needed = _MIN_COVERED if {"name", "price"} & roles else _MIN_COVERED_BY_BARE_TABLE
    is_catalogue = has_stock or bool(_STATUS_ROLES & roles) or _recently_covered(dataset, listed.to_numpy()) >= needed
    if is_catalogue:  # A fee keeps its own reason, so that an allow list can still name it.
        items = items.with_columns(hidden=pl.coalesce("hidden", pl.when(~listed).then(pl.lit(Hidden.UNLISTED.value))))
    return replace(dataset, items=items, export=Export(time, is_catalogue, has_stock))


def _is_maintained(items: pl.DataFrame, role: str, header: str) -> bool:
    """Whether a stock column is in use. One of blanks or zeros throughout must not undo a live sell-out."""
    cells = items.get_column(header, default=pl.Series(["1"])).drop_nulls()
    return not (cells.str.contains(r"^0*([.,]0*)?$").all() if role == "stock" else cells.is_empty())


def _recently_covered(dataset: Dataset, listed: Flags) -> float:
    """The listed share of the latest events, or of their items if that is higher. Old products are often unlisted."""
    if listed.all():
        return 1.0
    events = dataset.with_guests()
    recent = events["item"]
    if "time" in events.columns:
        count = max(round(_RECENT_SHARE * len(events)), _MIN_RECENT_EVENTS)
        recent = recent.filter(events["time"] >= events["time"].top_k(count).min())
    counts = np.bincount(recent.to_numpy(), minlength=len(listed))
    return max(float(counts[listed].sum() / counts.sum()), float(listed[counts > 0].mean()))
