"""The users that go through the kernels together."""

from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.recommender.memory import Memory
from purerec.recommender.queries.candidates import GivenCandidates
from purerec.response import ItemLists, UserStates
from purerec.runtime.arrays import Flags


class Batch(NamedTuple):
    user_ids: pl.Series
    rows: np.ndarray  # in the model, or -1
    states: UserStates  # without the context
    context: ItemLists  # oldest first
    excluded: ItemLists
    given: GivenCandidates | None = None
    memory: Memory | None = None
    request_digests: list[str] | None = None  # what was asked for each user, which goes into their slate's id

    @property
    def cold(self) -> Flags:
        return self.states.cold & (self.context.lengths == 0) if len(self.context.items) else self.states.cold
