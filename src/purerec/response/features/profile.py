"""One user's relation to each item that they chose, or that lies near one, gathered in a reusable table."""

import threading
from typing import NamedTuple

import numpy as np

from purerec.data import Kind
from purerec.data.windows import VISIT_GAP
from purerec.response.selection import select_best
from purerec.response.snapshot import MAX_ITEMS_PER_TERM, MAX_SUCCESSORS, MAX_TERMS, NEIGHBOURS, ContentIndex, ItemFacts
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.jit import formula, leaf
from purerec.runtime.jit.simd import prefetch

# Columns of `Profile.pairs`, and of `Profile.totals` for the user's events as a whole.
VISITS, RECENT, LASTING, FIRST_TIME, LAST_TIME, FIRST_VISIT, LAST_VISIT, PURCHASES = range(8)
# Columns of `Profile.near`: similarity to the user's items, and to their latest ones; likeness in content; and
# how much it follows their latest items.
NEAR, NEAR_LATEST, ALIKE, FOLLOWS = range(4)
# Columns of `Profile.term_weights`: a term's mean weight in the user's items and in their latest ones, and its largest.
MEAN, MEAN_LATEST, LARGEST = range(3)
# States of a row.
OPEN, CHOSEN, BARRED = range(3)
# Entries of `Profile.sizes`.
ROWS, HISTORY_ROWS, TERMS = range(3)

_SOURCES = 96  # how many of a user's items lend their neighbours
_CONTENT_SOURCES, _SEARCHED_TERMS = 32, 32  # how many lend their terms, and how many of those are looked up
MAX_FOLLOWED = 12  # how many of their latest events lend their successors
_PURCHASE = int(Kind.PURCHASE)
_per_thread = threading.local()


class Profile(NamedTuple):
    """Rows 1 to `sizes[HISTORY_ROWS]` are items in the user's history. Row 0 is no item, and all zeros."""

    row_of: Ints32  # (items,) zero between users
    category_events: Floats32  # (categories + 1, 2): plain and fading counts, zero between users
    term_weights: Floats32  # (terms, 3) zero between users
    terms: Ints32  # the user's, of which there are `sizes[TERMS]`
    sizes: Ints32
    item: Ints32
    state: np.ndarray
    near: Floats32
    pairs: Floats32
    totals: Floats32
    context: Floats32  # (2, d) in the space of `NextItems`
    # Room to work in.
    scores: Floats32
    score_bits: Ints32  # the same memory
    places: Ints32
    block_scores: Floats32
    block_places: np.ndarray


def blank_profile(facts: ItemFacts, longest_history: int, other_rows: int, block: int) -> Profile:
    items, terms = len(facts.category), len(facts.content.items.offsets) - 1
    # Kept, because zeroing a large catalogue's worth for each request would cost more than the request.
    if len(getattr(_per_thread, "row_of", ())) < items or len(_per_thread.term_weights) < terms:
        _per_thread.row_of, _per_thread.term_weights = np.zeros(items, np.int32), np.zeros((terms, 3), np.float32)
    met = _SOURCES * NEIGHBOURS + min(terms, _SEARCHED_TERMS) * MAX_ITEMS_PER_TERM
    met += MAX_FOLLOWED * MAX_SUCCESSORS
    rows, own_terms = min(longest_history + met + other_rows, items) + 2, min(terms, _CONTENT_SOURCES * MAX_TERMS) + 1
    scores = np.empty(max(rows, other_rows + 1, own_terms), np.float32)
    return Profile(
        row_of=_per_thread.row_of,
        category_events=np.zeros((facts.category_shares.shape[1], 2), np.float32),
        term_weights=_per_thread.term_weights,
        terms=np.empty(own_terms, np.int32),
        sizes=np.zeros(3, np.int32),
        item=np.zeros(rows, np.int32),
        state=np.zeros(rows, np.uint8),
        near=np.zeros((rows, 4), np.float32),
        pairs=np.zeros((min(longest_history, items) + 1, 8), np.float32),
        totals=np.zeros(8, np.float32),
        context=np.empty((2, facts.next_items.vectors.shape[1]), np.float32),
        scores=scores,
        score_bits=scores.view(np.int32),
        places=np.empty(len(scores), np.int32),
        block_scores=np.empty(block, np.float32),
        block_places=np.empty(block, np.uint32),
    )


@formula
def row_for(profile: Profile, item: int) -> int:
    """The item's row, which is added if it has none. Written without a branch, which would be a coin toss."""
    row, rows = profile.row_of[item], profile.sizes[ROWS]
    is_new = row == 0
    profile.item[rows + 1] = item
    profile.sizes[ROWS] = rows + is_new
    row += is_new * (rows + 1)
    profile.row_of[item] = row
    return row


@leaf
def read_history(profile: Profile, states: UserStates, user: int, category: Ints32) -> None:
    """Times in the profile are relative to the user's present: the snapshot, or their last event if that is later."""
    start, stop = states.starts[user], states.stops[user]
    now = max(states.time[stop - 1], 0.0) if stop > start else 0.0
    totals, pairs = profile.totals, profile.pairs
    visit_time, rows = -np.inf, np.uint32(0)
    visit = recent = lasting = all_recent = all_lasting = np.float32(0)
    for item in states.item[start:stop]:
        prefetch(category, item)
        prefetch(profile.row_of, item)
    # The counts stay in registers, so `row_for` is written out.
    for event in range(np.uint64(start), np.uint64(stop)):
        time, item = states.time[event] - now, np.uint32(states.item[event])
        if time - visit_time > VISIT_GAP:
            visit_time, visit, root = time, visit + np.float32(1), np.exp2(time / 4)
            recent, lasting = np.float32(root * root * root * root), np.float32(root)
        is_new, code = profile.row_of[item] == 0, category[item]
        rows = np.uint32(rows + is_new)
        first = np.uint32(rows * is_new)  # Row 0 takes the later events, as a branch would be a coin toss.
        row = np.uint32(profile.row_of[item] + first)
        profile.row_of[item], profile.item[row] = row, item
        pairs[first, FIRST_TIME], pairs[first, FIRST_VISIT] = time, visit
        pairs[row, VISITS] += np.float32(pairs[row, LAST_VISIT] != visit)
        pairs[row, LAST_TIME], pairs[row, LAST_VISIT] = time, visit
        pairs[row, RECENT] += recent
        pairs[row, LASTING] += lasting
        pairs[row, PURCHASES] += np.float32(states.kind[event] == _PURCHASE)
        profile.category_events[code, 0] += np.float32(1)
        profile.category_events[code, 1] += lasting
        all_recent, all_lasting = all_recent + recent, all_lasting + lasting
    totals[VISITS], totals[RECENT], totals[LASTING] = visit, all_recent, all_lasting
    pairs[0, FIRST_TIME] = pairs[0, FIRST_VISIT] = 0
    if stop > start:
        totals[FIRST_TIME], totals[LAST_TIME] = states.time[start] - now, states.time[stop - 1] - now
    profile.sizes[HISTORY_ROWS] = profile.sizes[ROWS] = rows


@leaf
def spread_to_neighbours(profile: Profile, facts: ItemFacts) -> None:
    """Fill `near` with the weighted mean similarity to the user's weightiest items."""
    neighbours = facts.neighbours
    sources, weights = profile.places[: _weightiest(profile, _SOURCES)], profile.scores
    most_links = _SOURCES * NEIGHBOURS // max(len(sources), 1)  # Only a short history has the time for long lists.
    # `row_for` is written out here with its count in a register: this is the hottest loop of the search.
    rows, row_of, near = np.uint32(profile.sizes[ROWS]), profile.row_of, profile.near
    for place in sources:
        prefetch(neighbours.offsets, profile.item[place + 1] + 1)
    for place in sources:  # A large table is not in the processor's caches, and each wait would follow the last.
        first = neighbours.offsets[profile.item[place + 1]]
        for link in range(first, first + NEIGHBOURS + 1, 16):
            prefetch(neighbours.item, link)
            prefetch(neighbours.similarity, link)
    for place in sources:
        weight, latest = weights[place], weights[place] * _fading(profile, place + 1)
        item = profile.item[place + 1]
        start = neighbours.offsets[item]
        stop = min(neighbours.offsets[item + 1], start + most_links)
        for link in range(np.uint64(start), np.uint64(stop)):
            other, next_row = np.uint32(neighbours.item[link]), np.uint32(rows + 1)
            is_new = row_of[other] == 0
            row = np.uint32(row_of[other] + is_new * next_row)
            rows = np.uint32(rows + is_new)
            row_of[other], profile.item[row] = row, other
            similarity = neighbours.similarity[link]
            near[row, NEAR] += weight * similarity
            near[row, NEAR_LATEST] += latest * similarity
    profile.sizes[ROWS] = rows


@leaf
def spread_to_content(profile: Profile, content: ContentIndex) -> None:
    """Fill `term_weights` from the user's weightiest items, and meet the items that have their weightiest terms."""
    terms, items, weights = content.terms, content.items, profile.term_weights
    count = 0
    sources = profile.places[: _weightiest(profile, _CONTENT_SOURCES)]
    for place in sources:
        item, weight, fading = profile.item[place + 1], profile.scores[place], _fading(profile, place + 1)
        for entry in range(terms.offsets[item], terms.offsets[item + 1]):
            term = profile.terms[count] = terms.column[entry]
            count += weights[term, LARGEST] == 0
            weights[term, MEAN] += terms.weight[entry] / np.float32(len(sources))
            weights[term, MEAN_LATEST] += weight * fading * terms.weight[entry]
            weights[term, LARGEST] = max(weights[term, LARGEST], terms.weight[entry])
    profile.sizes[TERMS] = count
    for place in range(count):
        term = profile.terms[place]
        is_shared = items.offsets[term + 1] - items.offsets[term] > 1
        profile.scores[place] = (weights[term, MEAN] + weights[term, MEAN_LATEST]) * is_shared
    for place in profile.places[: select_best(profile.score_bits[:count], _SEARCHED_TERMS, profile.places)]:
        term = profile.terms[place]
        for link in range(items.offsets[term], items.offsets[term + 1]):
            profile.near[row_for(profile, items.column[link]), ALIKE] += profile.scores[place] * items.weight[link]


@leaf
def match_content(profile: Profile, content: ContentIndex, items: Ints32) -> None:
    """Give these items their whole likeness, of which the terms' lists reveal only a part."""
    terms, weights = content.terms, profile.term_weights
    for item in items:
        alike = np.float32(0)
        for entry in range(terms.offsets[item], terms.offsets[item + 1]):
            term = np.uint32(terms.column[entry])
            alike += terms.weight[entry] * (weights[term, MEAN] + weights[term, MEAN_LATEST])
        if alike > 0:
            profile.near[row_for(profile, item), ALIKE] = alike


@leaf
def _weightiest(profile: Profile, most: int) -> int:
    """Write in `places` their rows less one, and in `scores` their weights, which sum to 1. Return their number."""
    weights, history_rows = profile.scores, profile.sizes[HISTORY_ROWS]
    for place in range(history_rows):
        weights[place] = np.sqrt(profile.pairs[place + 1, LASTING] + np.float32(1e-3))
    sources = profile.places[: select_best(profile.score_bits[:history_rows], most, profile.places)]
    total = 0.0
    for place in sources:
        total += weights[place]
    for place in sources:
        weights[place] /= total
    return len(sources)


@formula
def _fading(profile: Profile, row: int) -> np.float32:
    """It halves with each visit since the user's last with the item."""
    return np.float32(1) / np.float32(1 << int(min(profile.totals[VISITS] - profile.pairs[row, LAST_VISIT], 60)))


@leaf
def list_chosen(profile: Profile) -> int:
    """Write the CHOSEN rows in `places`, and return their number."""
    count = 0
    for row in range(profile.sizes[ROWS] + 1):
        profile.places[np.uint32(count)] = row
        count += profile.state[row] == CHOSEN
    return count


@leaf
def clear(profile: Profile, category: Ints32) -> None:
    rows, history_rows = profile.sizes[ROWS] + 1, profile.sizes[HISTORY_ROWS] + 1
    for row in range(history_rows):
        code = category[np.uint32(profile.item[row])]
        profile.category_events[code, 0] = profile.category_events[code, 1] = 0
    for row in range(rows):
        profile.row_of[np.uint32(profile.item[row])] = 0
    for term in profile.terms[: profile.sizes[TERMS]]:
        for column in range(3):
            profile.term_weights[term, column] = 0
    profile.pairs[:history_rows] = 0
    profile.near[:rows] = 0
    profile.state[:rows] = OPEN
    profile.totals[:] = 0
    profile.sizes[:] = 0
