"""A model ranks products. This module keeps their variants, and picks the one to show each user."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, net_events
from purerec.response import Histories, ItemLists
from purerec.runtime.arrays import Flags, Floats, Ints, Ints32
from purerec.runtime.jit import kernel

_VIEW_WEIGHT = 0.01  # A product's page opens on any size, so a view says little beside a purchase.
_MISMATCH = 1e-4  # This penalty ranks Large before X-Large for someone who buys Large.
_MIN_VALUE_RATIO = 1.1  # Variants that are all nearer their product's value than this count as worth the same.


@dataclass(frozen=True, eq=False)
class Variants:
    """
    rows: the items table, with a row for each variant and for any product that has one of its own.
    item: (rows,) the model's item that each belongs to.
    sales: (rows,) how many users or guests chose each.
    chosen: the rows that each user has chosen, the latest last.
    """

    rows: pl.DataFrame
    item: Ints32
    sales: Ints32
    chosen: ItemLists

    @classmethod
    def of(cls, dataset: Dataset, item: Ints32) -> "Variants":
        """A user has chosen a variant if they bought and kept it, or responded to it in a log with no purchases."""
        events = net_events(dataset.with_guests())
        weakest = Kind.PURCHASE if (events["kind"] == Kind.PURCHASE).any() else Kind.CLICK
        events = events.filter(
            pl.lit(pl.Series(dataset.item_table.has_siblings)).gather("item"), pl.col("kind") >= weakest
        )
        latest = pl.col("time").max() if "time" in events.columns else pl.len()
        pairs = events.group_by("user", "item").agg(latest=latest).sort("user", "latest", "item")
        sales = np.bincount(pairs["item"].to_numpy(), minlength=len(item)).astype(np.int32)
        own = pairs.filter(pl.col("user") < len(dataset.users))
        chosen = ItemLists.from_pairs(own["user"].to_numpy(), own["item"].to_numpy(), len(dataset.users))
        return cls(dataset.items, item, sales, chosen)


class VariantValues(NamedTuple):
    """For products whose variants differ in worth, as a sachet and a sack do."""

    differ: Flags  # (items,)
    ratios: Floats  # (rows,) a variant's value over its product's

    @classmethod
    def of(cls, variants: Variants, items: pl.DataFrame, by_margin: bool) -> "VariantValues | None":
        """`items` has the products' prices and costs. Where a margin is unknown or is none, the prices decide."""
        own, usual = variants.rows.select("price", "cost"), items.select("price", "cost")[variants.item]
        ratios = np.ones(len(own))
        for amount in (pl.col("price"), *[pl.col("price") - pl.col("cost")] * by_margin):
            ours, theirs = (table.select(amount).to_series().to_numpy() for table in (own, usual))
            np.divide(ours, theirs, out=ratios, where=(own["price"].to_numpy() > 0) & ~np.isnan(ours) & (theirs > 0))
        is_far = (ratios > _MIN_VALUE_RATIO) | (ratios < 1 / _MIN_VALUE_RATIO)
        return cls(np.bincount(variants.item, is_far, len(items)) > 0, ratios) if is_far.any() else None


class VariantIndex(NamedTuple):
    """What `pick_variants` reads of a catalogue."""

    of_item: ItemLists  # each item's rows, the best-selling first
    options: ItemLists  # the option codes of each row
    option_count: int
    chosen: ItemLists  # as in `Variants`


class VariantRules(NamedTuple):
    """(rows,) each. A product's own row is `showable` in place of its `allowed` variants where orders name products."""

    allowed: Flags
    showable: Flags
    preferred: Flags  # named by a pin, a boost or an exposure rule


class Offers(NamedTuple):
    """A caller's candidates for each user, by rising item. A `variant` of -1 is the whole product."""

    offsets: Ints
    item: Ints32
    probability: Floats
    variant: Ints32


@kernel
def pick_variants(
    index: VariantIndex, rules: VariantRules, users: Ints, fresh: Histories, offers: Offers, user: Ints, items: Ints32
) -> Ints:
    """
    The row to show for each pair of `user` (a place in `users`, in runs) and item.

    Of those that may be shown, it is the one that the caller scored highest, that a rule prefers, that the user chose
    last, that shares most options with what they chose of other products, or that sells best: in that order.
    `fresh` holds the rows of the users' events since the fit.
    """
    picked, weights = np.empty(len(items), np.int64), np.zeros(index.option_count)
    rows, strengths = np.empty(0, np.int32), np.empty(0)
    for pair in range(len(items)):
        place, item = user[pair], items[pair]
        if pair == 0 or place != user[pair - 1]:
            for row in rows:
                weights[_options(index, row)] = 0.0
            rows, strengths = _choices(index, users[place], fresh, place)
            for at, row in enumerate(rows):
                for option in _options(index, row):
                    weights[option] += strengths[at]
        members = index.of_item.items[index.of_item.offsets[item] : index.of_item.offsets[item + 1]]
        picked[pair], best = members[0], (-1.0, False, 0.0, 0.0)
        for row in members:
            offered = _offered(rules, offers, place, item, row)
            if offered < 0:
                continue
            own, alike = 0.0, 0.0
            for at in range(len(rows)):
                if rows[at] == row:
                    own = max(own, strengths[at] if strengths[at] >= 1 else 0.0)
            for option in _options(index, row):
                alike += weights[option] if weights[option] > 0 else -_MISMATCH * (len(rows) > 0)
            if (offered, rules.preferred[row], own, alike) > best:
                picked[pair], best = row, (offered, rules.preferred[row], own, alike)
    return picked


@kernel
def _options(index: VariantIndex, row: int | np.integer) -> Ints32:
    return index.options.items[index.options.offsets[row] : index.options.offsets[row + 1]]


@kernel
def _choices(index: VariantIndex, user: int, fresh: Histories, place: int) -> tuple[Ints32, Floats]:
    """Return the rows that a user chose and their weights, from 1 for the first purchase to 2 for the latest."""
    start, stop = (index.chosen.offsets[user], index.chosen.offsets[user + 1]) if user >= 0 else (0, 0)
    first, last = fresh.offsets[place], fresh.offsets[place + 1]
    rows = np.concatenate((index.chosen.items[start:stop], fresh.item[first:last]))
    strengths = 1 + np.arange(len(rows)) / max(len(rows), 1)
    for at in range(first, last):
        if fresh.kind[at] < Kind.CART:
            strengths[stop - start + at - first] *= _VIEW_WEIGHT
    return rows, strengths


@kernel
def _offered(rules: VariantRules, offers: Offers, place: int, item: int, row: int) -> float:
    """The caller's probability for a row, 0 if they gave none, or -1 if it may not be shown."""
    if len(offers.item) == 0:
        return 0.0 if rules.showable[row] else -1.0
    start, stop = offers.offsets[place], offers.offsets[place + 1]
    best, at = -1.0, start + np.searchsorted(offers.item[start:stop], item)
    while at < stop and offers.item[at] == item:
        if rules.showable[row] if offers.variant[at] < 0 else offers.variant[at] == row and rules.allowed[row]:
            best = max(best, 0.0 if np.isnan(offers.probability[at]) else offers.probability[at])
        at += 1
    return best
