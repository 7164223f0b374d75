"""The policies that a user may be given."""

from typing import NamedTuple

import numpy as np

from purerec.policy.kernels.algebra import Rows
from purerec.runtime.arrays import Flags, Floats, Ints, Ints32
from purerec.runtime.jit import inner


class Limits(NamedTuple):
    """
    One user's feasible set over n candidates, never empty ("Rules" in docs/method.md), in units of π:

        floor ≤ πᵢ ≤ cap,  Σ πᵢ = 1,  Σ πᵢ over a category ≤ category_cap,
        new·π ≥ min_new,  relevance·π ≥ min_relevance,  πᵢ = cap for a pinned item

    A rule that is off has an empty array.
    """

    floor: float
    cap: float
    category: Ints32  # (n,) codes below `categories`, or -1 where no category's cap can bind
    categories: int
    category_cap: float
    new: Floats  # (n,) 1 for an item new to the user, else 0
    min_new: float
    relevance: Floats  # (n,)
    min_relevance: float
    pinned: Ints32  # (n,) the slot that the item must take, or 0


class BatchLimits(NamedTuple):
    """
    The rules for slates of k, over the candidate rows of many users. The defaults switch every rule off.

    `floor` is the least propensity (k π) of every candidate. The rules come first: where they, or the number of
    candidates, leave no room for it, that user's floor is lowered until it fits, to 0 if need be.
    """

    k: int
    floor: float = 0.0
    category: Ints32 = np.empty(0, np.int32)  # (total,) catalogue codes; -1 is no category, and is never capped
    max_per_category: int = 0
    new: Flags = np.empty(0, np.bool_)  # (total,)
    min_new: int = 0
    relevance: Floats = np.empty(0)  # (total,)
    relevance_floor: float = 0.0  # a share of the relevance of the most relevant slate that the other rules allow
    # (total,) the slot that the item must take, or 0. A user's pins must fit in k slots, and under the category cap.
    pinned: Ints32 = np.empty(0, np.int32)


@inner
def plain_limits(cap: float) -> Limits:
    """Only 0 ≤ πᵢ ≤ cap and Σ πᵢ = 1. The caller checks that n × cap ≥ 1."""
    no_codes, off = np.empty(0, np.int32), np.empty(0)
    return Limits(
        floor=0.0,
        cap=float(cap),
        category=no_codes,
        categories=0,
        category_cap=1.0,
        new=off,
        min_new=0.0,
        relevance=off,
        min_relevance=0.0,
        pinned=no_codes,
    )


@inner
def pick(values: np.ndarray, rows: Ints | Rows) -> np.ndarray:
    """values[rows], or nothing from an empty array."""
    picked = np.empty(min(rows.size, values.size), values.dtype)
    for place in range(picked.size):
        picked[place] = values[rows[place]]
    return picked


@inner
def limits_on(limits: Limits, rows: Ints | Rows) -> Limits:
    """The limits of these candidates, where the others get nothing."""
    return Limits(
        floor=limits.floor,
        cap=limits.cap,
        category=pick(limits.category, rows),
        categories=limits.categories,
        category_cap=limits.category_cap,
        new=pick(limits.new, rows),
        min_new=limits.min_new,
        relevance=pick(limits.relevance, rows),
        min_relevance=limits.min_relevance,
        pinned=pick(limits.pinned, rows),
    )
