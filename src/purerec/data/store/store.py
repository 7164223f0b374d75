"""What the service hears between fits: events, changes to items, merged visitors and erasures.

Times are whole microseconds since 1970, in UTC. An event keeps the id that it was sent under, and its `account`, which
differs once that visitor is merged into another user.
"""

import json
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.io.urls import without_secrets
from purerec.data.logs import user_digest
from purerec.data.logs.folder import STORE_FILE
from purerec.data.store.database import Row, StoreError, open_database
from purerec.runtime.errors import InputError

SECOND = 10**6
DAY = 86_400 * SECOND
MAX_EVENTS_A_USER = 10_000

ItemFields = dict[str, str | float | bool]

# Version n of the schema is the first n of these. A released one is never edited.
_MIGRATIONS = (
    """
    CREATE TABLE purerec_schema (version INTEGER NOT NULL);
    CREATE TABLE purerec_events (
        id {serial_key}, account TEXT NOT NULL, user_id TEXT NOT NULL, item_id TEXT NOT NULL, kind SMALLINT NOT NULL,
        time BIGINT NOT NULL, quantity DOUBLE PRECISION, price DOUBLE PRECISION, order_id TEXT, event_id TEXT,
        is_feedback BOOLEAN NOT NULL, received BIGINT NOT NULL
    );
    CREATE INDEX purerec_events_by_account ON purerec_events (account, time, id);
    CREATE UNIQUE INDEX purerec_events_once ON purerec_events (event_id) WHERE event_id IS NOT NULL;
    CREATE TABLE purerec_slates (slate_id TEXT PRIMARY KEY, account TEXT NOT NULL, time BIGINT NOT NULL, items TEXT);
    CREATE INDEX purerec_slates_by_account ON purerec_slates (account, time);
    CREATE INDEX purerec_slates_by_time ON purerec_slates (time);
    CREATE TABLE purerec_answers (request TEXT PRIMARY KEY, account TEXT NOT NULL, time BIGINT NOT NULL, answer TEXT);
    CREATE INDEX purerec_answers_by_account ON purerec_answers (account);
    CREATE INDEX purerec_answers_by_time ON purerec_answers (time);
    CREATE TABLE purerec_merges (user_id TEXT PRIMARY KEY, account TEXT NOT NULL);
    CREATE INDEX purerec_merges_by_account ON purerec_merges (account);
    CREATE TABLE purerec_items (item_id TEXT PRIMARY KEY, fields TEXT NOT NULL, time BIGINT NOT NULL);
    CREATE INDEX purerec_items_by_time ON purerec_items (time);
    CREATE TABLE purerec_erasures (digest TEXT PRIMARY KEY, time BIGINT NOT NULL);
    CREATE INDEX purerec_erasures_by_time ON purerec_erasures (time)
    """,
)
_EVENT_SCHEMA = pl.Schema(
    {
        "user_id": pl.String(),
        "item_id": pl.String(),
        "kind": pl.UInt8(),
        "time": pl.Int64(),
        "quantity": pl.Float64(),
        "price": pl.Float64(),
        "order_id": pl.String(),
        "is_feedback": pl.Int8(),
    }
)
_TABLES_BY_ACCOUNT = ("purerec_events", "purerec_slates", "purerec_answers", "purerec_merges")
_STORE_NOTE = "store-location"
_CHUNK_ROWS = 5000


class StoredEvent(NamedTuple):
    user_id: str
    item_id: str
    kind: int
    time: int
    quantity: float | None = None
    price: float | None = None  # of one unit
    order_id: str | None = None
    event_id: str | None = None
    is_feedback: bool = False


class UserEvent(NamedTuple):
    item_id: str
    kind: int
    time: int
    is_feedback: bool


class ShownSlate(NamedTuple):
    slate_id: str
    user_id: str
    time: int
    items: list[str]
    request: str | None = None  # a digest, where a retry must get the same `answer`
    answer: str | None = None


class Changes(NamedTuple):
    """items: all that was ever said of each changed item. erasures: the time of each, by the user's digest."""

    items: dict[str, ItemFields]
    erasures: dict[str, int]
    until: int


def now() -> int:
    return time.time_ns() // 1000


def microseconds(time: datetime) -> int:
    return round(time.timestamp() * SECOND)


def store_location(log: str | os.PathLike[str], store: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """`store`, or else the SQLite file in the service's log folder."""
    return store or Path(log) / STORE_FILE


def note_store(log: Path, store: str | None) -> None:
    """Leave word in the log folder if the service's store is elsewhere. The password stays out of it."""
    if store:
        (log / _STORE_NOTE).write_text(without_secrets(store), "utf-8")
    else:
        (log / _STORE_NOTE).unlink(missing_ok=True)


def require_store(log: Path, store: str | None) -> None:
    """A fit or an erasure that passed over the service's store would seem to have worked."""
    if not store and (note := next(log.rglob(_STORE_NOTE), None)):
        raise InputError(
            f"The service that writes {log} has its store at {note.read_text('utf-8')}. Add it with --store."
        )


class Store:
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
        if self._version() == len(_MIGRATIONS):
            return
        with self._db.transaction(alone=True):
            for script in _MIGRATIONS[self._version() :]:
                for statement in script.format(serial_key=self._db.serial_key).split(";"):
                    self._db.rows(statement)
            self._db.rows("DELETE FROM purerec_schema")
            self._db.rows("INSERT INTO purerec_schema VALUES (?)", len(_MIGRATIONS))

    def add_events(self, events: Sequence[StoredEvent]) -> int:
        """Returns how many were new. One with a known `event_id`, or from before its user's erasure, is not."""
        users, received = {event.user_id for event in events}, now()
        with self._db.transaction():
            merged, erased = self._accounts(users), self._erasure_times(users)
            rows = [
                (merged.get(event.user_id, event.user_id), *event, received)
                for event in events
                if event.time > erased.get(event.user_id, -1)
            ]
            columns = ("account", *StoredEvent._fields, "received")
            insert = f"INSERT INTO purerec_events ({', '.join(columns)}) VALUES {_slots(columns)}"
            added = self._db.write_many(f"{insert} ON CONFLICT DO NOTHING", rows)
            self._trim({row[0] for row in rows})
        return added

    def recent_events(self, user_id: str, most: int) -> tuple[str, list[UserEvent]]:
        """The user's account, and its latest events, oldest first. It is one query, as every slate waits for it."""
        account = "COALESCE((SELECT account FROM purerec_merges WHERE user_id = ?), ?)"
        rows = self._db.rows(
            "SELECT * FROM (SELECT time, id, item_id, kind, is_feedback FROM purerec_events "
            f"WHERE account = {account} ORDER BY time DESC, id DESC LIMIT ?) latest "
            "UNION ALL SELECT NULL, NULL, account, NULL, NULL FROM purerec_merges WHERE user_id = ?",
            *(user_id, user_id, most, user_id),
        )
        # Sorted here, as SQLite takes longer to set up a sort than to find the rows.
        events = sorted(row for row in rows if row[0] is not None)
        merged_into = next((row[2] for row in rows if row[0] is None), user_id)
        return merged_into, [UserEvent(item_id, kind, time, feedback) for time, _, item_id, kind, feedback in events]

    def recent_purchases(self, account: str, since: int) -> list[tuple[str, int]]:
        """Each one's item and time."""
        sql = "SELECT item_id, time FROM purerec_events WHERE account = ? AND time > ? AND kind = ?"
        return self._db.rows(sql, account, since, int(Kind.PURCHASE))

    def events(self, latest: int | None = None) -> pl.DataFrame:
        """Every event, or about the `latest` that came, under its account. Writes go on meanwhile."""
        return pl.concat(self.event_chunks(latest), rechunk=True)

    def event_chunks(self, latest: int | None = None) -> Iterator[pl.DataFrame]:
        """`events` a few thousand at a time. The first chunk is empty, so there always is one."""
        last, types = self.last_event(), pl.Schema({"is_feedback": pl.Boolean})
        start = 0 if latest is None else last - latest
        yield _EVENT_SCHEMA.to_frame().cast(types)
        while rows := self._db.rows(
            "SELECT account, item_id, kind, time, quantity, price, order_id, CAST(is_feedback AS INTEGER), id "
            "FROM purerec_events WHERE id > ? AND id <= ? ORDER BY id LIMIT ?",
            *(start, last, _CHUNK_ROWS),
        ):
            *columns, ids = zip(*rows, strict=True)
            yield pl.DataFrame(columns, _EVENT_SCHEMA, orient="col").cast(types)
            start = ids[-1]

    def last_event(self) -> int:
        """A number that rises by about one with each event."""
        return self._db.rows("SELECT MAX(id) FROM purerec_events")[0][0] or 0

    def last_received(self) -> int | None:
        """When the last event came, if any has."""
        rows = self._db.rows("SELECT received FROM purerec_events ORDER BY id DESC LIMIT 1")
        return rows[0][0] if rows else None

    def add_slates(self, slates: Sequence[ShownSlate]) -> None:
        """Remember whom they were for, which feedback does not say, and what they showed."""
        users = {slate.user_id for slate in slates}
        with self._db.transaction():
            merged, erased = self._accounts(users), self._erasure_times(users)
            kept = [(merged.get(s.user_id, s.user_id), s) for s in slates if s.time > erased.get(s.user_id, -1)]
            self._db.write_many(
                "INSERT INTO purerec_slates VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [(slate.slate_id, account, slate.time, json.dumps(slate.items)) for account, slate in kept],
            )
            self._db.write_many(
                "INSERT INTO purerec_answers VALUES (?, ?, ?, ?) "
                "ON CONFLICT (request) DO UPDATE SET time = excluded.time, answer = excluded.answer",
                [(slate.request, account, slate.time, slate.answer) for account, slate in kept if slate.request],
            )

    def answer_to(self, request: str) -> str | None:
        rows = self._db.rows("SELECT answer FROM purerec_answers WHERE request = ?", request)
        return rows[0][0] if rows else None

    def user_of_slate(self, slate_id: str) -> str | None:
        rows = self._db.rows("SELECT account FROM purerec_slates WHERE slate_id = ?", slate_id)
        return rows[0][0] if rows else None

    def recent_slates(self, account: str, since: int, most: int) -> list[ShownSlate]:
        rows = self._db.rows(
            "SELECT slate_id, time, items FROM purerec_slates WHERE account = ? AND time > ? "
            "ORDER BY time DESC LIMIT ?",
            *(account, since, most),
        )
        return [ShownSlate(slate_id, account, moment, json.loads(items)) for slate_id, moment, items in rows]

    def merge(self, visitor: str, into: str) -> str:
        """Give the visitor's events, past and future, to another user. Returns the account that has them.

        A visitor who was merged before, as on a shared computer, leaves the earlier events with the earlier account.
        """
        with self._db.transaction(alone=True):
            account = self._accounts([into]).get(into, into)
            if account != visitor:
                for table in _TABLES_BY_ACCOUNT:
                    self._db.rows(f"UPDATE {table} SET account = ? WHERE account = ?", account, visitor)
                self._db.rows("DELETE FROM purerec_merges WHERE user_id = ?", visitor)
                self._db.rows("INSERT INTO purerec_merges VALUES (?, ?)", visitor, account)
                self._trim([account])
        return account

    def merges(self) -> dict[str, str]:
        """Each merged visitor's account."""
        return dict(self._db.rows("SELECT user_id, account FROM purerec_merges"))

    def change_items(self, changes: Sequence[tuple[str, ItemFields]]) -> None:
        """Each change sets some of an item's fields, and leaves its others."""
        with self._db.transaction(alone=True):
            stored = self._matching("SELECT item_id, fields FROM purerec_items WHERE item_id", dict(changes))
            fields = {item_id: json.loads(text) for item_id, text in stored}
            for item_id, changed in changes:
                fields.setdefault(item_id, {}).update(changed)
            moment = self._next_change()
            self._db.write_many(
                "INSERT INTO purerec_items VALUES (?, ?, ?) "
                "ON CONFLICT (item_id) DO UPDATE SET fields = excluded.fields, time = excluded.time",
                [(item_id, json.dumps(whole), moment) for item_id, whole in fields.items()],
            )

    def erase(self, user_id: str) -> dict[str, int]:
        """Delete a user and the visitors merged into them. Returns the erasures, as `Changes` has them."""
        with self._db.transaction(alone=True):
            account = self._accounts([user_id]).get(user_id, user_id)
            visitors = self._db.rows("SELECT user_id FROM purerec_merges WHERE account = ?", user_id)
            self._db.rows("DELETE FROM purerec_events WHERE account = ? AND user_id = ?", account, user_id)
            for table in _TABLES_BY_ACCOUNT:
                self._db.rows(f"DELETE FROM {table} WHERE account = ?", user_id)
            self._db.rows("DELETE FROM purerec_merges WHERE user_id = ?", user_id)
            erasures = dict.fromkeys((user_digest(name) for (name,) in [(user_id,), *visitors]), self._next_change())
            self._db.write_many(
                "INSERT INTO purerec_erasures VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET time = excluded.time",
                list(erasures.items()),
            )
        self._db.purge()
        return erasures

    def changes(self, since: int = 0) -> Changes:
        """What changed after `since`. Pass the result's `until` to the next call."""
        rows = self._db.rows(
            "SELECT item_id, fields, time FROM purerec_items WHERE time > ? "
            "UNION ALL SELECT digest, NULL, time FROM purerec_erasures WHERE time > ?",
            *(since, since),
        )
        return Changes(
            items={item_id: json.loads(fields) for item_id, fields, _ in rows if fields is not None},
            erasures={digest: moment for digest, fields, moment in rows if fields is None},
            until=max((moment for *_, moment in rows), default=since),
        )

    def expire(self, events_before: int, slates_before: int) -> None:
        """An event goes if it both happened and came before that time. Writers wait for one chunk at most."""
        old = {
            ("purerec_events", "id"): ("received < ? AND time < ?", events_before, events_before),
            ("purerec_slates", "slate_id"): ("time < ?", slates_before),
            ("purerec_answers", "request"): ("time < ?", now() - DAY),
        }
        for (table, key), (condition, *times) in old.items():
            while rows := self._db.rows(f"SELECT {key} FROM {table} WHERE {condition} LIMIT ?", *times, _CHUNK_ROWS):
                with self._db.transaction():
                    self._matching(f"DELETE FROM {table} WHERE {key}", [row[0] for row in rows])

    def _version(self) -> int:
        if not self._db.has_table("purerec_schema"):
            return 0
        ((version,),) = self._db.rows("SELECT version FROM purerec_schema")
        if version > len(_MIGRATIONS):
            raise StoreError(f"the store at {self.name} was made by a newer purerec. Upgrade purerec to use it")
        return version

    def _next_change(self) -> int:
        """Later than every change so far, whatever the replicas' clocks say. Call it in a transaction run alone."""
        (latest,) = self._db.rows(
            "SELECT (SELECT MAX(time) FROM purerec_items), (SELECT MAX(time) FROM purerec_erasures)"
        )
        return max(now(), *((moment or 0) + 1 for moment in latest))

    def _accounts(self, users: Collection[str]) -> Mapping[str, str]:
        return dict(self._matching("SELECT user_id, account FROM purerec_merges WHERE user_id", users))

    def _erasure_times(self, users: Iterable[str]) -> Mapping[str, int]:
        named = {user_digest(user): user for user in users}
        erased = self._matching("SELECT digest, time FROM purerec_erasures WHERE digest", named)
        return {named[digest]: moment for digest, moment in erased}

    def _trim(self, accounts: Collection[str]) -> None:
        """Past the bound, a user's oldest views go first."""
        counts = self._matching("SELECT account, COUNT(*) FROM purerec_events WHERE account", accounts, "GROUP BY 1")
        for account, count in counts:
            if count > MAX_EVENTS_A_USER:
                self._db.rows(
                    "DELETE FROM purerec_events WHERE id IN "
                    "(SELECT id FROM purerec_events WHERE account = ? ORDER BY kind > ?, time, id LIMIT ?)",
                    *(account, int(Kind.CLICK), count - MAX_EVENTS_A_USER),
                )

    def _matching(self, sql: str, values: Collection[object], ending: str = "") -> list[Row]:
        """Run `sql`, which ends with a column, where that column is one of `values`."""
        listed = list(values)
        chunks = [listed[start : start + _CHUNK_ROWS] for start in range(0, len(listed), _CHUNK_ROWS)]
        return [row for chunk in chunks for row in self._db.rows(f"{sql} IN {_slots(chunk)} {ending}", *chunk)]


def _slots(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"
