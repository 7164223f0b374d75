"""From an events file, and optional items and users tables, to a dataset."""

import polars as pl

from purerec.data.account import Reading
from purerec.data.dataset import Dataset
from purerec.data.entities import gather_entities
from purerec.data.events import parse_events
from purerec.data.io.sources import Source
from purerec.data.listings import Listing, read_listing
from purerec.data.parse.names import EVENT_NAMES, ITEM_NAMES, USER_NAMES
from purerec.data.parse.roles import Choices, Roles, header_key, position_of
from purerec.data.table import Table, read_table
from purerec.data.warnings import table_warnings
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step

_NAMES = {"item": ITEM_NAMES, "user": USER_NAMES}


def read_dataset(
    events: Source | Dataset,
    items: Source | None = None,
    users: Source | None = None,
    *,
    columns: Choices | None = None,
    time_format: str | None = None,
) -> Dataset:
    """
    Read paths or pandas, Polars or Arrow frames, as docs/input.md describes. A `Dataset` passes through.

    columns: for each role, a header, a position from 1, or "" for none. A header counts in every table that has it,
        and a position in the events. A role such as "items.price" counts in that table alone.
    time_format: see `times.parse_times`.
    """
    if isinstance(events, Dataset):
        if items is not None or users is not None or columns or time_format:
            raise InputError("A Dataset has been read already. Give items, users and columns to read_dataset instead.")
        return events
    choices = {role.strip().lower(): "" if name is None else name for role, name in (columns or {}).items()}
    with step("Reading the data"):
        sources = {"item": items, "user": users}
        listings = {
            role: read_listing(source, _listing_roles(role, choices))
            for role, source in sources.items()
            if source is not None
        }
        table, rows = parse_events(read_table(events, _event_roles(choices, listings), what="events"), time_format)
        _require_events(table)
        entities = {role: gather_entities(role, table, listings.get(role)) for role in ("user", "item")}
        readings = _readings(table, listings)
        del table  # Its text is most of the memory, and sorting needs the room.
        rows = pl.DataFrame([entities["user"].numbers, entities["item"].numbers, *rows])
        origins = {role: one.origins for role, one in entities.items()}
        return Dataset(_in_canonical_order(rows), entities["user"].table, entities["item"].table, origins, readings)


def _listing_roles(role: str, choices: Choices) -> Roles:
    prefix = f"{role}s."
    own = {key.removeprefix(prefix): name for key, name in choices.items() if key.startswith(prefix)}
    shared = {key: str(name) for key, name in choices.items() if key in _NAMES[role] and position_of(name) is None}
    return Roles(_NAMES[role], (role,), own, shared, prefix)


def _event_roles(choices: Choices, listings: dict[str, Listing]) -> Roles:
    """A header that a table has taken need not be in the events as well."""
    taken = {(role, header_key(name)) for one in listings.values() for role, name in one.table.headers.items()}
    chosen, offered = {}, {}
    for key, name in choices.items():
        if key.startswith(tuple(f"{role}s." for role in listings)):
            continue
        if position_of(name) is None and (key, header_key(str(name))) in taken:
            offered[key] = str(name)
        else:
            chosen[key.removeprefix("events.")] = name
    return Roles(EVENT_NAMES, ("user", "item"), chosen, offered)


def _readings(events: Table, listings: dict[str, Listing]) -> dict[str, Reading]:
    tables = {"events": events} | {f"{role}s": listing.table for role, listing in listings.items()}
    filled = {role for table in tables.values() for role in table.headers}
    return {name: Reading.of(table, table_warnings(table, filled)) for name, table in tables.items()}


def _require_events(table: Table) -> None:
    if len(table):
        return
    reasons = "; ".join(f"{count:,} for {reason}" for reason, count in table.skipped.items())
    problem = f"every row was skipped ({reasons})" if reasons else "there are no rows below the header"
    raise InputError(f"{table.name} holds no events: {problem}. Check the export, and the roles of its columns.")


def _in_canonical_order(events: pl.DataFrame) -> pl.DataFrame:
    pair = pl.col("user").cast(pl.Int64) * 2**31 + pl.col("item")
    order = events.select(pl.arg_sort_by(pair, *events.columns[2:])).to_series()
    return pl.DataFrame([events.drop_in_place(name).gather(order) for name in events.columns])
