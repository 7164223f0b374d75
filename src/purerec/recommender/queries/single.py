"""A server's queries, which are of one user each. Those that can share a batch are resolved together."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from purerec.data import as_listed_ids
from purerec.recommender.fitted import FittedModel
from purerec.recommender.item_lists import ListedItems, entries, listed_in_rows
from purerec.recommender.queries.candidates import GivenCandidates
from purerec.recommender.queries.filters import ItemFilter
from purerec.recommender.queries.lists import ListReader
from purerec.recommender.queries.query import Query
from purerec.recommender.queries.resolved import ResolvedQuery, memory_of
from purerec.response import Histories

Lists = TypeVar("Lists", Histories, GivenCandidates)


class SingleQuery(NamedTuple):
    """A query with a seed, whose lists are plain ones. It is read only as far as is needed to choose its batch."""

    query: Query
    filters: tuple[ItemFilter, ...]
    given: GivenCandidates | None
    unknown: dict[str, ListedItems]

    @classmethod
    def of(cls, model: FittedModel, query: Query) -> "SingleQuery":
        reader = ListReader(model, entries(query.user))
        return cls(query, *reader.narrowing(query, query.items), reader.unknown)

    @property
    def batch_key(self) -> tuple[object, ...]:
        return self.filters, self.given and bool(np.isnan(self.given.probabilities).all())


def resolve_together(model: FittedModel, singles: Sequence[SingleQuery]) -> ResolvedQuery:
    """They must have the same `batch_key` and time."""
    if len({single.batch_key for single in singles}) != 1:
        raise ValueError("These queries cannot share a batch.")
    queries = [single.query for single in singles]
    ids = as_listed_ids([entries(query.user)[0] for query in queries], model.catalogue.user_ids)

    def listed(lists: list[object]) -> ListedItems | None:
        return listed_in_rows(model, [own or [] for own in lists]) if any(lists) else None

    reader, excluded = ListReader(model, ids), listed([query.exclude for query in queries])
    history, context = listed([query.history for query in queries]), listed([query.context for query in queries])
    lists = reader.user_lists(history, context, [excluded] if excluded else [])
    unknown = [{keyword: len(set(own.item_id)) for keyword, own in single.unknown.items()} for single in singles]
    for keyword, own in reader.unknown.items():
        pairs = set(zip(own.user.tolist(), own.item_id, strict=True))
        for user, count in Counter(user for user, _ in pairs).items():
            unknown[user][keyword] = count
    memory = memory_of(model, queries[0], ids)
    if memory.events is not None:
        others = [memory_of(model, query, ids).events for query in queries[1:]]
        memory = memory._replace(events=_stacked([memory.events, *others]))
    return ResolvedQuery(
        model,
        ids,
        model.catalogue.user_rows([query.fitted_as or own for query, own in zip(queries, ids, strict=True)]),
        memory,
        lists,
        given=_stacked([single.given for single in singles]),
        filters=singles[0].filters,
        seed=[query.seed for query in queries if query.seed is not None],
        unknown=unknown,
    )


def _stacked(of_each_user: Sequence[Lists | None]) -> Lists | None:
    if not (parts := [part for part in of_each_user if part]):
        return None
    _, *columns = zip(*parts, strict=True)
    offsets = np.cumsum([0, *(len(part[1]) if part else 0 for part in of_each_user)])
    return type(parts[0])(offsets, *map(np.concatenate, columns))
