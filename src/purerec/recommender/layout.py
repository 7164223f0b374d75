"""Slates as other tools take them: with the items' own columns, and as one row a user."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from purerec.recommender.catalogue import Catalogue
from purerec.recommender.rules import item_column
from purerec.runtime.arrays import Ints


@dataclass(frozen=True)
class SlateLayout:
    """Made by `Plan.layout` or `Experiment.layout`."""

    catalogues: list[Catalogue]  # An item that the first lacks is looked up in the others.
    columns: list[str]
    slots: int

    @classmethod
    def of(cls, catalogues: Iterable[Catalogue], columns: Iterable[str], slots: int) -> "SlateLayout":
        distinct = list(dict.fromkeys(catalogues))
        asked = (item_column(distinct[0].table.rows, name, "with") for name in columns)
        return cls(distinct, [name for name in dict.fromkeys(asked) if name != "item_id"], slots)

    def long(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Any table with an `item_id`, and after it the columns. One whose name is taken gets `item_` before it."""
        if not self.columns:
            return rows
        described = self._described(rows["item_id"])
        described = described.rename({name: f"item_{name}" for name in self.columns if name in rows.columns})
        after = rows.get_column_index("item_id") + 1
        return pl.DataFrame([*rows[:, :after], *described, *rows[:, after:]])

    def _described(self, ids: pl.Series) -> pl.DataFrame:
        parts: list[pl.DataFrame] = []
        places = np.full(len(ids), -1)
        for catalogue in self.catalogues:
            missing = np.flatnonzero(places < 0)
            known = missing[catalogue.item_rows(ids.gather(missing)) >= 0]
            places[known] = sum(len(part) for part in parts) + np.arange(len(known))
            names = [name for name in self.columns if name in catalogue.table.rows.columns]
            parts.append(catalogue.cells(ids.gather(known), ["item_id", *names]))
        return _at(pl.concat(parts, how="diagonal_relaxed").select(self.columns), places)

    def wide(self, slates: pl.DataFrame) -> pl.DataFrame:
        """A row for each slate that shows anything: its ids and arm, then `item_id_1`, `name_1`, `item_id_2`..."""
        shown = slates.drop_nulls("item_id")
        keys = [name for name in ("user_id", "slate_id", "block", "arm") if name in slates.columns]
        heads = shown.select(keys).unique("slate_id", maintain_order=True)
        row = shown.join(heads.with_row_index("row"), "slate_id", maintain_order="left")["row"].to_numpy()
        items, rows = self.long(shown.select("item_id")), np.full((self.slots, len(heads)), -1)
        rows[shown["slot"].to_numpy() - 1, row] = np.arange(len(shown))
        slots = [_at(items, own).select(pl.all().name.suffix(f"_{number}")) for number, own in enumerate(rows, 1)]
        return pl.DataFrame([*heads, *(column for one in slots for column in one)])


def _at(table: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """Row -1 is blank."""
    return table.select(pl.all().gather(pl.Series(rows).replace(-1, None)))
