"""Reading a log within a budget of memory: all of it if it fits, and otherwise a sample of its users."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from purerec.data.account import Reading
from purerec.data.currencies import OTHER_CURRENCY
from purerec.data.dataset import Dataset
from purerec.data.entities import gather_entities
from purerec.data.events.rows import VISITS, event_columns, with_visit_codes
from purerec.data.io.files import ScratchFolder
from purerec.data.io.sources import Fetched, Opened
from purerec.data.joining import LogReader, dataset_of, events_reading, parsed, require_events
from purerec.data.sample import Unsampled, UserSample, in_sample, write_part
from purerec.data.streaming.budget import Budget, LogSize
from purerec.data.streaming.partitions import PartitionedLog, scratch_space
from purerec.data.streaming.sampler import Sampler
from purerec.data.warnings import table_warnings
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step


class _TooLargeError(Exception):
    pass


def read_within(budget: Budget, events: Fetched, reader: LogReader) -> Dataset:
    listed = reader.listed.values()
    size = LogSize(
        items=len(reader.listed["item"].lines) if "item" in reader.listed else 0,
        listed_bytes=sum(int(cells.estimated_size()) for table in listed for cells in table.cells.values()),
    )
    budget.require_items(size)
    budget.require_streaming(events)
    dataset, size = _whole(budget, reader.open(events), reader, size)
    if dataset and budget.fits(size):
        return dataset
    if dataset and not size.rows:  # The service's store has all the events, and the ledger will sample them.
        sample = UserSample(budget.share(size), users=0, events=0, memory=budget.size)
        return replace(
            _with_others_as_guests(dataset, sample.share), unsampled=Unsampled(sample, ScratchFolder(), 0, 0)
        )
    del dataset
    log = PartitionedLog.of(reader.open(events), reader, budget)
    size = log.size._replace(items=max(size.items, log.size.items), listed_bytes=size.listed_bytes)
    return _sampled(log, reader, Sampler(budget.share(size), budget.erased), budget)


def _whole(budget: Budget, source: Opened, reader: LogReader, size: LogSize) -> tuple[Dataset | None, LogSize]:
    """The dataset and its size. It gives up as soon as the rows alone are too many."""

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        nonlocal size
        for batch in source.raw.batches(indices):
            size = size._replace(rows=size.rows + len(batch), cell_bytes=size.cell_bytes + int(batch.estimated_size()))
            if not budget.fits(size):
                raise _TooLargeError
            yield batch

    try:
        dataset = reader.dataset(Opened(source.name, replace(source.raw, batches=batches)))
    except _TooLargeError:
        return None, size
    return dataset, size._replace(users=len(dataset.users), items=len(dataset.items))


def _sampled(log: PartitionedLog, reader: LogReader, sampler: Sampler, budget: Budget) -> Dataset:
    files, listings, reading = log.files, None, None
    with step("Sampling users", files.count) as advance:
        for number in range(files.count):
            table = log.reader.table(files.content(number))
            files.path(number).unlink()
            listings = reader.listings(log.joins, table) if listings is None else listings
            table, rows = parsed(table.without_unused_cells(), reader.time_format)
            reading = _joined_readings(reading, events_reading(table))
            with scratch_space(files.folder):
                write_part(sampler.take(table, rows), files.folder, number)
            advance(1)
        assert reading
        assert listings is not None
        table = replace(sampler.table(), skipped=reading.skipped, tally=log.tally + Counter(reading.noted))
        require_events(table)
        reading = replace(reading, noted=dict(table.tally), warnings=table_warnings(table))
        dataset = dataset_of(table, event_columns(table), listings, reading)
        if sampler.attributes is not None:  # Names and categories are the earliest of the whole log.
            items = gather_entities("item", replace(table, cells=sampler.attributes), listings.get("item"))
            if items.table["item_id"].equals(dataset.items["item_id"]):
                dataset = replace(dataset, items=items.table, origins=dataset.origins | {"item": items.origins})
        del table
        guests, dataset = dataset.guests["user"].n_unique(), _with_others_as_guests(dataset, sampler.share)
    sample = UserSample(sampler.share, sampler.users, sampler.events, budget.size)
    return reader.with_export(replace(dataset, unsampled=Unsampled(sample, files.folder, files.count, guests)))


def _joined_readings(earlier: Reading | None, part: Reading) -> Reading:
    """A part may lack a role, if its column is empty there. It may not read a column in another way."""
    if earlier is None:
        return part
    for role in earlier.roles.keys() & part.roles.keys():
        if " " not in role and earlier.roles[role] != part.roles[role]:
            raise InputError(
                f"{part.source}: the {role} seems to be {earlier.roles[role]!r} for some users and "
                f"{part.roles[role]!r} for others. Say which with --column {role}=NAME."
            )
    if len({note for note in (*earlier.noted, *part.noted) if note.startswith(OTHER_CURRENCY)}) > 1:
        raise InputError(f"{part.source} has no one usual currency. Convert its prices, or add a column base_price.")
    roles = earlier.roles | part.roles
    return replace(
        earlier,
        rows=earlier.rows + part.rows,
        skipped=dict(Counter(earlier.skipped) + Counter(part.skipped)),
        roles=roles,
        unused_columns=[header for header in earlier.unused_columns if header not in roles.values()],
        noted=dict(Counter(earlier.noted) + Counter(part.noted)),
    )


def _with_others_as_guests(dataset: Dataset, share: float) -> Dataset:
    """Users outside the sample get no row. They are here through the users table, or for the sake of an item."""
    kept, events = in_sample(dataset.users["user_id"], share), dataset.events
    own, numbers = kept[events["user"].to_numpy()], pl.Series(np.cumsum(kept, dtype=np.int32) - 1)
    others = events.filter(~own).with_columns(
        pl.col("user").rank("dense").cast(pl.Int32) - 1 + dataset.guests["user"].n_unique(),
        *(pl.lit(None, pl.Int32).alias(name) for name in VISITS if name in events),
    )
    return replace(
        dataset,
        events=with_visit_codes(events.filter(own).with_columns(user=pl.lit(numbers).gather("user"))),
        guests=pl.concat([dataset.guests, others]),
        users=dataset.users.filter(kept),
        origins=dataset.origins | {"user": dataset.origins["user"].filter(kept)},
    )
