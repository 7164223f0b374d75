"""What drives a response: the Shapley value of each group of features in the model's logit."""

from math import factorial

import numpy as np

from purerec.response import ROW, FeatureGroup, Heads, feature_rows
from purerec.runtime.arrays import Floats, Floats32

_GROUPS = {"bought_before": FeatureGroup.HISTORY, "like_their_items": FeatureGroup.TASTE, "popular": FeatureGroup.ITEM}
DRIVERS = tuple(_GROUPS)
_ROWS = [feature_rows(group) for group in _GROUPS.values()]
_MOST_BACKGROUND = 48


def background_of(features: Floats32) -> Floats32:
    """From one user's candidates (FEATURES, n), typical ones that are new to them: what each item is compared with."""
    new = features[:, features[ROW.seen] == 0]
    pool = new if new.size else features
    background = pool[:, :: -(-pool.shape[1] // _MOST_BACKGROUND)].copy()
    background[_ROWS[0]] = 0  # the features of an item that the user never chose
    return background


def odds_factors(heads: Heads, features: Floats32, background: Floats32) -> dict[str, Floats]:
    """For each column of `features`, the factor by which each driver multiplies the odds of a typical new candidate."""
    items, others, groups = features.shape[1], background.shape[1], len(_ROWS)
    shapley = np.zeros((groups, items))
    for coalition in range(2**groups):
        inside = [bool(coalition >> group & 1) for group in range(groups)]
        mixed = np.tile(background, items)
        for rows in (rows for rows, own in zip(_ROWS, inside, strict=True) if own):
            mixed[rows] = np.repeat(features[rows], others, axis=1)
        mixed = np.ascontiguousarray(mixed)
        logits = np.sum([stage.head.logit(mixed, items * others) for stage in heads.stages], axis=0, dtype=np.float64)
        for group, own in enumerate(inside):
            before = sum(inside) - own
            weight = factorial(before) * factorial(groups - 1 - before) / factorial(groups)
            shapley[group] += (weight if own else -weight) * logits.reshape(items, others).mean(axis=1)
    return dict(zip(DRIVERS, np.exp(shapley), strict=True))
