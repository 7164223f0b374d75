"""What each rule costs: predicted utility with all the rules, and with that one left out."""

import numpy as np
import polars as pl

from purerec.recommender.exposure import priced
from purerec.recommender.pipeline import Planner, Sample, Solved
from purerec.recommender.rules import RuleId, Rules
from purerec.runtime.arrays import Flags, Floats
from purerec.runtime.progress import step

_ALL_RULES = RuleId("all rules", ())
_NUMBERS = "cost", "utility", "utility_without", "response", "response_without", "share", "share_without", "price"


def rule_costs(plan: Planner) -> pl.DataFrame:
    """See `Plan.costs`. Without a rule, the other exposure rules are priced afresh, so that they still hold."""
    variants = {rule: plan.rules.without(rule) for rule in plan.rules.active}
    if len(variants) > 1:
        variants[_ALL_RULES] = Rules()
    rows = []
    with step("Costing the rules", len(variants)) as advance:
        utility, response, shares = _outcome(plan, plan.scope.exposure_sets)
        for rule, rules in variants.items():
            without = _outcome(priced(plan.with_rules(rules)), plan.scope.exposure_sets)
            cost = (without[0] - utility) / (abs(without[0]) or 1.0)
            index = rule.position if rule in plan.rules.exposure_ids else None
            quota = [None] * 3 if index is None else [shares[index], without[2][index], plan.pricing.prices[index]]
            rows.append((rule.label, cost, utility, without[0], response, without[1], *quota))
            advance(1)
    return pl.DataFrame(rows, schema={"rule": pl.String, **dict.fromkeys(_NUMBERS, pl.Float64)}, orient="row")


def _outcome(plan: Planner, sets: Flags) -> tuple[float, float, Floats]:
    """A slate's expected utility and responses, and each set's share of all slots."""

    def totals(solved: Solved) -> Floats:
        listed, propensity = solved.shortlist, solved.chances().propensity
        amounts = np.vstack(
            [np.ones(len(propensity)), solved.solution.utility, listed.response, sets[:, listed.lists.items]]
        )
        return np.append(len(solved.batch.user_ids), (amounts * propensity).sum(axis=1))

    users, slots, utility, response, *in_sets = np.sum(Sample.of(plan).solve(plan, totals), axis=0)
    return utility / users, response / users, np.array(in_sets) / max(slots, 1)
