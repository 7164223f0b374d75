"""Choosing one user's candidates from four sources: their history, its neighbours, embeddings and popularity."""

import numpy as np

from purerec.response.aisles import BLOCK, PoolTables
from purerec.response.profile import (
    BARRED,
    CHOSEN,
    HISTORY_ROWS,
    LASTING,
    NEAR,
    OPEN,
    RECENT,
    ROWS,
    Profile,
    row_for,
)
from purerec.response.selection import offer, select_best
from purerec.runtime.arrays import Flags, Floats32, Ints
from purerec.runtime.jit import formula, kernel, leaf
from purerec.runtime.jit.simd import Lanes, filler, largest, loader, store

_load, _fill = loader(BLOCK), filler(BLOCK)


@leaf
def choose_candidates(profile: Profile, aisles: PoolTables, vector: Floats32) -> None:
    """Mark the candidates' rows CHOSEN. BARRED rows are passed over, and use up no quota."""
    for aisle in range(len(aisles.quota)):
        _from_history(profile, aisles.weights[aisle], 2 * aisles.quota[aisle])
        _from_shelf(profile, aisles, aisle)
        _from_embeddings(profile, aisles, aisle, vector)
        _from_neighbours(profile, aisles.weights[aisle], aisles.quota[aisle])
    needed = aisles.category_shelves_needed
    for shelf in range(len(aisles.quota), len(aisles.shelf_quota)):
        if needed <= 0:
            break
        needed -= _from_shelf(profile, aisles, shelf) > 0


@leaf
def _from_history(profile: Profile, weights: Floats32, quota: int) -> None:
    for row in range(profile.sizes[HISTORY_ROWS] + 1):
        habit = profile.pairs[row, RECENT] + profile.pairs[row, LASTING] + np.float32(1e-3)
        profile.scores[row] = habit * np.sqrt(habit) * _weight(profile, weights, row)
    _choose_best(profile, 1, profile.sizes[HISTORY_ROWS] + 1, quota)


@leaf
def _from_neighbours(profile: Profile, weights: Floats32, quota: int) -> None:
    for row in range(profile.sizes[ROWS] + 1):
        profile.scores[row] = profile.near[row, NEAR] * _weight(profile, weights, row)
    _choose_best(profile, profile.sizes[HISTORY_ROWS] + 1, profile.sizes[ROWS] + 1, quota)


@formula
def _weight(profile: Profile, weights: Floats32, row: int) -> float:
    return weights[np.uint32(profile.item[row])] * np.float32(profile.state[row] != BARRED)


@leaf
def _choose_best(profile: Profile, start: int, stop: int, quota: int) -> None:
    for place in profile.places[: select_best(profile.score_bits[start:stop], quota, profile.places)]:
        profile.state[start + place] = CHOSEN


@leaf
def _from_shelf(profile: Profile, aisles: PoolTables, shelf: int) -> int:
    """Take the shelf's first new items, and return how many there were.

    Where they run short, the user's own items on the shelf are taken too: a slate may need every one.
    """
    items = aisles.shelf_items[aisles.shelf_offsets[shelf] : aisles.shelf_offsets[shelf + 1]]
    taken = 0
    for item in items:
        if _is_new_and_allowed(profile, item):
            profile.state[row_for(profile, item)] = CHOSEN
            taken += 1
            if taken == aisles.shelf_quota[shelf]:
                return taken
    for item in items:
        if profile.state[profile.row_of[item]] == OPEN:
            profile.state[profile.row_of[item]] = CHOSEN
    return taken


@leaf
def _from_embeddings(profile: Profile, aisles: PoolTables, aisle: int, vector: Floats32) -> None:
    """The new items with the largest weighted affinity. No inner product exceeds the product of two lengths."""
    quota = aisles.quota[aisle]
    scores, items = profile.scores[:quota], profile.places[:quota]
    affinities = profile.block_scores
    length = _length(vector)
    kept, to_beat = 0, np.float32(0)
    for block in range(aisles.block_offsets[aisle], aisles.block_offsets[aisle + 1]):
        if length * aisles.block_lengths[block] <= to_beat:
            break
        sums = _block_affinities(aisles, block, vector)
        if largest(sums) <= to_beat:
            continue
        store(affinities, 0, BLOCK, sums)
        for place in range(BLOCK):
            if affinities[place] > to_beat and _is_new_and_allowed(profile, aisles.block_items[block, place]):
                kept = offer(scores, items, kept, affinities[place], aisles.block_items[block, place])
                to_beat = scores[0] if kept == quota else to_beat
    for item in items[:kept]:
        profile.state[row_for(profile, item)] = CHOSEN


@kernel
def blocks_suffice(aisles: PoolTables, aisle: int, longest: float, vectors: Floats32, passed_over: Ints) -> Flags:
    """For each user, whether the blocks fill the quota with items that no vector of length `longest` could beat.

    `passed_over` is the most items that each user's search may have to skip.
    """
    lacking, affinities = aisles.quota[aisle] + passed_over, np.empty(BLOCK, np.float32)
    for user, vector in enumerate(vectors):
        to_beat = longest * _length(vector)
        for block in range(aisles.block_offsets[aisle], aisles.block_offsets[aisle + 1]):
            if lacking[user] <= 0 or aisles.block_lengths[block] <= longest:
                break
            store(affinities, 0, BLOCK, _block_affinities(aisles, block, vector))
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
def _block_affinities(aisles: PoolTables, block: int, vector: Floats32) -> Lanes:
    sums = _fill(np.float32(0))
    for dimension in range(len(vector)):
        sums += vector[dimension] * _load(aisles.blocks, (block, dimension, 0), BLOCK)
    return sums


@formula
def _is_new_and_allowed(profile: Profile, item: int) -> bool:
    row = profile.row_of[item]
    return row == 0 or (row > profile.sizes[HISTORY_ROWS] and profile.state[row] != BARRED)
