"""One user's relation to each item that they chose, or that lies near one, gathered in a reusable table."""

import threading
from typing import NamedTuple

import numpy as np

from purerec.data import Kind
from purerec.response.audience import Audience
from purerec.response.histories import VISIT_GAP
from purerec.response.selection import select_best
from purerec.response.snapshot import NEIGHBOURS, ItemFacts
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.jit import formula, leaf

# Columns of `Profile.pairs`, and of `Profile.totals` for the user's events as a whole.
VISITS, RECENT, LASTING, FIRST_TIME, LAST_TIME, FIRST_VISIT, LAST_VISIT, PURCHASES = range(8)
# Columns of `Profile.near`: similarity to the user's items, and to their latest ones.
NEAR, NEAR_LATEST = range(2)
# States of a row.
OPEN, CHOSEN, BARRED = range(3)
# Entries of `Profile.sizes`.
ROWS, HISTORY_ROWS = range(2)

_SOURCES = 96  # how many of a user's items lend their neighbours
_PURCHASE = int(Kind.PURCHASE)
_per_thread = threading.local()


class Profile(NamedTuple):
    """Rows 1 to `sizes[HISTORY_ROWS]` are items in the user's history. Row 0 is no item, and all zeros."""

    row_of: Ints32  # (items,) zero between users
    category_events: Floats32  # (categories + 1, 2): plain and fading counts, zero between users
    sizes: Ints32
    item: Ints32
    state: np.ndarray
    near: Floats32
    pairs: Floats32
    totals: Floats32
    # Room to work in.
    scores: Floats32
    score_bits: Ints32  # the same memory
    places: Ints32
    block_scores: Floats32


def blank_profile(facts: ItemFacts, longest_history: int, other_rows: int, block: int) -> Profile:
    items = len(facts.category)
    # Kept, because zeroing a large catalogue's worth for each request would cost more than the request.
    if len(getattr(_per_thread, "row_of", ())) < items:
        _per_thread.row_of = np.zeros(items, np.int32)
    rows = min(longest_history + _SOURCES * NEIGHBOURS + other_rows, items) + 2
    scores = np.empty(max(rows, other_rows + 1), np.float32)
    return Profile(
        row_of=_per_thread.row_of,
        category_events=np.zeros((facts.category_shares.shape[1], 2), np.float32),
        sizes=np.zeros(2, np.int32),
        item=np.zeros(rows, np.int32),
        state=np.zeros(rows, np.uint8),
        near=np.zeros((rows, 2), np.float32),
        pairs=np.zeros((min(longest_history, items) + 1, 8), np.float32),
        totals=np.zeros(8, np.float32),
        scores=scores,
        score_bits=scores.view(np.int32),
        places=np.empty(len(scores), np.int32),
        block_scores=np.empty(block, np.float32),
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
def read_history(profile: Profile, audience: Audience, user: int, category: Ints32) -> None:
    """Times in the profile are relative to the user's present: the snapshot, or their last event if that is later."""
    start, stop = audience.starts[user], audience.stops[user]
    now = max(audience.time[stop - 1], 0.0) if stop > start else 0.0
    totals, pairs = profile.totals, profile.pairs
    visit_time, recent, lasting = -np.inf, 0.0, 0.0
    for event in range(start, stop):
        time, item = audience.time[event] - now, audience.item[event]
        if time - visit_time > VISIT_GAP:
            visit_time, recent, lasting = time, np.exp2(time), np.exp2(time / 4)
            totals[VISITS] += 1
        row, visit = row_for(profile, item), totals[VISITS]
        if pairs[row, VISITS] == 0:
            pairs[row, FIRST_TIME], pairs[row, FIRST_VISIT] = time, visit
        pairs[row, VISITS] += pairs[row, LAST_VISIT] != visit
        pairs[row, LAST_TIME], pairs[row, LAST_VISIT] = time, visit
        pairs[row, RECENT] += recent
        pairs[row, LASTING] += lasting
        pairs[row, PURCHASES] += audience.kind[event] == _PURCHASE
        profile.category_events[category[item], 0] += 1
        profile.category_events[category[item], 1] += lasting
        totals[RECENT] += recent
        totals[LASTING] += lasting
    if stop > start:
        totals[FIRST_TIME], totals[LAST_TIME] = audience.time[start] - now, audience.time[stop - 1] - now
    profile.sizes[HISTORY_ROWS] = profile.sizes[ROWS]


@leaf
def spread_to_neighbours(profile: Profile, facts: ItemFacts) -> None:
    """Fill `near` with the weighted mean similarity to the user's weightiest items."""
    pairs, neighbours = profile.pairs, facts.neighbours
    weights, history_rows = profile.scores, profile.sizes[HISTORY_ROWS]
    for place in range(history_rows):
        weights[place] = np.sqrt(pairs[place + 1, LASTING] + np.float32(1e-3))
    sources = profile.places[: select_best(profile.score_bits[:history_rows], _SOURCES, profile.places)]
    total = 0.0
    for place in sources:
        total += weights[place]
    # `row_for` is written out here with its count in a register: this is the hottest loop of the search.
    rows, row_of, near = np.uint32(profile.sizes[ROWS]), profile.row_of, profile.near
    for place in sources:
        weight = np.float32(weights[place] / total)
        latest = weight / np.float32(1 << int(min(profile.totals[VISITS] - pairs[place + 1, LAST_VISIT], 60)))
        item = profile.item[place + 1]
        for link in range(np.uint64(neighbours.offsets[item]), np.uint64(neighbours.offsets[item + 1])):
            other, next_row = np.uint32(neighbours.item[link]), np.uint32(rows + 1)
            is_new = row_of[other] == 0
            row = np.uint32(row_of[other] + is_new * next_row)
            rows = np.uint32(rows + is_new)
            row_of[other], profile.item[row] = row, other
            near[row, NEAR] += weight * neighbours.similarity[link]
            near[row, NEAR_LATEST] += latest * neighbours.similarity[link]
    profile.sizes[ROWS] = rows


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
        profile.category_events[category[profile.item[row]], 0] = 0
        profile.category_events[category[profile.item[row]], 1] = 0
    for row in range(rows):
        profile.row_of[np.uint32(profile.item[row])] = 0
    profile.pairs[:history_rows] = 0
    profile.near[:rows] = 0
    profile.state[:rows] = OPEN
    profile.totals[:] = 0
    profile.sizes[:] = 0
