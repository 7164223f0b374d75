"""What a product's page shows: things bought with it, and things like it."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from tests.response.placements.store import Store
from tests.response.test_accidents import END, rows
from tests.shop import START, make_shop

KINDS, DESIGNS = ["teapot", "cup", "spade", "seed", "pen", "ink"], 8


@pytest.fixture(scope="module")
def shop():
    """An order has two or three designs of a pair of kinds, and half have a bag. Design 6 stops, and 7 never sells."""
    rng, lines = np.random.default_rng(0), []
    for order in range(1200):
        pair, designs = rng.integers(3), 7 if order < 500 else 6
        chosen = {f"{KINDS[2 * pair + side]}{rng.integers(designs)}" for side in (0, 1, rng.integers(2))}
        time = START + timedelta(hours=4 * order)
        lines += [(f"u{order}", item, time) for item in sorted(chosen) + ["bag"] * (rng.random() < 0.5)]
    curios = {f"curio{number}": 3**number for number in range(5)}  # how often each sells alone
    lines += [(f"{item}-{buyer}", item, time) for item, sales in curios.items() for buyer in range(sales)]
    lines += [("collector", item, START) for item in ("rarity", *curios)]
    names = {f"{kind}{design}": f"design{kind[0]}{design} {kind}" for kind in KINDS for design in range(DESIGNS)}
    names |= {"bag": "carrier", "cabinet": "kitchen cabinet", "nameless": None} | dict.fromkeys(("rarity", *curios))
    items = pl.DataFrame({"item_id": list(names), "name": list(names.values())})
    items = items.with_columns(price=pl.when(pl.col("item_id") == "cabinet").then(500.0).otherwise(3.0))
    return purerec.fit(pl.DataFrame(lines, ["user_id", "item_id", "timestamp"], orient="row"), items)


def kinds(model, placement, context, k=4):
    slate = model.recommend("visitor", placement=placement, context=context, k=k, seed=0)
    return slate["item_id"].str.strip_chars_end("0123456789").to_list()


def test_bought_together_has_nothing_that_goes_with_everything_or_with_nothing(shop):
    assert set(kinds(shop, "basket", ["teapot0"], k=30)) == {"teapot", "cup"}
    assert len(kinds(shop, "basket", ["teapot0"])) == 4
    assert kinds(shop, "basket", ["teapot0", "cup1"])[0] == "bag"
    absent = shop.explain("visitor", items=["bag"], placement="basket", context=["teapot0"]).absent
    assert absent["reason"][0].startswith("not among the items that go most with")


def test_value_chooses_only_among_the_likeliest_partners(shop):
    candidates = shop.policy("visitor", placement="basket", context=["teapot0"], k=2)
    every = shop.policy("visitor", placement="basket", context=["teapot0"], k=30)
    assert len(every) > 8
    assert len(candidates) == 4
    assert candidates["response"].min() > every["response"].median()


def test_value_does_not_choose_among_the_chance_partners_of_a_product_with_one_order(shop):
    def policy(k):
        return shop.policy("visitor", placement="basket", context=["rarity"], k=k).sort("response", descending=True)

    response = policy(2)["response"]
    assert len(policy(30)) >= 5
    assert response.min() >= 0.9 * response[1]


def test_a_product_with_no_orders_borrows_from_those_like_it(shop):
    borrowed = kinds(shop, "basket", ["spade7"])
    assert len(borrowed) == 4
    assert {"seed"} <= set(borrowed) <= {"seed", "spade"}
    assert kinds(shop, "basket", ["nameless"]) == []


@pytest.mark.parametrize("context", [["not in the catalogue"], ["nameless"], []])
@pytest.mark.filterwarnings("ignore:.*not in the catalogue")
def test_nothing_is_similar_to_a_product_that_nothing_is_known_of(shop, context):
    assert kinds(shop, "similar", context) == []


def test_similar_passes_over_what_has_stopped_selling(shop):
    slate = shop.recommend("visitor", placement="similar", context=["pen0"], k=6, seed=0)
    assert set(slate["item_id"]) == {f"pen{design}" for design in (1, 2, 3, 4, 5, 7)}


def test_similar_is_full_under_a_cap_and_a_filter():
    events, items, _ = make_shop(users=150, items=1500, events_per_user=20)
    rng = np.random.default_rng(0)
    brands = np.where(rng.random(1500) < 0.9, 0, rng.integers(1, 8, 1500))
    items = items.with_columns(brand=pl.Series(brands).cast(pl.String))
    plan = purerec.fit(events, items).plan(k=6, placement="similar", rules={"max_per": {"brand": 1}})
    assert items.filter(pl.col("price") <= 5)["brand"].n_unique() == 8
    pages = {item: [item] for item in items["item_id"].head(40)}
    slates = plan.recommend(list(pages), context=pages, where={"price": {"max": 5}}, seed=0).join(items, "item_id")
    assert slates.group_by("user_id").agg(pl.col("brand").n_unique())["brand"].to_list() == [6] * 40
    assert len(slates) == 240


@pytest.mark.parametrize(
    "bots",
    [rows(50_000, 5, END - timedelta(days=10), 10), rows(50_000, 2, START, 200), rows(6000, 20, END, -0.1)],
    ids=["five busy ones", "two steady ones", "twenty short crawls"],
)
def test_bots_change_neither_the_placements_nor_the_response_of_similar(bots):
    events, items, _ = make_shop()
    clean, crawled = (Store(log, items) for log in (events, pl.concat([events, bots])))
    assert list(crawled.placements.learnt) == list(clean.placements.learnt) == ["similar"]
    before, after = (
        store.score("similar", [[item] for item in range(50)]).response.mean() for store in (clean, crawled)
    )
    assert after == pytest.approx(before, rel=0.1)
