"""Taking a snapshot of a log."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from purerec.data import Dataset, Kind, rejected_pairs
from purerec.response.embeddings.base import Embeddings
from purerec.response.features.items import category_shares, first_meetings, item_features
from purerec.response.features.text import index_content, item_terms, name_terms
from purerec.response.histories import Histories, ItemLists
from purerec.response.item_counts import ItemCounts
from purerec.response.labels import label_codes, means_by_code
from purerec.response.retrieval.index import fit_clusters
from purerec.response.retrieval.neighbours import fit_neighbours
from purerec.response.snapshot import ContentIndex, Snapshot
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints32

_MAX_GROUPS = 255
_TERM_PRIOR, _CATEGORY_PRIOR = 0.5, 0.5


def take_snapshot(
    past: Dataset,
    histories: Histories,
    embeddings: Embeddings,
    values: Floats,
    terms: sparse.csr_matrix | None = None,
    year: float = np.inf,
    guests: Histories | None = None,
    unsampled: ItemCounts | None = None,
) -> Snapshot:
    """`terms` are the `item_terms` of `past.items`, if they are at hand. `year` is its length in horizons.

    unsampled: the counts of the log's other users, where `past` is a sample.
    """
    item_count = len(past.items)
    groups = label_codes(past.users["group"], _MAX_GROUPS)
    categories = label_codes(past.items["category"], item_count)
    first = first_meetings(histories, item_count)
    unclicked = past.events.lazy().filter(pl.col("kind") == Kind.IMPRESSION).select("user", "item").collect()
    counts = unsampled.copy() if unsampled else ItemCounts.empty(item_count)
    counts.add(histories, guests, np.bincount(unclicked["item"].to_numpy(), minlength=item_count), year)
    features, buyers = item_features(counts, histories, values, categories, year), counts.buyers.copy()
    del counts
    rejected = rejected_pairs(past.events).sort("user", "item")
    has_vector = np.asarray(embeddings.items.any(axis=1))
    content = index_content(
        item_terms(past.items, name_terms(past.items["name"])) if terms is None else terms, histories
    )
    embeddings = replace(embeddings, items=fill_vectors(embeddings.items, has_vector, categories, content))
    return Snapshot(
        histories=histories,
        embeddings=embeddings,
        neighbours=fit_neighbours(histories, first, item_count),
        content=content,
        rejected=ItemLists.from_pairs(rejected["user"].to_numpy(), rejected["item"].to_numpy(), len(groups)),
        user_group=groups,
        user_unclicked=np.bincount(unclicked["user"].to_numpy(), minlength=len(groups)).astype(np.int32),
        group_vectors=means_by_code(embeddings.users, groups),
        category_shares=category_shares(histories, groups, categories),
        item_category=categories,
        item_features=features,
        item_buyers=buyers,
        guests=guests,
        item_has_vector=has_vector,
        item_value=values,
        item_known=past.known_items() | (buyers > 0),
        item_clusters=fit_clusters(embeddings.items),
    )


def fill_vectors(vectors: Floats32, has_vector: Flags, categories: Ints32, content: ContentIndex) -> Floats32:
    """An item with no vector takes the mean of the items that share its terms, leaning on its category's."""
    if has_vector.all():
        return vectors
    filled, missing = vectors * has_vector[:, None], np.flatnonzero(~has_vector)
    offsets, column, weight = content.terms
    terms = sparse.csr_matrix((weight, column, offsets), (len(vectors), len(content.items.offsets) - 1))
    own = terms[missing]
    used = np.unique(own.indices)
    own, holders = own[:, used], terms[:, used].T
    mass = holders @ has_vector.astype(np.float32)
    trust = 1 / (mass + _TERM_PRIOR)
    sums = (
        own @ (holders @ filled * trust[:, None])
        + _CATEGORY_PRIOR * means_by_code(filled, categories)[categories[missing]]
    )
    filled[missing] = sums / (own @ (mass * trust) + _CATEGORY_PRIOR)[:, None]
    return filled
