"""Estimating the Gaussians from the items that each group chose in each category, with shrinkage."""

from collections.abc import Iterator

import numpy as np

from purerec.response import Snapshot, first_meetings
from purerec.runtime.arrays import Floats, Floats32, Ints
from purerec.uncertainty.gaussians import Gaussians

# A cell's own estimate counts as much as its parent's once it holds this many items, or d for the covariance.
_MEAN_PRIOR_ITEMS = 2.0
_MIN_CHOICES = 3
_MAX_CELLS = 8192  # of each level; the smallest beyond that use their parent
_CHUNK = 65_536

Moments = tuple[Floats, Floats]


def fit_gaussians(snapshot: Snapshot) -> Gaussians:
    """Shrink each cell toward its category, and each category toward the whole log."""
    histories, vectors, category = snapshot.histories, snapshot.embeddings.items, snapshot.item_category
    buyers, dimensions = snapshot.item_buyers, vectors.shape[1]
    chosen = np.flatnonzero(buyers)
    nothing = np.zeros(dimensions), np.zeros((dimensions, dimensions))
    cells = [_moments(vectors, chosen, buyers[chosen]) if len(chosen) else nothing]
    cell_of = np.zeros_like(snapshot.category_shares, np.int32)
    columns = cell_of.shape[1]

    for code, rows in _largest_cells(category[chosen] % columns, buyers[chosen]):
        cell_of[:, code] = len(cells)
        cells.append(_shrunk(vectors, chosen[rows], buyers[chosen[rows]], cells[0]))

    group = snapshot.user_group[histories.user]
    grouped = first_meetings(histories, len(vectors)) & (group >= 0)
    pairs, counts = np.unique(
        group[grouped].astype(np.int64) * len(vectors) + histories.item[grouped], return_counts=True
    )
    groups, items = np.divmod(pairs, len(vectors))
    for code, rows in _largest_cells(groups * columns + category[items] % columns, counts):
        parent = cells[cell_of.flat[code]]
        cell_of.flat[code] = len(cells)
        cells.append(_shrunk(vectors, items[rows], counts[rows], parent))

    means, covariances = (np.array(column, np.float32) for column in zip(*cells, strict=True))
    return Gaussians(cell_of, means, covariances)


def _largest_cells(codes: Ints, counts: np.ndarray) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    stops = np.append(starts[1:], len(order))
    totals = np.bincount(np.searchsorted(distinct, codes), counts, minlength=len(distinct))
    for cell in np.argsort(-totals, kind="stable")[:_MAX_CELLS]:
        if totals[cell] >= _MIN_CHOICES:
            yield distinct[cell], order[starts[cell] : stops[cell]]


def _moments(vectors: Floats32, items: Ints, counts: np.ndarray) -> Moments:
    weights = counts / counts.sum()
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(items), _CHUNK)]
    mean = np.sum([weights[chunk] @ vectors[items[chunk]] for chunk in chunks], axis=0)
    scaled = ((vectors[items[chunk]] - mean) * np.sqrt(weights[chunk, None]) for chunk in chunks)
    return mean, np.sum([part.T @ part for part in scaled], axis=0)


def _shrunk(vectors: Floats32, items: Ints, counts: np.ndarray, parent: Moments) -> Moments:
    mean, covariance = _moments(vectors, items, counts)
    effective_items = counts.sum() ** 2 / np.square(counts, dtype=np.float64).sum()
    mean_trust = effective_items / (effective_items + _MEAN_PRIOR_ITEMS)
    trust = (effective_items - 1) / (effective_items - 1 + len(mean))
    return mean_trust * mean + (1 - mean_trust) * parent[0], trust * covariance + (1 - trust) * parent[1]
