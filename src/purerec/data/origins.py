"""Where each fact about a user or an item came from, so that a split can forget what came later."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from purerec.runtime.arrays import Flags


@dataclass(frozen=True)
class Origins:
    """
    Row for row with `Dataset.users` or `Dataset.items`.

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


def with_facts(table: pl.DataFrame, facts: tuple[pl.Series, ...]) -> pl.DataFrame:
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
    return with_facts(table, facts), Origins(origins.listed, facts, tuple(map(forget, origins.since)))
