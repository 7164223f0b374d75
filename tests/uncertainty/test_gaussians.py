from dataclasses import replace

import numpy as np

from purerec.response.histories import ItemLists


def chosen_vectors(snapshot, group=None, category=None):
    pairs = np.unique(np.stack([snapshot.histories.user, snapshot.histories.item], axis=1), axis=0)
    kept = np.ones(len(pairs), bool)
    kept &= group is None or snapshot.user_group[pairs[:, 0]] == group
    kept &= category is None or snapshot.item_category[pairs[:, 1]] == category
    return snapshot.embeddings.items[pairs[kept, 1]]


def test_the_root_is_the_whole_logs_gaussian(model):
    vectors = chosen_vectors(model.snapshot)
    np.testing.assert_allclose(model.gaussians.means[0], vectors.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(model.gaussians.covariances[0], np.cov(vectors.T, bias=True), atol=1e-5)


def test_a_cell_lies_between_its_own_estimate_and_its_categorys(model):
    gaussians = model.gaussians
    own = np.cov(chosen_vectors(model.snapshot, 1, 2).T, bias=True)
    cell, parent = gaussians.covariances[gaussians.cell_of[[1, -1], 2]]
    trust = np.vdot(cell - parent, own - parent) / np.vdot(own - parent, own - parent)
    assert 0 < trust < 1
    np.testing.assert_allclose(cell, trust * own + (1 - trust) * parent, atol=1e-5)
    assert np.linalg.eigvalsh(gaussians.covariances).min() > -1e-6


def test_a_users_history_in_a_category_narrows_it(model):
    def spread(personal):
        lists, events = ItemLists(np.array([0, 3]), np.arange(3, dtype=np.int32)), np.array([0, 10, 90], np.float32)
        return replace(model.gaussians, personal=personal).beliefs(model.snapshot, np.array([0]), lists, events).spread

    np.testing.assert_allclose(spread(True), [1, 0.5, 0.1])
    np.testing.assert_allclose(spread(False), 1)
