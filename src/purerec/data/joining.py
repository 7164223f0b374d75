"""Reading a log beside its tables of items and users: which columns join them, and the dataset that they make."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import polars as pl

from purerec.data.account import Reading
from purerec.data.columns import CandidateColumns, read_columns
from purerec.data.dataset import Dataset, in_canonical_order
from purerec.data.entities import Entities, gather_entities
from purerec.data.events.guests import GUESTS, number_guests, with_only_guests
from purerec.data.events.inferred import with_inferred_event_roles, with_inferred_user
from purerec.data.events.order_lines import OrderLines
from purerec.data.events.rows import EVENT_ROLES, parse_events, with_visit_codes
from purerec.data.io.sources import Fetched, Opened, Source, damage_refused, fetch, open_source
from purerec.data.items.inferred import with_inferred_item_roles
from purerec.data.items.listings import LISTING_ROLES, Listing, listing_of
from purerec.data.parse.cells import to_text
from purerec.data.parse.roles import Choices, Roles, find_header, header_key, position_of
from purerec.data.table import Table
from purerec.data.unlisted import with_export
from purerec.data.unused import PRICE_ROLES, has_values, refuse_unused_prices
from purerec.data.warnings import table_warnings
from purerec.runtime.errors import InputError


class Joins(NamedTuple):
    """The columns of the ids, where the tables decide them: those of the log, and those of each table."""

    logged: dict[str, int]
    listed: dict[str, dict[str, int]]


@dataclass(frozen=True)
class LogReader:
    """`listed` holds the tables under "item" and "user", and `roles` what to look for in the log."""

    listed: dict[str, CandidateColumns]
    roles: Roles
    time_format: str | None
    items_time: int | None
    may_be_empty: bool = False

    @classmethod
    def of(cls, items: Source | None, users: Source | None, columns: Choices, time_format: str | None) -> "LogReader":
        choices = {role.strip().lower(): "" if name is None else name for role, name in columns.items()}
        fetched = None if items is None else fetch(items, "items")
        listed = {
            role: read_columns(source, _listing_roles(role, choices), what=f"{role}s", keep_others=role == "item")
            for role, source in (("item", fetched), ("user", users))
            if source is not None
        }
        return cls(listed, _event_roles(choices, listed), time_format, fetched.time if fetched else None)

    def open(self, events: Fetched) -> Opened:
        with damage_refused(events.name):
            return Opened(events.name, open_source(events, events.name, self.roles.without_meanings()[0]))

    def dataset(self, events: Opened) -> Dataset:
        logged = read_columns(events, self.roles, what="events")
        joins = self.joins(logged)
        table = event_table(logged, joins.logged)
        del logged
        listings, table = self.listings(joins, table), table.without_unused_cells()
        table, rows = parsed(table, self.time_format)
        if table.skipped or not self.may_be_empty or "item" not in self.listed:
            require_events(table)
        parts, reading = _gathered(table, listings), events_reading(table)
        del table  # Its text is most of the memory, and sorting needs the room.
        return self.with_export(_dataset(parts, rows, listings, reading))

    def joins(self, logged: CandidateColumns) -> Joins:
        pairs = {role: _joining_columns(role, logged, columns) for role, columns in self.listed.items()}
        ours = {role: index for own, _ in pairs.values() for role, index in own.items()}
        return Joins(ours, {role: theirs for role, (_, theirs) in pairs.items()})

    def listings(self, joins: Joins, events: Table) -> dict[str, Listing]:
        tables = {role: self.listed[role].table(theirs) for role, theirs in joins.listed.items()}
        may_hold_prices = [events]
        if "item" in tables:
            tables["item"] = with_inferred_item_roles(tables["item"])
            may_hold_prices.append(tables["item"])
        if not any(has_values(one, *PRICE_ROLES) for one in may_hold_prices):
            for one in may_hold_prices:
                refuse_unused_prices(one)
        return {role: listing_of(role, one, events) for role, one in tables.items()}

    def with_export(self, dataset: Dataset) -> Dataset:
        return dataset if self.items_time is None else with_export(dataset, self.items_time)


def event_table(logged: CandidateColumns, settled: Mapping[str, int]) -> Table:
    return with_inferred_event_roles(with_inferred_user(logged.table(settled)))


def parsed(table: Table, time_format: str | None) -> tuple[Table, pl.DataFrame]:
    """As `parse_events`, also for a till's export."""
    return parse_events(table if "user" in table else with_only_guests(table), time_format)


def dataset_of(table: Table, rows: pl.DataFrame, listings: Mapping[str, Listing], reading: Reading) -> Dataset:
    """From what `parsed` returns."""
    return _dataset(_gathered(table, listings), rows, listings, reading)


def events_reading(events: Table) -> Reading:
    if not (is_guest := events.blank("user")).all():
        events = events.skip(is_guest, GUESTS)
    return Reading.of(events, table_warnings(events))


class _Gathered(NamedTuple):
    """All that a dataset takes from the log's text."""

    users: Entities
    items: Entities
    order_lines: OrderLines
    zoned_times: bool


def _gathered(table: Table, listings: Mapping[str, Listing]) -> _Gathered:
    users, items = (gather_entities(role, table, listings.get(role)) for role in ("user", "item"))
    return _Gathered(users, items, OrderLines.of(table), table.zoned_times)


def _dataset(parts: _Gathered, rows: pl.DataFrame, listings: Mapping[str, Listing], reading: Reading) -> Dataset:
    user, item = parts.users, parts.items
    rows = pl.DataFrame([user.numbers, item.numbers, *(rows.drop_in_place(name) for name in rows.columns)])
    guests = in_canonical_order(with_visit_codes(number_guests(rows.filter(pl.col("user").is_null()))))
    rows = in_canonical_order(with_visit_codes(rows.drop_nulls("user") if len(guests) else rows))
    listed = {f"{role}s": Reading.of(one.table, table_warnings(one.table)) for role, one in listings.items()}
    return Dataset(
        events=rows,
        users=user.table,
        items=item.table,
        origins={"user": user.origins, "item": item.origins},
        readings={"events": reading} | listed,
        zoned_times=parts.zoned_times,
        guests=guests,
        aliases=item.aliases,
        order_lines=parts.order_lines,
    )


def _listing_roles(role: str, choices: Choices) -> Roles:
    roles = LISTING_ROLES[role]
    own = {key.removeprefix(roles.prefix): name for key, name in choices.items() if key.startswith(roles.prefix)}
    shared = {key: str(name) for key, name in choices.items() if key in roles.names and position_of(name) is None}
    return replace(roles, chosen=own, offered=shared)


def _event_roles(choices: Choices, listed: dict[str, CandidateColumns]) -> Roles:
    """A header that a table has taken need not be in the events as well."""
    chosen, offered = {}, {}
    for key, name in choices.items():
        if key.startswith(tuple(f"{role}s." for role in listed)):
            continue
        tables = [one for one in listed.values() if key in one.roles.offered]
        if any(name == "" or find_header(one.headers, str(name)) for one in tables):
            offered[key] = str(name)
        else:
            chosen[key.removeprefix("events.")] = name
    return replace(EVENT_ROLES, chosen=chosen, offered=offered)


def _joining_columns(
    role: str, logged: CandidateColumns, listed: CandidateColumns
) -> tuple[dict[str, int], dict[str, int]]:
    """
    Where several columns could hold the ids, the pair that joins the tables, and of two such the one with more ids.
    Two kinds of small numbers overlap by chance, so a less usual header wins only by matching far more.
    """
    options = logged.options(role), listed.options(role)
    may_search = listed.keep_others and role not in listed.choices
    if not options[0] or (len(options[0]) * len(options[1]) < 2 and not may_search):
        return {}, {}
    ours, theirs = (
        {index: _plain_ids(columns.cells[index]) for index in ranks}
        for columns, ranks in zip((logged, listed), options, strict=True)
    )

    def merit(pair: tuple[int, int]) -> tuple[float, int]:
        one, other = pair
        share = int(ours[one].is_in(theirs[other].implode()).sum()) / max(len(ours[one]), 1)
        alike = header_key(logged.headers[one]) == header_key(listed.headers[other])
        return share * (1.2 if alike else 1.0) / 2 ** (options[0][one] + options[1][other]), len(ours[one])

    best = max(product(ours, theirs), key=merit, default=None)
    if best is None or not merit(best)[0]:
        best = _column_with_ids(ours, listed) if may_search else None
    return ({role: best[0]}, {role: best[1]}) if best else ({}, {})


def _column_with_ids(logged: dict[int, pl.Series], listed: CandidateColumns) -> tuple[int, int] | None:
    """A column of the log, and the one column of the table that holds most of its ids, under whatever header."""
    taken = {index for role in listed.candidates if role not in ("variant", "key") for index in listed.options(role)}
    free = {index: cells for index, cells in listed.cells.items() if index not in taken and not cells.dtype.is_nested()}
    unique = {index: _plain_ids(cells) for index, cells in free.items() if cells.n_unique() > 0.9 * cells.count()}
    for ours, ids in logged.items():
        found = [theirs for theirs, values in unique.items() if 2 * ids.is_in(values.implode()).sum() > len(ids)]
        if len(found) == 1:
            return ours, found[0]
    return None


def _plain_ids(cells: pl.Series) -> pl.Series:
    return to_text(cells.drop_nulls().unique()).str.strip_suffix(".0").str.to_lowercase()


def require_events(table: Table) -> None:
    if len(table):
        return
    reasons = "; ".join(f"{count:,} for {reason}" for reason, count in table.skipped.items())
    problem = f"every row was skipped ({reasons})" if reasons else "there are no rows below the header"
    raise InputError(f"{table.name} holds no events: {problem}. Check the export, and the roles of its columns.")
