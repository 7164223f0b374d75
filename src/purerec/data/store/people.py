"""Who is who in the store: visitors who were merged into accounts, and users who were erased."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from purerec.data.logs import user_digest
from purerec.data.store.database import Database
from purerec.data.store.times import now

MERGE_SCHEMA = pl.Schema({"user_id": pl.String, "account": pl.String, "time": pl.Int64, "is_first": pl.Boolean})
_TABLES_BY_ACCOUNT = ("events", "slates", "feedback", "answers", "merges", "past_merges")


class PeopleTables:
    """A row keeps the `account` that it belongs to, which differs from the id it was sent under after a merge."""

    _db: Database

    def merge(self, visitor: str, into: str, time: int | None = None) -> str:
        """Give the visitor's events, past and future, to another user. Returns the account that has them.

        A visitor who was merged before, as on a shared computer, leaves what came before `time` with that account.
        """
        with self._db.transaction(alone=True):
            account = self.account_of(into)
            before = self._db.rows("SELECT account, time FROM purerec_merges WHERE user_id = ?", visitor)
            if account == visitor or (before and before[0][0] == account):
                return account
            time = now() if time is None else time
            for earlier_account, earlier_time in before:
                time = max(time, earlier_time + 1)
                self._db.rows("INSERT INTO purerec_past_merges SELECT * FROM purerec_merges WHERE user_id = ?", visitor)
                self._db.rows("DELETE FROM purerec_merges WHERE user_id = ?", visitor)
                self._db.rows(
                    "UPDATE purerec_events SET account = ? WHERE account = ? AND user_id = ? AND time >= ?",
                    *(account, earlier_account, visitor, time),
                )
            for table in _TABLES_BY_ACCOUNT:
                self._db.rows(f"UPDATE purerec_{table} SET account = ? WHERE account = ?", account, visitor)
            self._db.rows("INSERT INTO purerec_merges VALUES (?, ?, ?, ?)", visitor, account, time, not before)
        return account

    def merges(self) -> pl.DataFrame:
        """Every merge. One that `is_first` for its visitor also covers their past. A `time` of 0 is unknown."""
        sql = "SELECT user_id, account, time, is_first FROM purerec_all_merges"
        return self._db.frame(MERGE_SCHEMA, self._db.rows(sql))

    def account_of(self, user_id: str) -> str:
        """The account that the id was last merged into, or else the id itself."""
        rows = self._db.rows("SELECT account FROM purerec_merges WHERE user_id = ?", user_id)
        return rows[0][0] if rows else user_id

    def _accounts_at(self, moments: Sequence[tuple[str, int]]) -> list[str | None]:
        """Whose each id was at each time, or None where it has been erased since."""
        users, merges = {user_id for user_id, _ in moments}, defaultdict(list)
        sql = "SELECT user_id, time, is_first, account FROM purerec_all_merges WHERE user_id"
        for user_id, time, is_first, account in sorted(self._db.matching(sql, users), reverse=True):
            merges[user_id].append((0 if is_first else time, account))
        erased = self.erasure_times(users)
        return [
            next((account for since, account in merges[user_id] if since <= time), user_id)
            if user_id not in erased or time > erased[user_id]
            else None
            for user_id, time in moments
        ]

    def erasure_times(self, users: Iterable[str]) -> dict[str, int]:
        named = {user_digest(user): user for user in users}
        erased = self._db.matching("SELECT digest, time FROM purerec_erasures WHERE digest", named)
        return {named[digest]: time for digest, time in erased}

    def _delete_person(self, user_id: str) -> list[str]:
        """Returns every id that they have used. A browser that is someone else's by now stays merged into them."""
        rows = self._db.rows
        ids = [
            user_id,
            *(name for (name,) in rows("SELECT user_id FROM purerec_all_merges WHERE account = ?", user_id)),
        ]
        own = [user_id, *(name for (name,) in rows("SELECT user_id FROM purerec_merges WHERE account = ?", user_id))]
        rows(
            "DELETE FROM purerec_events WHERE user_id = ? "
            "AND account IN (SELECT account FROM purerec_all_merges WHERE user_id = ?)",
            *(user_id, user_id),
        )
        rows(
            "DELETE FROM purerec_feedback WHERE slate_id IN (SELECT slate_id FROM purerec_slates WHERE account = ?)",
            user_id,
        )
        # Other accounts may have taken their arm from one of these ids.
        for (heir,) in set(self._db.matching("SELECT account FROM purerec_all_merges WHERE user_id", ids)):
            unlink = "UPDATE purerec_slates SET unit_id = NULL WHERE account = ? AND unit_id"
            self._db.matching(unlink, ids, values=[heir])
        for table in _TABLES_BY_ACCOUNT:
            rows(f"DELETE FROM purerec_{table} WHERE account = ?", user_id)
        for table in ("merges", "past_merges"):
            self._db.matching(f"DELETE FROM purerec_{table} WHERE user_id", own)
        self._db.matching("DELETE FROM purerec_units WHERE unit_id", ids)
        return ids
