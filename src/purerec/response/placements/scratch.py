"""The working memory of a search for candidates: a row of sums for each item that it meets."""

import threading
from operator import gt
from typing import NamedTuple

import numpy as np

from purerec.response.placements.content import BEST_SELLERS, Content
from purerec.response.placements.features import PAIR_FEATURES
from purerec.response.placements.table import MEASURES, WIDEST
from purerec.response.snapshot import MAX_ITEMS_PER_TERM, MAX_TERMS
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.jit import formula, leaf
from purerec.runtime.jit.simd import filler, store

# How much of a context and a history lends its neighbours, and how many of theirs count.
CONTEXT_ITEMS, HISTORY_EVENTS, HOP_ITEMS, CLOSEST = 20, 16, 24, 32
PRICE_NEIGHBOURS, LENDERS = 48, 8
# The most items that one search meets through the table, by name, and by category and price.
_MAX_MET = CONTEXT_ITEMS * WIDEST + (HISTORY_EVENTS + HOP_ITEMS + LENDERS) * CLOSEST
_MAX_MET += MAX_TERMS * MAX_ITEMS_PER_TERM + 2 * PRICE_NEIGHBOURS + BEST_SELLERS + 1


def _columns(first: str, count: int) -> range:
    return range(PAIR_FEATURES.index(first), PAIR_FEATURES.index(first) + count)


# A row of `Scratch.sums` holds an item's PAIR_FEATURES, and then a rough likeness that finds candidates by content.
LEAD = len(MEASURES)
PREVIOUS, COVERAGE, SUPPORT, TWO_HOPS, TWO_HOPS_RECENT = _columns("previous_near", 5)
COMPANY, LEAD_COMPANY, HOPS_BACK, THREE_HOPS, BORROWED = _columns("company", 5)
COUNT, WEIGHT, RECENCY, FIRST = _columns("context_count", 4)
NAME, CATEGORY, PRICE_RATIO, PRICE_GAP = _columns("name_match", 4)
HAD, HAD_LATELY, HAD_SHARE, HISTORY_NEAR, CATEGORY_EVENTS, ALIKE = _columns("had", 6)
COLUMNS = 8 * (ALIKE // 8 + 1)
_fill_row = filler(COLUMNS)
_OPEN, CHOSEN, BARRED = range(3)
_per_thread = threading.local()


class Scratch(NamedTuple):
    """A row for each item that one user's search meets. Row 0 is no item, and all zeros.

    So is the last row, which is barred. Excluded items share it, since a filter can exclude most of a catalogue.
    """

    row_of: Ints32  # (items,) zero between users, as are the next two
    term_weights: Floats32
    category_sums: Floats32  # (categories + 1, 2): the context's weight, and the user's events
    rows: Ints32  # (1,) the last in use
    item: Ints32
    state: np.ndarray
    sums: Floats32
    scores: Floats32
    score_bits: Ints32  # the same memory
    places: Ints32
    strengths: Floats32  # one item's entries of the table


def make_scratch(items: int, terms: int, listed: int) -> Scratch:
    """Each thread keeps its own, because zeroing a large catalogue's worth would cost more than a request."""
    needed = items, terms, min(listed + _MAX_MET, items) + 2
    kept = getattr(_per_thread, "sizes", (0, 0, 0))
    if any(map(gt, needed, kept)):
        items, terms, rows = sizes = tuple(map(max, needed, kept))
        scores, sums = np.empty(rows, np.float32), np.empty((rows, COLUMNS), np.float32)
        state = np.zeros(rows, np.uint8)
        sums[0], sums[-1], state[-1] = 0, 0, BARRED
        _per_thread.scratch = Scratch(
            row_of=np.zeros(items, np.int32),
            term_weights=np.zeros(terms, np.float32),
            category_sums=np.zeros((items + 1, 2), np.float32),
            rows=np.zeros(1, np.int32),
            item=np.zeros(rows, np.int32),
            state=state,
            sums=sums,
            scores=scores,
            score_bits=scores.view(np.int32),
            places=np.zeros(rows, np.int32),
            strengths=np.empty(WIDEST * LEAD, np.float32),
        )
        _per_thread.sizes = sizes
    return _per_thread.scratch


@formula
def row_for(scratch: Scratch, item: int) -> int:
    row = np.uint32(scratch.row_of[np.uint32(item)])
    if row == 0:
        row = scratch.rows[0] = scratch.row_of[np.uint32(item)] = np.uint32(scratch.rows[0] + 1)
        scratch.item[row], scratch.state[row] = item, _OPEN
        store(scratch.sums, (row, 0), COLUMNS, _fill_row(np.float32(0)))
    return row  # type: ignore[return-value]


@leaf
def clear_scratch(
    content: Content, category: Ints32, excluded: Ints32, distinct: int, own: int, scratch: Scratch
) -> None:
    for item in excluded:
        scratch.row_of[item] = 0
    for row in range(1, scratch.rows[0] + 1):
        item = scratch.item[row]
        scratch.row_of[item] = 0
        if row <= own:
            scratch.category_sums[category[item] + 1, 0] = scratch.category_sums[category[item] + 1, 1] = 0
        if row <= distinct:
            for entry in range(content.terms.offsets[item], content.terms.offsets[item + 1]):
                scratch.term_weights[content.terms.column[entry]] = 0
    scratch.rows[0] = 0
