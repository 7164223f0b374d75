"""Our own plans in a replay: which to compare, solved from shared shortlists and scored in expectation."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from purerec.data import Dataset, has_prices, item_values
from purerec.evaluation.replay.split import TestSet
from purerec.evaluation.replay.tables import DEFAULT, MOST_RELEVANT, PAPER, TOP_K, ScoreTable
from purerec.metrics import Score, ShownItems, Tally, slot_discounts
from purerec.recommender import FittedModel, Job, Plan, Solved
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError

_EXPLORE = (0.0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_INFLUENCE = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
_RELEVANCE_FLOORS = (0.0, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
_BATCH_USERS = 128

Sweeps = Mapping[str, Mapping[float, Plan]]


class Money(NamedTuple):
    """The money measure, if there is one, and each item's value in it."""

    name: str | None
    values: Floats

    @classmethod
    def of(cls, model: FittedModel, train: Dataset) -> "Money":
        """A policy made for engagement matches revenue too."""
        if model.objective != "engagement":
            return cls(model.objective, model.snapshot.item_value)
        values = np.zeros(len(model.catalogue.items))
        if not has_prices(train):
            return cls(None, values)
        values[model.catalogue.item_rows(train.items["item_id"])] = item_values(train, "revenue")
        return cls("revenue", values)

    @property
    def values_if_any(self) -> Floats | None:
        return self.values if self.name else None

    def measures(self, objective: str, **counts: str) -> dict[str, str]:
        """Return the `measures` of a `ScoreTable`, with the objective's first."""
        value = {"value": f"matched {self.name}"} if self.name else {}
        return (counts | value if objective == "engagement" else value | counts) | {"ndcg": "NDCG"}


class Replayed(NamedTuple):
    table: ScoreTable
    exposure: dict[str, Floats]  # each policy's slots for each item
    sweeps: dict[str, dict[float, Score]]


def best_prediction(default: Plan) -> Plan:
    """Plain top-k by response × value, whatever a slate would add."""
    return default.with_settings(explore=0.0, influence=0.0, lift=False)


def named_plans(default: Plan, sweeps: Sweeps | None = None) -> dict[str, Plan]:
    """`sweeps` are those of `sweeps_of`, where they have been planned already."""
    top_k = sweeps["explore"][0.0] if sweeps else best_prediction(default)
    most_relevant = (sweeps.get("relevance_floor", {}) if sweeps else _frontier(top_k, [1.0])).get(1.0)
    paper = top_k.with_settings(explore=default.settings.explore, influence=1.0)
    named = {DEFAULT: default, TOP_K: top_k, PAPER: paper}
    return named | ({MOST_RELEVANT: most_relevant} if most_relevant else {})


def sweeps_of(default: Plan) -> Sweeps:
    """For each setting, the plans that vary it. A sweep's first plan is its reference."""
    top_k = best_prediction(default)
    sweeps = {
        "explore": {share: top_k.with_settings(explore=share) for share in _EXPLORE},
        "influence": {one: top_k.with_settings(explore=default.settings.explore, influence=one) for one in _INFLUENCE},
    }
    frontier = _frontier(top_k, _RELEVANCE_FLOORS)
    return sweeps | ({"relevance_floor": frontier} if frontier else {})


def _frontier(top_k: Plan, floors: Collection[float]) -> dict[float, Plan]:
    """Return a plan for each relevance floor, or none if all items are worth the same."""
    plans, scope = {}, None  # Every floor above 0 has the same scope.
    for floor in floors if np.ptp(top_k.model.snapshot.item_value) else ():
        with suppress(InputError):  # The exposure rules may leave no room for so high a floor.
            plans[floor] = top_k.with_rules(replace(top_k.rules, relevance_floor=floor), scope=scope).priced()
            scope = plans[floor].scope if floor else None
    return plans


def score(
    test: TestSet,
    named: Mapping[str, Plan],
    baselines: Mapping[str, ShownItems],
    measures: dict[str, str],
    sweeps: Sweeps | None = None,
) -> Replayed:
    limits, sweeps, swept = test.queries.limits, sweeps or {}, {}
    solved = _tally_plans([*named.values(), *(plan for plans in sweeps.values() for plan in plans.values())], test)
    tallies = {name: solved[plan.fingerprint] for name, plan in named.items()}
    tallies |= {name: Tally(test.truth, limits.k).add(shown) for name, shown in baselines.items()}
    for setting, plans in sweeps.items():
        first = solved[next(iter(plans.values())).fingerprint]
        swept[setting] = {value: Score.of(solved[plan.fingerprint], first) for value, plan in plans.items()}
    scores = {name: Score.of(tally, tallies[DEFAULT]) for name, tally in tallies.items()}
    best = max(baselines, key=lambda name: scores[name].means[next(iter(measures))].value)
    table = ScoreTable(
        users=test.user_ids.n_unique(),
        population=test.population,
        policies=scores,
        measures=measures,
        eligible=int(limits.eligible.sum()),
        best_baseline=best,
        baseline_versus_top_k=Score.of(tallies[best], tallies[TOP_K]),
    )
    return Replayed(table, {name: tally.exposure for name, tally in tallies.items()}, swept)


def _tally_plans(plans: Collection[Plan], test: TestSet) -> dict[str, Tally]:
    """Tally each plan, by fingerprint. Plans with one scope share their candidates, which cost more than solving."""
    distinct = {plan.fingerprint: plan for plan in plans}
    scopes = {id(plan.scope): plan for plan in distinct.values()}

    def work(start: int) -> list[ShownItems]:
        batch = test.query.batch(start, start + _BATCH_USERS)
        shortlists = {scope: plan.shortlist(batch) for scope, plan in scopes.items()}
        return [_shown(plan.solve(batch, shortlists[id(plan.scope)]), start) for plan in distinct.values()]

    tallies = {fingerprint: Tally(test.truth, test.queries.limits.k) for fingerprint in distinct}
    for results in Job(work, len(test.user_ids), _BATCH_USERS).run():
        for tally, shown in zip(tallies.values(), results, strict=True):
            tally.add(shown)
    return tallies


def _shown(solved: Solved, first_user: int) -> ShownItems:
    lists, chances = solved.shortlist.lists, solved.chances()
    rows = np.flatnonzero(chances.propensity)
    discount = chances.slot_propensity[rows] @ slot_discounts(chances.slot_propensity.shape[1])
    return ShownItems(first_user + lists.user[rows], lists.items[rows], chances.propensity[rows], discount)
