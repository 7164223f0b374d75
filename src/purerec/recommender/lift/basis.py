"""What lift may depend on ("The model" in docs/lift.md).

Lift is p (1 − p) θ, for the chance p without display. θ is a sum of terms: a level, a broken line in each of four
quantities, and an effect of the category. Items that are new to the user have one set of terms, and their own another.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32

# The distance between knots. They lie on a fixed grid, so that logs of different periods can be added up.
SPACING = {"chance": 1.0, "price": 0.35, "familiarity": 1.5, "slot": 0.8}
_MAX_CATEGORIES = 60
_LEFT_OUT = 0.005  # of the evidence, at each end of a line. Beyond the last knot it is flat.
_CHANCE_RANGE = 1e-8, 0.95


class ItemTraits(NamedTuple):
    """(items,)"""

    log_price: Floats
    category: pl.Series

    @classmethod
    def of(cls, items: pl.DataFrame, values: Floats) -> "ItemTraits":
        """An item's value stands in for a price that the table lacks."""
        listed = items["price"].to_numpy()
        prices = np.where(listed > 0, listed, values)
        return cls(np.log(np.where(prices > 0, prices, prices[prices > 0].min(initial=1.0))), items["category"])


class PairTraits(NamedTuple):
    """(pairs,) Users and items, as they stood before a slate was drawn."""

    item: Ints | Ints32
    new: Flags
    response: Floats
    category_events: Floats | Floats32
    log_slot: Floats

    @property
    def room(self) -> Floats:
        """p (1 − p): the lift at θ = 1."""
        chance = np.clip(self.response, *_CHANCE_RANGE)
        return chance * (1 - chance)

    def places(self, traits: ItemTraits) -> dict[str, Floats]:
        """Where each pair lies on each line, in knots."""
        chance = np.clip(self.response, *_CHANCE_RANGE)
        quantities = {
            "chance": np.log(chance / (1 - chance)),
            "price": traits.log_price[self.item],
            "familiarity": np.log1p(self.category_events, dtype=np.float64),
            "slot": self.log_slot,
        }
        return {term: quantity / SPACING[term] for term, quantity in quantities.items()}

    def take(self, rows: slice | Flags | Ints) -> "PairTraits":
        return PairTraits._make(column[rows] for column in self)


@dataclass(frozen=True)
class Basis:
    """The coefficients of one kind of pair: the level, each line's knots, then the categories."""

    knots: dict[str, list[int]]
    categories: list[str]

    @classmethod
    def of(cls, pairs: PairTraits, traits: ItemTraits, weights: Floats) -> "Basis":
        """It spans the bulk of the `weights`."""
        knots, sample = {}, slice(None, None, len(weights) // 200_000 + 1)
        for term, places in pairs.take(sample).places(traits).items():
            ends = np.quantile(places, [_LEFT_OUT, 1 - _LEFT_OUT], weights=weights[sample], method="inverted_cdf")
            knots[term] = list(range(round(ends[0]), round(ends[1]) + 1))
        by_item = pl.DataFrame({"name": traits.category, "weight": np.bincount(pairs.item, weights, len(traits[0]))})
        totals = by_item.drop_nulls().group_by("name").sum().filter(pl.col("weight") > 0)
        return cls(knots, sorted(totals.sort("weight", "name").tail(_MAX_CATEGORIES)["name"]))

    @classmethod
    def union(cls, bases: Iterable["Basis"]) -> "Basis":
        bases = list(bases)
        knots = {term: sorted({knot for basis in bases for knot in basis.knots[term]}) for term in SPACING}
        return cls(knots, sorted({name for basis in bases for name in basis.categories}))

    @cached_property
    def names(self) -> list[tuple[str, int | str]]:
        lines = [(term, knot) for term in SPACING for knot in self.knots[term]]
        return [("level", 0), *lines, *(("category", name) for name in self.categories)]

    @cached_property
    def columns(self) -> dict[str, Ints]:
        terms = np.array([term for term, _ in self.names])
        return {term: np.flatnonzero(terms == term) for term in ("level", *SPACING, "category")}

    def within(self, larger: "Basis") -> Ints:
        """Where this basis's coefficients, of both kinds, lie among those of the other."""
        place = {name: column for column, name in enumerate(larger.names)}
        columns = np.array([place[name] for name in self.names])
        return np.append(columns, columns + len(larger.names))

    def category_codes(self, traits: ItemTraits) -> Ints:
        """(items,) −1 for a category without a term."""
        codes = range(len(self.categories))
        coded = traits.category.replace_strict(self.categories, codes, default=-1, return_dtype=pl.Int64)
        return coded.fill_null(-1).to_numpy()

    def design(self, pairs: PairTraits, traits: ItemTraits) -> sparse.csr_array:
        """(pairs, 2 × names) θ is this times the coefficients: those of the user's own items, then of new ones."""
        count, codes = len(pairs.item), self.category_codes(traits)[pairs.item]
        columns = [np.zeros(count, np.int64), len(self.names) - len(self.categories) + codes]
        values = [np.ones(count), codes >= 0]
        for term, places in pairs.places(traits).items():
            position = np.interp(places, self.knots[term], self.columns[term])
            below = np.floor(position).astype(np.int64)
            columns += [below, np.ceil(position).astype(np.int64)]
            values += [1 - (position - below), position - below]
        indices = np.column_stack(columns) + len(self.names) * pairs.new[:, None]
        layout = np.column_stack(values).ravel(), indices.ravel(), np.arange(count + 1) * len(columns)
        return sparse.csr_array(layout, shape=(count, 2 * len(self.names)))
