import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import purerec
from purerec.cli.app import app
from purerec.recommender.explain.dimensions import belief_shifts
from purerec.recommender.explain.drivers import shapley_values
from purerec.response.features.table import FEATURES
from tests.shop import make_shop


@pytest.fixture(scope="module")
def one_time_shop():
    return make_shop(repeats=False)


@pytest.fixture(scope="module")
def one_time_model(one_time_shop):
    """Its response rests on the embeddings, so showing an item has an effect."""
    return purerec.fit(*one_time_shop, repeats="exclude")


def test_items_are_the_policys_and_their_parts_add_up(one_time_model):
    items = one_time_model.explain("u001", influence=0.5).items
    policy = one_time_model.policy("u001", influence=0.5).filter(pl.col("propensity") > 0)
    assert dict(items.select("item_id", "propensity").rows()) == dict(policy.select("item_id", "propensity").rows())
    assert items["display_effect"].abs().max() > 0
    parts = items["response"] * items["counted_value"] + 0.5 * items["display_effect"]
    np.testing.assert_allclose(items["utility"], parts, rtol=1e-4)


def test_drivers_account_for_the_differences_in_odds(model, shop):
    items = model.explain("u001", rules={"min_new_items": 3}).items
    bought = shop.events.filter(user_id="u001")["item_id"]
    assert items["new"].equals(~items["item_id"].is_in(bought.implode()))
    np.testing.assert_allclose(items.filter("new")["bought_before"], 1, rtol=1e-5)
    assert items.filter(~pl.col("new"))["bought_before"].min() > 1
    # response = activity × odds / (1 + odds), so 1 / response is a straight line in 1 / (the product of the factors).
    inverse = 1 / (items["bought_before"] * items["like_their_items"] * items["popular"]).to_numpy()
    line = np.polyfit(inverse, 1 / items["response"], 1)
    np.testing.assert_allclose(np.polyval(line, inverse), 1 / items["response"], rtol=1e-3)


def test_a_linear_head_gives_each_driver_its_own_terms(model):
    heads = model.responder.heads
    weights = np.zeros(len(FEATURES), np.float32)
    weights[[FEATURES.index(name) for name in ("seen", "affinity", "trend")]] = 1, 2, 3
    head = replace(heads.engagement.head, weights=weights, leaves=0 * heads.engagement.head.leaves)
    drivers, ones = model.placement("home").drivers, np.ones((len(FEATURES), 1), np.float32)
    values = shapley_values(lambda mixed: head.logit(mixed, mixed.shape[1]), [*drivers.values()], ones, 0 * ones)
    assert dict(zip(drivers, values[:, 0], strict=True)) == pytest.approx(
        {"bought_before": 1, "like_their_items": 2, "popular": 3}, abs=1e-5
    )


def test_dimensions_split_the_linear_posterior_and_sum_to_about_the_display_effect(one_time_model):
    plan = one_time_model.plan(influence=1)
    (solved,) = plan.map_solved(lambda solved: solved, plan.resolve("u001"))
    batch, policy = solved.problems, solved.solution.policy
    w, covariances = batch.stages[0].w[0], batch.covariances[batch.cells] * batch.spread[:, None, None]
    linear = purerec.Problem(batch.means, covariances, np.arange(len(policy)), purerec.Linear(w), batch.display)
    shifts = linear.posterior_utility(policy) - linear.prior_utility()
    np.testing.assert_allclose(belief_shifts(batch, policy) @ w, shifts, rtol=1e-3, atol=1e-6)
    explanation = plan.explain("u001")
    effect = (explanation.items["propensity"] * explanation.items["display_effect"]).sum()
    assert explanation.dimensions["from_uncertainty"].sum() == pytest.approx(effect, rel=0.3)


def test_each_kind_of_absence_has_its_reason(one_time_model, one_time_shop):
    top = one_time_model.recommend("u001", 3, explore=0, influence=0)["item_id"].to_list()
    bought = one_time_shop.events.filter(user_id="u001")["item_id"][0]
    weak = one_time_model.policy("u001")["item_id"][-1]
    rules = {"exclude_items": top[:1]}
    asked = ["nothing", top[0], top[1], top[2], bought, weak]
    explanation = one_time_model.explain("u001", asked, rules=rules, exclude=top[1:2], explore=0, influence=0)
    reasons = dict(explanation.absent.select("item_id", "reason").rows())
    assert reasons.pop(weak).startswith("outscored: response ")
    assert reasons == {
        "nothing": "the model has no such item",
        top[0]: "barred by exclude_items",
        top[1]: "excluded in this call",
        bought: "the user has had it, and repeats are excluded",
    }


def test_rules_are_named_for_the_items_that_they_moved(model):
    settings = {"k": 6, "explore": 0, "influence": 0}
    free = set(model.recommend("u001", **settings)["item_id"])
    explanation = model.explain("u001", rules={"max_per_category": 1, "exclude_items": ["p239"]}, **settings)
    shown = set(explanation.items["item_id"])
    assert shown != free
    moved = dict(explanation.items.filter(pl.col("rules") != "").select("item_id", "rules").rows())
    assert moved == dict.fromkeys(shown - free, "max_per_category +1.00")
    reasons = dict(explanation.absent.select("item_id", "reason").rows())
    assert reasons == dict.fromkeys(free - shown, "kept out by max_per_category, else its propensity is 1.00")


def test_a_stranger_and_a_user_with_nothing_left(model, shop):
    assert "who has no history" in str(model.explain("stranger"))
    nothing = model.explain("u001", "p001", exclude=shop.items["item_id"])
    assert nothing.items.is_empty()
    assert "p001 (c1): excluded in this call" in str(nothing)


def test_the_commands(model_path, tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('max_per_category = 2\n[[exposure]]\nwhere = { brand = "Private" }\nmin_share = 0.6\n')

    def run(command, *options):
        result = CliRunner().invoke(app, [command, str(model_path), "--rules", str(rules), *options])
        assert result.exit_code == 0, result.output
        return result

    text = run("explain", "--user", "u001", "--item", "\x1b[2Jx").stdout
    assert "bought before ×" in text and "exposure bonus +" in text and "\x1b" not in text
    assert (
        sum(item["propensity"] for item in json.loads(run("explain", "--user", "u001", "--json").stdout)["items"]) == 10
    )
    assert "60.0%" in run("costs").stdout
    names = [row["rule"] for row in json.loads(run("costs", "--json").stdout)]
    assert names == ["max_per_category", "exposure (brand = Private)", "all rules"]


def test_a_log_of_only_users_and_items(shop):
    model = purerec.fit(shop.events.head(400).select("user_id", "item_id"))
    explanation = model.explain("u001", rules={"min_new_items": 2, "relevance_floor": 0.9})
    assert explanation.items["propensity"].sum() == 10
    assert "None" not in str(explanation)
    with pytest.raises(purerec.InputError, match="max_per_category needs categories"):
        model.plan(rules={"max_per_category": 2})
