"""Hand-picked pairings: pins that hold only beside some item."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from purerec.recommender.catalogue import Catalogue
from purerec.recommender.rules import GroupCap, Pin
from purerec.response import ItemLists
from purerec.runtime.arrays import Flags, Ints32


@dataclass(frozen=True)
class Pairings:
    beside: dict[int, list[tuple[int, int]]]  # by an item of the context: each paired item and its slot, or 0

    @classmethod
    def of(cls, pins: Sequence[Pin], catalogue: Catalogue, eligible: Flags) -> "Pairings | None":
        paired, beside = (
            [(pin, pin.beside) for pin in pins if pin.beside is not None],
            dict[int, list[tuple[int, int]]](),
        )
        for pin, anchor_id in paired:
            item, anchor = catalogue.item_rows([pin.item, anchor_id]).tolist()
            if min(item, anchor) < 0:
                unknown = pin.item if item < 0 else anchor_id
                warnings.warn(f"{pin.label} does nothing: no item has the id {unknown!r}.", stacklevel=2)
            elif eligible[item]:
                beside.setdefault(anchor, []).append((item, pin.slot or 0))
        return cls(beside) if beside else None

    def items(self, context: ItemLists) -> ItemLists:
        """The items that are paired with any of each user's context."""
        lists = [[item for item, _ in self._wanted(context, *span)] for span in pairwise(context.offsets.tolist())]
        return ItemLists(np.cumsum([0, *map(len, lists)]), np.array([x for own in lists for x in own], np.int32))

    def slots(self, candidates: ItemLists, context: ItemLists, pinned: Ints32, k: int, caps: list[GroupCap]) -> Ints32:
        """(candidates,) `pinned`, with each user's pairings. They go before other pins, as far as the caps allow.

        A pin whose slot is taken, or that names none, gets the first free one.
        """
        pinned = pinned.copy()
        for user, span in enumerate(pairwise(context.offsets.tolist())):
            if not (wanted := self._wanted(context, *span)):
                continue
            start, stop = candidates.offsets[user : user + 2]
            items, own = candidates.items[start:stop], pinned[start:stop]
            column_of = {item: column for column, item in enumerate(items.tolist())}
            wanted += [(int(items[column]), int(own[column])) for column in own.nonzero()[0]]
            kept, counts = dict[int, int](), Counter[tuple[int, int]]()
            for item, slot in wanted:
                groups = [(number, cap.group[item]) for number, cap in enumerate(caps) if cap.group[item] >= 0]
                has_room = len(kept) < k and all(counts[group] < caps[group[0]].most for group in groups)
                if item in column_of and item not in kept and has_room:
                    kept[item] = 0 if slot in kept.values() else slot
                    counts.update(groups)
            free = (slot for slot in range(1, k + 1) if slot not in kept.values())
            own[:] = 0
            for item, slot in kept.items():
                own[column_of[item]] = slot or next(free)
        return pinned

    def _wanted(self, context: ItemLists, start: int, stop: int) -> list[tuple[int, int]]:
        """The pairings of the context's latest item come first."""
        items = context.items[start:stop].tolist()
        return [pair for anchor in reversed(items) for pair in self.beside.get(anchor, ()) if pair[0] not in items]
