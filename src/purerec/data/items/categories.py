"""Finding items by category. Besides its main one, an item may have more: in a list, a path or further columns."""

import re
from collections.abc import Iterable

import polars as pl

from purerec.data.parse.labels import list_entries, without_entities
from purerec.runtime.arrays import Flags

_PATH_SEPARATOR = r"\s*(?:[>»›→/\\]+|::)\s*"


def in_categories(items: pl.DataFrame, names: Iterable[str]) -> Flags:
    """
    Find the items that are filed under any of some categories, in any letter case.

    items: `Dataset.items`, or any frame with a text column `category`.
    names: each may be a whole cell, an entry of a list, or a level or the beginning of a path.

    Returns a flag for each row of `items`.

    >>> in_categories(pl.DataFrame({"category": ["Gifts|Alcohol > Wine", "Tea", None]}), ["alcohol"]).tolist()
    [True, False, False]
    """
    wanted = _normalised(pl.Series(list(names), dtype=pl.String))
    found = pl.repeat(False, len(items), eager=True)
    for cells in _cells(items):
        named = _names_by_cell(cells.drop_nulls().unique())
        found |= cells.is_in(named["cell"].filter(_normalised(named["name"]).is_in(wanted.implode())).implode())
    return found.fill_null(False).to_numpy(writable=True)


def category_names(items: pl.DataFrame) -> list[str]:
    """Every name by which `in_categories` finds an item, sorted."""
    return _names_by_cell(pl.concat(_cells(items)).drop_nulls().unique())["name"].unique().sort().to_list()


def _cells(items: pl.DataFrame) -> list[pl.Series]:
    return [items[name].cast(pl.String) for name in ("category", "categories") if name in items.columns]


def _normalised(names: pl.Series) -> pl.Series:
    plain = without_entities(names).str.normalize("NFKC").str.to_lowercase().str.strip_chars().str.strip_chars_end(".")
    return plain.str.replace_all(_PATH_SEPARATOR, ">")


def _names_by_cell(cells: pl.Series) -> pl.DataFrame:
    """
    Each `name` by which each `cell` is found. A comma or slash may be a separator or part of a name, so both count.
    """
    rows = []
    for cell, plain in zip(cells, without_entities(cells), strict=True):
        entries = list_entries(plain)
        paths = {*entries, *(part for entry in entries for part in list_entries(entry, commas=True))}
        names = {plain, *paths}
        for path in paths:
            names.update(path[: mark.start()] for mark in re.finditer(_PATH_SEPARATOR, path))
            names.update(re.split(_PATH_SEPARATOR, path), re.split(r"\s*[>»›→]+\s*", path))
            names.update(path.split(".") if re.fullmatch(r"[a-z_]+(\.[a-z_]+)+", path) else ())
        rows += [(cell, name) for name in names if name]
    return pl.DataFrame(rows, {"cell": pl.String, "name": pl.String}, orient="row")
