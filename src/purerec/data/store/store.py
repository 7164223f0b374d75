"""What the service is told between fits: events, slates, changes to items, merged visitors and erasures."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from purerec.data.events.kinds import Kind
from purerec.data.items.changes import FieldChange, ItemFields
from purerec.data.logs import user_digest
from purerec.data.store.console import ConsoleTables
from purerec.data.store.database import CHUNK_ROWS, open_database
from purerec.data.store.events import Reach
from purerec.data.store.schema import upgrade
from purerec.data.store.shop import ShopTables
from purerec.data.store.site import SiteTables
from purerec.data.store.slates import SlateTables
from purerec.data.store.times import DAY, now
from purerec.runtime.errors import InputError

_ITEMS = (
    "SELECT i.item_id, fields, times, i.time FROM purerec_items i "
    "LEFT JOIN purerec_item_times t ON t.item_id = i.item_id AND t.time = i.time"
)
# Every column that may name a user who has no row under another of them.
_USER_COLUMNS = {
    "events": ("account",),
    "slates": ("account",),
    "feedback": ("account",),
    "answers": ("account",),
    "all_merges": ("account", "user_id"),
    "units": ("unit_id",),
    "shop_records": ("user_id", "email"),
}


class Changes(NamedTuple):
    """items: the last change to each field of each changed item. erasures: the time of each, by the user's digest."""

    items: dict[str, dict[str, FieldChange]]
    erasures: dict[str, int]
    until: int


class Store(SlateTables, ShopTables, SiteTables, ConsoleTables):
    """Any number of threads and processes may use one store at once. A write that has returned is on disk.

        store = Store("purerec-log/store.sqlite")
        store.add_events([StoredEvent("u1", "p7", Kind.PURCHASE, now())])

    location: the path of an SQLite file, or a `postgresql://` URL.
    create: whether to make the store if there is none.
    """

    def __init__(self, location: str | os.PathLike[str], create: bool = True) -> None:
        self._db = open_database(location)
        self.name, self.is_remote = self._db.name, self._db.is_remote
        if not create and not self._db.has_table("purerec_schema"):
            raise InputError(f"There is no purerec store at {self.name}. Give the --store that `purerec serve` uses.")
        self.upgrade()

    def upgrade(self) -> None:
        """Bring the schema to this release's version, from nothing if need be."""
        upgrade(self._db)

    def change_items(self, changes: Sequence[tuple[str, ItemFields]]) -> None:
        """Each change sets some of an item's fields, and leaves its others."""
        with self._db.transaction(alone=True):
            stored = self._db.matching(f"{_ITEMS} WHERE i.item_id", dict(changes))
            items, first = {item_id: _dated(item_id, *row) for item_id, *row in stored}, self._next_change()
            for moment, (item_id, changed) in enumerate(changes, first):
                fields = items.setdefault(item_id, {"item_id": FieldChange(item_id, moment)})
                fields.update({name: FieldChange(value, moment) for name, value in changed.items()})
            values = {
                key: {name: one.value for name, one in own.items() if name != "item_id"} for key, own in items.items()
            }
            times = {key: {name: one.time for name, one in own.items()} for key, own in items.items()}
            for table, column, by_item in (("purerec_items", "fields", values), ("purerec_item_times", "times", times)):
                rows = [(item_id, json.dumps(own), first + len(changes)) for item_id, own in by_item.items()]
                update = f"(item_id) DO UPDATE SET {column} = excluded.{column}, time = excluded.time"
                self._db.insert(table, ("item_id", column, "time"), rows, update)

    def erase(self, user_id: str) -> dict[str, int]:
        """Delete a user and every visitor who was merged into them. Returns the erasures, as `Changes` has them."""
        with self._db.transaction(alone=True):
            erasures = self._erase(user_id, self._next_change())
        self._db.purge()
        return erasures

    def repeat_erasures(self, erasures: Mapping[str, int]) -> dict[str, int]:
        """Carry out those erasures of a later state of this store that it lacks, and return them."""
        known = self.changes().erasures
        if not (later := {digest: time for digest, time in erasures.items() if time > known.get(digest, 0)}):
            return {}
        with self._db.transaction(alone=True):
            named = (f"SELECT {name} FROM purerec_{table}" for table, names in _USER_COLUMNS.items() for name in names)
            for (user_id,) in self._db.rows(" UNION ".join(named)):
                if user_id and (time := later.get(user_digest(user_id))):
                    later |= self._erase(user_id, time)
            self._put_erasures(later)
        self._db.purge()
        return later

    def changes(self, since: int = 0) -> Changes:
        """What changed after `since`. Pass the result's `until` to the next call."""
        rows = self._db.rows(
            f"{_ITEMS} WHERE i.time > ? UNION ALL SELECT digest, NULL, NULL, time FROM purerec_erasures WHERE time > ?",
            *(since, since),
        )
        return Changes(
            items={item_id: _dated(item_id, *row) for item_id, *row in rows if row[0] is not None},
            erasures={digest: moment for digest, fields, _, moment in rows if fields is None},
            until=max((moment for *_, moment in rows), default=since),
        )

    def expire(self, events_before: int, slates_before: int) -> None:
        """An event goes if it both happened and came before that time. Writers wait for one chunk at most.

        Clicks go with their slates, and so do browsers' views that no fit reads. An experiment goes once its last unit
        is as old as the events that go.
        """
        ended = "SELECT experiment FROM purerec_units GROUP BY experiment HAVING MAX(time) < ?"
        old = {
            ("purerec_events", "id"): (
                "(received < ? AND time < ? OR received < ? AND reach = ? AND kind < ?)",
                *(events_before, events_before, slates_before, Reach.OWN_SLATES.value, Kind.PURCHASE.value),
            ),
            ("purerec_site_counts", "day"): ("day < ?", slates_before),
            ("purerec_feedback", "id"): (
                "time < ? AND (time < ? OR event <> 'purchase' OR account IS NULL)",
                *(slates_before, events_before),
            ),
            ("purerec_slates", "slate_id"): ("time < ?", slates_before),
            ("purerec_units", "unit_id"): (f"experiment IN ({ended})", events_before),
            ("purerec_answers", "request"): ("time < ?", now() - DAY),
        }
        for (table, key), (condition, *times) in old.items():
            chunk = f"SELECT {key} FROM {table} WHERE {condition} LIMIT {CHUNK_ROWS}"
            while keys := [row[0] for row in self._db.rows(chunk, *times)]:
                with self._db.transaction():
                    self._db.matching(f"DELETE FROM {table} WHERE {condition} AND {key}", keys, values=times)

    def copy_to(self, other: "Store") -> None:
        """Replace all that the other store holds by this one as it stands now. One of the two must be SQLite."""
        sqlite = other._db if self.is_remote else self._db
        names = sqlite.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'purerec%'")
        tables = {name: [row[1] for row in sqlite.rows(f"PRAGMA table_info({name})")] for (name,) in names}
        with self._db.snapshot(), other._db.transaction(alone=True):
            for table, columns in tables.items():
                other._db.rows(f"DELETE FROM {table}")
                other._db.load(table, columns, self._db.all_rows(table, columns))
        other._db.close()

    def is_empty(self) -> bool:
        """Whether no service has used it."""
        tables = "events", "slates", "units", "items", "merges", "erasures"
        return not any(self._db.rows(f"SELECT 1 FROM purerec_{table} LIMIT 1") for table in tables)

    def _erase(self, user_id: str, time: int) -> dict[str, int]:
        ids = [one for name in self._erase_customer(user_id) for one in self._delete_person(name)]
        self._put_erasures(erasures := dict.fromkeys(map(user_digest, ids), time))
        return erasures

    def _put_erasures(self, erasures: Mapping[str, int]) -> None:
        update = "(digest) DO UPDATE SET time = excluded.time"
        self._db.insert("purerec_erasures", ("digest", "time"), list(erasures.items()), update)

    def _next_change(self) -> int:
        """Later than every change so far, whatever the replicas' clocks say. Call it in a transaction run alone."""
        (latest,) = self._db.rows(
            "SELECT (SELECT MAX(time) FROM purerec_items), (SELECT MAX(time) FROM purerec_erasures)"
        )
        return max(now(), *((moment or 0) + 1 for moment in latest))


def _dated(item_id: str, fields: str, times: str | None, time: int) -> dict[str, FieldChange]:
    """An older release kept only the time of an item's last change, which then stands for all its fields."""
    own = json.loads(times or "{}")
    values = {"item_id": item_id, **json.loads(fields)}
    return {name: FieldChange(value, own.get(name, time)) for name, value in values.items()}
