"""A changed item is worth what a fit with that items table would say."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data import item_values, read_dataset, with_item_changes
from purerec.recommender import with_items
from tests.shop import make_shop


@pytest.mark.parametrize(
    ("objective", "listed", "tax"),
    [("revenue", True, 1), ("revenue", False, 1), ("margin", True, 1), ("margin", True, 1.25)],
)
def test_values_follow_prices_and_costs(objective, listed, tax):
    events, items, _ = make_shop(users=40, items=24, events_per_user=20)
    events = events.join(items.select("item_id", pl.col("price") / tax), on="item_id")
    events = events.with_columns(quantity=pl.col("item_id").str.slice(1).cast(int) % 4 + 1)
    dataset = read_dataset(events, items if listed else items["item_id", "category"])
    model = purerec.fit(dataset, objective=objective)
    changes = {"p003": {"price": 20.0}, "p005": {"cost": 1.0}, "p007": {"category": "c0"}}
    changed = with_items(model, changes | {"new": {"price": 8.0, "cost": 3.0}, "bare": {"category": "c1"}})
    values = dict(changed.items.select("item_id", "value").rows())
    expected = item_values(replace(dataset, items=with_item_changes(dataset.item_table, changes).rows), objective)
    assert [values[item] for item in dataset.items["item_id"]] == pytest.approx(expected)
    assert values["new"] == pytest.approx(8 if objective == "revenue" else 8 / tax - 3)
    assert values["bare"] == np.median([values[item] for item in ("p001", "p009", "p017")])
    assert with_items(model, {"p003": {"in_stock": True}}) is model


def test_a_live_gift_card_is_never_shown_and_live_variants_share_one_slot(model):
    sizes = {f"size {n}": {"item_group_id": "g", "category": "c1", "price": 9.0} for n in range(3)}
    changed = with_items(model, sizes | {"card": {"name": "Gift card", "category": "c1", "price": 9.0}})
    slate = changed.recommend("u001", k=5, where={"item_id": [*sizes, "card"]})
    assert [item_id in sizes for item_id in slate["item_id"]] == [True]
