"""Learning what follows what from short histories, and leaving it out where nothing does."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.recommender.updates import with_items
from purerec.response.embeddings.softmax import Choices, fit_softmax
from purerec.response.retrieval.successors import fit_successors
from tests.shop import START

USERS, ITEMS, STEPS = 2000, 400, 6


def walks(strides):
    """Each user starts at a random item, and each week moves on by one of `strides`."""
    rng = np.random.default_rng(0)
    steps = np.hstack((rng.integers(ITEMS, size=(USERS, 1)), rng.choice(strides, (USERS, STEPS - 1))))
    weeks = np.arange(STEPS) + rng.integers(12, size=(USERS, 1))
    return pl.DataFrame(
        {
            "user_id": np.arange(USERS).repeat(STEPS),
            "item_id": [f"p{item:03}" for item in (steps.cumsum(axis=1) % ITEMS).ravel()],
            "timestamp": [START + timedelta(weeks=week) for week in weeks.ravel().tolist()],
        }
    )


@pytest.fixture(scope="module")
def walkers():
    return purerec.fit(walks([1, 2, 3]), repeats="exclude")


def ahead(model, start):
    """How far ahead of a visitor's one item their three best items are."""
    slate = model.recommend("visitor", history=[f"p{start:03}"], k=3, explore=0, influence=0)
    return (slate["item_id"].str.slice(1).cast(int).to_numpy() - start) % ITEMS


def test_slates_hold_what_follows_and_not_what_came_before(walkers):
    assert np.mean([ahead(walkers, start) <= 12 for start in range(0, ITEMS, 10)]) > 0.95


def test_it_survives_saving_and_a_new_item(walkers, tmp_path):
    walkers.save(tmp_path / "model")
    grown = with_items(purerec.load(tmp_path / "model"), {"a first item": {}})
    assert len(grown.snapshot.next_items.bias) == ITEMS + 1
    pairs = ["7"] * ITEMS, [f"p{item:03}" for item in range(ITEMS)]
    np.testing.assert_allclose(grown.predict(*pairs)["response"], walkers.predict(*pairs)["response"], rtol=1e-4)


def test_it_switches_itself_off_where_nothing_follows():
    assert not len(purerec.fit(walks(np.arange(1, ITEMS)), repeats="exclude").snapshot.next_items.bias)


def test_items_of_one_taste_point_the_same_way():
    rng = np.random.default_rng(0)
    user = np.arange(600, dtype=np.int32).repeat(6)
    item = np.concatenate([rng.permutation(20)[:6] * 5 + one % 5 for one in range(600)]).astype(np.int32)
    choices = Choices(user, item, np.tile(np.arange(-6, 0, dtype=np.float32), 600), items=101)
    vectors, _ = fit_softmax(choices, epochs=8, start=None, seed=0)
    directions = vectors[:100] / np.linalg.norm(vectors[:100], axis=1, keepdims=True)
    nearest = np.argsort(-directions @ directions.T, axis=1)[:, :10]
    assert (nearest % 5 == np.arange(100)[:, None] % 5).all()
    assert not vectors[100].any()


def test_successors_follow_their_definition():
    user, item, time = np.int32([0, 0, 0, 1, 1]), np.int32([0, 1, 2, 1, 0]), np.float32([-3, -2, -1, -1, -1])
    offsets, others, strengths = fit_successors(Choices(user, item, time, items=3))
    counts = np.array([1 + 0.7, 2**-0.5])  # Item 1 came next once, and once at the same time. Item 2 came second.
    assert others[: offsets[1]].tolist() == [1, 2]
    np.testing.assert_allclose(strengths[: offsets[1]], counts / np.sqrt(1 + counts.sum()), rtol=1e-6)
