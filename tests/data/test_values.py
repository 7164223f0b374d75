"""Netting returns, and what a purchase is worth."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from purerec.data import Kind, has_prices, item_values, net_events, read_dataset
from purerec.runtime.errors import InputError


def netted_one_by_one(events):
    rows = events.to_dicts()
    for index, row in enumerate(rows):
        owed = row["quantity"] if row["kind"] == Kind.RETURN else 0
        for earlier in reversed(rows[:index]):
            same_pair = (earlier["user"], earlier["item"]) == (row["user"], row["item"])
            if same_pair and earlier["kind"] == Kind.PURCHASE and earlier["quantity"]:
                taken = min(owed, earlier["quantity"])
                earlier["revenue"] *= 1 - taken / earlier["quantity"]
                earlier["quantity"] -= taken
                owed -= taken
    return [row for row in rows if row["kind"] != Kind.RETURN and row["quantity"]]


@pytest.mark.parametrize("seed", range(5))
def test_netting_matches_a_walk_through_the_rows(seed):
    generator = np.random.default_rng(seed)
    tops = {"user": 4, "item": 5, "qty": 6, "price": 9}
    columns = {name: generator.integers(1, top, 150) for name, top in tops.items()}
    columns |= {"time": generator.integers(30, size=150), "event": generator.choice(["buy", "return", "view"], 150)}
    dataset = read_dataset(pl.DataFrame(columns))
    netted, expected = net_events(dataset.events), netted_one_by_one(dataset.events)
    assert netted.schema == dataset.events.schema
    assert netted.drop("revenue").to_dicts() == [{k: v for k, v in row.items() if k != "revenue"} for row in expected]
    assert netted["revenue"].to_list() == pytest.approx([row["revenue"] for row in expected])
    assert net_events(dataset.with_ids(dataset.events)).equals(dataset.with_ids(netted))


def test_netting_without_times_quantities_or_returns():
    events = read_dataset({"user": [1] * 4, "item": [1, 1, 1, 2], "event": ["refund", "buy", "buy", "refund"]}).events
    assert net_events(events).rows() == [(0, 0, Kind.PURCHASE)]
    bought = net_events(events)
    assert net_events(bought) is bought
    weighed = read_dataset({"user": [1] * 3, "item": [1] * 3, "qty": [0.1, 0.2, -0.3]}).events
    assert net_events(weighed).is_empty()


def shop(rows, items=None, columns=("item", "quantity", "price")):
    events = pl.DataFrame(rows, schema=columns, orient="row").with_columns(user=pl.lit("u"))
    return read_dataset(events, items)


def test_a_value_is_the_median_purchase_with_its_quantity():
    rows = [("a", 2, 5), ("a", 2, 5), ("a", 900, 5), ("b", 1, 3), ("b", 1, 4), ("c", 1, 0), ("c", 1, 0), ("c", 1, 7)]
    assert item_values(shop(rows), "revenue").tolist() == [10, 3.5, 7]
    assert item_values(shop(rows, {"item": ["a", "d"], "price": [6, 8]}), "revenue").tolist() == [12, 3.5, 7, 8]
    assert item_values(shop(rows), "engagement").tolist() == [1, 1, 1]


def test_one_freak_row_does_not_set_a_value():
    usual = [("a", 2, 5)] * 100
    freaks = [("b", 80_000, 2), ("b", -80_000, 2), ("c", 80_000, 2), ("d", 1, 3), ("d", 1, 40_000)]
    assert item_values(shop(usual + freaks), "revenue").tolist() == [10, 2, 4, 6]


def test_clicks_give_prices_where_nothing_was_bought():
    assert item_values(shop([("a", 0, 5), ("b", 1, 7)], columns=("item", "click", "price")), "revenue").tolist() == [
        5,
        7,
    ]


def test_unknown_values_are_borrowed():
    items = {
        "item": list("abcdef"),
        "category": ["x", "x", "x", "y", None, "z"],
        "price": [10, 20, None, None, 100, 50],
        "cost": [5, None, None, None, 110, 40],
    }
    dataset = shop([("a", 1)], items, columns=("item", "quantity"))
    assert item_values(dataset, "revenue").tolist() == [10, 20, 15, 35, 100, 50]
    assert item_values(dataset, "margin").tolist() == pytest.approx([5, 10, 7.5, 7, -10, 10])
    assert item_values(replace(dataset, events=dataset.events.clear()), "revenue")[0] == 10


def test_margin_may_take_prices_from_events_and_costs_from_the_table():
    assert item_values(shop([("a", 3, 5)] * 3, {"item": ["a"], "cost": [4]}), "margin").tolist() == [3]


@pytest.mark.parametrize(
    ("factors", "net"),
    [
        ([1.2] * 10, [10] * 10),
        ([1.19] * 6 + [1.07] * 4, [10] * 10),
        ([1.2] * 9 + [1.8], [10] * 9 + [15]),  # One price has risen since it was paid.
        ([1] * 6 + [1.2] * 4, [10] * 6 + [12] * 4),  # That is no tax, but a range that got dearer.
        ([2] * 10, [20] * 10),
    ],
)
def test_a_margin_is_without_the_tax_that_listed_prices_include(factors, net):
    ids = [f"p{number}" for number in range(10)]
    items = {"item": [*ids, "unsold"], "price": [10.0 * factor for factor in (*factors, factors[0])], "cost": [6] * 11}
    margins = item_values(shop([(item, 1, 10) for item in ids], items), "margin")
    assert margins.tolist() == pytest.approx([price - 6 for price in (*net, net[0])])


def test_before_the_first_price_all_items_are_worth_the_same():
    dataset = shop([("a", 1, 5), ("b", 1, 7)])
    assert item_values(replace(dataset, events=dataset.events.clear()), "revenue").tolist() == [1, 1]


@pytest.mark.parametrize(("price", "objective", "words"), [(None, "revenue", "price"), (1, "margin", "cost")])
def test_an_objective_names_the_column_that_it_lacks(price, objective, words):
    dataset = shop([("a", 1, price)])
    assert has_prices(dataset) == bool(price)
    with pytest.raises(InputError, match=f"--column {words}="):
        item_values(dataset, objective)
