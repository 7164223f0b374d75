"""Finding the rows that a list or a `where` names. Letter case and stray spaces do not matter."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from purerec.data import FoundItems, ItemTable, category_names, cell_entries, in_categories, parse_time, parse_times
from purerec.recommender.rules.conditions import NOT, Condition, Where, checked_where, texts
from purerec.recommender.validation import suggestion
from purerec.runtime.arrays import Flags
from purerec.runtime.errors import InputError

_DATE_LENGTH = len(date.max.isoformat())


def items_where(table: ItemTable | pl.DataFrame, where: Where, rule: str = "where", noun: str = "item") -> Flags:
    """(rows,) Whether each matches every condition. Messages call the conditions `rule`, and a row a `noun`."""
    table = table if isinstance(table, ItemTable) else ItemTable(table)
    return Selector(table, rule, noun).where(checked_where(where))


def items_in_stock(table: ItemTable, item_ids: Collection[str]) -> Flags:
    """(rows,) Flag the rows that a stock list names.

    A product's id stands for its variants only if the list names none of them. A list that matches no item is refused,
    since it must be the wrong export.
    """
    rows, whole = found = table.find(ids := list(item_ids))
    if len(ids) and (rows < 0).all():
        raise InputError(_unknown_ids("stock", table, ids, rows < 0))
    variants = table.named(FoundItems(rows[~whole], whole[~whole]))
    return np.where(table.any_variant(variants), variants | table.is_product_row, table.named(found))


def item_column(items: pl.DataFrame, name: str, rule: str, noun: str = "item") -> str:
    """The table's own spelling of a column's name."""
    columns = {column.strip().casefold(): column for column in items.columns}
    column = name if name in items.columns else columns.get(name.strip().casefold())
    if column is None:
        hint, table = suggestion(name, items.columns), "the catalogue" if noun == "item" else f"the {noun}s table"
        raise InputError(f"{rule}: {table} has no column {name!r}.{hint} It has {', '.join(items.columns)}.")
    return column


def _column_dates(cells: pl.Series, rule: str) -> pl.Series:
    """A column's times in UTC, read as a log's are."""
    try:
        return parse_times(cells)
    except InputError:
        example = cells.drop_nulls().first()
        raise InputError(f"{rule}: {cells.name} holds {example!r} and more, which do not all read as dates.") from None


def folded_values(values: pl.Series) -> pl.Series:
    return values.str.normalize("NFC").str.strip_chars().str.to_lowercase().str.replace(r"^(\d+)\.0+$", "$1")


@dataclass(frozen=True)
class Selector:
    """Flags the rows of a table for one rule. If `strict`, a value that no row has is refused as a misspelling."""

    table: ItemTable
    rule: str
    noun: str = "item"
    strict: bool = True

    def where(self, conditions: Where) -> Flags:
        return np.all([self._matching(name, wanted) for name, wanted in conditions.items()], axis=0)

    def ids(self, wanted: Collection[str]) -> Flags:
        """A product's id names all its variants. A list may name items that the model never met."""
        found = self.table.find(ids := list(wanted))
        if self.strict and (unknown := found.rows < 0).any():
            warnings.warn(_unknown_ids(self.rule, self.table, ids, unknown), stacklevel=2)
        return self.table.named(found)

    def categories(self, wanted: Collection[str]) -> Flags:
        """A variant is in its product's categories too."""
        items = self.table.rows
        names = pl.Series("category", category_names(items), pl.String)
        spelt = names.filter(self._values(names, wanted, lambda name: in_categories(items, [name]).any()))
        flags = in_categories(items, [*wanted, *spelt])
        return flags | flags[self.table.product_row] if self.table.has_families else flags

    def _matching(self, name: str, wanted: Condition) -> Flags:
        if name == NOT and isinstance(wanted, Mapping):
            return ~replace(self, strict=False).where(wanted)
        cells = self.table.rows[item_column(self.table.rows, name, self.rule, self.noun)]
        if isinstance(wanted, Mapping):
            return self._in_range(cells, wanted).fill_null(False).to_numpy()
        if cells.name == "item_id":
            return self.ids(texts(wanted))
        return self.categories(texts(wanted)) if cells.name == "category" else self._values(cells, texts(wanted))

    def _in_range(self, cells: pl.Series, ends: Mapping[str, Any]) -> pl.Series:
        if any(isinstance(limit, str) for limit in ends.values()):
            times = _column_dates(cells, self.rule)
            inside = times.is_not_null() if "min" not in ends else times >= parse_time(ends["min"])
            if "max" in ends:  # A date stands for the whole of that day.
                last = times.dt.truncate("1d") if len(ends["max"]) == _DATE_LENGTH else times
                inside &= last <= parse_time(ends["max"])
            return inside
        numbers = cells.cast(pl.Float64, strict=False)
        if len(words := cells.filter(numbers.is_null()).drop_nulls()):
            raise InputError(
                f"{self.rule}: a range needs numbers, and {cells.name} holds {words[0]!r}. List the values instead."
            )
        return numbers.is_between(ends.get("min", -np.inf), ends.get("max", np.inf))

    def _values(
        self, cells: pl.Series, wanted: Collection[str], is_known: Callable[[str], object] | None = None
    ) -> Flags:
        """A cell that lists several values matches each of them."""
        known, listed = cell_entries(cells), pl.Series(list(wanted), dtype=pl.String)
        if cells.dtype.is_numeric():
            known_keys, listed_keys = known["entry"], listed.cast(pl.Float64, strict=False)
        else:
            known_keys, listed_keys = folded_values(known["entry"]), folded_values(listed)
        for value in listed.filter(~listed_keys.is_in(known_keys.implode()).fill_null(False)) if self.strict else ():
            if not (is_known and is_known(value)):
                raise self._no_such_value(cells.name, value, known["entry"].cast(pl.String).unique(maintain_order=True))
        matching = known["cell"].filter(known_keys.is_in(listed_keys.implode()))
        return cells.is_in(matching.implode()).fill_null(False).to_numpy()

    def _no_such_value(self, column: str, value: str, known: pl.Series) -> InputError:
        examples = f" It has {', '.join(map(repr, known.head(5)))}{' and more' * (len(known) > 5)}."
        remedy = (suggestion(value, known.head(10_000)) or examples) if len(known) else " Fit with that column."
        place = " in the model's catalogue" * (self.noun == "item")
        return InputError(f"{self.rule}: no {self.noun} has the {column} {value!r}{place}.{remedy}")


def _unknown_ids(rule: str, table: ItemTable, ids: list[str], unknown: Flags) -> str:
    counted = f"{unknown.sum()} of {len(ids)} ids match no item, such as {ids[unknown.argmax()]!r}"
    return f"{rule}: {counted}. The model's ids look like {table.ids[0]!r}."
