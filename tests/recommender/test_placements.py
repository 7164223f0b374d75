"""What is particular to the placements that have a context."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import purerec
from purerec import Arm, Arms, Experiment, InputError
from purerec.response import ItemLists
from tests.shop import PER_THEME, START, THEMES

CONTEXTUAL = ("next", "basket", "similar")


def theme(item_id):
    return int(item_id[1:]) // PER_THEME


@pytest.mark.parametrize("placement", CONTEXTUAL)
def test_a_context_decides_a_strangers_slate(visits, placement):
    contexts = {"a": ["p013", "p015"], "b": ["p072"]}
    slates = visits.recommend(k=3, placement=placement, context=contexts, seed=0)
    assert [theme(item) for item in slates["item_id"]] == [1, 1, 1, 7, 7, 7]
    assert not slates["cold"].any()
    table = pl.DataFrame({"user_id": ["a", "b", "a"], "item_id": ["p013", "p072", "p015"]})
    assert_frame_equal(visits.recommend(k=3, placement=placement, context=table, seed=0), slates)
    assert_frame_equal(visits.recommend("b", k=3, placement=placement, context=["p072"], seed=0), slates.tail(3))


@pytest.mark.parametrize("placement", ["basket", "similar"])
def test_neither_the_context_nor_its_other_size_is_offered(visits, placement):
    plan = visits.plan(placement=placement, floor=0.001)
    assert not {"p010", "p011", "p015"} & set(plan.policy("a", context=["p015", "p010"])["item_id"])
    absent = plan.explain("a", ["p010", "p011"], context=["p010"]).absent
    assert absent["reason"].to_list() == ["it is in the context", "another size or colour of it is in the context"]


def test_the_order_of_a_context_counts_and_times_give_it(visits):
    plan = visits.plan(k=3, placement="next")
    forward, backward = (plan.recommend("a", 0, context=items) for items in (["p072", "p013"], ["p013", "p072"]))
    assert forward["response"].to_list() != backward["response"].to_list()
    timed = pl.DataFrame({"item_id": ["p013", "p072"], "time": [START + timedelta(minutes=1), START]})
    assert_frame_equal(plan.recommend("a", 0, context=timed), forward)


def test_an_unknown_item_in_a_context_is_skipped_and_counted(visits):
    plan = visits.plan(placement="next")
    with pytest.warns(UserWarning, match="context: skipped 1 of the items, such as 'new'"):
        slate = plan.recommend("a", 0, context=["p013", "new"])
    assert_frame_equal(slate, plan.recommend("a", 0, context=["p013"]))


@pytest.mark.parametrize(("placement", "item"), [("basket", "p100"), ("basket", "p101"), ("similar", "p101")])
def test_a_pin_yields_to_itself_or_its_other_size_in_the_context(visits, placement, item):
    slate = visits.recommend("a", 4, rules={"pin": {"item": "p100", "slot": 2}}, placement=placement, context=[item])
    assert (len(slate), "p100" in slate["item_id"]) == (4, False)


@pytest.mark.parametrize("repeats", [True, False])
def test_in_next_a_pin_that_was_just_seen_follows_the_repeats_setting(visits, repeats):
    learnt = {"next": replace(visits.placement_models.learnt["next"], repeats=repeats)}
    model = replace(visits, placement_models=replace(visits.placement_models, learnt=learnt))
    slate = model.recommend("a", 4, rules={"pin": {"item": "p100", "slot": 2}}, placement="next", context=["p100"])
    assert (len(slate), slate.filter(item_id="p100")["slot"].to_list()) == (4, [2] * repeats)


def test_an_exposure_share_is_priced_on_contexts(visits):
    even = [f"c{number}-0" for number in range(THEMES)]
    plan = visits.plan(4, {"exposure": {"where": {"category": even}, "min_share": 0.7}}, placement="basket")
    rng = np.random.default_rng(1)
    carts = [rng.integers(THEMES) * PER_THEME + rng.choice(PER_THEME, 1 + n % 3, replace=False) for n in range(600)]
    slates = plan.recommend(seed=0, context={f"a{n}": [f"p{item:03}" for item in cart] for n, cart in enumerate(carts)})
    assert slates.join(visits.items, on="item_id")["category"].is_in(even).mean() == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize("placement", CONTEXTUAL)
def test_each_placement_gives_reasons(visits, placement):
    explanation = visits.explain("a", k=3, placement=placement, context=["p013"])
    assert explanation.items.select(explanation.drivers).max_horizontal().min() > 1
    assert explanation.drivers[0].replace("_", " ") in str(explanation)


def test_the_log_keeps_the_placement_and_context_of_holdouts_too(visits):
    arms = Arms("x", (Arm("a", 0.4), Arm("b", 0.3, settings={"placement": "similar"}), Arm("none", 0.3, holdout=True)))
    with pytest.warns(UserWarning, match="context: skipped"):
        log = Experiment(visits, arms, placement="basket").recommend(range(30), 0, context=["p013", "new"])
    assert set(log.select("arm", "placement").rows()) == {("a", "basket"), ("b", "similar"), ("none", "basket")}
    assert [json.loads(text) for text in log["context"].unique()] == [["p013", "new"]]


def test_a_saved_model_serves_its_placements(visits, tmp_path):
    replace(visits, influences={"next": 0.3}).save(tmp_path / "model")
    loaded = purerec.load(tmp_path / "model")
    assert (loaded.plan(placement="next").settings.influence, loaded.influence) == (0.3, visits.influence)
    for placement in CONTEXTUAL:
        asked = {"placement": placement, "context": ["p013"], "influence": 1, "seed": 0}
        assert_frame_equal(loaded.recommend(**asked), visits.recommend(**asked))


def test_a_placement_that_a_model_lacks_is_refused_with_the_reason(visits):
    with pytest.raises(InputError, match=r"cannot serve the placement 'next', as .*fit.* It can serve home\."):
        purerec.load(Path(__file__).parents[1] / "stored/v1/model").plan(placement="next")
    with pytest.raises(InputError, match=r"placement is 'cart'\. Give home, next, basket, similar, "):
        visits.plan(placement="cart")
    with pytest.raises(InputError, match="placement is 'cart'"):
        visits.plan(rules={"placement": {"cart": {"max_per_category": 1}}})


def test_the_quick_vector_of_a_context_is_near_the_exact_one(model):
    embeddings, contexts = model.snapshot.embeddings, [[7], [], [3, 11, 19], list(range(0, 240, 4))]
    lists = ItemLists(np.cumsum([0, *map(len, contexts)]), np.concatenate(contexts).astype(np.int32))
    for context, quick, error in zip(contexts, embeddings.quick_fold_in(lists), (1e-5, 0, 0.1, 0.3), strict=True):
        exact = embeddings.fold_in(np.array(context, np.int32), np.zeros(len(context), np.float32))
        assert np.linalg.norm(quick - exact) <= error * np.linalg.norm(exact)
