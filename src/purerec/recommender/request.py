"""What a caller says about users for one call: who they are, their fresh events, and items to keep from them."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from purerec.data import Kind, as_ids, net_events, read_events
from purerec.response.audience import Audience, ItemLists, audience_of, with_events
from purerec.response.timeline import Histories

if TYPE_CHECKING:
    from purerec.recommender.model import Model

Id = str | int
Users = Id | Iterable[Id] | None
# Item ids, for every user asked for; item ids by user; or a file or frame of events.
ItemsByUser = Any

VISITOR = "visitor"  # whom a bare list of items describes when no user is named


class Batch(NamedTuple):
    """Some users of a request, ready for the kernels."""

    user_ids: pl.Series
    audience: Audience
    excluded: ItemLists
    contexts: list[str] | None  # what was said of each user, for their slate's id


@dataclass(frozen=True)
class Request:
    model: "Model"
    user_ids: pl.Series
    rows: np.ndarray
    fresh: Histories | None
    excluded: ItemLists | None

    @classmethod
    def of(cls, model: "Model", users: Users, history: ItemsByUser = None, exclude: ItemsByUser = None) -> "Request":
        """With no `users`, it is for those that `history` describes, or else for everyone."""
        known = model.catalogue.users["user_id"]
        events = None if history is None else _table_of(model, history, is_history=True)
        if users is not None:
            user_ids = as_ids(users, known).unique(maintain_order=True)
        elif events is None:
            user_ids = known
        elif isinstance(history, Mapping):
            user_ids = as_ids(history.keys(), known)
        else:
            user_ids = events["user_id"].unique().sort() if "user_id" in events.columns else pl.Series([VISITOR])
        fresh = None if events is None else _histories(model, _by_position(model, events, user_ids), len(user_ids))
        excluded = None
        if exclude is not None:
            pairs = _by_position(model, _table_of(model, exclude, is_history=False), user_ids).sort("item")
            excluded = ItemLists.from_pairs(pairs["user"].to_numpy(), pairs["item"].to_numpy(), len(user_ids))
        rows = np.arange(len(user_ids)) if users is None and events is None else model.catalogue.user_rows(user_ids)
        return cls(model, user_ids, rows, fresh, excluded)

    def batch(self, start: int, stop: int) -> Batch:
        snapshot, user_ids = self.model.snapshot, self.user_ids[start:stop]
        audience = audience_of(snapshot, self.rows[start:stop])
        fresh = None if self.fresh is None else Histories(*_sliced(self.fresh, start, stop))
        if fresh is not None and len(fresh.item):
            audience = with_events(snapshot, audience, fresh)
        excluded = ItemLists(*_sliced(self.excluded, start, stop)) if self.excluded else ItemLists.empty(len(user_ids))
        if fresh is None and self.excluded is None:
            return Batch(user_ids, audience, excluded, None)
        contexts = [_context(user, fresh, excluded) for user in range(len(user_ids))]
        return Batch(user_ids, audience, excluded, contexts)


def _table_of(model: "Model", given: ItemsByUser, is_history: bool) -> pl.DataFrame:
    """A frame with `item_id`, and `user_id` unless the items are for every user."""
    user_ids, item_ids = model.catalogue.users["user_id"], model.catalogue.items["item_id"]
    if isinstance(given, Mapping):
        lists = [[items] if isinstance(items, str | int) else list(items) for items in given.values()]
        owners = as_ids(given.keys(), user_ids).gather(np.repeat(np.arange(len(lists)), list(map(len, lists))))
        return pl.DataFrame({"user_id": owners, "item_id": as_ids(chain.from_iterable(lists), item_ids)})
    if isinstance(given, os.PathLike) or hasattr(given, "columns") or (is_history and isinstance(given, str)):
        events = read_events(given, user="")
        return events.drop("user_id") if len(events) and (events["user_id"] == "").all() else events
    return pl.DataFrame({"item_id": as_ids(given, item_ids)})


def _by_position(model: "Model", table: pl.DataFrame, user_ids: pl.Series) -> pl.DataFrame:
    """Add `user`, the position in the request, and `item`. Other users' rows go, and items that the model lacks."""
    table = table.with_columns(item=pl.Series(model.catalogue.item_rows(table["item_id"]), dtype=pl.Int32))
    table = table.filter(pl.col("item") >= 0)
    if len(user_ids) == 1 and "user_id" not in table.columns:
        return table.with_columns(user=pl.lit(0, pl.Int32))
    positions = pl.DataFrame({"user_id": user_ids, "user": np.arange(len(user_ids), dtype=np.int32)})
    if "user_id" in table.columns:
        return table.join(positions, on="user_id", maintain_order="left")
    return positions.join(table, how="cross", maintain_order="left_right")


def _histories(model: "Model", events: pl.DataFrame, users: int) -> Histories:
    """Events without times happened at the end of the model's log. Bare items are purchases."""
    kind = np.full(len(events), Kind.PURCHASE, np.uint8)
    time = np.zeros(len(events), np.float32)
    if "kind" in events.columns:
        events = net_events(events).filter(pl.col("kind") != Kind.IMPRESSION)
        kind, time = events["kind"].to_numpy(), time[: len(events)]
    if "time" in events.columns and model.horizon:
        time = ((events["time"] - model.end) / model.horizon).cast(pl.Float32).to_numpy()
    user, item = events["user"].to_numpy(), events["item"].to_numpy()
    order = np.lexsort((kind, item, time, user))
    return Histories(np.searchsorted(user[order], np.arange(users + 1)), item[order], time[order], kind[order])


def _sliced(lists: Histories | ItemLists, start: int, stop: int) -> list[np.ndarray]:
    offsets = lists.offsets[start : stop + 1]
    return [offsets - offsets[0], *(column[offsets[0] : offsets[-1]] for column in lists[1:])]


def _context(user: int, fresh: Histories | None, excluded: ItemLists) -> str:
    said = [_sliced(lists, user, user + 1)[1:] for lists in (fresh, excluded) if lists is not None]
    columns = [column.tolist() for part in said for column in part]
    return json.dumps(columns) if any(columns) else ""
