"""A model that makes plans, which is all that experiments and pages need of one."""

from typing import Literal

from purerec import defaults
from purerec.data.logs import LISTING
from purerec.recommender.fitted import FittedModel
from purerec.recommender.plan import Plan
from purerec.recommender.rules import Rules, RulesSource, block_named, rules_in_block, rules_in_listing, rules_now
from purerec.recommender.settings import Influence, PlanSettings


class PlanMaker(FittedModel):
    def plan(
        self,
        k: int = defaults.K,
        rules: RulesSource = None,
        explore: float = defaults.EXPLORE,
        influence: Influence = "auto",
        floor: float = 0.0,
        eta: float | None = None,
        placement: str = "home",
        *,
        lift: bool = True,
        half: Literal[1, 2] | None = None,
        block: str | None = None,
        priced: bool = True,
    ) -> Plan:
        """Decide how slates are made. This reads the whole catalogue, so keep the plan to use it more than once.

            plan = model.plan(k=6, rules={"max_per_category": 2})

        k: items in a slate.
        rules: a `Rules`, a dict of its keys, or the path of a rules file.
        explore: the share of the top k's predicted utility to give up for variety. A raw `eta` takes its place.
        influence: a number from 0 to 1 runs the paper's own objective, with that share of its display effect, in place
            of the assumed lift (docs/method.md).
        floor: the least propensity of every candidate.
        placement: where the slate is shown. "home" is for the coming weeks. With a call's `context`, "next" is the
            next item in a visit, "basket" completes an order, and "similar" gives alternatives (docs/pages.md).
        lift: False maximises response × value, and not what showing an item adds (docs/experiments.md).
        half: fill slates from one random half of the catalogue, as the arms of the within-slate experiment do.
        block: the name of a block, which then decides the placement and adds its rules (docs/pages.md).
        priced: False skips the pass over users that exposure rules need, for a caller who sets their prices.
        """
        rules = Rules.load(rules)
        if block is None:
            rules = rules.in_placement(placement)
        elif block == LISTING:
            rules, lift, half, floor = rules_in_listing(rules, k), False, None, 0.0
        else:
            named = block_named(rules, block)
            placement, rules = str(named.placement), rules_in_block(rules, named, k)
            explore, eta, floor = (explore, eta, floor) if named.explore is None else (named.explore, None, 0.0)
        settings = PlanSettings(
            k=k,
            explore=explore,
            influence=self.influences.get(placement, 0.0) if influence == "auto" else influence,
            floor=floor,
            eta=eta,
            placement=placement,
            lift=lift,
            half=half,
            block=block,
            may_assume=influence == "auto",
        )
        plan = Plan.unpriced(self, settings, rules_now(rules, self.catalogue.table))
        return plan.priced() if priced else plan
