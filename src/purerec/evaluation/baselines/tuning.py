"""What a shop would otherwise do: popularity, buy-again, their blend and ALS, tuned on the end of the training log."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from purerec.evaluation.baselines.als import ALS_SETTINGS, Factors, fit_factors
from purerec.evaluation.baselines.ranking import RANDOM_SHARE, Interactions, ItemScores, SlateLimits, SlateQueries
from purerec.metrics import ShownItems, entries
from purerec.runtime.arrays import Floats

POPULARITY, BUY_AGAIN, BLEND, ALS, BY_VALUE = "popularity", "buy-again", "buy-again + popularity", "ALS", " × value"
# In each list of settings a tie goes to the first, which is the best guess for a log too small to tell.
_POPULARITY_HALF_LIVES = (1.0, 0.25, 4.0)  # horizons
_BUY_AGAIN_HALF_LIVES = (4.0, 1.5, 12.0)
_BLENDS = (1.0, 0.3, 3.0, 10.0)  # how many fresh purchases of one's own the most popular item counts as
# A score is no probability. Ranking by score ** power × value lets it act more like one.
_POWERS = (1.0, 1.5, 2.5)
TUNING_QUERIES = 2_000


class Scorer(Protocol):
    def scores(self, queries: SlateQueries, weights: Floats) -> ItemScores:
        """Its own scores for the queries' users, times `weights` (items,)."""


@dataclass(frozen=True)
class _BuyAgain:
    log: Interactions
    half_life: float

    def scores(self, queries: SlateQueries, weights: Floats) -> ItemScores:
        counts = self.log.of_users(queries.rows).counts(self.half_life)[queries.rows].tocoo()
        return ItemScores(counts.row, counts.col, counts.data * weights[counts.col])


@dataclass(frozen=True)
class Ranker:
    """A scorer's items first and then the popular ones, or with a `blend`, both by their weighted sum."""

    scorer: Scorer | None
    popularity: Floats
    blend: float = 0.0

    def slates(self, queries: SlateQueries, values: Floats | None = None, power: float = 1.0) -> ShownItems:
        weights = np.ones(len(self.popularity)) if values is None else np.sign(values) * np.abs(values) ** (1 / power)
        own = self.scorer.scores(queries, weights) if self.scorer else ItemScores.none()
        return queries.slates(own, self.popularity * weights, self.blend, 0.0 if values is None else 1 / power)


@dataclass(frozen=True)
class Tuner:
    """Queries from the end of the training log, and what their users went on to choose."""

    queries: SlateQueries
    hits: csr_array
    values: Floats | None

    def best(self, rankers: list[Ranker]) -> tuple[int, float]:
        """The ranker that comes nearest the most hits and, by value, the most money; and its power for the latter."""
        hits = np.array([self.total_hits(ranker) for ranker in rankers])
        money = np.array([[self._money(ranker, power) for power in _POWERS] for ranker in rankers])
        chosen = int(np.argmax(hits / max(hits.max(), 1) + money.max(axis=1) / (np.abs(money).max() or 1.0)))
        return chosen, _POWERS[np.argmax(money[chosen])]

    def total_hits(self, ranker: Ranker) -> int:
        shown = ranker.slates(self.queries)
        return int(entries(self.hits, shown.user, shown.item).sum())

    def _money(self, ranker: Ranker, power: float) -> float:
        if self.values is None:
            return 0.0
        shown = ranker.slates(self.queries, self.values, power)
        values = self.values[shown.item] * self.queries.quantities(shown.user, shown.item)
        return float(values @ entries(self.hits, shown.user, shown.item))


@dataclass(frozen=True)
class Baselines:
    rankers: dict[str, Ranker]
    settings: dict[str, dict[str, float]]
    values: Floats | None  # (items,) Without them, there are no variants by value.

    def slates(self, queries: SlateQueries) -> Iterator[tuple[str, ShownItems]]:
        for name, ranker in self.rankers.items():
            yield name, ranker.slates(queries)
            if self.values is not None:
                yield name + BY_VALUE, ranker.slates(queries, self.values, self.settings[name]["power"])


def home_baselines(log: Interactions, limits: SlateLimits, values: Floats | None, seed: int) -> Baselines:
    """`log` holds only the training period. Its last horizon chooses the settings."""
    random, timed, settings = np.random.default_rng(seed), bool(log.time.any()), {}
    is_later = log.time > -1 if timed else random.random(len(log.time)) < RANDOM_SHARE
    past, later = log.where(~is_later, later_by=float(timed)), log.where(is_later)
    rows = np.sort(random.permutation(np.unique(later.user))[:TUNING_QUERIES])
    tuner = Tuner(SlateQueries(rows, past.barred(rows), limits), later.pairs(only_purchases=log.funnel)[rows], values)

    # Guests may be most of a shop's buyers, or quite unlike its users, so tuning decides whether they count.
    earlier_guests = log.guests and log.guests.where(log.guests.time <= -float(timed), later_by=float(timed))
    options = list(product((True, False) if log.guests else (False,), _POPULARITY_HALF_LIVES))
    rankers = [Ranker(None, _popularity(past, life, earlier_guests if counted else None)) for counted, life in options]
    chosen, power = tuner.best(rankers)
    with_guests, half_life = options[chosen]
    settings[POPULARITY] = {"half_life": half_life, "power": power} | ({"guests": with_guests} if log.guests else {})
    past_popularity, popularity = (
        rankers[chosen].popularity,
        _popularity(log, half_life, log.guests if with_guests else None),
    )

    chosen, power = tuner.best([Ranker(_BuyAgain(past, life), past_popularity) for life in _BUY_AGAIN_HALF_LIVES])
    half_life = _BUY_AGAIN_HALF_LIVES[chosen]
    settings[BUY_AGAIN] = {"half_life": half_life, "power": power}

    chosen, power = tuner.best([Ranker(_BuyAgain(past, half_life), past_popularity, blend) for blend in _BLENDS])
    blend = _BLENDS[chosen]
    settings[BLEND] = {"blend": blend, "power": power}

    fits = [Factors.start(log, seed)]
    for setting in ALS_SETTINGS:
        fits.append(fit_factors(past, setting, fits[-1]))
    chosen, power = tuner.best([Ranker(factors, past_popularity) for factors in fits[1:]])
    settings[ALS] = {**ALS_SETTINGS[chosen]._asdict(), "power": power}

    tuned = {
        POPULARITY: Ranker(None, popularity),
        BUY_AGAIN: Ranker(_BuyAgain(log, half_life), popularity),
        BLEND: Ranker(_BuyAgain(log, half_life), popularity, blend),
        ALS: Ranker(fit_factors(log, ALS_SETTINGS[chosen], fits[1 + chosen]), popularity),
    }
    return Baselines(tuned, settings, values)


def _popularity(log: Interactions, half_life: float, guests: Interactions | None) -> Floats:
    """(items,) Recent users, of whom none counts for more than one, as a share of the most popular item's."""
    users = np.zeros(log.shape[1])
    for counts in (part.counts(half_life) for part in (log, guests) if part):
        users += np.bincount(counts.indices, np.minimum(counts.data, 1), minlength=len(users))
    return users / (users.max() or 1.0)
