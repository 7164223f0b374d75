"""Each item's successors: the items that users chose soon after it."""

import numpy as np
from scipy import sparse

from purerec.response.embeddings.softmax import Choices
from purerec.response.snapshot import MAX_SUCCESSORS, Neighbours
from purerec.response.sparse_rows import heaviest

_REACH = 10  # places either way in a history
_BACKWARD = 0.4  # the weight of an item that came before, against one that came after


def fit_successors(choices: Choices) -> Neighbours:
    user, item, time, items = choices
    counts = sparse.csr_matrix((items, items), dtype=np.float32)
    for distance in range(1, _REACH + 1):
        before = np.flatnonzero(user[distance:] == user[:-distance])
        after = before + distance
        forward = np.where(time[before] == time[after], (1 + _BACKWARD) / 2, 1)
        weights = (np.concatenate((forward, 1 + _BACKWARD - forward)) / np.sqrt(distance)).astype(np.float32)
        pairs = item[np.concatenate((before, after))], item[np.concatenate((after, before))]
        counts += sparse.csr_matrix((weights, pairs), (items, items))
    counts.data /= np.repeat(np.sqrt(1 + counts @ np.ones(items, np.float32)), np.diff(counts.indptr))
    return Neighbours(*heaviest(counts, MAX_SUCCESSORS))
