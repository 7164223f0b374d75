"""Reading a log within a budget of memory: all of it if it fits, and otherwise a sample of its users."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from purerec.data.account import Reading
from purerec.data.dataset import Dataset
from purerec.data.entities import ATTRIBUTES, gather_entities
from purerec.data.events.guests import number_guests
from purerec.data.events.kinds import Kind
from purerec.data.events.rows import VISITS, event_columns, with_visit_codes
from purerec.data.io.sources import Fetched, Opened
from purerec.data.joining import LogReader, dataset_of, events_reading, parsed, require_events
from purerec.data.logs.erasure import erased_among
from purerec.data.parse.cells import by_distinct, is_text, to_text
from purerec.data.parse.ids import parse_ids
from purerec.data.sample import Unsampled, UnsampledPart, UserSample, in_sample, write_part
from purerec.data.streaming.budget import Budget, LogSize
from purerec.data.streaming.partitions import PartitionedLog, scratch_space
from purerec.data.table import Table
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step

_COUNTED = ("time", "kind", "quantity")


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
    if dataset := _whole(budget, reader.open(events), reader, size):
        return dataset
    log = PartitionedLog.of(reader.open(events), reader, budget)
    size = log.size._replace(items=max(size.items, log.size.items), listed_bytes=size.listed_bytes)
    return _sampled(log, reader, _Sampler(budget.share(size), budget.erased), budget)


def _whole(budget: Budget, source: Opened, reader: LogReader, size: LogSize) -> Dataset | None:
    """It gives up as soon as the log turns out not to fit."""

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
        return None
    return dataset if budget.fits(size._replace(users=len(dataset.users), items=len(dataset.items))) else None


def _sampled(log: PartitionedLog, reader: LogReader, sampler: "_Sampler", budget: Budget) -> Dataset:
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
        table = sampler.table()
        require_events(replace(table, skipped=reading.skipped))
        reading = replace(reading, noted=dict(log.tally + Counter(reading.noted)))
        dataset = dataset_of(table, event_columns(table), listings, reading)
        if sampler.attributes is not None:  # Names and categories are the earliest of the whole log.
            items = gather_entities("item", replace(table, cells=sampler.attributes), listings.get("item"))
            if items.table["item_id"].equals(dataset.items["item_id"]):
                dataset = replace(dataset, items=items.table, origins=dataset.origins | {"item": items.origins})
        del table
        guests, dataset = dataset.guests["user"].n_unique(), _with_others_as_guests(dataset, sampler.share)
    sample = UserSample(sampler.share, sampler.users, sampler.events, budget.size)
    return reader.with_export(replace(dataset, unsampled=Unsampled(sample, files.folder, files.count, guests)))


@dataclass
class _Sampler:
    """
    Collects the rows of the sample. So that every item is known, with a price if anyone bought it, it also takes
    one other user's rows of each item that it would otherwise lack.

    known: each `item_id` so far, with its `level`: 2 if those rows have a purchase of it, and otherwise 1.
    attributes: the distinct things that the log says of its items, each with its first time.
    """

    share: float
    erased: Collection[str]
    users: int = 0
    events: int = 0
    tables: list[Table] = field(default_factory=list)
    codings: dict[str, pl.Categorical] = field(default_factory=dict)
    known: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema={"item_id": pl.String, "level": pl.Int8}))

    attributes: pl.DataFrame | None = None

    def take(self, table: Table, rows: pl.DataFrame) -> UnsampledPart:
        """Returns the rest of the part."""
        (user_ids, users), (item_ids, items) = _numbered(table, "user"), _numbered(table, "item")
        events = pl.DataFrame([users, items, *rows]).with_row_index("row")
        owner, item = users.fill_null(0).to_numpy(writable=True), items.to_numpy()
        guests = number_guests(events.filter(users.is_null()).select(pl.exclude("row"), "row"))
        owner[guests["row"].to_numpy()] = guests["user"].to_numpy() + len(user_ids)
        guest_draws = np.random.default_rng(len(self.tables)).random(guests["user"].n_unique())
        sampled = np.append(in_sample(user_ids, self.share), guest_draws < self.share)[owner]
        others = ~sampled
        if self.erased:
            others &= (
                ~users.is_in(user_ids.is_in(erased_among(user_ids, self.erased)).arg_true().implode())
                .fill_null(False)
                .to_numpy()
            )
        level = 1 + (rows["kind"] == Kind.PURCHASE).to_numpy().astype(np.int8)
        taken = sampled | (others & (owner == self._stand_ins(item_ids, item, level, owner, (sampled, others))[item]))
        self._keep(table, pl.Series(np.flatnonzero(taken)))
        self._note_attributes(table, (item_ids, items), others | sampled)
        self.users, self.events = self.users + len(user_ids), self.events + len(rows)
        rest = events.select(pl.Series("user", owner), "item", pl.col(f"^({'|'.join(_COUNTED)})$"))
        rest, user = rest.filter(others & ~taken), pl.col("user")
        of_guests = rest.filter(user >= len(user_ids)).with_columns(user - len(user_ids))
        return UnsampledPart(rest.filter(user < len(user_ids)), of_guests, item_ids)

    def table(self) -> Table:
        tables, self.tables = self.tables, []
        cells = _stacked([one.cells for one in tables]).with_columns(pl.col("^quantity$").fill_null(1))
        cancelled = [one.cancelled for one in tables if one.cancelled is not None]
        table = replace(
            max(tables, key=lambda one: len(one.headers)),
            cells=cells,
            lines=pl.concat(one.lines for one in tables),
            headers={role: header for one in tables for role, header in one.headers.items()},
            cancelled=_stacked(cancelled) if cancelled else None,
        )
        return table.skip(table.blank("time"), "no time") if "time" in table else table

    def _stand_ins(
        self, ids: pl.Series, item: np.ndarray, level: np.ndarray, owner: np.ndarray, rows: tuple[np.ndarray, ...]
    ) -> np.ndarray:
        """(ids,) The user or guest whose rows of each item are needed, or -1. `rows` flag the sample and the others."""
        known = ids.to_frame("item_id").join(self.known, on="item_id", how="left", maintain_order="left")
        before = known["level"].fill_null(0).to_numpy()
        best, chosen, (sampled, others) = before.copy(), np.full(len(ids), -1), rows
        np.maximum.at(best, item[sampled], level[sampled])
        for wanted in (1, 2):
            better = np.flatnonzero(others & (level == wanted) & (best[item] < wanted))
            chosen[item[better]], best[item[better]] = owner[better], wanted
        raised = known.with_columns(level=best).filter(best > before)
        self.known = pl.concat([self.known.join(raised, on="item_id", how="anti"), raised])
        return chosen

    def _note_attributes(self, table: Table, items: tuple[pl.Series, pl.Series], counted: np.ndarray) -> None:
        if keys := [key for role in ATTRIBUTES["item"] for key in table.keys(role)]:
            cells = table.cells.select(*keys, pl.col("^time$"), item=items[1]).filter(counted)
            rows = self._recoded(_earliest(cells).with_columns(item=pl.lit(items[0]).gather("item")))
            self.attributes = rows if self.attributes is None else _earliest(_stacked([self.attributes, rows]))

    def _keep(self, table: Table, rows: pl.Series) -> None:
        table, cancelled = table.take(rows), table.cancelled
        if cancelled is not None:
            buyers = by_distinct(cancelled["user"], lambda ids: pl.Series(in_sample(parse_ids(ids), self.share)))
            cancelled = self._recoded(cancelled.filter(buyers.fill_null(True)))
        self.tables.append(replace(table, cells=self._recoded(table.cells), cancelled=cancelled))

    def _recoded(self, cells: pl.DataFrame) -> pl.DataFrame:
        """A part's own codes would keep all its text in memory."""
        texts = [column for column in cells if is_text(column)]
        for column in texts:
            self.codings.setdefault(column.name, pl.Categorical(pl.Categories.random()))
        return cells.with_columns(column.cast(pl.String).cast(self.codings[column.name]) for column in texts)


def _earliest(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.group_by(pl.exclude("time")).agg(pl.col("^time$").min())


def _numbered(table: Table, role: str) -> tuple[pl.Series, pl.Series]:
    """A role's ids in order, and each row's number among them."""
    found = pl.Series(dtype=pl.String)

    def number(distinct: pl.Series) -> pl.Series:
        nonlocal found
        ids = parse_ids(distinct)
        found = ids.unique().sort()
        return (ids.rank("dense") - 1).cast(pl.Int32)

    numbers = table.convert(role, number)
    return found, numbers


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A column may have become text in only some parts, as ids do where an address fills a blank."""
    texts = {column.name: column.dtype for frame in frames for column in frame if is_text(column)}

    def alike(frame: pl.DataFrame) -> pl.DataFrame:
        odd = (column for column in frame if column.name in texts and not is_text(column))
        return frame.with_columns(to_text(column).cast(texts[column.name]).alias(column.name) for column in odd)

    return pl.concat(map(alike, frames), how="diagonal_relaxed", rechunk=True)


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
