"""A seeded sample of a model's users, on which a plan's exposure prices and costs are found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from purerec.recommender.pipeline.planner import Planner
from purerec.recommender.pipeline.shortlist import Shortlist
from purerec.recommender.pipeline.solved import Solved
from purerec.recommender.request import Batch, Request
from purerec.runtime.threads import map_in_order

Result = TypeVar("Result")

SAMPLE_USERS = 5000  # a share's standard error is at most 0.5 / √5000 = 0.7 points, and usually under 0.3


@dataclass(frozen=True)
class Sample:
    """Shortlists do not depend on prices, so they are found once."""

    parts: list[tuple[Batch, Shortlist]]

    @classmethod
    def of(cls, plan: Planner, users: int | None = None) -> "Sample":
        user_ids = plan.model.users["user_id"]
        rows = np.random.default_rng(0).choice(len(user_ids), min(users or SAMPLE_USERS, len(user_ids)), replace=False)
        job = Request.of(plan.model, user_ids.gather(np.sort(rows))).job(lambda batch: (batch, plan.shortlist(batch)))
        return cls(list(map_in_order(job.work, job.starts)))

    @property
    def users(self) -> int:
        return sum(len(batch.user_ids) for batch, _ in self.parts)

    def solve(self, plan: Planner, read: Callable[[Solved], Result]) -> list[Result]:
        """`plan` may differ from the one that made the sample only in its prices."""
        return list(map_in_order(lambda part: read(plan.solve(*part)), self.parts))
