"""A seeded sample of a model's users, on which a plan's exposure prices and costs are found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from purerec.recommender.request import Batch, Request
from purerec.recommender.shortlist import Shortlist
from purerec.recommender.solved import Solved
from purerec.runtime.threads import map_in_order

if TYPE_CHECKING:
    from purerec.recommender.plan import Plan

Result = TypeVar("Result")

SAMPLE_USERS = 5000  # a share's standard error is at most 0.5 / √5000 = 0.7 points, and usually under 0.3
_BATCH_USERS = 128


@dataclass(frozen=True)
class Sample:
    """Shortlists do not depend on prices, so they are found once."""

    parts: list[tuple[Batch, Shortlist]]

    @classmethod
    def of(cls, plan: "Plan") -> "Sample":
        user_ids = plan.model.users["user_id"]
        rows = np.random.default_rng(0).choice(len(user_ids), min(SAMPLE_USERS, len(user_ids)), replace=False)
        request = Request.of(plan.model, user_ids.gather(np.sort(rows)))

        def part(start: int) -> tuple[Batch, Shortlist]:
            batch = request.batch(start, start + _BATCH_USERS)
            return batch, plan.shortlist(batch)

        return cls(list(map_in_order(part, range(0, len(rows), _BATCH_USERS))))

    def solve(self, plan: "Plan", read: Callable[[Solved], Result]) -> list[Result]:
        """`plan` may differ from the one that made the sample only in its prices."""
        return list(map_in_order(lambda part: read(plan.solve(*part)), self.parts))
