"""From an events file, and optional items and users tables, to a dataset."""

from dataclasses import replace
from functools import partial
from itertools import product

import polars as pl

from purerec.data.account import Reading
from purerec.data.dataset import Dataset, in_canonical_order
from purerec.data.entities import gather_entities
from purerec.data.events.guests import GUESTS, number_guests, with_only_guests
from purerec.data.events.inferred import with_inferred_event_roles, with_inferred_user
from purerec.data.events.order_lines import OrderLines
from purerec.data.events.rows import EVENT_ROLES, parse_events, with_visit_codes
from purerec.data.io.sources import Source, fetch, with_encoding
from purerec.data.items.inferred import with_inferred_item_roles
from purerec.data.items.listings import LISTING_ROLES, Listing, listing_of
from purerec.data.parse.cells import to_text
from purerec.data.parse.roles import Choices, Roles, find_header, header_key, position_of
from purerec.data.parse.times import TIME
from purerec.data.table import Columns, Table, read_columns
from purerec.data.unlisted import with_export
from purerec.data.unused import PRICE_ROLES, has_values, refuse_unused_prices
from purerec.data.warnings import table_warnings
from purerec.data.woocommerce import ShopSource, read_shop
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step


def read_dataset(
    events: Source | Dataset | None,
    items: Source | None = None,
    users: Source | None = None,
    *,
    columns: Choices | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    may_be_empty: bool = False,
) -> Dataset:
    """
    Read and check a shop's log, with its tables of items and users. docs/input.md says how each column is read.

    events: a path, or a pandas, Polars or Arrow frame, with a row for each user and item. A `Dataset` passes through.
        None stands for a shop with items and no history yet.
    items, users: optional tables in the same forms, with a row for each id.
    columns: for each role, a header, a position from 1, or "" for none. A header counts in every table that has it,
        and a position in the events. A role such as "items.price" counts in that table alone.
    time_format: a strftime format, "day-first", "month-first", or the unit of numbers: days, s, ms, us or ns.
    encoding: that of the text files that are not Unicode, such as "cp1250" or "shift_jis". By default Windows-1252.
    may_be_empty: take a log of only a header as None, where there are `items`.

    Returns a `Dataset`, whose `account` says what was read and what was skipped. Raises `InputError` for a value that
    cannot be read or that reads two ways.

    >>> dataset = read_dataset({"client": ["a", "b"], "sku": ["p1", "p1"]}, columns={"user": "client"})
    >>> dataset.account.users, dataset.items["item_id"].to_list()
    (2, ['p1'])
    """
    if isinstance(events, Dataset):
        if items is not None or users is not None or columns or time_format or encoding:
            raise InputError("A Dataset has been read already. Give items, users and columns to read_dataset instead.")
        return events
    choices = {role.strip().lower(): "" if name is None else name for role, name in (columns or {}).items()}
    if shop := ShopSource.of(events, items):
        events, items = with_encoding(events, encoding), with_encoding(items, encoding)
        read = partial(read_dataset, users=users, time_format=time_format, encoding=encoding, may_be_empty=True)
        return read_shop(shop, events, items, lambda events, items, own: read(events, items, columns=choices | own))
    if events is None:
        events, may_be_empty = pl.DataFrame(schema={"user": pl.String, "item": pl.String, "time": TIME}), True
    events = with_encoding(events, encoding)
    items, users = (with_encoding(table, encoding) for table in (items, users))
    with step("Reading the data"):
        items = None if items is None else fetch(items, "items")
        table, listings = _tables(events, {"item": items, "user": users}, choices)
        table, rows = parse_events(table if "user" in table else with_only_guests(table), time_format)
        if table.skipped or not may_be_empty or items is None:
            _require_events(table)
        entities = {role: gather_entities(role, table, listings.get(role)) for role in ("user", "item")}
        readings, zoned_times = _readings(table, listings), table.zoned_times
        order_lines = OrderLines.of(table)
        del table  # Its text is most of the memory, and sorting needs the room.
        user, item = entities["user"], entities["item"]
        rows = pl.DataFrame([user.numbers, item.numbers, *rows])
        guests = in_canonical_order(with_visit_codes(number_guests(rows.filter(pl.col("user").is_null()))))
        rows = in_canonical_order(with_visit_codes(rows.drop_nulls("user") if len(guests) else rows))
        origins = {"user": user.origins, "item": item.origins}
        dataset = Dataset(rows, user.table, item.table, origins, readings, zoned_times, guests, item.aliases)
        dataset = replace(dataset, order_lines=order_lines)
        return dataset if items is None else with_export(dataset, items.time)


def _tables(events: Source, sources: dict[str, Source | None], choices: Choices) -> tuple[Table, dict[str, Listing]]:
    listed = {
        role: read_columns(source, _listing_roles(role, choices), what=f"{role}s", keep_others=role == "item")
        for role, source in sources.items()
        if source is not None
    }
    logged = read_columns(events, _event_roles(choices, listed), what="events")
    joins = {role: _joining_columns(role, logged, columns) for role, columns in listed.items()}
    table = logged.table({role: index for ours, _ in joins.values() for role, index in ours.items()})
    table = with_inferred_event_roles(with_inferred_user(table))
    tables = {role: listed[role].table(theirs) for role, (_, theirs) in joins.items()}
    may_hold_prices = [table]
    if "item" in tables:
        tables["item"] = with_inferred_item_roles(tables["item"])
        may_hold_prices.append(tables["item"])
    if not any(has_values(one, *PRICE_ROLES) for one in may_hold_prices):
        for one in may_hold_prices:
            refuse_unused_prices(one)
    return table.without_unused_cells(), {role: listing_of(role, one, table) for role, one in tables.items()}


def _listing_roles(role: str, choices: Choices) -> Roles:
    roles = LISTING_ROLES[role]
    own = {key.removeprefix(roles.prefix): name for key, name in choices.items() if key.startswith(roles.prefix)}
    shared = {key: str(name) for key, name in choices.items() if key in roles.names and position_of(name) is None}
    return replace(roles, chosen=own, offered=shared)


def _event_roles(choices: Choices, listed: dict[str, Columns]) -> Roles:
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


def _joining_columns(role: str, logged: Columns, listed: Columns) -> tuple[dict[str, int], dict[str, int]]:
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


def _column_with_ids(logged: dict[int, pl.Series], listed: Columns) -> tuple[int, int] | None:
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


def _readings(events: Table, listings: dict[str, Listing]) -> dict[str, Reading]:
    if not (is_guest := events.blank("user")).all():
        events = events.skip(is_guest, GUESTS)
    tables = {"events": events} | {f"{role}s": listing.table for role, listing in listings.items()}
    return {name: Reading.of(table, table_warnings(table)) for name, table in tables.items()}


def _require_events(table: Table) -> None:
    if len(table):
        return
    reasons = "; ".join(f"{count:,} for {reason}" for reason, count in table.skipped.items())
    problem = f"every row was skipped ({reasons})" if reasons else "there are no rows below the header"
    raise InputError(f"{table.name} holds no events: {problem}. Check the export, and the roles of its columns.")
