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
    """What money is counted, if any, and each item's."""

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
        """Those of a `ScoreTable`."""
        value = {"value": f"matched {self.name}"} if self.name else {}
        return (counts | value if objective == "engagement" else value | counts) | {"ndcg": "NDCG"}


class Replayed(NamedTuple):
    table: ScoreTable
    exposure: dict[str, Floats]  # each policy's slots for each item
    sweeps: dict[str, dict[float, Score]]


def named_plans(default: Plan, frontier: Mapping[float, Plan] | None = None) -> dict[str, Plan]:
    """`frontier` is the sweep of `relevance_floor`, where it has been planned already."""
    top_k = default.with_settings(explore=0.0, influence=0.0)
    most_relevant = (_frontier(top_k, [1.0]) if frontier is None else frontier).get(1.0)
    named = {DEFAULT: default, TOP_K: top_k, PAPER: default.with_settings(influence=1.0)}
    return named | ({MOST_RELEVANT: most_relevant} if most_relevant else {})


def sweeps_of(default: Plan) -> Sweeps:
    """For each setting, the plans that vary it. A sweep's first plan is its reference."""
    levels = sorted({*_INFLUENCE, default.settings.influence})
    explore = {share: default.with_settings(explore=share, influence=0.0) for share in _EXPLORE}
    sweeps = {"explore": explore, "influence": {level: default.with_settings(influence=level) for level in levels}}
    frontier = _frontier(explore[0.0], _RELEVANCE_FLOORS)
    return sweeps | ({"relevance_floor": frontier} if frontier else {})


def _frontier(top_k: Plan, floors: Collection[float]) -> dict[float, Plan]:
    """Empty where all items are worth the same."""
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
    same = tuple(name for name in named if name != DEFAULT and tallies[name] is tallies[DEFAULT])
    table = ScoreTable(test.user_ids.n_unique(), test.population, scores, measures, int(limits.eligible.sum()), same)
    return Replayed(table, {name: tally.exposure for name, tally in tallies.items()}, swept)


def _tally_plans(plans: Collection[Plan], test: TestSet) -> dict[str, Tally]:
    """By fingerprint. Plans of one scope share their candidates, which cost more than solving."""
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
