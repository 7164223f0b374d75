"""The model, as callers use it."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import polars as pl

from purerec import defaults
from purerec.recommender import storage
from purerec.recommender.experiments import Arms
from purerec.recommender.explain import Explanation
from purerec.recommender.fitted import Id
from purerec.recommender.pages import FIRST_PAGE, Page, find_audience, sort_for_user
from purerec.recommender.placements import Placement, placement_in, served_placements
from purerec.recommender.plan import Plan
from purerec.recommender.plan_cache import cached_plan
from purerec.recommender.planning import PlanMaker
from purerec.recommender.queries import Query, QueryKeywords, Users, split_keywords
from purerec.recommender.settings import PlanKeywords
from purerec.recommender.summary import describe_model


class Keywords(PlanKeywords, QueryKeywords):
    """A model's shorthands make a plan and query it."""


class Model(PlanMaker):
    """Made by `purerec.fit` or `purerec.load`. It never changes, and any number of threads may use it at once."""

    def __repr__(self) -> str:
        return describe_model(self)

    @property
    def placements(self) -> tuple[str, ...]:
        """The learnt ones that the log supported. The lists, such as best sellers, need no learning."""
        return served_placements(self, with_lists=False)

    def placement(self, name: str) -> Placement:
        return placement_in(self, name)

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

    def page(
        self,
        users: Users | Query,
        blocks: str | Iterable[str],
        k: int | None = None,
        *,
        seed: int | None = None,
        arms: Arms | str | os.PathLike[str] | None = None,
        **keywords: Unpack[Keywords],
    ) -> pl.DataFrame:
        """Fill several blocks, with no product twice.

            model.page("u1", ["similar", "bought-together"], context=["p3"], k=4)

        It makes a `Page` and calls its `recommend`. To show more of a block, pass the earlier slates as `exclude`.
        """
        settings, query = split_keywords(keywords)
        names = [blocks] if isinstance(blocks, str) else list(blocks)
        return cached_plan(Page, self, blocks=names, arms=arms, k=k, **settings).recommend(users, seed, **query)

    def sort(
        self,
        user: Id,
        items: Iterable[Id] | None = None,
        *,
        ranked: bool = False,
        k: int = FIRST_PAGE,
        seed: int = 0,
        arms: Arms | str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> pl.DataFrame:
        """All of these items, in the order for this user: `model.sort("u1", ["p9", "p2", "p5"])`.

        An unknown item keeps its place, and what is sold out goes last. `where` can pick the items in their stead.
        ranked: they are the results of a search, the most relevant first.
        k: the slots of the first page, which are drawn and have propensities.
        seed: the same one gives the same order, so that pages neither repeat nor skip.
        arms: as for `Experiment`. A holdout gets the order that was given.
        keywords: those of `plan` and `recommend`. The `context` is the visit's views.

        Returns `slate_id`, `user_id`, `slot`, `item_id`, `propensity`, `slot_propensity`, `response` and `on_sale`.
        """
        return sort_for_user(self, user, items, ranked=ranked, k=k, seed=seed, arms=arms, keywords=keywords)

    def audience(
        self, items: Id | Iterable[Id], n: int, *, holdout: float = 0.0, seed: int | None = None, **keywords: Any
    ) -> pl.DataFrame:
        """The `n` users to whom showing these products adds most value: `model.audience(["p7"], n=300)`.

        holdout: also choose this share of users who are not told, so that `compare` can measure the mailing.
        keywords: those of `plan` and `recommend`, such as `rules`, `log`, `segment` and `time`.

        Returns a slate log, the best user first. It has a row for each user and product, and a row with no
        item for each user who is held out.
        """
        return find_audience(self, items, n, holdout, seed, keywords)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a folder. An earlier model there is replaced in one step, and anything else is refused."""
        storage.write(self, path)

    def _planned(self, k: int, keywords: Mapping[str, Any]) -> tuple[Plan, dict[str, Any]]:
        settings, query = split_keywords(keywords)
        return cached_plan(type(self).plan, self, k=k, **settings), query


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `Model.save` or `purerec fit` wrote: `purerec.load("shop.purerec")`.

    Raises `ModelError` if it is missing, damaged or newer than this release.
    """
    return Model(**vars(storage.read(path)))
