"""Summing what a context and a history say of each item: through the pair table, and by content."""

from typing import NamedTuple

import numpy as np

from purerec.data import Kind
from purerec.response.histories import ItemLists
from purerec.response.placements.content import Content
from purerec.response.placements.features import CONTEXT_FEATURES
from purerec.response.placements.scratch import (
    ALIKE,
    BARRED,
    BORROWED,
    CLOSEST,
    CONTEXT_ITEMS,
    COUNT,
    COVERAGE,
    FIRST,
    HAD,
    HAD_LATELY,
    HAD_SHARE,
    HISTORY_EVENTS,
    HISTORY_NEAR,
    HOP_ITEMS,
    LEAD,
    LENDERS,
    PREVIOUS,
    PRICE_NEIGHBOURS,
    RECENCY,
    SUPPORT,
    TWO_HOPS,
    TWO_HOPS_RECENT,
    WEIGHT,
    Scratch,
    row_for,
)
from purerec.response.placements.table import COSINE, ITEM_COMPANY, ITEM_EVENTS, NEAR, RECENT, STEPS, PairTable
from purerec.response.search import RepeatFilter
from purerec.response.selection import select_best
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import formula, leaf
from purerec.runtime.jit.simd import loader, prefetch, store

DECAY = 0.7  # the weight of each step of a visit against the step after it
BORROWING_EVENTS = 10.0  # With this many events of its own, an item borrows half of what one with none does.
_MAX_BORROWER_EVENTS = 100
# The places of CONTEXT_FEATURES.
_LENGTH, _VARIETY, _EVENTS, _LEAD_EVENTS, _USUAL_SIZE = range(5)
_FOCUS, _COHESION, _FAMILIAR, _USER_EVENTS, _USER_VARIETY = range(5, len(CONTEXT_FEATURES))
_load = loader(LEAD)
_UNIT = np.float32(1 / STEPS**2)
_PURCHASE, _FILTER_PURCHASED, _FILTER_SEEN = int(Kind.PURCHASE), int(RepeatFilter.PURCHASED), int(RepeatFilter.SEEN)


class Queries(NamedTuple):
    """User u's history is rows `starts[u]:stops[u]` of `item`, `time` and `kind`."""

    starts: Ints
    stops: Ints
    item: Ints32
    time: Floats32
    kind: np.ndarray
    contexts: ItemLists
    included: ItemLists
    excluded: ItemLists
    repeat_filter: int


@formula
def strength_of(table: PairTable, entry: int, measure: int) -> np.float32:
    root = np.float32(table.strengths[np.uint64(entry * LEAD + measure)])
    return root * root * _UNIT


@formula
def closest_entries(table: PairTable, item: int) -> range:
    return range(table.offsets[item], min(table.offsets[item + 1], table.offsets[item] + CLOSEST))


@formula
def prefetch_closest(table: PairTable, item: int) -> None:
    """A large table is not in the processor's caches. Rows that are asked for early arrive together."""
    first = table.offsets[item]
    for step in range(0, CLOSEST + 1, 16):
        prefetch(table.item, first + step)
    for step in range(0, CLOSEST * LEAD + 1, 32):
        prefetch(table.strengths, first * LEAD + step)


@leaf
def read_context(table: PairTable, category: Ints32, context: Ints32, scratch: Scratch, whole: Floats32) -> int:
    """Give the context's items the first rows, the latest first, and return their number. Their weights sum to 1."""
    sums, weight, total = scratch.sums, 1.0, 0.0
    for age in range(len(context)):
        row = row_for(scratch, context[len(context) - 1 - age])
        if sums[row, COUNT] == 0:
            sums[row, RECENCY] = 1 / (1 + age) if table.ordered else 1.0
        if row <= CONTEXT_ITEMS and (table.ordered or sums[row, COUNT] == 0):
            sums[row, WEIGHT] += weight
            total += weight
        sums[row, COUNT] += 1
        weight = DECAY * weight + 0.02 if table.ordered else 1.0
    distinct = scratch.rows[0]
    for row in range(1, distinct + 1):
        item = scratch.item[row]
        sums[row, WEIGHT] /= total
        scratch.category_sums[category[item] + 1, 0] += sums[row, WEIGHT]
        scratch.category_sums[category[item] + 1, 1] += sums[row, COUNT]
        whole[_EVENTS] += sums[row, WEIGHT] * np.expm1(table.item_features[item, ITEM_EVENTS])
        whole[_USUAL_SIZE] += sums[row, WEIGHT] * np.exp(table.item_features[item, ITEM_COMPANY])
    if distinct:
        sums[scratch.row_of[context[0]], FIRST] = table.ordered
        whole[_LENGTH] = len(context) if table.ordered else distinct
        whole[_VARIETY] = distinct / whole[_LENGTH]
        whole[_LEAD_EVENTS] = (
            np.expm1(table.item_features[scratch.item[1], ITEM_EVENTS]) if table.ordered else whole[_EVENTS]
        )
    return distinct


@leaf
def read_history(
    category: Ints32, queries: Queries, user: int, distinct: int, scratch: Scratch, whole: Floats32
) -> int:
    """Give the history's items the next rows, and return the last. Time runs back from the user's last event.

    A live history may already hold the context, which no history in training did. So its items are passed over.
    """
    sums, events, now, total = scratch.sums, 0, np.float32(0), 0.0
    faded, faded_at = np.float32(0), np.nan
    for item in queries.item[queries.starts[user] : queries.stops[user]]:
        prefetch(category, item)
        prefetch(scratch.row_of, item)
    for event in range(queries.stops[user] - 1, queries.starts[user] - 1, -1):
        item = queries.item[event]
        row = row_for(scratch, item)
        if queries.repeat_filter == _FILTER_SEEN or (
            queries.repeat_filter == _FILTER_PURCHASED and queries.kind[event] == _PURCHASE
        ):
            scratch.state[row] = BARRED
        if row <= distinct:
            continue
        if events == 0:
            now = queries.time[event]
        events += 1
        sums[row, HAD] += 1
        if queries.time[event] != faded_at:  # An order's lines share their time.
            faded, faded_at = np.exp2(queries.time[event] - now), queries.time[event]
        sums[row, HAD_LATELY] += faded
        sums[row, HAD_SHARE] += 1 / (10 + events)
        total += 1 / (10 + events)
        scratch.category_sums[category[item] + 1, 1] += 1
    own = scratch.rows[0]
    for row in range(distinct + 1, own + 1):
        sums[row, HAD_SHARE] /= total
    whole[_USER_EVENTS], whole[_USER_VARIETY] = events, (1 + own - distinct) / (1 + events)
    return own


@leaf
def spread_context(table: PairTable, distinct: int, scratch: Scratch, whole: Floats32) -> None:
    """One hop from the context's items, and a second from the nearest others."""
    sums = scratch.sums
    for source in range(1, min(distinct, CONTEXT_ITEMS) + 1):
        weight, item = sums[source, WEIGHT], scratch.item[source]
        events = np.expm1(table.item_features[item, ITEM_EVENTS])
        leads = source == 1 or not table.ordered
        first, entries = table.offsets[item], table.offsets[item + 1] - table.offsets[item]
        stored = table.strengths[first * LEAD :]
        for place in range(entries * LEAD):
            scratch.strengths[place] = np.float32(stored[place]) * np.float32(stored[place]) * _UNIT
        for entry in range(entries):
            row = row_for(scratch, table.item[np.uint64(first + entry)])
            strengths = _load(scratch.strengths, entry * LEAD, (entry + 1) * LEAD)
            store(sums, (row, 0), LEAD, _load(sums, (row, 0), LEAD) + weight * strengths)
            if leads:
                store(sums, (row, LEAD), 2 * LEAD, max(_load(sums, (row, LEAD), 2 * LEAD), strengths))
            elif source == 2:
                sums[row, PREVIOUS] = scratch.strengths[entry * LEAD + NEAR]
            sums[row, COVERAGE] += weight
            sums[row, SUPPORT] += scratch.strengths[entry * LEAD + NEAR] * events
    for row in range(1, scratch.rows[0] + 1):
        scratch.scores[row] = sums[row, NEAR]
        if row > distinct:
            whole[_FOCUS] = max(whole[_FOCUS], sums[row, NEAR])
        else:
            whole[_COHESION] += sums[row, NEAR]
            whole[_FAMILIAR] += sums[row, HISTORY_NEAR]
    others = scratch.score_bits[distinct + 1 : scratch.rows[0] + 1]
    hops = scratch.places[: select_best(others, HOP_ITEMS, scratch.places)]
    for place in hops:
        prefetch_closest(table, scratch.item[distinct + 1 + place])
    for place in hops:
        source = distinct + 1 + place
        for entry in closest_entries(table, scratch.item[source]):
            row = row_for(scratch, table.item[entry])
            sums[row, TWO_HOPS] += sums[source, NEAR] * strength_of(table, entry, NEAR)
            sums[row, TWO_HOPS_RECENT] += sums[source, COSINE] * strength_of(table, entry, RECENT)


@leaf
def spread_history(table: PairTable, history: Ints32, distinct: int, scratch: Scratch) -> None:
    taken = 0
    for item in history[-HISTORY_EVENTS:]:
        prefetch_closest(table, item)
    for event in range(len(history) - 1, -1, -1):
        if scratch.row_of[history[event]] > distinct:
            for entry in closest_entries(table, history[event]):
                row = row_for(scratch, table.item[entry])
                scratch.sums[row, HISTORY_NEAR] += strength_of(table, entry, NEAR) / (4 + taken)
            taken += 1
            if taken == HISTORY_EVENTS:
                break


@leaf
def spread_content(content: Content, category: Ints32, distinct: int, scratch: Scratch) -> None:
    """Note the context's terms, and meet the items that are like its last by name, or by category and price."""
    terms, named = content.terms, content.named
    for row in range(1, min(distinct, CONTEXT_ITEMS) + 1):
        for entry in range(terms.offsets[scratch.item[row]], terms.offsets[scratch.item[row] + 1]):
            scratch.term_weights[terms.column[entry]] += scratch.sums[row, WEIGHT] * terms.weight[entry]
    if distinct == 0:
        return
    last = scratch.item[1]
    for entry in range(terms.offsets[last], terms.offsets[last + 1]):
        term = terms.column[entry]
        for link in range(named.offsets[term], named.offsets[term + 1]):
            scratch.sums[row_for(scratch, named.column[link]), ALIKE] += terms.weight[entry] * named.weight[link]
    if category[last] >= 0:
        best, rank = content.best_sellers, content.price_rank[last]
        for link in range(best.offsets[category[last] + 1], best.offsets[category[last] + 2]):
            scratch.sums[row_for(scratch, best.column[link]), ALIKE] += 0.2
        for place in range(max(rank - PRICE_NEIGHBOURS, 0), min(rank + PRICE_NEIGHBOURS + 1, len(category))):
            if category[content.by_price[place]] == category[last]:
                scratch.sums[row_for(scratch, content.by_price[place]), ALIKE] += 0.2 - 0.002 * abs(place - rank)


@leaf
def spread_borrowed(table: PairTable, scratch: Scratch) -> None:
    """The context's one item borrows the entries of the items most like it, less so the more events it has."""
    sums, events = scratch.sums, np.expm1(table.item_features[scratch.item[1], ITEM_EVENTS])
    if events > _MAX_BORROWER_EVENTS:
        return
    for row in range(scratch.rows[0] + 1):
        scratch.scores[row] = 0
        if row > 1 and sums[row, ALIKE] > 0:  # An item with few events has little to lend.
            own = np.expm1(table.item_features[scratch.item[row], ITEM_EVENTS])
            scratch.scores[row] = sums[row, ALIKE] ** 2 * own / (own + BORROWING_EVENTS)
    lenders, total = (
        scratch.places[: select_best(scratch.score_bits[: scratch.rows[0] + 1], LENDERS, scratch.places)],
        0.01,
    )
    for row in lenders:
        total += scratch.scores[row]
        prefetch_closest(table, scratch.item[row])
    for row in lenders:
        weight = scratch.scores[row] / total * BORROWING_EVENTS / (BORROWING_EVENTS + events)
        for entry in closest_entries(table, scratch.item[row]):
            sums[row_for(scratch, table.item[entry]), BORROWED] += weight * strength_of(table, entry, NEAR)
