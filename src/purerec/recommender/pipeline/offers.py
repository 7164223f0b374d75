"""Candidates that another ranker scored, checked."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from purerec.data import as_ids
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.request import Id, OnUnknown
from purerec.response import ItemLists
from purerec.runtime.arrays import Flags, Floats, Ints
from purerec.runtime.errors import InputError

MAX_OFFERS = 10_000


@dataclass(frozen=True)
class Offers:
    items: Ints  # ascending
    probabilities: Floats

    @property
    def lists(self) -> ItemLists:
        return ItemLists(np.array([0, len(self.items)]), self.items.astype(np.int32))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.items.tobytes() + self.probabilities.tobytes()).hexdigest()

    def among(self, eligible: Flags) -> "Offers":
        kept = eligible[self.items]
        return Offers(self.items[kept], self.probabilities[kept])

    def probabilities_of(self, lists: ItemLists) -> Floats:
        return self.probabilities[np.searchsorted(self.items, lists.items)]


def read_offers(
    catalogue: Catalogue, items: Iterable[Id], probabilities: Iterable[float], on_unknown: OnUnknown
) -> Offers:
    ids = as_ids(items, catalogue.items["item_id"])
    if len(ids) > MAX_OFFERS:
        raise InputError(f"rerank takes at most {MAX_OFFERS:,} items, not {len(ids):,}. Pass the ranker's best.")
    try:
        chances = np.fromiter(probabilities, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"probabilities must be a list of numbers: {error}") from error
    if len(chances) != len(ids):
        raise InputError(f"There are {len(ids)} items and {len(chances)} probabilities. Give one for each item.")
    rows = catalogue.item_rows(ids)
    faults = {
        "have a probability outside 0 to 1. Calibrate the ranker's scores first": ~((chances >= 0) & (chances <= 1)),
        "are listed more than once": ids.is_duplicated().to_numpy(),
    }
    for fault, flags in faults.items():
        if flags.any():
            named = ids.filter(flags).unique(maintain_order=True)
            raise InputError(f"{len(named)} of the items ({', '.join(map(repr, named[:5]))}) {fault}.")
    if (rows < 0).any():
        on_unknown("rerank", ids.filter(rows < 0))
    order = np.argsort(rows)[np.count_nonzero(rows < 0) :]
    return Offers(rows[order], chances[order])
