"""One call: who its users are, what it says of them, and their batches for the kernels."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple, TypedDict, TypeVar

import numpy as np
import polars as pl

from purerec.data import Kind, Source, as_ids, as_listed_ids, id_column, parse_time
from purerec.data.store import microseconds
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.item_lists import (
    ItemsByUser,
    Listed,
    entries,
    is_table,
    listed_for,
    listed_in_rows,
    read_excluded,
    read_history,
    sliced,
)
from purerec.recommender.job import Job
from purerec.recommender.memory import Memory, Remembered
from purerec.recommender.rules import Where, items_where
from purerec.response import Histories, ItemLists, Snapshot, UserStates, states_of, with_events
from purerec.runtime.arrays import Flags, Floats32, Ints32

Users = Id | Iterable[Id] | None
Result = TypeVar("Result")
# Told of a keyword's items that the model lacks: the keyword, and their distinct ids.
OnUnknown = Callable[[str, pl.Series], None]

BATCH_USERS = 384  # Each batch starts with cold caches, and a larger one's features would be paged in anew.
MAX_CONTEXT_ITEMS = 200  # the latest are kept
VISITOR = "visitor"  # whom a bare list of items describes when no user is named


@dataclass(frozen=True, eq=False)
class ItemFilter:
    """The items that a call may show. Keeping one for many calls spares each a pass over the catalogue."""

    allowed: Flags

    @cached_property
    def left_out(self) -> Ints32:
        return np.flatnonzero(~self.allowed).astype(np.int32)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.left_out.data).hexdigest()


class CallKeywords(TypedDict, total=False):
    """What one call may say about its users. `Recommender.recommend` describes each."""

    context: ItemsByUser
    history: ItemsByUser
    exclude: ItemsByUser
    where: Where | None
    log: Source | None


class LogKeywords(CallKeywords, total=False):
    time: datetime | str | None


class ServiceKeywords(CallKeywords, total=False):
    """`among` gives the items that may be shown, in each arm's model."""

    among: Callable[[FittedModel], ItemFilter] | None
    on_unknown: OnUnknown
    remembered: Iterable[Remembered] | None


def warn_of_unknown(keyword: str, item_ids: pl.Series) -> None:
    message = f"{keyword}: skipped {len(item_ids):,} of the items, such as {item_ids[0]!r}, which the model lacks."
    warnings.warn(message, stacklevel=2)


class Batch(NamedTuple):
    """Some users of a request, ready for the kernels."""

    user_ids: pl.Series
    states: UserStates  # as they were before the context
    context: ItemLists  # oldest first
    excluded: ItemLists
    said: list[str] | None  # what the call said of each user, for their slate's id
    memory: Memory | None = None

    @classmethod
    def of(cls, user_ids: pl.Series, states: UserStates, context: ItemLists) -> "Batch":
        return cls(user_ids, states, context, ItemLists.empty(len(user_ids)), None)

    @property
    def cold(self) -> Flags:
        return self.states.cold & (self.context.lengths == 0) if len(self.context.items) else self.states.cold

    def with_views(self, snapshot: Snapshot) -> UserStates:
        """The users with the context as their latest views, which is how `home` reads one."""
        if not (size := len(self.context.items)):
            return self.states
        views = Histories(*self.context, np.zeros(size, np.float32), np.full(size, Kind.CLICK, np.uint8))
        return with_events(snapshot, self.states, views)

    def vectors(self, snapshot: Snapshot) -> Floats32:
        """About those of `with_views`, for far less work. The other placements need them only for the solver."""
        own = self.states.vectors * (self.states.cold == self.cold)[:, None]
        return own + snapshot.embeddings.quick_fold_in(self.context)


@dataclass(frozen=True)
class Request:
    model: FittedModel
    user_ids: pl.Series
    rows: np.ndarray
    fresh: Histories | None = None
    context: ItemLists | None = None  # an unknown item is -1
    context_ids: pl.Series | None = None  # as given, for the log
    excluded: ItemLists | None = None
    filter: ItemFilter | None = None  # for every user
    memory: Memory | None = None

    @classmethod
    def of(
        cls,
        model: FittedModel,
        users: Users,
        history: ItemsByUser = None,
        exclude: ItemsByUser = None,
        context: ItemsByUser = None,
        where: Where | None = None,
        among: Callable[[FittedModel], ItemFilter] | None = None,
        on_unknown: OnUnknown = warn_of_unknown,
        log: Source | None = None,
        remembered: Iterable[Remembered] | None = None,
        time: datetime | str | None = None,
    ) -> "Request":
        """With no `users`, it is for those that `context` or `history` describes, or else for everyone."""
        history, context = (read_history(given) if is_table(model, given) else given for given in (history, context))
        known, described = model.catalogue.user_ids, history if context is None else context
        ids = _described(known, described) if users is None else list(dict.fromkeys(as_listed_ids(users, known)))
        user_ids = ids if isinstance(ids, pl.Series) else id_column(ids)
        everyone = users is None and described is None
        rows = np.arange(len(known)) if everyone else model.catalogue.user_rows(ids)
        kept = among(model) if among else None
        if where:
            kept = ItemFilter(items_where(model.catalogue.items, where) & (kept.allowed if kept else True))
        moment = microseconds(moment_of(time))
        if remembered is not None:
            memory = Memory.of_one_user(model, moment, remembered)
        else:
            memory = Memory(moment) if log is None else Memory.from_log(model, moment, user_ids, log)
        request = cls(model, user_ids, rows, filter=kept, memory=memory)
        if exclude is not None:
            request = replace(request, excluded=_excluded(model, exclude, user_ids, on_unknown))
        if history is not None:
            request = request._with_history(_known(listed_for(model, history, user_ids), "history", on_unknown))
        if context is not None:
            request = request._with_context(listed_for(model, context, user_ids), on_unknown)
        return request

    @classmethod
    def of_cases(
        cls, model: FittedModel, user_ids: pl.Series, contexts: Sequence[Iterable[Id]], time: datetime | None = None
    ) -> "Request":
        """One slate for each user and context, in which a user may recur. Unknown items are skipped.

        Rules that look back count from `time`, or without one from now.
        """
        request = cls(
            model, user_ids, model.catalogue.user_rows(user_ids), memory=Memory(microseconds(moment_of(time)))
        )
        return request._with_context(listed_in_rows(model, contexts), lambda keyword, item_ids: None)

    def job(self, work: Callable[[Batch], Result]) -> Job[Result]:
        return Job(lambda start: work(self.batch(start, start + BATCH_USERS)), len(self.user_ids), BATCH_USERS)

    def batch(self, start: int = 0, stop: int = 1) -> Batch:
        snapshot, is_whole = self.model.snapshot, start == 0 and stop >= len(self.rows)
        user_ids = self.user_ids if is_whole else self.user_ids[start:stop]
        rows = self.rows[start:stop]
        states, nothing = states_of(snapshot, rows), ItemLists.empty(len(rows))
        fresh = None if self.fresh is None else Histories(*sliced(self.fresh, start, stop))
        if fresh is not None and len(fresh.item):
            states = with_events(snapshot, states, fresh)
        context = nothing
        if self.context is not None:
            offsets, items = sliced(self.context, start, stop)
            context = ItemLists(np.append(0, np.cumsum(items >= 0))[offsets], items[items >= 0])
        memory = self.memory and self.memory.of_users(start, stop)
        batch = Batch(user_ids, states, context, nothing, None, memory)
        past = ItemLists(*memory.events[:2]) if memory and memory.events and not memory.is_whole else None
        if len(snapshot.rejected.items):
            batch = batch._replace(excluded=snapshot.rejected.of_users(rows))
        if all(part is None for part in (fresh, self.context, self.excluded, self.filter, past)):
            return batch
        excluded = ItemLists(*sliced(self.excluded, start, stop)) if self.excluded else nothing
        said = _as_texts(fresh, context, excluded, past)
        if self.filter and (size := len(self.filter.left_out)):
            said, users = [text + self.filter.digest for text in said], len(user_ids)
            excluded = joined(excluded, ItemLists(np.arange(users + 1) * size, np.tile(self.filter.left_out, users)))
        return batch._replace(excluded=joined(excluded, batch.excluded), said=said)

    def logged_contexts(self, start: int = 0, stop: int = 1) -> list[str | None]:
        """Each user's context as a JSON array, or None."""
        if self.context is None or self.context_ids is None:
            return [None] * len(self.rows[start:stop])
        offsets = self.context.offsets[start : stop + 1]
        ids = self.context_ids[int(offsets[0]) : int(offsets[-1])].to_list()
        spans = zip(offsets[:-1] - offsets[0], offsets[1:] - offsets[0], strict=True)
        return [json.dumps(ids[first:last], separators=(",", ":")) if last > first else None for first, last in spans]

    def _with_history(self, listed: Listed) -> "Request":
        users, excluded, responses = len(self.user_ids), self.excluded, listed
        if (sent_back := listed.kind > Kind.PURCHASE).any():
            responses = listed.take(np.flatnonzero(~sent_back))
            rejected = ItemLists.from_pairs(listed.user[sent_back], listed.item[sent_back], users)
            excluded = joined(excluded or ItemLists.empty(users), rejected)
        return replace(self, fresh=_histories(responses, users), excluded=excluded)

    def _with_context(self, listed: Listed, on_unknown: OnUnknown) -> "Request":
        _known(listed, "context", on_unknown)
        if len(self.user_ids) > 1 or len(listed.user) > MAX_CONTEXT_ITEMS or (listed.kind > Kind.PURCHASE).any():
            order = np.flatnonzero(listed.kind <= Kind.PURCHASE)  # not what was sent back
            order = order[np.argsort(listed.user[order], kind="stable")]
            later = np.searchsorted(listed.user[order], listed.user[order], "right") - np.arange(len(order))
            listed = listed.take(order[later <= MAX_CONTEXT_ITEMS])
        context = ItemLists.from_pairs(listed.user, listed.item, len(self.user_ids))
        return replace(self, context=context, context_ids=listed.item_id)


def moment_of(time: datetime | str | None) -> datetime:
    """When slates are shown: by default, now."""
    if isinstance(time, datetime) and time.tzinfo is UTC:
        return time
    return datetime.now(UTC) if time is None else parse_time(time)


def joined(first: ItemLists, second: ItemLists) -> ItemLists:
    """Each user's items from both."""
    if not len(first.items) or not len(second.items):
        return first if len(first.items) else second
    if len(first.offsets) == 2:
        return ItemLists(first.offsets + second.offsets, np.append(first.items, second.items))
    users = np.append(first.user, second.user)
    return ItemLists.from_pairs(users, np.append(first.items, second.items), len(first.offsets) - 1)


def _described(known: pl.Series, given: ItemsByUser) -> pl.Series:
    if given is None:
        return known
    if isinstance(given, Mapping):
        return as_ids(given.keys(), known)
    if isinstance(given, pl.DataFrame) and "user_id" in given.columns:
        return given["user_id"].unique().sort()
    return pl.Series([VISITOR])


def _known(listed: Listed, keyword: str, on_unknown: OnUnknown) -> Listed:
    if (listed.item >= 0).all():
        return listed
    on_unknown(keyword, listed.item_id.filter(listed.item < 0).unique(maintain_order=True))
    return listed.take(np.flatnonzero(listed.item >= 0))


def _histories(listed: Listed, users: int) -> Histories:
    order = np.lexsort((listed.kind, listed.item, listed.time, listed.user))
    offsets = np.searchsorted(listed.user[order], np.arange(users + 1))
    return Histories(offsets, listed.item[order].astype(np.int32), listed.time[order], listed.kind[order])


def _excluded(model: FittedModel, given: ItemsByUser, user_ids: pl.Series, on_unknown: OnUnknown) -> ItemLists:
    """A list may hold paths beside ids. Text in a list is always an id, as it may come from a client."""
    sources: list[ItemsByUser] = [given]
    if is_table(model, given):
        sources = [read_excluded(given)]
    elif not isinstance(given, Mapping):
        mixed = entries(given)
        sources = [read_excluded(entry) for entry in mixed if isinstance(entry, os.PathLike)]
        sources.append([entry for entry in mixed if not isinstance(entry, os.PathLike)])
    parts = [_known(listed_for(model, source, user_ids), "exclude", on_unknown) for source in sources]
    user, item = np.concatenate([part.user for part in parts]), np.concatenate([part.item for part in parts])
    order = np.argsort(item)
    return ItemLists.from_pairs(user[order], item[order], len(user_ids))


def _as_texts(fresh: Histories | None, *lists: ItemLists | None) -> list[str]:
    """Each user's entries. They are the same whatever was said of the others."""
    parts = [(part is fresh, [column.tolist() for column in part]) for part in (fresh, *lists) if part is not None]
    texts = []
    for user in range(len(parts[0][1][0]) - 1):
        own = [
            column[offsets[user] : offsets[user + 1]]
            for is_optional, (offsets, *columns) in parts
            if offsets[user + 1] > offsets[user] or not is_optional
            for column in columns
        ]
        texts.append(json.dumps(own) if any(own) else "")
    return texts
