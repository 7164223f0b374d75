"""Alternatives to an item: how alike two items are."""

import numpy as np

from purerec.response.histories import ItemLists
from purerec.response.placements.features import FEATURES, FLOORS
from purerec.response.placements.table import PairTable
from purerec.runtime.arrays import Flags, Floats32, Ints32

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
_ROWS = np.array([FEATURES.index(name) for name in _SOURCES])
_WEIGHTS = np.array([*LIKENESS.values()], np.float32)[:, None]
_NAME, _COMPANY, _APPEAL, _DORMANT = map(SIMILAR_FEATURES.index, ("name_match", "same_company", "appeal", "dormant"))
_COSINE, _ITEM_EVENTS = FEATURES.index("context_cosine"), FEATURES.index("item_events")
_NAME_FLOOR = FLOORS[FEATURES.index("name_match")]
_USUAL_COMPANY, _TRUSTED_EVENTS, _MIN_APPEAL = 0.1, 3, 0.25
_BELOW_ALL = 100.0  # of log likeness


def similar_features(features: Floats32, table: PairTable, dormant: Flags) -> Floats32:
    """SIMILAR_FEATURES from FEATURES, and from whether each candidate has stopped selling.

    Alternatives keep the same company: two phones are bought with the same covers. Being viewed together counts too.
    Being bought together, which complements also are, only adds to a likeness of names.
    """
    chosen, together = features.take(_ROWS, axis=0), np.exp(features[_COSINE] / 2)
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
    return (_WEIGHTS * features[: len(_WEIGHTS)]).sum(axis=0)


def without_variants(lists: ItemLists, likeness: Floats32, contexts: ItemLists, family: Ints32) -> Floats32:
    """`likeness`, but last of all for another size or colour of a context's item, or of a more alike candidate."""
    (variants,) = (family.take(lists.items) >= 0).nonzero()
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
