import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data import Kind
from purerec.data.store import Store, StoredEvent, microseconds
from purerec.evaluation.replay import split
from purerec.metrics import Interval
from tests.data.test_logs import lines_of
from tests.shop import START, make_shop

SPLIT = START + timedelta(days=160)
PAIR = ["user_id", "item_id"]
LATER = pl.col("timestamp") >= SPLIT
NEWCOMER = pl.col("user_id") >= "u110"
evaluate_home = partial(purerec.evaluate, placement="home")


@pytest.fixture(scope="module")
def small():
    shop = make_shop(users=120, items=80, events_per_user=25)
    return shop._replace(events=shop.events.filter(LATER | ~NEWCOMER))


@pytest.fixture(scope="module")
def current(small):
    """Each of the first hundred users gets the same seven items, in an order of their own."""
    users = small.users.select(who="user_id").head(100).with_row_index()
    slots = users.join(small.items.select("item_id").head(7).with_row_index("n"), how="cross")
    return slots.select("who", "item_id", rank=(pl.col("index") + pl.col("n")) % 7)


@pytest.fixture(scope="module")
def result(small, current):
    return evaluate_home(*small, split_at=SPLIT, k=5, baseline=current, columns={"baseline.user": "who"})


def as_json(result):
    str(result)
    return json.loads(json.dumps(result.to_dict(), allow_nan=False))


def matched(table, events):
    return table.join(events.select(PAIR).unique(), on=PAIR)


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [("default", {}), ("top-k", {"explore": 0, "influence": 0}), ("influence 1", {"influence": 1})],
)
def test_scores_equal_a_count_from_the_plans_own_tables(small, result, name, settings, cold):
    later = small.events.filter(LATER, NEWCOMER if cold else ~NEWCOMER)
    user_ids = later["user_id"].unique()
    slots = result.model.plan(5, **settings).slot_probabilities(user_ids).join(small.items, on="item_id")
    hits, chance = matched(slots, later), pl.col("slot_propensity")
    ideal = {
        user: sum(1 / np.log2(slot + 2) for slot in range(min(count, 5)))
        for user, count in later.group_by("user_id").agg(pl.col("item_id").n_unique()).iter_rows()
    }
    ndcg = chance / (pl.col("slot") + 1).log(2) / pl.col("user_id").replace_strict(ideal)
    totals = hits.select(hits=chance.sum(), matched_revenue=(chance * pl.col("price")).sum(), ndcg=ndcg.sum())
    group = as_json(result)["cold"] if cold else as_json(result)
    assert group["users"] == len(user_ids)
    for measure, total in totals.row(0, named=True).items():
        assert group["policies"][name][measure]["value"] == pytest.approx(total / len(user_ids))
    old = matched(slots, small.events.filter(~LATER))["slot_propensity"].sum() / (5 * len(user_ids))
    assert group["policies"][name]["new_share"]["value"] == pytest.approx(1 - old)


def test_the_current_slates_are_cut_to_k_and_users_without_one_get_popularity(small, current, result):
    later = small.events.filter(LATER, ~NEWCOMER)
    listed = len(matched(current.rename({"who": "user_id"}).filter(pl.col("rank") < 5), later))
    others = later.filter(pl.col("user_id") >= "u100")
    total = result.warm.policies["current slates"].means["hits"].value * result.warm.users
    assert listed < round(total) <= listed + others.select(PAIR).n_unique()
    assert result.cold.policies["current slates"].means == result.cold.policies["popularity"].means
    assert f"{others['user_id'].n_unique()} of the {result.warm.users} users scored have none" in result.warnings[-1]


def test_events_are_counted_on_each_side_of_the_split(small, result):
    found = as_json(result)
    assert found["train_events"] == len(small.events.filter(~LATER))
    assert found["test_events"] == len(small.events.filter(LATER))
    assert found["split_at"] == "2024-06-09T00:00:00Z"


def test_calibration_covers_one_horizon_and_users_who_stayed_away(small, result):
    model, earlier = result.model, small.events.filter(~LATER)
    within = small.events.filter(LATER & (pl.col("timestamp") <= model.end + model.horizon))
    assert len(within) < len(small.events.filter(LATER))
    assert set(earlier["user_id"]) - set(within["user_id"])
    policies = result.plan.policies(earlier["user_id"].unique())
    overall, slots = result.calibration, policies["propensity"].sum()
    assert overall.predicted == pytest.approx(policies["propensity"].dot(policies["response"]) / slots)
    assert overall.observed.value == pytest.approx(matched(policies, within)["propensity"].sum() / slots)


def test_the_frontier_trades_revenue_for_hits_and_explore_buys_reach(result):
    frontier, explore = result.sweeps["relevance_floor"], result.sweeps["explore"]
    assert frontier[1.0].means["hits"].value > frontier[0.0].means["hits"].value
    assert frontier[0.0].means == explore[0.0].means == result.warm.policies["top-k"].means
    assert explore[0.0].reach == pytest.approx(5) and explore[0.2].reach > explore[0.02].reach > 5


def test_nothing_after_the_split_reaches_the_model_or_the_baselines(small, result):
    other_item = pl.when(LATER).then(pl.col("item_id").replace({"p000": "unheard of"}).reverse()).otherwise("item_id")
    changed = evaluate_home(small.events.with_columns(other_item.alias("item_id")), *small[1:], SPLIT, k=5)
    assert changed.model.fingerprint == result.model.fingerprint
    assert changed.tuning == result.tuning
    for name, score in changed.warm.policies.items():
        assert changed.exposure.by_rank[name] == pytest.approx(result.exposure.by_rank[name])
        assert result.warm.policies[name].means != score.means


def test_what_the_service_collected_is_split_too(small, result, tmp_path):
    times = [microseconds(SPLIT + timedelta(days)) for days in (-1, 1, 2)]
    Store(tmp_path / "store.sqlite").add_events([StoredEvent("u001", "p001", Kind.PURCHASE, time) for time in times])
    log = purerec.Experiment(result.model, "recommended", k=5).recommend(seed=0, time=SPLIT - timedelta(30))
    (tmp_path / "assignments-1.jsonl").write_bytes(lines_of(log))
    found = evaluate_home(*small, split_at=SPLIT, k=5, log=tmp_path)
    assert (found.train_events, found.test_events) == (result.train_events + 1, result.test_events + 2)
    assert len(found.model.snapshot.histories.item) == found.train_events and found.model.end < SPLIT


def test_rules_and_excluded_repeats_bind_every_policy_and_a_crowd_is_sampled(small, monkeypatch):
    monkeypatch.setattr(split, "MAX_USERS", 50)
    rules = {"exclude_categories": ["c1"], "exposure": [{"where": {"brand": "Private"}, "min_share": 0.5}]}
    result = evaluate_home(
        *small, rules=rules, repeats="exclude", objective="margin", baseline=small.items[["item_id"]]
    )
    found = as_json(result)
    for name, policy in found["policies"].items():
        assert policy["new_share"]["value"] == pytest.approx(1)
        assert policy["matched_margin"]["value"] > 0
        assert result.exposure.by_category[name][result.exposure.categories.index("c1")] == 0
    assert found["users"] == 50 < found["population"]
    assert "a random 50 of" in str(result) and "not bound by exposure" in " ".join(found["notes"])


def test_rules_look_back_from_the_split_and_the_notes_name_those_that_the_baselines_escape(small):
    """The log ends today, so 14 days back from now would not reach the split."""
    shift = datetime.now(UTC) - small.events["timestamp"].max()
    events = small.events.with_columns(pl.col("timestamp") + shift)
    rules = {"not_bought_within_days": 14, "placement": {"home": {"max_per": {"brand": 4}}}}
    found = evaluate_home(events, small.items, split_at=SPLIT + shift, k=5, rules=rules)
    model, later = found.model, events.filter(pl.col("timestamp") >= SPLIT + shift, ~NEWCOMER)
    lately = events.filter(pl.col("timestamp").is_between(model.end - timedelta(14), model.end, closed="right"))
    policies = model.plan(5, {"max_per": {"brand": 4}}).policies(exclude=lately.select(PAIR))
    hits = matched(policies, later)["propensity"].sum() / later["user_id"].n_unique()
    assert found.warm.policies["default"].means["hits"].value == pytest.approx(hits)
    policies = policies.filter(~NEWCOMER)
    predicted = policies["propensity"].dot(policies["response"]) / policies["propensity"].sum()
    assert found.calibration.predicted == pytest.approx(predicted)
    assert "not bound by not_bought_within_days or max_per." in " ".join(found.notes)


def test_exposure_shares_are_met_at_the_split(small):
    shift = datetime.now(UTC) - small.events["timestamp"].max()
    events = small.events.with_columns(pl.col("timestamp") + shift)
    rules = {"not_bought_within_days": 30, "exposure": {"where": {"category": "c1"}, "min_share": 0.3}}
    plan = evaluate_home(events, small.items, split_at=SPLIT + shift, k=5, rules=rules).plan
    lately = events.filter(
        pl.col("timestamp").is_between(plan.model.end - timedelta(30), plan.model.end, closed="right")
    )
    shown = plan.policies(exclude=lately.select(PAIR)).join(small.items, on="item_id")
    share = shown.filter(category="c1")["propensity"].sum() / shown["propensity"].sum()
    assert share == pytest.approx(plan.pricing.shares[0], abs=1e-4)
    assert share == pytest.approx(0.3, abs=0.01)


def test_a_bare_log_of_repeats_is_split_by_rows_and_has_no_money(small):
    result = evaluate_home(small.events.select(PAIR))
    found = as_json(result)
    assert found["split_at"] is None and found["train_events"] + found["test_events"] == len(small.events)
    assert list(found["policies"]) == [
        "default",
        "top-k",
        "influence 1",
        "popularity",
        "buy-again",
        "buy-again + popularity",
        "ALS",
    ]
    assert "matched" not in str(result).lower()
    assert found["policies"]["buy-again"]["hits"]["value"] > found["policies"]["popularity"]["hits"]["value"]


def test_in_a_funnel_only_kept_purchases_are_hits(small):
    kinds = np.random.default_rng(0).choice(["view", "purchase"], len(small.events))
    events = small.events.with_columns(event=kinds)
    bought = events.filter(LATER, ~NEWCOMER, event="purchase")
    returns = bought.filter(pl.col("user_id") < "u040").with_columns(event=pl.lit("return"))
    result = evaluate_home(pl.concat([events, returns]), small.items, split_at=SPLIT)
    kept = bought.filter(pl.col("user_id") >= "u040")
    hits = matched(result.plan.policies(kept["user_id"].unique()), kept)["propensity"].sum()
    assert result.warm.policies["default"].means["hits"].value == pytest.approx(hits / kept["user_id"].n_unique())


def test_an_impression_log_is_calibrated_per_impression(small):
    events = small.events.with_columns(click=np.random.default_rng(0).random(len(small.events)) < 0.3)
    result = evaluate_home(events, small.items, split_at=SPLIT, objective="engagement")
    later = events.filter(LATER)
    assert result.calibration.trials == len(later)
    assert result.calibration.observed.value == pytest.approx(later["click"].mean())
    assert result.calibration.predicted == pytest.approx(0.3, abs=0.05)
    assert list(result.main.measures.values()) == ["hits", "matched revenue", "NDCG"]
    assert "purerec estimate" in " ".join(as_json(result)["notes"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"split_at": "2020-01-01"}, "no click, view or purchase before it. The log runs from 2024-01-01"),
        ({"split_at": "2030-01-01"}, "no event after it"),
        ({"split_at": "03/04/2024"}, "reads one way only"),
        ({"k": 0}, "k is 0"),
        ({"placement": "cart"}, "Give home, next, basket, similar, "),
        ({"placement": "next"}, "cannot serve the placement 'next'"),
        ({"placement": "basket", "baseline": "slates.csv"}, "--placement home"),
        ({"rules": {"exclude": []}}, "exclude"),
    ],
)
def test_bad_settings_are_refused(small, keywords, message):
    with pytest.raises(purerec.InputError, match=message):
        evaluate_home(*small, **keywords)


def test_the_verdict_follows_the_paired_interval(result):
    table = result.main
    best, means = table.baseline_versus_top_k, {name: one.means[table.headline] for name, one in table.policies.items()}
    assert best.differences[table.headline].value == pytest.approx(
        means[table.best_baseline].value - means["top-k"].value
    )
    for low, high, words in (-3, -1, "is ahead of"), (1, 3, "is behind"), (-1, 1, "cannot be told apart from"):
        moved = replace(best, differences={**best.differences, table.headline: Interval(low + 1, low, high)})
        changed = replace(result, warm=replace(table, baseline_versus_top_k=moved))
        assert f"purerec {words} the best baseline, which is {table.best_baseline}." in " ".join(str(changed).split())


def test_the_report_keeps_prediction_and_addition_apart(result):
    default, top_k = (result.main.policies[name].means["value"].value for name in ("default", "top-k"))
    text, found = " ".join(str(result).split()), as_json(result)
    assert f"Addition. The default matches {1 - default / top_k:.0%} less than top-k" in text
    ratio = found["added"]["default"] / found["added"]["top-k"]
    assert f"an assumed lift, which no experiment has measured yet. By that lift it adds {ratio:.2f} times" in text
    assert found["lift"] == "assumed" and ratio > 1 - found["explore"]
