"""The placements that answer a context: the visit so far, the cart, or the item on the page."""

from datetime import timedelta
from functools import cached_property
from typing import ClassVar

import numpy as np

from purerec.data.windows import SESSION_OUTCOME_WINDOW
from purerec.recommender.placements.base import Placement, Users
from purerec.response import RepeatFilter, Scores, Search
from purerec.response.placements import ContextModel, ContextName
from purerec.runtime.arrays import Floats, Floats32


class Contextual(Placement):
    """Their models are fitted together, in `response.placements`, because they share tables."""

    name: ClassVar[ContextName]
    context_items = 3

    @classmethod
    def outcome_window(cls, horizon: timedelta) -> timedelta:
        return SESSION_OUTCOME_WINDOW

    @cached_property
    def learnt(self) -> ContextModel:
        return self.model.placement_models.fitted[self.name]

    @property
    def unsupported(self) -> str | None:
        return self.model.placement_models.unsupported.get(self.name)

    @property
    def meaning(self) -> str:
        return self.learnt.meaning

    @property
    def repeat_filter(self) -> RepeatFilter:
        if self.learnt.repeats:
            return RepeatFilter.NOTHING
        return RepeatFilter.PURCHASED if self.model.funnel else RepeatFilter.SEEN

    def score(self, users: Users, search: Search, k: int) -> Scores:
        return self.learnt.score(self.model.snapshot, users.states, users.context, search, k)

    @property
    def drivers(self) -> dict[str, list[int]]:
        return self.learnt.drivers

    def logit(self, features: Floats32) -> Floats:
        return self.learnt.head.logit(features, features.shape[1]).astype(np.float64)


class Next(Contextual):
    name = "next"
    title = "Next in a visit"
    follows_visit = True
    predicts_purchases = False


class Basket(Contextual):
    name = "basket"
    title = "Cart"
    left_out_as = "not among the items that go most with the context"
    beside_context = True


class Similar(Contextual):
    name = "similar"
    title = "Similar items"
    left_out_as = "not among the most alike"
    context_items = 1
    beside_context = True
    predicts_purchases = False
