"""What holds in every placement, and in a toy one that takes only a class and a line in the table."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import purerec
from purerec import Arm, Arms, Experiment, Query
from purerec.data import read_log
from purerec.recommender import PLACEMENTS, Placement, with_items
from tests.serve.running import ThreadServer
from tests.shop import make_visits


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


@pytest.fixture(scope="module")
def model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PLACEMENTS, "toy", Toy)
        yield purerec.fit(*make_visits())


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("contract") / "model")
    return path


@pytest.fixture(scope="module")
def server(saved):
    with ThreadServer(saved, saved.parent / "log") as server:
        yield server


@pytest.fixture(params=[*PLACEMENTS, "toy"])
def placement(request):
    return request.param


def test_the_model_says_what_its_response_means(model, placement):
    assert placement in model.placements
    assert model.placement(placement).meaning.startswith("the chance")
    assert model.placement(placement).meaning in repr(model)


def test_draws_follow_the_propensities_and_the_rules(model, placement):
    others = {name: {"stock": ["p001"]} for name in PLACEMENTS}
    rules = {"exclude_items": ["p014"], "placement": others | {placement: {"max_per_category": 2}}}
    plan = model.plan(4, rules, explore=0.2, influence=1, placement=placement)
    slates = plan.recommend(range(3000), 0, context=["p013"]).join(model.items, on="item_id")
    assert len(slates) == 4 * 3000
    assert "p014" not in slates["item_id"]
    assert slates.group_by("user_id", "category").len()["len"].max() == 2
    for keys, column in ((["item_id"], "propensity"), (["item_id", "slot"], "slot_propensity")):
        shown = slates.group_by(keys).agg(pl.col(column).first(), share=pl.len() / 3000)
        np.testing.assert_allclose(shown["share"], shown[column], atol=0.035)


def test_a_pin_takes_its_slot_however_far_it_is_from_the_context(model, placement):
    rules = {"max_per_category": 2, "placement": {placement: {"pin": {"item": "p100", "slot": 2}}}}
    plan = model.plan(4, rules, explore=0.2, influence=1, placement=placement)
    contexts = {"far": ["p013"], "near": ["p104", "p106"], "v1": ["p072"], "excluded": ["p013"]}
    slates = plan.recommend(seed=0, context=contexts, exclude={"excluded": ["p100"]})
    pinned = slates.filter(item_id="p100").select("user_id", "slot", "propensity", "slot_propensity")
    assert sorted(pinned.rows()) == [(user, 2, 1, 1) for user in ("far", "near", "v1")]
    assert len(slates) == 16
    assert slates.join(model.items, on="item_id").group_by("user_id", "category").len()["len"].max() == 2
    assert plan.explain("far", context=["p013"]).items.filter(item_id="p100")["rules"][0].startswith("pin (p100) +")


def test_given_items_are_the_candidates_and_keep_their_responses(model, placement):
    plan, given = model.plan(3, placement=placement, floor=0.001), ["p012", "p015", "p016", "p018"]
    free = dict(plan.policy("a", context=["p013"]).select("item_id", "response").rows())
    for keywords in ({"items": given}, {"where": {"item_id": given}}):
        policy = plan.policy("a", context=["p013"], **keywords)
        assert len(policy) >= 3 and set(policy["item_id"]) <= set(given)
        assert all(
            free.get(item, response) == response for item, response in policy.select("item_id", "response").rows()
        )
    reranked = plan.rerank("a", given, [0.01, 0.5, 0.3, 0.4], seed=0, context=["p013"])
    assert reranked["item_id"].to_list() == ["p015", "p018", "p016"]


def test_explain_gives_the_policy_and_its_drivers(model, placement):
    plan = model.plan(3, {"exclude_items": ["p014"]}, placement=placement)
    explanation = plan.explain("a", ["p014"], context=["p013"])
    policy = plan.policy("a", context=["p013"]).filter(pl.col("propensity") > 0)
    assert sorted(explanation.items["item_id", "propensity"].rows()) == sorted(policy["item_id", "propensity"].rows())
    assert explanation.items.select(explanation.drivers).max_horizontal().max() > 1
    assert explanation.absent["reason"][0] == "barred by exclude_items"


def test_a_saved_model_gives_the_same_slates(model, saved, placement):
    asked = {"placement": placement, "context": ["p013"], "influence": 1, "seed": 0}
    assert_frame_equal(purerec.load(saved).recommend(["a", "v1"], **asked), model.recommend(["a", "v1"], **asked))


def test_a_new_item_leaves_the_others_in_place(model, placement):
    query = Query("a", context=["p013"], exclude=["a-new"], seed=0, quiet=True)
    before, after = (
        one.recommend(query, 3, placement=placement, explore=0) for one in (model, with_items(model, {"a-new": {}}))
    )
    assert after["item_id"].to_list() == before["item_id"].to_list()


def test_each_arm_draws_from_its_own_plan_and_the_log_names_the_placement(model, placement):
    arms = Arms("x", (Arm("a", 0.4), Arm("b", 0.3, settings={"explore": 0.2}), Arm("none", 0.3, holdout=True)))
    experiment = Experiment(model, arms, 4, placement=placement)
    log = experiment.recommend(range(30), 0, context=["p013"])
    assert set(log.select("arm", "placement").rows()) == {(arm.name, placement) for arm in arms.arms}
    for arm, plan in experiment.plans.items():
        rows = log.filter(arm=arm)
        alone = plan.recommend(rows["user_id"], 0, context=["p013"]).drop("slate_id")
        assert_frame_equal(rows.select(alone.columns), alone, check_dtypes=False)


def test_the_service_draws_from_the_same_policy_and_logs_the_request(model, server, placement):
    slate = server.slate("new", k=4, placement=placement, context=["p012", "absent", "p014"])
    policy = dict(model.policy("new", 4, placement=placement, context=["p012", "p014"])["item_id", "propensity"].rows())
    assert [row["propensity"] for row in slate["items"]] == [policy[row["item_id"]] for row in slate["items"]]
    assert (len(slate["items"]), slate["unknown_items"]) == (4, 1)
    logged = read_log(server.log, ["item"]).rows.filter(slate_id=slate["slate_id"])
    assert logged.select("placement", "context").row(0) == (placement, ["p012", "absent", "p014"])
