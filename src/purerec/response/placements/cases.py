"""Cases to learn from: a context cut out of the log, and the items that followed it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from purerec.response.histories import ItemLists, rows_of
from purerec.response.placements.sequences import Activity, Sequences
from purerec.runtime.arrays import Flags, Ints

_MAX_CONTEXT, _MAX_TARGETS = 60, 500
_EMPTY_SHARE = 0.1  # of visits and orders, those that also teach what comes first
# Each order is cut at each of these sizes that it exceeds, so a cart's size says no more of its order than in use.
_CART_SIZES = np.array([0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 10, 15, 25, 40])


class Cases(NamedTuple):
    sequence: Ints  # the one that holds each case's targets
    contexts: ItemLists
    targets: ItemLists

    def take(self, chosen: Ints) -> "Cases":
        return Cases(self.sequence[chosen], self.contexts.of_users(chosen), self.targets.of_users(chosen))

    def hits(self, lists: ItemLists) -> Flags:
        """Whether each of a case's listed items is among its targets."""
        return lists.among(self.targets)


# (the log, its sequences, those that may hold the targets, the most cases, a generator) -> cases
CaseMaker = Callable[[Activity, Sequences, Ints, int, np.random.Generator], Cases]


def next_cases(activity: Activity, visits: Sequences, chosen: Ints, max_cases: int, rng: np.random.Generator) -> Cases:
    """The start of a visit, and the one step that followed it."""
    sequence, at = _entries(visits, chosen)
    kept = _sample((at > visits.offsets[sequence]) | (rng.random(len(at)) < _EMPTY_SHARE), max_cases, rng)
    sequence, at, items = sequence[kept], at[kept], activity.item[visits.rows]
    start = np.maximum(visits.offsets[sequence], at - _MAX_CONTEXT)
    return Cases(sequence, _cut(items, start, at), _cut(items, at, at + 1))


def cart_cases(activity: Activity, orders: Sequences, chosen: Ints, max_cases: int, rng: np.random.Generator) -> Cases:
    """Some of an order's items, drawn at random, and the others."""
    sequence, size = np.repeat(chosen, len(_CART_SIZES)), np.tile(_CART_SIZES, len(chosen))
    lengths = np.minimum(orders.sizes, _MAX_TARGETS)[sequence]
    # A small order has few ways to be cut, and the same case again would teach nothing.
    share = np.where(size == 0, _EMPTY_SHARE, np.where(size == 1, 2 / 3, 1))
    kept = _sample((size < lengths) & (rng.random(len(size)) < share), max_cases, rng)
    sequence, size, start = sequence[kept], size[kept], orders.offsets[sequence[kept]]
    whole = _cut(activity.item[orders.rows], start, start + lengths[kept])
    shuffled = whole.items[np.argsort(whole.user + rng.random(len(whole.items)))]
    starts, stops = whole.offsets[:-1], whole.offsets[1:]
    return Cases(sequence, _cut(shuffled, starts, starts + size), _cut(shuffled, starts + size, stops))


def later_cases(
    activity: Activity, sequences: Sequences, chosen: Ints, max_cases: int, rng: np.random.Generator
) -> Cases:
    """One item, and what came later in its sequence, or all of it if it has no order."""
    sequence, at = _entries(sequences, chosen)
    start, stop = sequences.offsets[sequence], sequences.offsets[sequence + 1]
    kept = _sample(at + 1 < stop if sequences.ordered else start + 1 < stop, max_cases, rng)
    at, items = at[kept], activity.item[sequences.rows]
    start = at + 1 if sequences.ordered else start[kept]
    targets = _cut(items, start, np.minimum(stop[kept], start + _MAX_TARGETS))
    return Cases(sequence[kept], _cut(items, at, at + 1), targets)


def return_cases(
    activity: Activity, occasions: Sequences, chosen: Ints, max_cases: int, rng: np.random.Generator
) -> Cases:
    """One item of a user's visit, and all of their next visit."""
    rows = occasions.first_rows
    by_time = np.argsort(rows)
    before = np.empty_like(by_time)
    before[by_time] = np.roll(by_time, 1)
    user = activity.user[rows]
    chosen = chosen[(user[before[chosen]] == user[chosen]) & (rows[before[chosen]] < rows[chosen])]
    _, at = _entries(occasions, before[chosen])
    kept = _sample(np.ones(len(at), np.bool_), max_cases, rng)
    sequence, at = np.repeat(chosen, occasions.sizes[before[chosen]])[kept], at[kept]
    start, items = occasions.offsets[sequence], activity.item[occasions.rows]
    targets = _cut(items, start, np.minimum(occasions.offsets[sequence + 1], start + _MAX_TARGETS))
    return Cases(sequence, _cut(items, at, at + 1), targets)


def _sample(allowed: Flags, max_cases: int, rng: np.random.Generator) -> Ints:
    return rng.permutation(np.flatnonzero(allowed))[:max_cases]


def _entries(sequences: Sequences, chosen: Ints) -> tuple[Ints, Ints]:
    """For each entry of the chosen sequences, its sequence and its place in `rows`."""
    offsets, places = rows_of(sequences.offsets, chosen)
    return np.repeat(chosen, np.diff(offsets)), places


def _cut(items: np.ndarray, starts: Ints, stops: Ints) -> ItemLists:
    offsets, places = rows_of(np.column_stack((starts, stops)).ravel(), 2 * np.arange(len(starts)))
    return ItemLists(offsets, items[places])
