"""What a caller says about users for one call: who they are, their fresh events, and items to keep from them."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypedDict, TypeVar

import numpy as np
import polars as pl

from purerec.data import Kind, Source, as_ids, net_events, read_events
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.job import Job
from purerec.response import Audience, Histories, ItemLists, audience_of, with_events

Users = Id | Iterable[Id] | None

Result = TypeVar("Result")

BATCH_USERS = 128
VISITOR = "visitor"  # whom a bare list of items describes when no user is named


class Event(NamedTuple):
    """An entry of a history that says what happened. A bare item id is a purchase."""

    item_id: Id
    kind: Kind


# Items for every user asked for; items by user; or a file or frame of events.
ItemsByUser = Iterable[Id | Event] | Mapping[Any, Iterable[Id | Event]] | Source | None


class CallKeywords(TypedDict, total=False):
    """What one call may say about its users. `Recommender.recommend` describes each."""

    history: ItemsByUser
    exclude: ItemsByUser


class _Said(NamedTuple):
    """A row for each item said of a user: their position in the request, the item's row, the time and the kind."""

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    kind: np.ndarray


class Batch(NamedTuple):
    """Some users of a request, ready for the kernels."""

    user_ids: pl.Series
    audience: Audience
    excluded: ItemLists
    said: list[str] | None  # what was said of each user, for their slate's id


@dataclass(frozen=True)
class Request:
    model: FittedModel
    user_ids: pl.Series
    rows: np.ndarray
    fresh: Histories | None
    excluded: ItemLists | None

    @classmethod
    def of(
        cls, model: FittedModel, users: Users, history: ItemsByUser = None, exclude: ItemsByUser = None
    ) -> "Request":
        """With no `users`, it is for those that `history` describes, or else for everyone."""
        known = model.catalogue.users["user_id"]
        if isinstance(history, str | os.PathLike) or hasattr(history, "columns"):
            history = _events(history)
        if isinstance(exclude, os.PathLike) or hasattr(exclude, "columns"):
            exclude = _events(exclude).select("^user_id$", "item_id")
        user_ids = _described(known, history) if users is None else _distinct(as_ids(users, known))
        fresh = None if history is None else _histories(_said(model, history, user_ids), len(user_ids))
        excluded = None
        if exclude is not None:
            said = _said(model, exclude, user_ids)
            order = np.argsort(said.item)
            excluded = ItemLists.from_pairs(said.user[order], said.item[order], len(user_ids))
        rows = np.arange(len(user_ids)) if users is None and history is None else model.catalogue.user_rows(user_ids)
        return cls(model, user_ids, rows, fresh, excluded)

    def job(self, work: Callable[[Batch], Result]) -> Job[Result]:
        return Job(lambda start: work(self.batch(start, start + BATCH_USERS)), len(self.user_ids), BATCH_USERS)

    def batch(self, start: int = 0, stop: int = 1) -> Batch:
        snapshot, user_ids = self.model.snapshot, self.user_ids[start:stop]
        audience = audience_of(snapshot, self.rows[start:stop])
        fresh = None if self.fresh is None else Histories(*_sliced(self.fresh, start, stop))
        if fresh is not None and len(fresh.item):
            audience = with_events(snapshot, audience, fresh)
        excluded = ItemLists(*_sliced(self.excluded, start, stop)) if self.excluded else ItemLists.empty(len(user_ids))
        if fresh is None and self.excluded is None:
            return Batch(user_ids, audience, excluded, None)
        said = [_as_text(user, fresh, excluded) for user in range(len(user_ids))]
        return Batch(user_ids, audience, excluded, said)


def _events(source: Any) -> pl.DataFrame:
    """A frame with `item_id`, and `user_id` unless the items are for every user."""
    events = read_events(source, user="")
    return events.drop("user_id") if len(events) and (events["user_id"] == "").all() else events


def _distinct(ids: pl.Series) -> pl.Series:
    return ids if len(ids) == 1 else ids.unique(maintain_order=True)


def _described(known: pl.Series, history: ItemsByUser) -> pl.Series:
    if history is None:
        return known
    if isinstance(history, Mapping):
        return as_ids(history.keys(), known)
    if isinstance(history, pl.DataFrame) and "user_id" in history.columns:
        return history["user_id"].unique().sort()
    return pl.Series([VISITOR])


def _said(model: FittedModel, given: ItemsByUser, user_ids: pl.Series) -> _Said:
    """Other users' rows go, and items that the model lacks."""
    if isinstance(given, pl.DataFrame):
        return _said_in_table(model, given, user_ids)
    if not isinstance(given, Mapping):
        item, kind = _listed(model, _entries(given))
        user = np.repeat(np.arange(len(user_ids)), len(item))
        item, kind = np.tile(item, len(user_ids)), np.tile(kind, len(user_ids))
    else:
        lists = list(map(_entries, given.values()))
        item, kind = _listed(model, list(chain.from_iterable(lists)))
        positions = {user_id: position for position, user_id in enumerate(user_ids)}
        owners = [positions.get(user_id, -1) for user_id in as_ids(given.keys(), model.catalogue.users["user_id"])]
        user = np.repeat(np.array(owners, np.int64), list(map(len, lists)))
    kept = (user >= 0) & (item >= 0)
    return _Said(user[kept], item[kept], np.zeros(kept.sum(), np.float32), kind[kept])


def _entries(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else list(given)


def _listed(model: FittedModel, entries: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's item row, or -1, and its kind."""
    events = [entry if isinstance(entry, Event) else Event(entry, Kind.PURCHASE) for entry in entries]
    ids = as_ids([event.item_id for event in events], model.catalogue.items["item_id"])
    return model.catalogue.item_rows(ids).astype(np.int32), np.array([event.kind for event in events], np.uint8)


def _said_in_table(model: FittedModel, table: pl.DataFrame, user_ids: pl.Series) -> _Said:
    """Events without times happened at the end of the model's log."""
    table = table.with_columns(item=pl.Series(model.catalogue.item_rows(table["item_id"]), dtype=pl.Int32))
    table = table.filter(pl.col("item") >= 0)
    positions = pl.DataFrame({"user_id": user_ids, "user": np.arange(len(user_ids), dtype=np.int32)})
    if "user_id" in table.columns:
        events = table.join(positions, on="user_id", maintain_order="left")
    else:
        events = positions.join(table, how="cross", maintain_order="left_right")
    kind = np.full(len(events), Kind.PURCHASE, np.uint8)
    time = np.zeros(len(events), np.float32)
    if "kind" in events.columns:
        events = net_events(events).filter(pl.col("kind") != Kind.IMPRESSION)
        kind, time = events["kind"].to_numpy(), time[: len(events)]
    if "time" in events.columns and model.horizon:
        time = ((events["time"] - model.end) / model.horizon).cast(pl.Float32).to_numpy()
    return _Said(events["user"].to_numpy(), events["item"].to_numpy(), time, kind)


def _histories(said: _Said, users: int) -> Histories:
    order = np.lexsort((said.kind, said.item, said.time, said.user))
    user, item, time, kind = (column[order] for column in said)
    return Histories(np.searchsorted(user, np.arange(users + 1)), item, time, kind)


def _sliced(lists: Histories | ItemLists, start: int, stop: int) -> list[np.ndarray]:
    offsets = lists.offsets[start : stop + 1]
    return [offsets - offsets[0], *(column[offsets[0] : offsets[-1]] for column in lists[1:])]


def _as_text(user: int, fresh: Histories | None, excluded: ItemLists) -> str:
    said = [_sliced(lists, user, user + 1)[1:] for lists in (fresh, excluded) if lists is not None]
    columns = [column.tolist() for part in said for column in part]
    return json.dumps(columns) if any(columns) else ""
