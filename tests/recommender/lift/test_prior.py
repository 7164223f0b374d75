"""The lift that is assumed until a log measures it."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import purerec
from tests.shop import make_shop


def test_with_no_log_the_plan_maximises_what_a_higher_rate_adds(plain_model):
    items = plain_model.explain("u007", explore=0.2).items
    assert items["times_had"].max() > 1 and items["new"].equals(items["times_had"] == 0, check_names=False)
    rate = -np.log(1 - items["response"].to_numpy()) * np.exp(0.1 + 0.6 / (3 + items["times_had"].to_numpy()))
    np.testing.assert_allclose(items["assumed_lift"], 1 - np.exp(-rate) - items["response"].to_numpy())
    np.testing.assert_allclose(items["utility"], items["assumed_lift"] * items["value"])


def test_each_time_that_a_user_has_an_item_is_counted(shop, plain_model):
    asked = {"rules": {"allow_items": ["p100"]}, "k": 1}
    days = pl.datetime_range(plain_model.end, pl.lit(plain_model.end).dt.offset_by("2d"), "1d", eager=True)
    history = pl.DataFrame({"user_id": "new", "item_id": "p100", "time": pl.concat([days, days])})
    explanation = plain_model.explain("new", history=history, **asked)
    assert "as they have had it 3 times" in str(explanation)


def test_an_assumed_figure_is_called_assumed_and_stays_out_of_the_lift_column(model):
    explanation = model.explain("u007")
    assert explanation.items["lift"].is_null().all() and model.policy("u007")["lift"].is_null().all()
    assert "The lift is assumed, not measured" in str(explanation) and "an assumed lift" in str(model)
    assert "assumed" not in str(model.explain("u007", lift=False))


@pytest.mark.parametrize("setting", [{"lift": False}, {"influence": 0}])
def test_without_the_prior_slates_go_by_response(plain_model, setting):
    policy = plain_model.policy("u007", **setting)
    np.testing.assert_allclose(policy["utility"], policy["response"] * policy["value"])
    plan = plain_model.plan(**setting)
    assert plain_model.plan(**plan.settings.keywords()).fingerprint == plan.fingerprint
    assert_frame_equal(plain_model.plan().with_settings(**setting).policy("u007"), policy)


def test_chances_that_already_hold_the_effect_of_display_take_no_prior(plain_model):
    given = {"items": ["p001", "p002"], "probabilities": [0.95, 0.5]}
    policy = plain_model.policy("u007", **given)
    np.testing.assert_allclose(policy["utility"], policy["response"] * policy["value"])
    clicks = make_shop(users=40, items=30, events_per_user=10).events.with_columns(event=pl.lit("click"))
    unclicked = clicks.with_columns(pl.col("item_id").shuffle(seed=0), event=pl.lit("impression"))
    model = purerec.fit(pl.concat([clicks, unclicked]))
    assert model.per_impression and not model.plan().adds_value and "assumed" not in str(model)
