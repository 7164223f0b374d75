"""Where candidates are looked for. A pool is a weight on each item, zero for those it may not return.

The first pool weighs eligible items by their value. Further pools make sure that a set of items is represented.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from purerec.policy import aligned
from purerec.response.features.table import ITEM_COLUMN
from purerec.response.retrieval.index import Index
from purerec.response.snapshot import Clusters, Snapshot
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32

BLOCK = 64
SCANNED_PER_QUOTA = 48  # In a pool with no more items than this many quotas, every item's content is read.
_EXACT_ITEMS = 32_768
_QUOTA, _COLD_QUOTA = 48, 2


@dataclass(frozen=True)
class CandidatePool:
    weights: Floats32  # (items,)
    quota: int  # items from each source: history, neighbours, embeddings and popularity
    per_category: int = 0  # if set, its popular items come from each category in rotation, this many at a time


@dataclass(frozen=True)
class Breadth:
    """Ask for `items` new items from each of `categories` categories, so that a category cap can fill a slate."""

    categories: int
    items: int
    uncategorised_items: int


class PoolTables(NamedTuple):
    """Pools laid out for the kernels."""

    weights: Floats32  # (pools, items)
    quota: Ints
    has_events: Flags  # (pools,) some of its items have events, and so can be another's neighbour
    # A pool's weighted vectors, longest first, in blocks of (d, BLOCK). A search stops once the rest are too short.
    block_offsets: Ints
    blocks: Floats32
    block_items: Ints32  # (blocks, BLOCK), padded with -1
    block_lengths: Floats32
    # Lists of items by weighted popularity: one for each pool, then one for each category if breadth is asked.
    popular_offsets: Ints
    popular_items: Ints32
    popular_quota: Ints
    category_lists_needed: int

    @property
    def most_candidates(self) -> int:
        """Not counting items of the user's history met in a popularity list."""
        category_quota = max(self.popular_quota[len(self.quota) :].tolist(), default=0)
        return 7 * sum(self.quota.tolist()) + (self.category_lists_needed + 1) * category_quota


class Overflow(NamedTuple):
    """The short vectors of a pool that is too long for its blocks."""

    pool: int
    longest: float
    approximate: Index


@dataclass(frozen=True, eq=False)
class WeightedVectors:
    """The part of `PoolTables` that is as large as the embeddings. All pools with the same weights share one."""

    source: tuple[Floats32, Clusters | None]  # Kept, so that no other object can take their ids.
    weights: Floats32
    block_offsets: Ints
    blocks: Floats32
    block_items: Ints32
    block_lengths: Floats32
    overflows: list[Overflow]

    @classmethod
    def of(cls, vectors: Floats32, clusters: Clusters | None, weights: Floats32) -> "WeightedVectors":
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)) if len(weights) else np.empty(0, np.float32)
        blocks, overflows = [], []
        for number, of_pool in enumerate(weights):
            ranked = _ranked(of_pool, lengths)
            if clusters and len(ranked) > 2 * _EXACT_ITEMS:
                ranked, rest = np.split(ranked, [_EXACT_ITEMS])
                index = Index.of(clusters, vectors, rest, of_pool, quota=0)
                overflows.append(Overflow(number, float(lengths[rest[0]] * of_pool[rest[0]]), index))
            blocks.append(_pad(ranked))
        block_items = np.concatenate([np.empty((0, BLOCK), np.int32), *blocks])
        block_pool = np.repeat(np.arange(len(weights)), [len(part) for part in blocks])
        block_weights = weights.take(block_pool[:, None] * len(vectors) + block_items) * (block_items >= 0)
        room = aligned((len(block_items), vectors.shape[1], BLOCK), vectors.dtype)
        return cls(
            source=(vectors, clusters),
            weights=weights,
            block_offsets=_offsets(blocks),
            blocks=np.multiply(vectors.take(block_items, axis=0).transpose(0, 2, 1), block_weights[:, None], out=room),
            block_items=block_items,
            block_lengths=lengths[block_items[:, 0]] * block_weights[:, 0],
            overflows=overflows,
        )


class Pools(NamedTuple):
    tables: PoolTables
    overflows: list[Overflow]
    weighted: WeightedVectors  # Other plans can share it for as long as this holds it.


_in_use = WeakValueDictionary[tuple[int, int, bytes], WeightedVectors]()


def value_weights(values: Floats, eligible: Flags) -> Floats32:
    """An eligible item that earns nothing keeps a tiny weight: it may be needed to fill a slate."""
    return (np.maximum(values / (np.abs(values).max() or 1.0), 1e-9) * eligible).astype(np.float32)


def standard_pools(snapshot: Snapshot, eligible: Flags, least: int = 0) -> list[CandidatePool]:
    """The pool of all eligible items, which finds at least `least` of them, and one for items with no events yet."""
    weights = value_weights(snapshot.item_value * (snapshot.prices.demand if snapshot.prices else 1), eligible)
    return [
        CandidatePool(weights, max(_QUOTA, least)),
        CandidatePool(weights * (snapshot.item_buyers == 0), _COLD_QUOTA),
    ]


def build_pools(
    snapshot: Snapshot, pools: Sequence[CandidatePool], breadth: Breadth | None = None, by_weight: bool = False
) -> Pools:
    """In a large catalogue, a pool's longest vectors are searched exactly, and an index holds the rest.

    by_weight: the lists of popular items are in the order of the weights alone.
    """
    vectors, clusters = snapshot.embeddings.items, snapshot.item_clusters
    weights = np.array([pool.weights for pool in pools], np.float32).reshape(len(pools), len(vectors))
    key = id(vectors), id(clusters), sha256(weights.data).digest()
    weighted = _in_use.get(key) or _in_use.setdefault(key, WeightedVectors.of(vectors, clusters, weights))
    lists, popular_quota = _popularity_lists(snapshot, pools, breadth, by_weight) if pools else ([], [])
    tables = PoolTables(
        weights=weighted.weights,
        quota=np.array([pool.quota for pool in pools], np.int64),
        has_events=np.array([np.logical_and(pool.weights, snapshot.item_buyers).any() for pool in pools], np.bool_),
        block_offsets=weighted.block_offsets,
        blocks=weighted.blocks,
        block_items=weighted.block_items,
        block_lengths=weighted.block_lengths,
        popular_offsets=_offsets(lists),
        popular_items=np.concatenate([np.empty(0, np.int32), *lists]),
        popular_quota=np.array(popular_quota, np.int64),
        category_lists_needed=min(breadth.categories, len(lists) - len(pools)) if breadth else 0,
    )
    overflows = [
        one._replace(approximate=replace(one.approximate, quota=(pools[one.pool].quota + 1) // 2))
        for one in weighted.overflows
    ]
    return Pools(tables, overflows, weighted)


def _popularity_lists(
    snapshot: Snapshot, pools: Sequence[CandidatePool], breadth: Breadth | None, by_weight: bool
) -> tuple[list[Ints32], list[int]]:
    columns = [ITEM_COLUMN.item_click_rate, ITEM_COLUMN.popularity_recent, ITEM_COLUMN.season]
    click_rate, recent, season = snapshot.item_features[:, columns].T
    popularity = np.exp(click_rate if click_rate[0] else recent + np.maximum(season, 0))
    popularity = np.ones_like(popularity) if by_weight else popularity
    lists = [_in_rotation(_ranked(one.weights, popularity), snapshot.item_category, one.per_category) for one in pools]
    quota = [pool.quota for pool in pools]
    if breadth:
        for ranked in _by_category(lists[0], snapshot.item_category):
            lists.append(ranked)
            quota.append(breadth.items if snapshot.item_category[ranked[0]] >= 0 else breadth.uncategorised_items)
    return lists, quota


def _ranked(weights: Floats32, scores: Floats32) -> Ints32:
    items = np.flatnonzero(weights)
    # The bits of a float32 above 0 rise with it. Packed with the item in one integer, they sort by SIMD.
    keys = (weights[items] * scores[items]).astype(np.float32, copy=False).view(np.int32)
    return np.sort(-keys.astype(np.int64) << 32 | items).astype(np.int32)


def _in_rotation(ranked: Ints32, category: Ints32, at_a_time: int) -> Ints32:
    if not at_a_time:
        return ranked
    order = np.argsort(category[ranked], kind="stable")
    codes, rounds = category[ranked][order], np.empty(len(ranked), np.int64)
    rounds[order] = (np.arange(len(codes)) - np.searchsorted(codes, codes)) // at_a_time * (codes >= 0)
    return ranked[np.argsort(rounds, kind="stable")]


def _pad(items: Ints32) -> Ints32:
    return np.pad(items, (0, -len(items) % BLOCK), constant_values=-1).reshape(-1, BLOCK)


def _by_category(ranked: Ints32, category: Ints32) -> list[Ints32]:
    """Split a ranking by category, keeping its order within each. The category of the best item comes first."""
    order = np.argsort(category[ranked], kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(category[ranked][order])) + 1) if len(order) else []
    return [ranked[part] for part in sorted(parts, key=lambda part: part[0])]


def _offsets(parts: Sequence[np.ndarray]) -> Ints:
    return np.cumsum([0, *map(len, parts)], dtype=np.int64)
