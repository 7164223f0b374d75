"""Orders with no customer teach what is popular and what goes together, and never become users."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data import Kind, item_values, read_dataset, read_events
from purerec.runtime.errors import InputError

START = datetime(2024, 1, 1)
ORDERS = """order_id,customer_id,time,sku,quantity,price,status
1,ann,2024-01-13 10:00,a,1,10,paid
2,,2024-01-14 10:00,a,1,30,paid
2,,2024-01-14 10:00,b,1,5,paid
3,guest,2024-01-15 10:00,c,1,7,paid
4,,2024-01-16 10:00,d,1,7,cancelled
5,,2024-01-17 10:00,e,-40,0,paid
"""


def baskets(dataset):
    items = dataset.guests.with_columns(id=dataset.items["item_id"].gather(dataset.guests["item"]))
    return sorted("".join(sorted(ids)) for ids in items.group_by("user").agg("id")["id"])


def test_each_order_is_a_guest_of_its_own(saved):
    dataset = read_dataset(saved(ORDERS))
    account = dataset.account.to_dict()
    assert baskets(dataset) == ["ab", "c"]
    assert (dataset.users["user_id"].to_list(), account["users"], account["events"]) == (["ann"], 1, 1)
    assert account["guests"] == {"events": 3, "orders": 2, "items": 3}
    assert "1 kept, 3 of guests, 2 skipped" in str(dataset.account)
    # What the customers pay comes first, and the guests' prices fill the gaps.
    assert item_values(dataset, "revenue").tolist() == [10, 5, 7]


def test_a_split_leaves_out_later_guests_and_their_items(saved):
    earlier, later = read_dataset(saved(ORDERS)).split("2024-01-15")
    assert (baskets(earlier), earlier.items["item_id"].to_list(), len(later)) == (["ab"], ["a", "b"], 0)


@pytest.mark.parametrize("customer", ["", ",customer"])
def test_a_till_may_number_its_receipts_anew_each_day(saved, customer):
    rows = [(1, 13, "a"), (1, 13, "b"), (2, 13, "c"), (1, 14, "a"), (1, 14, "d"), (2, 14, "e")]
    lines = [f"{receipt},2024-01-{day},{sku},Sale{customer[:1]}" for receipt, day, sku in rows]
    dataset = read_dataset(saved("\n".join([f"Receipt No,Date,SKU,Transaction Type{customer}", *lines])))
    assert baskets(dataset) == ["ab", "ad", "c", "e"]
    assert (dataset.account.events, dataset.account.rows_skipped, dataset.account.users) == (6, 0, 0)


def test_lines_with_no_order_are_one_order_if_they_have_one_time():
    times = ["2024-01-13 10:00:07"] * 2 + ["2024-01-13 10:00:08"]
    log = {"item": list("abc"), "time": times}
    assert baskets(read_dataset(log, columns={"user": ""})) == ["ab", "c"]
    assert baskets(read_dataset(log | {"time": ["2024-01-13"] * 3}, columns={"user": ""})) == ["a", "b", "c"]
    with pytest.raises(InputError, match="known as the user"):
        read_dataset(log)


def test_a_list_of_users_events_needs_users():
    with pytest.raises(InputError, match="known as the user"):
        read_events({"order_id": [1], "item": ["a"]})


@pytest.fixture(scope="module")
def log():
    """Customers buy three of items 0 to 19 at a time. Only guests buy `kit`, always with item 7."""
    rng = np.random.default_rng(0)
    rows = []
    for order in range(700):
        user, time = f"u{order % 50}" if order < 400 else None, START + timedelta(days=rng.uniform(0, 200))
        items = [f"p{item}" for item in rng.choice(20, 3, replace=False)] if user else ["p7", "kit"]
        rows += [(user, item, time, order) for item in items]
    return pl.DataFrame(rows, ["user_id", "item_id", "time", "order_id"], orient="row")


@pytest.mark.parametrize("is_till", [False, True])
def test_guests_teach_baskets_and_popularity(log, is_till, tmp_path):
    purerec.fit(log.drop("user_id") if is_till else log).save(tmp_path / "model")
    model = purerec.load(tmp_path / "model")
    assert model.users["user_id"].to_list() == ([] if is_till else sorted(log["user_id"].drop_nulls().unique()))
    assert "kit" in model.recommend(placement="basket", context=["p7"], k=2, seed=0)["item_id"]
    assert len(model.recommend(placement="similar", context=["kit"], k=2, seed=0)) == 2
    buyers = dict(zip(model.items["item_id"], model.snapshot.item_buyers, strict=True))
    assert buyers["kit"] == 300
    if is_till:
        assert {*model.recommend(["someone"], k=2, seed=0, explore=0)["item_id"]} == {"p7", "kit"}
    else:
        assert {*model.recommend(k=2, seed=0)["user_id"]} == {*model.users["user_id"]}


def test_guests_follow_the_users_in_one_log(log):
    dataset = read_dataset(log)
    both = dataset.with_guests()
    assert both["order"].n_unique() == 700
    assert both.filter(pl.col("user") >= len(dataset.users))["user"].n_unique() == 300
    assert (both["kind"] == Kind.PURCHASE).sum() == len(log)


def test_a_tills_baskets_can_be_replayed(log):
    result = purerec.evaluate(log.drop("user_id"), k=2, placement="basket")
    assert (result.split_at is not None, len(result.model.users)) == (True, 0)
    assert result.placements["basket"].cases > 20
