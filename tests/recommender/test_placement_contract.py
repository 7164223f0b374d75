"""What holds in every placement, and in a toy one that takes only a class and a line in the table."""

from contextlib import ExitStack
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import purerec
from purerec import Arm, Arms, Experiment, Query
from purerec.data import Kind, read_log
from purerec.recommender import PLACEMENTS, Event, Placement, with_items
from tests.serve.running import ThreadServer
from tests.shop import START, make_visits


class Toy(Placement):
    """Of a user's candidates for the home page, it prefers those whose category came first at the fit."""

    name, title, meaning = "toy", "Toy", "the chance of nothing much"
    drivers = property(lambda self: {"popular": [0]})

    @classmethod
    def fit(cls, timeline):
        places = timeline.dataset.items["category"].rank("ordinal").to_numpy() - 1
        return {"appeal": np.linspace(5, -25, len(places), dtype=np.float32)[places]}

    def score(self, users, search, k):
        found = self.model.placement("home").score(users, search, k)
        features = self.arrays["appeal"][found.lists.items][None]
        return found._replace(stages=[expit(self.logit(features))], features=features)

    def logit(self, features):
        return features[0].astype(np.float64) - 6


def with_a_launch(events, items):
    """The second theme comes out in the last days, so that it is new, rising and the best seller."""
    is_new, start = pl.col("item_id").str.starts_with("p01"), events["time"].max() - timedelta(days=1)
    events = pl.concat([events, events.filter(is_new).with_columns(pl.col("user_id", "order_id") + "b")])
    return events.with_columns(
        time=pl.when(is_new).then(start + (pl.col("time") - START) / 150).otherwise("time")
    ), items


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """A model and its server, for the factual lists and for the other placements."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setitem(PLACEMENTS, "toy", Toy)
        models = {
            False: purerec.fit(*make_visits()),
            True: purerec.fit(*with_a_launch(*make_visits()), repeats="allow"),
        }
        found = {}
        for is_factual, model in models.items():
            model.save(path := tmp_path_factory.mktemp("contract") / "model")
            found[is_factual] = model, path, stack.enter_context(ThreadServer(path, path.parent / "log"))
        yield found


@pytest.fixture
def model(shops, placement):
    return shops[PLACEMENTS[placement].is_factual][0]


@pytest.fixture
def saved(shops, placement):
    return shops[PLACEMENTS[placement].is_factual][1]


@pytest.fixture
def server(shops, placement):
    return shops[PLACEMENTS[placement].is_factual][2]


@pytest.fixture
def past(shops, placement):
    """The history that a list of the user's own items needs."""
    kind = {"buy-again": Kind.PURCHASE, "recently-viewed": Kind.CLICK}.get(placement)
    return {"history": [Event(f"p01{item}", kind) for item in range(2, 10)]} if kind else {}


@pytest.fixture(params=[*PLACEMENTS, "toy"])
def placement(request):
    return request.param


def test_the_model_says_what_its_response_means(model, placement):
    assert (placement in model.placements) != PLACEMENTS[placement].is_factual
    assert model.placement(placement).meaning.startswith("the chance")
    assert model.placement(placement).meaning in repr(model)


def test_draws_follow_the_propensities_and_the_rules(model, placement, past):
    others = {name: {"stock": ["p001"]} for name in PLACEMENTS}
    rules = {"exclude_items": ["p014"], "placement": others | {placement: {"max_per_category": 2}}}
    plan = model.plan(4, rules, explore=0.2, influence=1, placement=placement)
    slates = plan.recommend(range(3000), 0, context=["p013"], **past).join(model.items, on="item_id")
    assert len(slates) == 4 * 3000
    assert "p014" not in slates["item_id"]
    assert slates.group_by("user_id", "category").len()["len"].max() == 2
    for keys, column in ((["item_id"], "propensity"), (["item_id", "slot"], "slot_propensity")):
        shown = slates.group_by(keys).agg(pl.col(column).first(), share=pl.len() / 3000)
        np.testing.assert_allclose(shown["share"], shown[column], atol=0.035)


def test_a_pin_takes_its_slot_however_far_it_is_from_the_context(model, placement, past):
    rules = {"max_per_category": 2, "placement": {placement: {"pin": {"item": "p100", "slot": 2}}}}
    plan = model.plan(4, rules, explore=0.2, influence=1, placement=placement)
    contexts = {"far": ["p013"], "near": ["p104", "p106"], "v1": ["p072"], "excluded": ["p013"]}
    slates = plan.recommend(seed=0, context=contexts, **past, exclude={"excluded": ["p100"]})
    pinned = slates.filter(item_id="p100").select("user_id", "slot", "propensity", "slot_propensity")
    assert sorted(pinned.rows()) == [(user, 2, 1, 1) for user in ("far", "near", "v1")]
    assert len(slates) == 16
    assert slates.join(model.items, on="item_id").group_by("user_id", "category").len()["len"].max() == 2
    assert (
        plan.explain("far", context=["p013"], **past)
        .items.filter(item_id="p100")["rules"][0]
        .startswith("pin (p100) +")
    )


def test_given_items_are_the_candidates_and_keep_their_responses(model, placement, past):
    plan, given = model.plan(3, placement=placement, floor=0.001), ["p012", "p015", "p016", "p018"]
    free = dict(plan.policy("a", context=["p013"], **past).select("item_id", "response").rows())
    for keywords in ({"items": given}, {"where": {"item_id": given}}):
        policy = plan.policy("a", context=["p013"], **past, **keywords)
        assert len(policy) >= 3 and set(policy["item_id"]) <= set(given)
        assert all(
            free.get(item, response) == response for item, response in policy.select("item_id", "response").rows()
        )
    reranked = plan.rerank("a", given, [0.01, 0.5, 0.3, 0.4], seed=0, context=["p013"], **past)
    assert reranked["item_id"].to_list() == ["p015", "p018", "p016"]


def test_explain_gives_the_policy_and_its_drivers(model, placement, past):
    plan = model.plan(3, {"exclude_items": ["p014"]}, placement=placement)
    explanation = plan.explain("a", ["p014"], context=["p013"], **past)
    policy = plan.policy("a", context=["p013"], **past).filter(pl.col("propensity") > 0)
    assert sorted(explanation.items["item_id", "propensity"].rows()) == sorted(policy["item_id", "propensity"].rows())
    assert explanation.items.select(explanation.drivers).max_horizontal().max() > 1
    assert explanation.absent["reason"][0] == "barred by exclude_items"


def test_a_saved_model_gives_the_same_slates(model, saved, placement, past):
    asked = {"placement": placement, "context": ["p013"], "influence": 1, "seed": 0, **past}
    assert_frame_equal(purerec.load(saved).recommend(["a", "v1"], **asked), model.recommend(["a", "v1"], **asked))


def test_a_new_item_leaves_the_others_in_place(model, placement, past):
    query = Query("a", context=["p013"], **past, exclude=["a-new"], seed=0, quiet=True)
    before, after = (
        one.recommend(query, 3, placement=placement, explore=0) for one in (model, with_items(model, {"a-new": {}}))
    )
    assert after["item_id"].to_list() == before["item_id"].to_list()


def test_each_arm_draws_from_its_own_plan_and_the_log_names_the_placement(model, placement, past):
    arms = Arms("x", (Arm("a", 0.4), Arm("b", 0.3, settings={"explore": 0.2}), Arm("none", 0.3, holdout=True)))
    experiment = Experiment(model, arms, 4, placement=placement)
    log = experiment.recommend(range(30), 0, context=["p013"], **past)
    assert set(log.select("arm", "placement").rows()) == {(arm.name, placement) for arm in arms.arms}
    for arm, plan in experiment.plans.items():
        rows = log.filter(arm=arm)
        alone = plan.recommend(rows["user_id"], 0, context=["p013"], **past).drop("slate_id")
        assert_frame_equal(rows.select(alone.columns), alone, check_dtypes=False)


def test_the_service_draws_from_the_same_policy_and_logs_the_request(model, server, placement, past):
    history = [{"item_id": event.item_id, "event": event.kind.name.lower()} for event in past.get("history", ())]
    slate = server.slate("new", k=4, placement=placement, context=["p012", "absent", "p014"], history=history)
    policy = dict(
        model.policy("new", 4, placement=placement, context=["p012", "p014"], **past)["item_id", "propensity"].rows()
    )
    assert [row["propensity"] for row in slate["items"]] == [policy[row["item_id"]] for row in slate["items"]]
    assert (len(slate["items"]), slate["unknown_items"]) == (4, 1)
    logged = read_log(server.log, ["item"]).rows.filter(slate_id=slate["slate_id"])
    assert logged.select("placement", "context").row(0) == (placement, ["p012", "absent", "p014"])
