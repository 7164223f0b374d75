"""Lining up the caller's embeddings and covariances with the users and items of their log."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from purerec.data import ITEM_NAMES, USER_NAMES, Dataset, Vectors, VectorSource, read_vectors
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.errors import InputError
from purerec.uncertainty import Gaussians

MAX_DIMENSIONS = 1024


@dataclass(frozen=True)
class OwnCovariances:
    matrices: Floats32  # (count, d, d)
    of_item: Ints32  # (items,) an index into `matrices`, or -1

    def added_to(self, fitted: Gaussians) -> Gaussians:
        of_item = np.where(self.of_item < 0, -1, self.of_item + len(fitted.covariances)).astype(np.int32)
        return replace(fitted, covariances=np.concatenate((fitted.covariances, self.matrices)), item_covariance=of_item)


@dataclass(frozen=True)
class OwnModel:
    dataset: Dataset  # with the users that only the embeddings know
    users: Floats32
    items: Floats32
    covariances: OwnCovariances | None


def read_content_vectors(dataset: Dataset, source: VectorSource) -> Floats32:
    """Item vectors that come without user vectors. An item that they leave out has zeros."""
    given = _by_product(read_vectors(source, (*ITEM_NAMES["item"], "id"), "item_embeddings"), dataset)
    return _aligned(
        replace(given, values=given.values.reshape(len(given.values), -1)),
        _rows(given, dataset.items["item_id"], "items"),
    )


def read_own_model(
    dataset: Dataset,
    user_source: VectorSource | None,
    item_source: VectorSource | None,
    covariances: VectorSource | None,
) -> OwnModel | None:
    if user_source is None and covariances is None:
        return None
    if user_source is None or item_source is None:
        raise InputError("Give user_embeddings and item_embeddings together: affinity is their inner product.")
    users = read_vectors(user_source, (*USER_NAMES["user"], "id"), "user_embeddings")
    items = _by_product(read_vectors(item_source, (*ITEM_NAMES["item"], "id"), "item_embeddings"), dataset)
    if users.values.ndim != 2 or users.values.shape[1:] != items.values.shape[1:]:
        raise InputError(
            f"{users.name} has shape {users.values.shape} and {items.name} {items.values.shape}. "
            "Both need one row for each id, of the same length."
        )
    if users.values.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"Embeddings may have {MAX_DIMENSIONS:,} dimensions, not {users.values.shape[1]:,}. Reduce them."
        )
    _rows(users, dataset.users["user_id"], "users")  # Refuses ids that match no user, before they are added.
    if users.ids is not None:
        dataset = _with_users(dataset, users.ids)
    item_rows = _rows(items, dataset.items["item_id"], "items")
    if (left_out := len(items.values) - np.count_nonzero(item_rows >= 0)) and items.ids is not None:
        warnings.warn(
            f"{left_out:,} items of {items.name} are in neither the events nor the items table, and will not be shown.",
            stacklevel=3,
        )
    return OwnModel(
        dataset,
        _aligned(users, _rows(users, dataset.users["user_id"], "users")),
        _aligned(items, item_rows),
        None if covariances is None else _read_covariances(dataset, covariances, items.values.shape[1]),
    )


def _read_covariances(dataset: Dataset, source: VectorSource, dimensions: int) -> OwnCovariances:
    """One (d, d) matrix for all items, or by item or category: (d, d) matrices, flattened or not, or d variances."""
    given = read_vectors(source, (*ITEM_NAMES["item"], *ITEM_NAMES["category"], "id"), "covariances")
    if given.ids is None and given.values.shape == (dimensions, dimensions):
        return OwnCovariances(
            _as_matrices(replace(given, values=given.values[None]), dimensions), np.zeros(len(dataset.items), np.int32)
        )
    given = _by_product(given, dataset)
    matrices, keys = _as_matrices(given, dimensions), dataset.items["item_id"]
    if given.ids is not None:
        matches = {name: given.ids.is_in(dataset.items[name].implode()).sum() for name in ("item_id", "category")}
        if matches["item_id"] == matches["category"] > 0:
            raise InputError(
                f"The ids of {given.name} are both items and categories. Give one covariance for each item."
            )
        keys = dataset.items[max(matches, key=matches.__getitem__)]
    return OwnCovariances(matrices, _rows(given, keys, "items or categories"))


def _by_product(given: Vectors, dataset: Dataset) -> Vectors:
    """Under the dataset's own ids. A product takes the mean of its variants' values."""
    if given.ids is None and dataset.aliases.is_empty():
        return given
    ids = pl.int_range(len(given.values), eager=True).cast(pl.String) if given.ids is None else given.ids
    own = dataset.item_table.own_ids(ids)
    if own.equals(ids):
        return given
    products = own.unique().sort()
    rows, sums = products.search_sorted(own).to_numpy(), np.zeros((len(products), *given.values.shape[1:]), np.float32)
    np.add.at(sums, rows, given.values)
    return Vectors(given.name, products, (sums.T / np.bincount(rows)).T.astype(np.float32, order="C"))


def _as_matrices(given: Vectors, dimensions: int) -> Floats32:
    flat = given.values.reshape(len(given.values), -1)
    if flat.shape[1] not in (dimensions, dimensions**2):
        raise InputError(
            f"{given.name} has shape {given.values.shape}, but the embeddings have {dimensions} dimensions."
        )
    is_diagonal = flat.shape[1] == dimensions
    matrices = (
        flat[:, None] * np.eye(dimensions, dtype=np.float32)
        if is_diagonal
        else flat.reshape(-1, dimensions, dimensions)
    )
    rounding = 1e-5 * np.abs(flat).max(axis=1)
    skew = np.abs(matrices - matrices.transpose(0, 2, 1)).max(axis=(1, 2))
    if len(broken := np.flatnonzero((skew > rounding) | (np.linalg.eigvalsh(matrices)[:, 0] < -rounding))):
        which = f"number {broken[0]}" if given.ids is None else repr(given.ids[int(broken[0])])
        raise InputError(f"In {given.name}, covariance {which} is not symmetric and positive semi-definite.")
    return matrices


def _rows(given: Vectors, ids: pl.Series, what: str) -> Ints32:
    """Each id's row of `given`, or -1. In a bare array, the id is the row number."""
    count = len(given.values)
    keys = pl.int_range(count, eager=True).cast(pl.String) if given.ids is None else given.ids
    rows = ids.replace_strict(keys, pl.int_range(count, eager=True), default=-1, return_dtype=pl.Int32).fill_null(-1)
    if given.ids is None and (rows < 0).any():
        raise InputError(
            f"{given.name} is a bare array, so ids must be its row numbers, 0 to {count - 1:,}, and "
            f"{ids.filter(rows < 0)[0]!r} is not. Pass (ids, array), or a table with an id column."
        )
    if (rows < 0).all():
        raise InputError(f"{given.name} matches none of the log's {what}: it has {keys[0]!r}, and the log {ids[0]!r}.")
    return rows.to_numpy(writable=True)


def _aligned(given: Vectors, rows: Ints32) -> Floats32:
    return given.values[rows] * (rows >= 0)[:, None]


def _with_users(dataset: Dataset, ids: pl.Series) -> Dataset:
    users = dataset.users.join(ids.to_frame("user_id"), on="user_id", how="full", coalesce=True).sort("user_id")
    moved = users["user_id"].search_sorted(dataset.users["user_id"]).cast(pl.Int32)
    events = dataset.events.with_columns(user=moved.gather(dataset.events["user"]))
    return replace(dataset, events=events, users=users, origins={"item": dataset.origins["item"]})
