"""Choosing one user's candidates from their history, its neighbours, like content, embeddings and popularity."""

import numpy as np

from purerec.response.features.profile import (
    ALIKE,
    BARRED,
    CHOSEN,
    FOLLOWS,
    HISTORY_ROWS,
    LASTING,
    NEAR,
    OPEN,
    RECENT,
    ROWS,
    TERMS,
    Profile,
    match_content,
    row_for,
)
from purerec.response.retrieval.pools import BLOCK, SCANNED_PER_QUOTA, PoolTables
from purerec.response.selection import heap_push, select_best
from purerec.response.snapshot import ItemFacts
from purerec.runtime.arrays import Flags, Floats32, Ints
from purerec.runtime.jit import formula, kernel, leaf
from purerec.runtime.jit.simd import Lanes, filler, largest, loader, store

_load, _fill = loader(BLOCK), filler(BLOCK)


@leaf
def choose_candidates(profile: Profile, pools: PoolTables, facts: ItemFacts, vector: Floats32) -> None:
    """Mark the candidates' rows CHOSEN. BARRED rows are passed over, and use up no quota."""
    for pool in range(len(pools.quota)):
        _from_history(profile, pools.weights[pool], 2 * pools.quota[pool])
        _from_popular(profile, pools, pool)
        _from_embeddings(profile, pools, pool, vector)
        if pools.has_events[pool]:
            _from_neighbours(profile, NEAR, pools.weights[pool], pools.quota[pool])
            if len(facts.next_items.bias):
                _from_neighbours(profile, FOLLOWS, pools.weights[pool], pools.quota[pool])
        if profile.sizes[TERMS]:
            start, stop = pools.popular_offsets[pool], pools.popular_offsets[pool + 1]
            if stop - start <= SCANNED_PER_QUOTA * pools.quota[pool]:
                match_content(profile, facts.content, pools.popular_items[start:stop])
            _from_neighbours(profile, ALIKE, pools.weights[pool], (pools.quota[pool] + 1) // 2)
    needed = pools.category_lists_needed
    for number in range(len(pools.quota), len(pools.popular_quota)):
        if needed <= 0:
            break
        needed -= _from_popular(profile, pools, number) > 0


@leaf
def _from_history(profile: Profile, weights: Floats32, quota: int) -> None:
    for row in range(profile.sizes[HISTORY_ROWS] + 1):
        habit = profile.pairs[row, RECENT] + profile.pairs[row, LASTING] + np.float32(1e-3)
        profile.scores[row] = habit * np.sqrt(habit) * _weight(profile, weights, row)
    _choose_best(profile, 1, profile.sizes[HISTORY_ROWS] + 1, quota)


@leaf
def _from_neighbours(profile: Profile, measure: int, weights: Floats32, quota: int) -> None:
    for row in range(profile.sizes[ROWS] + 1):
        profile.scores[row] = profile.near[row, measure] * _weight(profile, weights, row)
    _choose_best(profile, profile.sizes[HISTORY_ROWS] + 1, profile.sizes[ROWS] + 1, quota)


@formula
def _weight(profile: Profile, weights: Floats32, row: int) -> float:
    return weights[np.uint32(profile.item[row])] * np.float32(profile.state[row] != BARRED)


@leaf
def _choose_best(profile: Profile, start: int, stop: int, quota: int) -> None:
    for place in profile.places[: select_best(profile.score_bits[start:stop], quota, profile.places)]:
        profile.state[start + place] = CHOSEN


@leaf
def _from_popular(profile: Profile, pools: PoolTables, number: int) -> int:
    """Take a popularity list's first new items, and return how many there were.

    Where they run short, the user's own items in the list are taken too: a slate may need every one.
    """
    items = pools.popular_items[pools.popular_offsets[number] : pools.popular_offsets[number + 1]]
    taken = 0
    for item in items:
        if _is_new_and_allowed(profile, item):
            profile.state[row_for(profile, item)] = CHOSEN
            taken += 1
            if taken == pools.popular_quota[number]:
                return taken
    for item in items:
        if profile.state[profile.row_of[item]] == OPEN:
            profile.state[profile.row_of[item]] = CHOSEN
    return taken


@leaf
def _from_embeddings(profile: Profile, pools: PoolTables, pool: int, vector: Floats32) -> None:
    """The new items with the largest weighted affinity. No inner product exceeds the product of two lengths."""
    quota = pools.quota[pool]
    scores, items = profile.scores[:quota], profile.places[:quota]
    affinities, listed = profile.block_scores, profile.block_places
    length = _length(vector)
    kept, to_beat = 0, np.float32(0)
    for block in range(pools.block_offsets[pool], pools.block_offsets[pool + 1]):
        if length * pools.block_lengths[block] <= to_beat:
            break
        sums = _block_affinities(pools, block, vector)
        if largest(sums) <= to_beat:
            continue
        store(affinities, 0, BLOCK, sums)
        # Each test is a coin toss, so the places that pass are listed without a branch.
        passed = fresh = 0
        for place in range(BLOCK):
            listed[np.uint32(passed)] = place
            passed += affinities[place] > to_beat
        for entry in range(passed):
            place = listed[np.uint32(fresh)] = listed[entry]
            fresh += _is_new_and_allowed(profile, pools.block_items[block, place])
        for entry in range(fresh):
            place = listed[entry]
            if affinities[place] > to_beat:
                kept = heap_push(scores, items, kept, float(affinities[place]), pools.block_items[block, place])
                to_beat = scores[0] if kept == quota else to_beat
    for item in items[:kept]:
        profile.state[row_for(profile, item)] = CHOSEN


@kernel
def blocks_suffice(pools: PoolTables, pool: int, longest: float, vectors: Floats32, passed_over: Ints) -> Flags:
    """For each user, whether the blocks fill the quota with items that no vector of length `longest` could beat.

    `passed_over` is the most items that each user's search may have to skip.
    """
    lacking, affinities = pools.quota[pool] + passed_over, np.empty(BLOCK, np.float32)
    for user, vector in enumerate(vectors):
        to_beat = longest * _length(vector)
        for block in range(pools.block_offsets[pool], pools.block_offsets[pool + 1]):
            if lacking[user] <= 0 or pools.block_lengths[block] <= longest:
                break
            store(affinities, 0, BLOCK, _block_affinities(pools, block, vector))
            for affinity in affinities:
                lacking[user] -= affinity >= to_beat
    return lacking <= 0


@formula
def _length(vector: Floats32) -> np.float32:
    square = np.float32(0)
    for coordinate in vector:
        square += coordinate * coordinate
    return np.sqrt(square)


@formula
def _block_affinities(pools: PoolTables, block: int, vector: Floats32) -> Lanes:
    sums = _fill(np.float32(0))
    for dimension in range(len(vector)):
        sums += vector[dimension] * _load(pools.blocks, (block, dimension, 0), BLOCK)
    return sums


@formula
def _is_new_and_allowed(profile: Profile, item: int) -> bool:
    row = np.uint32(profile.row_of[np.uint32(item)])
    return (row == 0) | (row > profile.sizes[HISTORY_ROWS]) & (profile.state[row] != BARRED)
