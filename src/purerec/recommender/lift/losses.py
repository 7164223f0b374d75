"""What a shown item takes from other items and from later weeks ("Net lift" in docs/lift.md).

Each sale that a showing adds to an item costs some value elsewhere. That loss is a sum of terms. Each is a share, which
is to be measured, of an amount that is known: the item's own value, or that of the usual purchase which it displaces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from purerec.recommender.lift.basis import scaled_rows, sparse_rows
from purerec.recommender.lift.shrinkage import Likelihood, average_over_subsets, shared_columns
from purerec.recommender.lift.substitutes import Amounts, Neighbourhoods, Substitutes, foretold
from purerec.recommender.lift.traits import ItemTraits, PairTraits
from purerec.runtime.arrays import Flags, Floats, Ints, Ints32

# Where a sale may come from. Each of the first three holds those before it.
SOURCES = LIKE, CATEGORY, SHOP, LATER = "like items", "category", "shop", "later"
# Each term has this chance of mattering at all. If it does, its share has one of these standard deviations.
_CHANCE_OF_A_TERM = 0.25
_SHARE, _BY_CATEGORY, _BY_KIND = 0.6, 0.4, 0.3
# Later showings have an effect of their own, which is known only to within this share.
_DOUBT_OF_LATER_SHOWINGS = 0.5


@dataclass(frozen=True)
class LossBasis:
    """The coefficients of one kind of pair, for the `sources` that the log can see."""

    sources: list[str]
    categories: list[str]

    @cached_property
    def names(self) -> list[tuple[str, str, str]]:
        """A source, and the term. The term by price lets the displaced items be as dear as the shown one."""
        shares = [(source, "share", "") for source in self.sources]
        prices = [(source, "price", "") for source in self.sources if source in (CATEGORY, SHOP)]
        return [*shares, *prices, *((CATEGORY, "category", name) for name in self.categories)]

    def priors(self) -> Floats:
        """Covariances: of each term, of all the categories' own shares, and of what differs between the two kinds."""
        terms = np.array([term for _, term, _ in self.names])
        variances = [_SHARE**2 * row for row in np.eye(len(terms))[terms != "category"]]
        variances += [_BY_CATEGORY**2 * (terms == "category")] if self.categories else []
        by_kind = np.kron(np.eye(2), np.diag(_BY_KIND**2 * (terms == "share")))
        return np.array([*(np.kron(np.ones((2, 2)), np.diag(one)) for one in variances), by_kind])

    def terms(self, items: Ints | Ints32, new: Flags, traits: ItemTraits) -> tuple[Ints, Floats]:
        """(pairs, terms) The coefficients that bear on each pair, and the amounts that they multiply."""
        value, usual = traits.value[items], traits.category_value[items]
        typical = {LIKE: value, CATEGORY: usual, SHOP: np.full(len(items), traits.shop_value), LATER: value}
        fixed, place = len(self.names) - len(self.categories), traits.places_among(self.categories)[items]
        amounts = [
            typical[source] if term == "share" else (value - typical[source]) * (typical[source] != 0)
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
        """For another objective, under which the shares stand and the sums do not."""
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
        return cls(basis, *average_over_subsets(likelihood, basis.priors(), _CHANCE_OF_A_TERM))

    def total(self, amounts: Floats) -> tuple[float, float]:
        """The loss on these `amounts` of each term, and its variance."""
        return float(amounts @ self.coefficients), max(float(amounts @ self.covariance @ amounts), 0.0)

    def per_sale(self, new: bool, traits: ItemTraits) -> tuple[Floats, Floats]:
        """(items,) The value lost for each sale that is added, and its standard deviation."""
        count = len(traits.value)
        columns, amounts = self.basis.terms(np.arange(count), np.full(count, new), traits)
        variance = np.zeros(count)
        for column, amount in zip(columns.T, amounts.T, strict=True):
            variance += amount * np.sum(self.covariance[column[:, None], columns] * amounts, axis=1)
        return np.sum(self.coefficients[columns] * amounts, axis=1), np.sqrt(np.maximum(variance, 0))


class LaterWindow(NamedTuple):
    """(pairs,) The horizon after a slate's own window."""

    observed: Floats  # the share of it that the events cover, or 0 if that is too little
    responded: Flags
    shown: Flags


class WindowTrials(NamedTuple):
    """The candidates of each user's first slate in a window, and all that the user responded to."""

    row: Ints  # (pairs,) the slate
    user: Ints
    pairs: PairTraits
    chance: Floats
    drawn: Flags
    exposure: Floats
    observed: Floats
    later: LaterWindow
    responses: Amounts  # in the window, each with its item's value
    earlier: Amounts  # before it, with columns of values that fade with age


def weigh_losses(
    trials: WindowTrials, lifts: Floats, traits: ItemTraits, substitutes: dict[str, Substitutes], categories: list[str]
) -> LossEvidence:
    """Set each draw against the user's responses to the item and its substitutes, less the items' own `lifts`.

    `substitutes` are by source, narrowest first. What is missing from the responses is what was taken.
    """
    sources = [*substitutes, *([LATER] if trials.later.observed.any() else [])]
    basis, pairs = LossBasis(sources, categories if CATEGORY in sources else []), trials.pairs
    amounts, gains = scaled_rows(basis.design(pairs, traits), lifts), lifts * traits.value[pairs.item]
    surprise, moved = trials.drawn - trials.chance, trials.exposure - trials.chance
    width, by_user = (
        amounts.shape[1],
        sparse_rows(trials.user[:, None], np.ones((len(lifts), 1)), trials.user.max() + 1),
    )
    slopes, covariance, least_variance = np.zeros((width, width)), np.zeros((width, width)), np.zeros(width)
    moments = sparse.csr_array((by_user.shape[1], width))
    for number, source in enumerate(sources):
        if source == LATER:
            observed, reshown = trials.later.observed, gains * trials.later.shown * trials.later.observed
            spent = traits.value[pairs.item] * trials.later.responded * (observed > 0) - reshown
            expected = foretold(spent, _powers(pairs.response) * (np.abs(traits.value[pairs.item]) * observed)[:, None])
        else:
            near, observed = Neighbourhoods.of(substitutes[source], trials.row, pairs.item), trials.observed
            own = Amounts(trials.row, pairs.item, gains * moved * observed)
            spent = np.subtract(near.sums(trials.responses), near.sums(own))
            expected = foretold(spent, _known_before(trials, near, traits) * observed[:, None])
        instruments = scaled_rows(amounts, surprise * observed / expected) * basis.of_sources([source])
        instruments = sparse.csr_array(instruments)
        taken = scaled_rows(amounts, moved * observed)
        if source == LATER:
            slopes += (instruments.T @ taken).toarray() * basis.of_sources([LATER])
            covariance += _DOUBT_OF_LATER_SHOWINGS**2 * np.outer(instruments.T @ reshown, instruments.T @ reshown)
        else:
            within = (near.watching.T @ instruments).T @ (near.cells_of(trials.row, pairs.item).T @ taken)
            slopes += within.toarray() * basis.of_sources(sources[: number + 1])
        moments += by_user.T @ scaled_rows(instruments, expected - spent)
        dispersion = np.sum((spent - expected) ** 2 / expected) / max(int(np.count_nonzero(observed)), 1)
        least_variance += instruments.power(2).T @ (dispersion * expected * (observed > 0))
    # Users are the units. Their spread alone would make a few quiet users of a small category look like proof.
    covariance += (moments.T @ moments).toarray()
    covariance += np.diag(np.maximum(least_variance - np.diag(covariance), 0))
    weights, kinds = trials.chance * (1 - trials.chance), np.column_stack([~pairs.new, pairs.new])
    return LossEvidence(
        basis,
        *Likelihood.of_moments(slopes, moments.sum(axis=0), covariance),
        amounts=amounts.T @ weights,
        gains=(weights * gains) @ kinds,
        showings=weights @ kinds,
    )


def _powers(response: Floats) -> Floats:
    """Columns that can mend a response which is too flat or too steep."""
    return response[:, None] ** np.array([0.5, 1.0, 2.0])


def _known_before(trials: WindowTrials, near: Neighbourhoods, traits: ItemTraits) -> Floats:
    """(pairs, columns) What foretells the responses to each item and its substitutes."""
    earlier, items, values = trials.earlier, trials.pairs.item, np.abs(traits.value)
    predicted = Amounts(trials.row, items, _powers(trials.pairs.response) * values[items, None])
    popularity = near.item_sums(np.bincount(earlier.item, earlier.amount[:, 0], len(values)))
    activity = np.bincount(earlier.row, earlier.amount[:, -1], trials.row.max() + 1)[trials.row]
    return np.column_stack([near.sums(predicted), near.sums(earlier), popularity, popularity * activity])
