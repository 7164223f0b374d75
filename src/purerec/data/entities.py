"""The users, or the items, of a dataset: those in the events and those in their table, with their attributes."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from purerec.data.listings import Listing
from purerec.data.parse.ids import parse_ids
from purerec.data.parse.labels import PARSERS
from purerec.data.table import Table
from purerec.runtime.arrays import Flags

_FACTS = {"item": ("category", "name"), "user": ("group", "gender", "age")}
_COLUMNS = {
    "item": pl.Schema({"item_id": pl.String, "category": pl.String, "name": pl.String, "price": float, "cost": float}),
    "user": pl.Schema({"user_id": pl.String, "group": pl.String}),
}


@dataclass(frozen=True)
class Origins:
    """
    Where each fact about a user or an item came from, so that a split can forget what came later.

    listed: whether the users or items table has the row.
    facts: the attributes that a split may have to forget, and for users all that a group is made of.
    since: for the attributes that events gave, when each was first given. Null where a table gave it.
    """

    listed: pl.Series
    facts: tuple[pl.Series, ...] = ()
    since: tuple[pl.Series, ...] = ()

    @classmethod
    def listing(cls, table: pl.DataFrame) -> "Origins":
        return cls(pl.repeat(True, len(table), eager=True))

    def filter(self, rows: Flags) -> "Origins":
        facts, since = (tuple(column.filter(rows) for column in columns) for columns in (self.facts, self.since))
        return Origins(self.listed.filter(rows), facts, since)


@dataclass(frozen=True)
class Entities:
    """`table` is `Dataset.users` or `Dataset.items`, and `numbers` each event's row in it."""

    table: pl.DataFrame
    numbers: pl.Series
    origins: Origins


def gather_entities(role: str, events: Table, listing: Listing | None) -> Entities:
    table, numbers = _numbered(role, events, listing)
    ids = table[f"{role}_id"]
    listed = ids.is_in(listing.frame[ids.name].implode()) if listing else pl.repeat(False, len(ids), eager=True)
    facts, since = [], []
    for name in _FACTS[role]:
        if name in events:
            fact = table.get_column(name, default=pl.Series(name, dtype=pl.String).clear(len(table)))
            first = _first_given(name, events, numbers, len(table))
            facts.append(fact.fill_null(first[name]))
            if "time" in events:
                since.append(first.select(pl.when(fact.is_null()).then("time").alias(name)).to_series())
        elif name in table.columns:
            facts.append(table[name])
    completed = pl.concat([_COLUMNS[role].to_frame(), table.drop(_FACTS[role], strict=False)], how="diagonal")
    return Entities(_with_facts(completed, tuple(facts)), numbers, Origins(listed, tuple(facts), tuple(since)))


def _numbered(role: str, events: Table, listing: Listing | None) -> tuple[pl.DataFrame, pl.Series]:
    """The listing with a row for every logged id too, sorted, and each event's row. Only distinct ids become text."""
    key = f"{role}_id"
    table = listing.frame if listing else pl.DataFrame(schema={key: pl.String})

    def number(distinct: pl.Series) -> pl.Series:
        nonlocal table
        ids = parse_ids(distinct).to_frame(key)
        if listing:
            listing.require_match(ids[key], events.name)
        table = table.join(ids.unique(), on=key, how="full", coalesce=True).sort(key)
        rows = table.select(key, number=pl.int_range(pl.len(), dtype=pl.Int32))
        return ids.join(rows, on=key, how="left", maintain_order="left")["number"]

    numbers = events.convert(role, number)
    return table, numbers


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


def _with_facts(table: pl.DataFrame, facts: tuple[pl.Series, ...]) -> pl.DataFrame:
    """Set the table's attributes. A user's group is the one given, or else their gender and age band."""
    named = {fact.name: fact for fact in facts}
    if "group" not in table.columns or not facts:
        return table.with_columns(facts)
    parts = [pl.lit(named[name]) for name in ("gender", "age") if name in named]
    made = [pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", None)] if parts else []
    given = [pl.lit(named["group"])] if "group" in named else []
    return table.with_columns(group=pl.coalesce(*given, *made))


def known_before(table: pl.DataFrame, origins: Origins, moment: datetime | None) -> tuple[pl.DataFrame, Origins]:
    if moment is None or not origins.since:
        return table, origins
    later = {since.name: (since >= moment).fill_null(False) for since in origins.since}

    def forget(column: pl.Series) -> pl.Series:
        return column.clear(len(column)).zip_with(later[column.name], column) if column.name in later else column

    facts = tuple(map(forget, origins.facts))
    return _with_facts(table, facts), Origins(origins.listed, facts, tuple(map(forget, origins.since)))
