"""A query means the same however it is given, and a caller's candidates are batched like any others."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from purerec import InputError, Query

SOME = ["p001", "p002", "p009", "p017", "p030"]


def test_a_query_and_keywords_give_the_same_slates(model):
    keywords = {"history": ["p002"], "exclude": ["p009"], "where": {"category": "c1"}}
    assert_frame_equal(model.recommend(Query("u001", seed=3, **keywords)), model.recommend("u001", seed=3, **keywords))
    with pytest.raises(TypeError, match="exlcude"):
        model.plan().recommend("u001", exlcude=["p009"])


def test_many_users_reranked_together_get_what_each_gets_alone(model):
    scores = pl.DataFrame(
        [(f"u{user:03}", f"p{(7 * user + 3 * at) % 240:03}", 0.01 * (1 + at)) for user in range(5) for at in range(8)],
        ["user_id", "item_id", "probability"],
        orient="row",
    )
    plan = model.plan(3, explore=0.2)
    alone = [
        plan.rerank(user, rows["item_id"], rows["probability"], seed=1)
        for (user,), rows in scores.group_by("user_id", maintain_order=True)
    ]
    assert_frame_equal(plan.recommend(seed=1, items=scores), pl.concat(alone))


def test_a_filter_by_ids_lists_candidates_and_rules_nothing_out(model):
    where = {"item_id": SOME, "category": "c1"}
    batch = model.plan().resolve(["u001", "u002"], where=where).batch(0, 2)
    assert (batch.given.items.tolist(), len(batch.excluded.items)) == ([1, 9, 17] * 2, 0)
    assert sorted(model.recommend("u001", where=where)["item_id"]) == ["p001", "p009", "p017"]
    assert sorted(model.recommend("u001", items=SOME[:3], where={"item_id": SOME[1:]})["item_id"]) == SOME[1:3]


def test_probabilities_need_their_items(model):
    with pytest.raises(InputError, match="probabilities go with one list of items"):
        model.recommend("u001", probabilities=[0.1])
