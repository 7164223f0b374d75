"""Numbers by id, such as embeddings and covariances, from arrays, mappings, NumPy files or tables."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from purerec.data.io.sources import damage_refused
from purerec.data.parse.ids import as_ids
from purerec.data.parse.roles import Roles
from purerec.data.table import Table, read_table
from purerec.runtime.arrays import Floats32
from purerec.runtime.errors import InputError


@dataclass(frozen=True)
class Vectors:
    name: str
    ids: pl.Series | None  # None for a bare array
    values: Floats32  # one entry for each id along the first axis


def read_vectors(source: Any, id_names: tuple[str, ...], what: str) -> Vectors:
    """`source` is `(ids, array)`, `{id: array}`, a bare array, a .npy or .npz file, or a table with an id column."""
    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else what
    if is_path and Path(source).suffix.lower() in (".npy", ".npz"):
        source = _load_numpy(Path(source))
    elif is_path or hasattr(source, "columns"):
        return _from_table(read_table(source, Roles({"id": id_names}, ("id",)), what=what, keep_others=True))
    if isinstance(source, Mapping):
        source = list(source), list(source.values())
    ids, values = source if isinstance(source, tuple) and len(source) == 2 else (None, source)
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold equally many numbers for each id: {error}") from error
    return _checked(Vectors(name, None if ids is None else as_ids(ids), array))


def _load_numpy(path: Path) -> Any:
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
    headers = {key: table.headers.get(key, key) for key in table.unused if not _holds_words(table.cells[key])}
    index_names = {"Unnamed: 0", "__index_level_0__"}
    if "column 2" not in table.headers.values():  # a blank first header, and not a file without headers
        index_names.add("column 1")
    keys = [key for key, header in headers.items() if header not in index_names]
    numbered = {key: found for key in keys if (found := re.fullmatch(r"(\D*)(\d+)\s*", headers[key]))}
    if len(numbered) == len(keys) and len({found[1].lower() for found in numbered.values()}) == 1:
        keys.sort(key=lambda key: int(numbered[key][2]))
    return keys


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
