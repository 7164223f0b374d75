"""From a batch of contexts to their candidates and those candidates' features, in one kernel call."""

from typing import NamedTuple

import numpy as np

from purerec.response.histories import ItemLists
from purerec.response.placements.content import Content
from purerec.response.placements.features import CONTEXT_FEATURES, PAIR_FEATURES, finish_features
from purerec.response.placements.scratch import (
    ALIKE,
    BARRED,
    BORROWED,
    CATEGORY,
    CATEGORY_EVENTS,
    CHOSEN,
    COLUMNS,
    COMPANY,
    HAD_SHARE,
    HISTORY_NEAR,
    HOPS_BACK,
    LEAD,
    LEAD_COMPANY,
    NAME,
    PRICE_GAP,
    PRICE_RATIO,
    RECENCY,
    THREE_HOPS,
    TWO_HOPS,
    WEIGHT,
    Scratch,
    clear_scratch,
    make_scratch,
    row_for,
)
from purerec.response.placements.spreading import (
    Queries,
    closest_entries,
    prefetch_closest,
    read_context,
    read_history,
    spread_borrowed,
    spread_content,
    spread_context,
    spread_history,
    strength_of,
)
from purerec.response.placements.table import COSINE, NEAR, RECENT, SAME_USER, PairTable
from purerec.response.search import RepeatFilter
from purerec.response.selection import select_best
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import formula, kernel, leaf
from purerec.runtime.jit.simd import loader, prefetch, store

_USUAL_GAP = 1.5  # the ratio of two prices, one of which is unknown
_AHEAD = 4  # how many candidates ahead their rows of the table are asked for
_load_row = loader(COLUMNS)
_BEHAVIOUR, _OWN, _CONTENT = range(3)


class Sources(NamedTuple):
    """The part of `PoolTables` that needs no embeddings."""

    weights: Floats32
    quota: Ints
    popular_offsets: Ints
    popular_items: Ints32
    popular_quota: Ints
    category_lists_needed: int

    def emptied(self) -> "Sources":
        """With no pool to search."""
        lists = self.popular_offsets[:1], self.popular_items[:0], self.popular_quota[:0]
        return Sources(self.weights[:0], self.quota[:0], *lists, 0)


class Options(NamedTuple):
    bar_context: bool  # whether the context's own items are left out
    content_share: float  # of a pool's quota, which is found by likeness
    borrows: bool  # whether a lone item with few events borrows from those like it


def find_candidates(
    table: PairTable,
    content: Content,
    category: Ints32,
    sources: Sources,
    queries: Queries,
    options: Options,
) -> tuple[ItemLists, Floats32]:
    """Each query's candidates, and their (FEATURES, candidates)."""
    users, items = len(queries.starts), len(category)
    if not items == len(table.offsets) - 1 == len(content.log_price) == sources.weights.shape[1]:
        raise ValueError("The placement's tables are for another catalogue.")
    listed = (queries.stops - queries.starts + queries.contexts.lengths + queries.included.lengths).tolist()
    lists = sources.category_lists_needed * max(sources.popular_quota.tolist()[len(sources.quota) :], default=0)
    found = int((5 + options.content_share) * sum(sources.quota.tolist()) + lists)
    room = sum(min(own + found, items) for own in listed)
    offsets, chosen = np.zeros(users + 1, np.int64), np.empty(room, np.int32)
    pairs = np.empty((room, len(PAIR_FEATURES)), np.float32)
    wholes = np.zeros((users, len(CONTEXT_FEATURES)), np.float32)
    scratch = make_scratch(items, len(content.named.offsets), max(listed, default=0) + found)
    if queries.repeat_filter == RepeatFilter.SEEN:
        options = options._replace(bar_context=True)
    _search(table, content, category, sources, queries, options, scratch, (offsets, chosen, pairs, wholes))
    chosen = chosen[: offsets[-1]]
    return ItemLists(offsets, chosen), finish_features(pairs[: len(chosen)], wholes, offsets, chosen, table)


@kernel
def _search(
    table: PairTable,
    content: Content,
    category: Ints32,
    sources: Sources,
    queries: Queries,
    options: Options,
    scratch: Scratch,
    out: tuple[Ints, Ints32, Floats32, Floats32],
) -> None:
    offsets, chosen, pairs, wholes = out
    for user in range(len(queries.starts)):
        context = queries.contexts.items[queries.contexts.offsets[user] : queries.contexts.offsets[user + 1]]
        distinct = read_context(table, category, context, scratch, wholes[user])
        own = read_history(category, queries, user, distinct, scratch, wholes[user])
        spread_history(table, queries.item[queries.starts[user] : queries.stops[user]], distinct, scratch)
        spread_context(table, distinct, scratch, wholes[user])
        spread_content(content, category, distinct, scratch)
        if options.borrows and distinct == 1:
            spread_borrowed(table, scratch)
        included = queries.included.items[queries.included.offsets[user] : queries.included.offsets[user + 1]]
        excluded = queries.excluded.items[queries.excluded.offsets[user] : queries.excluded.offsets[user + 1]]
        _mark_listed(included, excluded, distinct * options.bar_context, scratch)
        _choose(sources, options.content_share, own, scratch)
        start = offsets[user]
        offsets[user + 1] = start + _describe(
            table, content, category, distinct, scratch, chosen[start:], pairs[start:]
        )
        clear_scratch(content, category, excluded, distinct, own, scratch)


@leaf
def _mark_listed(included: Ints32, excluded: Ints32, barred_rows: int, scratch: Scratch) -> None:
    for item in excluded:
        if scratch.row_of[item] == 0:
            scratch.row_of[item] = len(scratch.state) - 1
        scratch.state[scratch.row_of[item]] = BARRED
    for row in range(1, barred_rows + 1):
        scratch.state[row] = BARRED
    for item in included:
        _take(scratch, row_for(scratch, item))


@formula
def _take(scratch: Scratch, row: int) -> None:
    scratch.state[row] = max(scratch.state[row], CHOSEN)


@leaf
def _choose(sources: Sources, content_share: float, own: int, scratch: Scratch) -> None:
    """Mark the candidates' rows. Barred rows are passed over, and use up no quota."""
    sums, rows = scratch.sums, scratch.rows[0] + 1
    for pool in range(len(sources.quota)):
        for source in range(3):
            stop = own + 1 if source == _OWN else rows
            for row in range(stop):
                if source == _BEHAVIOUR:
                    score = sums[row, NEAR] + sums[row, RECENT] + sums[row, COSINE] + sums[row, TWO_HOPS] * 2
                    score += sums[row, BORROWED] * 3
                    score += (sums[row, LEAD + NEAR] + sums[row, HISTORY_NEAR]) * 0.2 + sums[row, SAME_USER]
                else:
                    score = sums[row, ALIKE] if source == _CONTENT else sums[row, RECENCY] + sums[row, HAD_SHARE]
                scratch.scores[row] = score * sources.weights[pool, scratch.item[row]] * (scratch.state[row] != BARRED)
            share = 2.5 if source == _BEHAVIOUR else content_share if source == _CONTENT else 1.0
            quota = int(share * sources.quota[pool])
            for row in scratch.places[: select_best(scratch.score_bits[:stop], quota, scratch.places)]:
                scratch.state[row] = CHOSEN
    # Popular items make sure that every pool, and enough categories, have items that are new to the user.
    needed = sources.category_lists_needed
    for number in range(len(sources.popular_quota)):
        if number >= len(sources.quota) and needed <= 0:
            break
        taken = 0
        for item in sources.popular_items[sources.popular_offsets[number] : sources.popular_offsets[number + 1]]:
            row = row_for(scratch, item)
            _take(scratch, row)
            taken += row > own and scratch.state[row] == CHOSEN
            if taken >= sources.popular_quota[number]:
                break
        needed -= number >= len(sources.quota) and taken > 0


@leaf
def _price_and_norm(content: Content, distinct: int, scratch: Scratch) -> tuple[float, float]:
    """The context's mean log price, or NaN, and the length of its vector of cosines."""
    price, weight, square = 0.0, 0.0, 0.0
    for row in range(1, distinct + 1):
        if not np.isnan(content.log_price[scratch.item[row]]):
            price += scratch.sums[row, WEIGHT] * content.log_price[scratch.item[row]]
            weight += scratch.sums[row, WEIGHT]
    for row in range(1, scratch.rows[0] + 1):
        square += scratch.sums[row, COSINE] * scratch.sums[row, COSINE]
    return price / weight, np.sqrt(square)


@leaf
def _describe(
    table: PairTable,
    content: Content,
    category: Ints32,
    distinct: int,
    scratch: Scratch,
    items: Ints32,
    out: Floats32,
) -> int:
    """Write the chosen items and their PAIR_FEATURES, and return their number."""
    context_price, context_norm = _price_and_norm(content, distinct, scratch)
    terms, chosen = content.terms, 0
    for row in range(1, scratch.rows[0] + 1):
        scratch.places[np.uint32(chosen)] = row
        chosen += scratch.state[row] == CHOSEN
    for place in range(chosen):
        item = items[place] = scratch.item[scratch.places[place]]
        prefetch(table.offsets, item)
        prefetch(terms.offsets, item)
        prefetch(content.log_price, item)
        prefetch(category, item)
        prefetch(table.item_features, (item, 0))
    for count in range(chosen):
        row, item, later = scratch.places[count], items[count], items[min(count + _AHEAD, chosen - 1)]
        prefetch_closest(table, later)
        prefetch(terms.column, terms.offsets[later])
        prefetch(terms.weight, terms.offsets[later])
        store(out, (count, 0), ALIKE, _load_row(scratch.sums, (row, 0), COLUMNS))
        shared = square = lead = back = third = name = np.float32(0)
        for entry in closest_entries(table, item):
            near, cosine = strength_of(table, entry, NEAR), strength_of(table, entry, COSINE)
            other = np.uint32(scratch.row_of[np.uint32(table.item[np.uint64(entry)])])
            square += cosine * cosine
            shared += cosine * scratch.sums[other, COSINE]
            lead += cosine * scratch.sums[other, LEAD + COSINE]
            back += near * scratch.sums[other, NEAR]
            third += near * scratch.sums[other, TWO_HOPS]
        out[count, COMPANY] = shared / (np.sqrt(square) * context_norm + 1e-9)
        out[count, LEAD_COMPANY] = lead / (np.sqrt(square) + 1e-9)
        out[count, HOPS_BACK], out[count, THREE_HOPS] = back, third
        for entry in range(terms.offsets[item], terms.offsets[item + 1]):
            name += terms.weight[entry] * scratch.term_weights[terms.column[entry]]
        out[count, NAME] = name
        out[count, CATEGORY] = scratch.category_sums[category[item] + 1, 0] * (category[item] >= 0)
        out[count, CATEGORY_EVENTS] = scratch.category_sums[category[item] + 1, 1]
        gap = content.log_price[item] - context_price
        ratio = 1.0 if np.isnan(gap) else np.exp(gap)
        out[count, PRICE_RATIO], out[count, PRICE_GAP] = ratio, _USUAL_GAP if np.isnan(gap) else max(ratio, 1 / ratio)
    return chosen
