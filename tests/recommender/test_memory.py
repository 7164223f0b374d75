"""The rules that look back, in batch."""

from collections import Counter
from datetime import timedelta

import polars as pl
import pytest

from purerec import Arm, Arms, Experiment, InputError, Rules

USERS = [f"u{user:03}" for user in range(140)]


def pairs(rows):
    return set(rows.select("user_id", "item_id").rows())


@pytest.mark.parametrize(("later", "days"), [(None, 14), (10, 14), (10, 30)])
def test_recent_purchases_and_no_others_are_held_back(shop, model, later, days):
    time = later and model.end + timedelta(days=later)
    since = (time or model.end) - timedelta(days=days)
    bought = pairs(shop.events.filter(pl.col("timestamp") > since, pl.col("user_id").is_in(USERS)))
    few = {"item_id": [f"p{item:03}" for item in range(30)]}
    free, held = (
        pairs(Experiment(model, k=30, rules=rules).recommend(USERS, 0, time=time, where=few))
        for rules in (None, {"not_bought_within_days": days})
    )
    assert held == free - bought != free


def test_a_purchase_in_the_history_is_held_back_and_explained(model):
    plan = model.plan(rules={"not_bought_within_days": 1})
    assert "p001" not in plan.policy("u001", history=["p001"])["item_id"]
    assert "not_bought_within_days" in str(plan.explain("u001", "p001", history=["p001"]))


def test_daily_runs_show_an_item_at_most_so_often_and_then_again(model):
    experiment, logs = (
        Experiment(model, k=3, explore=0, influence=0, rules={"max_shows": {"times": 2, "days": 3.5}}),
        [],
    )
    for day in range(5):
        earlier = pl.concat(logs) if logs else None
        logs.append(experiment.recommend(USERS, 0, time=model.end + timedelta(days=day), log=earlier))
    assert max(Counter(pair for log in logs[:4] for pair in pairs(log)).values()) == 2
    assert pairs(logs[0]) == pairs(logs[1]) == pairs(logs[4])
    assert pl.concat(logs)["slate_id"].n_unique() == 5 * len(USERS)


def test_pooled_propensities_know_that_only_one_arm_looks_back(model):
    capped = Arm("capped", 0.5, settings={"rules": Rules(max_shows={"times": 1, "days": 1})})
    first = model.recommend(USERS, 3, seed=0, explore=0, influence=0)
    log = Experiment(model, Arms("a", (capped, Arm("free", 0.5))), 3, explore=0, influence=0).recommend(
        USERS, 0, log=first
    )
    assert pairs(log) & pairs(first) == pairs(log.filter(arm="free"))
    assert set(log["pooled_propensity"]) == {0.5}


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"max_shows": 3}, "times, days"),
        ({"max_shows": {"times": 3}}, "days"),
        ({"not_bought_within_days": 0}, "above 0"),
    ],
)
def test_a_bad_rule_is_told_why(rules, cause):
    with pytest.raises(InputError, match=cause):
        Rules.load(rules)
