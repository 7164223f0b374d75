"""A PostgreSQL table or query: `postgresql://user@host/shop?table=orders` or `…?query=SELECT …`."""

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import polars as pl

from purerec.data.io.files import File, ScratchFolder, disk_file
from purerec.data.io.urls import split_url, without_secrets
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra

if TYPE_CHECKING:
    from psycopg import Column, Connection

SCHEMES = ("postgresql", "postgres")
_SELECTION = re.compile(r"(?s)(?P<url>.*?)[?&](?:table=(?P<table>[^&]*)(?P<more>&.*)?|query=(?P<query>.*))")
# libpq would take the end of a password with a bare @, / or ? for the host or port, and name it in its errors.
_ESCAPED = re.compile(r"([^@/?]*@)?[^@]*")
_TYPES = dict.fromkeys(("int2", "int4", "int8"), pl.Int64) | dict.fromkeys(("float4", "float8", "numeric"), pl.Float64)


def connect_arguments(url: str) -> dict[str, Any]:
    """The keywords of `psycopg.connect`. A malformed URL is refused without being shown."""
    from psycopg import Error, conninfo

    _, rest = split_url(url) or ("", "")
    try:
        arguments = conninfo.conninfo_to_dict(f"postgresql://{rest}") if _ESCAPED.fullmatch(rest) else None
    except (Error, ValueError):
        arguments = None
    if arguments is None or not re.fullmatch(r"[\d,]*", str(arguments.get("port", ""))):
        raise InputError(
            "The PostgreSQL URL is malformed. Write it as postgresql://user:password@host:port/database, with @ / ? % "
            "in a name or password as %40 %2F %3F %25. Or leave the password out, and set PGPASSWORD."
        )
    return {"connect_timeout": 10, **arguments, "client_encoding": "UTF8"}


def postgres_name(url: str) -> str:
    """The database and its table. A query is not shown, as it may hold secrets of its own."""
    if (selection := _SELECTION.fullmatch(url)) is None:
        return without_secrets(url)
    what = "a query" if selection["table"] is None else f"table {unquote(selection['table'])}"
    return f"{without_secrets(selection['url'])} ({what})"


def postgres_file(url: str) -> File:
    """The rows, as of one moment, in a scratch file."""
    require_extra("postgres", "Reading from PostgreSQL")
    import psycopg

    name, scratch = postgres_name(url), ScratchFolder()
    if (selection := _SELECTION.fullmatch(url)) is None:
        raise InputError(f"{name}: say what to read. End the URL with ?table=NAME or ?query=SELECT ….")
    server, more = selection["url"], selection["more"] or ""
    arguments = connect_arguments(server + (more if "?" in server else more.replace("&", "?", 1)))
    try:
        with psycopg.connect(prepare_threshold=None, **arguments) as connection:
            connection.read_only = True
            connection.execute("SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC")
            query = _query(connection, selection["table"], selection["query"], name)
            _copied(connection, query, scratch.path / "rows.csv").sink_ipc(scratch.path / "rows", compression="lz4")
    except psycopg.Error as error:
        reason = error.diag.message_primary or str(error).strip().partition("\n")[0]
        remedy = " Give one in the URL, in PGPASSWORD or in ~/.pgpass." if "no password supplied" in reason else ""
    else:
        (scratch.path / "rows.csv").unlink()
        return disk_file(name, lambda: scratch.path / "rows", 0)
    # Outside the handler, so that the driver's error, which holds the password, does not travel with this one.
    raise InputError(f"{name} cannot be read: {reason}.{remedy}")


def _query(connection: "Connection", table: str | None, query: str, name: str) -> str:
    if table is None:
        # A query with spaces in it was typed and not escaped, so a % in it is SQL's own.
        return (query if re.search(r"\s", query) else unquote(query)).strip().removesuffix(";")
    lookup = "SELECT coalesce(to_regclass(quote_ident(%(table)s)), to_regclass(%(table)s))::text"
    ((quoted,),) = connection.execute(lookup, {"table": unquote(table)})
    if quoted is None:
        raise InputError(f"{name}: there is no such table or view. Check its name, or write it as schema.table.")
    return f"SELECT * FROM {quoted}"


def _copied(connection: "Connection", query: str, path: Path) -> pl.LazyFrame:
    """COPY is many times faster than fetching rows, and gives every type as text."""
    # The binary protocol admits a single statement. So would preparing it, but that fails behind PgBouncer.
    columns = connection.execute(f"SELECT * FROM ({query}\n) AS q LIMIT 0", binary=True).description or []
    aliases = [f"c{index}" for index in range(len(columns))]
    cells = ", ".join(map(_cell, aliases, columns))
    copy = f"COPY (SELECT {cells} FROM ({query}\n) AS q ({', '.join(aliases)})) TO STDOUT (FORMAT csv, HEADER)"
    with path.open("wb") as file, connection.cursor().copy(copy) as rows:
        file.writelines(rows)
    schema, seen = {}, Counter[str]()
    for column in columns:
        seen[column.name] += 1
        header = column.name if seen[column.name] == 1 else f"{column.name} ({seen[column.name]})"
        # A numeric without decimals may be an id with more digits than a float has.
        schema[header] = (
            pl.String if column.scale == 0 else _TYPES.get(column.type_display.partition("(")[0], pl.String)
        )
    return pl.scan_csv(path, has_header=False, skip_rows=1, schema=schema, glob=False, raise_if_empty=False)


def _cell(alias: str, column: "Column") -> str:
    if column.type_display.endswith("[]"):
        return f"array_to_string({alias}, '|')"
    return f"{alias}::text" if column.type_display == "bool" else alias
