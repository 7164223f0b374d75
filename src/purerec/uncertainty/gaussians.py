"""What users believe of an item: a Gaussian for each user group and item category ("Uncertainty" in docs/method.md)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from purerec.policy import aligned, covariance_roots, prefetch_row
from purerec.response import ItemLists, Snapshot
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32
from purerec.runtime.jit import vector_kernel
from purerec.runtime.jit.simd import prefetch

# An item with this many users leans halfway to its cell's mean.
_HALFWAY_USERS = 1.0
# A user with this many events in a category is half as uncertain of it as their group.
_HALFWAY_EVENTS = 10.0

_ItemFacts = tuple[Ints32, Floats32, Ints32, Flags]  # categories, vectors, buyers, and which have a vector


class Beliefs(NamedTuple):
    """For each candidate, x ~ N(means, spread × covariances[cells])."""

    means: Floats32
    cells: Ints32
    spread: Floats32


@dataclass(frozen=True)
class Gaussians:
    cell_of: Ints32  # (groups + 1, categories + 1), where -1 stands for none; thin cells point to their parent
    means: Floats32  # (cells, d)
    covariances: Floats32  # (cells, d, d), followed by any that the caller gave
    item_covariance: Ints32 | None = None  # (items,) where the caller gave an item's covariance, or -1
    cell_means: bool = False  # every item takes its cell's mean, as in the paper
    personal: bool = False  # a user's own history in a category narrows its covariance

    @cached_property
    def roots(self) -> Floats32:
        """Of the covariances, for drawing samples."""
        roots = aligned(self.covariances.shape, np.dtype(np.float32))
        roots[:] = covariance_roots(self.covariances.astype(float))
        return roots

    def with_items(self, old_rows: Ints, snapshot: Snapshot) -> "Gaussians":
        """For the result of `response.with_items`. A new category has the whole log's Gaussian."""
        columns = self.cell_of.shape[1]
        cell_of = np.insert(self.cell_of, [columns - 1] * (snapshot.category_shares.shape[1] - columns), 0, axis=1)
        own = None if self.item_covariance is None else np.where(old_rows < 0, -1, self.item_covariance[old_rows])
        return replace(self, cell_of=np.ascontiguousarray(cell_of), item_covariance=own)

    def beliefs(self, snapshot: Snapshot, groups: Ints32, lists: ItemLists, category_events: Floats32) -> Beliefs:
        """`groups` has an entry a user, and `category_events` one a candidate: the user's events in its category."""
        items = lists.items
        facts = snapshot.item_category, snapshot.embeddings.items, snapshot.item_buyers, snapshot.item_has_vector
        means, cells = _blend(lists, self.cell_of.take(groups, axis=0), facts, self.means, not self.cell_means)
        if self.item_covariance is not None:
            cells = np.where(self.item_covariance[items] < 0, cells, self.item_covariance[items])
        return Beliefs(means, cells, _HALFWAY_EVENTS / (_HALFWAY_EVENTS + category_events * self.personal))


@vector_kernel
def _blend(
    lists: ItemLists, cell_of: Ints32, facts: _ItemFacts, cell_means: Floats32, own_means: bool
) -> tuple[Floats32, Ints32]:
    """Each candidate's mean and cell. `cell_of` has a row for each user."""
    category, vectors, buyers, has_vector = facts
    (offsets, items), size = lists, vectors.shape[1]
    means, cells = aligned((len(items), size), vectors.dtype), np.empty(len(items), np.int32)
    for user in range(len(offsets) - 1):
        for row in range(offsets[user], offsets[user + 1]):
            cells[row] = cell_of[user, category[items[row]]]
            prefetch_row(vectors, items[row])
            prefetch(buyers, items[row])
            prefetch(has_vector, items[row])
        for row in range(offsets[user], offsets[user + 1]):
            item, cell = items[row], cells[row]
            # An item with no events may still have a vector of its own, from side features or from the caller.
            users = np.float32(max(buyers[item], has_vector[item]) * own_means)
            share = users / (users + np.float32(_HALFWAY_USERS))
            for axis in range(size):
                means[row, axis] = share * vectors[item, axis] + (np.float32(1) - share) * cell_means[cell, axis]
    return means, cells
