"""From a batch of contexts to their candidates and those candidates' features, in one kernel call."""

import threading
from typing import NamedTuple

import numpy as np

from purerec.data import Kind
from purerec.response.histories import ItemLists
from purerec.response.placements.content import BEST_SELLERS, Content
from purerec.response.placements.features import CONTEXT_FEATURES, PAIR_FEATURES, finish_features
from purerec.response.placements.table import (
    COSINE,
    ITEM_COMPANY,
    ITEM_EVENTS,
    MEASURES,
    NEAR,
    RECENT,
    SAME_USER,
    STEPS,
    WIDEST,
    PairTable,
)
from purerec.response.search import Bar
from purerec.response.selection import select_best
from purerec.response.snapshot import MOST_ITEMS_PER_TERM, MOST_TERMS
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import formula, kernel, leaf
from purerec.runtime.jit.simd import filler, loader, store

# How much of a context and a history lends its neighbours, and how many of theirs count.
CONTEXT_ITEMS, HISTORY_EVENTS, HOP_ITEMS, CLOSEST = 20, 16, 24, 32
DECAY = 0.7  # the weight of each step of a visit against the step after it
_PRICE_NEIGHBOURS = 48
_USUAL_GAP = 1.5  # the ratio of two prices, one of which is unknown


def _columns(first: str, count: int) -> range:
    return range(PAIR_FEATURES.index(first), PAIR_FEATURES.index(first) + count)


# A row of `_Scratch.sums` holds an item's PAIR_FEATURES, and then a rough likeness that finds candidates by content.
_LEAD = len(MEASURES)
_PREVIOUS, _COVERAGE, _SUPPORT, _TWO_HOPS, _TWO_HOPS_RECENT = _columns("previous_near", 5)
_COMPANY, _LEAD_COMPANY, _HOPS_BACK, _THREE_HOPS = _columns("company", 4)
_COUNT, _WEIGHT, _RECENCY, _FIRST = _columns("context_count", 4)
_NAME, _CATEGORY, _PRICE_RATIO, _PRICE_GAP = _columns("name_match", 4)
_HAD, _HAD_LATELY, _HAD_SHARE, _HISTORY_NEAR, _CATEGORY_EVENTS, _ALIKE = _columns("had", 6)
# The places of CONTEXT_FEATURES.
_LENGTH, _VARIETY, _EVENTS, _LEAD_EVENTS, _USUAL_SIZE = range(5)
_FOCUS, _COHESION, _FAMILIAR, _USER_EVENTS, _USER_VARIETY = range(5, len(CONTEXT_FEATURES))
_COLUMNS = 8 * (_ALIKE // 8 + 1)
_load, _load_row, _fill_row = loader(_LEAD), loader(_COLUMNS), filler(_COLUMNS)
_OPEN, _CHOSEN, _BARRED = range(3)
_BEHAVIOUR, _OWN, _CONTENT = range(3)
_UNIT = np.float32(1 / STEPS**2)
_PURCHASE, _BAR_PURCHASED, _BAR_SEEN = int(Kind.PURCHASE), int(Bar.PURCHASED), int(Bar.SEEN)
_per_thread = threading.local()


class Sources(NamedTuple):
    """The part of `PoolTables` that needs no embeddings."""

    weights: Floats32
    quota: Ints
    popular_offsets: Ints
    popular_items: Ints32
    popular_quota: Ints
    category_lists_needed: int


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
    bar: int


class _Scratch(NamedTuple):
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


def find_candidates(
    table: PairTable,
    content: Content,
    category: Ints32,
    sources: Sources,
    queries: Queries,
    bar_context: bool,
    content_share: float,
) -> tuple[ItemLists, Floats32]:
    """Each query's candidates, and their (FEATURES, candidates). Content finds `content_share` of a pool's quota."""
    users, items = len(queries.starts), len(category)
    if not items == len(table.offsets) - 1 == len(content.log_price) == sources.weights.shape[1]:
        raise ValueError("The placement's tables are for another catalogue.")
    listed = queries.stops - queries.starts + np.diff(queries.contexts.offsets + queries.included.offsets)
    lists = sources.category_lists_needed * sources.popular_quota[len(sources.quota) :].max(initial=0)
    most = listed + int((5 + content_share) * sources.quota.sum() + lists)
    room = int(np.minimum(most, items).sum())
    offsets, chosen = np.zeros(users + 1, np.int64), np.empty(room, np.int32)
    pairs = np.empty((room, len(PAIR_FEATURES)), np.float32)
    wholes = np.zeros((users, len(CONTEXT_FEATURES)), np.float32)
    scratch = _scratch(items, len(content.named.offsets), int(most.max(initial=0)))
    options = bar_context or queries.bar == _BAR_SEEN, content_share
    _search(table, content, category, sources, queries, options, scratch, (offsets, chosen, pairs, wholes))
    chosen = chosen[: offsets[-1]]
    return ItemLists(offsets, chosen), finish_features(pairs[: len(chosen)], wholes, offsets, chosen, table)


def _scratch(items: int, terms: int, listed: int) -> _Scratch:
    # Kept, because zeroing a large catalogue's worth for each request would cost more than the request.
    kept = getattr(_per_thread, "zeros", None)
    if kept is None or len(kept[0]) < items or len(kept[1]) < terms:
        kept = np.zeros(items, np.int32), np.zeros(terms, np.float32), np.zeros((items + 1, 2), np.float32)
        _per_thread.zeros = kept
    met = CONTEXT_ITEMS * WIDEST + (HISTORY_EVENTS + HOP_ITEMS) * CLOSEST + MOST_TERMS * MOST_ITEMS_PER_TERM
    rows = min(listed + met + 2 * _PRICE_NEIGHBOURS + BEST_SELLERS + 1, items) + 2
    scores, sums = np.empty(rows, np.float32), np.empty((rows, _COLUMNS), np.float32)
    item, state = np.zeros(rows, np.int32), np.zeros(rows, np.uint8)
    sums[0], sums[-1], state[-1] = 0, 0, _BARRED
    room = scores, scores.view(np.int32), item.copy(), np.empty(WIDEST * _LEAD, np.float32)
    row_of, term_weights, category_sums = kept
    return _Scratch(row_of, term_weights, category_sums, np.zeros(1, np.int32), item, state, sums, *room)


@kernel
def _search(
    table: PairTable,
    content: Content,
    category: Ints32,
    sources: Sources,
    queries: Queries,
    options: tuple[bool, float],
    scratch: _Scratch,
    out: tuple[Ints, Ints32, Floats32, Floats32],
) -> None:
    bar_context, content_share = options
    offsets, chosen, pairs, wholes = out
    for user in range(len(queries.starts)):
        context = queries.contexts.items[queries.contexts.offsets[user] : queries.contexts.offsets[user + 1]]
        distinct = _read_context(table, category, context, scratch, wholes[user])
        own = _read_history(category, queries, user, distinct, scratch, wholes[user])
        _spread_history(table, queries.item[queries.starts[user] : queries.stops[user]], distinct, scratch)
        _spread_context(table, distinct, scratch, wholes[user])
        _spread_content(content, category, distinct, scratch)
        included = queries.included.items[queries.included.offsets[user] : queries.included.offsets[user + 1]]
        excluded = queries.excluded.items[queries.excluded.offsets[user] : queries.excluded.offsets[user + 1]]
        _mark_listed(included, excluded, distinct * bar_context, scratch)
        _choose(sources, content_share, own, scratch)
        start = offsets[user]
        offsets[user + 1] = start + _describe(
            table, content, category, distinct, scratch, chosen[start:], pairs[start:]
        )
        _clear(content, category, excluded, distinct, own, scratch)


@formula
def _row_for(scratch: _Scratch, item: int) -> int:
    row = np.uint32(scratch.row_of[np.uint32(item)])
    if row == 0:
        row = scratch.rows[0] = scratch.row_of[np.uint32(item)] = np.uint32(scratch.rows[0] + 1)
        scratch.item[row], scratch.state[row] = item, _OPEN
        store(scratch.sums, (row, 0), _COLUMNS, _fill_row(np.float32(0)))
    return row  # type: ignore[return-value]


@formula
def _strength(table: PairTable, entry: int, measure: int) -> np.float32:
    root = np.float32(table.strengths[np.uint64(entry * _LEAD + measure)])
    return root * root * _UNIT


@formula
def _closest(table: PairTable, item: int) -> range:
    return range(table.offsets[item], min(table.offsets[item + 1], table.offsets[item] + CLOSEST))


@leaf
def _read_context(table: PairTable, category: Ints32, context: Ints32, scratch: _Scratch, whole: Floats32) -> int:
    """Give the context's items the first rows, the latest first, and return their number. Their weights sum to 1."""
    sums, weight, total = scratch.sums, 1.0, 0.0
    for age in range(len(context)):
        row = _row_for(scratch, context[len(context) - 1 - age])
        if sums[row, _COUNT] == 0:
            sums[row, _RECENCY] = 1 / (1 + age) if table.ordered else 1.0
        if row <= CONTEXT_ITEMS and (table.ordered or sums[row, _COUNT] == 0):
            sums[row, _WEIGHT] += weight
            total += weight
        sums[row, _COUNT] += 1
        weight = DECAY * weight + 0.02 if table.ordered else 1.0
    distinct = scratch.rows[0]
    for row in range(1, distinct + 1):
        item = scratch.item[row]
        sums[row, _WEIGHT] /= total
        scratch.category_sums[category[item] + 1, 0] += sums[row, _WEIGHT]
        scratch.category_sums[category[item] + 1, 1] += sums[row, _COUNT]
        whole[_EVENTS] += sums[row, _WEIGHT] * np.expm1(table.item_features[item, ITEM_EVENTS])
        whole[_USUAL_SIZE] += sums[row, _WEIGHT] * np.exp(table.item_features[item, ITEM_COMPANY])
    if distinct:
        sums[scratch.row_of[context[0]], _FIRST] = table.ordered
        whole[_LENGTH] = len(context) if table.ordered else distinct
        whole[_VARIETY] = distinct / whole[_LENGTH]
        whole[_LEAD_EVENTS] = (
            np.expm1(table.item_features[scratch.item[1], ITEM_EVENTS]) if table.ordered else whole[_EVENTS]
        )
    return distinct


@leaf
def _read_history(
    category: Ints32, queries: Queries, user: int, distinct: int, scratch: _Scratch, whole: Floats32
) -> int:
    """Give the history's items the next rows, and return the last. Time runs back from the user's last event.

    A live history may already hold the context, which no history in training did. So its items are passed over.
    """
    sums, events, now, total = scratch.sums, 0, np.float32(0), 0.0
    for event in range(queries.stops[user] - 1, queries.starts[user] - 1, -1):
        item = queries.item[event]
        row = _row_for(scratch, item)
        if queries.bar == _BAR_SEEN or (queries.bar == _BAR_PURCHASED and queries.kind[event] == _PURCHASE):
            scratch.state[row] = _BARRED
        if row <= distinct:
            continue
        if events == 0:
            now = queries.time[event]
        events += 1
        sums[row, _HAD] += 1
        sums[row, _HAD_LATELY] += np.exp2(queries.time[event] - now)
        sums[row, _HAD_SHARE] += 1 / (10 + events)
        total += 1 / (10 + events)
        scratch.category_sums[category[item] + 1, 1] += 1
    own = scratch.rows[0]
    for row in range(distinct + 1, own + 1):
        sums[row, _HAD_SHARE] /= total
    whole[_USER_EVENTS], whole[_USER_VARIETY] = events, (1 + own - distinct) / (1 + events)
    return own


@leaf
def _spread_context(table: PairTable, distinct: int, scratch: _Scratch, whole: Floats32) -> None:
    """One hop from the context's items, and a second from the nearest others."""
    sums = scratch.sums
    for source in range(1, min(distinct, CONTEXT_ITEMS) + 1):
        weight, item = sums[source, _WEIGHT], scratch.item[source]
        events = np.expm1(table.item_features[item, ITEM_EVENTS])
        leads = source == 1 or not table.ordered
        first, entries = table.offsets[item], table.offsets[item + 1] - table.offsets[item]
        stored = table.strengths[first * _LEAD :]
        for place in range(entries * _LEAD):
            scratch.strengths[place] = np.float32(stored[place]) * np.float32(stored[place]) * _UNIT
        for entry in range(entries):
            row = _row_for(scratch, table.item[np.uint64(first + entry)])
            strengths = _load(scratch.strengths, entry * _LEAD, (entry + 1) * _LEAD)
            store(sums, (row, 0), _LEAD, _load(sums, (row, 0), _LEAD) + weight * strengths)
            if leads:
                store(sums, (row, _LEAD), 2 * _LEAD, max(_load(sums, (row, _LEAD), 2 * _LEAD), strengths))
            elif source == 2:
                sums[row, _PREVIOUS] = scratch.strengths[entry * _LEAD + NEAR]
            sums[row, _COVERAGE] += weight
            sums[row, _SUPPORT] += scratch.strengths[entry * _LEAD + NEAR] * events
    for row in range(1, scratch.rows[0] + 1):
        scratch.scores[row] = sums[row, NEAR]
        if row > distinct:
            whole[_FOCUS] = max(whole[_FOCUS], sums[row, NEAR])
        else:
            whole[_COHESION] += sums[row, NEAR]
            whole[_FAMILIAR] += sums[row, _HISTORY_NEAR]
    others = scratch.score_bits[distinct + 1 : scratch.rows[0] + 1]
    for place in scratch.places[: select_best(others, HOP_ITEMS, scratch.places)]:
        source = distinct + 1 + place
        for entry in _closest(table, scratch.item[source]):
            row = _row_for(scratch, table.item[entry])
            sums[row, _TWO_HOPS] += sums[source, NEAR] * _strength(table, entry, NEAR)
            sums[row, _TWO_HOPS_RECENT] += sums[source, COSINE] * _strength(table, entry, RECENT)


@leaf
def _spread_history(table: PairTable, history: Ints32, distinct: int, scratch: _Scratch) -> None:
    taken = 0
    for event in range(len(history) - 1, -1, -1):
        if scratch.row_of[history[event]] > distinct:
            for entry in _closest(table, history[event]):
                row = _row_for(scratch, table.item[entry])
                scratch.sums[row, _HISTORY_NEAR] += _strength(table, entry, NEAR) / (4 + taken)
            taken += 1
            if taken == HISTORY_EVENTS:
                break


@leaf
def _spread_content(content: Content, category: Ints32, distinct: int, scratch: _Scratch) -> None:
    """Note the context's terms, and meet the items that are like its last by name, or by category and price."""
    terms, named = content.terms, content.named
    for row in range(1, min(distinct, CONTEXT_ITEMS) + 1):
        for entry in range(terms.offsets[scratch.item[row]], terms.offsets[scratch.item[row] + 1]):
            scratch.term_weights[terms.column[entry]] += scratch.sums[row, _WEIGHT] * terms.weight[entry]
    if distinct == 0:
        return
    last = scratch.item[1]
    for entry in range(terms.offsets[last], terms.offsets[last + 1]):
        term = terms.column[entry]
        for link in range(named.offsets[term], named.offsets[term + 1]):
            scratch.sums[_row_for(scratch, named.column[link]), _ALIKE] += terms.weight[entry] * named.weight[link]
    if category[last] >= 0:
        best, rank = content.best_sellers, content.price_rank[last]
        for link in range(best.offsets[category[last] + 1], best.offsets[category[last] + 2]):
            scratch.sums[_row_for(scratch, best.column[link]), _ALIKE] += 0.2
        for place in range(max(rank - _PRICE_NEIGHBOURS, 0), min(rank + _PRICE_NEIGHBOURS + 1, len(category))):
            if category[content.by_price[place]] == category[last]:
                scratch.sums[_row_for(scratch, content.by_price[place]), _ALIKE] += 0.2 - 0.002 * abs(place - rank)


@leaf
def _mark_listed(included: Ints32, excluded: Ints32, barred_rows: int, scratch: _Scratch) -> None:
    for item in excluded:
        if scratch.row_of[item] == 0:
            scratch.row_of[item] = len(scratch.state) - 1
        scratch.state[scratch.row_of[item]] = _BARRED
    for row in range(1, barred_rows + 1):
        scratch.state[row] = _BARRED
    for item in included:
        _take(scratch, _row_for(scratch, item))


@formula
def _take(scratch: _Scratch, row: int) -> None:
    scratch.state[row] = max(scratch.state[row], _CHOSEN)


@leaf
def _choose(sources: Sources, content_share: float, own: int, scratch: _Scratch) -> None:
    """Mark the candidates' rows. Barred rows are passed over, and use up no quota."""
    sums, rows = scratch.sums, scratch.rows[0] + 1
    for pool in range(len(sources.quota)):
        for source in range(3):
            stop = own + 1 if source == _OWN else rows
            for row in range(stop):
                if source == _BEHAVIOUR:
                    score = sums[row, NEAR] + sums[row, RECENT] + sums[row, COSINE] + sums[row, _TWO_HOPS] * 2
                    score += (sums[row, _LEAD + NEAR] + sums[row, _HISTORY_NEAR]) * 0.2 + sums[row, SAME_USER]
                else:
                    score = sums[row, _ALIKE] if source == _CONTENT else sums[row, _RECENCY] + sums[row, _HAD_SHARE]
                scratch.scores[row] = score * sources.weights[pool, scratch.item[row]] * (scratch.state[row] != _BARRED)
            share = 2.5 if source == _BEHAVIOUR else content_share if source == _CONTENT else 1.0
            quota = int(share * sources.quota[pool])
            for row in scratch.places[: select_best(scratch.score_bits[:stop], quota, scratch.places)]:
                scratch.state[row] = _CHOSEN
    # Popular items make sure that every pool, and enough categories, have items that are new to the user.
    needed = sources.category_lists_needed
    for number in range(len(sources.popular_quota)):
        if number >= len(sources.quota) and needed <= 0:
            break
        taken = 0
        for item in sources.popular_items[sources.popular_offsets[number] : sources.popular_offsets[number + 1]]:
            row = _row_for(scratch, item)
            _take(scratch, row)
            taken += row > own and scratch.state[row] == _CHOSEN
            if taken >= sources.popular_quota[number]:
                break
        needed -= number >= len(sources.quota) and taken > 0


@leaf
def _price_and_norm(content: Content, distinct: int, scratch: _Scratch) -> tuple[float, float]:
    """The context's mean log price, or NaN, and the length of its vector of cosines."""
    price, weight, square = 0.0, 0.0, 0.0
    for row in range(1, distinct + 1):
        if not np.isnan(content.log_price[scratch.item[row]]):
            price += scratch.sums[row, _WEIGHT] * content.log_price[scratch.item[row]]
            weight += scratch.sums[row, _WEIGHT]
    for row in range(1, scratch.rows[0] + 1):
        square += scratch.sums[row, COSINE] * scratch.sums[row, COSINE]
    return price / weight, np.sqrt(square)


@leaf
def _describe(
    table: PairTable,
    content: Content,
    category: Ints32,
    distinct: int,
    scratch: _Scratch,
    items: Ints32,
    out: Floats32,
) -> int:
    """Write the chosen items and their PAIR_FEATURES, and return their number."""
    context_price, context_norm = _price_and_norm(content, distinct, scratch)
    terms, count = content.terms, 0
    for row in range(1, scratch.rows[0] + 1):
        if scratch.state[row] != _CHOSEN:
            continue
        item = items[count] = scratch.item[row]
        store(out, (count, 0), _ALIKE, _load_row(scratch.sums, (row, 0), _COLUMNS))
        shared = square = lead = back = third = name = np.float32(0)
        for entry in _closest(table, item):
            near, cosine = _strength(table, entry, NEAR), _strength(table, entry, COSINE)
            other = np.uint32(scratch.row_of[np.uint32(table.item[np.uint64(entry)])])
            square += cosine * cosine
            shared += cosine * scratch.sums[other, COSINE]
            lead += cosine * scratch.sums[other, _LEAD + COSINE]
            back += near * scratch.sums[other, NEAR]
            third += near * scratch.sums[other, _TWO_HOPS]
        out[count, _COMPANY] = shared / (np.sqrt(square) * context_norm + 1e-9)
        out[count, _LEAD_COMPANY] = lead / (np.sqrt(square) + 1e-9)
        out[count, _HOPS_BACK], out[count, _THREE_HOPS] = back, third
        for entry in range(terms.offsets[item], terms.offsets[item + 1]):
            name += terms.weight[entry] * scratch.term_weights[terms.column[entry]]
        out[count, _NAME] = name
        out[count, _CATEGORY] = scratch.category_sums[category[item] + 1, 0] * (category[item] >= 0)
        out[count, _CATEGORY_EVENTS] = scratch.category_sums[category[item] + 1, 1]
        gap = content.log_price[item] - context_price
        ratio = 1.0 if np.isnan(gap) else np.exp(gap)
        out[count, _PRICE_RATIO], out[count, _PRICE_GAP] = ratio, _USUAL_GAP if np.isnan(gap) else max(ratio, 1 / ratio)
        count += 1
    return count


@leaf
def _clear(content: Content, category: Ints32, excluded: Ints32, distinct: int, own: int, scratch: _Scratch) -> None:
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
