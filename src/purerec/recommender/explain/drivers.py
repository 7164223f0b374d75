"""What drives a response: the Shapley value of each group of features in the model's logit."""

from collections.abc import Callable
from math import factorial

import numpy as np

from purerec.recommender.placements import Placement
from purerec.response import Scores
from purerec.runtime.arrays import Floats, Floats32

_MAX_BACKGROUND = 48


def odds_factors(placement: Placement, features: Floats32, typical: Scores) -> dict[str, Floats]:
    """For each column of `features`, the factor by which each driver multiplies the odds of a typical new candidate."""
    drivers, everything = placement.drivers, typical.features[:, : len(typical.seen)]
    pool = everything if typical.seen.all() else everything[:, ~typical.seen]
    if not pool.size:
        pool = features
    background = placement.as_new(pool[:, :: max(1, -(-pool.shape[1] // _MAX_BACKGROUND))])
    shapley = shapley_values(placement.logit, list(drivers.values()), features, background)
    return dict(zip(drivers, np.exp(shapley), strict=True))


def shapley_values(
    logit: Callable[[Floats32], Floats], rows_of: list[list[int]], features: Floats32, background: Floats32
) -> Floats:
    """(groups, items) Each group's part in an item's logit, against the mean over the `background` items."""
    items, others, groups = features.shape[1], background.shape[1], len(rows_of)
    shapley = np.zeros((groups, items))
    for coalition in range(2**groups):
        inside = [bool(coalition >> group & 1) for group in range(groups)]
        mixed = np.tile(background, items)
        for rows in (rows for rows, own in zip(rows_of, inside, strict=True) if own):
            mixed[rows] = np.repeat(features[rows], others, axis=1)
        logits = logit(np.ascontiguousarray(mixed))
        for group, own in enumerate(inside):
            before = sum(inside) - own
            weight = factorial(before) * factorial(groups - 1 - before) / factorial(groups)
            shapley[group] += (weight if own else -weight) * logits.reshape(items, others).mean(axis=1)
    return shapley
