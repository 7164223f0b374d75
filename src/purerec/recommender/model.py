"""The fitted model."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl

from purerec.policy import Display
from purerec.recommender import storage
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.explain_text import Explanation
from purerec.recommender.plan import Plan
from purerec.recommender.prediction import predict_pairs
from purerec.recommender.request import Id, ItemsByUser, Users
from purerec.recommender.rules import Rules
from purerec.recommender.settings import DEFAULT_EXPLORE, PlanKeywords, PlanSettings
from purerec.response import Pools, Responder, Snapshot, build_pools
from purerec.runtime.errors import InputError
from purerec.uncertainty import Gaussians

Objective = Literal["engagement", "revenue", "margin"]


@dataclass(frozen=True)
class InfluenceChoice:
    """What `influence="auto"` means, and why."""

    value: float
    reason: str
    measured: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `purerec.fit` or `purerec.load`. It never changes, and any number of threads may use it at once."""

    objective: Objective
    end: datetime | None  # of the log
    horizon: timedelta | None  # within which `response` predicts an event; None for a log without usable times
    catalogue: Catalogue
    responder: Responder
    gaussians: Gaussians
    display: Display
    influence_choice: InfluenceChoice
    fingerprint: str = ""  # of all that was fitted
    _last_plan: list[Plan] = field(default_factory=list, init=False)

    @property
    def influence(self) -> float:
        return self.influence_choice.value

    @property
    def users(self) -> pl.DataFrame:
        return self.catalogue.users

    @property
    def items(self) -> pl.DataFrame:
        """The catalogue, with the `value` of one purchase of each item."""
        return self.catalogue.items.with_columns(value=self.snapshot.item_value)

    @property
    def snapshot(self) -> Snapshot:
        return self.responder.snapshot

    @cached_property
    def no_pools(self) -> Pools:
        """For scoring given items, with no search for others."""
        return build_pools(self.snapshot, [])

    def plan(
        self,
        k: int = 10,
        rules: Any = None,
        explore: float = DEFAULT_EXPLORE,
        influence: float | Literal["auto"] = "auto",
        floor: float = 0.0,
        eta: float | None = None,
    ) -> Plan:
        """Settle how slates of `k` are made.

        `rules`: a `Rules`, a dict of its keys, or the path of a rules file.
        `explore`: the share of the top k's predicted utility to give up for variety. A raw `eta` takes its place.
        `influence`: how much of the display effect to count on, from 0 to 1.
        `floor`: the least propensity of every candidate.
        """
        settings = PlanSettings.checked(k, explore, self.influence if influence == "auto" else influence, floor, eta)
        rules = Rules.load(rules)
        for plan in self._last_plan:
            if (plan.settings, plan.rules) == (settings, rules):
                return plan
        plan = Plan.of(self, settings, rules)
        self._last_plan[:] = [plan]
        return plan

    def forget_plan(self) -> None:
        """Drop the plan that `plan` keeps for reuse. It refers back to the model, and so delays its being freed."""
        self._last_plan.clear()

    def recommend(
        self,
        users: Users = None,
        k: int = 10,
        *,
        seed: int | None = None,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        threads: int | None = None,
        **settings: Unpack[PlanKeywords],
    ) -> pl.DataFrame:
        """`Plan.recommend`, with the keywords of `plan` too."""
        return self.plan(k, **settings).recommend(users, seed, history=history, exclude=exclude, threads=threads)

    def policy(
        self,
        user: Id,
        k: int = 10,
        *,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        **settings: Unpack[PlanKeywords],
    ) -> pl.DataFrame:
        """`Plan.policy`, with the keywords of `plan` too."""
        return self.plan(k, **settings).policy(user, history=history, exclude=exclude)

    def explain(
        self,
        user: Id,
        items: Id | Iterable[Id] | None = None,
        k: int = 10,
        *,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        **settings: Unpack[PlanKeywords],
    ) -> Explanation:
        """`Plan.explain`, with the keywords of `plan` too."""
        return self.plan(k, **settings).explain(user, items, history=history, exclude=exclude)

    def rerank(
        self,
        user: Id,
        items: Iterable[Id],
        probabilities: Iterable[float],
        k: int = 10,
        *,
        seed: int | None = None,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        **settings: Unpack[PlanKeywords],
    ) -> pl.DataFrame:
        """`Plan.rerank`, with the keywords of `plan` too."""
        return self.plan(k, **settings).rerank(user, items, probabilities, seed, history=history, exclude=exclude)

    def predict(self, user_ids: Iterable[Id], item_ids: Iterable[Id]) -> pl.DataFrame:
        """The `response` and `value` of each pair, in the order given. Both are null for an unknown item."""
        return predict_pairs(self, user_ids, item_ids)

    def with_measured_influence(self, value: float, low: float, high: float) -> "Model":
        """This model, with `influence="auto"` meaning an experiment's estimate, clipped to [0, 1]."""
        if not np.isfinite(value):
            raise InputError(f"A measured influence must be a number, not {value}.")
        reason = f"an experiment measured {value:.2f} (95% interval {low:.2f} to {high:.2f})"
        return replace(self, influence_choice=InfluenceChoice(float(np.clip(value, 0, 1)), reason, measured=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a folder. An earlier model there is replaced in one step, and anything else is refused."""
        storage.write(self, path)

    def __repr__(self) -> str:
        repeats = "allowed" if self.responder.signal.repeats else "excluded"
        return "\n".join(
            (
                f"Model of {len(self.users):,} users and {len(self.catalogue.items):,} items",
                f"  objective: {self.objective}",
                f"  response:  the chance of {self._response_meaning()}",
                f"  repeats:   {repeats}",
                f"  influence: {self.influence:g}, as {self.influence_choice.reason}",
            )
        )

    def _response_meaning(self) -> str:
        signal = self.responder.signal
        if signal.per_impression:
            return f"{'a click and a purchase' if signal.funnel else 'a click'} per impression"
        event = "a purchase" if signal.funnel else "an event"
        if self.horizon is None:
            return f"{event} in a further seventh of the log, which has no usable times"
        return f"{event} within {str(self.horizon).removesuffix(', 0:00:00')}"


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `Model.save` or `purerec fit` wrote."""
    return storage.read(Model, path)
