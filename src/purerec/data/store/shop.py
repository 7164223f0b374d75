"""The store's copy of a shop system's own products and orders, which spares downloading them all again."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import polars as pl

from purerec.data.store.events import EventTables, StoredEvent


class ShopRecord(NamedTuple):
    """
    modified: when the shop last changed it, and `heard` when we learnt this version, both in microseconds.
    is_pushed: it came in a webhook, and the shop has not been asked about it since.
    is_listed: the shop still has it.
    user_id, email: an order's customer, by which an erasure finds it.
    body: JSON, or None once it is deleted or erased.
    """

    kind: str
    id: int
    modified: int = 0
    heard: int = 0
    is_pushed: bool = False
    is_listed: bool = True
    user_id: str | None = None
    email: str | None = None
    body: str | None = None


_TABLE = "purerec_shop_records"
_COLUMNS = ", ".join(ShopRecord._fields)
_VERSIONS = pl.Schema({"id": pl.Int64, "modified": pl.Int64, "heard": pl.Int64})


class ShopTables(EventTables):
    def editing_shop(self) -> AbstractContextManager[None]:
        """One transaction, so that a record and the events and item changes that follow from it never disagree."""
        return self._db.transaction(alone=True)

    def shop_records(self, kind: str, ids: Collection[int]) -> dict[int, ShopRecord]:
        rows = self._db.matching(f"SELECT {_COLUMNS} FROM {_TABLE} WHERE kind = ? AND id", ids, values=[kind])
        return {row[1]: ShopRecord(*row) for row in rows}

    def shop_bodies(self, kind: str) -> Iterator[pl.Series]:
        """A few thousand at a time, by id."""
        sql = f"SELECT id, body FROM {_TABLE} WHERE kind = ? AND body IS NOT NULL"
        return (chunk["body"] for chunk in self._db.chunks(pl.Schema({"body": pl.String}), sql, (kind,)))

    def shop_versions(self, kind: str) -> pl.DataFrame:
        """The `id`, `modified` and `heard` of each record that is listed."""
        sql = f"SELECT id, id, modified, heard FROM {_TABLE} WHERE kind = ? AND is_listed"
        return pl.concat(self._db.chunks(_VERSIONS, sql, (kind,)))

    def put_shop_records(self, records: Sequence[ShopRecord]) -> None:
        update = ", ".join(f"{name} = excluded.{name}" for name in ShopRecord._fields[2:])
        with self._db.transaction():
            self._db.insert(_TABLE, ShopRecord._fields, records, f"(kind, id) DO UPDATE SET {update}")

    def drop_shop_records(self, kind: str, ids: Collection[int], heard_before: int) -> None:
        with self._db.transaction():
            self._db.matching(
                f"DELETE FROM {_TABLE} WHERE kind = ? AND heard < ? AND id", ids, "", [kind, heard_before]
            )

    def clear_shop_records(self) -> None:
        with self._db.transaction():
            self._db.rows(f"DELETE FROM {_TABLE}")

    def accounts_by_email(self, emails: Collection[str]) -> dict[str, str]:
        """For each address that exactly one of the shop's accounts has ordered with."""
        sql = f"SELECT email, MIN(user_id) FROM {_TABLE} WHERE email"
        return dict(self._db.matching(sql, emails, "GROUP BY email HAVING COUNT(DISTINCT user_id) = 1"))

    def revise_events(self, dropped: Collection[str], events: Sequence[StoredEvent]) -> None:
        """By `event_id`. An event that is there already keeps its number, so it does not pass for a new one."""
        with self._db.transaction():
            self._db.matching("DELETE FROM purerec_events WHERE event_id", dropped)
            self._db.write_many(
                "UPDATE purerec_events SET item_id = ?, quantity = ?, price = ? WHERE event_id = ?",
                [(event.item_id, event.quantity, event.price, event.event_id) for event in events],
            )
            self._insert_events(events)

    def _erase_customer(self, user_id: str) -> set[str]:
        """Blank a customer's orders, given their account or their address. Returns every id that they have had."""
        account = self.accounts_by_email([user_id.lower()]).get(user_id.lower(), user_id)
        used = self._db.rows(f"SELECT email FROM {_TABLE} WHERE user_id = ? AND email IS NOT NULL", account)
        emails = {user_id.lower(), *self.accounts_by_email({email for (email,) in used})}
        blank = f"UPDATE {_TABLE} SET user_id = NULL, email = NULL, body = NULL WHERE"
        self._db.rows(f"{blank} user_id = ?", account)
        self._db.matching(f"{blank} email", emails)
        return {user_id, account, *(email for email in emails if "@" in email)}
