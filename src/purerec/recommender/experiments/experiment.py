"""Serving arms: each user gets their arm's slate, logged with what `estimate` and `compare` will need."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Unpack

import polars as pl

from purerec import defaults
from purerec.data.logs import LISTING
from purerec.recommender import storage
from purerec.recommender.experiments.arms import ONE_ARM, Arm, Arms, read_arms
from purerec.recommender.experiments.assignment import ArmPolicy, Assignment, LogRows
from purerec.recommender.fitted import FittedModel
from purerec.recommender.job import Job
from purerec.recommender.layout import SlateLayout
from purerec.recommender.plan import Plan, Recommender
from purerec.recommender.planning import PlanMaker
from purerec.recommender.queries import (
    Batch,
    Query,
    QueryKeywords,
    ResolvedQuery,
    SingleQuery,
    Users,
    moment_of,
    resolve_together,
)
from purerec.recommender.rules import Rules, SlateRules
from purerec.recommender.settings import PlanKeywords, draw_seed, fingerprint_of
from purerec.runtime.errors import InputError

Time = datetime | str | None
ByModel = dict[FittedModel, ResolvedQuery]  # one query, in the experiment's model and in each arm's
Singles = dict[FittedModel, SingleQuery]

_SHAPE_CANDIDATES = "model", "rules", "new_share", "placement"


class Experiment(Recommender):
    """A plan for each arm. It never changes, and any number of threads may use it at once.

        log = Experiment(model, "arms.toml", k=6).recommend(seed=1)

    arms: an `Arms`, the path of arms.toml, "recommended" or "within-slate" (docs/experiments.md).
        Without it, everyone is in one arm.
    k, settings: as for `Model.plan`. An arm's own settings replace them.

    A user's slate is drawn from their own arm's plan, but every arm's policy is solved for them, since the log
    records how likely each item was over all arms.
    """

    def __init__(
        self,
        model: PlanMaker,
        arms: Arms | str | os.PathLike[str] | None = None,
        k: int = defaults.K,
        **settings: Unpack[PlanKeywords],
    ) -> None:
        self.model = model
        self.arms = ONE_ARM if arms is None else arms if isinstance(arms, Arms) else read_arms(arms)
        self._treated = [arm for arm in self.arms.arms if not arm.holdout]
        self.plans = {arm.name: _plan(model, arm, k, settings) for arm in self._treated}
        self._placements = {name: plan.settings.placement for name, plan in self.plans.items()}
        usual = next(iter(self._placements.values())) if settings.get("block") else settings.get("placement", "home")
        self._placements |= {arm.name: usual for arm in self.arms.arms if arm.holdout}
        # Arms with the same model, rules, placement and aim have the same candidates. The first finds those for all.
        sources = [
            (self.plans[arm.name].settings.ranking, *map(arm.settings.get, _SHAPE_CANDIDATES)) for arm in self._treated
        ]
        self._finders = [self._treated[sources.index(source)].name for source in sources]
        self.fingerprint = fingerprint_of(self.arms.label, [plan.fingerprint for plan in self.plans.values()])

    def job(
        self, users: Users | Query = None, seed: int | None = None, **query: Unpack[QueryKeywords]
    ) -> Job[pl.DataFrame]:
        asked = Query.of(users, seed, **query)
        resolved, time = self.resolve(asked), moment_of(asked.time)
        count, size = len(resolved[self.model].rows), min(one.batch_users for one in resolved.values())
        return Job(lambda start: self._log_rows(resolved, start, start + size, time).frame(), count, size)

    def layout(self, *columns: str) -> SlateLayout:
        catalogues = [self.model.catalogue, *(plan.model.catalogue for plan in self.plans.values())]
        return SlateLayout.of(catalogues, columns, max((plan.settings.k for plan in self.plans.values()), default=0))

    def resolve(self, query: Query) -> ByModel:
        """Check a query, and settle its seed."""
        query = query._replace(seed=draw_seed(query.seed))
        own = ResolvedQuery.of(self.model, query)
        others = {plan.model for plan in self.plans.values()} - {self.model}
        return {self.model: own} | {
            one: ResolvedQuery.of(one, query._replace(user=own.ids, segment=None)) for one in others
        }

    def prepare(self, query: Query) -> Singles:
        """Check a server's query, of one user and with a seed. `joined_queries` resolves several of these at once."""
        models = dict.fromkeys((self.model, *(plan.model for plan in self.plans.values())))
        return {model: SingleQuery.of(model, query) for model in models}

    def assign(self, queries: ByModel, time: Time = None, unit_ids: Sequence[str] | None = None) -> LogRows:
        """A slate for each of the `joined_queries`, which does not depend on the others.

        unit_ids: the id that chooses each one's arm, where that is not always the user's own.
        """
        return self._log_rows(queries, 0, len(queries[self.model].rows), time, unit_ids)

    def costs(self) -> pl.DataFrame:
        """What the arms are predicted to earn, on a sample of users: `Experiment(model, "recommended").costs()`.

        Returns each `arm`, its `share` of the users, the `value` of one of its slates, and as `cost` the share of the
        best plan's value that it gives up. The value is what the slate adds, by the measured lift or else the assumed
        one. It is response × value unless every arm's model has one of those.
        """
        values = {name: plan.slate_value(self._adds_value) for name, plan in self.plans.items()}
        whole = [plan.with_settings(half=None) for plan in self.plans.values() if plan.settings.half]
        best = max([*values.values(), *(plan.slate_value(self._adds_value) for plan in whole[:1])])
        rows = [(arm.name, arm.share, float(values.get(arm.name, 0))) for arm in self.arms.arms]
        table = pl.DataFrame(rows, ["arm", "share", "value"], orient="row")
        return table.with_columns(cost=(best - pl.col("value")) / (abs(best) or 1.0))

    def describe_cost(self) -> str:
        """`costs` as sentences."""
        table = self.costs()
        arms = (
            f"{arm} ({share:.0%} of users) gives up {cost:.0%}" for arm, share, _, cost in table.iter_rows() if cost
        )
        measure = "the value that the slates add"
        if not self._adds_value:
            measure = "the slates' predicted response × value"
        elif not all(plan.lift for plan in self.plans.values()):
            measure = "the value that the slates are assumed to add"
        total = table["share"].dot(table["cost"])
        return f"While it runs, the experiment costs about {total:.0%} of {measure}: {', '.join(arms) or 'nothing'}."

    @property
    def _adds_value(self) -> bool:
        return all(plan.model.lift_to_maximise(plan.settings.placement) for plan in self.plans.values())

    def revised(self, revise: Callable[[Plan], Plan]) -> "Experiment":
        """The same split of the users, with the same change made to every arm's plan."""
        revised = copy(self)
        revised.plans = {name: revise(plan) for name, plan in self.plans.items()}
        revised.fingerprint = fingerprint_of(self.fingerprint, [plan.fingerprint for plan in revised.plans.values()])
        return revised

    def arm_policies(self, users: Users = None) -> list[ArmPolicy]:
        """Every arm's policies for `users`, held all at once."""
        resolved = self.resolve(Query(users, seed=0))
        return self.solve({model: one.batch(0, len(one.rows)) for model, one in resolved.items()})

    def assignment(self, seed: int | list[int], time: Time, given_arm: bool = False) -> Assignment:
        days = self.model.horizon / timedelta(days=1) if self.model.horizon else None
        return Assignment(self.arms, self.fingerprint, seed, moment_of(time), self._placements, days, given_arm)

    def _log_rows(
        self, resolved: ByModel, start: int, stop: int, time: Time, unit_ids: Sequence[str] | None = None
    ) -> LogRows:
        own = resolved[self.model]
        assert own.seed is not None
        user_ids = own.ids[start:stop]
        policies = self.solve(
            {model: resolved[model].batch(start, stop) for model in {p.model for p in self.plans.values()}}
        )
        return self.assignment(own.seed, time).log_rows(user_ids, policies, own.logged_contexts(start, stop), unit_ids)

    def solve(self, batches: Mapping[FittedModel, Batch]) -> list[ArmPolicy]:
        """Every arm's policies for the same users, who come as a batch in each arm's model."""
        finders = {name: self.plans[name] for name in self._finders}
        found = {name: (batches[plan.model], plan.shortlist(batches[plan.model])) for name, plan in finders.items()}
        policies = []
        for arm, finder in zip(self._treated, self._finders, strict=True):
            solved = self.plans[arm.name].solve(*found[finder], self.fingerprint)
            policies.append(ArmPolicy(arm.name, arm.share, solved))
        return policies


def joined_queries(queries: Sequence[Singles]) -> ByModel:
    return {model: resolve_together(model, [query[model] for query in queries]) for model in queries[0]}


def _plan(model: PlanMaker, arm: Arm, k: int, shared: PlanKeywords) -> Plan:
    settings = {**shared, **arm.settings}
    try:
        if "rules" in arm.settings:
            # The stock and the blocks are the same in every arm, unless its own rules have theirs.
            rules, usual = Rules.load(arm.settings["rules"]), Rules.load(shared.get("rules"))
            stock = usual.stock if rules.stock is None else rules.stock
            settings["rules"] = replace(rules, stock=stock, block={**usual.block, **rules.block})
        if shared.get("block"):
            settings["placement"] = shared.get("placement", "home")
        if shared.get("block") == LISTING:  # It shows every item, so a half would only spoil its order.
            settings.pop("half", None)
        if new_items := math.ceil(round(settings.pop("new_share", 0) * k, 6)):
            settings["rules"] = Rules.load(settings.get("rules")).narrowed(SlateRules(min_new_items=new_items))
        own = settings.pop("model", model)
        return (own if isinstance(own, PlanMaker) else type(model)(**vars(storage.read(own)))).plan(k, **settings)
    except InputError as error:
        raise InputError(f"arm {arm.name!r}: {error}" if arm.settings else str(error)) from error
