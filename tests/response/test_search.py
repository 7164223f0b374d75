"""The kernels against plain NumPy."""

import numpy as np
import pytest

from purerec.response.histories import ItemLists
from purerec.response.retrieval.pools import Breadth, CandidatePool, build_pools
from purerec.response.search import RepeatFilter, Search, find_candidates
from purerec.response.selection import select_best
from purerec.response.snapshot import NEIGHBOURS
from purerec.response.user_states import states_of

USERS = np.arange(0, 300, 37)


def search(snapshot, pools, breadth=None, repeat_filter=RepeatFilter.SEEN):
    nothing = ItemLists.empty(len(USERS))
    laid = build_pools(snapshot, pools, breadth)
    found = find_candidates(snapshot, states_of(snapshot, USERS), Search(laid, int(repeat_filter), nothing, nothing))
    return found, np.split(found.lists.items, found.lists.offsets[1:-1])


def history(snapshot, user):
    rows = slice(*snapshot.histories.offsets[user : user + 2])
    return snapshot.histories.item[rows], snapshot.histories.time[rows]


def test_candidates_hold_the_largest_weighted_affinities(model):
    snapshot = model.snapshot
    weights = (np.random.default_rng(0).lognormal(0, 2, 240) * (np.arange(240) % 5 > 0)).astype(np.float32)
    for user, items in zip(USERS, search(snapshot, [CandidatePool(weights, 6)])[1], strict=True):
        scores = snapshot.embeddings.items @ snapshot.embeddings.users[user] * weights
        scores[history(snapshot, user)[0]] = -np.inf
        assert set(np.argsort(-scores)[:6]) <= set(items)
        assert weights[items].all()
        assert not set(items) & set(history(snapshot, user)[0])
        assert len(set(items)) == len(items) <= 18


def test_breadth_reaches_every_category(model):
    for items in search(model.snapshot, [CandidatePool(np.ones(240, np.float32), 2)], Breadth(8, 3, 3))[1]:
        assert np.bincount(model.snapshot.item_category[items], minlength=8).min() >= 3


def test_neighbours_are_mostly_of_the_same_category(model):
    neighbours = model.snapshot.neighbours
    assert np.diff(neighbours.offsets).max() == NEIGHBOURS
    owner = np.repeat(np.arange(240), np.diff(neighbours.offsets))
    assert (owner != neighbours.item).all()
    assert np.average(owner % 8 == neighbours.item % 8, weights=neighbours.similarity) > 0.5


def test_folding_a_history_in_gives_the_fitted_vector(model):
    embeddings = model.snapshot.embeddings
    for user in USERS:
        error = embeddings.fold_in(*history(model.snapshot, user)) - embeddings.users[user]
        assert np.linalg.norm(error) < 0.15 * np.linalg.norm(embeddings.users[user])


@pytest.mark.parametrize("seed", range(20))
def test_select_best_keeps_the_highest_positive_scores(seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice([0, 0.5, 0.5, *rng.lognormal(0, 9, 30)], rng.integers(0, 80)).astype(np.float32)
    quota, places = rng.integers(1, 60), np.empty(81, np.int32)
    kept = places[: select_best(scores.view(np.int32), quota, places)]
    assert sorted(scores[kept]) == sorted(scores[scores > 0])[-quota:]
    assert len(set(kept)) == len(kept)


def test_a_capped_pool_lists_the_categories_in_rotation(model):
    category = model.snapshot.item_category
    weights = np.where(category == 0, 1000, 1).astype(np.float32)
    plain, rotated = (
        build_pools(model.snapshot, [CandidatePool(weights, 16, cap)]).tables.popular_items[:16] for cap in (0, 2)
    )
    assert (category[plain] == 0).all()
    assert np.bincount(category[rotated]).tolist() == [2] * 8
