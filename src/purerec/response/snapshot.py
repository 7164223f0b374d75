"""All that is known of users and items at one moment of a log."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from purerec.response.embeddings.base import Embeddings
from purerec.response.histories import Histories, ItemLists
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32

NEIGHBOURS, MAX_SUCCESSORS = 32, 64
MAX_TERMS, MAX_ITEMS_PER_TERM = 48, 96


class Neighbours(NamedTuple):
    """Item i's neighbours are rows `offsets[i]:offsets[i + 1]`. More than NEIGHBOURS of them come best first."""

    offsets: Ints
    item: Ints32
    similarity: Floats32


class NextItems(NamedTuple):
    """What follows what in users' histories. Where a fit found no use for it, it has no items."""

    vectors: Floats32  # (items, d), with zeros for an item with no events
    inverse_length: Floats32  # (items,) of each vector
    bias: Floats32  # (items,)
    successors: Neighbours


_EMPTY = np.empty(0, np.float32)
NO_NEXT_ITEMS = NextItems(
    _EMPTY.reshape(0, 1), _EMPTY, _EMPTY, Neighbours(np.zeros(1, np.int64), np.empty(0, np.int32), _EMPTY)
)


@dataclass(frozen=True)
class Clusters:
    """Items by the direction of their vectors. No weight on an item changes that, so every pool can share them."""

    centres: Floats32  # (clusters, d), of length 1
    of_item: Ints32


class Sparse(NamedTuple):
    """Row r's entries are `offsets[r]:offsets[r + 1]`."""

    offsets: Ints
    column: Ints32
    weight: Floats32


class ContentIndex(NamedTuple):
    terms: Sparse  # each item's terms, as a vector of length 1
    items: Sparse  # each term's items, only those in which it weighs most
    learnt: bool  # whether the terms' weights were learnt from the histories


class Prices(NamedTuple):
    current: Floats  # (items,) of one unit, or NaN
    demand: Floats  # (items,) at that price, as a multiple of the demand that the log shows
    elasticity: float
    quantity: Floats | None  # (items,) the units in one purchase, where the log has them


class Quantities(NamedTuple):
    """How many units each user takes of an item, against its usual number. All are logarithms."""

    users: Floats32  # (users,) how many more than a new visitor each takes
    items: Floats32  # (items, 3): the same for its usual buyer; and the lowest and highest ratio that it may have


class ItemFacts(NamedTuple):
    """What the kernels read about items."""

    category: Ints32  # -1 for none
    vectors: Floats32
    features: Floats32  # (items, ITEM_FEATURES)
    category_shares: Floats32
    neighbours: Neighbours
    content: ContentIndex
    next_items: NextItems
    second_hop: bool  # whether to pay for `near_hops`. It helps where lists are long: in a large log without times


@dataclass(frozen=True)
class Snapshot:
    histories: Histories
    embeddings: Embeddings
    neighbours: Neighbours
    content: ContentIndex
    rejected: ItemLists  # what each user sent back or disliked, and is never offered
    user_group: Ints32  # -1 for none
    user_unclicked: Ints32
    group_vectors: Floats32  # (groups + 1, d): the mean user of each group, then of everyone
    category_shares: Floats32
    item_category: Ints32
    item_features: Floats32
    item_buyers: Ints32
    item_has_vector: Flags  # the others hold the mean of like items
    item_value: Floats
    item_known: Flags  # in the items table, or in an event so far
    item_anchors: Ints32 | None = None  # what `content` holds of a caller's text or image vectors
    prices: Prices | None = None  # for a money objective
    item_clusters: Clusters | None = None  # for the index of a large catalogue
    prompted: Histories | None = None  # those of `histories` that slates caused. Nothing else here counts them
    guests: Histories | None = None  # one for each order with no user. They count in `item_buyers` and in popularity
    next_items: NextItems = NO_NEXT_ITEMS
    quantities: Quantities | None = None  # for a money objective, where users take different quantities

    def values(self, users: np.ndarray, lists: ItemLists) -> Floats:
        """What one purchase of each listed item brings from its user. User -1 is a new visitor."""
        values = self.item_value.take(lists.items)
        return values * self.quantity_factors(users.repeat(lists.lengths), lists.items) if self.quantities else values

    def quantity_factors(self, users: np.ndarray, items: np.ndarray) -> Floats:
        """For each pair of rows, the units that the user takes, over the item's usual number."""
        own = np.zeros(len(users))
        if self.quantities is None:
            return own + 1
        own[users >= 0] = self.quantities.users[users[users >= 0]]
        usual, low, high = self.quantities.items.take(items, axis=0).T
        return np.exp(np.minimum(np.maximum(own - usual, low), high))

    @cached_property
    def item_facts(self) -> ItemFacts:
        arrays = self.item_category, self.embeddings.items, self.item_features, self.category_shares
        second_hop = bool(np.diff(self.neighbours.offsets).max(initial=0) > NEIGHBOURS)
        return ItemFacts(*arrays, self.neighbours, self.content, self.next_items, second_hop)
