"""What a shop would otherwise do: popularity, buy-again and ALS, each tuned on the training log's last horizon."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from purerec.evaluation.baselines.als import ALS_SETTINGS, Factors, fit_factors
from purerec.evaluation.baselines.ranking import RANDOM_SHARE, Interactions, ItemScores, Queries
from purerec.metrics import ShownItems, entries
from purerec.runtime.arrays import Flags, Floats

POPULARITY, BUY_AGAIN, ALS, BY_VALUE = "popularity", "buy-again", "ALS", " × value"
# In each list of settings a tie goes to the first, which is the best guess for a log too small to tell.
_POPULARITY_HALF_LIVES = (1.0, 0.25, 4.0)  # horizons
_BUY_AGAIN_HALF_LIVES = (4.0, 1.5, 12.0)
# A score is no probability. Ranking by score ** power × value lets it act more like one.
_POWERS = (1.0, 1.5, 2.5)
_TUNING_USERS = 2_000


class Scorer(Protocol):
    def scores(self, queries: Queries, weights: Floats) -> ItemScores:
        """Its own scores for the queries' users, times `weights` (items,)."""


@dataclass(frozen=True)
class _BuyAgain:
    log: Interactions
    half_life: float

    def scores(self, queries: Queries, weights: Floats) -> ItemScores:
        counts = self.log.of_users(queries.rows).counts(self.half_life)[queries.rows].tocoo()
        return ItemScores(counts.row, counts.col, counts.data * weights[counts.col])


@dataclass(frozen=True)
class _Ranker:
    """A scorer's items first, and then the popular ones."""

    scorer: Scorer | None
    popularity: Floats

    def slates(self, queries: Queries, values: Floats | None = None, power: float = 1.0) -> ShownItems:
        weights = np.ones(len(self.popularity)) if values is None else np.sign(values) * np.abs(values) ** (1 / power)
        own = self.scorer.scores(queries, weights) if self.scorer else ItemScores.none()
        return queries.slates(own, self.popularity * weights)


@dataclass(frozen=True)
class _Validation:
    """The log less its last horizon, and what a sample of users did in that horizon."""

    past: Interactions
    queries: Queries
    hits: csr_array
    values: Floats | None

    @classmethod
    def of(cls, log: Interactions, eligible: Flags, k: int, values: Floats | None, seed: int) -> "_Validation":
        random = np.random.default_rng(seed)
        timed = bool(log.time.any())
        is_later = log.time > -1 if timed else random.random(len(log.time)) < RANDOM_SHARE
        past, later = log.where(~is_later, later_by=float(timed)), log.where(is_later)
        rows = np.sort(random.permutation(np.unique(later.user))[:_TUNING_USERS])
        queries = Queries(rows, past.of_users(rows).barred()[rows], eligible, k)
        return cls(past, queries, later.pairs(only_purchases=log.funnel)[rows], values)

    def best(self, rankers: list[_Ranker]) -> tuple[int, float]:
        """The ranker that comes nearest the most hits and, by value, the most money; and its power for the latter."""
        hits = np.array([self._matched(ranker.slates(self.queries)).sum() for ranker in rankers])
        money = np.array([[self._money(ranker, power) for power in _POWERS] for ranker in rankers])
        chosen = int(np.argmax(hits / max(hits.max(), 1) + money.max(axis=1) / (np.abs(money).max() or 1.0)))
        return chosen, _POWERS[np.argmax(money[chosen])]

    def _matched(self, shown: ShownItems) -> Flags:
        return entries(self.hits, shown.user, shown.item)

    def _money(self, ranker: _Ranker, power: float) -> float:
        if self.values is None:
            return 0.0
        shown = ranker.slates(self.queries, self.values, power)
        return float(self.values[shown.item] @ self._matched(shown))


@dataclass(frozen=True)
class Baselines:
    rankers: dict[str, _Ranker]
    settings: dict[str, dict[str, float]]
    values: Floats | None

    @classmethod
    def tuned(cls, log: Interactions, eligible: Flags, k: int, values: Floats | None, seed: int) -> "Baselines":
        """`log` holds only the training period. With no `values` (items,), there are no variants by value."""
        validation = _Validation.of(log, eligible, k, values, seed)
        past, settings = validation.past, {}

        rankers = [_Ranker(None, _popularity(past, half_life)) for half_life in _POPULARITY_HALF_LIVES]
        chosen, power = validation.best(rankers)
        settings[POPULARITY] = {"half_life": _POPULARITY_HALF_LIVES[chosen], "power": power}
        then, now = rankers[chosen].popularity, _popularity(log, _POPULARITY_HALF_LIVES[chosen])

        chosen, power = validation.best([_Ranker(_BuyAgain(past, life), then) for life in _BUY_AGAIN_HALF_LIVES])
        settings[BUY_AGAIN] = {"half_life": _BUY_AGAIN_HALF_LIVES[chosen], "power": power}
        buy_again = _BuyAgain(log, _BUY_AGAIN_HALF_LIVES[chosen])

        fits = [Factors.start(log, seed)]
        for setting in ALS_SETTINGS:
            fits.append(fit_factors(past, setting, fits[-1]))
        chosen, power = validation.best([_Ranker(factors, then) for factors in fits[1:]])
        settings[ALS] = {**ALS_SETTINGS[chosen]._asdict(), "power": power}
        factors = fit_factors(log, ALS_SETTINGS[chosen], fits[1 + chosen])

        scorers: dict[str, Scorer | None] = {POPULARITY: None, BUY_AGAIN: buy_again, ALS: factors}
        return cls({name: _Ranker(scorer, now) for name, scorer in scorers.items()}, settings, values)

    def slates(self, queries: Queries) -> Iterator[tuple[str, ShownItems]]:
        for name, ranker in self.rankers.items():
            yield name, ranker.slates(queries)
            if self.values is not None:
                yield name + BY_VALUE, ranker.slates(queries, self.values, self.settings[name]["power"])


def _popularity(log: Interactions, half_life: float) -> Floats:
    """(items,) Recent users, of whom none counts for more than one."""
    counts = log.counts(half_life)
    return np.bincount(counts.indices, np.minimum(counts.data, 1), minlength=log.shape[1]).astype(np.float64)
