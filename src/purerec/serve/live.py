"""The service's side of the store: what it has read from it so far, and whether the store is up."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any, TypeVar

import polars as pl

from purerec.data import DELETED, FieldChange, ItemChanges, ItemFields
from purerec.data.ledger import without_duplicate_feedback
from purerec.data.parse.roles import header_key
from purerec.data.store import DAY, ShownSlate, Store, StoreError, UnitArm, microseconds
from purerec.runtime.errors import InputError
from purerec.serve.stock import SoldOut

Result = TypeVar("Result")

_logger = logging.getLogger(__name__)

_SILENT_SECONDS = 5
_MAX_UNSAVED_SLATES = 20_000  # Any more reach the store from the log.
MAX_LIVE_COLUMNS = 200
_ITEM_FIELDS = [header_key(name) for name in ("item_id", "name", "category", "price", "cost", "in_stock", DELETED)]
_TREND_EVENTS = 200_000
# Trends are counted again once the events have grown by a tenth, or at all after a long while. Each count also makes
# new plans, so a busy service leaves a minute between two.
_MIN_NEW_EVENTS, _BUSY_EVENTS, _BUSY_SECONDS, _LONGEST_SECONDS = 100, 20_000, 60, 600


@dataclass(frozen=True, eq=False)
class LiveState:
    """What changes the models between fits. A part that has not changed is the same object in the next one.

    items: the changes, in which no item is sold out, since `SoldOut` acts without a new model.
    erasures: the time of each, by the user's digest.
    events: the latest of all users.
    until: the store's time of the last change to the items or erasures.
    """

    items: ItemChanges = field(default_factory=dict)
    erasures: Mapping[str, int] = field(default_factory=dict)
    events: pl.DataFrame | None = None
    until: int = 0


def shown_slate(about: Mapping[str, Any], item_ids: list[str]) -> ShownSlate:
    """What the store keeps of a slate, from the fields of its line in the log."""
    unit = None
    if about["experiment"] and about["arm"] and (about["arm_share"] or 1) < 1:
        unit_id = about.get("unit_id") or about["user_id"]
        unit = UnitArm(about["experiment"], unit_id, about["arm"], about["arm_share"], about["candidates"])
    return ShownSlate(
        about["slate_id"],
        about["user_id"],
        microseconds(about["time"]),
        item_ids,
        placement=about.get("block") or about["placement"] or "home",
        page_id=about.get("page_id"),
        holdout=bool(about["holdout"]),
        unit=unit,
    )


class Live:
    """`state` and `sold_out` stay as they last were while the store is down."""

    def __init__(self, store: Store) -> None:
        self.store, self.state, self.sold_out = store, LiveState(), SoldOut()
        self.store_id, self.last_received = store.store_id(), store.last_received()
        self._faults: dict[str, str | None] = {"read": None, "write": None}
        self.until, self._answered = 0, monotonic()
        self._counted, self._counted_at = 0, monotonic()
        self._unsaved: dict[str, list[ShownSlate]] = defaultdict(list)
        self._unsaved_count = 0
        self._catching_up, self._saving, self._changing = threading.Lock(), threading.Lock(), threading.Lock()
        self.catch_up()
        self.count_trends()

    @property
    def read_fault(self) -> str | None:
        if self.store.is_remote and monotonic() - self._answered > _SILENT_SECONDS:
            return self._faults["read"] or f"the store at {self.store.name} does not answer"
        return self._faults["read"]

    @property
    def fault(self) -> str | None:
        return self.read_fault or self._faults["write"]

    def set_fault(self, way: str, fault: str | None) -> None:
        was, self._faults[way] = any(self._faults.values()), fault
        if fault and not was:
            _logger.error("Writes are refused, as %s", fault)
        elif was and not any(self._faults.values()):
            _logger.info("The store at %s is in use again", self.store.name)

    def tracked(self, way: str, use: Callable[[], Result]) -> Result:
        """Read or write, and record whether the store failed."""
        try:
            result = use()
        except StoreError as error:
            self.set_fault(way, str(error))
            raise
        self.set_fault(way, None)
        return result

    def poll(self) -> None:
        """Call it many times a second: it is how other replicas' changes arrive."""
        if self._faults["read"]:
            self.store.upgrade()  # It may have come back empty.
            self.store_id = self.store.store_id()
        self.catch_up()
        self.last_received = self.store.last_received()
        if self._faults["write"]:
            self.tracked("write", lambda: self.store.add_slates([]) if not self._unsaved else self.save_slates())

    def catch_up(self) -> None:
        with self._catching_up:
            changes = self.tracked("read", lambda: self.store.changes(self.until))
            parts: dict[str, object] = {}
            if changes.items and (items := self._take_items(changes.items)):
                parts["items"] = items
            if changes.erasures:
                parts["erasures"] = {**self.state.erasures, **changes.erasures}
            if parts:
                self._update(**parts, until=changes.until)
            self.until, self._answered = changes.until, monotonic()

    def check_columns(self, changes: Iterable[ItemFields]) -> None:
        """Refuse changes that would bring too many columns. Each stays for ever, and slows every later change."""
        known = {*_ITEM_FIELDS, *map(header_key, {name for fields in self.state.items.values() for name in fields})}
        wanted = known.union(map(header_key, {name for fields in changes for name in fields}))
        if (count := len(wanted) - len(_ITEM_FIELDS)) > MAX_LIVE_COLUMNS and wanted != known:
            raise InputError(
                f"This would make {count:,} columns that were sent for items, and the service keeps at most "
                f"{MAX_LIVE_COLUMNS}. Send only those that rules, where and with need."
            )

    def covered_by(self, until: int) -> int:
        """How far work on a `LiveState` with this `until` reaches. Later changes may have left it as it was."""
        latest = self.until
        return latest if until == self.state.until else until

    def count_trends(self) -> None:
        last, waited = self.store.last_shop_event(), monotonic() - self._counted_at
        enough = 1 if waited > _LONGEST_SECONDS else max(_MIN_NEW_EVENTS, min(self._counted, _TREND_EVENTS) // 10)
        if abs(last - self._counted) >= enough and (self._counted < _BUSY_EVENTS or waited > _BUSY_SECONDS):
            events = without_duplicate_feedback(self.store.events(_TREND_EVENTS))
            once_a_day = pl.struct("user_id", "item_id", "kind", pl.col("time") // DAY).is_first_distinct()  # for bots
            is_first = pl.struct("user_id", "item_id", "kind").is_first_distinct()
            self._update(events=events.filter(once_a_day).select("item_id", "kind", "time", is_first=is_first))
            self._counted, self._counted_at = last, monotonic()

    def remember(self, slate: ShownSlate) -> None:
        """It reaches the store with the next `save_slates`, so that no slate waits for a write."""
        with self._changing:
            if self._unsaved_count < _MAX_UNSAVED_SLATES:
                self._unsaved[slate.user_id].append(slate)
                self._unsaved_count += 1

    def unsaved(self, user_id: str) -> list[ShownSlate]:
        with self._changing:
            return list(self._unsaved.get(user_id, ()))

    def save_slates(self) -> None:
        with self._saving:
            with self._changing:
                slates = [slate for of_user in self._unsaved.values() for slate in of_user]
            if not slates:
                return
            self.tracked("write", lambda: self.store.add_slates(slates))
            with self._changing:
                self._unsaved_count -= len(slates)
                for slate in slates:
                    del self._unsaved[slate.user_id][0]
                    if not self._unsaved[slate.user_id]:
                        del self._unsaved[slate.user_id]

    def _take_items(self, items: Mapping[str, Mapping[str, FieldChange]]) -> ItemChanges | None:
        """Put sell-outs into effect. Returns all the items' changes, unless these were only sell-outs."""
        self.sold_out, for_models = self.sold_out.after(items), {}
        for item_id, fields in items.items():
            known = self.state.items.get(item_id, {})
            if "in_stock" in fields and not fields["in_stock"].value:
                others = {name: change for name, change in fields.items() if name not in ("in_stock", "item_id")}
                if not others.items() <= known.items():
                    for_models[item_id] = {**known, **others, "item_id": fields["item_id"]}
            elif fields != known:
                for_models[item_id] = dict(fields)
        return {**self.state.items, **for_models} if for_models else None

    def _update(self, **parts: object) -> None:
        with self._changing:
            self.state = replace(self.state, **parts)  # type: ignore[arg-type]
