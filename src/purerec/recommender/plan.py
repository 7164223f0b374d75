"""A plan: a model and its settings, from which policies are solved and slates drawn."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from purerec.recommender.explain import Explanation, explain_batch, rule_costs
from purerec.recommender.exposure import priced
from purerec.recommender.fitted import Id
from purerec.recommender.job import Job
from purerec.recommender.layout import SlateLayout
from purerec.recommender.pipeline import Planner, Sample, Solved, pairs_of
from purerec.recommender.queries import Query, QueryKeywords, ResolvedQuery, Users
from purerec.recommender.rules import SlateRules
from purerec.recommender.settings import draw_seed

_SAMPLE_USERS = 1000


class Recommender(ABC):
    """What a `Plan` and an `Experiment` both do."""

    def recommend(
        self,
        users: Users | Query = None,
        seed: int | None = None,
        *,
        threads: int | None = None,
        **query: Unpack[QueryKeywords],
    ) -> pl.DataFrame:
        """Draw one slate for each user.

            plan.recommend(["u1", "u2"], seed=1, history={"u1": ["p5"]}, exclude=["p7"])

        users: one id or several, or a `Query`, which describes the seed and the other keywords too.
        threads: by default, every core that this process may use.

        Returns a row for each slot: `slate_id`, `user_id`, `slot` (from 1), `item_id`, `propensity` (the exact chance
        that the item is in this user's slate), `slot_propensity` (that it is in this slot), `response` (the predicted
        chance of one), `value` (of one purchase), `cold` (the user has no history) and `lift` (the rise in that chance
        from being shown, null until measured). An `Experiment` adds the columns of a slate log (docs/experiments.md).
        """
        return pl.concat(self.stream(users, seed, threads=threads, **query), rechunk=True)

    def stream(
        self,
        users: Users | Query = None,
        seed: int | None = None,
        *,
        threads: int | None = None,
        **query: Unpack[QueryKeywords],
    ) -> Iterator[pl.DataFrame]:
        """The rows of `recommend`, a few users at a time."""
        return self.job(users, seed, **query).run(threads)

    @abstractmethod
    def job(
        self, users: Users | Query = None, seed: int | None = None, **query: Unpack[QueryKeywords]
    ) -> Job[pl.DataFrame]:
        """The work of `stream`, for any engine to run."""

    @abstractmethod
    def layout(self, *columns: str) -> SlateLayout:
        """Put slates in the form that another tool takes, with these columns of the items table.

            plan.layout("name", "price").wide(plan.recommend())

        The result's `long(slates)` adds the columns to each row, and its `wide(slates)` gives one row a user.
        """

    def rerank(
        self, user: Id, items: Iterable[Id], probabilities: Iterable[float], seed: int | None = None, **query: Any
    ) -> pl.DataFrame:
        """Draw a slate from candidates that another ranker scored.

            plan.rerank("u1", ["p3", "p9", "p4"], [0.08, 0.05, 0.01])

        probabilities: the calibrated chance of a response to each of `items`. They stand in for the model's own.
            Items that the model lacks are skipped, with a warning that counts them.

        Takes the other keywords of `recommend`, and returns its columns.
        """
        return self.recommend([user], seed, items=items, probabilities=probabilities, **query)


class Plan(Planner, Recommender):
    """Made by `Model.plan`. It never changes, and any number of threads may use it at once."""

    def job(
        self, users: Users | Query = None, seed: int | None = None, **query: Unpack[QueryKeywords]
    ) -> Job[pl.DataFrame]:
        asked = Query.of(users, seed, **query)
        chosen = draw_seed(asked.seed)
        return ResolvedQuery.of(self.model, asked).job(lambda batch: self.solve(batch).slates(chosen))

    def layout(self, *columns: str) -> SlateLayout:
        return SlateLayout.of([self.model.catalogue], columns, self.settings.k)

    def policy(self, user: Id | Query, **query: Unpack[QueryKeywords]) -> pl.DataFrame:
        """List one user's candidates, the likeliest first: `plan.policy("u1")`. It takes the keywords of `recommend`.

        Returns `item_id`, `probability` (the item's share of the slate), `propensity`, `response`, `value`,
        `prior_utility` (lift × value, by the assumed lift until one is measured), `utility` (with the display effect)
        and `lift` (in a slot of the usual height).
        """
        return self.policies(_one(user), **query).drop("user_id")

    def policies(self, users: Users | Query = None, **query: Unpack[QueryKeywords]) -> pl.DataFrame:
        """`policy` for each of `users`, or for everyone, with a `user_id` column."""
        return pl.concat(self.map_solved(Solved.policies, self.resolve(users, **query)), rechunk=True)

    def slot_probabilities(self, users: Users | Query = None, **query: Unpack[QueryKeywords]) -> pl.DataFrame:
        """Every `item_id` and `slot` that each user's slate can hold, with its `slot_propensity`."""
        resolved = self.resolve(users, **query)
        return pl.concat(self.map_solved(Solved.slot_probabilities, resolved), rechunk=True)

    def explain(self, user: Id | Query, items: Id | Iterable[Id] | None = None, **query: Any) -> Explanation:
        """Give the reasons for each item that `user` can be shown, and say why any of `items` is absent.

        `print(plan.explain("u1", items=["p10"]))` gives them as text. It takes the keywords of `recommend`.
        """
        return explain_batch(self, self.resolve(_one(user), **query).batch(), items)

    def costs(self) -> pl.DataFrame:
        """For each rule, a slate's predicted `utility`, its `utility_without` that rule, and the share lost, `cost`.

        Once lift is measured, it also gives the value that a slate adds, and what the rule takes from that.
        """
        return rule_costs(self)

    def most_shown(self, count: int = 10) -> pl.DataFrame:
        """The items that fill the most slates: `item_id`, `name`, `category` and their `share` of a sample of users."""

        def totals(solved: Solved) -> np.ndarray:
            return np.bincount(solved.shortlist.lists.items, solved.chances().propensity, len(items))

        items, sample = self.model.catalogue.items, Sample.of(self, _SAMPLE_USERS)
        shown = items.select("item_id", "name", "category", share=sum(sample.solve(self, totals)) / sample.users)
        return shown.filter(pl.col("share") > 0).sort("share", descending=True, maintain_order=True).head(count)

    def slate_value(self, added: bool = True) -> float:
        """What one slate is predicted to add, on a sample of users, by the model's measured or assumed lift.

        It is response × value if the model has neither, or with `added=False`.
        """
        lift = self.model.lift_to_maximise(self.settings.placement) if added else None

        def total(solved: Solved) -> float:
            if lift and solved.lift:
                return solved.added()[0]
            listed = solved.shortlist
            gain = lift.predict(pairs_of(listed, solved.log_slot)) if lift else listed.response
            return float(solved.chances().propensity @ (gain * listed.value))

        sample = Sample.of(self, _SAMPLE_USERS)
        return sum(sample.solve(self, total)) / max(sample.users, 1)

    def priced(self) -> "Plan":
        """With the prices at which its exposure rules hold, where it has none yet."""
        return priced(self)

    def with_settings(self, **changes: Any) -> "Plan":
        """The plan with other settings, but for k and the placement. It shares this one's candidates where it can."""
        settings = replace(self.settings, **changes, may_assume=self.settings.may_assume and "influence" not in changes)
        scope = self.scope if settings.ranking == self.settings.ranking else None
        plan = self.unpriced(self.model, settings, self.rules, scope)
        return replace(plan, sample_time=self.sample_time).priced()

    def narrowed(self, asked: SlateRules) -> "Plan":
        """The plan under its own rules and a request's. Exposure prices stay, so it needs no pass over users."""
        return self.with_rules(self.rules.narrowed(asked), self.pricing)


def _one(user: Id | Query) -> list[Id] | Query:
    return user if isinstance(user, Query) else [user]
