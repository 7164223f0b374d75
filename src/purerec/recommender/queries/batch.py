"""The users that go through the kernels together."""

from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Ids, id_column
from purerec.recommender.memory import Memory
from purerec.recommender.queries.candidates import GivenCandidates
from purerec.recommender.queries.filters import ItemFilter
from purerec.response import Histories, ItemLists, UserStates
from purerec.runtime.arrays import Flags


class Batch(NamedTuple):
    ids: Ids  # the users'
    rows: np.ndarray  # in the model, or -1
    states: UserStates  # without the context
    context: ItemLists  # oldest first
    excluded: ItemLists
    given: GivenCandidates | None = None
    memory: Memory | None = None
    request_digests: list[str] | None = None  # what was asked for each user, which goes into their slate's id
    # These two are empty unless the catalogue has variants.
    filters: tuple[ItemFilter, ...] = ()  # `excluded` has the items that each of them leaves out
    variants: Histories | None = None  # the rows of its table that the history and the context name

    @property
    def user_ids(self) -> pl.Series:
        return id_column(self.ids)

    @property
    def cold(self) -> Flags:
        return self.states.cold & (self.context.lengths == 0) if len(self.context.items) else self.states.cold
