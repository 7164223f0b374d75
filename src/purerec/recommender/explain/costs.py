"""What each rule costs: predicted utility with all the rules, and with that one left out."""

from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.recommender.exposure import priced
from purerec.recommender.lift import normal_interval
from purerec.recommender.pipeline import Planner, Sample, Solved
from purerec.recommender.rules import RuleId, Rules
from purerec.runtime.arrays import Flags, Floats
from purerec.runtime.progress import step

_ALL_RULES = RuleId("all rules", ())
_NUMBERS = "cost", "utility", "utility_without", "response", "response_without", "share", "share_without", "price"
_ADDED = "added", "added_without", "added_lost_low", "added_lost_high"


class SlateTotals(NamedTuple):
    """The expected totals of one slate."""

    utility: float
    response: float
    shares: Floats  # each set's share of all slots
    added: Floats  # the value added, then its slopes. Empty until lift is measured


def rule_costs(plan: Planner) -> pl.DataFrame:
    """See `Plan.costs`. Without a rule, the other exposure rules are priced afresh, so that they still hold."""
    variants = {rule: plan.rules.without(rule) for rule in plan.rules.active}
    if len(variants) > 1:
        # These two loosen the defaults, so a plan without them would be the more restricted one.
        variants[_ALL_RULES] = Rules(include_items=plan.rules.include_items, max_per_family=plan.rules.max_per_family)
    rows = []
    with step("Costing the rules", len(variants)) as advance:
        with_rule = slate_totals(plan, plan.scope.exposure_sets)
        for rule, rules in variants.items():
            without_rule = slate_totals(priced(plan.with_rules(rules)), plan.scope.exposure_sets)
            cost = (without_rule.utility - with_rule.utility) / (abs(without_rule.utility) or 1.0)
            index = rule.position if rule in plan.rules.exposure_ids else None
            quota = (
                [None] * 3
                if index is None
                else [with_rule.shares[index], without_rule.shares[index], plan.pricing.prices[index]]
            )
            rows.append(
                [
                    rule.label,
                    cost,
                    with_rule.utility,
                    without_rule.utility,
                    with_rule.response,
                    without_rule.response,
                    *quota,
                ]
            )
            if plan.lift:
                lost = without_rule.added - with_rule.added
                interval = normal_interval(lost[0], plan.lift.error_of(lost[1:]))
                rows[-1] += with_rule.added[0], without_rule.added[0], interval.low, interval.high
            advance(1)
    numbers = _NUMBERS + _ADDED if plan.lift else _NUMBERS
    return pl.DataFrame(rows, schema={"rule": pl.String, **dict.fromkeys(numbers, pl.Float64)}, orient="row")


def slate_totals(plan: Planner, sets: Flags) -> SlateTotals:
    """Average over a sample of users. `sets` (sets, items) flags the item sets whose shares are wanted."""

    def totals(solved: Solved) -> Floats:
        listed, propensity = solved.shortlist, solved.chances().propensity
        amounts = np.vstack(
            [np.ones(len(propensity)), solved.solution.utility, listed.response, sets[:, listed.lists.items]]
        )
        added = solved.added() if plan.lift else ()
        return np.hstack([len(solved.batch.user_ids), (amounts * propensity).sum(axis=1), *added])

    (users, slots, utility, response), in_sets, added = np.split(
        np.sum(Sample.of(plan).solve(plan, totals), axis=0), [4, 4 + len(sets)]
    )
    return SlateTotals(utility / users, response / users, in_sets / max(slots, 1), added / users)
