"""A plan: a model and its settings, from which policies are solved and slates drawn."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import polars as pl

from purerec.policy import BatchLimits
from purerec.policy.batch import ProblemBatch, Settings, solve_batch
from purerec.recommender.costs import rule_costs
from purerec.recommender.explain import explain
from purerec.recommender.explain_text import Explanation
from purerec.recommender.exposure import Pricing, solve_prices
from purerec.recommender.exposure_market import bonus_of
from purerec.recommender.job import Job
from purerec.recommender.offers import read_offers
from purerec.recommender.request import Batch, Id, ItemsByUser, Request, Users
from purerec.recommender.rules import Rules
from purerec.recommender.settings import PlanSettings, checked_seed
from purerec.recommender.shortlist import Shortlist, shortlist
from purerec.recommender.shortlist_scope import Scope
from purerec.recommender.solved import Solved
from purerec.response import Candidates, ItemLists, Pools, Search, find_candidates
from purerec.runtime.arrays import Floats

if TYPE_CHECKING:
    from purerec.recommender.model import Model

Result = TypeVar("Result")

_BATCH_USERS = 128
PROBABILITY_RANGE = 1e-12, 1 - 1e-9


def fresh_seed() -> int:
    seed = secrets.randbits(48)
    logging.getLogger("purerec").info("Drawing with seed %d", seed)
    return seed


def draw_seed(seed: int | None) -> int:
    return fresh_seed() if seed is None else checked_seed(seed)


def fingerprint_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Plan:
    """Made by `Model.plan`. It never changes, and any number of threads may use it at once."""

    model: "Model"
    settings: PlanSettings
    rules: Rules
    scope: Scope = field(repr=False)
    pricing: Pricing = field(repr=False)
    fingerprint: str  # equal for plans that give the same slates

    @classmethod
    def of(
        cls,
        model: "Model",
        settings: PlanSettings,
        rules: Rules,
        pricing: Pricing | None = None,
        scope: Scope | None = None,
    ) -> "Plan":
        """Exposure rules are priced here, unless `pricing` is given. Plans of one k and rules can share a `scope`."""
        scope = scope or Scope.of(model.snapshot, model.catalogue.items, rules, settings.k)
        fingerprint = fingerprint_of(model.fingerprint, settings, rules.fingerprint)
        plan = cls(model, settings, rules, scope, pricing or Pricing(np.zeros(len(rules.exposure))), fingerprint)
        return replace(plan, pricing=solve_prices(plan)) if rules.exposure and pricing is None else plan

    def recommend(
        self,
        users: Users = None,
        seed: int | None = None,
        *,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        threads: int | None = None,
    ) -> pl.DataFrame:
        """One slate for each of `users`, or for everyone. Without a `seed`, a fresh one is drawn and logged.

        `history` adds events that the fit did not see, and `exclude` keeps items out of this call's slates. Each is a
        list of item ids for every user asked for, a mapping from user to such a list, or a table of events.
        """
        return pl.concat(self.stream(users, seed, history=history, exclude=exclude, threads=threads), rechunk=True)

    def stream(
        self,
        users: Users = None,
        seed: int | None = None,
        *,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        threads: int | None = None,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `recommend`, a few users at a time."""
        return self.job(users, seed, history=history, exclude=exclude).run(threads)

    def job(
        self, users: Users = None, seed: int | None = None, *, history: ItemsByUser = None, exclude: ItemsByUser = None
    ) -> Job[pl.DataFrame]:
        """The work of `stream`, for any engine to run."""
        chosen = draw_seed(seed)
        return self._job(lambda solved: solved.slates(chosen), Request.of(self.model, users, history, exclude))

    def rerank(
        self,
        user: Id,
        items: Iterable[Id],
        probabilities: Iterable[float],
        seed: int | None = None,
        *,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
    ) -> pl.DataFrame:
        """A slate from candidates that another ranker scored. Its `probabilities` stand in for the model's response."""
        chosen = draw_seed(seed)
        return self.solve(*self.offered(user, items, probabilities, history=history, exclude=exclude)).slates(chosen)

    def offered(
        self,
        user: Id,
        items: Iterable[Id],
        probabilities: Iterable[float],
        *,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
    ) -> tuple[Batch, Shortlist]:
        """Another ranker's candidates, ready for `solve`."""
        offers = read_offers(self.model.catalogue, items, probabilities).among(self.scope.eligible)
        batch = Request.of(self.model, [user], history, exclude).batch(0, 1)
        batch = batch._replace(contexts=["".join(batch.contexts or []) + offers.context])
        candidates = self._candidates(batch, self.model.no_pools, offers.lists)
        return batch, self._shortlist(candidates, [offers.probabilities_of(candidates.lists)])

    def policy(self, user: Id, *, history: ItemsByUser = None, exclude: ItemsByUser = None) -> pl.DataFrame:
        """Each of one user's candidates with its probability and utility, the likeliest first."""
        return self.policies([user], history=history, exclude=exclude).drop("user_id")

    def policies(
        self, users: Users = None, *, history: ItemsByUser = None, exclude: ItemsByUser = None
    ) -> pl.DataFrame:
        """`policy` for each of `users`, or for everyone, with a `user_id` column."""
        return pl.concat(
            self.map_solved(Solved.policies, Request.of(self.model, users, history, exclude)), rechunk=True
        )

    def slot_probabilities(self, users: Users = None) -> pl.DataFrame:
        """Every item and slot that a user's slate can hold, with its chance."""
        return pl.concat(self.map_solved(Solved.slot_probabilities, Request.of(self.model, users)), rechunk=True)

    def explain(
        self,
        user: Id,
        items: Id | Iterable[Id] | None = None,
        *,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
    ) -> Explanation:
        """The reasons for each item that `user` can be shown, and why any of `items` is absent."""
        return explain(self, Request.of(self.model, [user], history, exclude).batch(0, 1), items)

    def costs(self) -> pl.DataFrame:
        """For each rule, a slate's predicted `utility`, its `utility_without` that rule, and the share lost, `cost`."""
        return rule_costs(self)

    def map_solved(
        self, read: Callable[[Solved], Result], request: Request, threads: int | None = None
    ) -> Iterator[Result]:
        """Solve the request a batch at a time, and yield what `read` makes of each, in order."""
        return self._job(read, request).run(threads)

    def _job(self, read: Callable[[Solved], Result], request: Request) -> Job[Result]:
        def work(start: int) -> Result:
            batch = request.batch(start, start + _BATCH_USERS)
            return read(self.solve(batch, self.shortlist(batch)))

        return Job(work, len(request.user_ids), _BATCH_USERS)

    def shortlist(self, batch: Batch) -> Shortlist:
        """The batch's scored candidates. Plans with the same model, k and rules have the same ones."""
        candidates = self._candidates(batch, self.scope.aisles, ItemLists.empty(len(batch.user_ids)))
        return self._shortlist(candidates, self.model.responder.probabilities(batch.audience, candidates))

    def solve(self, batch: Batch, listed: Shortlist) -> Solved:
        problems = self.problems(batch, listed)
        eta = self.pricing.tie_eta or self.settings.eta
        solution = solve_batch(problems, Settings(self.settings.influence, self.settings.explore, eta))
        return Solved(batch, listed, problems, solution, self.model.catalogue.items["item_id"], self.fingerprint)

    def problems(self, batch: Batch, listed: Shortlist) -> ProblemBatch:
        model, audience = self.model, batch.audience
        beliefs = model.gaussians.beliefs(model.snapshot, audience.group, listed.lists, listed.category_events)
        stages = tuple(
            model.responder.utility_stage(head, audience.vectors, np.clip(probability, *PROBABILITY_RANGE))
            for head, probability in zip(model.responder.heads.stages, listed.stages, strict=False)
        )
        return ProblemBatch(
            offsets=listed.lists.offsets,
            means=beliefs.means,
            covariances=model.gaussians.covariances,
            cells=beliefs.cells,
            spread=beliefs.spread,
            value=listed.value,
            bonus=bonus_of(self.pricing.prices, self.scope.exposure_sets[:, listed.lists.items]),
            stages=stages,
            display=model.display,
            limits=self._limits(listed),
        )

    def _limits(self, listed: Shortlist) -> BatchLimits:
        limits, rules = BatchLimits(self.settings.k, self.settings.floor), self.rules
        if rules.max_per_category:
            category = self.model.snapshot.item_category[listed.lists.items]
            limits = limits._replace(category=category, max_per_category=min(rules.max_per_category, limits.k))
        if rules.min_new_items:
            limits = limits._replace(new=~listed.seen, min_new=rules.min_new_items)
        if rules.relevance_floor:
            limits = limits._replace(relevance=listed.response, relevance_floor=rules.relevance_floor)
        return limits

    def _candidates(self, batch: Batch, aisles: Pools, included: ItemLists) -> Candidates:
        search = Search(aisles, int(self.model.responder.signal.bar), included, batch.excluded)
        return find_candidates(self.model.snapshot, batch.audience, search)

    def _shortlist(self, candidates: Candidates, stages: list[Floats]) -> Shortlist:
        return shortlist(candidates, stages, self.model.snapshot, self.scope.cut)
