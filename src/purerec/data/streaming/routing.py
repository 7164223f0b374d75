"""Whose each row of a log is, as a hash, so that all the rows of one user can go to one part.

A row with no user goes where `with_users` and `with_order_details` will look for one: with the other rows of its
e-mail address, its visitor id or its order.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from purerec.data.columns import CandidateColumns
from purerec.data.events.ids import VISITOR_PREFIX, without_placeholders
from purerec.data.io.raw import LINE
from purerec.data.items.spellings import folded_ids
from purerec.data.loading import Wanted, load_batch
from purerec.data.parse.cells import to_text
from purerec.data.table import Table

_PEOPLE = ("user", "email", "visitor")
_LINKS = ("email", "visitor", "order")
_LAST_RESORTS = ("session", "order", "time", "date")  # as `number_guests` tells guests apart
_OWNER, _SHARED = "owner", "shared"


def id_hashes(ids: pl.Series) -> pl.Series:
    """The same for all spellings of an id, and null for none. They hold only within one release of Polars."""
    if ids.dtype.is_integer() and (numbers := ids.cast(pl.Int64, strict=False)).null_count() == ids.null_count():
        return pl.select(pl.when(numbers.is_not_null()).then(numbers.hash())).to_series()
    text = to_text(ids)
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count():
        plain = text.str.strip_prefix(VISITOR_PREFIX).str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)
        text = folded_ids(plain)
        numbers = text.cast(pl.Int64, strict=False)
    hashes = pl.when(numbers.is_not_null()).then(numbers.hash()).when(text.is_not_null()).then(text.hash())
    return pl.select(hashes).to_series()


@dataclass(frozen=True)
class Router:
    """
    columns: for each role that says whose a row is, its column and how to load it.
    placeholders: for some roles, the ids that stand for nobody. They are too many for one part, and so are blanked.
    links: for some roles, each hash that rows with and without a user have, its `owner`, and whether it is `shared`.
    """

    columns: Mapping[str, tuple[int, Wanted]]
    delimited: bool
    placeholders: Mapping[str, list[str]]
    links: dict[str, pl.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, logged: CandidateColumns, table: Table) -> "Router":
        """From some rows of all stretches of the log."""
        places = {role: table.places[role] - 1 for role in ("item", *_PEOPLE, *_LAST_RESORTS) if role in table}
        places = {role: at for role, at in places.items() if role == "user" or at != places.get("user")}
        placeholders = {}
        for role in (role for role in _PEOPLE if role in places):
            blanked = without_placeholders(table, role).blank(role) & ~table.blank(role)
            placeholders[role] = to_text(table.cells[role].filter(blanked).unique()).sort().to_list()
        columns = {role: (at, logged.wanted[at]) for role, at in places.items()}
        return cls(columns, logged.raw.separator is not None, {role: ids for role, ids in placeholders.items() if ids})

    def keys(self, batch: pl.DataFrame) -> pl.DataFrame:
        """The hash of each role, and for some a flag such as "user is placeholder". Roles of no use are left out."""
        keys = {"user": pl.repeat(None, len(batch), dtype=pl.UInt64, eager=True)}
        for role in sorted(self.columns, key=lambda role: role not in ("user", "item")):
            if role in ("user", "item", *_LINKS) or keys["user"].has_nulls():
                cells = load_batch(batch, *self.columns[role], self.delimited)
                keys[role] = id_hashes(cells)
                if role in self.placeholders:
                    flags = keys[f"{role} is placeholder"] = to_text(cells).is_in(self.placeholders[role])
                    keys[role] = keys[role].set(flags.fill_null(False), None)
        return pl.DataFrame(keys)

    def find_links(self, all_keys: Callable[[], Iterable[pl.DataFrame]], slices: int) -> None:
        """Each takes `slices` passes over the keys, so that only some of its ids are in memory at a time."""
        for role in (role for role in _LINKS if role in self.columns):
            found = [_links(self._pairs(all_keys(), role, number, slices)) for number in range(slices)]
            self.links[role] = pl.concat(found)

    def owners(self, batch: pl.DataFrame, keys: pl.DataFrame) -> pl.Series:
        """A row that says nothing of itself continues the one above it, as under a sheet's merged cells."""
        owner = self._owners(keys)
        if not owner.has_nulls():
            return owner
        owner = owner.fill_null(_last_resort(keys))
        is_dated = "time" in self.columns or "date" in self.columns
        return (owner.fill_null(strategy="forward") if is_dated else owner).fill_null(batch[LINE].hash())

    def blanked(self, batch: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
        """Without the ids that only the whole log shows to be nobody's: placeholders, and shared visitor ids."""
        flags = {role: keys[f"{role} is placeholder"] for role in self.placeholders}
        if "visitor" in self.links:
            shared = keys["visitor"].is_in(self.links["visitor"].filter(_SHARED)["link"].implode())
            flags["visitor"] = shared | flags.get("visitor", False)
        for role, rows in flags.items():
            index, wanted = self.columns[role]
            names = [str(one) for one in (index, wanted.twin) if one is not None]
            batch = batch.with_columns(pl.when(~rows.fill_null(False)).then(pl.col(names)))
        return batch

    def _owners(self, keys: pl.DataFrame) -> pl.Series:
        """As far as the links that are known tell."""
        owner = keys["user"]
        for role, links in self.links.items():
            found = keys.select(link=role).join(links, on="link", how="left", maintain_order="left")
            if role == "order":  # A refund names its order and no item, and may be sent under any id.
                owner = found[_OWNER].fill_null(owner).zip_with(_lacks_item(keys) | owner.is_null(), owner)
            else:
                own = keys[role].set(found[_SHARED].fill_null(False) & (role == "visitor"), None)
                owner = owner.fill_null(found[_OWNER]).fill_null(own)
        return owner

    def _pairs(self, all_keys: Iterable[pl.DataFrame], role: str, number: int, slices: int) -> Iterator[pl.DataFrame]:
        for keys in all_keys:
            keys = keys.filter(pl.col(role) % slices == number)
            pairs = keys.select(
                self._owners(keys).alias(_OWNER), link=role, is_refund=False, guest=pl.lit(None, pl.UInt64)
            )
            if role == "order":
                is_refund, guest = _lacks_item(keys), _last_resort(keys).set(pairs[_OWNER].is_not_null(), None)
                known = pairs[_OWNER].set(is_refund, None), guest.set(is_refund, None).alias("guest")
                pairs = pairs.with_columns(*known, is_refund=is_refund)
            yield pairs.unique()


def _lacks_item(keys: pl.DataFrame) -> pl.Series:
    return keys["item"].is_null() if "item" in keys else pl.repeat(False, len(keys), eager=True)


def _last_resort(keys: pl.DataFrame) -> pl.Series:
    return keys.select(pl.coalesce(*(role for role in _LAST_RESORTS if role in keys), "user")).to_series()


def _links(pairs: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Of the ids that some row without an owner has. The refund of a guest's order goes where that guest does."""
    rows, owners = pl.concat(pairs).unique(), pl.col(_OWNER).drop_nulls()
    rows = rows.join(rows.filter(pl.col(_OWNER).is_null()), on="link", how="semi")
    guest = pl.when(pl.col("is_refund").any()).then(pl.col("guest").min())
    links = rows.group_by("link").agg(owners.min().fill_null(guest), (owners.n_unique() > 1).alias(_SHARED))
    return links.drop_nulls(_OWNER).with_columns(pl.when(~pl.col(_SHARED)).then(_OWNER))
