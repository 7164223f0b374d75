"""One user's `Limits` from a batch's rules, relaxed where their candidates cannot meet them."""

import numpy as np

from purerec.policy.constraints.capped_simplex import MASS_ERROR, dot
from purerec.policy.constraints.limits import BatchLimits, Limits
from purerec.policy.constraints.linear_programme import maximise_under_slate_rules
from purerec.runtime.arrays import Floats, Ints, Ints32
from purerec.runtime.jit import inner, kernel, leaf


@inner
def crowded_categories(codes: Ints32, most: int) -> tuple[Ints32, int]:
    """Number the categories with more than `most` candidates from 0, in order of appearance; the rest get -1."""
    buckets = 2
    while buckets < 2 * codes.size:
        buckets *= 2
    code_in, count_in, number_of = np.zeros(buckets, np.int32), np.zeros(buckets, np.int32), np.zeros(buckets, np.int32)
    category = np.empty(codes.size, np.int32)
    for row in range(codes.size):
        bucket = (codes[row] * 2654435761 >> 8) & (buckets - 1)
        while count_in[bucket] and code_in[bucket] != codes[row]:
            bucket = (bucket + 1) & (buckets - 1)
        code_in[bucket], category[row] = codes[row], bucket
        count_in[bucket] += 1
    crowded = 0
    for row in range(codes.size):
        bucket = category[row]
        if codes[row] >= 0 and count_in[bucket] > most and number_of[bucket] == 0:
            crowded += 1
            number_of[bucket] = crowded
        category[row] = number_of[bucket] - 1
    return category, crowded


@leaf
def _floor_with_room_for_new(floor: float, old: Ints, new: Ints, most: Ints, min_new: int) -> float:
    """The largest propensity up to `floor` for the old items that leaves the capped categories room for min_new."""
    while True:  # Newton's method from the right on a concave, piecewise linear function
        room, slope = float(new[-1]), 0
        for code in range(new.size - 1):
            left = most[code] - floor * old[code]
            room += min(left, new[code])
            slope += old[code] if left < new[code] else 0
        if room >= min_new - MASS_ERROR or slope == 0:
            return floor
        floor = max(floor - (min_new - room) / slope, 0.0)


@kernel
def slate_limits(batch: BatchLimits, start: int, stop: int) -> Limits:
    """`user_limits` without the relevance bound: the rules that every single slate keeps, and the floor."""
    candidates, most = stop - start, batch.max_per_category
    capped = 0 < most < batch.k
    category, categories = crowded_categories(batch.category[start : stop if capped else start], most)
    is_new: Floats = np.empty(candidates if batch.min_new > 0 else 0)
    pinned = batch.pinned[start:stop]
    # For each category, and last for code -1: its old and new items that are not pinned, and the slots left to them.
    old, new, room = (
        np.zeros(categories + 1, np.int64),
        np.zeros(categories + 1, np.int64),
        np.empty(categories + 1, np.int64),
    )
    for code in range(categories + 1):
        room[code] = most
    pins = new_pins = 0
    for row in range(candidates):
        code, novel = category[row] if categories else -1, is_new.size > 0 and batch.new[start + row]
        if is_new.size:
            is_new[row] = novel
        if pinned.size and pinned[row]:
            room[code], pins, new_pins = max(room[code] - 1, 0), pins + 1, new_pins + novel
        else:
            old[code], new[code] = old[code] + (not novel), new[code] + novel

    places, new_places, all_old, floor = pins + old[-1] + new[-1], new[-1], old[-1], batch.floor
    for code in range(categories):
        floor = min(floor, room[code] / max(old[code] + new[code], 1))
        places, new_places, all_old = places + room[code], new_places + min(new[code], room[code]), all_old + old[code]
    size = max(min(batch.k, places), 1)
    free = max(size - pins, 0)
    floor, more_new = min(floor, free / max(candidates - pins, 1)), min(batch.min_new - new_pins, free, new_places)
    if more_new > 0 and all_old > 0:
        floor = _floor_with_room_for_new(min(floor, (free - more_new) / all_old), old, new, room, more_new)
    return Limits(
        floor=floor / size,
        cap=1 / size,
        category=category,
        categories=categories,
        category_cap=most / size if categories else 1.0,
        new=is_new,
        min_new=(more_new + new_pins) / size,
        relevance=is_new[:0],
        min_relevance=0.0,
        pinned=pinned,
    )


@inner
def _with_bounds(limits: Limits, floor: float, relevance: Floats, min_relevance: float) -> Limits:
    return Limits(
        floor=floor,
        cap=limits.cap,
        category=limits.category,
        categories=limits.categories,
        category_cap=limits.category_cap,
        new=limits.new,
        min_new=limits.min_new,
        relevance=relevance,
        min_relevance=min_relevance,
        pinned=limits.pinned,
    )


@kernel
def user_limits(batch: BatchLimits, start: int, stop: int) -> Limits:
    """
    The limits of the user whose candidates are rows start:stop, always feasible. Their slate has 1 / cap items: k, or
    as many as their candidates and the category cap allow. With too few new items they get all that fit.
    """
    limits = slate_limits(batch, start, stop)
    if batch.relevance_floor <= 0.0:
        return limits
    relevance, policy = batch.relevance[start:stop], np.empty(stop - start)
    maximise_under_slate_rules(relevance, _with_bounds(limits, 0.0, relevance, 0.0), policy)
    best = dot(relevance, policy)
    bound, floor = best - (1.0 - batch.relevance_floor) * abs(best), limits.floor
    if floor > 0.0:
        maximise_under_slate_rules(relevance, limits, policy)
        floored = dot(relevance, policy)
        if floored < bound:  # a mix of the two policies meets the bound, with this much of the floor
            floor *= (best - bound) / (best - floored)
    return _with_bounds(limits, floor, relevance, bound)
