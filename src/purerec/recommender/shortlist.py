"""Cutting each user's scored candidates down to those that the solver sees."""

from dataclasses import dataclass

import numpy as np

from purerec.response.audience import ItemLists
from purerec.response.features import CATEGORY_EVENTS, SEEN
from purerec.response.search import Candidates
from purerec.response.selection import offer
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32
from purerec.runtime.compiled import kernel


@dataclass(frozen=True)
class Shortlist:
    """One entry a candidate. A user's are in order of item id, which is how the solver breaks ties."""

    lists: ItemLists
    stages: list[Floats]  # each stage's probability
    value: Floats
    seen: Flags  # in the user's history
    category_events: Floats32  # the user's events in the item's category
    columns: Ints  # where each entry stands in the candidates' features

    @property
    def response(self) -> Floats:
        return np.prod(self.stages, axis=0)


def shortlist_size(k: int) -> int:
    return max(100, 2 * k)


def shortlist(candidates: Candidates, stages: list[Floats], values: Floats, size: int) -> Shortlist:
    """Each user's `size` candidates of highest prior utility."""
    items = candidates.lists.items
    utility = (np.prod(stages, axis=0) * values[items]).astype(np.float32)
    offsets, columns = _best_columns(candidates.lists.offsets, items, utility, size)
    return Shortlist(
        lists=ItemLists(offsets, items[columns]),
        stages=[stage[columns] for stage in stages],
        value=values[items[columns]],
        seen=candidates.features[SEEN][columns] > 0,
        category_events=np.rint(np.expm1(candidates.features[CATEGORY_EVENTS][columns])),
        columns=columns,
    )


@kernel
def _best_columns(offsets: Ints, items: Ints32, utility: Floats32, size: int) -> tuple[Ints, Ints]:
    users = len(offsets) - 1
    kept_offsets, columns = np.zeros(users + 1, np.int64), np.empty(min(users * size, len(items)), np.int64)
    scores, best, best_items = np.empty(size, np.float32), np.empty(size, np.int32), np.empty(size, np.int32)
    for user in range(users):
        kept = 0
        for column in range(offsets[user], offsets[user + 1]):
            if kept < size or utility[column] > scores[0]:
                kept = offer(scores, best, kept, utility[column], np.int32(column))
        for place in range(kept):
            best_items[place] = items[best[place]]
        for place in range(kept):
            rank = 0
            for other in range(kept):
                rank += best_items[other] < best_items[place]
            columns[kept_offsets[user] + rank] = best[place]
        kept_offsets[user + 1] = kept_offsets[user] + kept
    return kept_offsets, columns[: kept_offsets[users]]
