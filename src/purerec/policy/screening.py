"""One quick pass over a problem's numbers. Only where it has a doubt do `checks` look for the fault."""

from functools import cache

import numpy as np

from purerec.policy.kernels.algebra import Matrix
from purerec.policy.kernels.definite import surely_definite
from purerec.policy.kernels.layout import GROUP
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.jit import kernel, leaf

# Users' problems share covariances, and proving one costs far more than reading it. So the digests of those
# proved are kept, each in one of four places. A race between threads can only lose an entry.
_PROVED, _ROW_SHIFT = np.zeros((2**12, 4), np.uint64), np.uint64(64 - 12)


def surely_valid(means: Matrix, covariances: Matrix, cells: Ints, numbers: tuple[Floats, ...]) -> bool:
    """Whether the means and `numbers` are finite, and each cell indexes a symmetric positive semi-definite matrix."""
    return _screen(means, covariances, cells, numbers, _keys(means.shape[1] ** 2 * means.itemsize // 4), _PROVED)


@cache
def _keys(words: int) -> np.ndarray:
    """Odd, so that no change to a single word leaves a digest as it was."""
    return np.random.default_rng().integers(2**32, size=words, dtype=np.uint32) | 1


@leaf
def _all_finite(values: Matrix) -> bool:
    finite, infinity = True, values.dtype.type(np.inf)
    for place in range(values.size):
        finite &= abs(values[place]) < infinity
    return finite


@leaf
def _digest(words: np.ndarray, cell: int, keys: np.ndarray) -> np.uint64:
    """A universal hash: two matrices share a digest with a chance of at most 2⁻³¹, whatever they hold."""
    digest = np.uint64(1)
    for place in range(keys.size):
        digest += np.uint64(words[cell, place]) * np.uint64(keys[place])
    return digest


@leaf
def _holds(proved: np.ndarray, digest: np.uint64) -> bool:
    return digest in proved[digest >> _ROW_SHIFT]


@leaf
def _keep(proved: np.ndarray, digest: np.uint64) -> None:
    places = proved[digest >> _ROW_SHIFT]
    places[0], places[1], places[2], places[3] = digest, places[0], places[1], places[2]


@kernel
def _screen(
    means: Matrix, covariances: Matrix, cells: Ints, numbers: tuple[Floats, ...], keys: np.ndarray, proved: np.ndarray
) -> bool:
    words = covariances.reshape(len(covariances), means.shape[1] ** 2).view(np.uint32)
    seen, digests = np.zeros(len(covariances), np.bool_), np.empty(cells.size, np.uint64)
    unproved, count = np.empty(cells.size + GROUP, np.int64), 0
    for cell in cells:
        if not 0 <= cell < seen.size:
            return False
        if not seen[cell]:
            seen[cell], unproved[count], digests[count] = True, cell, _digest(words, cell, keys)
            count += not _holds(proved, digests[count])
    for spare in range(count, count + GROUP):
        unproved[spare] = cells[0]
    if count and not surely_definite(covariances, unproved, count):
        return False
    for digest in digests[:count]:
        _keep(proved, digest)
    for values in numbers:
        if not _all_finite(values):
            return False
    return _all_finite(means.reshape(-1))
