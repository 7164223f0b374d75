"""Each user's first slate, or the one that a holdout user would have had. Later ones may depend on the arm."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from purerec.data import SlateLog
from purerec.runtime.arrays import Floats

_SLATES_AT_ONCE = 5_000  # Unpacking the candidates of this many at a time bounds the memory.


class FirstSlates(NamedTuple):
    """
    pairs: `user_id` and `item_id` of the slates' items.
    on_slate, on_candidates: (users,) what the model expected each to bring, on those items and on all that any arm
        might have shown. Neither depends on whether the user was held out.
    """

    pairs: pl.DataFrame
    on_slate: Floats
    on_candidates: Floats


def first_page_candidates(log: SlateLog, rows: pl.DataFrame) -> pl.DataFrame | None:
    """List the candidates of each unit's first slate that logs any, or of its whole page. `rows` are in time order.

    Returns `user_id` (the unit), `item_id`, `block`, `chance`, `drawn` and `response`.
    """
    if "candidates" not in log or "slate_id" not in log:
        return None
    rows = replace(log, rows=rows).without_listings().rows.drop_nulls("candidates")
    page = pl.coalesce("page_id", "slate_id") if "page_id" in log else pl.col("slate_id")
    if (rows := rows.filter(page == page.first().over("unit_id")).unique("slate_id", maintain_order=True)).is_empty():
        return None
    slates = rows.select("slate_id", user_id="unit_id", block="block" if "block" in log else pl.lit(None, pl.String))
    return pl.concat(
        part.join(slates, on="slate_id", maintain_order="left").select(
            "user_id", "item_id", "block", "response", chance="pooled_propensity", drawn=pl.col("slot") > 0
        )
        for part in _unpacked(log, rows)
    )


def _unpacked(log: SlateLog, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return (replace(log, rows=part).candidates() for part in rows.iter_slices(_SLATES_AT_ONCE))


def first_slates(log: SlateLog, users: pl.DataFrame, events: pl.DataFrame) -> FirstSlates | None:
    """`users` has each one's first row of the log. None unless all their slates have their candidates logged."""
    if "candidates" not in log or "slate_id" not in log:
        return None
    rows = log.rows.drop_nulls("candidates").join(users, on="slate_id", how="semi").unique("slate_id")
    if len(rows) < len(users):
        return None
    prices = events.group_by("item_id").agg(price=pl.col("amount").median().clip(0))
    expected_value, drawn = pl.col("response") * pl.col("price").fill_null(prices["price"].median()), pl.col("slot") > 0
    slates = pl.concat(
        part.join(prices, on="item_id", how="left", maintain_order="left")
        .group_by("slate_id")
        .agg(
            pl.col("item_id").filter(drawn),
            on_slate=expected_value.filter(drawn).sum(),
            on_candidates=expected_value.dot("pooled_propensity"),
        )
        for part in _unpacked(log, rows)
    )
    found = users.select("user_id", "slate_id").join(slates, on="slate_id", how="left", maintain_order="left")
    pairs = found.select("user_id", "item_id").explode("item_id", empty_as_null=True).drop_nulls()
    return FirstSlates(pairs, *(found[name].fill_null(0.0).to_numpy() for name in ("on_slate", "on_candidates")))
