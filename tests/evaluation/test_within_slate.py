"""The within-slate experiment, from its slates to `compare` and `power`."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.evaluation.experiments.within_slate import DescribedSubstitutes, Draws, Spending, estimate_within_slate
from purerec.recommender.lift import Amounts, Substitutes
from tests.shop import START

AT, PAIR = START + timedelta(days=200), ["user_id", "item_id"]


@pytest.fixture(scope="module")
def experiment(model):
    return purerec.Experiment(model, "within-slate", k=5, rules={"pin": [{"item": "p017", "slot": 1}]})


@pytest.fixture(scope="module")
def log(experiment):
    return experiment.recommend(seed=1, time=AT)


def test_everyone_gets_a_full_slate_from_their_half_on_every_visit(experiment, log, model):
    assert log["user_id"].value_counts()["count"].to_list() == [5] * len(model.users)
    assert log.filter(slot=1)["item_id"].unique().to_list() == ["p017"]
    assert log.filter(pl.col("slot") > 1)["pooled_propensity"].unique().to_list() == [0.5]
    assert log.filter(pl.col("slot") > 1).group_by("item_id").agg(pl.n_unique("arm"))["arm"].max() == 1
    assert experiment.recommend(seed=2, time=AT).select(PAIR).equals(log.select(PAIR))
    assert 0.02 < experiment.costs()["cost"].min() < experiment.costs()["cost"].max() < 0.6


@pytest.mark.parametrize("taken", [False, True])
def test_compare_gives_what_the_slates_added_net_of_the_category(shop, log, taken, tmp_path):
    """Everyone orders for 20 in each category. Each shown item but the pin sells for 10, and may take 4 of that."""
    sold = log.filter(pl.col("slot") > 1).select(PAIR).join(shop.items, on="item_id")
    usual = shop.users.select("user_id").join(shop.items.unique("category", keep="last"), how="cross")
    usual = usual.join(sold.group_by("user_id", "category").len(), on=["user_id", "category"], how="left")
    left = 20.0 - 4.0 * taken * pl.col("len").fill_null(0)
    orders = pl.concat([usual.select(*PAIR, price=left), sold.select(*PAIR, price=10.0)])
    items = shop.items.select("item_id", "category")
    result = purerec.compare(log, orders.with_columns(time=AT + timedelta(days=1)), items=items)
    found, truth = result.within_slate, 4 * (6.0 if taken else 10.0)
    assert found.lift.low < truth < found.lift.high < 1.5 * found.lift.low
    assert found.relative_lift.value == pytest.approx(found.lift.value / 160, rel=0.05)
    assert (found.substitutes, found.untested) == ("the rest of its category", pytest.approx(0.2))
    text = " ".join(str(result).split())
    assert text.startswith("The slates raised revenue per user") and "cannot see" in text and "costs about" in text
    purerec.write_report(result, tmp_path / "report.html")
    assert f"{found.relative_lift.value:+.1%}" in (tmp_path / "report.html").read_text()
    assert result.to_dict()["within_slate"]["lift"]["value"] == found.lift.value


def test_intervals_hold_the_truth_where_shown_items_are_each_others_substitutes():
    rng, users, items = np.random.default_rng(0), 300, 60
    user, item = np.arange(users).repeat(8), np.argsort(rng.random((users, items)))[:, :8].ravel()
    size, group = rng.lognormal(0, 0.7, users), np.arange(items) % 6
    alike, nothing = DescribedSubstitutes(Substitutes(group, group[:, None]), "its group"), np.empty(0, np.int64)
    held = []
    for _ in range(100):
        drawn = (np.arange(len(user)) + rng.integers(2, size=users)[user]) % 2 == 0
        spent = rng.poisson(0.1, (users, items)) * size[:, None]
        np.add.at(spent, (user, item), 0.5 * size[user] * drawn)
        np.add.at(spent, (user, (item + 6) % items), -0.2 * size[user] * drawn)
        later = Amounts(*spent.nonzero(), spent[spent != 0])
        spending = Spending(later, Amounts(nothing, nothing, np.empty((0, 2))), np.ones(users), np.ones(items))
        draws = Draws(user, item, np.full(len(user), 0.5), drawn, np.full(len(user), 0.1))
        lift = estimate_within_slate(draws, spending, alike, 10.0).lift
        held.append(lift.low < 4 * 0.3 * size.mean() < lift.high)
    assert 0.89 <= np.mean(held) < 1


def test_power_recommends_it_where_a_holdout_cannot_answer():
    """Users buy 600 items as Poisson processes, and each one's mood changes by the week, which only a holdout feels."""
    rng, users, week = np.random.default_rng(0), 400, 7 * 86_400
    user, number = np.divmod(np.arange(users * 4).repeat(rng.poisson(rng.gamma(0.3, 100, users * 4))), 4)
    item, time = rng.integers(600, size=len(user)), 1_700_000_000 + number * week + rng.integers(week, size=len(user))
    orders = pl.DataFrame({"user": user, "item": item, "time": time, "price": 1.0, "category": item % 100})
    result = purerec.power(orders, lift=0.05)
    assert (result.weeks_needed, result.recommended) == (None, "within-slate")
    assert "--arms within-slate" in result.conclusion
    # Twenty items, each with a hundredth of a user's 30 purchases a week in its category.
    assert result.within_slate[0].users_needed == pytest.approx(2.8**2 * 20 * 0.3 / (0.05 * 30) ** 2, rel=0.3)
    assert purerec.power(orders, lift=2).recommended == "recommended"


def test_listings_and_factual_blocks_are_left_whole_and_a_page_is_measured_by_block(model):
    halves = [model.plan(block="best-sellers", half=half).recommend("u001", seed=0)["item_id"] for half in (1, 2)]
    assert halves[0].equals(halves[1])
    plans = purerec.Experiment(model, "within-slate", block="listing").plans
    assert [plan.settings.half for plan in plans.values()] == [None, None]
    log = pl.concat(
        purerec.Experiment(model, "within-slate", k=2, block=block)
        .recommend(seed=1, time=AT)
        .with_columns(block=pl.lit(block), page_id="user_id")
        for block in ("buy-again", "for-you")
    )
    sales = log.filter(block="for-you").select(*PAIR, time=AT + timedelta(days=1), price=3.0)
    found = purerec.compare(log, sales).within_slate
    assert found.blocks["for-you"].low < 6 < found.blocks["for-you"].high < 7
    assert found.lift.low < 6 < found.lift.high
