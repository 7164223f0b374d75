"""What users did, as the service was told."""

from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.store.people import PeopleTables
from purerec.data.store.times import now

MAX_EVENTS_A_USER = 10_000
_MAX_VISITORS = 50  # of an account, the latest, that a slate takes into account

# `user_id` is the event's account, and `sent_as` the id that it came under.
EVENT_SCHEMA = pl.Schema(
    {
        "user_id": pl.String(),
        "sent_as": pl.String(),
        "item_id": pl.String(),
        "kind": pl.UInt8(),
        "time": pl.Int64(),
        "quantity": pl.Float64(),
        "price": pl.Float64(),
        "order_id": pl.String(),
        "is_feedback": pl.Boolean(),
        "list_price": pl.Float64(),
        "product_id": pl.String(),
        "received": pl.Int64(),
        "reach": pl.UInt8(),
    }
)


_EVENT_COLUMNS = ", ".join(["id", "account", "user_id", *EVENT_SCHEMA.names()[2:]])


class Reach(IntEnum):
    """What an event may change. Every event changes its own user's slates."""

    EVERYTHING = 0  # The shop sent it.
    FITS = 1  # A browser sent it, so it stays out of trends. It is never a purchase.
    OWN_SLATES = 2


_OF_SHOP = f"reach = {Reach.EVERYTHING:d}"  # It is written out, so that the partial index serves it.


class StoredEvent(NamedTuple):
    """`price` is that of one unit. `list_price` and `product_id` are the catalogue's when the event came."""

    user_id: str
    item_id: str
    kind: int
    time: int
    quantity: float | None = None
    price: float | None = None
    order_id: str | None = None
    event_id: str | None = None
    is_feedback: bool = False
    list_price: float | None = None
    product_id: str | None = None
    reach: int = Reach.EVERYTHING.value


class UserEvent(NamedTuple):
    item_id: str
    kind: int
    time: int
    is_feedback: bool
    number: int
    received: int
    reach: int = Reach.EVERYTHING.value


class RecentEvents(NamedTuple):
    """
    events: the account's latest, oldest first.
    visitors: the ids that were merged into the account, latest first.
    first_visitors: those of them that were nobody else's before.
    """

    account: str
    events: list[UserEvent]
    visitors: Sequence[str] = ()
    first_visitors: Sequence[str] = ()


class StorePosition(NamedTuple):
    """How far a store had come: the number of its last event, and the latest time at which one was received."""

    store_id: str
    event: int
    received: int

    def covers(self, number: int, received: int) -> bool:
        """Numbers are used again after an erasure or a restore, so the time has to agree too."""
        return number <= self.event and received <= self.received


class EventTables(PeopleTables):
    def add_events(self, events: Sequence[StoredEvent]) -> int:
        """Returns how many were new. One with a known `event_id`, or from before its user's erasure, is not."""
        return self.add_event_lists([events])[0]

    def add_event_lists(self, lists: Sequence[Sequence[StoredEvent]]) -> list[int]:
        """`add_events` for each list, in one transaction."""
        with self._db.transaction():
            return self._insert_events(*lists)

    def recent_events(self, user_id: str, limit: int) -> RecentEvents:
        """A return that no purchase has followed is among them however old it is. A slate waits for this one query."""
        account = "COALESCE((SELECT account FROM purerec_merges WHERE user_id = ?), ?)"
        columns = "item_id, kind, time, is_feedback, id, received, reach"
        rows = self._db.rows(
            f"SELECT * FROM (SELECT {columns} FROM purerec_events "
            f"WHERE account = {account} ORDER BY time DESC, id DESC LIMIT ?) latest "
            f"UNION ALL SELECT {columns} FROM purerec_events r "
            f"WHERE account = {account} AND kind = {Kind.RETURN:d} AND NOT EXISTS (SELECT 1 FROM purerec_events p "
            f"WHERE p.kind = {Kind.PURCHASE:d} AND p.account = r.account AND p.item_id = r.item_id "
            "AND p.time > r.time) "
            "UNION ALL SELECT account, NULL, NULL, NULL, NULL, NULL, NULL FROM purerec_merges WHERE user_id = ? "
            "UNION ALL SELECT ?, NULL, NULL, NULL, NULL, NULL, NULL "
            "WHERE EXISTS (SELECT 1 FROM purerec_merges WHERE account = ?) "
            "OR EXISTS (SELECT 1 FROM purerec_past_merges WHERE account = ?)",
            *(user_id, user_id, limit, *[user_id] * 6),
        )
        # Sorted here, as SQLite takes longer to set up a sort than to find the rows.
        by_time = sorted({row[4]: row for row in rows if row[4] is not None}.values(), key=itemgetter(2, 4))
        events = list(map(UserEvent._make, by_time))
        if (merged := next((row[0] for row in rows if row[4] is None), None)) is None:
            return RecentEvents(user_id, events)
        sql = "SELECT user_id, is_first FROM purerec_all_merges WHERE account = ? ORDER BY time DESC LIMIT ?"
        visitors = self._db.rows(sql, merged, _MAX_VISITORS)
        return RecentEvents(merged, events, [name for name, _ in visitors], [name for name, first in visitors if first])

    def recent_purchases(self, account: str, since: int) -> list[tuple[str, int]]:
        """Each one's item and time."""
        sql = "SELECT item_id, time FROM purerec_events WHERE account = ? AND time > ? AND kind = ?"
        return self._db.rows(sql, account, since, int(Kind.PURCHASE))

    def events(self, latest: int | None = None) -> pl.DataFrame:
        """Every event that the shop sent, or the `latest` of them. Writes go on meanwhile."""
        sql = f"SELECT id FROM purerec_events WHERE {_OF_SHOP} ORDER BY id DESC LIMIT 1 OFFSET ?"
        before = self._db.rows(sql, latest) if latest is not None else []
        sql = f"SELECT {_EVENT_COLUMNS} FROM purerec_events WHERE {_OF_SHOP} AND id <= ?"
        chunks = self._db.chunks(EVENT_SCHEMA, sql, (self.last_event(),), after=before[0][0] if before else 0)
        return pl.concat(chunks, rechunk=True)

    def event_chunks(self, after: int, last: int, min_kind: int = 0, since: int = 0) -> Iterator[pl.DataFrame]:
        """The events for a fit with numbers in that range, a few thousand at a time. `since` is the earliest time."""
        return self._db.chunks(
            EVENT_SCHEMA,
            f"SELECT {_EVENT_COLUMNS} FROM purerec_events "
            f"WHERE id <= ? AND kind >= {min_kind:d} AND time >= ? AND reach <= ?",
            (last, since, Reach.FITS.value),
            after=after,
        )

    def reported_purchases(self, since: int = 0) -> Iterator[pl.DataFrame]:
        """Those that browsers reported, in chunks."""
        reported = f"reach = {Reach.OWN_SLATES:d} AND kind = {Kind.PURCHASE:d}"
        sql = f"SELECT {_EVENT_COLUMNS} FROM purerec_events WHERE {reported} AND time >= ?"
        return self._db.chunks(EVENT_SCHEMA, sql, (since,))

    def last_event(self) -> int:
        """A number that rises by about one with each event."""
        return self._db.rows("SELECT MAX(id) FROM purerec_events")[0][0] or 0

    def last_shop_event(self) -> int:
        """`last_event`, of those that the shop sent."""
        return self._db.rows(f"SELECT MAX(id) FROM purerec_events WHERE {_OF_SHOP}")[0][0] or 0

    def last_received(self) -> int | None:
        """When the last event came, if any has."""
        rows = self._db.rows("SELECT received FROM purerec_events ORDER BY id DESC LIMIT 1")
        return rows[0][0] if rows else None

    def store_id(self) -> str:
        """Drawn at random when the store was made."""
        return self._db.rows("SELECT store_id FROM purerec_identity")[0][0]

    def position(self) -> StorePosition:
        """Every event up to it can be read, and every later one lies beyond it."""
        with self._db.writes_finished():
            last = self.last_event()
        ((received,),) = self._db.rows("SELECT MAX(received) FROM purerec_events WHERE id <= ?", last)
        return StorePosition(self.store_id(), last, received or 0)

    def _insert_events(self, *lists: Sequence[StoredEvent]) -> list[int]:
        accounts = self._accounts_at([(event.user_id, event.time) for events in lists for event in events])
        columns, received, of_events, added = ("account", *StoredEvent._fields, "received"), now(), iter(accounts), []
        for events in lists:
            rows = [(account, *event, received) for event in events if (account := next(of_events))]
            added.append(self._db.insert("purerec_events", columns, rows))
        self._trim(set(filter(None, accounts)))
        return added

    def _trim(self, accounts: Collection[str]) -> None:
        """Past the bound, a user's oldest views go first. No browser's events push out the shop's purchases."""
        counts = self._db.matching("SELECT account, COUNT(*) FROM purerec_events WHERE account", accounts, "GROUP BY 1")
        for account, count in counts:
            if count > MAX_EVENTS_A_USER:
                self._db.rows(
                    "DELETE FROM purerec_events WHERE id IN (SELECT id FROM purerec_events WHERE account = ? "
                    f"ORDER BY kind > ? AND {_OF_SHOP}, time, id LIMIT ?)",
                    *(account, int(Kind.CLICK), count - MAX_EVENTS_A_USER),
                )
