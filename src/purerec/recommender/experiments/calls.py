"""Requests to a server, each with its own seed, history and filters, made ready to be solved as one batch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from purerec.recommender.fitted import FittedModel
from purerec.recommender.request import Batch
from purerec.response import Audience, Histories, ItemLists

Lists = TypeVar("Lists", ItemLists, Histories)


class Call(NamedTuple):
    """One request. `Experiment.call` makes it, and has checked it."""

    user_id: str
    seed: int
    context: str | None  # as the log has it
    batches: Mapping[FittedModel, Batch]  # of the one user, in each arm's model


def stacked(batches: Sequence[Batch]) -> Batch:
    """Batches of one user each, as one. All or none of them have remembered events."""
    if len(batches) == 1:
        return batches[0]
    memory = batches[0].memory
    if memory and memory.events:
        events = [batch.memory.events for batch in batches if batch.memory and batch.memory.events]
        memory = memory._replace(events=_stacked_lists(events))
    return Batch(
        pl.Series([batch.user_ids[0] for batch in batches]),
        _stacked_audience([batch.audience for batch in batches]),
        _stacked_lists([batch.context for batch in batches]),
        _stacked_lists([batch.excluded for batch in batches]),
        [batch.said[0] if batch.said else "" for batch in batches],
        memory,
    )


def _stacked_lists(parts: Sequence[Lists]) -> Lists:
    _, *columns = zip(*parts, strict=True)
    return type(parts[0])(np.cumsum([0, *map(len, columns[0])]), *map(np.concatenate, columns))


def _stacked_audience(parts: Sequence[Audience]) -> Audience:
    spans = [slice(part.starts[0], part.stops[0]) for part in parts]
    own = [
        part._replace(item=part.item[span], time=part.time[span], kind=part.kind[span])
        for part, span in zip(parts, spans, strict=True)
    ]
    whole = Audience._make(map(np.concatenate, zip(*own, strict=True)))
    lengths = whole.stops - whole.starts
    stops = np.cumsum(lengths)
    return whole._replace(starts=stops - lengths, stops=stops)
