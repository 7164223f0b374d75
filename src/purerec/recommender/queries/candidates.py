"""Candidates that a caller gives, with or without another ranker's probabilities."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from purerec.recommender.item_lists import ListedItems, sliced
from purerec.response import ItemLists
from purerec.runtime.arrays import Flags, Floats, Ints, Ints32
from purerec.runtime.errors import InputError

MAX_CANDIDATES = 10_000  # for one user


class GivenCandidates(NamedTuple):
    """User u's are rows `offsets[u]:offsets[u + 1]`, by item and then likeliest first. One list is for every user."""

    offsets: Ints
    items: Ints32
    probabilities: Floats  # NaN where the model is to give its own
    variants: Ints32  # rows of the catalogue's table, or -1 for a whole product

    @classmethod
    def of(cls, listed: ListedItems, users: int) -> "GivenCandidates":
        """Unknown items are left out, and an item that is listed twice counts once."""
        known = np.flatnonzero(listed.item >= 0)
        rows = known[np.unique(_pairs(listed)[known], return_index=True)[1]]
        probabilities = np.full(len(rows), np.nan) if listed.probability is None else listed.probability[rows]
        order = np.lexsort((-probabilities, listed.item[rows], listed.user[rows]))
        rows = rows[order]
        items, variants = (column[rows].astype(np.int32) for column in (listed.item, listed.variant))
        return cls(listed.user[rows].searchsorted(np.arange(users + 1)), items, probabilities[order], variants)

    @property
    def lists(self) -> ItemLists:
        return ItemLists(self.offsets, self.items)

    def of_users(self, start: int, count: int) -> "GivenCandidates":
        if len(self.offsets) != 2:
            return GivenCandidates(*sliced(self, start, start + count))
        probabilities, variants = np.tile(self.probabilities, count), np.tile(self.variants, count)
        return GivenCandidates(*ItemLists.for_all(self.items, count), probabilities, variants)

    def where(self, kept: Flags) -> "GivenCandidates":
        (rows,) = kept.nonzero()
        offsets = rows.searchsorted(self.offsets)
        return GivenCandidates(offsets, self.items[rows], self.probabilities[rows], self.variants[rows])

    def probabilities_of(self, found: ItemLists) -> Floats:
        pairs = self.lists.user << 32 | self.items
        return self.probabilities[pairs.searchsorted(found.user << 32 | found.items)]


def with_probabilities(listed: ListedItems, probabilities: Iterable[float]) -> ListedItems:
    try:
        chances = np.fromiter(probabilities, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"probabilities must be a list of numbers: {error}") from error
    if len(chances) != (count := len(listed.item)):
        raise InputError(f"There are {count} items and {len(chances)} probabilities. Give one for each item.")
    return listed._replace(probability=chances)


def check_candidates(listed: ListedItems) -> None:
    if (longest := np.bincount(listed.user).max(initial=0)) > MAX_CANDIDATES:
        raise InputError(f"Give at most {MAX_CANDIDATES:,} items for a user, not {longest:,}. Pass the best ones.")
    if (chances := listed.probability) is None:
        return
    pairs = np.unique_all(_pairs(listed))
    faults = {
        "have a probability outside 0 to 1. Calibrate the ranker's scores first": ~((chances >= 0) & (chances <= 1)),
        "are listed more than once": (pairs.counts[pairs.inverse_indices] > 1) & (listed.item >= 0),
    }
    for fault, flags in faults.items():
        if flags.any():
            named = list(dict.fromkeys(listed.take(flags.nonzero()[0]).item_id))
            raise InputError(f"{len(named)} of the items ({', '.join(map(repr, named[:5]))}) {fault}.")


def _pairs(listed: ListedItems) -> Ints:
    """A number for each user and each variant or whole product."""
    return listed.user.astype(np.int64) << 32 | np.where(listed.variant < 0, ~listed.item, listed.variant) & 0xFFFFFFFF
