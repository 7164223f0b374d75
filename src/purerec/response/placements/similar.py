"""Alternatives to an item: how alike two items are, and the choice of the most alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from purerec.response.histories import ItemLists
from purerec.response.placements.candidates import Sources
from purerec.response.placements.features import FEATURES, FLOORS
from purerec.response.placements.table import PairTable
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

# Log likeness is this weighted sum. It is fixed, since a log says what is chosen together and never what is alike.
# Popularity has just enough weight to put what people choose first among items that are about equally alike.
LIKENESS = {
    "name_match": 1.0,
    "category_match": 0.7,
    "price_gap": -0.4,
    "same_company": 0.3,
    "appeal": 0.1,
    "dormant": -2.5,
}
SIMILAR_FEATURES = (*LIKENESS, "context_events", "context_company")
SIMILAR_DRIVERS = {
    "like_context": ("name_match", "category_match"),
    "near_in_price": ("price_gap",),
    "chosen_alike": ("same_company",),
    "popular": ("appeal", "dormant"),
}
# The row of FEATURES that each starts from. That of "dormant" is only a place to write it.
_SOURCES = (
    "name_match",
    "category_match",
    "price_gap",
    "company",
    "popularity_recent",
    "trend",
    *SIMILAR_FEATURES[-2:],
)
_ROWS = [FEATURES.index(name) for name in _SOURCES]
_NAME, _COMPANY, _APPEAL, _DORMANT = map(SIMILAR_FEATURES.index, ("name_match", "same_company", "appeal", "dormant"))
_COSINE, _ITEM_EVENTS = FEATURES.index("context_cosine"), FEATURES.index("item_events")
_NAME_FLOOR = FLOORS[FEATURES.index("name_match")]
_USUAL_COMPANY, _TRUSTED_EVENTS, _MIN_APPEAL = 0.1, 3, 0.25
_NEARLY, _BELOW_ALL = 0.1, 100.0  # of log likeness


class SlateShape(NamedTuple):
    k: int
    caps: Sequence[tuple[Ints32, int]]  # as in `Search`


def similar_features(features: Floats32, table: PairTable, dormant: Flags) -> Floats32:
    """SIMILAR_FEATURES from FEATURES, and from whether each candidate has stopped selling.

    Alternatives keep the same company: two phones are bought with the same covers. Being viewed together counts too.
    Being bought together, which complements also are, only adds to a likeness of names.
    """
    chosen, together = features[_ROWS], np.exp(features[_COSINE] / 2)
    name = np.maximum(np.exp(chosen[_NAME]) - _NAME_FLOOR, 0)
    chosen[_NAME] = np.log(_NAME_FLOOR + name * (1 + 2 * together))
    # An item with few events is presumed fairly alike, so that it can be shown.
    doubt = _TRUSTED_EVENTS / (_TRUSTED_EVENTS + np.expm1(features[_ITEM_EVENTS]))
    chosen[_COMPANY] = np.log(np.exp(chosen[_COMPANY]) + together * table.ordered + doubt * _USUAL_COMPANY)
    chosen[_APPEAL] = np.log(np.exp(chosen[_APPEAL]) * len(table.offsets) + _MIN_APPEAL)
    chosen[_DORMANT] = dormant
    return chosen


def log_likeness(features: Floats32) -> Floats32:
    """`features` are SIMILAR_FEATURES."""
    total = np.zeros(features.shape[1], np.float32)
    for row, weight in zip(features, LIKENESS.values(), strict=False):
        total += np.float32(weight) * row
    return total


def without_variants(lists: ItemLists, likeness: Floats32, contexts: ItemLists, family: Ints32) -> Floats32:
    """`likeness`, but last of all for another size or colour of a context's item, or of a more alike candidate."""
    variants = np.flatnonzero(family[lists.items] >= 0)
    if not len(variants):
        return likeness
    variants = variants[np.lexsort((lists.items[variants], -likeness[variants]))]
    own = contexts.user << 32 | family[contexts.items].view(np.uint32)
    keys = np.concatenate((own, lists.user[variants] << 32 | family[lists.items[variants]]))
    first = np.zeros(len(keys), np.bool_)
    first[np.unique(keys, return_index=True)[1]] = True
    lowered = likeness.copy()
    lowered[variants[~first[len(own) :]]] -= _BELOW_ALL
    return lowered


def most_alike(lists: ItemLists, likeness: Floats32, seen: Flags, sources: Sources, shape: SlateShape) -> Flags:
    """Flag as few candidates as the rules need. With more, an unrelated item could win a slot by its value."""
    groups = np.array([group[lists.items] for group, _ in shape.caps], np.int32).reshape(len(shape.caps), len(seen))
    limits = _Limits(shape.k, groups, np.array([most for _, most in shape.caps], np.int64))
    order = np.lexsort((lists.items, -likeness, lists.user))
    kept = np.zeros(len(order), np.bool_)
    for weights, quota in zip(sources.weights, sources.quota, strict=True):
        if quota >= shape.k:  # A smaller pool only adds variety, and no rule depends on it.
            members = weights[lists.items] > 0
            for pool in (members, members & ~seen):
                _keep_first(lists.offsets, order, pool, likeness, limits, kept)
    return kept


class _Limits(NamedTuple):
    k: int
    groups: Ints32  # (caps, candidates)
    most: Ints  # (caps,)


@kernel
def _keep_first(offsets: Ints, order: Ints, pool: Flags, likeness: Floats32, limits: _Limits, kept: Flags) -> None:
    """Keep each user's first k of `pool` that fit under every cap, and up to k more that are nearly as alike."""
    columns = np.empty(2 * limits.k, np.int64)
    for user in range(len(offsets) - 1):
        taken, least = 0, -np.inf
        for column in order[offsets[user] : offsets[user + 1]]:
            if taken == len(columns) or likeness[column] < least:
                break
            fits = pool[column]
            for cap in range(len(limits.most)):
                group, before = limits.groups[cap, column], 0
                for earlier in columns[:taken]:
                    before += limits.groups[cap, earlier] == group
                fits &= group < 0 or before < limits.most[cap]
            if fits:
                kept[column], columns[taken] = True, column
                taken += 1
                if taken == limits.k:
                    least = likeness[column] - _NEARLY
