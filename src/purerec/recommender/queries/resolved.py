"""A query in one model's terms: rows in place of ids, and arrays in place of lists and files."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from purerec.data import Ids, Kind, as_ids, as_listed_ids, id_column
from purerec.data.store import microseconds
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.item_lists import (
    ItemsByUser,
    ListedItems,
    entries,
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
from purerec.recommender.queries.candidates import GivenCandidates, check_candidates, with_probabilities
from purerec.recommender.queries.filters import ItemFilter, split_where
from purerec.recommender.queries.query import Query, moment_of
from purerec.recommender.queries.segments import in_segment
from purerec.response import Histories, ItemLists, states_of, with_events
from purerec.runtime.errors import InputError

Result = TypeVar("Result")
Lists = TypeVar("Lists", ItemLists, Histories, GivenCandidates)

BATCH_USERS = 384  # Each batch starts with cold caches, and a larger one's features would be paged in anew.
# A batch has fewer users where it would otherwise hold more than so many given candidates, or filtered items.
_MAX_BATCH_CANDIDATES, _MAX_BATCH_FILTERED = 400_000, 20_000_000
_PURCHASE = int(Kind.PURCHASE)  # NumPy takes ten times as long to compare with an enum's member.
_MAX_CONTEXT_ITEMS = 200  # the latest are kept
_compact_json = json.JSONEncoder(separators=(",", ":")).encode
VISITOR = "visitor"  # whom a bare list of items describes when no user is named


@dataclass(frozen=True)
class ResolvedQuery:
    model: FittedModel
    ids: Ids  # the users'
    rows: np.ndarray
    memory: Memory
    history: Histories | None = None
    context: ItemLists | None = None  # an unknown item is -1
    context_ids: list[str] = field(default_factory=list)  # as given, for the log
    variants: Histories | None = None  # as in `Batch`
    given: GivenCandidates | None = None
    excluded: ItemLists | None = None
    filters: tuple[ItemFilter, ...] = ()  # for every user
    seed: int | list[int] | None = None  # or one for each user
    unknown: Mapping[str, list[str]] = field(default_factory=dict)  # the ids that the model lacks, by keyword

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
        lists = _Lists(model, user_ids, {})
        has_variants = model.catalogue.variants is not None
        ids, matching = (
            (None, None) if not query.where else split_where(model, query.where, items is None or not has_variants)
        )
        filters = tuple(filter(None, (matching, query.in_stock and query.in_stock(model))))
        given = lists.candidates(items, query.probabilities, ids)
        if given and filters:  # They then cost the candidates, and not the catalogue.
            given = given.where(np.all([one.allowed[given.items] for one in filters], axis=0))
            filters = filters if has_variants else ()
        excluded = None if query.exclude is None else lists.excluded(query.exclude)
        events, excluded = (None, excluded) if history is None else lists.history(history, excluded)
        contexts, context_ids = (None, []) if context is None else lists.context(listed_for(model, context, user_ids))
        for keyword, item_ids in () if query.quiet else lists.unknown.items():
            message = f"skipped {len(item_ids):,} of the items, such as {item_ids[0]!r}, which the model lacks."
            warnings.warn(f"{keyword}: {message}", stacklevel=2)
        return cls(
            model,
            user_ids,
            rows,
            _memory(model, query, user_ids),
            history=events,
            context=contexts,
            context_ids=context_ids,
            variants=lists.variants() if has_variants else None,
            given=given,
            excluded=excluded,
            filters=filters,
            seed=query.seed,
            unknown=lists.unknown,
        )

    @classmethod
    def of_cases(
        cls, model: FittedModel, user_ids: pl.Series, contexts: Sequence[Iterable[Id]], time: datetime | None = None
    ) -> "ResolvedQuery":
        """One slate for each user and context, in which a user may recur. Unknown items are skipped.

        Rules that look back count from `time`, or without one from now.
        """
        context, context_ids = _Lists(model, user_ids, {}).context(listed_in_rows(model, contexts))
        rows, memory = model.catalogue.user_rows(user_ids), Memory(microseconds(moment_of(time)))
        return cls(model, user_ids, rows, memory, context=context, context_ids=context_ids)

    @classmethod
    def concat(cls, queries: Sequence["ResolvedQuery"]) -> "ResolvedQuery":
        """Queries of one user each, as one. They must have the same `batch_key`, and a seed."""
        first = queries[0]
        if len(queries) == 1:
            return first
        if any(query.batch_key != first.batch_key for query in queries):
            raise ValueError("These queries cannot share a batch.")
        return replace(
            first,
            ids=[query.ids[0] for query in queries],
            rows=np.concatenate([query.rows for query in queries]),
            memory=first.memory._replace(events=_stacked([query.memory.events for query in queries])),
            history=_stacked([query.history for query in queries]),
            context=_stacked([query.context for query in queries]),
            context_ids=[item_id for query in queries for item_id in query.context_ids],
            variants=_stacked([query.variants for query in queries]),
            given=_stacked([query.given for query in queries]),
            excluded=_stacked([query.excluded for query in queries]),
            seed=[query.seed for query in queries if isinstance(query.seed, int)],
        )

    @property
    def user_ids(self) -> pl.Series:
        return id_column(self.ids)

    @property
    def batch_key(self) -> tuple[object, ...]:
        return self.filters, self.given and bool(np.isnan(self.given.probabilities).all())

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
        history, excluded = _part(self.history, start, stop), _part(self.excluded, start, stop)
        asked_context, variants = _part(self.context, start, stop), _part(self.variants, start, stop)
        given = self.given and self.given.of_users(start, len(rows))
        states, nothing = states_of(snapshot, rows), ItemLists.empty(len(rows))
        if history is not None and len(history.item):
            states = with_events(snapshot, states, history)
        context = nothing if asked_context is None else asked_context.where(asked_context.items >= 0)
        memory = self.memory.of_users(start, stop)
        past = ItemLists(*memory.events[:2]) if memory.events and not memory.is_whole else None
        barred = snapshot.rejected.of_users(rows) if len(snapshot.rejected.items) else nothing
        digests = None
        if self.filters or any(part is not None for part in (history, self.context, given, excluded, past)):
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
        if self.context is None:
            return [None] * len(self.rows[start:stop])
        offsets = self.context.offsets[start : stop + 1].tolist()
        contexts = (self.context_ids[first:last] for first, last in pairwise(offsets))
        return [_compact_json(ids) if ids else None for ids in contexts]


def _users(model: FittedModel, query: Query, described: ItemsByUser) -> tuple[Ids, np.ndarray]:
    """Their ids and rows. A query that names nobody is for those whom its lists describe, or else for everyone."""
    known = model.catalogue.user_ids
    if query.user is not None:
        ids = list(dict.fromkeys(as_listed_ids(query.user, known)))
        return ids, model.catalogue.user_rows(ids)
    if described is None:
        return known, np.arange(len(known))
    if isinstance(described, Mapping):
        user_ids = as_ids(described.keys(), known)
    elif isinstance(described, pl.DataFrame) and "user_id" in described.columns:
        user_ids = described["user_id"].drop_nulls().unique().sort()
    else:
        user_ids = pl.Series([VISITOR])
    return user_ids, model.catalogue.user_rows(user_ids)


def _memory(model: FittedModel, query: Query, user_ids: Ids) -> Memory:
    moment = microseconds(moment_of(query.time))
    if query.remembered is not None:
        return Memory.of_one_user(model, moment, query.remembered)
    return Memory(moment) if query.log is None else Memory.from_log(model, moment, id_column(user_ids), query.log)


@dataclass(frozen=True)
class _Lists:
    """Reads a query's lists of items, and notes in `unknown` those that the model lacks."""

    model: FittedModel
    user_ids: Ids
    unknown: dict[str, list[str]]
    named: list[ListedItems] = field(default_factory=list)  # the history and the context, once they are read

    def variants(self) -> Histories | None:
        if not self.named:
            return None
        columns = [(one.user, one.variant, one.time, one.kind) for one in self.named]
        user, variant, time, kind = map(np.concatenate, zip(*columns, strict=True))
        order = np.lexsort((time, user))
        order = order[variant[order] >= 0]
        offsets = user[order].searchsorted(np.arange(len(self.user_ids) + 1))
        return Histories(offsets, variant[order].astype(np.int32), time[order], kind[order])

    def known(self, listed: ListedItems, keyword: str) -> ListedItems:
        if listed.item.min(initial=0) >= 0:
            return listed
        self.unknown[keyword] = listed.distinct_ids(listed.item < 0)
        return listed.take(np.flatnonzero(listed.item >= 0))

    def history(self, given: ItemsByUser, excluded: ItemLists | None) -> tuple[Histories, ItemLists | None]:
        """The responses, and `excluded` with what the users sent back."""
        listed, users = self.known(listed_for(self.model, given, self.user_ids), "history"), len(self.user_ids)
        if (sent_back := listed.kind > _PURCHASE).any():
            rejected = ItemLists.from_pairs(listed.user[sent_back], listed.item[sent_back], users)
            listed, excluded = (
                listed.take(np.flatnonzero(~sent_back)),
                (excluded or ItemLists.empty(users)).joined(rejected),
            )
        self.named.append(listed)
        # Views at one time keep the order given. An order's lines have none, so it must not matter how they came.
        place = np.where(listed.kind == _PURCHASE, listed.item, np.arange(-len(listed.item), 0))
        order = np.lexsort((place, listed.time, listed.user))
        events = ItemLists.from_pairs(listed.user[order], listed.item[order], users)
        return Histories(*events, listed.time[order], listed.kind[order]), excluded

    def context(self, listed: ListedItems) -> tuple[ItemLists, list[str]]:
        """Unknown items stay in it, since the log keeps the context as it was given."""
        self.known(listed, "context")
        if len(self.user_ids) > 1 or len(listed.user) > _MAX_CONTEXT_ITEMS or (listed.kind > _PURCHASE).any():
            order = np.flatnonzero(listed.kind <= _PURCHASE)  # not what was sent back
            order = order[np.argsort(listed.user[order], kind="stable")]
            later = np.searchsorted(listed.user[order], listed.user[order], "right") - np.arange(len(order))
            listed = listed.take(order[later <= _MAX_CONTEXT_ITEMS])
        if self.model.catalogue.variants:
            views = np.full_like(listed.kind, Kind.CLICK)
            self.named.append(listed._replace(time=np.zeros_like(listed.time), kind=views))
        return ItemLists.from_pairs(listed.user, listed.item, len(self.user_ids)), list(listed.item_id)

    def candidates(
        self, items: ItemsByUser, probabilities: Iterable[float] | None, where_ids: list[str] | None
    ) -> GivenCandidates | None:
        """Those of `items` that are among `where_ids`. Either may be missing."""
        by_user = isinstance(items, Mapping | pl.DataFrame)
        if probabilities is not None and (items is None or by_user):
            raise InputError("probabilities go with one list of items. For each user's own, give a frame of items.")
        allowed = None if where_ids is None else self.known(listed_in_rows(self.model, [where_ids]), "where")
        if items is None:
            return allowed and GivenCandidates.of(allowed, 1)
        listed = listed_for(self.model, items, self.user_ids) if by_user else listed_in_rows(self.model, [items])
        listed = listed if probabilities is None else with_probabilities(listed, probabilities)
        check_candidates(listed)
        listed = self.known(listed, "items" if listed.probability is None else "rerank")
        given = GivenCandidates.of(listed, len(self.user_ids) if by_user else 1)
        return given.where(np.isin(given.items, allowed.item)) if allowed else given

    def excluded(self, given: ItemsByUser) -> ItemLists:
        """A list may hold paths beside ids. Text in a list is always an id, as it may come from a client."""
        sources: list[ItemsByUser] = [given]
        if is_table(self.model, given):
            sources = [read_pairs(given, "items to exclude")]
        elif not isinstance(given, Mapping):
            mixed = entries(given)
            sources = [read_pairs(entry, "items to exclude") for entry in mixed if isinstance(entry, os.PathLike)]
            sources.append([entry for entry in mixed if not isinstance(entry, os.PathLike)])
        parts = [self.known(listed_for(self.model, source, self.user_ids), "exclude") for source in sources]
        user, item = np.concatenate([part.user for part in parts]), np.concatenate([part.item for part in parts])
        order = item.argsort()
        return ItemLists.from_pairs(user[order], item[order], len(self.user_ids))


def _part(lists: Lists | None, start: int, stop: int) -> Lists | None:
    if lists is None or (start == 0 and stop >= len(lists.offsets) - 1):
        return lists
    return type(lists)(*sliced(lists, start, stop))


def _stacked(of_each_user: Sequence[Lists | None]) -> Lists | None:
    if not (parts := [part for part in of_each_user if part]):
        return None
    _, *columns = zip(*parts, strict=True)
    offsets = np.cumsum([0, *(len(part[1]) if part else 0 for part in of_each_user)])
    return type(parts[0])(offsets, *map(np.concatenate, columns))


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
