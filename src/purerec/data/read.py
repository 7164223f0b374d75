"""From an events file, and optional items and users tables, to a dataset."""

from dataclasses import dataclass

import polars as pl

from purerec.data.account import Reading
from purerec.data.dataset import Dataset
from purerec.data.doubts import doubts_about
from purerec.data.events import parse_events
from purerec.data.ids import parse_ids
from purerec.data.labels import PARSERS
from purerec.data.listings import Listing, read_listing
from purerec.data.names import EVENT_NAMES, ITEM_NAMES, USER_NAMES
from purerec.data.origins import Origins, with_facts
from purerec.data.roles import Choices, Roles, header_key, position_of
from purerec.data.sources import Source
from purerec.data.table import Table, read_table
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step

_NAMES = {"item": ITEM_NAMES, "user": USER_NAMES}
_FACTS = {"item": ("category", "name"), "user": ("group", "gender", "age")}
_COLUMNS: dict[str, dict[str, type[pl.DataType]]] = {
    "item": {"category": pl.String, "name": pl.String, "price": pl.Float64, "cost": pl.Float64},
    "user": {"group": pl.String},
}


def read_dataset(
    events: Source,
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
        sides = {role: _side(role, table, listings.get(role)) for role in ("user", "item")}
        readings = {"events": Reading.of(table, doubts_about(table, _filled_roles(table, listings)))}
        for role, listing in listings.items():
            readings[f"{role}s"] = Reading.of(
                listing.table, doubts_about(listing.table, _filled_roles(table, listings))
            )
        del table  # Its text is most of the memory, and sorting needs the room.
        rows = pl.DataFrame([sides["user"].numbers, sides["item"].numbers, *rows])
        origins = {role: side.origins for role, side in sides.items()}
        return Dataset(_in_canonical_order(rows), sides["user"].table, sides["item"].table, origins, readings)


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


def _filled_roles(table: Table, listings: dict[str, Listing]) -> set[str]:
    return set(table.headers).union(*(listing.table.headers for listing in listings.values()))


def _require_events(table: Table) -> None:
    if len(table):
        return
    reasons = "; ".join(f"{count:,} for {reason}" for reason, count in table.skipped.items())
    problem = f"every row was skipped ({reasons})" if reasons else "there are no rows below the header"
    raise InputError(f"{table.name} holds no events: {problem}. Check the export, and the roles of its columns.")


@dataclass(frozen=True)
class _Side:
    """The users or the items: their table, and each event's row number in it."""

    table: pl.DataFrame
    numbers: pl.Series
    origins: Origins


def _side(role: str, events: Table, listing: Listing | None) -> _Side:
    key = f"{role}_id"
    listed = listing.frame if listing else pl.DataFrame(schema={key: pl.String})
    table = listed

    def number(values: pl.Series) -> pl.Series:
        nonlocal table
        ids = parse_ids(values).to_frame(key)
        if listing:
            listing.require_match(ids[key], events.name)
        table = listed.join(ids.unique(), on=key, how="full", coalesce=True).sort(key)
        numbered = table.select(key, number=pl.int_range(pl.len(), dtype=pl.Int32))
        return ids.join(numbered, on=key, how="left", maintain_order="left")["number"]

    numbers = events.convert(role, number)
    facts, since = [], []
    for name in _FACTS[role]:
        fact = table[name] if name in table.columns else None
        if name in events:
            first = _first_given(name, events, numbers, len(table))
            if "time" in events:
                since.append(first["time"].alias(name) if fact is None else _where_null(fact, first["time"]))
            fact = first[name] if fact is None else fact.fill_null(first[name])
        facts += [] if fact is None else [fact]
    origins = Origins(table[key].is_in(listed[key].implode()), tuple(facts), tuple(since))
    usual = [
        table[name] if name in table.columns else pl.Series(name, dtype=dtype).clear(len(table))
        for name, dtype in _COLUMNS[role].items()
    ]
    others = table.drop(key, *_COLUMNS[role], *_FACTS[role], strict=False)
    return _Side(with_facts(pl.DataFrame([table[key], *usual, *others]), origins.facts), numbers, origins)


def _where_null(fact: pl.Series, values: pl.Series) -> pl.Series:
    return pl.select(pl.when(fact.is_null()).then(values).alias(fact.name)).to_series()


def _first_given(name: str, events: Table, numbers: pl.Series, count: int) -> pl.DataFrame:
    """For each user or item, the earliest value that events give, which no later row can change, and its time."""
    labels = events.convert(name, lambda values: _as_sorted_enum(PARSERS[name](values)))
    times = [events.cells["time"]] if "time" in events else []
    rows = pl.LazyFrame([numbers.alias("number"), labels, *times]).drop_nulls(name)
    if times:
        earliest = rows.group_by("number").agg(pl.col("time").min())
        rows = rows.join(earliest, on=["number", "time"], how="semi")
    first = rows.group_by("number").agg(pl.all().min()).with_columns(pl.col(name).cast(pl.String))
    everyone = pl.LazyFrame({"number": pl.int_range(count, dtype=pl.Int32, eager=True)})
    return everyone.join(first, on="number", how="left", maintain_order="left").collect()


def _as_sorted_enum(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.Enum(labels.drop_nulls().unique().sort()))


def _in_canonical_order(events: pl.DataFrame) -> pl.DataFrame:
    pair = pl.col("user").cast(pl.Int64) * 2**31 + pl.col("item")
    order = events.select(pl.arg_sort_by(pair, *events.columns[2:])).to_series()
    return pl.DataFrame([events.drop_in_place(name).gather(order) for name in events.columns])
