"""A checked log: events, and the users and items that they point to."""

from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property

import numpy as np
import polars as pl

from purerec.data.account import Account, Reading, account_of
from purerec.data.entities import Origins, known_before
from purerec.data.events.order_lines import OrderLines
from purerec.data.events.rows import VISITS, with_visit_codes
from purerec.data.items.products import product_ids, product_table
from purerec.data.items.spellings import NO_ALIASES
from purerec.data.items.table import Export, ItemTable
from purerec.data.parse.times import parse_time
from purerec.data.sample import Unsampled
from purerec.runtime.arrays import Flags
from purerec.runtime.errors import InputError

_MIN_EVENT_COLUMNS = pl.Schema({"user": pl.Int32, "item": pl.Int32, "kind": pl.UInt8})


@dataclass(frozen=True)
class Dataset:
    """
    events: `user` and `item` (Int32 row numbers in the tables below) and `kind` (UInt8, a `Kind`). Where the log has
        them: `time` (Datetime in microseconds, UTC, never null), `quantity` (Float32, positive, on returns too), and
        `revenue` and `cost` (Float64, for the whole row, never negative, null where unknown), and `order` and `session`
        (Int32 codes from 0 that ascend by user and then by id, null where unknown). Sorted by user, item, time, kind
        and then the rest.
    users: sorted by `user_id` (text), with `group` (text or null). Holds users from the events and the users table.
    items: sorted by `item_id` (text), with `category` and `name` (text or null), the items table's unit `price` and
        `cost` (Float64 or null), `family` (text or null, the same for one product's sizes or colours), `hidden` (null,
        or the `Hidden` reason to keep it out of slates), `categories` (further ones, for `in_categories`), and the
        table's other columns as text. Holds items from the events and the items table.
    origins: for "user" and "item", what a table said and when the events first said the rest.
    readings: how "events", and "items" and "users" if given, were read.
    zoned_times: whether the log's times named their zone. If not, they were taken for UTC.
    guests: the events that have no user, in the form of `events`. Here `user` counts the guests' orders or sessions
        from 0, and is no row of `users`. A till's export has only these.
    aliases: each `alias` by which the log knew an `item_id`. The events point to that item.
    export: what is known of the items table's file.
    order_lines: the log's orders as they were read, with their own ids, and cancelled ones too.
    unsampled: the rest of a log that was too large for memory. The other fields then hold a sample of its users and
        guests, but all its items.
    """

    events: pl.DataFrame
    users: pl.DataFrame
    items: pl.DataFrame
    origins: dict[str, Origins] = field(default_factory=dict, repr=False)
    readings: dict[str, Reading] = field(default_factory=dict, repr=False)
    zoned_times: bool = True
    guests: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_MIN_EVENT_COLUMNS), repr=False)
    aliases: pl.DataFrame = field(default_factory=lambda: NO_ALIASES, repr=False)
    export: Export = field(default_factory=Export, repr=False)
    order_lines: OrderLines = field(default_factory=OrderLines, repr=False)
    unsampled: Unsampled | None = field(default=None, repr=False)

    @cached_property
    def item_table(self) -> ItemTable:
        """For finding items and products under any spelling of their ids."""
        return ItemTable(self.items, self.aliases, self.export)

    @cached_property
    def account(self) -> Account:
        """What was read: `str` of it for people, and its `to_dict` for programs."""
        entities = {"user": self.users, "item": self.items.with_columns(hidden=self.item_table.hidden)}
        if self.unsampled is None:
            return account_of(self.events, self.guests, entities, self.origins, self.readings)
        guests = self.guests.filter(pl.col("user") < self.unsampled.sampled_guests)
        account = account_of(self.events, guests, entities, self.origins, self.readings)
        note = f"The log is too large for memory, so only a sample is kept: {self.unsampled.sample}."
        return replace(account, warnings=[*account.warnings, note])

    def by_product(self) -> "Dataset":
        """With one item for each product, which has all its variants' events, and their ids as aliases."""
        table = self.item_table
        products = product_ids(table)
        if products.equals(table.ids):
            return self
        items = product_table(table, products)
        rows = items["item_id"].search_sorted(products).cast(pl.Int32)
        listed = np.zeros(len(items), np.bool_)
        listed[rows.filter((self.origins.get("item") or Origins.listing(self.items)).listed)] = True
        meant = table.find(self.aliases["item_id"]).rows
        logged = self.aliases.filter(meant >= 0).with_columns(item_id=products.gather(meant[meant >= 0]))
        variants = pl.DataFrame({"alias": table.ids, "item_id": products}).filter(table.ids != products)
        events, guests = (
            in_canonical_order(own.with_columns(item=rows.gather(own["item"]))) for own in (self.events, self.guests)
        )
        origins = self.origins | {"item": Origins(pl.Series("listed", listed))}
        return replace(
            self, events=events, guests=guests, items=items, origins=origins, aliases=pl.concat([variants, logged])
        )

    @property
    def is_till(self) -> bool:
        """Whether all the events are guests'."""
        return self.events.is_empty() and not self.guests.is_empty()

    def with_guests(self) -> pl.DataFrame:
        """`events`, followed by `guests` as if they were further users, beyond the last row of `users`."""
        if self.guests.is_empty():
            return self.events
        firsts = {name: self.events[name].max() for name in VISITS if name in self.events.columns}
        later = [
            pl.col(name) + (last + 1) for name, last in firsts.items() if isinstance(last, int) and name in self.guests
        ]
        guests = self.guests.with_columns(pl.col("user") + len(self.users), *later)
        events = pl.concat([self.events, guests], how="diagonal")
        # The service's events may bring columns that the guests' file lacks.
        events = events if "time" in guests else events.drop("time", strict=False)
        return events.with_columns(pl.col("^quantity$").fill_null(1))

    def split(self, at: str | int | float | date) -> tuple["Dataset", pl.DataFrame]:
        """What reading only the rows strictly before `at` would give, and the users' other events with text ids."""
        if "time" not in self.events.columns:
            raise InputError("The log has no times to split at. Name their column with --column time=NAME.")
        moment = parse_time(at)
        return self._divide(self.events["time"] < moment, moment)

    def split_randomly(self, share: float, seed: int = 0) -> tuple["Dataset", pl.DataFrame]:
        """As `split`, for a log without times: hold out about `share` of the user-item pairs, with all their rows."""
        if not 0 < share < 1:
            raise InputError(f"The share to hold out must lie between 0 and 1, not {share}.")
        pairs = self.events.select(pl.struct("user", "item").rle_id()).to_series().to_numpy()
        draws = np.random.default_rng(seed).random(int(pairs.max(initial=0)) + 1)
        return self._divide(pl.Series(draws[pairs] >= share), None)

    def known_items(self) -> Flags:
        """(items,) Whether each item is in the items table or in the events, which may have been cut short."""
        return self._known("item", self.items, self.events, self.guests)

    def with_ids(self, events: pl.DataFrame) -> pl.DataFrame:
        """Events of this dataset, with text `user_id` and `item_id` in place of row numbers."""
        ids = self.users["user_id"].gather(events["user"]), self.items["item_id"].gather(events["item"])
        return pl.DataFrame([*ids, *events.drop("user", "item")])

    def _known(self, role: str, table: pl.DataFrame, events: pl.DataFrame, guests: pl.DataFrame) -> Flags:
        known = (self.origins.get(role) or Origins.listing(table)).listed.to_numpy(writable=True)
        known[events[role].to_numpy()] = True
        if role == "item":
            known[guests["item"].to_numpy()] = True
        return known

    def _divide(self, kept: pl.Series, moment: datetime | None) -> tuple["Dataset", pl.DataFrame]:
        events = self.events.filter(kept)
        guests = self.guests.filter(pl.col("time") < moment) if moment and len(self.guests) else self.guests
        tables, origins = {"user": self.users, "item": self.items}, {}
        for role, table in tables.items():
            source, stays = self.origins.get(role) or Origins.listing(table), self._known(role, table, events, guests)
            tables[role], origins[role] = known_before(table.filter(stays), source.filter(stays), moment)
            numbers = np.cumsum(stays, dtype=np.int32) - 1
            events = events.with_columns(pl.Series(role, numbers[events[role].to_numpy()]))
            if role == "item":
                guests = guests.with_columns(item=numbers[guests["item"].to_numpy()])
        earlier = replace(
            self,
            events=with_visit_codes(events),
            guests=with_visit_codes(guests.with_columns((pl.col("user").rank("dense") - 1).cast(pl.Int32))),
            users=tables["user"],
            items=tables["item"],
            origins=origins,
        )
        return earlier, self.with_ids(self.events.filter(~kept))


def in_canonical_order(events: pl.DataFrame) -> pl.DataFrame:
    """Sorted as `Dataset.events` are. It empties `events` as it goes, to save memory."""
    pair = pl.col("user").cast(pl.Int64) * 2**31 + pl.col("item")
    order = events.select(pl.arg_sort_by(pair, *events.columns[2:])).to_series()
    return pl.DataFrame([events.drop_in_place(name).gather(order) for name in events.columns])
