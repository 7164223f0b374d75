"""Approximate search among the many short vectors of a large catalogue, on a faiss inverted file."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from purerec.response.snapshot import Clusters
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.extras import has_extra, require_extra

# Exact search stays quick up to this many items.
MIN_INDEXED_ITEMS = 200_000
_CLUSTERS_PER_ROOT_ITEM = 1.0
_TRAINING_ITEMS_PER_CLUSTER = 64
_PROBES = 6
_CHUNK = 262_144


def fit_clusters(vectors: Floats32) -> Clusters | None:
    """None where search is exact."""
    if len(vectors) < MIN_INDEXED_ITEMS:
        return None
    if not has_extra("scale"):
        warnings.warn(
            f'Exact search of {len(vectors):,} items is slow. For an index: pip install "purerec[scale]"', stacklevel=2
        )
        return None
    import faiss

    count = int(_CLUSTERS_PER_ROOT_ITEM * np.sqrt(len(vectors)))
    sample = vectors[:: max(len(vectors) // (count * _TRAINING_ITEMS_PER_CLUSTER), 1)].copy()
    faiss.normalize_L2(sample)
    means = faiss.Kmeans(vectors.shape[1], count, niter=8, spherical=True, min_points_per_centroid=1)
    means.train(sample)
    return Clusters(np.asarray(means.centroids), means.index.search(vectors, 1)[1][:, 0].astype(np.int32))


@dataclass(frozen=True)
class Index:
    inverted_file: Any
    quota: int

    @classmethod
    def of(cls, clusters: Clusters, vectors: Floats32, items: Ints32, weights: Floats32, quota: int) -> "Index":
        require_extra("scale", "A model with an index of its items")
        import faiss

        directions = faiss.IndexFlatIP(vectors.shape[1])
        directions.add(clusters.centres)
        inverted = faiss.IndexIVFFlat(directions, vectors.shape[1], len(clusters.centres), faiss.METRIC_INNER_PRODUCT)
        # A pool with few items has short lists, and can afford to look in more of them.
        inverted.nprobe = int(min(_PROBES * len(vectors) / len(items), len(clusters.centres)))
        for start in range(0, len(items), _CHUNK):
            chunk = np.sort(items[start : start + _CHUNK]).astype(np.int64)
            weighted, lists = vectors[chunk] * weights[chunk, None], clusters.of_item[chunk].astype(np.int64)
            inverted.add_core(len(chunk), *map(faiss.swig_ptr, (weighted, chunk, lists)))
        return cls(inverted, quota)

    def search(self, vector: Floats32) -> Ints32:
        """One user at a time: faiss rounds differently in a batch, and a user's items must not depend on others."""
        found = self.inverted_file.search(vector[None], self.quota)[1][0]
        return found[found >= 0].astype(np.int32)
