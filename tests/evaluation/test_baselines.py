from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from purerec import InputError, read_dataset
from purerec.evaluation.baselines.current import CurrentSlates
from purerec.evaluation.baselines.ranking import Interactions, SlateLimits, SlateQueries, pairs_matrix
from purerec.evaluation.baselines.tuning import home_baselines
from purerec.response import RepeatFilter

USERS, ITEMS, K = 120, 60, 5


def make_log(funnel, repeat_filter, rejected=0):
    """Even users keep to even items, and odd ones to odd items."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(USERS), 12)
    item = 2 * rng.integers(0, ITEMS // 2, len(user)) + user % 2
    time = -6 * rng.random(len(user), np.float32)
    return Interactions(
        user,
        item,
        time,
        rng.random(len(user)) < 0.5,
        (USERS + 1, ITEMS),
        funnel,
        repeat_filter,
        pairs_matrix(user[:rejected], item[:rejected], (USERS + 1, ITEMS)),
    )


def slates_of(log, eligible, values, *families):
    rows, limits = np.append(np.arange(USERS), -1), SlateLimits(K, eligible, *families)
    baselines = home_baselines(log, limits, values, seed=0)
    shown = baselines.slates(SlateQueries(rows, log.barred(rows), limits))
    return baselines.settings, {name: slates.item.reshape(len(rows), K) for name, slates in shown}


def test_each_baseline_ranks_as_it_says():
    log, values = make_log(False, RepeatFilter.NOTHING), np.geomspace(1, 9, ITEMS)
    settings, slates = slates_of(log, np.ones(ITEMS, bool), values)

    def faded(name):
        counts = np.zeros((USERS, ITEMS))
        np.add.at(counts, (log.user, log.item), 0.5 ** (-log.time / settings[name]["half_life"]))
        return counts

    popular = np.argsort(-np.minimum(faded("popularity"), 1).sum(axis=0))[:K]
    assert (slates["popularity"] == popular).all()
    assert (slates["buy-again"][:-1] == np.argsort(-faded("buy-again"))[:, :K]).all()
    by_value = faded("buy-again") ** settings["buy-again"]["power"] * values
    assert (slates["buy-again × value"][:-1] == np.argsort(-by_value)[:, :K]).all()
    users = np.minimum(faded("popularity"), 1).sum(axis=0)
    blended = faded("buy-again") + settings["buy-again + popularity"]["blend"] * users / users.max()
    assert (slates["buy-again + popularity"][:-1] == np.argsort(-blended)[:, :K]).all()
    by_value = blended ** settings["buy-again + popularity"]["power"] * values
    assert (slates["buy-again + popularity × value"][:-1] == np.argsort(-by_value)[:, :K]).all()
    assert (slates["ALS"][:-1] % 2 == np.arange(USERS)[:, None] % 2).mean() > 0.95
    assert values[slates["ALS × value"]].mean() > values[slates["ALS"]].mean()
    assert (slates["ALS"][-1] == popular).all() and (slates["buy-again"][-1] == popular).all()


def test_baselines_rank_by_the_value_that_hits_are_scored_by_which_has_the_users_own_quantities():
    log, values = make_log(False, RepeatFilter.NOTHING), np.geomspace(1, 9, ITEMS)
    factors = np.random.default_rng(1).uniform(0.6, 1.6, (USERS + 1, ITEMS))
    settings, slates = slates_of(log, np.ones(ITEMS, bool), values, None, 1, lambda users, items: factors[users, items])
    for name in ("popularity", "buy-again"):
        counts = np.zeros((USERS + 1, ITEMS))
        np.add.at(counts, (log.user, log.item), 0.5 ** (-log.time / settings[name]["half_life"]))
        scores = np.minimum(counts, 1).sum(axis=0) if name == "popularity" else counts
        best = np.argsort(-(scores ** settings[name]["power"]) * values * factors)[:, :K]
        assert (slates[f"{name} × value"] == best)[: None if name == "popularity" else -1].all()


@pytest.mark.parametrize("are_like_users", [True, False])
def test_guests_count_in_popularity_if_they_foretell_what_users_choose(are_like_users):
    log, guest = make_log(False, RepeatFilter.NOTHING), np.arange(500)
    log = replace(log, item=np.where(log.time > -1, log.item % K, np.where(are_like_users, log.item, log.item % 20)))
    item, time = guest % K + (0 if are_like_users else 50), np.full(500, -1.1, np.float32)
    guests = replace(log, user=guest, item=item, time=time, purchase=guest >= 0, shape=(501, ITEMS))
    settings, slates = slates_of(replace(log, guests=guests), np.ones(ITEMS, bool), None)
    assert settings["popularity"]["guests"] == are_like_users
    assert set(slates["popularity"][-1]) == set(range(K))


@pytest.mark.parametrize("funnel", [False, True])
def test_baselines_fill_their_slates_within_eligibility_and_the_repeats_setting(funnel):
    log, eligible = make_log(funnel, RepeatFilter.PURCHASED if funnel else RepeatFilter.SEEN), np.arange(ITEMS) % 3 > 0
    barred = {
        (user, item)
        for user, item, bought in zip(log.user, log.item, log.purchase, strict=True)
        if bought or not funnel
    }
    _, slates = slates_of(log, eligible, np.linspace(-1, 3, ITEMS))
    assert len(slates) == 8
    for items in slates.values():
        assert eligible[items].all()
        assert all(len(set(slate)) == K for slate in items)
        assert not barred & {(user, item) for user, slate in enumerate(items) for item in slate}
    assert (slates["buy-again"] == slates["popularity"]).all() != funnel


@pytest.mark.parametrize("most", [1, 2])
def test_baselines_keep_to_the_cap_on_a_family_and_leave_out_what_was_sent_back(most):
    log, family = (
        make_log(False, RepeatFilter.NOTHING, rejected=240),
        np.where(np.arange(ITEMS) < 56, np.arange(ITEMS) // 8, -1),
    )
    _, slates = slates_of(log, np.ones(ITEMS, bool), np.geomspace(1, 99, ITEMS), family, most)
    for items in slates.values():
        assert max(np.bincount(family[slate] + 1, minlength=2)[1:].max() for slate in items) == most
        assert not any(item in items[user] for user, item in zip(log.user[:240], log.item[:240], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "user_id,item_id\n7,a\n8,b\n7,b\n",
        "Customer ID;Rank;SKU\n7;10;b\n8;1;b\n7;2;a\n9;1;\n",
        "user,recommended_item_id,score\n7.0,b,-0.5\n7.0,a,0.25\n8.0,b,0\n",
    ],
)
def test_current_slates_are_read_in_their_order(text, tmp_path):
    (tmp_path / "slates.csv").write_text(text)
    rows = CurrentSlates.read(tmp_path / "slates.csv", {}, read_dataset({"user": [7, 8], "item": ["a", "b"]})).rows
    assert rows.sort("user_id", -pl.col("score"))["user_id", "item_id"].rows() == [("7", "a"), ("7", "b"), ("8", "b")]


@pytest.mark.parametrize(
    ("slates", "cause"),
    [
        ({"user": [7], "item": ["a, b"]}, "no item of the log, such as 'a, b'"),
        ({"user": ["x@shop.example"], "item": ["a"]}, "no user of the log"),
        ({"who": [7, 8], "item": ["a", "a"]}, "--column baseline.user=NAME"),
        ({"user": [7], "first": ["a"]}, "--column baseline.item=NAME"),
    ],
)
def test_current_slates_that_cannot_be_the_logs_are_refused(slates, cause):
    with pytest.raises(InputError, match=cause):
        CurrentSlates.read(slates, {}, read_dataset({"user": [7, 8], "item": ["a", "b"]}))
