"""The neighbours of a log with no times, against dense NumPy."""

import numpy as np

from purerec.response.histories import Histories
from purerec.response.retrieval.neighbours import fit_neighbours

USERS, ITEMS, TOWNS, CHOSEN = 1600, 800, 8, 9


def test_without_times_lists_are_long_and_add_the_graph_filter():
    rng = np.random.default_rng(0)
    appeal, town = rng.lognormal(0, 0.5, ITEMS), np.arange(ITEMS) % TOWNS
    liking = [appeal * np.where(town == user % TOWNS, 100, 1) for user in range(USERS)]
    chosen = np.array([rng.choice(ITEMS, CHOSEN, replace=False, p=row / row.sum()) for row in liking], np.int32)
    zeros = np.zeros(chosen.size, np.float32)
    histories = Histories(np.arange(USERS + 1) * CHOSEN, chosen.ravel(), zeros, zeros.astype(np.int8))
    offsets, items, similarities = fit_neighbours(histories, zeros == 0, ITEMS)

    matrix = np.zeros((USERS, ITEMS))
    np.put_along_axis(matrix, chosen, 1, axis=1)
    buyers = np.maximum(matrix.sum(axis=0), 1)
    vectors = np.linalg.svd(matrix / np.sqrt(CHOSEN * buyers), full_matrices=False)[2][:TOWNS].T
    together = 2 * matrix.T @ matrix / np.sqrt(CHOSEN * np.outer(buyers + 5, buyers + 5))
    smooth = 0.4 * np.sqrt(CHOSEN) * vectors @ vectors.T * np.sqrt(buyers / buyers[:, None])
    owners = np.repeat(np.arange(ITEMS), np.diff(offsets))
    added = similarities - together[owners, items]
    assert np.abs(added - smooth[owners, items]).mean() < 0.05 * smooth[owners, items].mean()
    assert np.diff(offsets).max() > 96
    assert (np.diff(similarities)[np.diff(owners) == 0] <= 0).all()
