"""Reading the item lists of a call (a history, a context or exclusions) from lists, mappings or tables."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from purerec.data import (
    EVENT_NAMES,
    ITEM_NAMES,
    Ids,
    Kind,
    Roles,
    Source,
    as_ids,
    as_listed_ids,
    id_column,
    ids_at,
    net_events,
    read_events,
    read_table,
    rejected_pairs,
)
from purerec.data.store import microseconds
from purerec.recommender.fitted import FittedModel, Id
from purerec.runtime.arrays import Floats, Floats32, Ints

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".xlsx", ".gz", ".zip")
_PURCHASE = int(Kind.PURCHASE)
_PAIR_NAMES = {"user": EVENT_NAMES["user"], "item": (*EVENT_NAMES["item"], *ITEM_NAMES["item"])}


class Event(NamedTuple):
    """An entry of a history that says what happened, and when. A bare item id is a purchase at the end of the log."""

    item_id: Id
    kind: Kind
    time: datetime | None = None


class EventColumns(NamedTuple):
    """A list of events by column, which is quicker to read. Times are in microseconds since 1970."""

    item_ids: list[Any]
    kinds: list[int]
    times: list[int | None]

    @classmethod
    def of(cls, given: object) -> "EventColumns":
        if isinstance(given, EventColumns):
            return given
        listed = entries(given)
        if Event not in set(map(type, listed)):
            return cls(listed, [_PURCHASE] * len(listed), [None] * len(listed))
        events = [entry if isinstance(entry, Event) else Event(entry, Kind.PURCHASE) for entry in listed]
        times = [
            microseconds(event.time.replace(tzinfo=event.time.tzinfo or UTC)) if event.time else None
            for event in events
        ]
        return cls([event.item_id for event in events], [event.kind for event in events], times)

    @classmethod
    def chained(cls, parts: Sequence["EventColumns"]) -> "EventColumns":
        if len(parts) == 1:
            return parts[0]
        return cls._make([*chain.from_iterable(part[column] for part in parts)] for column in range(3))


# Items for every user asked for; items by user; or a file or frame of events.
ItemsByUser = (
    Iterable[Id | Event | os.PathLike[str]] | EventColumns | Mapping[Any, Iterable[Id | Event]] | Source | None
)


class ListedItems(NamedTuple):
    """A row for each item listed for a user, in the order given."""

    user: Ints  # the position among those asked for
    item_id: Ids
    item: Ints  # the row in the catalogue's items, or -1
    variant: Ints  # the row in its table, or -1 for a whole product too
    time: Floats32  # on the model's clock
    kind: np.ndarray
    probability: Floats | None = None  # another ranker's

    def take(self, rows: np.ndarray) -> "ListedItems":
        numbers = self.item[rows], self.variant[rows], self.time[rows], self.kind[rows]
        probability = None if self.probability is None else self.probability[rows]
        ids = self.item_id
        taken = list(map(ids.__getitem__, rows.tolist())) if isinstance(ids, list) else ids_at(ids, rows)
        return ListedItems(self.user[rows], taken, *numbers, probability)


def names_a_file(model: FittedModel, text: str) -> bool:
    """Whether text is a file's name and not an item's id. A missing file must not pass for an unknown item."""
    looks_like_one = text.lower().endswith(_TABLE_SUFFIXES) or os.path.isfile(text)  # noqa: PTH113 (never raises)
    return looks_like_one and model.catalogue.item_rows(pl.Series([text]))[0] < 0


def is_table(model: FittedModel, given: ItemsByUser) -> bool:
    if isinstance(given, str):
        return names_a_file(model, given)
    return isinstance(given, os.PathLike) or hasattr(given, "columns")


def read_history(source: Any) -> pl.DataFrame:
    """A frame with `item_id`, and `user_id` unless the items are for every user. Each user's rows are in order.

    The only returns left in it are of items that their user has rejected.
    """
    events = read_events(source, user="", sort=False)
    if "kind" in events.columns:
        rejected = events.filter(pl.col("kind") > Kind.PURCHASE).join(
            rejected_pairs(events), ["user_id", "item_id"], maintain_order="left"
        )
        events = pl.concat([net_events(events).filter(pl.col("kind") != Kind.IMPRESSION), rejected])
    if "time" in events.columns:
        events = events.sort("time", maintain_order=True)
    return events.drop("user_id") if len(events) and (events["user_id"] == "").all() else events


def read_pairs(source: Any, what: str, scored: bool = False) -> pl.DataFrame:
    """`item_id`, any `user_id` and, if `scored`, any `probability`. A row with no user is for every user."""
    names = _PAIR_NAMES | ({"probability": ("probability",)} if scored else {})
    table = read_table(source, Roles(names, ("item",)), what=what)
    table = table.skip(table.blank("item"), "no item")
    pairs = pl.DataFrame({f"{role}_id": table.ids(role) for role in ("user", "item") if role in table})
    return pairs.with_columns(probability=table.numbers("probability")) if "probability" in table else pairs


def listed_for(model: FittedModel, given: ItemsByUser, user_ids: Ids) -> ListedItems:
    """Resolve a list, a mapping or a frame from the readers above. Rows of other users are dropped."""
    if isinstance(given, pl.DataFrame):
        return _listed_in_table(model, given, id_column(user_ids))
    if not isinstance(given, Mapping):
        once = listed_in_rows(model, [given])
        if len(user_ids) == 1:
            return once
        once = once._replace(item_id=id_column(once.item_id))
        rows = np.tile(np.arange(len(once.item)), len(user_ids))
        return once.take(rows)._replace(user=np.arange(len(user_ids)).repeat(len(once.item)))
    listed = listed_in_rows(model, given.values())
    positions = {user_id: position for position, user_id in enumerate(user_ids)}
    owners = np.array(
        [positions.get(user_id, -1) for user_id in as_ids(given.keys(), model.users["user_id"])], np.int64
    )
    return listed._replace(user=owners[listed.user]).take(np.flatnonzero(owners[listed.user] >= 0))


def listed_in_rows(model: FittedModel, lists: Iterable[object]) -> ListedItems:
    """Resolve one list for each user, in the users' order."""
    rows = [EventColumns.of(given) for given in lists]
    item_ids, kinds, times = EventColumns.chained(rows)
    ids, time = as_listed_ids(item_ids, model.catalogue.table.ids), np.zeros(len(times), np.float32)
    if not (untimed := times.count(None)):
        time = model.clock(np.array(times, np.int64))
    elif untimed < len(times):
        timed = [at for at, moment in enumerate(times) if moment is not None]
        time[timed] = model.clock(np.array([times[at] for at in timed]))
    user = np.arange(len(rows)).repeat([len(row.kinds) for row in rows])
    return ListedItems(user, ids, *_rows(model, ids), time, np.array(kinds, np.uint8))


def entries(given: Any) -> list[Any]:
    if type(given) is list:
        return given
    alone = isinstance(given, str | bytes | Event) or not isinstance(given, Iterable)
    return [given] if alone else list(given)


def _rows(model: FittedModel, ids: Ids) -> tuple[Ints, Ints]:
    """The `item` and `variant` of a `ListedItems`."""
    rows, whole = model.catalogue.table.find(ids)
    return model.catalogue.items_of(rows), np.where(whole, -1, rows) if model.catalogue.variants else rows


def _listed_in_table(model: FittedModel, table: pl.DataFrame, user_ids: pl.Series) -> ListedItems:
    positions = pl.DataFrame({"user_id": user_ids, "user": np.arange(len(user_ids))})
    owner = table.get_column("user_id", default=pl.repeat(None, len(table), dtype=pl.String, eager=True))
    own = table.with_columns(user_id=owner).join(positions, on="user_id", maintain_order="left")
    shared = positions.join(
        table.filter(owner.is_null()).drop("user_id", strict=False), how="cross", maintain_order="left_right"
    )
    rows = pl.concat([own, shared], how="diagonal")
    kind = rows["kind"].to_numpy() if "kind" in rows.columns else np.full(len(rows), Kind.PURCHASE, np.uint8)
    time = (
        model.clock(rows["time"].dt.epoch("us").to_numpy())
        if "time" in rows.columns
        else np.zeros(len(rows), np.float32)
    )
    probability = rows["probability"].to_numpy() if "probability" in rows.columns else None
    return ListedItems(
        rows["user"].to_numpy(), rows["item_id"], *_rows(model, rows["item_id"]), time, kind, probability
    )


def sliced(lists: tuple[np.ndarray, ...], start: int, stop: int) -> list[np.ndarray]:
    """Slice ragged lists such as `ItemLists`, whose first array holds the offsets, to some users."""
    offsets = lists[0][start : stop + 1]
    return [offsets - offsets[0], *(column[offsets[0] : offsets[-1]] for column in lists[1:])]
