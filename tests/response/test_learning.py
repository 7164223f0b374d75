"""What the response model learns of things bought once, prices, new items and seasons."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data import Kind
from purerec.recommender import Event
from purerec.response import Timeline
from purerec.response.prices import fit_prices
from tests.shop import START, make_shop

NUMBER = pl.col("item_id").str.slice(1).cast(int)


@pytest.fixture(scope="module")
def store():
    """Half the users once bought a machine. A word of each name tells its taste. p000 is on offer, and p240 is new."""
    events, items, _ = make_shop(users=120, events_per_user=20)
    owners = events.unique("user_id", keep="first", maintain_order=True).head(60).with_columns(item_id=pl.lit("p241"))
    items = pl.concat([items, pl.DataFrame({"item_id": ["p240", "p241"], "price": [8.0, 120.0]})], how="diagonal")
    items = items.select("item_id", "price", name=pl.format("flavour{} {}", NUMBER % 8, "item_id"))
    events = pl.concat([events, owners]).join(items.drop("name"), on="item_id")
    return events, items


@pytest.fixture(scope="module")
def fitted(store):
    return purerec.fit(*store)


def test_a_thing_bought_once_is_not_offered_to_its_owners(store, fitted):
    owners = store[0].filter(item_id="p241")["user_id"].implode()
    offered = fitted.plan().policies().filter(pl.col("propensity") > 0, item_id="p241")["user_id"]
    assert fitted.repeats
    assert not offered.is_in(owners).any()
    assert len(offered) > 50


def test_looking_at_a_thing_bought_once_is_not_owning_it(fitted):
    viewed, bought = (
        fitted.policy("u119", history=[Event("p241", kind)], where={"item_id": "p241"})["response"].item()
        for kind in (Kind.CLICK, Kind.PURCHASE)
    )
    assert viewed > 20 * bought


def test_a_new_item_goes_to_those_who_like_its_name(fitted):
    users = fitted.users["user_id"]
    response = fitted.predict(users, ["p240"] * len(users))["response"].to_numpy()
    likes = np.arange(len(users)) % 8 == 0
    assert response[likes].mean() > 2 * response[~likes].mean()


def test_halving_a_price_does_not_bury_the_item(store, fitted):
    events, items = store
    item = events.filter(NUMBER < 240)["item_id"].mode().sort()[0]
    on_offer = purerec.fit(events, items.with_columns(pl.col("price") / (1 + (pl.col("item_id") == item))))
    users = fitted.users["user_id"]
    before, after = (model.predict(users, [item] * len(users)) for model in (fitted, on_offer))
    np.testing.assert_allclose(after["value"], before["value"] / 2)
    assert 1.4 < after["response"].sum() / before["response"].sum() < 2.3


def sales_at_changing_prices(elasticity):
    rng = np.random.default_rng(0)
    price = rng.lognormal(2, 0.5, 60) * rng.choice([1, 1, 1, 0.7], (30, 60))
    week, item = np.divmod(np.arange(1800).repeat(rng.poisson(10 * (price / price.max(0)) ** -elasticity).ravel()), 60)
    seconds = 1_700_000_000 + (week + 1) * 604_800 - rng.integers(604_800, size=len(week))
    columns = {"item_id": item, "price": price[week, item], "timestamp": seconds}
    return pl.DataFrame({"user_id": rng.integers(2000, size=len(week))} | columns)


@pytest.mark.parametrize("elasticity", [0.3, 2.0])
def test_the_elasticity_is_learnt_where_prices_changed(elasticity):
    log = Timeline.of(purerec.read_dataset(sales_at_changing_prices(elasticity)), 0).dataset
    assert fit_prices(log, timed=True)[0].elasticity == pytest.approx(elasticity, abs=0.2)


@pytest.mark.parametrize("listed", [pl.col("price") / 1.2, pl.col("price") * (1 + NUMBER % 5 / 4)], ids=["tax", "list"])
def test_a_table_that_differs_from_the_tills_is_no_change_of_price(store, listed):
    log = Timeline.of(purerec.read_dataset(store[0], store[1].with_columns(price=listed)), 0).dataset
    assert (fit_prices(log, timed=True)[0].demand == 1).all()


def test_a_season_is_foreseen_from_the_year_before():
    """Each item sells in its own four weeks of the year, and the log ends as those of p000 to p002 begin."""
    rng = np.random.default_rng(0)
    days = rng.random(12_000) * 728
    item = np.where(
        rng.random(len(days)) < 0.7,
        days // 28 % 13 * 3 + rng.integers(3, size=len(days)),
        rng.integers(39, size=len(days)),
    )
    events = {"user_id": rng.integers(400, size=len(days)), "item_id": [f"p{number:03.0f}" for number in item]}
    model = purerec.fit(pl.DataFrame(events | {"timestamp": [START + timedelta(days=day) for day in days]}))
    assert set(model.recommend("visitor", k=3, explore=0, seed=0)["item_id"]) == {"p000", "p001", "p002"}
