"""A query in one model's terms: rows in place of ids, and arrays in place of lists and files."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from purerec.data import Ids, as_ids, as_listed_ids, id_column
from purerec.data.store import microseconds
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.item_lists import (
    ItemsByUser,
    is_table,
    listed_for,
    listed_in_rows,
    read_history,
    read_pairs,
    sliced,
)
from purerec.recommender.job import Job
from purerec.recommender.memory import Memory
from purerec.recommender.queries.batch import Batch
from purerec.recommender.queries.candidates import GivenCandidates
from purerec.recommender.queries.filters import ItemFilter
from purerec.recommender.queries.lists import ListReader, UserLists
from purerec.recommender.queries.query import Query, moment_of
from purerec.recommender.queries.segments import in_segment
from purerec.response import Histories, ItemLists, states_of, with_events

Result = TypeVar("Result")
Lists = TypeVar("Lists", ItemLists, Histories)

BATCH_USERS = 384  # Each batch starts with cold caches, and a larger one's features would be paged in anew.
# A batch has fewer users where it would otherwise hold more than so many given candidates, or filtered items.
_MAX_BATCH_CANDIDATES, _MAX_BATCH_FILTERED = 400_000, 20_000_000
_compact_json = json.JSONEncoder(separators=(",", ":")).encode
VISITOR = "visitor"  # whom a bare list of items describes when no user is named


@dataclass(frozen=True)
class ResolvedQuery:
    model: FittedModel
    ids: Ids  # the users'
    rows: np.ndarray
    memory: Memory
    lists: UserLists
    given: GivenCandidates | None = None
    filters: tuple[ItemFilter, ...] = ()  # for every user
    seed: int | list[int] | None = None  # or one for each user
    unknown: Sequence[Mapping[str, int]] = ()  # for a server: how many of each user's ids the model lacks, by keyword

    @classmethod
    def of(cls, model: FittedModel, query: Query) -> "ResolvedQuery":
        history, context = (
            read_history(given) if is_table(model, given) else given for given in (query.history, query.context)
        )
        items = read_pairs(query.items, "candidates", scored=True) if is_table(model, query.items) else query.items
        user_ids, rows = _users(model, query, next((one for one in (context, history, items) if one is not None), None))
        if query.segment is not None:
            kept = np.append(in_segment(model, query.segment), False)[rows]
            user_ids, rows = id_column(user_ids).filter(kept), rows[kept]
        reader = ListReader(model, user_ids)
        filters, given = reader.narrowing(query, items)
        events, contexts = (None if one is None else listed_for(model, one, user_ids) for one in (history, context))
        lists = reader.user_lists(events, contexts, reader.exclusions(query.exclude))
        for keyword, unknown in () if query.quiet else reader.unknown.items():
            message = f"skipped {len(set(unknown.item_id)):,} of the items, such as {unknown.item_id[0]!r}"
            warnings.warn(f"{keyword}: {message}, which the model lacks.", stacklevel=2)
        return cls(model, user_ids, rows, memory_of(model, query, user_ids), lists, given, filters, query.seed)

    @classmethod
    def of_cases(
        cls, model: FittedModel, user_ids: pl.Series, contexts: Sequence[Iterable[Id]], time: datetime | None = None
    ) -> "ResolvedQuery":
        """One slate for each user and context, in which a user may recur. Unknown items are skipped.

        Rules that look back count from `time`, or without one from now.
        """
        lists = ListReader(model, user_ids).user_lists(None, listed_in_rows(model, contexts), [])
        return cls(model, user_ids, model.catalogue.user_rows(user_ids), Memory(microseconds(moment_of(time))), lists)

    @property
    def user_ids(self) -> pl.Series:
        return id_column(self.ids)

    @property
    def batch_users(self) -> int:
        candidates = int(self.given.lists.lengths.max(initial=0)) if self.given else 0
        filtered = sum(len(one.left_out) for one in self.filters) if self.given is None else 0
        fitting = min(_MAX_BATCH_CANDIDATES // (candidates + 1), _MAX_BATCH_FILTERED // (filtered + 1))
        return min(max(fitting, 1), BATCH_USERS)

    def job(self, work: Callable[[Batch], Result]) -> Job[Result]:
        size = self.batch_users
        return Job(lambda start: work(self.batch(start, start + size)), len(self.rows), size)

    def batch(self, start: int = 0, stop: int = 1) -> Batch:
        snapshot, is_whole = self.model.snapshot, start == 0 and stop >= len(self.rows)
        user_ids, rows = self.ids if is_whole else self.ids[start:stop], self.rows[start:stop]
        history, excluded = _part(self.lists.history, start, stop), _part(self.lists.excluded, start, stop)
        asked_context, variants = _part(self.lists.context, start, stop), _part(self.lists.variants, start, stop)
        given = self.given and self.given.of_users(start, len(rows))
        states, nothing = states_of(snapshot, rows), ItemLists.empty(len(rows))
        if history is not None and len(history.item):
            states = with_events(snapshot, states, history)
        context = nothing if asked_context is None else asked_context.where(asked_context.items >= 0)
        memory = self.memory.of_users(start, stop)
        past = ItemLists(*memory.events[:2]) if memory.events and not memory.is_whole else None
        barred = snapshot.rejected.of_users(rows) if len(snapshot.rejected.items) else nothing
        digests = None
        if self.filters or any(part is not None for part in (history, self.lists.context, given, excluded, past)):
            digests = _digests(history, context, excluded or nothing, past, given, variants)
            barred = (excluded or nothing).joined(barred)
            for one in self.filters:
                digests = [text + one.digest for text in digests]
                if given is None and len(one.left_out):
                    barred = barred.joined(ItemLists.for_all(one.left_out, len(rows)))
        filters = self.filters if self.model.catalogue.variants else ()
        return Batch(
            user_ids,
            rows,
            states,
            context,
            excluded=barred,
            given=given,
            memory=memory,
            request_digests=digests,
            filters=filters,
            variants=variants,
        )

    def logged_contexts(self, start: int, stop: int) -> list[str | None]:
        """Each user's context as a JSON array, or None."""
        if self.lists.context is None:
            return [None] * len(self.rows[start:stop])
        offsets = self.lists.context.offsets[start : stop + 1].tolist()
        contexts = (self.lists.context_ids[first:last] for first, last in pairwise(offsets))
        return [_compact_json(ids) if ids else None for ids in contexts]


def _users(model: FittedModel, query: Query, described: ItemsByUser) -> tuple[Ids, np.ndarray]:
    """Their ids and rows. A query that names nobody is for those whom its lists describe, or else for everyone."""
    known = model.catalogue.user_ids
    if query.user is not None:
        ids = list(dict.fromkeys(as_listed_ids(query.user, known)))
        return ids, model.catalogue.user_rows([query.fitted_as] if query.fitted_as else ids)
    if described is None:
        if model.sample and not query.quiet:
            message = f"The model has only {model.sample.share:.1%} of the users, and the others are left out."
            warnings.warn(f"{message} For everyone's slates, give the log: see docs/recommending.md.", stacklevel=2)
        return known, np.arange(len(known))
    if isinstance(described, Mapping):
        user_ids = as_ids(described.keys(), known)
    elif isinstance(described, pl.DataFrame) and "user_id" in described.columns:
        user_ids = described["user_id"].drop_nulls().unique().sort()
    else:
        user_ids = pl.Series([VISITOR])
    return user_ids, model.catalogue.user_rows(user_ids)


def memory_of(model: FittedModel, query: Query, user_ids: Ids) -> Memory:
    moment = microseconds(moment_of(query.time))
    if query.remembered is not None:
        return Memory.of_one_user(model, moment, query.remembered)
    return Memory(moment) if query.log is None else Memory.from_log(model, moment, id_column(user_ids), query.log)


def _part(lists: Lists | None, start: int, stop: int) -> Lists | None:
    if lists is None or (start == 0 and stop >= len(lists.offsets) - 1):
        return lists
    return type(lists)(*sliced(lists, start, stop))


def _digests(history: Histories | None, *lists: ItemLists | Histories | GivenCandidates | None) -> list[str]:
    """Each user's entries as text, which does not depend on the other users of the batch."""
    parts = [
        (isinstance(part, Histories), part.offsets.tolist(), part[1:]) for part in (history, *lists) if part is not None
    ]
    texts = []
    for user in range(len(parts[0][1]) - 1):
        own = [
            b"".join([column[offsets[user] : offsets[user + 1]].tobytes() for column in columns]).hex()
            for is_optional, offsets, columns in parts
            if offsets[user + 1] > offsets[user] or not is_optional
        ]
        texts.append(",".join(own) if any(own) else "")
    return texts
