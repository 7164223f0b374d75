"""The lift of any pair of user and item, from what the logs have measured."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from purerec.recommender.lift.basis import SPACING, knot_positions
from purerec.recommender.lift.model import Lift
from purerec.recommender.lift.traits import ItemTraits, PairTraits
from purerec.runtime.arrays import Floats, Ints

_MIN_CLEAR_Z = 3.0  # standard deviations


@dataclass(frozen=True, eq=False)
class LiftPredictor:
    """A `Lift` for one catalogue. A pair's result does not depend on the others, to the bit."""

    lift: Lift
    traits: ItemTraits

    def predict(self, pairs: PairTraits) -> Floats:
        """The net lift, in purchases of the item: times its value, it is what a showing adds to the shop."""
        own = self.own(pairs)
        return own if self.lift.losses is None else own * self._kept[pairs.new.astype(np.int64), pairs.item]

    def claimed(self, pairs: PairTraits) -> Floats:
        """Return `predict` as it is reported. If sales only move on the whole, all but clear exceptions are 0."""
        net, losses = self.predict(pairs), self.lift.losses
        if losses is None or self.lift.verdict != "moved":
            return net
        loss_error = losses.errors(pairs.item, pairs.new, self.traits) * self._inverse_values[pairs.item]
        return np.where(
            np.abs(self._kept[pairs.new.astype(np.int64), pairs.item]) > _MIN_CLEAR_Z * loss_error, net, 0.0
        )

    def own(self, pairs: PairTraits) -> Floats:
        """The rise in the item's own chance, whatever that takes from other sales."""
        basis, new = self.lift.basis, pairs.new
        theta = self._levels[new.astype(np.int64), self._codes[pairs.item]]
        for term, places in knot_positions(pairs, self.traits).items():
            if_own, if_new = (np.interp(places, basis.knots[term], line) for line in self._lines[term])
            theta += np.where(new, if_new, if_own)
        lift = theta * pairs.room
        if basis.prior:
            lift += self._lines["assumed"][new.astype(np.int64), 0] * basis.prior.predict(pairs)
        return np.clip(lift, -pairs.response, 1 - pairs.response)

    def errors(self, pairs: PairTraits) -> Floats:
        """The posterior standard deviation of each pair's net lift."""
        design = self.lift.basis.design(pairs, self.traits).toarray()
        error = np.sqrt(np.maximum(np.sum(design @ self.lift.covariance * design, axis=1), 0)) * pairs.room
        if (losses := self.lift.losses) is None:
            return error
        loss_error = losses.errors(pairs.item, pairs.new, self.traits) * self._inverse_values[pairs.item]
        return np.hypot(self._kept[pairs.new.astype(np.int64), pairs.item] * error, loss_error * self.own(pairs))

    def slopes(self, pairs: PairTraits, weights: Floats) -> Floats:
        """The gradient of Σ weights × net lift in all the coefficients. Gradients can be added, and passed to
        `error_of`.
        """
        kept, losses = self._kept[pairs.new.astype(np.int64), pairs.item], self.lift.losses
        slopes = (weights * kept * pairs.room) @ self.lift.basis.design(pairs, self.traits)
        if losses is None:
            return slopes
        sales = weights * self.own(pairs) * self._inverse_values[pairs.item]
        return np.append(slopes, -sales @ losses.basis.design(pairs, self.traits))

    def error_of(self, slopes: Floats) -> float:
        own, lost = np.split(slopes, [len(self.lift.coefficients)])
        variance = own @ self.lift.covariance @ own + (self.lift.losses.total(lost)[1] if self.lift.losses else 0)
        return math.sqrt(max(float(variance), 0))

    @cached_property
    def of_new_items(self) -> Floats:
        """(items,) Each one's net lift for a user to whom it is new, all at one middling chance."""
        count, knots = len(self.traits.log_price), self.lift.basis.knots
        chance = min(0.02, math.exp(knots["chance"][-1] * SPACING["chance"]))
        same = (np.full(count, amount) for amount in (0.0, chance, 1.0, 1.5))
        return self.predict(PairTraits(np.arange(count), *same))

    @cached_property
    def _kept(self) -> Floats:
        """(own and new, items) The share of an added sale that the shop keeps."""
        losses, count = self.lift.losses, len(self.traits.value)
        if losses is None:
            return np.ones((2, count))
        lost = [losses.per_sale(np.arange(count), np.full(count, new), self.traits) for new in (False, True)]
        return 1 - np.array(lost) * self._inverse_values

    @cached_property
    def _inverse_values(self) -> Floats:
        values = self.traits.value
        return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)

    @cached_property
    def _codes(self) -> Ints:
        return self.traits.places_among(self.lift.basis.categories)

    @cached_property
    def _lines(self) -> dict[str, Floats]:
        by_kind = self.lift.coefficients.reshape(2, -1)
        return {term: by_kind[:, columns] for term, columns in self.lift.basis.columns.items()}

    @cached_property
    def _levels(self) -> Floats:
        """(2, categories + 1), the last for none."""
        return self._lines["level"] + np.pad(self._lines["category"], ((0, 0), (0, 1)))
