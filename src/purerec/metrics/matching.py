"""Scoring slates against what users did later, in expectation over each slate's probabilities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from purerec.metrics.intervals import Interval, ratio_interval, within
from purerec.runtime.arrays import Floats, Ints

_MIN_MATCHED_USERS = 5


def slot_discounts(k: int) -> Floats:
    """(k,) NDCG's weight for each slot."""
    return 1 / np.log2(np.arange(k) + 2)


def entries(matrix: csr_array, user: np.ndarray, item: np.ndarray) -> np.ndarray:
    """`matrix[user, item]`, as an array even for no pairs. SciPy cannot index with memory that Polars owns."""
    return matrix[user.copy(), item.copy()] if len(user) else np.zeros(0, matrix.dtype)


class ShownItems(NamedTuple):
    """One entry for each item that a user's slate can hold."""

    user: np.ndarray
    item: np.ndarray
    propensity: Floats
    discount: Floats  # the expected `slot_discounts` weight, which is 0 on slates without the item


@dataclass(frozen=True)
class GroundTruth:
    """What some users did. Each matrix is (users, items)."""

    hits: csr_array  # Boolean
    earned: csr_array  # what showing the item matches, in money
    seen: csr_array  # Boolean: in the user's earlier history
    relevant: Ints  # (users,) the hits that a perfect slate could choose from, items that are in no column included
    unit: Ints | None = None  # (users,) where rows are cases: the number of each one's user, who is resampled whole

    @property
    def units(self) -> Ints:
        return np.arange(len(self.relevant)) if self.unit is None else self.unit


class Tally:
    """One policy's expected totals for each user and each item, added up a batch at a time."""

    def __init__(self, truth: GroundTruth, k: int) -> None:
        users, items = truth.hits.shape
        self._truth = truth
        self._ideal = np.append(0, slot_discounts(k).cumsum())[np.minimum(truth.relevant, k)]
        self.hits, self.value, self._dcg, self._new, self._slots = np.zeros((5, users))
        self.exposure, self._log_unshown = np.zeros(items), np.zeros(items)
        self.reach = 0.0  # how many items a user's slate can hold, on average

    def add(self, shown: ShownItems) -> "Tally":
        user, item, propensity, discount = shown
        hit = entries(self._truth.hits, user, item)
        np.add.at(self.hits, user, propensity * hit)
        np.add.at(self.value, user, propensity * entries(self._truth.earned, user, item))
        np.add.at(self._dcg, user, discount * hit)
        np.add.at(self._new, user, propensity * ~entries(self._truth.seen, user, item))
        np.add.at(self._slots, user, propensity)
        self.reach += len(user) / max(len(self.hits), 1)
        np.add.at(self.exposure, item, propensity)
        with np.errstate(divide="ignore"):
            np.add.at(self._log_unshown, item, np.log1p(-np.minimum(propensity, 1)))
        return self

    @property
    def distinct_items(self) -> float:
        """How many items are expected to be on at least one slate. Users' draws are independent."""
        return float(-np.expm1(self._log_unshown).sum())

    @property
    def new_share(self) -> Interval:
        return within(ratio_interval(*self._by_unit(self._new, self._slots)), 0.0, 1.0)

    def measures(self) -> dict[str, tuple[Floats, Floats]]:
        """Each unit's numerator and denominator. NDCG and recall leave out those for whom no slate could have a hit."""
        everyone, reachable = np.ones(len(self.hits)), self._ideal > 0
        return {
            "value": self._by_unit(self.value, everyone),
            "hits": self._by_unit(self.hits, everyone),
            "recall": self._by_unit(self.hits / np.maximum(self._truth.relevant, 1), reachable),
            "ndcg": self._by_unit(self._dcg / np.where(reachable, self._ideal, 1), reachable),
        }

    def _by_unit(self, numerators: np.ndarray, denominators: np.ndarray) -> tuple[Floats, Floats]:
        units = self._truth.units
        return np.bincount(units, numerators).astype(np.float64), np.bincount(units, denominators).astype(np.float64)


@dataclass(frozen=True)
class Score:
    """A policy's means over users. Each mapping has "value", "hits", "recall" and "ndcg"."""

    means: dict[str, Interval]
    differences: dict[str, Interval]  # this policy less the reference, paired over users
    lifts: dict[str, Interval]  # those differences as shares of the reference
    new_share: Interval  # of slots, holding items that are not in the user's history
    distinct_items: float
    reach: float

    @classmethod
    def of(cls, tally: Tally, reference: Tally) -> "Score":
        means, differences, lifts = {}, {}, {}
        bases = reference.measures()
        for name, (amounts, counts) in tally.measures().items():
            base = bases[name][0]
            means[name] = (_mean_value if name == "value" else _mean_count)(amounts, counts)
            differences[name] = _contrast(amounts, base, counts)
            lifts[name] = within(_contrast(amounts, base, base), -np.inf if (amounts < 0).any() else -1.0, np.inf)
        means |= {name: within(means[name], 0.0, 1.0) for name in ("recall", "ndcg")}
        return cls(means, differences, lifts, tally.new_share, tally.distinct_items, tally.reach)


def _contrast(amounts: Floats, base: Floats, denominators: Floats) -> Interval:
    """The paired difference. With only a few matches, or none on one side, a plain bootstrap would be overconfident."""
    matched = (amounts != 0) | (base != 0)
    if np.count_nonzero(matched) < _MIN_MATCHED_USERS:
        return Interval(ratio_interval(amounts - base, denominators).value, -np.inf, np.inf)
    typical = float(np.abs(amounts + base)[matched].mean())
    return ratio_interval(
        amounts - base, denominators, unseen=(typical * (not base.any()), typical * (not amounts.any()))
    )


def _mean_count(amounts: Floats, counts: Floats) -> Interval:
    """A sample without one hit does not show that there would never be one."""
    return within(ratio_interval(amounts, counts, unseen=(0.0, float(not amounts.any()))), 0.0, np.inf)


def _mean_value(amounts: Floats, counts: Floats) -> Interval:
    """With no match, nothing says what one would be worth. A margin may be negative."""
    mean = ratio_interval(amounts, counts)
    if not amounts.any():
        return Interval(mean.value, -np.inf, np.inf)
    return mean if amounts.min() < 0 else within(mean, 0.0, np.inf)
