"""What one log says of the sales that shown items take from others ("Net lift" in docs/method.md)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from purerec.recommender.lift.basis import scaled_rows, sparse_rows
from purerec.recommender.lift.losses import CATEGORY, LATER, NESTED_SOURCES, LossBasis, LossEvidence
from purerec.recommender.lift.shrinkage import Likelihood
from purerec.recommender.lift.substitutes import Amounts, Neighbourhoods, Substitutes, regression_fit
from purerec.recommender.lift.traits import ItemTraits, PairTraits
from purerec.runtime.arrays import Flags, Floats, Ints

# Later showings have an effect of their own, which is known only to within this share.
_LATER_SHOWING_ERROR = 0.5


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
    responses: Amounts  # in the window, each once
    earlier: Amounts  # before it, with columns of weights that fade with age


class _Outcome(NamedTuple):
    """(pairs,) A user's responses in one source, less what the shown items' own lift explains."""

    amount: Floats
    expected: Floats
    observed: Floats  # the share of the window
    systematic_error: Floats  # a part of what was taken off `amount` that may be wrong for all pairs alike


class _Path(NamedTuple):
    """How one source's losses reach an outcome: each pair's outcome loses a `share` of what is taken `near` it."""

    near: Neighbourhoods
    share: Floats


def loss_evidence_from(
    trials: WindowTrials, lifts: Floats, traits: ItemTraits, substitutes: dict[str, Substitutes], categories: list[str]
) -> LossEvidence:
    """Set each draw against the user's responses to the item and its `substitutes`, which are by source.

    The items' own `lifts` should raise those responses. What is missing from them is what was taken.
    """
    sources = [*substitutes, *([LATER] if trials.later.observed.any() else [])]
    basis, pairs = LossBasis(sources, categories if CATEGORY in sources else []), trials.pairs
    design, ones = basis.design(pairs, traits), np.ones(len(traits.value))
    sales = sparse.csr_array((design != 0) * basis.is_share)
    in_value, in_sales = scaled_rows(design, lifts), scaled_rows(sales, lifts)
    # The lifts were fitted to these same responses, so as weights they would favour the pairs that were lucky.
    kinds = np.column_stack([~pairs.new, pairs.new])
    weights = pairs.room * (kinds @ (np.abs(lifts) @ kinds / np.maximum(pairs.room @ kinds, 1e-12)))
    equations = _Equations(trials, weights, design.shape[1])
    near = {source: Neighbourhoods.of(own, trials.row, pairs.item) for source, own in substitutes.items()}
    counted = {source: _in_window(trials, lifts, near[source], ones) for source in near}
    # What an item loses to other shown items is already in its own lift, so only its substitutes' sales are at stake.
    alone = Neighbourhoods.of(Substitutes.none(len(ones)), trials.row, pairs.item)
    of_item = _in_window(trials, lifts, alone, ones).expected
    of_others = {source: np.maximum(outcome.expected - of_item, 1e-9) for source, outcome in counted.items()}
    taken_sales, taken_value = (
        {source: equations.taken(amounts * basis.of_sources([source])) for source in sources}
        for amounts in (in_sales, in_value)
    )
    for source in near:
        # The sources overlap, so part of what is taken from another one is missed in this one.
        paths = {}
        for other in near:
            if source in NESTED_SOURCES.get(other, ()):
                paths[other] = _Path(near[other], np.minimum(of_others[source] / of_others[other], 1))
            else:
                paths[other] = _Path(
                    near[source], _overlap(substitutes[source], substitutes[other], traits)[pairs.item]
                )
        terms = basis.of_sources([source])
        equations.add(counted[source], sales * terms, paths, taken_sales)
        if source in NESTED_SOURCES:
            priced, tested = _in_window(trials, lifts, near[source], traits.value), design * (terms * ~basis.is_share)
            equations.add(priced, tested, paths, taken_value)
    if LATER in sources:
        path = _Path(alone, trials.later.observed / trials.observed)
        equations.add(_later(trials, lifts), sales * basis.of_sources([LATER]), {LATER: path}, taken_sales)
    spread = trials.chance * (1 - trials.chance)
    gains = (spread * lifts * traits.value[pairs.item]) @ kinds
    return LossEvidence(basis, *equations.likelihood(), in_value.T @ spread, gains, showings=spread @ kinds)


def _overlap(watched: Substitutes, source: Substitutes, traits: ItemTraits) -> Floats:
    """(items,) The share of the sales of each item's `source` that lie among its `watched` substitutes."""
    shared, whole = (source.shared_with(other, traits.popularity) for other in (watched, source))
    return np.divide(shared, whole, out=np.full(len(whole), float(watched is source)), where=whole > 1e-9)


class _Equations:
    """The moment equations, one per coefficient: the centred draw is uncorrelated with the model's residual."""

    def __init__(self, trials: WindowTrials, weights: Floats, width: int) -> None:
        self._trials, self._centred_draw = trials, weights * (trials.drawn - trials.chance)
        self._users = sparse_rows(trials.user[:, None], np.ones((len(trials.user), 1)), trials.user.max() + 1)
        self._by_user = sparse.csr_array((self._users.shape[1], width))
        self._slopes, self._systematic_covariance = np.zeros((2, width, width))
        self._min_variance = np.zeros(width)

    def taken(self, amounts: sparse.csr_array) -> sparse.csr_array:
        """Turn the loss per showing into the loss that the draws caused beyond its expectation."""
        return scaled_rows(_compact(amounts), (self._trials.exposure - self._trials.chance) * self._trials.observed)

    def add(
        self, outcome: _Outcome, tested: sparse.csr_array, paths: dict[str, _Path], taken: dict[str, sparse.csr_array]
    ) -> None:
        """`tested` (pairs, terms) picks the equations, and weighs the pairs in each. The others are by source."""
        amount, expected, observed, systematic_error = outcome
        instruments = scaled_rows(_compact(tested), self._centred_draw * observed / expected)
        for source, (near, share) in paths.items():
            by_cell = near.cells_of(near.rows, near.items).T @ taken[source]
            self._slopes += ((near.watching.T @ scaled_rows(instruments, share)).T @ by_cell).toarray()
        self._by_user += self._users.T @ scaled_rows(instruments, expected - amount)
        self._systematic_covariance += np.outer(instruments.T @ systematic_error, instruments.T @ systematic_error)
        dispersion = np.sum(((amount - expected) ** 2 / expected)[observed > 0]) / np.count_nonzero(observed)
        self._min_variance += instruments.power(2).T @ (dispersion * expected)

    def likelihood(self) -> Likelihood:
        # Errors are clustered by user, with a floor, or a few quiet users of a small category would look like proof.
        covariance = (self._by_user.T @ self._by_user).toarray()
        covariance += np.diag(np.maximum(self._min_variance - np.diag(covariance), 0)) + self._systematic_covariance
        return Likelihood.of_moments(self._slopes, self._by_user.sum(axis=0), covariance)


def _compact(matrix: sparse.sparray) -> sparse.csr_array:
    compact = sparse.csr_array(matrix, copy=True)
    compact.eliminate_zeros()
    return compact


def _in_window(trials: WindowTrials, lifts: Floats, near: Neighbourhoods, values: Floats) -> _Outcome:
    """Each response counts with its item's entry of `values`."""
    items, observed = trials.pairs.item, trials.observed
    own = Amounts(trials.row, items, lifts * (trials.exposure - trials.chance) * observed)
    amount = np.subtract(near.sums(trials.responses.times(values)), near.sums(own.times(values)))
    predicted = Amounts(trials.row, items, trials.pairs.response).times(np.abs(values))
    covariates = near.covariates(trials.earlier.times(np.abs(values)), predicted, trials.responses.times(values))
    return _Outcome(amount, regression_fit(amount, covariates * observed[:, None]), observed, np.zeros(len(items)))


def _later(trials: WindowTrials, lifts: Floats) -> _Outcome:
    """Responses to the item itself in the next horizon."""
    observed, reshown = trials.later.observed, lifts * trials.later.shown * trials.later.observed
    amount = trials.later.responded * (observed > 0) - reshown
    expected = regression_fit(amount, trials.pairs.response[:, None] ** np.array([0.5, 1.0, 2.0]) * observed[:, None])
    return _Outcome(amount, expected, observed, _LATER_SHOWING_ERROR * reshown)
