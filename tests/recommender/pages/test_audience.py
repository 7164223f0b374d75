"""Who should hear of a product, and segments of the users."""

from datetime import timedelta

import polars as pl
import pytest

import purerec
from purerec import InputError
from purerec.data.logs import user_digest
from purerec.recommender import with_items, without_users
from purerec.recommender.pages import audience


def favouring(user_ids, category):
    return sum(int(user[1:]) % 8 == category for user in user_ids) / len(user_ids)


def test_a_product_with_no_sales_goes_to_those_who_like_its_kind(model):
    told = with_items(model, {"new": {"category": "c3", "price": 9.0}}).audience("new", 30)
    assert told["item_id"].to_list() == ["new"] * 30 and favouring(told["user_id"], 3) > 0.8


def test_it_goes_by_added_value_so_habits_count_for_less(model, shop):
    counts = shop.events.group_by("item_id", "user_id").len()
    item = counts.filter(pl.col("len") >= 3)["item_id"].mode().min()
    habits = set(counts.filter(pl.col("len") >= 3, item_id=item)["user_id"])
    added, expected = (set(model.audience(item, 15, lift=lift)["user_id"]) for lift in (True, False))
    assert len(added & habits) < len(expected & habits)


def test_scoring_only_the_likeliest_users_finds_nearly_the_same(model, monkeypatch):
    whole = set(model.audience("p003", 12)["user_id"])
    monkeypatch.setattr(audience, "_MIN_SCORED", 60)
    assert len(whole & set(model.audience("p003", 12)["user_id"])) >= 10


def test_erased_users_and_those_shown_it_too_often_are_left_out(model):
    first = model.audience(["p003", "p011"], 20, time=model.end)
    assert first.group_by("user_id").len()["len"].to_list() == [2] * 20
    again = model.audience("p003", 20, log=first, time=model.end, rules={"max_shows": {"times": 1, "days": 7}})
    assert len(again) == 20 and not set(again["user_id"]) & set(first["user_id"])
    best = first["user_id"][0]
    assert best not in without_users(model, [user_digest(best)]).audience(["p003", "p011"], 300)["user_id"]


def test_compare_measures_a_mailing_with_a_holdout(model):
    log = model.audience("p003", 200, holdout=0.25, seed=1, time=model.end)
    told, held_out = (log.filter(holdout=flag) for flag in (False, True))
    assert len(told) == 200 and 45 < len(held_out) < 90 and held_out["item_id"].is_null().all()
    bought = pl.concat([told, held_out, told.head(100)]).select("user_id", item_id=pl.lit("p003"), price=10.0)
    bought = bought.with_columns(time=model.end + pl.duration(hours=10, minutes=pl.int_range(pl.len())))
    arms = {arm.name: arm.mean.value for arm in purerec.compare(log, bought, window=timedelta(days=1)).arms}
    assert arms == pytest.approx({"told": 15, "holdout": 10}, rel=0.05)  # They are adjusted for the predicted value.


def test_a_segment_keeps_to_its_users(model, shop):
    idle = (pl.lit(model.end) - pl.col("timestamp").max()) / timedelta(days=1)
    users = shop.events.group_by("user_id").agg(idle=idle).join(model.users, on="user_id")
    expected = set(users.filter(pl.col("idle") >= 5, group=(group := model.users["group"][0]))["user_id"])
    segment = {"days_since_order": {"min": 5}, "group": group}
    assert set(model.recommend(k=1, segment=segment)["user_id"]) == expected and 5 < len(expected) < len(
        users.filter(group=group)
    )
    assert set(model.audience("p003", 5, segment=segment)["user_id"]) < expected
    assert model.recommend(segment="lapsed").is_empty() and model.audience("p003", 10, segment="lapsed").is_empty()
    assert model.recommend(["u001", "new"], 1, segment="repeat")["user_id"].to_list() == ["u001"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"items": "absent"}, "no item 'absent'"),
        ({"items": []}, "from 1 to 20 items"),
        ({"n": 0}, "n is 0"),
        ({"holdout": 10}, "holdout is 10"),
        ({"segment": "lapsd"}, "Did you mean 'lapsed'"),
        ({"segment": {"colour": "red"}}, "no column 'colour'"),
        ({"rules": {"exclude_items": ["p003"]}}, "'p003' is not on sale"),
    ],
)
def test_a_bad_audience_is_refused(model, keywords, message):
    with pytest.raises(InputError, match=message):
        model.audience(**{"items": "p003", "n": 5} | keywords)
