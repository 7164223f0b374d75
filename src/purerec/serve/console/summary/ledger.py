"""What has to be remembered of each slate and user. It lies in a temporary SQLite file, so it takes no memory."""

import sqlite3
from collections.abc import Iterable

import polars as pl

from purerec.data.logs import NO_FEEDBACK_ID, RETRY_SECONDS, user_digest
from purerec.data.store import SECOND

# No id of a user is kept, only a key made from its digest.
_TABLES = """
    PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000;
    CREATE TABLE slates (slate INTEGER PRIMARY KEY, placement TEXT, experiment TEXT, user INTEGER);
    CREATE TABLE users (
        experiment TEXT, user INTEGER, time INTEGER, arm TEXT, arm_share REAL, holdout INTEGER,
        PRIMARY KEY (experiment, user)
    ) WITHOUT ROWID;
    CREATE TABLE feedback (slate INTEGER, item_id TEXT, time INTEGER, event TEXT, value REAL, feedback_id TEXT, state);
    CREATE INDEX feedback_by_slate ON feedback (slate);
    CREATE INDEX feedback_waiting ON feedback (slate) WHERE state = 'waiting';
"""
_ADD_FEEDBACK = f"""
    INSERT INTO feedback SELECT ?1, ?2, ?3, ?4, ?5, ?6, CASE WHEN EXISTS (
        SELECT 1 FROM feedback WHERE slate = ?1 AND item_id = ?2 AND event = ?4 AND feedback_id = ?6
        AND (?6 != '{NO_FEEDBACK_ID}' OR value IS ?5 AND abs(time - ?3) <= {RETRY_SECONDS * SECOND})
    ) THEN 'retry' ELSE 'waiting' END
"""
_ADD_USER = """
    INSERT INTO users VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET time = excluded.time
    WHERE excluded.time < time
"""
_USERS = pl.Schema(
    {"user": pl.Int64, "time": pl.Int64, "arm": pl.String, "arm_share": pl.Float64, "holdout": pl.Int8}
    | {"click": pl.Int64, "reward": pl.Float64}
)
_MATCHED = pl.Schema(
    {"placement": pl.String, "item_id": pl.String, "time": pl.Int64, "event": pl.String, "value": pl.Float64}
)


def user_keys(digests: Iterable[str]) -> pl.Series:
    """Numbers that are spread evenly, so that the least of them are a fair sample of the users."""
    return pl.Series("user", [int(digest[:15], 16) for digest in digests], pl.Int64)


class Ledger:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # With no name, it is gone when the process is.
        self._db.executescript(_TABLES)

    def add_slates(self, slates: pl.DataFrame) -> pl.DataFrame:
        """Returns those that are new. A retry is logged again under the same id."""
        slates = slates.with_columns(slate=_SLATE).unique("slate").sort("slate")
        asked = "SELECT slate FROM slates WHERE slate IN (SELECT value FROM json_each(?))"
        known = [slate for (slate,) in self._db.execute(asked, [str(slates["slate"].to_list())])]
        slates = slates.filter(~pl.col("slate").is_in(known))
        keys = user_keys(map(user_digest, slates["user_id"].fill_null("")))
        rows = slates.with_columns(keys, experiment=pl.when(pl.col("arm_share") < 1).then("experiment"))
        users = rows.drop_nulls("experiment").select("experiment", "user", "time", "arm", "arm_share", "holdout")
        with self._db:
            self._db.executemany(
                "INSERT INTO slates VALUES (?, ?, ?, ?)", rows.select("slate", "placement", "experiment", "user").rows()
            )
            self._db.executemany(_ADD_USER, users.rows())
        return slates

    def add_feedback(self, feedback: pl.DataFrame) -> None:
        rows = feedback.select(_SLATE, "item_id", "time", "event", "value", "feedback_id").rows()
        with self._db:
            self._db.executemany(_ADD_FEEDBACK, rows)

    def match_feedback(self, most: int) -> pl.DataFrame:
        """Some feedback whose slate has come by now, with its placement. Each piece is returned once."""
        with self._db:
            rows = self._db.execute(
                "SELECT feedback.rowid, placement, item_id, time, event, value "
                "FROM feedback CROSS JOIN slates USING (slate) WHERE state = 'waiting' LIMIT ?",
                [most],
            ).fetchall()
            self._db.executemany("UPDATE feedback SET state = 'counted' WHERE rowid = ?", [row[:1] for row in rows])
        return pl.DataFrame([row[1:] for row in rows], _MATCHED, orient="row")

    def unmatched_feedback(self) -> int:
        return self._db.execute("SELECT COUNT(*) FROM feedback WHERE state = 'waiting'").fetchone()[0]

    def users(self, experiment: str, most: int) -> tuple[pl.DataFrame, int]:
        """Some users' first assignments, with the items that they responded to and what that brought, and how many
        users there are."""
        found = self._db.execute(
            "SELECT user, time, arm, arm_share, holdout, IFNULL(click, 0), IFNULL(reward, 0) FROM users LEFT JOIN ("
            "  SELECT user, COUNT(DISTINCT slate || ' ' || item_id) AS click, SUM(value) AS reward FROM feedback "
            "  CROSS JOIN slates USING (slate) WHERE state != 'retry' AND experiment = ?1 GROUP BY user"
            ") USING (user) WHERE experiment = ?1 ORDER BY user LIMIT ?2",
            [experiment, most],
        )
        parts = (pl.DataFrame(rows, _USERS, orient="row") for rows in iter(lambda: found.fetchmany(10_000), []))
        users = pl.concat([_USERS.to_frame(), *parts], rechunk=True).cast({"holdout": pl.Boolean})
        return users, self._db.execute("SELECT COUNT(*) FROM users WHERE experiment = ?", [experiment]).fetchone()[0]

    def first_times(self, experiment: str, users: pl.Series) -> pl.DataFrame:
        """Each `user` of these keys who is in the experiment, and the `time` of their first assignment."""
        asked = "SELECT user, time FROM users WHERE experiment = ? AND user IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(asked, [experiment, str(users.to_list())]).fetchall()
        return pl.DataFrame(rows, {"user": pl.Int64, "time": pl.Int64}, orient="row")


_SLATE = pl.col("slate_id").hash().reinterpret(signed=True)
