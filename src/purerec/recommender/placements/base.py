"""What every placement provides. The rest of a slate's path is the same for all of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar, Protocol

import numpy as np

from purerec.recommender.fitted import FittedModel
from purerec.response import ItemLists, RepeatFilter, Scores, Search, Timeline, UserStates
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints

ItemArrays = dict[str, np.ndarray]  # each has a row for every item of the catalogue


class Users(Protocol):
    """The users of a batch."""

    @property
    def rows(self) -> np.ndarray:
        """Each one's row in the model, or -1."""

    @property
    def states(self) -> UserStates:
        """Their histories and vectors, without the context."""

    @property
    def context(self) -> ItemLists:
        """The items of the visit, the cart or the page, oldest first."""

    @property
    def cold(self) -> Flags:
        """Who has neither a history nor a context."""


@dataclass(frozen=True)
class Placement(ABC):
    """A place where slates are shown, as one model serves it."""

    name: ClassVar[str]
    title: ClassVar[str]  # in a merchandiser's words
    left_out_as: ClassVar[str] = "not found by the search for candidates"  # for `explain`, of an item that scores well
    context_items: ClassVar[int] = 0  # how long a typical context is at most, or 0 if it needs none
    follows_visit: ClassVar[bool] = False  # with no context given, the service uses the visit's views
    beside_context: ClassVar[bool] = False  # the context's products are on the page, so they are never shown
    predicts_purchases: ClassVar[bool] = True  # in a log of views and purchases, only a purchase is a response
    assumes_lift: ClassVar[bool] = False  # `response` is a chance without display, which the prior on lift can raise
    is_factual: ClassVar[bool] = False  # its title states a fact, so the shop-wide rules that add items do not hold

    model: FittedModel

    @classmethod
    def fit(cls, timeline: Timeline) -> ItemArrays:
        """What it learns besides the response models that placements share. It is stored, and read as `arrays`."""
        return {}

    @classmethod
    def outcome_window(cls, horizon: timedelta) -> timedelta:
        """How long after a slate an event still counts as a response to it."""
        return horizon

    @property
    def arrays(self) -> ItemArrays:
        """An item that was added after the fit has zeros."""
        return self.model.placement_arrays[self.name]

    def with_buyers(self, buyers: Ints) -> ItemArrays:
        """Its arrays, once each item has had so many more buyers since the fit."""
        return self.arrays

    @property
    def item_order(self) -> Floats | None:
        """(items,) Where it ranks items alike for everyone: higher is better, and 0 is not on the list."""
        return None

    @property
    def unsupported(self) -> str | None:
        """Why the model cannot serve it, if it cannot."""
        return None if self.name in self.model.placement_arrays else "the model is older and must be fitted again"

    @property
    @abstractmethod
    def meaning(self) -> str:
        """What `response` is here, starting "the chance"."""

    @property
    def repeat_filter(self) -> RepeatFilter:
        return self.model.repeat_filter

    @abstractmethod
    def score(self, users: Users, search: Search, k: int) -> Scores:
        """Each user's candidates for a slate of `k`. A user's result must not depend on the rest of the batch."""

    def vectors(self, users: Users) -> Floats32:
        """The users' tastes, for the solver. The context moves them by a cheap approximation."""
        own = users.states.vectors * (users.states.cold == users.cold)[:, None]
        return own + self.model.snapshot.embeddings.quick_fold_in(users.context)

    @property
    @abstractmethod
    def drivers(self) -> dict[str, list[int]]:
        """For `explain`: each reason to show an item, and its rows of the features."""

    @abstractmethod
    def logit(self, features: Floats32) -> Floats:
        """For `explain`: the log odds of a response, for each column of features."""

    def as_new(self, features: Floats32) -> Floats32:
        """For `explain`: the features of these candidates for a user who never chose them."""
        return features
