"""Ids are text, the same from every table and call."""

import re
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from purerec.data.parse.cells import PADDING, as_text, decoded, require, to_text
from purerec.runtime.errors import InputError

Ids = pl.Series | list[str]  # A column takes longer to make than a request's few ids take to look up.

EMAIL = r"^[^@\s]+@[^@\s]+\.[^@\s.]+$"
_FLOATED = r"^-?\d+\.0$"
_NEEDS_CLEANING = re.compile(r"[^!-?A-~]|\.0")  # A space, an @, a float's ending, or a character outside ASCII.
_AS_TEXT = "Export the ids as text."


def parse_ids(values: pl.Series) -> pl.Series:
    """
    A column of ids as text, with e-mail addresses in lower case. The ".0" that an exporter's floats have goes, unless
    ids such as 1.5 show that it belongs.
    """
    if values.dtype.is_nested():
        require(values.is_not_null(), "holds lists or records, not ids", "Give one id a row.")
    if values.dtype.is_float():
        exact = 2.0**24 if values.dtype == pl.Float32 else 2.0**53
        require(values.abs() >= exact, "holds ids as floating-point numbers too large to be exact", _AS_TEXT)
    if values.dtype == pl.Binary and (values.bin.size() == 16).all():  # UUIDs in Parquet
        return values.bin.encode("hex").str.replace("^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    if values.dtype.is_numeric():
        return to_text(values)
    values = to_text(values)
    rounded = values.str.contains(r"^\d[.,]\d+[eE]\+\d\d$")
    require(rounded, "holds ids that a spreadsheet has rounded", _AS_TEXT)
    values = _without_float_ends(decoded(values).str.replace_all("\xa0", " ", literal=True))
    if values.str.contains("@", literal=True).any():
        return values.str.to_lowercase().zip_with(values.str.contains(EMAIL).fill_null(False), values)
    return values


def as_ids(values: Iterable[object] | str | int | float, known: pl.Series | None = None) -> pl.Series:
    """
    Python ids (17850, 17850.0, "17850") as the text that tables give, in order. One id stands for a list of one.

    known: the ids that these will be looked up in. Text that is one of them is then left as it is.
    """
    return id_column(as_listed_ids(values, known))


def id_column(ids: Ids) -> pl.Series:
    if isinstance(ids, pl.Series):
        return ids
    return pl.Series("id", ids, None if ids else pl.String)  # Naming the type takes Polars longer than finding it.


def as_listed_ids(values: Iterable[object] | str | int | float, known: pl.Series | None = None) -> list[str]:
    """Return `as_ids` as a list, which is far cheaper for a few ids."""
    if isinstance(values, pl.Series):
        values = values.to_list()
    listed: list[Any] = [values] if isinstance(values, str | bytes) or not isinstance(values, Iterable) else [*values]
    if {*map(type, listed)} <= {str, int}:
        ids = [*map(str, listed)]
        if all(ids) and not _NEEDS_CLEANING.search("|".join(ids)):
            return ids
    plain = [value.item() if isinstance(value, np.generic) else value for value in listed]
    for value in plain:
        if isinstance(value, bool | list | tuple | dict | set) or (isinstance(value, float) and abs(value) >= 2.0**53):
            raise InputError(f"{value!r} is not an id. Give ids as text or whole numbers.")
    # For one request, a single Polars call would cost more than this whole loop.
    ids = [normalize("NFC", (as_text(value) or "").strip(PADDING).replace("\xa0", " ")) for value in plain]
    if "" in ids:
        raise InputError(f"Id number {ids.index('') + 1} is blank. Leave it out.")
    if capitals := [name for name in ids if "@" in name and name != name.lower() and re.match(EMAIL, name)]:
        folded = {*capitals} - {*(() if known is None else known.filter(known.is_in(capitals)))}
        ids = [name.lower() if name in folded else name for name in ids]
    if not any(name.endswith(".0") for name in ids):
        return ids
    text = pl.Series(ids)
    if known is None:
        return _without_float_ends(text).to_list()
    floated = text.str.contains(_FLOATED) & ~text.is_in(known.implode())
    return text.str.strip_suffix(".0").zip_with(floated, text).to_list()


def _without_float_ends(ids: pl.Series) -> pl.Series:
    if not ids.str.ends_with(".0").any() or ids.str.contains(r"^\d+\.\d*[1-9]").any():
        return ids
    return ids.str.strip_suffix(".0").zip_with(ids.str.contains(_FLOATED).fill_null(False), ids)
