"""The items table and the users table."""

from dataclasses import dataclass

import polars as pl

from purerec.data.io.sources import Source
from purerec.data.parse.cells import to_text
from purerec.data.parse.labels import PARSERS, with_usual_spelling
from purerec.data.parse.roles import Roles
from purerec.data.table import Table, read_table
from purerec.runtime.errors import InputError


@dataclass(frozen=True)
class Listing:
    """`frame` has one row for each id: `user_id` or `item_id`, the attributes found, and an item's other columns."""

    role: str
    table: Table
    frame: pl.DataFrame

    def require_match(self, logged: pl.Series, events_name: str) -> None:
        listed = self.frame[f"{self.role}_id"]
        if listed.is_in(logged.implode()).any():
            return
        ours, theirs = (", ".join(repr(one[:40]) for one in ids.sort().head(3)) for ids in (listed, logged))
        raise InputError(
            f"{self.table.name} matches no {self.role} of {events_name}. Its column {self.table.headers[self.role]!r} "
            f"has ids like {ours}, and the events have ids like {theirs}. Write the ids alike in both, leading zeros "
            f"included, or name the right column with --column {self.role}s.{self.role}=NAME."
        )


def read_listing(source: Source, roles: Roles) -> Listing:
    (role,) = roles.required
    table = read_table(source, roles, what=f"{role}s", keep_others=role == "item")
    table = table.skip(table.blank(role), f"no {role}")
    if not len(table):
        raise InputError(f"{table.name} lists no {role}s. Export it again, or leave it out.")
    key = f"{role}_id"
    attributes = [_attribute(table, name) for name in table.headers if name in roles.names and name != role]
    others = [to_text(table.cells[name]).alias(name) for name in table.unused if name in table]
    frame = pl.DataFrame([table.ids(role).alias(key), *attributes, *others])
    if frame[key].n_unique() == len(frame):
        return Listing(role, table, frame)
    for attribute in attributes:
        if attribute.name != "name":
            differs = frame.select(pl.col(attribute.name).drop_nulls().n_unique().over(key) > 1).to_series()
            problem = f"repeats ids with different values of {table.headers[attribute.name]!r}"
            table.require(role, differs, problem, f"Keep one row for each {role}.")
    table = table.skip(~frame[key].is_first_distinct(), f"a repeated {role}")
    return Listing(role, table, frame.group_by(key).agg(pl.all().min()))


def _attribute(table: Table, role: str) -> pl.Series:
    if role in ("price", "cost"):
        amounts = table.amounts(role)
        table.require(role, amounts < 0, "holds negative amounts", "Correct them, or leave the cells empty.")
        return amounts
    labels = table.convert(role, PARSERS[role])
    return with_usual_spelling(labels) if role in ("category", "group") else labels
