"""Numbers by id, such as embeddings and covariances, from arrays, mappings, NumPy files or tables."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from purerec.data.columns import read_table
from purerec.data.io.sources import Source, damage_refused
from purerec.data.parse.cells import to_text
from purerec.data.parse.ids import as_ids
from purerec.data.parse.roles import Roles
from purerec.data.table import Table
from purerec.runtime.arrays import Floats32
from purerec.runtime.errors import InputError

VectorSource = Source | ArrayLike | tuple[Iterable[object], ArrayLike] | Mapping[str | int, ArrayLike]
"""`(ids, array)`, `{id: array}`, a bare array, a .npy or .npz file, or a table with an id column."""

_INDEX_HEADERS = ("Unnamed: 0", "__index_level_0__", "index", "level_0", "...1")


@dataclass(frozen=True)
class Vectors:
    name: str
    ids: pl.Series | None  # None for a bare array
    values: Floats32  # one entry for each id along the first axis


def read_vectors(source: VectorSource, id_names: tuple[str, ...], name: str) -> Vectors:
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".npy", ".npz"):
        name, source = os.fspath(source), _load_numpy(Path(source))
    elif isinstance(source, str | os.PathLike) or hasattr(source, "columns"):
        roles = Roles({"id": id_names}, ("id",))
        return _from_table(read_table(cast(Source, source), roles, what=name, keep_others=True))
    pair = (list(source), list(source.values())) if isinstance(source, Mapping) else source
    ids, values = pair if isinstance(pair, tuple) and len(pair) == 2 else (None, pair)
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold equally many numbers for each id: {error}") from error
    return _checked(Vectors(name, None if ids is None else as_ids(cast(Iterable[object], ids)), array))


def _load_numpy(path: Path) -> VectorSource:
    try:
        with damage_refused(str(path)):
            loaded = np.load(path, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else (loaded["ids"], loaded["values"])
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Write it with np.savez(path, ids=np.array(ids, str), values=array)."
        ) from error


def _from_table(table: Table) -> Vectors:
    table.require("id", table.blank("id"), "has blank ids", "Remove those rows.")
    keys = _coordinate_keys(table)
    lists = [table.cells[key] for key in keys if isinstance(table.cells[key].dtype, pl.List | pl.Array)]
    if not keys or (lists and len(keys) > 1):
        raise InputError(f"{table.name} must have an id column, and either one column of lists or columns of numbers.")
    if lists:
        return read_vectors((table.ids("id"), lists[0].to_list()), (), table.name)
    for key in keys:
        table.require(key, table.blank(key), "has blanks", "Give every coordinate.")
    columns = [table.numbers(key).to_numpy() for key in keys]
    return _checked(Vectors(table.name, table.ids("id"), np.stack(columns, axis=1, dtype=np.float32)))


def _coordinate_keys(table: Table) -> list[str]:
    """All columns but the id, a frame's unnamed index, and words. Numbered headers give the order, in any file."""
    keys = [key for key in table.unused if not _holds_words(table.cells[key]) and not _is_index(table, key)]
    numbered = {key: found for key in keys if (found := re.fullmatch(r"(\D*)(\d+)\s*", table.headers[key]))}
    if len(numbered) == len(keys) and len({found[1].lower() for found in numbered.values()}) == 1:
        keys.sort(key=lambda key: int(numbered[key][2]))
    return keys


def _is_index(table: Table, key: str) -> bool:
    """Row numbers, under the header that pandas or R gives them, or under none."""
    unnamed = table.places[key] == 1 and table.headers[key] == "column 1"
    return (unnamed or key in _INDEX_HEADERS) and to_text(table.cells[key]).str.contains(r"^\d+$").all()


def _holds_words(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return False
    numeric = cells.str.contains(r"(?i)^[^\pL]*(e[-+]?\d+|nan|inf)?\s*$")
    return (~numeric).sum() > numeric.sum()


def _checked(vectors: Vectors) -> Vectors:
    name, ids, values = vectors.name, vectors.ids, vectors.values
    if values.ndim < 2 or not values.size or (ids is not None and len(ids) != len(values)):
        counted = "" if ids is None else f" for {len(ids):,} ids"
        raise InputError(f"{name} has shape {values.shape}{counted}. Give one row of numbers for each id.")
    if len(broken := np.flatnonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1))):
        first = f"row {broken[0]}" if ids is None else repr(ids[int(broken[0])])
        raise InputError(f"{name} holds NaN or infinity for {len(broken):,} ids, such as {first}. Leave those out.")
    if ids is not None and ids.is_duplicated().any():
        raise InputError(
            f"{name} lists {ids.filter(ids.is_duplicated())[0]!r} more than once. Keep one row for each id."
        )
    return vectors
