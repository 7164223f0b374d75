"""From an events file, and optional items and users tables, to a dataset."""

from dataclasses import replace
from functools import partial

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.io.sources import Source, fetch, with_encoding
from purerec.data.items.listings import listing_of
from purerec.data.joining import LogReader
from purerec.data.parse.roles import Choices
from purerec.data.parse.times import TIME
from purerec.data.streaming.budget import Budget
from purerec.data.streaming.partitions import PartitionedLog
from purerec.data.streaming.reading import read_within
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
    budget: Budget | None = None,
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
    budget: for a fit. Of a log that needs more memory, the dataset holds a sample of the users: see `unsampled`.

    Returns a `Dataset`, whose `account` says what was read and what was skipped. Raises `InputError` for a value that
    cannot be read or that reads two ways.

    >>> dataset = read_dataset({"client": ["a", "b"], "sku": ["p1", "p1"]}, columns={"user": "client"})
    >>> dataset.account.users, dataset.items["item_id"].to_list()
    (2, ['p1'])
    """
    if isinstance(events, Dataset):
        if items is not None or users is not None or columns or time_format or encoding:
            raise InputError("A Dataset has been read already. Give items, users and columns to read_dataset instead.")
        if budget and budget.is_given:
            raise InputError("A Dataset is in memory already. To keep within `memory`, give the log's files instead.")
        return events
    choices = dict(columns or {})
    if shop := ShopSource.of(events, items):
        events, items = with_encoding(events, encoding), with_encoding(items, encoding)
        read = partial(
            read_dataset, users=users, time_format=time_format, encoding=encoding, may_be_empty=True, budget=budget
        )
        return read_shop(shop, events, items, lambda events, items, own: read(events, items, columns=choices | own))
    if events is None:
        events, may_be_empty = pl.DataFrame(schema={"user": pl.String, "item": pl.String, "time": TIME}), True
    events = with_encoding(events, encoding)
    items, users = (with_encoding(table, encoding) for table in (items, users))
    with step("Reading the data"):
        reader = replace(LogReader.of(items, users, choices, time_format), may_be_empty=may_be_empty)
        fetched = fetch(events, "events")
        return read_within(budget, fetched, reader) if budget else reader.dataset(reader.open(fetched))


def partition_log(
    events: Source,
    items: Source | None,
    users: Source | None,
    *,
    columns: Choices | None,
    time_format: str | None,
    encoding: str | None,
    budget: Budget,
) -> tuple[PartitionedLog, pl.DataFrame | None]:
    """The log, and the users table. The items table only says which column holds the log's items."""
    if ShopSource.of(events, None) or isinstance(events, Dataset):
        raise InputError("A batch takes its log from files, a frame or a database. Export the orders, and give those.")
    items = None if ShopSource.of(None, items) else items
    reader = LogReader.of(with_encoding(items, encoding), with_encoding(users, encoding), columns or {}, time_format)
    budget.require_streaming(fetched := fetch(with_encoding(events, encoding), "events"))
    log = PartitionedLog.of(reader.open(fetched), reader, budget)
    if "user" not in log.reader.settled:
        raise InputError(f"{log.reader.name} names no users, so nobody can get a slate from it.")
    if users is None:
        return log, None
    table = reader.listed["user"].table(log.joins.listed["user"])
    return log, listing_of("user", table, table).frame
