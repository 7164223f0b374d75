"""The terms of an item's own lift ("The lift model" in docs/method.md).

It is a multiple of the assumed lift, plus p (1 − p) θ for the chance p without display. θ is a sum of terms: a level, a
piecewise-linear function of each of four quantities, and an effect of the category. Items that are new to the user
have one set of coefficients, and the user's own items another.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit, logit

from purerec.recommender.lift.prior import LiftPrior
from purerec.recommender.lift.shrinkage import Component
from purerec.recommender.lift.traits import ItemTraits, PairTraits
from purerec.runtime.arrays import Floats, Ints

# The distance between knots. They lie on a fixed grid, so that logs of different periods can be added up.
SPACING = {"chance": 1.0, "price": 0.35, "familiarity": 1.5, "slot": 0.8}
_MAX_CATEGORIES = 60
_TAIL_SHARE = 0.005  # The knots leave out this share of the evidence at each end. Beyond the last knot a term is flat.
# These are the prior standard deviations of the terms.
_SHARED_LEVEL, _OWN_LEVEL, _TERM, _RARITY, _ASSUMED = 0.6, 0.25, 0.06, 0.03, 0.7
_LENGTH_SCALES = {"chance": 4.0, "price": 1.5, "familiarity": 4.0, "slot": 3.0}  # of each term's exponential kernel


def knot_positions(pairs: PairTraits, traits: ItemTraits) -> dict[str, Floats]:
    """Return each pair's position along each piecewise-linear term, in knots."""
    quantities = {
        "chance": logit(pairs.chance),
        "price": traits.log_price[pairs.item],
        "familiarity": np.log1p(pairs.category_events, dtype=np.float64),
        "slot": pairs.log_slot,
    }
    return {term: quantity / SPACING[term] for term, quantity in quantities.items()}


@dataclass(frozen=True)
class Basis:
    """The coefficients of one kind of pair: the level, any prior's multiple, each line's knots, then the categories."""

    knots: dict[str, list[int]]
    categories: list[str]
    prior: LiftPrior | None

    @classmethod
    def of(cls, pairs: PairTraits, traits: ItemTraits, weights: Floats, prior: LiftPrior | None) -> "Basis":
        """Choose knots and categories that cover the bulk of the `weights`."""
        knots, sample = {}, slice(None, None, len(weights) // 200_000 + 1)
        for term, places in knot_positions(pairs.take(sample), traits).items():
            ends = np.quantile(places, [_TAIL_SHARE, 1 - _TAIL_SHARE], weights=weights[sample], method="inverted_cdf")
            knots[term] = list(range(round(ends[0]), round(ends[1]) + 1))
        by_item = pl.DataFrame({"name": traits.category, "weight": np.bincount(pairs.item, weights, len(traits.value))})
        totals = by_item.drop_nulls().group_by("name").sum().filter(pl.col("weight") > 0)
        return cls(knots, sorted(totals.sort("weight", "name").tail(_MAX_CATEGORIES)["name"]), prior)

    @classmethod
    def union(cls, bases: Iterable["Basis"]) -> "Basis":
        """Merge bases. The result has a prior only if all share one, since evidence says nothing of a term that it
        lacks.
        """
        bases = list(bases)
        knots = {term: sorted({knot for basis in bases for knot in basis.knots[term]}) for term in SPACING}
        priors = {basis.prior for basis in bases}
        categories = sorted({name for basis in bases for name in basis.categories})
        return cls(knots, categories, priors.pop() if len(priors) == 1 else None)

    @cached_property
    def names(self) -> list[tuple[str, int | str]]:
        lines = [(term, knot) for term in SPACING for knot in self.knots[term]]
        assumed = [("assumed", 0)] if self.prior else []
        return [("level", 0), *assumed, *lines, *(("category", name) for name in self.categories)]

    @cached_property
    def columns(self) -> dict[str, Ints]:
        terms = np.array([term for term, _ in self.names])
        return {term: np.flatnonzero(terms == term) for term in ("level", "assumed", *SPACING, "category")}

    @property
    def expected(self) -> Floats:
        """The coefficients before any evidence: the assumed lift, and nothing else."""
        return np.tile([float(term == "assumed") for term, _ in self.names], 2)

    def components(self) -> list[Component]:
        """How the coefficients may depart from `expected`."""
        columns = self.columns
        parts = [Component(columns["level"], np.ones((1, 1)), _SHARED_LEVEL, _OWN_LEVEL)]
        parts += [Component(columns["assumed"], np.ones((1, 1)), _ASSUMED, _ASSUMED)] if self.prior else []
        parts += [Component(columns["category"], np.eye(len(self.categories)), _TERM, _TERM)]
        for term, length_scale in _LENGTH_SCALES.items():
            places = np.array(self.knots[term]) * SPACING[term]
            kernel = np.exp(-np.abs(places[:, None] - places) / length_scale)
            parts.append(Component(columns[term], kernel, _TERM, _TERM))
            if term == "chance":  # Where display adds a fixed amount, θ grows without limit as the chance falls.
                growth = np.minimum(0.05 / expit(places), 300)
                parts.append(Component(columns[term], kernel * np.outer(growth, growth) ** 0.75, _RARITY, _RARITY))
                parts.append(Component(columns[term], np.outer(growth, growth), _RARITY, _RARITY))
        return parts

    def design(self, pairs: PairTraits, traits: ItemTraits) -> sparse.csr_array:
        """(pairs, 2 × names) The lift is `room` × this @ the coefficients: those of own items, then of new ones."""
        count, codes = len(pairs.item), traits.places_among(self.categories)[pairs.item]
        columns = [np.zeros(count, np.int64), len(self.names) - len(self.categories) + codes]
        values = [np.ones(count), codes >= 0]
        if self.prior:
            columns.append(self.columns["assumed"].repeat(count))
            values.append(self.prior.predict(pairs) / pairs.room)
        for term, places in knot_positions(pairs, traits).items():
            position = np.interp(places, self.knots[term], self.columns[term])
            below = np.floor(position).astype(np.int64)
            columns += [below, np.ceil(position).astype(np.int64)]
            values += [1 - (position - below), position - below]
        return sparse_rows(
            np.column_stack(columns) + len(self.names) * pairs.new[:, None],
            np.column_stack(values),
            2 * len(self.names),
        )


def sparse_rows(columns: Ints, values: Floats, width: int) -> sparse.csr_array:
    """Build a sparse matrix from (rows, entries) arrays of each row's columns and values."""
    rows, entries = columns.shape
    return sparse.csr_array((values.ravel(), columns.ravel(), np.arange(rows + 1) * entries), shape=(rows, width))


def scaled_rows(matrix: sparse.csr_array, factors: Floats) -> sparse.csr_array:
    """Scale each row. The result is a copy, since SciPy may sort a matrix's indices in place."""
    scaled = matrix.astype(np.float64)
    scaled.data *= np.repeat(factors, np.diff(matrix.indptr))
    return scaled
