"""Requests to a server, each with its own seed and history, made ready to be solved as one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from purerec.recommender.fitted import FittedModel
from purerec.recommender.request import Batch, ItemFilter, Request
from purerec.response import Histories, ItemLists

Lists = TypeVar("Lists", ItemLists, Histories)


class Call(NamedTuple):
    """One request. `Experiment.call` makes it, and has checked it."""

    user_id: str
    seed: int
    context: str | None  # as the log has it
    requests: Mapping[FittedModel, Request]  # of the one user, in each arm's model

    @property
    def filters(self) -> tuple[ItemFilter | None, ...]:
        """Calls can be solved together if these are the same objects."""
        return tuple(request.filter for request in self.requests.values())


def batch_of(calls: Sequence[Call], model: FittedModel) -> Batch:
    first, *others = requests = [call.requests[model] for call in calls]
    if not others:
        return first.batch()
    if any(request.filter is not first.filter for request in others):
        raise ValueError("Calls with different filters cannot be solved together.")
    events = _stacked([request.memory and request.memory.events for request in requests])
    together = replace(
        first,
        user_ids=pl.Series([call.user_id for call in calls]),
        rows=np.concatenate([request.rows for request in requests]),
        fresh=_stacked([request.fresh for request in requests]),
        context=_stacked([request.context for request in requests]),
        context_ids=None,
        excluded=_stacked([request.excluded for request in requests]),
        memory=first.memory and first.memory._replace(events=events),
    )
    return together.batch(0, len(calls))


def _stacked(of_each_user: Sequence[Lists | None]) -> Lists | None:
    if not (parts := [part for part in of_each_user if part]):
        return None
    _, *columns = zip(*parts, strict=True)
    offsets = np.cumsum([0, *(len(part[1]) if part else 0 for part in of_each_user)])
    return type(parts[0])(offsets, *map(np.concatenate, columns))
