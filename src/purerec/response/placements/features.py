"""The features of a context and a candidate. The kernels write plain sums, and `finish_features` takes logarithms."""

import numpy as np

from purerec.response.placements.table import ITEM_FEATURES, MEASURES, PairTable
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

# Each feature with what is added to it before the logarithm.
_TABLE = {
    **{f"context_{measure}": 2e-4 for measure in MEASURES},  # the weighted mean over the context's items
    **{f"lead_{measure}": 2e-4 for measure in MEASURES},  # from a visit's last item, or the largest in an order
    "previous_near": 2e-4,  # from the item before the last
    "coverage": 0.1,  # the share of the context that pairs with the item at all
    "support": 0.3,  # about how many events the pairs rest on
    "two_hops": 2e-5,
    "two_hops_recent": 2e-5,
    # The next four compare the item's own neighbours with the context's.
    "company": 0.01,
    "lead_company": 0.01,
    "hops_back": 2e-5,
    "three_hops": 2e-6,
    "borrowed": 2e-4,  # for a context of one item with few events: `near` from the items most like it
}
_REVISIT = {"context_count": 0.5, "context_weight": 0.02, "context_recency": 0.02, "context_first": 1.0}
_CONTENT = {"name_match": 0.05, "category_match": 0.1, "price_ratio": 0.0, "price_gap": 0.0}
_PERSONAL = {"had": 0.5, "had_lately": 0.02, "had_share": 0.002, "history_near": 2e-4, "category_events": 1.0}
_WHOLE = {
    "context_length": 1.0,
    "context_variety": 0.1,
    "context_events": 1.0,
    "lead_events": 1.0,
    "context_company": 0.1,
    "context_focus": 0.01,
    "context_cohesion": 0.01,
    "context_familiar": 0.1,
    "user_events": 1.0,
    "user_variety": 0.1,
}
PAIR_FEATURES, CONTEXT_FEATURES = (*_TABLE, *_REVISIT, *_CONTENT, *_PERSONAL), tuple(_WHOLE)
FEATURES = (*PAIR_FEATURES, *CONTEXT_FEATURES, *ITEM_FEATURES)
# The reasons that `explain` gives. Features of the context as a whole are alike for all candidates, and in none.
DRIVERS = {
    "goes_with_context": (*_TABLE, *_REVISIT),
    "like_context": tuple(_CONTENT),
    "their_history": tuple(_PERSONAL),
    "popular": ITEM_FEATURES,
}
FLOORS = np.array([*(_TABLE | _REVISIT | _CONTENT | _PERSONAL | _WHOLE).values()], np.float32)[:, None]


def finish_features(pairs: Floats32, contexts: Floats32, offsets: Ints, items: Ints32, table: PairTable) -> Floats32:
    """(FEATURES, candidates), from (candidates, PAIR_FEATURES) and (users, CONTEXT_FEATURES)."""
    features = np.empty((len(FEATURES), len(items)), np.float32)
    _transpose((pairs, contexts, table.item_features), FLOORS, offsets, items, features)
    np.log(features[: len(FLOORS)], features[: len(FLOORS)])
    return features


@kernel
def _transpose(
    parts: tuple[Floats32, Floats32, Floats32], floors: Floats32, offsets: Ints, items: Ints32, features: Floats32
) -> None:
    pairs, contexts, of_items = parts
    own, shared = pairs.shape[1], len(floors)
    for user in range(len(offsets) - 1):  # One user's candidates stay in the cache.
        columns = range(np.uint64(offsets[user]), np.uint64(offsets[user + 1]))
        for row in range(own):
            for column in columns:
                features[row, column] = pairs[column, row] + floors[row, 0]
        for row in range(own, shared):
            for column in columns:
                features[row, column] = contexts[user, row - own] + floors[row, 0]
        for row in range(of_items.shape[1]):
            for column in columns:
                features[shared + row, column] = of_items[np.uint32(items[column]), row]
