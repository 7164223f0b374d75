"""Keeping only enough of the best candidates to fill a slate under its rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from purerec.response.placements.candidates import Sources
from purerec.response.scores import Scores
from purerec.response.sorting import sort_order
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32
from purerec.runtime.jit import kernel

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
    columns, kept = np.flatnonzero(among), np.zeros(len(seen), np.bool_)
    order = columns[sort_order(lists.user[columns], -score[columns], lists.items[columns])]
    offsets = np.searchsorted(columns, lists.offsets)
    for weights, quota in zip(sources.weights, sources.quota, strict=True):
        if quota >= shape.k:  # A smaller pool only adds variety, and no rule depends on it.
            members = weights[lists.items] > 0
            for pool in (members, members & ~seen):
                _keep_first(offsets, order, pool, score, limits, kept)
    return kept


class _Limits(NamedTuple):
    k: int
    groups: Ints32  # (caps, candidates)
    most: Ints  # (caps,)
    good: Flags


@kernel
def _keep_first(offsets: Ints, order: Ints, pool: Flags, score: Floats32, limits: _Limits, kept: Flags) -> None:
    """Keep each user's first k of `pool` that fit under every cap, and up to k more that are good enough."""
    columns = np.empty(2 * limits.k, np.int64)
    for user in range(len(offsets) - 1):
        taken, least = 0, -np.inf
        for column in order[offsets[user] : offsets[user + 1]]:
            if taken == len(columns) or (score[column] < least and not limits.good[column]):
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
                    least = score[column] - _NEARLY
