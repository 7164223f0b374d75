from dataclasses import replace

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import purerec
from purerec.response.retrieval import index, pools
from purerec.response.retrieval.candidates import blocks_suffice
from tests.shop import make_shop


@pytest.fixture(scope="module")
def indexed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "MIN_INDEXED_ITEMS", 1000)
        patch.setattr(pools, "_EXACT_ITEMS", 64)
        yield purerec.fit(*make_shop(items=2000, repeats=False))


def utility(model):
    slates = model.recommend(explore=0, influence=0, seed=0)
    return (slates["response"] * slates["value"]).sum()


def test_the_index_keeps_nearly_all_of_exact_searchs_utility(indexed):
    exact = replace(
        indexed, responder=replace(indexed.responder, snapshot=replace(indexed.snapshot, item_clusters=None))
    )
    assert indexed.plan().scope.pools.overflows
    assert not exact.plan().scope.pools.overflows
    assert utility(indexed) > 0.98 * utility(exact)


def test_the_index_returns_only_eligible_items(indexed):
    slates = indexed.recommend(rules={"exclude_categories": ["c0", "c1"]}, seed=0)
    assert len(slates) == 3000
    assert (slates["item_id"].str.slice(1).cast(int) % 8 > 1).all()


def test_a_saved_index_gives_one_user_their_rows_of_the_batch(indexed, tmp_path):
    indexed.save(tmp_path / "model")
    alone = purerec.load(tmp_path / "model").recommend("u123", seed=0)
    assert_frame_equal(alone, indexed.recommend(seed=0).filter(user_id="u123"))


def test_the_index_is_skipped_just_where_enough_long_vectors_beat_all_that_it_holds(indexed):
    rng = np.random.default_rng(0)
    embeddings = indexed.snapshot.embeddings
    items = (rng.normal(size=embeddings.items.shape) * rng.lognormal(0, 5, (2000, 1))).astype(np.float32)
    snapshot = replace(indexed.snapshot, embeddings=replace(embeddings, items=items))
    laid = pools.build_pools(snapshot, [pools.CandidatePool(np.ones(2000, np.float32), 5)])
    tables, [(pool, longest, _)] = laid.tables, laid.overflows
    users, passed_over = rng.normal(size=(200, items.shape[1])).astype(np.float32), rng.integers(0, 15, 200)

    assert longest == pytest.approx(np.sort(np.linalg.norm(items, axis=1))[-65])
    unbeatable = (users @ items.T >= longest * np.linalg.norm(users, axis=1, keepdims=True)).sum(axis=1)
    expected = unbeatable >= 5 + passed_over
    assert 0 < expected.mean() < 1
    assert np.array_equal(blocks_suffice(tables, pool, longest, users, passed_over), expected)
