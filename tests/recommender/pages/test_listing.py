"""`sort` reorders a listing for a user, and never drops or adds an item."""

import numpy as np
import polars as pl
import pytest

from purerec import Arm, Arms, InputError
from purerec.data.logs import LISTING
from purerec.recommender import MAX_SLOTS, Experiment, Query, sort_items, with_items

SOME = [f"p{item:03}" for item in range(20, 80)]


def order(model, user="u001", items=SOME, **keywords):
    return model.sort(user, items, **keywords)["item_id"].to_list()


@pytest.mark.parametrize("seed", range(12))
def test_every_entry_stays_an_unknown_one_in_its_place_and_the_sold_out_go_last(model, seed):
    rng = np.random.default_rng(seed)
    sold_out = set(rng.choice(SOME, 15))
    model = with_items(model, {item: {"in_stock": False} for item in sold_out})
    items = rng.choice([*SOME, *(f"x{number}" for number in range(8))], rng.integers(1, 70)).tolist()
    rules = {"max_per_category": 1, "min_new_items": 3, "boost": {"where": {"category": "c2"}, "factor": 3}}
    result = model.sort("u001", items, ranked=bool(seed % 2), k=int(rng.integers(1, 30)), seed=seed, rules=rules)
    shown = result["item_id"].to_list()
    assert sorted(shown) == sorted(items) and result["slot"].to_list() == list(range(1, len(items) + 1))
    assert all(shown[place] == item for place, item in enumerate(items) if item[0] == "x")
    gone = [item in sold_out for item in shown if item[0] != "x"]
    assert gone == sorted(gone) and result["on_sale"].to_list() == [item not in sold_out for item in shown]


def test_the_likeliest_come_first_and_the_order_holds(model):
    predicted = model.predict(["u001"] * len(SOME), SOME).sort("response", descending=True)["item_id"].to_list()
    assert order(model, explore=0) == predicted != order(model, "u002", explore=0)
    assert order(model) == order(model)


def test_the_first_pages_frequencies_match_its_propensities(model):
    experiment, items, draws = Experiment(model, None, MAX_SLOTS, block=LISTING, explore=0.1), ["x", *SOME], 500
    logs = [
        sort_items(
            experiment, experiment.resolve(Query("u001", seed=seed)), items, ranked=False, first_page=6, time=model.end
        )
        for seed in range(draws)
    ]
    rows = pl.DataFrame([item for result in logs for item in result.log.records()[0].items])
    assert set(rows["slot"]) == {2, 3, 4, 5, 6} and rows["propensity"].min() < 0.5
    for keys, column in ((["item_id"], "propensity"), (["item_id", "slot"], "slot_propensity")):
        shown = rows.group_by(keys).agg(pl.col(column).first(), share=pl.len() / draws)
        np.testing.assert_allclose(shown["share"], shown[column], atol=0.08)


def test_in_ranked_results_the_best_match_stays_on_top_and_relevance_counts(model):
    worst_first = order(model, explore=0)[::-1]
    ranked = order(model, items=worst_first, ranked=True, explore=0)
    assert ranked[0] == worst_first[0] and ranked != worst_first
    assert all(8 * (slot + 1) >= worst_first.index(item) + 1 for slot, item in enumerate(ranked))


def test_boosts_and_pins_apply_but_add_nothing(model):
    last = order(model, explore=0)[-2:]
    pins = [{"item": last[0], "slot": 30}, {"item": "p200", "slot": 1}]
    shown = order(model, rules={"pin": pins, "boost": {"where": {"item_id": last[1]}, "factor": 1000}})
    assert (shown[0], shown[29], len(shown)) == (last[1], last[0], len(SOME))


def test_a_visit_moves_the_order(visits):
    items = [f"p0{item}" for item in range(20, 60)]
    assert {item[:3] for item in order(visits, "new", items, context=["p043", "p045"])[:5]} == {"p04"}


def test_where_lists_what_is_for_sale_or_sold_out(model):
    model = with_items(model, {"p001": {"in_stock": False}})
    shown = model.sort("u001", where={"category": "c1"}, rules={"exclude_items": ["p009"]})["item_id"].to_list()
    assert sorted(shown) == [f"p{item:03}" for item in range(1, 240, 8) if item != 9] and shown[-1] == "p001"


def test_a_holdout_gets_the_shops_own_order(model):
    arms = Arms("x", (Arm("a", 0.5), Arm("none", 0.5, holdout=True)))
    for user in ("u001", "u002", "u003", "u004", "u005"):
        assert (order(model, user, arms=arms) == SOME) == arms.arm_of(user).holdout
    assert len({arms.arm_of(f"u00{user}").name for user in range(1, 6)}) == 2


def test_a_products_sizes_all_stay(clothes_model):
    items = ["alder-coat-S", "ALDER-COAT-M", "birch-cap", "elm-belt-L"]
    assert sorted(order(clothes_model, items=items)) == sorted(items)


@pytest.mark.parametrize(
    ("items", "message"), [([], "not 0"), (range(10_001), "not 10,001"), (None, "either the items")]
)
def test_a_bad_list_is_refused(model, items, message):
    with pytest.raises(InputError, match=message):
        model.sort("u001", items)
