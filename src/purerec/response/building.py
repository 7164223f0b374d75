"""Taking a snapshot of a log."""

from dataclasses import replace

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, rejected_pairs
from purerec.response.embeddings.base import Embeddings
from purerec.response.features.items import category_shares, first_meetings, item_features
from purerec.response.features.text import index_content
from purerec.response.histories import Histories, ItemLists
from purerec.response.labels import fill_by_code, label_codes, means_by_code
from purerec.response.retrieval.index import fit_clusters
from purerec.response.retrieval.neighbours import fit_neighbours
from purerec.response.snapshot import ContentIndex, Snapshot
from purerec.runtime.arrays import Floats

_MOST_GROUPS = 255


def take_snapshot(
    past: Dataset,
    histories: Histories,
    embeddings: Embeddings,
    values: Floats,
    content: ContentIndex | None = None,
    year: float = np.inf,
) -> Snapshot:
    """`content` is that of `past.items`, if it is at hand. `year` is its length in horizons."""
    item_count = len(past.items)
    groups = label_codes(past.users["group"], _MOST_GROUPS)
    categories = label_codes(past.items["category"], item_count)
    first = first_meetings(histories, item_count)
    buyers = np.bincount(histories.item[first], minlength=item_count).astype(np.int32)
    unclicked = past.events.lazy().filter(pl.col("kind") == Kind.IMPRESSION).select("user", "item").collect()
    rejected = rejected_pairs(past.events).sort("user", "item")
    has_vector = np.asarray(embeddings.items.any(axis=1))
    embeddings = replace(embeddings, items=fill_by_code(embeddings.items, ~has_vector, categories))
    return Snapshot(
        histories=histories,
        embeddings=embeddings,
        neighbours=fit_neighbours(histories, first, item_count),
        content=content or index_content(past.items),
        rejected=ItemLists.from_pairs(rejected["user"].to_numpy(), rejected["item"].to_numpy(), len(groups)),
        user_group=groups,
        user_unclicked=np.bincount(unclicked["user"].to_numpy(), minlength=len(groups)).astype(np.int32),
        group_vectors=means_by_code(embeddings.users, groups),
        category_shares=category_shares(histories, groups, categories),
        item_category=categories,
        item_features=item_features(
            histories, first, np.bincount(unclicked["item"].to_numpy(), minlength=item_count), values, categories, year
        ),
        item_buyers=buyers,
        item_has_vector=has_vector,
        item_value=values,
        item_known=past.known_items(),
        item_clusters=fit_clusters(embeddings.items),
    )
