"""All that is known of users and items at one moment of a log."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from purerec.data import Dataset, Kind
from purerec.response.embeddings.base import Embeddings
from purerec.response.features.items import category_shares, first_meetings, item_features
from purerec.response.retrieval.index import Clusters, fit_clusters
from purerec.response.retrieval.neighbours import Neighbours, fit_neighbours
from purerec.response.timeline import Histories
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints32

_MOST_GROUPS = 255


class ItemFacts(NamedTuple):
    """What the kernels read about items."""

    category: Ints32  # -1 for none
    vectors: Floats32
    features: Floats32  # (items, ITEM_FEATURES)
    category_shares: Floats32
    neighbours: Neighbours


@dataclass(frozen=True)
class Snapshot:
    histories: Histories
    embeddings: Embeddings
    neighbours: Neighbours
    user_group: Ints32  # -1 for none
    user_unclicked: Ints32
    group_vectors: Floats32  # (groups + 1, d): the mean user of each group, then of everyone
    category_shares: Floats32
    item_category: Ints32
    item_features: Floats32
    item_buyers: Ints32
    item_has_vector: Flags  # the others hold their category's mean
    item_value: Floats
    item_known: Flags  # in the items table, or in an event so far
    item_clusters: Clusters | None = None  # for the index of a large catalogue

    @property
    def item_facts(self) -> ItemFacts:
        return ItemFacts(
            self.item_category, self.embeddings.items, self.item_features, self.category_shares, self.neighbours
        )


def take_snapshot(past: Dataset, histories: Histories, embeddings: Embeddings, values: Floats) -> Snapshot:
    item_count = len(past.items)
    groups = label_codes(past.users["group"], _MOST_GROUPS)
    categories = label_codes(past.items["category"], item_count)
    first = first_meetings(histories, item_count)
    buyers = np.bincount(histories.item[first], minlength=item_count).astype(np.int32)
    unclicked = past.events.lazy().filter(pl.col("kind") == Kind.IMPRESSION).select("user", "item").collect()
    has_vector = np.asarray(embeddings.items.any(axis=1))
    embeddings = replace(embeddings, items=_fill_by_code(embeddings.items, ~has_vector, categories))
    return Snapshot(
        histories=histories,
        embeddings=embeddings,
        neighbours=fit_neighbours(histories, first, item_count),
        user_group=groups,
        user_unclicked=np.bincount(unclicked["user"].to_numpy(), minlength=len(groups)).astype(np.int32),
        group_vectors=_means_by_code(embeddings.users, groups),
        category_shares=category_shares(histories, groups, categories),
        item_category=categories,
        item_features=item_features(
            histories, first, np.bincount(unclicked["item"].to_numpy(), minlength=item_count), values
        ),
        item_buyers=buyers,
        item_has_vector=has_vector,
        item_value=values,
        item_known=past.known_items(),
        item_clusters=fit_clusters(embeddings.items),
    )


def label_codes(labels: pl.Series, most: int) -> Ints32:
    """Number the `most` commonest labels. The others, and nulls, get -1."""
    counts = labels.drop_nulls().rename("label").value_counts().sort("count", "label", descending=[True, False])
    kept = counts["label"].head(most)
    codes = labels.replace_strict(kept, pl.int_range(len(kept), eager=True), default=-1, return_dtype=pl.Int32)
    return codes.fill_null(-1).to_numpy(writable=True)


def _means_by_code(vectors: Floats32, codes: Ints32) -> Floats32:
    """(codes + 1, d): the mean of each code's non-zero vectors, leaning on the overall mean, which comes last."""
    known = np.flatnonzero(vectors.any(axis=1))
    size = codes.max(initial=-1) + 2
    members = sparse.csr_matrix((np.ones(len(known), np.float32), (codes[known] % size, known)), (size, len(codes)))
    sums, counts = members @ vectors, np.diff(members.indptr)
    overall = sums.sum(axis=0) / max(len(known), 1)
    means = (sums + overall) / (counts[:, None] + 1)
    means[-1] = overall
    return means.astype(np.float32)


def _fill_by_code(vectors: Floats32, missing: Flags, codes: Ints32) -> Floats32:
    """An item that has no vector starts from its category's."""
    if not missing.any():
        return vectors
    filled = vectors.copy()
    filled[missing] = _means_by_code(vectors, codes)[codes[missing]]
    return filled
