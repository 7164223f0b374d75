"""Keeping the best few of a stream of scores, in a heap whose root is the worst one kept."""

from purerec.policy.kernels.inner import leaf
from purerec.runtime.arrays import Floats32, Ints32


@leaf
def offer(scores: Floats32, labels: Ints32, kept: int, score: float, label: int) -> int:
    """Add an entry, in place of the root if the heap is full, and return how many it holds."""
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
