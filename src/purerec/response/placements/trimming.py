"""Keeping only enough of the best candidates to fill a slate under its rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from purerec.response.histories import ItemLists
from purerec.response.placements.candidates import Sources
from purerec.response.scores import Scores
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32
from purerec.runtime.jit import formula, kernel, leaf

_NEARLY = 0.1  # Scores are logarithms, so this is about a tenth.


class SlateShape(NamedTuple):
    k: int
    caps: Sequence[tuple[Ints32, int]]  # as in `Search`


def best_few(
    found: Scores, score: Floats32, sources: Sources, shape: SlateShape, *, among: Flags, good: Flags | None = None
) -> Flags:
    """Flag as few of those `among` as the rules need, the best first. With more, a poor one could win by value.

    Up to k more stay if they are nearly as good as the kth, or are flagged `good`. Those must score above the rest.
    """
    lists, seen = found.lists, found.seen
    good = np.zeros(len(seen), np.bool_) if good is None else good
    groups = np.array([group[lists.items] for group, _ in shape.caps], np.int32).reshape(len(shape.caps), len(seen))
    limits = _Limits(shape.k, groups, np.array([most for _, most in shape.caps], np.int64), good)
    kept = np.zeros(len(seen), np.bool_)
    _keep_best(lists, (among, seen), score, (sources.weights, sources.quota), limits, kept)
    return kept


class _Limits(NamedTuple):
    k: int
    groups: Ints32  # (caps, candidates)
    most: Ints  # (caps,)
    good: Flags


@kernel
def _keep_best(
    lists: ItemLists,
    flags: tuple[Flags, Flags],
    score: Floats32,
    pools: tuple[Floats32, Ints],
    limits: _Limits,
    kept: Flags,
) -> None:
    (offsets, items), (among, seen), (weights, quota) = lists, flags, pools
    heap, taken = np.empty(len(items), np.int64), np.empty(2 * limits.k, np.int64)
    for user in range(len(offsets) - 1):
        for pool in range(len(quota)):
            # A smaller pool only adds variety, and no rule depends on it.
            for only_new in range(2 if quota[pool] >= limits.k else 0):
                size = 0
                for column in range(offsets[user], offsets[user + 1]):
                    heap[size] = column
                    size += among[column] and weights[pool, items[column]] > 0 and not (only_new and seen[column])
                _keep_first(heap[:size], score, items, limits, taken, kept)


@leaf
def _keep_first(heap: Ints, score: Floats32, items: Ints32, limits: _Limits, taken: Ints, kept: Flags) -> None:
    """Keep the best k that fit under every cap, and up to k more that are good enough. Only those few get sorted."""
    for place in range(len(heap) // 2 - 1, -1, -1):
        _sift_down(heap, place, len(heap), score, items)
    count, least = 0, -np.inf
    for size in range(len(heap) - 1, -1, -1):
        column, fits = heap[0], True
        if count == len(taken) or (score[column] < least and not limits.good[column]):
            break
        heap[0] = heap[size]
        _sift_down(heap, 0, size, score, items)
        for cap in range(len(limits.most)):
            group, before = limits.groups[cap, column], 0
            for earlier in range(count):
                before += limits.groups[cap, taken[earlier]] == group
            fits &= group < 0 or before < limits.most[cap]
        if fits:
            kept[column], taken[count] = True, column
            count += 1
            if count == limits.k:
                least = score[column] - _NEARLY


@formula
def _sift_down(heap: Ints, place: int, size: int, score: Floats32, items: Ints32) -> None:
    column = heap[place]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _is_better(heap[child + 1], heap[child], score, items)
        if not _is_better(heap[child], column, score, items):
            break
        heap[place], place = heap[child], child
    heap[place] = column


@formula
def _is_better(one: int, other: int, score: Floats32, items: Ints32) -> bool:
    return score[one] > score[other] or (score[one] == score[other] and items[one] < items[other])
