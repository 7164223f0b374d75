"""Serving arms: each user gets their arm's slate, logged with what `estimate` and `compare` will need."""

import os
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Unpack

import polars as pl

from purerec.data import as_ids, parse_time
from purerec.recommender.arms import ONE_ARM, Arm, Arms, read_arms
from purerec.recommender.assignment import LOG_SCHEMA, ArmPolicy, Assignment, Columns, LogRows
from purerec.recommender.job import Job
from purerec.recommender.model import Model, load
from purerec.recommender.plan import Plan, draw_seed, fingerprint_of
from purerec.recommender.request import Batch, Id, ItemsByUser, Request, Users
from purerec.recommender.settings import PlanKeywords
from purerec.recommender.shortlist import Shortlist
from purerec.runtime.errors import InputError

Finder = Callable[[Plan], tuple[Batch, Shortlist]]

_BATCH_USERS = 256


class Experiment:
    """A plan for each arm. It never changes, and any number of threads may use it at once.

    `arms` is an `Arms` or the path of arms.toml; without it, everyone is in one arm. An arm's own settings replace
    `settings`. Its slates are drawn from its own plan, but every arm's policy is solved for each user, since the log
    records how likely each item was over all of them.
    """

    def __init__(
        self,
        model: Model,
        arms: Arms | str | os.PathLike[str] | None = None,
        k: int = 10,
        **settings: Unpack[PlanKeywords],
    ) -> None:
        self.model = model
        self.arms = ONE_ARM if arms is None else arms if isinstance(arms, Arms) else read_arms(arms)
        self._showing = [arm for arm in self.arms.arms if not arm.holdout]
        self.plans = {arm.name: _plan(model, arm, k, settings) for arm in self._showing}
        # Arms with the same model and rules have the same candidates. The first of them finds those for all.
        sources = [(arm.settings.get("model"), arm.settings.get("rules")) for arm in self._showing]
        self._finders = [self._showing[sources.index(source)].name for source in sources]
        self._contrasted = self._arms_differing_in_influence()
        self.fingerprint = fingerprint_of(self.arms.label, [plan.fingerprint for plan in self.plans.values()])

    def recommend(
        self,
        users: Users = None,
        seed: int | None = None,
        *,
        time: datetime | str | None = None,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        threads: int | None = None,
    ) -> pl.DataFrame:
        """`Plan.recommend` as a slate log. `time` is when the slates are shown, by default now."""
        return pl.concat(self.stream(users, seed, time=time, history=history, exclude=exclude, threads=threads))

    def stream(
        self,
        users: Users = None,
        seed: int | None = None,
        *,
        time: datetime | str | None = None,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        threads: int | None = None,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `recommend`, a few users at a time."""
        return self.job(users, seed, time=time, history=history, exclude=exclude).run(threads)

    def job(
        self,
        users: Users = None,
        seed: int | None = None,
        *,
        time: datetime | str | None = None,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
    ) -> Job[pl.DataFrame]:
        """The work of `stream`, for any engine to run."""
        deal = self._deal(seed, time)
        everyone = Request.of(self.model, users, history, exclude)
        requests = {plan.model: everyone for plan in self.plans.values()}
        requests |= {
            model: Request.of(model, everyone.user_ids, history, exclude)
            for model in requests
            if model is not self.model
        }

        def work(start: int) -> pl.DataFrame:
            def candidates(plan: Plan) -> tuple[Batch, Shortlist]:
                batch = requests[plan.model].batch(start, start + _BATCH_USERS)
                return batch, plan.shortlist(batch)

            user_ids = everyone.user_ids[start : start + _BATCH_USERS]
            return self._assign(user_ids, candidates, deal).frame()

        return Job(work, len(everyone.user_ids), _BATCH_USERS)

    def revised(self, revise: Callable[[Plan], Plan]) -> "Experiment":
        """The same split of the users, with the same change made to every arm's plan."""
        revised = copy(self)
        revised.plans = {name: revise(plan) for name, plan in self.plans.items()}
        revised.fingerprint = fingerprint_of(self.fingerprint, [plan.fingerprint for plan in revised.plans.values()])
        return revised

    def rerank(
        self,
        user: Id,
        items: Iterable[Id],
        probabilities: Iterable[float],
        seed: int | None = None,
        *,
        time: datetime | str | None = None,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
    ) -> pl.DataFrame:
        """`Plan.rerank` as a slate log."""
        offers = list(items), list(probabilities)
        return pl.DataFrame(
            self.assign(user, seed, time=time, history=history, exclude=exclude, offers=offers), LOG_SCHEMA
        )

    def assign(
        self,
        user: Id,
        seed: int | None = None,
        *,
        time: datetime | str | None = None,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        offers: tuple[list[Id], list[float]] | None = None,
    ) -> Columns:
        """One user's rows of the log as lists, for a server. `offers` are the items and probabilities of a rerank."""

        def candidates(plan: Plan) -> tuple[Batch, Shortlist]:
            if offers is not None:
                return plan.offered(user, *offers, history=history, exclude=exclude)
            batch = Request.of(plan.model, [user], history, exclude).batch(0, 1)
            return batch, plan.shortlist(batch)

        return self._assign(
            as_ids([user], self.model.users["user_id"]), candidates, self._deal(seed, time)
        ).of_one_user()

    def showings(self, users: Users = None) -> list[ArmPolicy]:
        """Every arm's policies for `users`, held all at once."""
        user_ids = Request.of(self.model, users).user_ids

        def candidates(plan: Plan) -> tuple[Batch, Shortlist]:
            batch = Request.of(plan.model, user_ids).batch(0, len(user_ids))
            return batch, plan.shortlist(batch)

        return self._solve(candidates)

    def _deal(self, seed: int | None, time: datetime | str | None) -> Assignment:
        moment = datetime.now(UTC) if time is None else parse_time(time)
        return Assignment(self.arms, self.fingerprint, draw_seed(seed), moment)

    def _assign(self, user_ids: pl.Series, candidates: Finder, deal: Assignment) -> LogRows:
        held_out = all(self.arms.arm_of(user_id).holdout for user_id in user_ids)
        return deal.log_rows(user_ids, [] if held_out else self._solve(candidates))

    def _solve(self, candidates: Finder) -> list[ArmPolicy]:
        found = {name: candidates(self.plans[name]) for name in dict.fromkeys(self._finders)}
        showings = []
        for arm, finder in zip(self._showing, self._finders, strict=True):
            plan = self.plans[arm.name]
            solved = replace(plan.solve(*found[finder]), fingerprint=self.fingerprint)
            showings.append(ArmPolicy(arm.name, arm.share, solved, arm.name in self._contrasted))
        return showings

    def _arms_differing_in_influence(self) -> set[str]:
        """The largest set of arms that differ in influence and in nothing else, which alone can measure it."""
        alike: dict[object, list[Arm]] = {}
        for arm, finder in zip(self._showing, self._finders, strict=True):
            alike.setdefault((finder, replace(self.plans[arm.name].settings, influence=0.0)), []).append(arm)
        differing = [arms for arms in alike.values() if len({self.plans[arm.name].settings for arm in arms}) > 1]
        return {arm.name for arm in max(differing, key=lambda arms: sum(arm.share for arm in arms), default=[])}


def _plan(model: Model, arm: Arm, k: int, defaults: PlanKeywords) -> Plan:
    settings = {**defaults, **arm.settings}
    try:
        own = settings.pop("model", model)
        return (own if isinstance(own, Model) else load(own)).plan(k, **settings)
    except InputError as error:
        raise InputError(f"arm {arm.name!r}: {error}" if arm.settings else str(error)) from error
