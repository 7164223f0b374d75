"""What the browser's routes keep: the secret that signs visitors' ids, and counts of what has come from the site."""

import secrets
from collections.abc import Collection, Mapping

import polars as pl

from purerec.data.store.database import Database
from purerec.data.store.times import DAY, now

_COUNT_SCHEMA = pl.Schema(
    {"day": pl.Int64, "kind": pl.String, "name": pl.String, "count": pl.Int64, "latest": pl.Int64}
)


class SiteTables:
    _db: Database

    def signing_secret(self) -> str:
        """Drawn when it is first asked for, and then the same for every replica."""
        with self._db.transaction():
            self._db.insert("purerec_secrets", ("name", "secret"), [("browser", secrets.token_hex(32))])
            return self._db.rows("SELECT secret FROM purerec_secrets WHERE name = 'browser'")[0][0]

    def add_site_counts(self, counts: Mapping[tuple[str, str], int]) -> None:
        """Add to today's count of each kind and name."""
        time = now()
        rows = [(time // DAY * DAY, *key, count, time) for key, count in sorted(counts.items())]
        update = "count = purerec_site_counts.count + excluded.count, latest = excluded.latest"
        with self._db.transaction():
            self._db.insert(
                "purerec_site_counts", _COUNT_SCHEMA.names(), rows, f"(day, kind, name) DO UPDATE SET {update}"
            )

    def site_counts(self, since: int = 0) -> pl.DataFrame:
        """By `day` (its start), `kind` and `name`: the `count`, and when the `latest` came. See `SiteActivity`."""
        sql = f"SELECT {', '.join(_COUNT_SCHEMA)} FROM purerec_site_counts WHERE day > ? ORDER BY 1, 2, 3"
        return self._db.frame(_COUNT_SCHEMA, self._db.rows(sql, since - DAY))

    def mark_seen(self, slate_ids: Collection[str]) -> None:
        """Record that these slates came into view in a browser."""
        with self._db.transaction():
            self._db.matching("UPDATE purerec_slates SET seen = TRUE WHERE slate_id", sorted(slate_ids))
