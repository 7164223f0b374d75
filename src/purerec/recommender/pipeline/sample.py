"""A seeded sample of a model's users, on which a plan's exposure prices and costs are found."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from purerec.data.windows import VISIT_GAP
from purerec.recommender.pipeline.planner import Planner
from purerec.recommender.pipeline.shortlist import Shortlist
from purerec.recommender.pipeline.solved import Solved
from purerec.recommender.queries import VISITOR, Batch, ResolvedQuery, UserLists
from purerec.response import ItemLists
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
        query = plan.resolve(user_ids.gather(np.sort(rows)) if len(rows) else VISITOR, time=plan.sample_time)
        if plan.placement.context_items and len(plan.model.snapshot.histories.item):
            query = _mid_visit(query, plan.placement.context_items)
        elif plan.placement.context_items and plan.model.snapshot.item_buyers.any():
            query = _on_product_pages(plan, users or SAMPLE_USERS)
        job = query.job(lambda batch: (batch, plan.shortlist(batch)))
        return cls(list(map_in_order(job.work, job.starts)))

    @property
    def users(self) -> int:
        return sum(len(batch.user_ids) for batch, _ in self.parts)

    def solve(self, plan: Planner, read: Callable[[Solved], Result]) -> list[Result]:
        """`plan` may differ from the one that made the sample only in its prices."""
        return list(map_in_order(lambda part: read(plan.solve(*part)), self.parts))


def _on_product_pages(plan: Planner, count: int) -> ResolvedQuery:
    """For a log of guests alone: visitors with one item each, as often as it sold."""
    buyers = plan.model.snapshot.item_buyers
    items = np.random.default_rng(0).choice(len(buyers), count, p=buyers / buyers.sum()).astype(np.int32)
    query = plan.resolve([f"visitor {number}" for number in range(count)], time=plan.sample_time)
    return replace(query, lists=UserLists(context=ItemLists(np.arange(count + 1), items)))


def _mid_visit(query: ResolvedQuery, max_items: int) -> ResolvedQuery:
    """Users' last few items stand in for the contexts to come. Whoever came only once was anonymous."""
    histories, users = query.model.snapshot.histories, query.rows
    starts, stops = histories.offsets[users], histories.offsets[users + 1]
    sizes = np.minimum(stops - starts, 1 + users % max_items)
    offsets = np.append(0, np.cumsum(sizes))
    context = ItemLists(offsets, histories.item[np.arange(offsets[-1]) + np.repeat(stops - offsets[1:], sizes)])
    span = histories.time.take(stops - 1, mode="clip") - histories.time.take(starts, mode="clip")
    return replace(query, lists=UserLists(context=context), rows=np.where(span < VISIT_GAP, -1, users))
