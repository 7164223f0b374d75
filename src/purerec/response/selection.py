"""Keeping the best few scores: of a stream, in a heap, or of an array, by a threshold."""

import numpy as np

from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.jit import leaf


@leaf
def heap_push(scores: Floats32, labels: Ints32, kept: int, score: float, label: int) -> int:
    """Add an entry to a heap whose root is its worst, in place of that if it is full. Return how many it holds."""
    if kept < len(scores):
        place = kept
        while place > 0 and scores[(place - 1) // 2] > score:
            parent = (place - 1) // 2
            scores[place], labels[place] = scores[parent], labels[parent]
            place = parent
        kept += 1
    else:
        place = 0
        while 2 * place + 1 < kept:
            child = 2 * place + 1
            child += child + 1 < kept and scores[child + 1] < scores[child]
            if scores[child] >= score:
                break
            scores[place], labels[place] = scores[child], labels[child]
            place = child
    scores[place], labels[place] = score, label
    return kept


@leaf
def select_best(score_bits: Ints32, quota: int, places: Ints32) -> int:
    """Write the places of the `quota` highest scores above 0, and return how many there are. Ties go to the last.

    The bits of float32 scores rise with them. Halving their range takes a few SIMD counts, and no unpredictable branch.
    """
    low, high, above_high = np.int32(0), np.int32(0), np.int32(0)
    for place in range(len(score_bits)):
        high = score_bits[place] if score_bits[place] > high else high
    if high == 0:
        return 0
    while high - low > 1 and above_high < quota:
        middle, above = np.int32(low + (high - low) // 2), np.int32(0)
        for place in range(len(score_bits)):
            above = np.int32(above + (score_bits[place] > middle))
        if above > quota:
            low = middle
        else:
            high, above_high = middle, above
    kept, ties, place = 0, quota - above_high, len(score_bits) - 1
    while ties > 0 and place >= 0:
        places[kept] = place
        kept += score_bits[place] >= high
        ties -= score_bits[place] == high
        place -= 1
    for rest in range(place, -1, -1):  # The usual case, in which no step waits for the count of ties.
        places[np.uint64(kept)] = rest
        kept += score_bits[np.uint64(rest)] > high
    return kept
