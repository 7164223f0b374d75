"""What is particular to shop systems and languages, kept as data in this folder: headers, layouts, words, hints."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any

import polars as pl

from purerec.data.parse.cells import to_text, trimmed
from purerec.data.parse.roles import Layout, Names


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(name).read_text("utf-8"))


def _names(roles: Mapping[str, Sequence[str]]) -> Names:
    shared = {f"@{name}": ranks for name, ranks in _HEADERS["shared"].items()}
    return {role: [rank for entry in ranks for rank in shared.get(entry, [entry])] for role, ranks in roles.items()}


def _layout(layout: Mapping[str, Any]) -> Layout:
    values = layout.get("values", {}).items()
    translations = {header: partial(_translated, words) for headers, words in values for header in headers.split()}
    translations |= {header: partial(_parameter, key) for header, key in layout.get("parameters", {}).items()}
    return Layout(layout["known_by"].split(), layout.get("lacks", ""), _names(layout["roles"]), translations)


def _translated(words: Mapping[str, str], cells: pl.Series) -> pl.Series:
    """Codes are matched as they are after any spreadsheet: padded, in another case, or with a ".0"."""
    text = to_text(cells)
    return trimmed(text).str.to_lowercase().str.strip_suffix(".0").replace_strict(words, default=text)


def _parameter(key: str, cells: pl.Series) -> pl.Series:
    """One value from lists of records such as {"key": "ga_session_id", "value": {"int_value": 7}}."""
    try:
        value = pl.element().filter(pl.element().struct["key"] == key).struct["value"].struct["int_value"]
        return to_text(cells.list.eval(value).list.first())
    except pl.exceptions.PolarsError:  # The cells have another form.
        return pl.Series(dtype=pl.String).clear(len(cells))


_HEADERS, _WORDS = _load("headers.toml"), _load("words.toml") | _load("hints.toml")
EVENT_NAMES, ITEM_NAMES, USER_NAMES = (_names(_HEADERS[table]) for table in ("events", "items", "users"))
LAYOUTS = {table: list(map(_layout, layouts)) for table, layouts in _load("layouts.toml").items()}
NEVER_IDS, MISSING = _WORDS["markers"]["never_ids"], _WORDS["markers"]["missing"]
# A column under one of these holds statuses only if it has their words, since it may hold regions.
REGION_HEADERS = ("state", "estado", "stato", "etat")
PACKED_LINES = _WORDS["packed_lines"]


@cache
def pattern(*lists: str) -> str:
    """The regular expression for any entry of some lists in words.toml, such as "items.archived"."""
    entries = (entry for name in lists for entry in _WORDS[name.split(".")[0]][name.split(".")[1]].split())
    return f"(?:{'|'.join(entries)})"


@cache
def compiled(expression: str) -> re.Pattern[str]:
    """For a few texts, such as headers, which Python searches sooner than Polars does."""
    return re.compile(expression)


def plain_words(values: pl.Series) -> pl.Series:
    """Cells as words.toml writes them: "Épuisé !" is "epuise", "Out of stock" is "out_of_stock", and "1.0" is "1"."""
    whole = pl.first().str.replace(r"^(\d+)[.,]0+$", "$1")
    plain = whole.str.normalize("NFKD").str.replace_all("[\u0300-\u036f]", "").str.normalize("NFC")
    words = plain.str.to_lowercase().str.replace_all(r"[\W_]+", "_").str.strip_chars("_")
    return to_text(values).to_frame().select(words).to_series()


def matches(values: pl.Series, expression: str) -> pl.Series:
    """Search the plain words of each cell."""
    return plain_words(values).str.contains(expression).fill_null(False) if len(values) else pl.Series(dtype=pl.Boolean)


def says(values: pl.Series, *lists: str) -> pl.Series:
    """Whether each cell is an entry of some lists in words.toml."""
    return matches(values, f"^{pattern(*lists)}$")


def mentions(values: pl.Series, *lists: str) -> pl.Series:
    """Whether some words of each cell are such an entry."""
    return matches(values, f"(?:^|_){pattern(*lists)}(?:_|$)")


def is_set(values: pl.Series) -> pl.Series:
    """Whether each cell says yes, or gives the date on which it happened."""
    return says(values, "answers.yes") | to_text(values).str.contains(
        r"\b(19|20)\d\d\b|\d[/.]\d+[/.]\d|^1\d{9}|^[3-6]\d{4}\b"
    )
