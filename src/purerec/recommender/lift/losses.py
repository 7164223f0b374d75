"""What a shown item takes from other items and from later weeks ("Net lift" in docs/method.md).

Of the sales that a showing adds to an item, some share comes from each of a few sources. The shares are measured by
counting responses, which is far less noisy than adding up money. A displaced sale is taken to be worth as much as the
usual one of its source, and the money then corrects that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from purerec.recommender.lift.basis import sparse_rows
from purerec.recommender.lift.shrinkage import Gaussian, Likelihood, average_over_subsets, shared_columns
from purerec.recommender.lift.traits import ItemTraits, PairTraits
from purerec.runtime.arrays import Flags, Floats, Ints, Ints32

# Where a sale may come from. Two sources are wide: they hold narrower ones, and items of any price.
SOURCES = LIKE, PRICE, CATEGORY, SHOP, LATER = "like items", "price band", "category", "shop", "later"
NESTED_SOURCES = {CATEGORY: [LIKE], SHOP: [LIKE, PRICE, CATEGORY]}
_INCLUSION_PRIOR = 0.25  # the prior chance that a term is not 0
# If a term matters, these are its mean and its standard deviation.
_SHARE_MEAN, _SHARE_SPREAD = 0.5, 0.5
_PRICE_MEAN, _PRICE_SPREAD = 0.7, 0.3
_WORTH_SPREAD, _CATEGORY_SPREAD, _KIND_SPREAD, _NARROWER_SPREAD = 0.15, 0.5, 0.3, 0.3


@dataclass(frozen=True)
class LossBasis:
    """The coefficients of one kind of pair, for the `sources` that the log can see."""

    sources: list[str]
    categories: list[str]

    @cached_property
    def names(self) -> list[tuple[str, str, str]]:
        """A source, a term and any category.

        Besides a wide source's `share`, `worth` says how much more than usual the displaced sales were worth, and
        `price` how far that follows the value of the shown item.
        """
        shares = [(source, "share", "") for source in self.sources]
        wide = [
            (source, term, "") for source in self.sources if source in NESTED_SOURCES for term in ("worth", "price")
        ]
        return [*shares, *wide, *((CATEGORY, "category", name) for name in self.categories)]

    @cached_property
    def is_share(self) -> Flags:
        """(2 × names,)"""
        return np.tile([term in ("share", "category") for _, term, _ in self.names], 2)

    def priors(self) -> list[Gaussian]:
        """
        Return the priors of each source's share, each wide source's worth, and the offsets by category and by kind.
        """
        sources, terms, _ = np.array(self.names).T
        is_share, of_value = terms == "share", _WORTH_SPREAD * (terms == "worth") + _PRICE_SPREAD * (terms == "price")
        parts = []
        for number, own in enumerate(np.eye(len(terms))[is_share]):
            # How a wide source's loss falls on the narrower ones is only roughly known, so their shares may vary too.
            narrower = is_share * np.isin(sources, NESTED_SOURCES.get(self.sources[number], []))
            parts.append((_SHARE_MEAN * own, _SHARE_SPREAD * own + _NARROWER_SPREAD * narrower))
        for own in (sources == source for source in self.sources if source in NESTED_SOURCES):
            parts.append((_PRICE_MEAN * (terms == "price") * own, of_value * own))
        parts += [(0 * of_value, _CATEGORY_SPREAD * (terms == "category"))] if self.categories else []
        shared = [Gaussian(np.tile(mean, 2), np.kron(np.ones((2, 2)), np.diag(spread**2))) for mean, spread in parts]
        return [*shared, Gaussian(np.zeros(2 * len(terms)), np.diag(np.tile(_KIND_SPREAD**2 * is_share, 2)))]

    def terms(self, items: Ints | Ints32, new: Flags, traits: ItemTraits) -> tuple[Ints, Floats]:
        """(pairs, terms) The coefficients that bear on each pair, and the amounts that they multiply."""
        value, usual = traits.value[items], traits.category_value[items]
        typical = dict.fromkeys(SOURCES, value) | {CATEGORY: usual, SHOP: np.full(len(items), traits.shop_value)}
        fixed, place = len(self.names) - len(self.categories), traits.places_among(self.categories)[items]
        amounts = [
            (value - typical[source]) * (typical[source] != 0) if term == "price" else typical[source]
            for source, term, _ in self.names[:fixed]
        ]
        columns = np.column_stack([np.tile(np.arange(fixed), (len(items), 1)), fixed + place])
        return columns + len(self.names) * new[:, None], np.column_stack([*amounts, usual * (place >= 0)])

    def design(self, pairs: PairTraits, traits: ItemTraits) -> sparse.csr_array:
        """(pairs, 2 × names) The value lost for each added sale is this times the coefficients."""
        return sparse_rows(*self.terms(pairs.item, pairs.new, traits), 2 * len(self.names))

    def of_sources(self, sources: Sequence[str]) -> Floats:
        """(2 × names,) 1 for their coefficients."""
        return np.tile([float(source in sources) for source, *_ in self.names], 2)


class LossEvidence(NamedTuple):
    basis: LossBasis
    information: Floats
    score: Floats
    # Sums over the random pairs, by which the loss of an average showing is found.
    amounts: Floats  # (2 × names,) of lift × the design
    gains: Floats  # (own and new items,) of lift × value
    showings: Floats  # (own and new items,)

    @classmethod
    def total(cls, parts: Sequence["LossEvidence"]) -> "LossEvidence":
        sources = [source for source in SOURCES if any(source in part.basis.sources for part in parts)]
        basis = LossBasis(sources, sorted({name for part in parts for name in part.basis.categories}))
        named = [(part.basis.names, Likelihood(part.information, part.score)) for part in parts]
        amounts = np.zeros(2 * len(basis.names))
        for part in parts:
            source, target = shared_columns(part.basis.names, basis.names)
            amounts[target] += part.amounts[source]
        gains, showings = np.sum([(part.gains, part.showings) for part in parts], axis=0)
        return cls(basis, *Likelihood.total(named, basis.names), amounts, gains, showings)

    def without_values(self) -> "LossEvidence":
        """Clear the sums in money, for a change of objective. The shares stay valid."""
        return self._replace(amounts=0 * self.amounts, gains=0 * self.gains, showings=0 * self.showings)


@dataclass(frozen=True, eq=False)
class Losses:
    """The posterior of the coefficients."""

    basis: LossBasis
    coefficients: Floats
    covariance: Floats

    @classmethod
    def of(cls, evidence: LossEvidence) -> "Losses":
        likelihood, basis = Likelihood(evidence.information, evidence.score), evidence.basis
        return cls(basis, *average_over_subsets(likelihood, basis.priors(), _INCLUSION_PRIOR))

    def total(self, amounts: Floats) -> tuple[float, float]:
        """The loss on these `amounts` of each term, and its variance."""
        return float(amounts @ self.coefficients), max(float(amounts @ self.covariance @ amounts), 0.0)

    def per_sale(self, items: Ints | Ints32, new: Flags, traits: ItemTraits) -> Floats:
        """(pairs,) The value lost for each sale that is added."""
        columns, amounts = self.basis.terms(items, new, traits)
        return np.sum(self.coefficients[columns] * amounts, axis=1)

    def errors(self, items: Ints | Ints32, new: Flags, traits: ItemTraits) -> Floats:
        """(pairs,) The standard deviation of `per_sale`."""
        (columns, amounts), variance = self.basis.terms(items, new, traits), np.zeros(len(items))
        for column, amount in zip(columns.T, amounts.T, strict=True):
            variance += amount * np.sum(self.covariance[column[:, None], columns] * amounts, axis=1)
        return np.sqrt(np.maximum(variance, 0))
