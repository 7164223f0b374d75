"""What one log says of items' own lift: the R-learner with known propensities ("The estimator" in docs/method.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from purerec.recommender.lift.basis import Basis, scaled_rows
from purerec.recommender.lift.prior import LiftPrior
from purerec.recommender.lift.shrinkage import Likelihood
from purerec.recommender.lift.traits import ItemTraits, PairTraits
from purerec.runtime.arrays import Flags, Floats, Ints

_PRIOR_RESPONSES = 5.0  # A cell with this many responses is shrunk halfway to the model's own chances.
_MIN_VARIANCE = 1e-4  # of a draw that counts as random


@dataclass(frozen=True)
class PairTrials:
    """(pairs,) Each is a user and an item that a slate could have shown, with what followed."""

    user: Ints
    pairs: PairTraits  # with the mean log slot, given that the item is shown
    chance: Floats  # of being drawn
    drawn_slot: Ints  # 0 if it was not drawn
    slot_is_random: Flags  # whether the mean log slot is that of the same draw as `chance`
    exposure: Floats  # the share of the window that follows the first slate to show it, or 0
    shown_slot: Ints  # in that slate
    observed: Floats  # the share of the window that the events cover
    responded: Flags

    @property
    def random(self) -> Flags:
        return self.chance * (1 - self.chance) > _MIN_VARIANCE

    @property
    def as_shown(self) -> PairTraits:
        return self.pairs._replace(log_slot=np.log(np.maximum(self.shown_slot, 1)))

    @cached_property
    def expected_given_display(self) -> Floats:
        return self.calibrated(self.exposure > 0)

    def calibrated(self, groups: Ints | Flags) -> Floats:
        """The chance of a response, scaled to what happened among like pairs in the same one of four groups."""
        predicted = np.clip(self.pairs.response, 1e-8, 1) * self.observed
        cells = (np.floor(-2 * np.log(predicted)).astype(np.int64) * 2 + self.pairs.new) * 4 + groups
        responses, expected = np.bincount(cells, self.responded), np.bincount(cells, predicted)
        overall = (responses.sum() + 1) / (expected.sum() + 1)
        scale = (responses + _PRIOR_RESPONSES) / (expected + _PRIOR_RESPONSES / overall)
        return np.minimum(predicted * scale[cells], 0.98)

    def take(self, rows: slice | Flags | Ints) -> "PairTrials":
        columns = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "pairs"}
        return PairTrials(pairs=self.pairs.take(rows), **{name: column[rows] for name, column in columns.items()})


class Evidence(NamedTuple):
    basis: Basis
    information: Floats
    score: Floats
    # (own and new items, chance and value, 3) The mean effect of display, which no model or shrinkage enters:
    # its numerator, its denominator and the numerator's variance.
    totals: Floats
    responses: int

    @classmethod
    def total(cls, parts: Sequence["Evidence"]) -> "Evidence":
        basis = Basis.union(part.basis for part in parts)
        named = [(part.basis.names, Likelihood(part.information, part.score)) for part in parts]
        totals = np.sum([part.totals for part in parts], axis=0)
        return cls(basis, *Likelihood.total(named, basis.names), totals, sum(part.responses for part in parts))


def evidence_from(trials: PairTrials, traits: ItemTraits, prior: LiftPrior | None) -> Evidence:
    """Estimate from random trials. Anything known before a draw is uncorrelated with drawn − chance."""
    pairs, chance = trials.pairs, trials.chance
    centred_draw, room = (trials.drawn_slot > 0) - chance, pairs.room * trials.observed
    basis = Basis.of(pairs, traits, room * chance * (1 - chance), prior)
    expected, fitted = trials.calibrated(np.digitize(chance, [0.1, 0.4, 0.7])), trials.expected_given_display
    weight = room / (expected * (1 - expected) + 0.05 * expected.mean())
    residual, noise = trials.responded - expected, trials.responded - fitted
    # The model's variance alone would make one sale of an unlikely item look like proof.
    variance = (fitted * (1 - fitted) + noise**2) / 2
    activity = _user_effect_variance(trials.user, noise, fitted)
    usual = basis.design(pairs, traits)
    moved = scaled_rows(basis.design(trials.as_shown, traits), room * trials.exposure) - scaled_rows(
        usual, room * chance
    )
    instruments = scaled_rows(sparse.hstack([scaled_rows(usual, centred_draw), _centred_slots(trials)], "csr"), weight)
    by_user = sparse.csr_array((fitted, (trials.user, np.arange(len(fitted))))) @ instruments
    covariance = instruments.T @ scaled_rows(instruments, variance) + activity * (by_user.T @ by_user)
    likelihood = Likelihood.of_moments(
        (instruments.T @ moved).toarray(), instruments.T @ residual, covariance.toarray()
    )
    excess_exposure = (trials.exposure - chance) * trials.observed
    totals = []
    for kind in ~pairs.new, pairs.new:
        amounts = excess_exposure, residual, residual * traits.value[pairs.item]
        exposures, *gains = (np.bincount(trials.user, centred_draw * kind * amount) for amount in amounts)
        totals.append([_ratio_totals(gain, exposures) for gain in gains])
    return Evidence(basis, *likelihood, np.array(totals), int(trials.responded.sum()))


def _ratio_totals(gains: np.ndarray, exposures: np.ndarray) -> tuple[float, float, float]:
    """An entry of `Evidence.totals`, from each user's part in the two sums."""
    effect = gains.sum() / exposures.sum() if exposures.sum() else 0.0
    return gains.sum(), exposures.sum(), np.sum((gains - effect * exposures) ** 2)


def _user_effect_variance(user: Ints, noise: Floats, expected: Floats) -> float:
    """Estimate the variance of a random effect per user: one who shops more than predicted does so for all items."""
    together, possible = (np.sum(np.bincount(user, part) ** 2) - part @ part for part in (noise, expected))
    return max(float(together / possible), 0.0) if possible > 1e-9 else 0.0


def _centred_slots(trials: PairTrials) -> sparse.csr_array:
    """(pairs, 2) How far from its usual slot an item was drawn, for the user's own items and for new ones."""
    move = np.log(np.maximum(trials.drawn_slot, 1)) - trials.pairs.log_slot
    move = np.where((trials.drawn_slot > 0) & trials.slot_is_random & (np.abs(move) > 0.01), move, 0)
    return sparse.csr_array((move, trials.pairs.new.astype(np.int32), np.arange(len(move) + 1)), shape=(len(move), 2))
