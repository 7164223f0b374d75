"""What each rule costs: predicted utility with all the rules, and with that one left out."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from purerec.recommender.exposure_sample import Sample
from purerec.recommender.rules import Rules
from purerec.recommender.solved import Solved
from purerec.runtime.arrays import Flags, Floats
from purerec.runtime.progress import step

if TYPE_CHECKING:
    from purerec.recommender.plan import Plan

ALL_RULES = "all rules"
_NUMBERS = "cost", "utility", "utility_without", "response", "response_without", "share", "share_without", "price"


def rule_costs(plan: "Plan") -> pl.DataFrame:
    """See `Plan.costs`. Without a rule, the other exposure rules are priced afresh, so that they still hold."""
    variants = {name: plan.rules.without(name) for name in plan.rules.names}
    if len(variants) > 1:
        variants[ALL_RULES] = Rules()
    exposure = {rule.label: index for index, rule in enumerate(plan.rules.exposure)}
    rows = []
    with step("Costing the rules", len(variants)) as advance:
        utility, response, shares = _outcome(plan, plan.scope.exposure_sets)
        for name, rules in variants.items():
            without = _outcome(plan.of(plan.model, plan.settings, rules), plan.scope.exposure_sets)
            cost = (without[0] - utility) / (abs(without[0]) or 1.0)
            index = exposure.get(name)
            quota = [None] * 3 if index is None else [shares[index], without[2][index], plan.pricing.prices[index]]
            rows.append((name, cost, utility, without[0], response, without[1], *quota))
            advance(1)
    return pl.DataFrame(rows, schema={"rule": pl.String, **dict.fromkeys(_NUMBERS, pl.Float64)}, orient="row")


def _outcome(plan: "Plan", sets: Flags) -> tuple[float, float, Floats]:
    """A slate's expected utility and responses, and each set's share of all slots."""

    def totals(solved: Solved) -> Floats:
        listed, propensity = solved.shortlist, solved.chances().propensity
        amounts = np.vstack(
            [np.ones(len(propensity)), solved.solution.utility, listed.response, sets[:, listed.lists.items]]
        )
        return np.append(len(solved.batch.user_ids), (amounts * propensity).sum(axis=1))

    users, slots, utility, response, *in_sets = np.sum(Sample.of(plan).solve(plan, totals), axis=0)
    return utility / users, response / users, np.array(in_sets) / max(slots, 1)
