"""Scored candidates, as every placement gives them."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from purerec.response.histories import ItemLists
from purerec.runtime.arrays import Flags, Floats, Floats32


class Scores(NamedTuple):
    """A batch's candidates. Each array has one entry a candidate."""

    lists: ItemLists
    stages: list[Floats]  # probabilities whose product is the response: one, or a click's and a purchase's
    seen: Flags  # in the user's history or the context
    category_events: Floats32  # the user's events in the item's category, the context's included
    features: Floats32  # (the placement's features, at least as many columns as there are candidates)
    visits: Floats32 | None = None  # on which the user had the item, in a placement that counts them
    priority: Floats | None = None  # what orders the candidates, where that is not what they earn

    def where(self, kept: Flags) -> "Scores":
        (rows,) = kept.nonzero()
        if len(rows) == len(kept):
            return self
        visits = None if self.visits is None else self.visits[rows]
        priority = None if self.priority is None else self.priority[rows]
        stages, features = [stage[rows] for stage in self.stages], self.features.take(rows, axis=1)
        return Scores(
            self.lists.where(kept), stages, self.seen[rows], self.category_events[rows], features, visits, priority
        )

    @property
    def times_had(self) -> Floats32:
        """0 for an item that is new to the user, and at least 1 for any other."""
        return self.seen.astype(np.float32) if self.visits is None else self.visits * self.seen

    @property
    def response(self) -> Floats:
        return reduce(np.multiply, self.stages)
