"""How far a value counts, and whose value it is."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data.logs import user_digest
from purerec.recommender.updates import with_items, without_users
from purerec.response import HeldOut, ItemLists, LongShots, choose_caution
from tests.shop import START, make_shop


def lists_of(users, each):
    return ItemLists(np.arange(users + 1) * each, np.tile(np.arange(each, dtype=np.int32), users))


def test_the_counted_value_follows_its_definition():
    rng, lists = np.random.default_rng(0), lists_of(5, 40)
    chance, value = rng.random((5, 40)) ** 4, rng.lognormal(1, 2, (5, 40))
    likeliest = np.argsort(-chance)[:, :10]
    limit = 0.5 * np.take_along_axis(chance, likeliest, 1).min(axis=1, keepdims=True)
    typical = np.exp(np.log(np.take_along_axis(value, likeliest, 1)).mean(axis=1, keepdims=True))
    expected = np.minimum(value, typical * (value / typical) ** np.minimum(chance / limit, 1))
    counted = LongShots.of(lists, chance.ravel(), value.ravel(), 0.5).counted(lists, chance.ravel(), value.ravel())
    np.testing.assert_allclose(counted, expected.ravel(), rtol=1e-5)
    assert 0.1 < np.mean(counted < value.ravel()) < 0.9


def test_losses_and_users_without_candidates_are_left_alone():
    lists = ItemLists(np.array([0, 0, 3]), np.arange(3, dtype=np.int32))
    chance, value = np.array([0.5, 0.2, 1e-9]), np.array([-1.0, 0.0, -5.0])
    assert LongShots.of(lists, chance, value, 1.0).counted(lists, chance, value).tolist() == value.tolist()


@pytest.mark.parametrize(
    ("users", "true_chance", "cautious"), [(4000, 0.02, False), (4000, 0.002, True), (50, 0.02, True)]
)
def test_dear_items_keep_their_value_only_where_validation_shows_that_they_sell(users, true_chance, cautious):
    """Ten cheap items have a chance of a fifth, and five at 30 times the price are said to have 2%."""
    chance, value = np.tile([0.2] * 10 + [0.02] * 5, users), np.tile([1.0] * 10 + [30.0] * 5, users)
    hit = np.random.default_rng(0).random(len(chance)) < np.where(value > 1, true_chance, chance)
    lists = lists_of(users, 15)
    caution = choose_caution([HeldOut(lists, chance, value, hit)])
    counted = LongShots.of(lists, chance, value, caution).counted(lists, chance, value)
    assert (counted.max() < 10) if cautious else (counted.max() == pytest.approx(30))


@pytest.fixture(scope="module")
def wholesale():
    """Ten users take 16 of everything, and alone buy p000. Everyone takes 12 of p001. One user bought p002."""
    events, items, _ = make_shop(users=150, items=80, events_per_user=25)
    item, wholesaler = pl.col("item_id"), pl.col("user_id") < "u010"
    events = events.filter(~item.is_in(["p000", "p002"]))
    more = [(f"u{user % 10:03}", "p000", START + timedelta(days=3 * user)) for user in range(60)]
    events = pl.concat(
        [events, pl.DataFrame([*more, ("u050", "p002", START + timedelta(days=150))], events.schema, orient="row")]
    )
    events = events.with_columns(quantity=pl.when(item == "p001").then(12).when(wholesaler).then(16).otherwise(1))
    return purerec.fit(events, items.with_columns(price=pl.when(item == "p002").then(100_000.0).otherwise(2.0)))


def test_a_wholesalers_quantity_is_not_a_new_visitors(wholesale):
    def units(model, user, item):
        return model.predict([user], [item])["value"][0] / 2

    changed = with_items(without_users(wholesale, [user_digest("u001")]), {"a new item": {"price": 2.0}})
    for model in (wholesale, changed):
        assert units(model, "u009", "p000") == pytest.approx(16, rel=0.2)
        assert units(model, "new", "p000") == pytest.approx(units(model, "u100", "p000"), rel=0.05)
        assert units(model, "new", "p000") < 1.5
        assert units(model, "new", "p001") == pytest.approx(12, rel=0.1)
    assert units(changed, "u009", "a new item") == 1
    slate = wholesale.recommend("new", where={"item_id": ["p000"]})
    assert slate["value"].to_list() == [2 * units(wholesale, "new", "p000")]


@pytest.mark.parametrize("lift", [True, False])
def test_a_dear_item_that_one_user_bought_is_in_few_slates(wholesale, lift):
    users = wholesale.users["user_id"]
    assert (wholesale.recommend(users, lift=lift, seed=0)["item_id"] == "p002").sum() < 0.1 * len(users)
    every = wholesale.predict(["u100"] * 80, wholesale.items["item_id"])
    assert every["item_id"][(every["response"] * every["value"]).arg_max()] == "p002"
    assert "long shot" in wholesale.explain("u100", items=["p002"], lift=lift).absent["reason"][0]


def test_long_shots_can_be_allowed():
    shop = make_shop(users=40, items=60, events_per_user=10)
    cautious, allowing = (purerec.fit(*shop, long_shots=choice).plan().policies() for choice in ("auto", "allow"))
    assert (cautious["counted_value"] < cautious["value"]).any()
    assert (allowing["counted_value"] == allowing["value"]).all()
