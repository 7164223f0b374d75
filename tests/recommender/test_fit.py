from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from tests.shop import START, make_shop

TOP_K = {"explore": 0, "influence": 0}
SPLIT = START + timedelta(days=172)


def hits(slates, later):
    return len(slates.join(later, on=["user_id", "item_id"], how="semi"))


def favourite_share(slates):
    user, item = (slates[name].str.slice(1).cast(int) for name in ("user_id", "item_id"))
    return (user % 8 == item % 8).mean()


@pytest.fixture(scope="module")
def earlier_model(shop):
    return purerec.fit(shop.events.filter(pl.col("timestamp") < SPLIT), shop.items, shop.users, "engagement")


def test_beats_popularity_on_later_events(shop, earlier_model):
    earlier, later = shop.events.filter(pl.col("timestamp") < SPLIT), shop.events.filter(pl.col("timestamp") >= SPLIT)
    popular = shop.users.join(earlier["item_id"].value_counts(sort=True).head(10), how="cross")
    assert hits(earlier_model.recommend(seed=0), later) > 2.5 * hits(popular, later)


def test_response_is_the_chance_of_an_event_within_the_horizon(shop, earlier_model):
    assert earlier_model.horizon == timedelta(days=28)
    slates = earlier_model.recommend(**TOP_K, seed=0)
    later = shop.events.filter(pl.col("timestamp") >= SPLIT)
    assert slates["response"].sum() == pytest.approx(hits(slates, later), rel=0.12)


def test_nothing_after_a_split_reaches_the_fit(shop, earlier_model):
    earlier, _ = purerec.read_dataset(*shop).split(SPLIT)
    assert purerec.fit(earlier, objective="engagement").fingerprint == earlier_model.fingerprint


def test_row_order_does_not_change_the_model(shop, model):
    assert purerec.fit(shop.events.sample(fraction=1, shuffle=True, seed=1), *shop[1:]).fingerprint == model.fingerprint


def test_cents_give_the_same_policy_as_dollars(shop, model):
    cents = purerec.fit(shop.events, shop.items.with_columns(pl.col("price", "cost") * 100), shop.users)
    ours, theirs = (one.plan(influence=1).policies().sort("user_id", "item_id") for one in (model, cents))
    assert ours["item_id"].equals(theirs["item_id"])
    np.testing.assert_allclose(ours["propensity"], theirs["propensity"], atol=2e-3)


@pytest.mark.parametrize(("objective", "worth"), [("revenue", "price"), ("margin", "margin")])
def test_a_money_objective_earns_more_money_than_engagement_does(shop, objective, worth):
    items = shop.items.with_columns(pl.col("price", "cost") ** 3)
    earlier, later = shop.events.filter(pl.col("timestamp") < SPLIT), shop.events.filter(pl.col("timestamp") >= SPLIT)
    priced = items.with_columns(margin=pl.col("price") - pl.col("cost"))
    engagement, money = (
        purerec.fit(earlier, items, objective=name).recommend(**TOP_K, seed=0).join(priced, on="item_id")
        for name in ("engagement", objective)
    )
    np.testing.assert_allclose(money["value"], money[worth])
    assert hits(engagement, later) > hits(money, later)
    earned = [rows.join(later, on=["user_id", "item_id"], how="semi")[worth].sum() for rows in (engagement, money)]
    assert earned[1] > 1.2 * earned[0]


def test_a_log_of_users_and_items_alone(shop):
    model = purerec.fit(shop.events.drop("timestamp"))
    assert (model.objective, model.horizon) == ("engagement", None)
    assert favourite_share(model.recommend(seed=0)) > 0.7


def test_repeats_follow_the_log(shop, model):
    assert hits(model.recommend(seed=0), shop.events) > 0
    assert hits(purerec.fit(*shop, repeats="exclude").recommend(seed=0), shop.events) == 0
    once = make_shop(events_per_user=12, repeats=False)
    slates = purerec.fit(once.events).recommend(seed=0)
    assert hits(slates, once.events) == 0
    assert favourite_share(slates) > 0.6


@pytest.mark.parametrize("rows", [1, 2, 5, 100])
@pytest.mark.parametrize("timed", [True, False])
def test_tiny_logs_fit(shop, rows, timed):
    events = shop.events.sample(rows, seed=rows).drop([] if timed else "timestamp")
    model = purerec.fit(events, shop.items)
    slates = model.recommend(k=5, seed=0, influence=1)
    assert slates["user_id"].value_counts()["count"].to_list() == [5] * events["user_id"].n_unique()
    assert slates["response"].is_between(0, 1, closed="none").all()


def test_one_mistyped_year_changes_little(shop, model):
    typo = shop.events.head(1).with_columns(pl.col("timestamp").dt.offset_by("70y"))
    mistyped = purerec.fit(pl.concat([shop.events, typo]), *shop[1:])
    assert mistyped.horizon == model.horizon
    assert hits(mistyped.recommend(**TOP_K, seed=0), model.recommend(**TOP_K, seed=0)) > 0.8 * 10 * len(shop.users)


def test_impressions_teach_the_click_rate_not_the_exposure():
    rng = np.random.default_rng(0)
    rate = np.where(np.arange(40) < 5, 0.3, 0.03)
    item = rng.choice(40, 30_000, p=(1 / rate) / (1 / rate).sum())
    log = pl.DataFrame(
        {"user": rng.integers(0, 500, len(item)), "item": item, "click": rng.random(len(item)) < rate[item]}
    )
    slates = purerec.fit(log, repeats="allow").recommend(k=5, **TOP_K, seed=0)
    assert (slates["item_id"].cast(int) < 5).mean() > 0.95
    assert slates["response"].mean() == pytest.approx(0.3, abs=0.05)


def test_a_funnel_prefers_items_that_convert(shop):
    converts = pl.col("item_id").str.slice(1).cast(int) // 8 % 2 == 0
    views = shop.events.with_columns(event=pl.lit("view"))
    purchases = views.filter(converts).sample(fraction=0.6, seed=0).with_columns(event=pl.lit("purchase"))
    model = purerec.fit(pl.concat([views, purchases]), shop.items)
    assert model.responder.heads.conversion is not None
    assert model.recommend(k=3, influence=1, seed=0).select(converts.mean()).item() > 0.95


def test_cell_means_give_a_category_one_mean(shop):
    model = purerec.fit(*shop, means="cell")
    plan = model.plan(influence=1)
    (solved,) = plan.map_solved(lambda solved: solved, plan.resolve("u001"))
    assert len(np.unique(solved.problems.means, axis=0)) == len(np.unique(solved.problems.cells)) <= 8


@pytest.mark.parametrize("setting", [{"objective": "profit"}, {"repeats": "no"}, {"means": "x"}, {"seed": -1}])
def test_bad_settings_are_named(shop, setting):
    with pytest.raises(purerec.InputError, match=next(iter(setting))):
        purerec.fit(shop.events, **setting)


def test_a_log_without_responses_is_refused():
    with pytest.raises(purerec.InputError, match="nothing to learn"):
        purerec.fit(pl.DataFrame({"user": [1, 2], "item": [1, 2], "click": [0, 0]}))
