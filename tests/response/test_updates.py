from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data import Kind
from purerec.recommender.catalogue import Catalogue
from purerec.response import name_terms, with_items, with_trends, without_users
from purerec.response.histories import rows_of

USERS = ["u001", "u002", "stranger"]


def with_snapshot(model, snapshot, **changes):
    return replace(model, responder=replace(model.responder, snapshot=snapshot), **changes)


def with_table(model, items):
    old_rows = model.catalogue.item_rows(items["item_id"])
    values, names = items["price"].to_numpy(), name_terms(items["name"])
    snapshot = with_items(model.snapshot, model.catalogue.items, items, old_rows, values, names)
    gaussians = model.gaussians.with_items(old_rows, snapshot)
    return with_snapshot(model, snapshot, catalogue=Catalogue(model.users, items), gaussians=gaussians)


def responses(model, item):
    return model.predict(USERS, [item] * len(USERS))["response"].to_numpy()


def test_an_added_item_is_like_one_that_the_fit_saw_without_events(shop, model):
    added = pl.DataFrame({"item_id": ["p0005", "a"], "category": ["c1", "brand new"], "price": [9.0, 9.0]})
    updated = with_table(model, pl.concat([model.catalogue.items, added], how="diagonal").sort("item_id"))
    refitted = purerec.fit(shop.events, pl.concat([shop.items, added], how="diagonal"), shop.users)
    np.testing.assert_allclose(updated.snapshot.item_features, refitted.snapshot.item_features, atol=0.02)
    np.testing.assert_array_equal(responses(updated, "p009"), responses(model, "p009"))
    assert responses(updated, "p0005")[0] > responses(updated, "a")[0]
    assert len(updated.recommend("u001", k=2, influence=1, rules={"allow_items": ["a", "p0005"]})) == 2


def test_a_price_cut_raises_the_response_until_it_ends(model):
    items = model.catalogue.items
    halved = with_table(model, items.with_columns(pl.col("price") / (1 + (pl.col("item_id") == "p004"))))
    assert responses(halved, "p004") == pytest.approx(2 * responses(model, "p004"), rel=0.05)
    np.testing.assert_array_equal(responses(halved, "p005"), responses(model, "p005"))
    np.testing.assert_array_equal(responses(with_table(halved, items), "p004"), responses(model, "p004"))


def test_an_erased_user_is_a_stranger_and_others_are_as_before(model):
    kept = (model.users["user_id"] != "u001").to_numpy()
    catalogue = Catalogue(model.users.filter(kept), model.catalogue.items)
    erased = with_snapshot(model, without_users(model.snapshot, kept), catalogue=catalogue)
    assert len(erased.snapshot.histories.item) == len(model.snapshot.histories.item) - 40
    assert erased.policy("u002").equals(model.policy("u002"))
    assert erased.policy("u001").equals(model.policy("stranger"))


def test_trends_count_in_proportion_to_the_fresh_events(model):
    def after(count, kind):
        events = np.full(count, 4), np.full(count, 9.0, np.float32), np.full(count, kind)
        return responses(with_snapshot(model, with_trends(model.snapshot, *events)), "p004")[-1]

    before = responses(model, "p004")[-1]
    assert after(200, Kind.IMPRESSION) == before
    assert after(1, Kind.PURCHASE) < 1.3 * before < after(200, Kind.PURCHASE)


@pytest.mark.parametrize("lists", [[], [-1], [0, 1, 2, 3, 4], [3, -1, 0, 3, 2, 1, -1]])
def test_rows_of_lists_are_their_ranges_in_turn(lists):
    offsets = np.array([0, 0, 3, 3, 4, 9])
    ranges = [range(*offsets[one : one + 2]) if one >= 0 else () for one in lists]
    kept, rows = rows_of(offsets, np.array(lists, np.int64))
    assert np.diff(kept).tolist() == list(map(len, ranges))
    assert rows.tolist() == [row for span in ranges for row in span]
