"""Each item's nearest items: those that the same users chose around the same time."""

from typing import NamedTuple

import numpy as np

from purerec.response.histories import Histories
from purerec.response.selection import heap_push
from purerec.response.snapshot import NEIGHBOURS, Neighbours
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import kernel
from purerec.runtime.threads import map_in_order

# Counting only this many places either way in a history keeps the work linear in the events.
_REACH = 100
_SHRINKAGE = 5.0
_ITEMS_PER_TASK = 4096


class _Choices(NamedTuple):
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
    choices = _Choices(
        np.searchsorted(user, np.arange(len(histories.offsets), dtype=np.int32)),
        user,
        item,
        histories.time[first],
        np.concatenate(([0], np.cumsum(buyers))),
        np.argsort(item, kind="stable").astype(np.int32),
        np.sqrt(buyers + _SHRINKAGE).astype(np.float32),
    )
    task_size = max(_ITEMS_PER_TASK, item_count // 64)
    parts = map_in_order(
        lambda start: _nearest(choices, start, min(start + task_size, item_count)), range(0, item_count, task_size)
    )
    counts, items, similarities = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Neighbours(np.concatenate(([0], np.cumsum(counts))), items, similarities)


@kernel
def _nearest(choices: _Choices, start: int, stop: int) -> tuple[Ints, Ints32, Floats32]:
    together = np.zeros(len(choices.damping), np.float32)
    touched = np.empty(len(choices.damping) + 1, np.int32)
    counts = np.zeros(stop - start, np.int64)
    items = np.empty((stop - start) * NEIGHBOURS, np.int32)
    similarities = np.empty(len(items), np.float32)
    filled = 0
    for item in range(start, stop):
        best_items, best = items[filled : filled + NEIGHBOURS], similarities[filled : filled + NEIGHBOURS]
        kept = 0
        for other in touched[: _count_together(choices, item, together, touched)]:
            similarity = together[other] / (choices.damping[item] * choices.damping[other])
            together[other] = 0
            if other != item and (kept < NEIGHBOURS or similarity > best[0]):
                kept = heap_push(best, best_items, kept, similarity, other)
        counts[item - start] = kept
        filled += kept
    return counts, items[:filled], similarities[:filled]


@kernel
def _count_together(choices: _Choices, item: int, together: Floats32, touched: Ints32) -> int:
    count = 0
    for row in choices.rows_by_item[choices.item_offsets[item] : choices.item_offsets[item + 1]]:
        user = choices.user[row]
        low = max(choices.user_offsets[user], row - _REACH)
        high = min(choices.user_offsets[user + 1], row + _REACH + 1)
        # A pair from a short history, or from one visit, says more than a pair from a long history.
        weight = np.float32(1 / np.sqrt(high - low))
        for nearby in range(low, high):
            other = choices.item[nearby]
            touched[count] = other
            count += together[other] == 0
            together[other] += weight + weight / (1 + 8 * abs(choices.time[nearby] - choices.time[row]))
    return count
