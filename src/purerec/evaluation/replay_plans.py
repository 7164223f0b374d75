"""Our own policies in a replay: the plans to compare, solved from shared shortlists and scored in expectation."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from purerec.evaluation.replay_cohort import Cohort
from purerec.metrics import Shown, Tally, slot_discounts
from purerec.recommender import Job, Plan, Request, Shortlist, Solved
from purerec.runtime.errors import InputError

DEFAULT, TOP_K, PAPER, MOST_RELEVANT = "default", "top-k", "influence 1", "top-k by response"
_EXPLORE = (0.0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_INFLUENCE = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
_RELEVANCE_FLOORS = (0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
_BATCH_USERS = 128

Sweeps = dict[str, dict[float, Plan]]


def plans_to_compare(default: Plan) -> tuple[dict[str, Plan], Sweeps]:
    """The named policies, and for each setting the plans that vary it. A sweep's first plan is its reference."""
    named = {DEFAULT: default, TOP_K: _with(default, explore=0.0, influence=0.0), PAPER: _with(default, influence=1.0)}
    influences = sorted({*_INFLUENCE, default.settings.influence})
    sweeps = {
        "explore": {explore: _with(default, explore=explore, influence=0.0) for explore in _EXPLORE},
        "influence": {influence: _with(default, influence=influence) for influence in influences},
    }
    if np.ptp(default.model.snapshot.item_value):
        sweeps["relevance_floor"] = _frontier(named[TOP_K])
        if most_relevant := sweeps["relevance_floor"].get(1.0):
            named[MOST_RELEVANT] = most_relevant
    return named, sweeps


def tally_plans(plans: Collection[Plan], cohort: Cohort) -> Mapping[str, Tally]:
    """By fingerprint. Plans of one scope share their candidates, which cost more than solving."""
    distinct = {plan.fingerprint: plan for plan in plans}
    first = next(iter(plans))
    request = Request.of(first.model, cohort.user_ids)

    def work(start: int) -> list[Shown]:
        batch = request.batch(start, start + _BATCH_USERS)
        shortlists: dict[int, Shortlist] = {}
        for plan in distinct.values():
            if id(plan.scope) not in shortlists:
                shortlists[id(plan.scope)] = plan.shortlist(batch)
        return [_shown(plan.solve(batch, shortlists[id(plan.scope)]), start) for plan in distinct.values()]

    tallies = {fingerprint: Tally(cohort.truth, first.settings.k) for fingerprint in distinct}
    for results in Job(work, len(cohort.user_ids), _BATCH_USERS).run():
        for tally, shown in zip(tallies.values(), results, strict=True):
            tally.add(shown)
    return tallies


def _shown(solved: Solved, first_user: int) -> Shown:
    lists, chances = solved.shortlist.lists, solved.chances()
    rows = np.flatnonzero(chances.propensity)
    discount = chances.slot_propensity[rows] @ slot_discounts(chances.slot_propensity.shape[1])
    return Shown(first_user + lists.user[rows], lists.items[rows], chances.propensity[rows], discount)


def _with(plan: Plan, **settings: Any) -> Plan:
    """Priced afresh, since exposure prices depend on the settings."""
    return Plan.of(plan.model, replace(plan.settings, **settings), plan.rules, scope=plan.scope)


def _frontier(top_k: Plan) -> dict[float, Plan]:
    plans: dict[float, Plan] = {}
    scope = None
    for floor in (0.0, *_RELEVANCE_FLOORS):
        with suppress(InputError):  # The exposure rules may leave no room for so high a floor.
            plan = Plan.of(top_k.model, top_k.settings, replace(top_k.rules, relevance_floor=floor))
            scope = scope or (plan.scope if floor else None)
            plans[floor] = replace(plan, scope=scope or plan.scope)
    return plans
