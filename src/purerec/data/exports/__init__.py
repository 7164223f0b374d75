"""What is particular to shop systems and languages, kept as data in this folder: headers, layouts and words."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import polars as pl

from purerec.data.parse.cells import to_text
from purerec.data.parse.roles import Layout, Names


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(name).read_text("utf-8"))


def _names(roles: Mapping[str, Sequence[str]]) -> Names:
    shared = {f"@{name}": ranks for name, ranks in _HEADERS["shared"].items()}
    return {role: [rank for entry in ranks for rank in shared.get(entry, [entry])] for role, ranks in roles.items()}


_HEADERS, _WORDS = _load("headers.toml"), _load("words.toml")
EVENT_NAMES, ITEM_NAMES, USER_NAMES = (_names(_HEADERS[table]) for table in ("events", "items", "users"))
LAYOUTS = {
    table: [Layout(one["known_by"].split(), _names(one["roles"]), one.get("values", {})) for one in layouts]
    for table, layouts in _load("layouts.toml").items()
}


def pattern(*lists: str) -> str:
    """The regular expression for any entry of some lists in words.toml, such as "items.archived"."""
    entries = (entry for name in lists for entry in _WORDS[name.split(".")[0]][name.split(".")[1]].split())
    return f"(?:{'|'.join(entries)})"


def plain_words(values: pl.Series) -> pl.Series:
    """Cells as words.toml writes them: "Épuisé !" is "epuise", and "Out of stock" is "out_of_stock"."""
    plain = to_text(values).str.normalize("NFKD").str.replace_all("[\u0300-\u036f]", "").str.normalize("NFC")
    return plain.str.to_lowercase().str.replace_all(r"[\W_]+", "_").str.strip_chars("_")


def says(values: pl.Series, *lists: str) -> pl.Series:
    """Whether each cell is an entry of some lists in words.toml."""
    return plain_words(values).str.contains(f"^{pattern(*lists)}$").fill_null(False)
