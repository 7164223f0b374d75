"""One way to talk to SQLite and PostgreSQL. Values are always bound, with `?`, and never written into the SQL."""

import os
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from purerec.data.io.urls import split_url, without_secrets
from purerec.runtime.errors import InputError, PurerecError
from purerec.runtime.extras import require_extra

Row = tuple[Any, ...]

CHUNK_ROWS = 5000
_WAIT_SECONDS = 3
_LOCK_KEY = int.from_bytes(b"purerec")


class StoreError(PurerecError):
    """The store cannot be reached, or refused a write. Nothing may be acknowledged."""


class _Connection(Protocol):
    def cursor(self) -> Any: ...

    def close(self) -> None: ...


class Database(ABC):
    """Any number of threads may use it at once. Each has a connection of its own."""

    name: str  # for messages, without a password
    is_remote: bool  # a read can hang
    serial_key: str  # the type of a key that numbers rows as they come
    _marker: str
    _begin_snapshot = "BEGIN"
    _errors: type[Exception]
    _turn: AbstractContextManager[object]

    def __init__(self) -> None:
        self._local = threading.local()

    def rows(self, sql: str, *values: object) -> list[Row]:
        try:
            cursor = self._execute(sql, values)
            return cursor.fetchall() if cursor.description else []
        except (self._errors, OSError) as error:
            raise self._failure(error) from None

    def write_many(self, sql: str, rows: Sequence[Row]) -> int:
        """Inside a transaction. Returns the number of rows that changed."""
        try:
            cursor = self._local.connection.cursor()
            cursor.executemany(sql.replace("?", self._marker), rows)
            return max(cursor.rowcount, 0)
        except (self._errors, OSError) as error:
            raise self._failure(error) from None

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "DO NOTHING") -> int:
        """As `write_many`."""
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES {_slots(columns)} ON CONFLICT {on_conflict}"
        return self.write_many(sql, rows) if rows else 0

    def matching(
        self, sql: str, keys: Collection[object], ending: str = "", values: Sequence[object] = ()
    ) -> list[Row]:
        """Run `sql`, which ends with a column, where that column is one of `keys`."""
        listed = list(keys)
        chunks = [listed[start : start + CHUNK_ROWS] for start in range(0, len(listed), CHUNK_ROWS)]
        return [row for chunk in chunks for row in self.rows(f"{sql} IN {_slots(chunk)} {ending}", *values, *chunk)]

    def chunks(
        self, schema: pl.Schema, sql: str, values: Row, key: str = "id", after: object = 0
    ) -> Iterator[pl.DataFrame]:
        """The rows of `sql` a few thousand at a time, so that no read holds up a write. The first chunk is empty.

        The query must select its unique `key` before the schema's columns, and end with a WHERE clause.
        """
        yield schema.to_frame()
        while rows := self.rows(f"{sql} AND {key} > ? ORDER BY {key} LIMIT {CHUNK_ROWS}", *values, after):
            yield self.frame(schema, [row[1:] for row in rows])
            after = rows[-1][0]

    @staticmethod
    def frame(schema: pl.Schema, rows: Sequence[Row]) -> pl.DataFrame:
        # SQLite gives truth values as numbers.
        read = {name: pl.Int8 if kind == pl.Boolean else kind for name, kind in schema.items()}
        return pl.DataFrame(list(zip(*rows, strict=True)) or None, read, orient="col").cast(schema)

    def writes_finished(self) -> AbstractContextManager[object]:
        """Inside it, no row is numbered but not yet visible. PostgreSQL's writers may commit out of order."""
        return self.transaction(alone=True) if self.is_remote else nullcontext()

    @contextmanager
    def transaction(self, alone: bool = False, wait_seconds: int = _WAIT_SECONDS) -> Iterator[None]:
        """All or nothing, and on disk once it ends. One that runs `alone` overlaps with no other.

        One that starts inside another is part of that one.
        """
        if getattr(self._local, "in_transaction", False):
            yield
            return
        with self._turn:
            self._begin(alone, wait_seconds)
            self._local.in_transaction = True
            try:
                yield
                self.rows("COMMIT")
            except BaseException:
                self.close()
                raise
            finally:
                self._local.in_transaction = False

    def close(self) -> None:
        """This thread's connection, which undoes its open transaction."""
        if connection := vars(self._local).pop("connection", None):
            with suppress(self._errors):
                connection.close()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Inside it, every read sees the database as the first one did. Writers go on meanwhile."""
        self.rows(self._begin_snapshot)
        self._local.in_transaction = True
        try:
            yield
        finally:
            self._local.in_transaction = False
            self.close()

    def all_rows(self, table: str, columns: Sequence[str]) -> Iterator[list[Row]]:
        """Inside a `snapshot`, a few thousand at a time."""
        try:
            with closing(self._streaming_cursor()) as cursor:
                cursor.execute(f"SELECT {', '.join(columns)} FROM {table}")
                while rows := cursor.fetchmany(CHUNK_ROWS):
                    yield rows
        except (self._errors, OSError) as error:
            raise self._failure(error) from None

    def load(self, table: str, columns: Sequence[str], chunks: Iterable[Sequence[Row]]) -> None:
        """Inside a transaction. The rows keep their numbers, and later ones count on from there."""
        for rows in chunks:
            self.insert(table, columns, rows)

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def purge(self) -> None:
        """Remove the copies of deleted rows, as far as the database lets a client."""

    @abstractmethod
    def _connect(self) -> _Connection: ...

    @abstractmethod
    def _begin(self, alone: bool, wait_seconds: int) -> None: ...

    def _is_stale(self) -> bool:
        return False

    def _streaming_cursor(self) -> Any:
        return self._local.connection.cursor()

    def _execute(self, sql: str, values: Row) -> Any:
        may_reconnect = hasattr(self._local, "connection") and not getattr(self._local, "in_transaction", False)
        if may_reconnect and self._is_stale():
            self.close()
        if not hasattr(self._local, "connection"):
            self._local.connection = self._connect()
        try:
            return self._local.connection.cursor().execute(sql.replace("?", self._marker), values)
        except self._errors:
            if not (may_reconnect and getattr(self._local.connection, "broken", False)):
                raise
        self.close()  # The server may have restarted since this connection was last used.
        return self._execute(sql, values)

    def _failure(self, error: Exception) -> StoreError:
        self.close()
        cause = str(error).partition("\n")[0]  # Later lines may quote a row.
        return StoreError(f"the store at {self.name} cannot be used: {cause}")


class _Sqlite(Database):
    is_remote, serial_key, _marker, _errors = False, "INTEGER PRIMARY KEY", "?", sqlite3.Error

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.name, self._path = str(path), path
        self._turn = threading.Lock()  # SQLite makes a second writer sleep and try again, which is slower.
        self._opening = threading.Lock()

    def has_table(self, name: str) -> bool:
        return self._path.exists() and bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def purge(self) -> None:
        with self._turn:
            self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def _connect(self) -> sqlite3.Connection:
        with self._opening:
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.touch(0o640)
            connection = sqlite3.connect(self._path, _WAIT_SECONDS, isolation_level=None)
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            self._local.file = self._path.stat()
        return connection

    def _is_stale(self) -> bool:
        """What went into a file that has been deleted or moved away would be lost."""
        try:
            return not os.path.samestat(self._local.file, self._path.stat())
        except FileNotFoundError:
            return True

    def _begin(self, alone: bool, wait_seconds: int) -> None:
        self.rows(f"PRAGMA busy_timeout = {1000 * wait_seconds}")
        self.rows("BEGIN IMMEDIATE")


class _Postgres(Database):
    is_remote, serial_key, _marker = True, "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "%s"
    _begin_snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: str) -> None:
        require_extra("postgres", "A PostgreSQL store")
        import psycopg

        from purerec.data.io.postgres import connect_arguments

        super().__init__()
        self.name, self._errors, self._turn = without_secrets(url), psycopg.Error, nullcontext()
        patience = {"tcp_user_timeout": 1000 * _WAIT_SECONDS, "keepalives_idle": 5}
        self._arguments: dict[str, Any] = patience | connect_arguments(url) | {"connect_timeout": _WAIT_SECONDS}

    def has_table(self, name: str) -> bool:
        # to_regclass would answer from a cache, which may not have heard of a table that another replica just made.
        sql = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.rows(sql, name))

    def purge(self) -> None:
        """Its own vacuum does that."""

    def load(self, table: str, columns: Sequence[str], chunks: Iterable[Sequence[Row]]) -> None:
        try:
            with self._local.connection.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN") as copy:
                for row in chain.from_iterable(chunks):
                    copy.write_row(row)
        except self._errors as error:
            raise self._failure(error) from None
        if "id" in columns:
            self.rows(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), MAX(id)) FROM {table}")

    def _streaming_cursor(self) -> Any:
        return self._local.connection.cursor("rows")  # One with a name stays on the server.

    def _connect(self) -> _Connection:
        import psycopg

        # A pooler such as PgBouncer may run each statement on another connection, where none has been prepared.
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._arguments)

    def _begin(self, alone: bool, wait_seconds: int) -> None:
        lock = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
        self.rows(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{wait_seconds}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '30s'; SELECT {lock}({_LOCK_KEY})"
        )


def _slots(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def open_database(location: str | os.PathLike[str]) -> Database:
    """A `postgresql://` URL, or the path of an SQLite file, which `sqlite:///` may precede. It connects when used."""
    text = os.fspath(location)
    if text.startswith("sqlite:///") or (url := split_url(text)) is None:
        return _Sqlite(Path(text.removeprefix("sqlite:///")))
    if url[0] not in ("postgres", "postgresql"):
        raise InputError(f"{without_secrets(text)} cannot be a store. Give a postgresql:// URL, or an SQLite file.")
    return _Postgres(text)
