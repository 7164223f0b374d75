"""Each item's nearest items: those that the same users chose around the same time.

Without times, being chosen together says less. So such a log keeps longer lists, and a graph filter smooths them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from purerec.policy import row_dot
from purerec.response.histories import Histories
from purerec.response.retrieval.graph_filter import filter_vectors
from purerec.response.selection import select_best
from purerec.response.snapshot import NEIGHBOURS, Neighbours
from purerec.response.sorting import sort_order
from purerec.response.sparse_rows import heaviest, joined_parts
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import kernel, leaf
from purerec.runtime.jit.simd import prefetch
from purerec.runtime.threads import map_in_order

# Counting only this many places either way in a history keeps the work linear in the events.
_REACH = 100
_SHRINKAGE = 5.0
_ITEMS_PER_TASK = 4096
_MAX_UNTIMED, _LINKS_PER_CHOICE = 128, 8
_FILTER_WEIGHT = 0.4

_Lists = tuple[Ints, Ints32, Floats32]  # for some items: how many neighbours, which, and their similarities


class _ChoiceGraph(NamedTuple):
    """The histories without their repeats, indexed both by user and by item."""

    user_offsets: Ints
    user: Ints32
    item: Ints32
    time: Floats32
    item_offsets: Ints
    rows_by_item: Ints32
    damping: Floats32  # (items,) the root of each one's number of users


def fit_neighbours(histories: Histories, first: np.ndarray, item_count: int) -> Neighbours:
    """`first` flags the rows of `histories` where a user meets an item for the first time."""
    user, item = histories.user[first], histories.item[first]
    buyers = np.bincount(item, minlength=item_count)
    choices = _ChoiceGraph(
        np.searchsorted(user, np.arange(len(histories.offsets), dtype=np.int32)),
        user,
        item,
        histories.time[first],
        np.concatenate(([0], np.cumsum(buyers))),
        sort_order(item),
        np.sqrt(buyers + _SHRINKAGE).astype(np.float32),
    )
    vectors = None
    if not choices.time.any():
        shape = len(choices.user_offsets) - 1, item_count
        vectors = filter_vectors(sparse.csr_matrix((np.ones(len(item), np.float32), item, choices.user_offsets), shape))
    nearest = partial(_nearest, choices, NEIGHBOURS) if vectors is None else _filtered(choices, vectors)
    task_size = max(_ITEMS_PER_TASK, item_count // 64)
    parts = map_in_order(
        lambda start: nearest(start, min(start + task_size, item_count)), range(0, item_count, task_size)
    )
    counts, items, similarities = joined_parts(parts)
    return Neighbours(np.concatenate(([0], np.cumsum(counts))), items, similarities)


def _filtered(choices: _ChoiceGraph, vectors: Floats32) -> Callable[[int, int], _Lists]:
    """Like `_nearest`, but it adds the filter to twice as many items as it keeps, and sorts them best first."""
    most = int(np.clip(_LINKS_PER_CHOICE * len(choices.item) // len(vectors), NEIGHBOURS, _MAX_UNTIMED))
    roots = np.sqrt(np.maximum(np.diff(choices.item_offsets), 1), dtype=np.float32)
    # A similarity grows with the root of the histories' length, so the filter's share must too.
    lengths = np.minimum(np.diff(choices.user_offsets), 2 * _REACH)
    weight = np.float32(_FILTER_WEIGHT * np.average(np.sqrt(lengths), weights=np.diff(choices.user_offsets)))

    def nearest(start: int, stop: int) -> _Lists:
        counts, others, similarities = _nearest(choices, 2 * most, start, stop)
        items = np.repeat(np.arange(start, stop, dtype=np.int32), counts)
        similarities += weight * _products(vectors, items, others) * roots[others] / roots[items]
        lists = sparse.csr_matrix(
            (similarities.clip(0), others, np.append(0, np.cumsum(counts))), (stop - start, len(roots))
        )
        offsets, others, similarities = heaviest(lists, most)
        return np.diff(offsets), others, similarities

    return nearest


@kernel
def _products(vectors: Floats32, items: Ints32, others: Ints32) -> Floats32:
    products = np.empty(len(items), np.float32)
    for link in range(len(items)):
        products[link] = row_dot(vectors, items[link], vectors, others[link])
    return products


@kernel
def _nearest(choices: _ChoiceGraph, most: int, start: int, stop: int) -> _Lists:
    catalogue, damping = len(choices.damping), choices.damping
    together, touched = np.zeros(catalogue, np.float32), np.empty(catalogue + 1, np.int32)
    scores, places = np.empty(catalogue, np.float32), np.empty(most + 1, np.int32)
    weights, counts = np.empty(2 * _REACH + 1, np.float32), np.zeros(stop - start, np.int64)
    items, similarities = np.empty((stop - start) * most, np.int32), np.empty((stop - start) * most, np.float32)
    filled = 0
    for item in range(start, stop):
        met = _count_together(choices, item, together, touched, weights)
        together[item] = 0
        for place in range(met):
            other = np.uint32(touched[place])
            scores[place], together[other] = together[other] / (damping[item] * damping[other]), 0
        counts[item - start] = select_best(scores[:met].view(np.int32), most, places)
        for place in places[: counts[item - start]]:
            items[filled], similarities[filled] = touched[place], scores[place]
            filled += 1
    return counts, items[:filled], similarities[:filled]


@leaf
def _count_together(choices: _ChoiceGraph, item: int, together: Floats32, touched: Ints32, weights: Floats32) -> int:
    """Add the weights of the item's pairs to `together`. List the other items in `touched`, and return their number."""
    count, rows = np.uint64(0), choices.rows_by_item
    for link in range(choices.item_offsets[item], choices.item_offsets[item + 1]):
        coming = rows[min(link + 1, len(rows) - 1)]
        prefetch(choices.user, coming)
        for place in range(coming - _REACH, coming + _REACH + 16, 16):
            prefetch(choices.item, place)
            prefetch(choices.time, place)
        row = rows[link]
        user = choices.user[row]
        low = max(choices.user_offsets[user], row - _REACH)
        high = min(choices.user_offsets[user + 1], row + _REACH + 1)
        others, times, time = choices.item[low:high], choices.time[low:high], choices.time[row]
        # A pair from a short history, or from one visit, says more than a pair from a long history.
        weight = np.float32(1 / np.sqrt(high - low))
        for place in range(len(others)):  # This loop is apart from the next so that it runs in SIMD.
            weights[place] = weight + weight / (np.float32(1) + np.float32(8) * abs(times[place] - time))
        for place in range(len(others)):
            other = np.uint32(others[place])
            before = together[other]
            together[other], touched[count] = before + weights[place], other
            count += np.uint64(before == 0)
    return int(count)
