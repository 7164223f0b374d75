"""The model, as callers use it."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

import polars as pl

from purerec import defaults
from purerec.recommender import storage
from purerec.recommender.explain import Explanation
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.placements import Placement, placement_in, served_placements
from purerec.recommender.plan import Plan
from purerec.recommender.queries import Query, QueryKeywords, Users
from purerec.recommender.rules import Rules, RulesSource, rules_now
from purerec.recommender.settings import Influence, PlanKeywords, PlanSettings
from purerec.recommender.summary import describe_model


class Keywords(PlanKeywords, QueryKeywords):
    """A model's shorthands make a plan and query it."""


class Model(FittedModel):
    """Made by `purerec.fit` or `purerec.load`. It never changes, and any number of threads may use it at once."""

    def __repr__(self) -> str:
        return describe_model(self)

    @property
    def placements(self) -> tuple[str, ...]:
        """Those that the log supported."""
        return served_placements(self)

    def placement(self, name: str) -> Placement:
        return placement_in(self, name)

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
        priced: bool = True,
    ) -> Plan:
        """Settle how slates are made. That reads the whole catalogue, so keep the plan to use it more than once.

            plan = model.plan(k=6, rules={"max_per_category": 2})

        k: items in a slate.
        rules: a `Rules`, a dict of its keys, or the path of a rules file.
        explore: the share of the top k's predicted utility to give up for variety. A raw `eta` takes its place.
        influence: a number from 0 to 1 runs the paper's own objective, with that share of its display effect, in place
            of the assumed lift (docs/method.md).
        floor: the least propensity of every candidate.
        placement: where the slate is shown. "home" is for the coming weeks. With a call's `context`, "next" is the
            next item in a visit, "basket" completes an order, and "similar" gives alternatives (docs/placements.md).
        lift: False maximises response × value, and not what showing an item adds, assumed or measured (docs/lift.md).
        half: fill slates from one random half of the catalogue, as the arms of the within-slate experiment do.
        priced: False skips the pass over users that exposure rules need, for a caller who sets their prices.
        """
        settings = PlanSettings(
            k=k,
            explore=explore,
            influence=self.influences.get(placement, 0.0) if influence == "auto" else influence,
            floor=floor,
            eta=eta,
            placement=placement,
            lift=lift,
            half=half,
            may_assume=influence == "auto",
        )
        plan = Plan.unpriced(self, settings, rules_now(Rules.load(rules).in_placement(placement), self.catalogue.table))
        return plan.priced() if priced else plan

    def recommend(
        self,
        users: Users | Query = None,
        k: int = defaults.K,
        *,
        seed: int | None = None,
        threads: int | None = None,
        **keywords: Unpack[Keywords],
    ) -> pl.DataFrame:
        """`Plan.recommend`, with the keywords of `plan` too: `model.recommend("u1", k=6, explore=0)`."""
        plan, query = self._planned(k, keywords)
        return plan.recommend(users, seed, threads=threads, **query)

    def policy(self, user: Id, k: int = defaults.K, **keywords: Unpack[Keywords]) -> pl.DataFrame:
        """`Plan.policy`, with the keywords of `plan` too."""
        plan, query = self._planned(k, keywords)
        return plan.policy(user, **query)

    def explain(
        self, user: Id, items: Id | Iterable[Id] | None = None, k: int = defaults.K, **keywords: Any
    ) -> Explanation:
        """`Plan.explain`, with the keywords of `plan` too."""
        plan, query = self._planned(k, keywords)
        return plan.explain(user, items, **query)

    def rerank(
        self,
        user: Id,
        items: Iterable[Id],
        probabilities: Iterable[float],
        k: int = defaults.K,
        **keywords: Any,
    ) -> pl.DataFrame:
        """`Plan.rerank`, with the keywords of `plan` too."""
        return self.recommend([user], k, items=items, probabilities=probabilities, **keywords)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a folder. An earlier model there is replaced in one step, and anything else is refused."""
        storage.write(self, path)

    def _planned(self, k: int, keywords: Mapping[str, Any]) -> tuple[Plan, dict[str, Any]]:
        settings: dict[str, Any] = dict(keywords)
        query = {key: settings.pop(key) for key in QueryKeywords.__annotations__ if key in settings}
        return self.plan(k, **settings), query


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `Model.save` or `purerec fit` wrote: `purerec.load("shop.purerec")`.

    Raises `ModelError` if it is missing, damaged or newer than this release.
    """
    return Model(**vars(storage.read(path)))
