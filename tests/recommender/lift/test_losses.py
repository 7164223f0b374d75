"""Net lift, in worlds where what a shown item gains is lost elsewhere."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from lift_log import AT, CATALOGUE, HORIZON, ITEMS, PRICES, World, measured

NUMBER = np.arange(ITEMS)
# Three categories, so that each user is offered several items of each.
WIDE = CATALOGUE.with_columns(category=pl.format("c{}", pl.int_range(pl.len()) % 3))
KINDS = np.array(["mug", "lamp", "rug", "vase", "bowl", "pan"])
NAMED = CATALOGUE.with_columns(
    category=pl.lit(None, pl.String), name=pl.Series([f"no. {n} {KINDS[n % 6]}" for n in NUMBER])
)


def learnt(closed, catalogue):
    world = World(lambda world: 2.0, closed=closed)
    return world, measured(world.log(), world.events(), catalogue=catalogue).lift["home"]


def claimed_and_true(world, lift, catalogue, scores=None):
    """For slates of the four items that are predicted to add most."""
    price = catalogue["price"].to_numpy()[world.item]
    added = world.predicted(lift, catalogue) * price
    shown = np.argsort(np.argsort(-(added if scores is None else scores))) < 4
    return added[shown].sum() / world.users, np.sum((world.chance_after(shown) - world.chance) * price) / world.users


@pytest.mark.parametrize("catalogue", [WIDE, NAMED], ids=["by category", "by name"])
def test_sales_that_are_taken_from_items_of_the_same_price_add_nothing(catalogue):
    groups = 6 if "name" in catalogue.columns else 3
    catalogue = catalogue.with_columns(price=pl.Series(3.0 + NUMBER % groups))
    world, lift = learnt(NUMBER % groups, catalogue)
    assert lift.mean(new=True).low > 0 and lift.mean(True, in_value=True, net=False).low > 0
    assert (lift.verdict, lift.found) == ("moved", False)
    assert "found no lift" in next(lift.summary())
    for new in False, True:
        assert lift.mean(new, in_value=True).low < 0 < lift.mean(new, in_value=True).high
    assert claimed_and_true(world, lift, catalogue) == pytest.approx((0, 0), abs=1e-6)


@pytest.mark.parametrize(
    "closed", [np.where(NUMBER % 3, NUMBER % 3, -1), np.zeros(ITEMS)], ids=["some categories", "the whole shop"]
)
def test_the_claim_is_net_and_ranking_by_it_adds_more(closed):
    world, lift = learnt(closed, WIDE)
    price, predicted = PRICES[world.item], world.predicted(lift, WIDE)
    change = (world.chance_after(world.shown) - world.chance) * price
    by_own_lift = world.predicted(replace(lift, losses=None), WIDE) * price
    claimed, gross = (predicted * price)[world.shown].sum(), by_own_lift[world.shown].sum()
    assert abs(claimed - change.sum()) < 0.1 * gross < gross - change.sum()
    assert claimed_and_true(world, lift, WIDE)[1] > 1.01 * claimed_and_true(world, lift, WIDE, by_own_lift)[1]


@pytest.mark.parametrize("sooner", [0.0, 0.8])
def test_sales_that_only_come_sooner_are_taken_off_once_the_events_reach_that_far(sooner):
    world = World(lambda world: 1.0)
    log, events = world.log(), world.events()
    assert "end too soon" in list(measured(log, events).lift["home"].summary())[-1]
    chance = world.chance - sooner * np.minimum(world.lift, world.chance) * world.shown
    later = world.purchases(world.rng.random(chance.shape) < chance, AT + HORIZON)
    lift = measured(log, pl.concat([events, later])).lift["home"]
    kept = lift.mean(False, in_value=True).value / lift.mean(False, in_value=True, net=False).value
    assert kept == pytest.approx(1 - sooner, abs=0.15)
