"""The store's tables, and upgrading those of an older release."""

import secrets

from purerec.data.store.database import Database, StoreError

# Version n of the schema is the first n of these. A released one is never edited. A later one only adds to the
# tables, so that replicas of the release before go on working until they are replaced.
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
    """
    CREATE TABLE purerec_identity (store_id TEXT NOT NULL);
    INSERT INTO purerec_identity VALUES ('{store_id}');

    -- When each of an item's fields was set. A row holds only while its time is that of the item's own row.
    CREATE TABLE purerec_item_times (item_id TEXT PRIMARY KEY, times TEXT NOT NULL, time BIGINT NOT NULL);
    CREATE INDEX purerec_returns_by_account ON purerec_events (account) WHERE kind = 4;
    CREATE INDEX purerec_purchases_by_item ON purerec_events (account, item_id, time) WHERE kind = 3;

    ALTER TABLE purerec_events ADD COLUMN list_price DOUBLE PRECISION;
    ALTER TABLE purerec_events ADD COLUMN product_id TEXT;
    CREATE INDEX purerec_sales ON purerec_events (id) WHERE kind >= 3;
    ALTER TABLE purerec_slates ADD COLUMN placement TEXT;
    ALTER TABLE purerec_slates ADD COLUMN page_id TEXT;
    ALTER TABLE purerec_slates ADD COLUMN holdout BOOLEAN;
    ALTER TABLE purerec_slates ADD COLUMN experiment TEXT;
    ALTER TABLE purerec_slates ADD COLUMN unit_id TEXT;
    CREATE TABLE purerec_units (
        experiment TEXT NOT NULL, unit_id TEXT NOT NULL, arm TEXT NOT NULL, arm_share DOUBLE PRECISION NOT NULL,
        candidates TEXT, holdout BOOLEAN NOT NULL, slate_id TEXT NOT NULL, time BIGINT NOT NULL,
        PRIMARY KEY (unit_id, experiment)
    );
    CREATE INDEX purerec_units_by_experiment ON purerec_units (experiment, time);
    CREATE TABLE purerec_feedback (
        id {serial_key}, account TEXT, slate_id TEXT NOT NULL, item_id TEXT NOT NULL, time BIGINT NOT NULL,
        event TEXT NOT NULL, value DOUBLE PRECISION, feedback_id TEXT, list_price DOUBLE PRECISION, product_id TEXT
    );
    CREATE UNIQUE INDEX purerec_feedback_once ON purerec_feedback (
        slate_id, item_id, event, time, COALESCE(feedback_id, '')
    );
    CREATE INDEX purerec_feedback_by_account ON purerec_feedback (account);
    CREATE TABLE purerec_log_files (name TEXT PRIMARY KEY, bytes_read BIGINT NOT NULL);

    CREATE TABLE purerec_shop_records (
        kind TEXT NOT NULL, id BIGINT NOT NULL, modified BIGINT NOT NULL, heard BIGINT NOT NULL,
        is_pushed BOOLEAN NOT NULL, is_listed BOOLEAN NOT NULL, user_id TEXT, email TEXT, body TEXT,
        PRIMARY KEY (kind, id)
    );
    CREATE INDEX purerec_shop_records_by_user ON purerec_shop_records (user_id);
    CREATE INDEX purerec_shop_records_by_email ON purerec_shop_records (email);

    ALTER TABLE purerec_events ADD COLUMN reach SMALLINT NOT NULL DEFAULT 0;
    CREATE INDEX purerec_events_of_shop ON purerec_events (id) WHERE reach = 0;
    CREATE INDEX purerec_reported_purchases ON purerec_events (id) WHERE reach = 2 AND kind = 3;
    ALTER TABLE purerec_slates ADD COLUMN seen BOOLEAN;
    CREATE TABLE purerec_secrets (name TEXT PRIMARY KEY, secret TEXT NOT NULL);
    CREATE TABLE purerec_site_counts (
        day BIGINT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, count BIGINT NOT NULL, latest BIGINT NOT NULL,
        PRIMARY KEY (day, kind, name)
    );

    CREATE TABLE purerec_rule_revisions (
        number BIGINT PRIMARY KEY, time BIGINT NOT NULL, author TEXT, earlier_text TEXT NOT NULL, text TEXT NOT NULL,
        file_text TEXT NOT NULL, undoes BIGINT
    );
    CREATE TABLE purerec_rule_drafts (
        digest TEXT PRIMARY KEY, time BIGINT NOT NULL, base TEXT NOT NULL, text TEXT NOT NULL
    );
    CREATE TABLE purerec_ended_sessions (session_id TEXT PRIMARY KEY, expires BIGINT NOT NULL);

    ALTER TABLE purerec_merges ADD COLUMN time BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE purerec_merges ADD COLUMN is_first BOOLEAN NOT NULL DEFAULT TRUE;
    CREATE TABLE purerec_past_merges (
        user_id TEXT NOT NULL, account TEXT NOT NULL, time BIGINT NOT NULL, is_first BOOLEAN NOT NULL
    );
    CREATE INDEX purerec_past_merges_by_user ON purerec_past_merges (user_id);
    CREATE INDEX purerec_past_merges_by_account ON purerec_past_merges (account);
    CREATE VIEW purerec_all_merges AS
        SELECT user_id, account, time, is_first FROM purerec_merges
        UNION ALL SELECT user_id, account, time, is_first FROM purerec_past_merges;

    -- Version 1 kept only a visitor's last merge, with no time. Their events show which accounts came before it.
    INSERT INTO purerec_past_merges
        SELECT e.user_id, e.account, MIN(e.time), MIN(e.time) = MIN(MIN(e.time)) OVER (PARTITION BY e.user_id)
        FROM purerec_events e JOIN purerec_merges m ON m.user_id = e.user_id AND m.account <> e.account
        GROUP BY e.user_id, e.account;
    UPDATE purerec_merges SET is_first = FALSE, time = 1 + (
        SELECT MAX(e.time) FROM purerec_past_merges p
        JOIN purerec_events e ON e.account = p.account AND e.user_id = p.user_id
        WHERE p.user_id = purerec_merges.user_id
    ) WHERE user_id IN (SELECT user_id FROM purerec_past_merges)
    """,
)
_UPGRADE_SECONDS = 600  # for which a replica waits while another one upgrades


def upgrade(database: Database) -> None:
    """Bring the schema to this release's version, from nothing if need be."""
    if _version(database) == len(_MIGRATIONS):
        return
    with database.transaction(alone=True, wait_seconds=_UPGRADE_SECONDS):
        for script in _MIGRATIONS[_version(database) :]:
            for statement in script.format(serial_key=database.serial_key, store_id=secrets.token_hex(8)).split(";"):
                database.rows(statement)
        database.rows("DELETE FROM purerec_schema")
        database.rows("INSERT INTO purerec_schema VALUES (?)", len(_MIGRATIONS))


def _version(database: Database) -> int:
    if not database.has_table("purerec_schema"):
        return 0
    ((version,),) = database.rows("SELECT version FROM purerec_schema")
    if version > len(_MIGRATIONS):
        raise StoreError(f"the store at {database.name} was made by a newer purerec. Upgrade purerec to use it")
    return version
