import json
import math
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import purerec
from purerec import InputError, estimate
from purerec.data.logs.schema import feedback_line
from tests.data.test_logs import lines_of

CASES = Path(__file__).parents[1] / "cases" / "input"
ITEMS = np.array(list("abcd"))
RATES = np.array([0.1, 0.2, 0.3, 0.4])


def bandit_log(rows=4000, logging=(0.55, 0.3, 0.1, 0.05), seed=0):
    random = np.random.default_rng(seed)
    shown = random.choice(4, rows, p=logging)
    clicks = random.random(rows) < RATES[shown]
    return pl.DataFrame({"item": ITEMS[shown], "propensity": np.array(logging)[shown], "click": clicks})


def slate_log(slates=6000):
    """Two of four items in random order. The second slot gets half the clicks."""
    random = np.random.default_rng(0)
    shown = random.random((slates, 4)).argsort()[:, :2]
    clicks = random.random((slates, 2)) < RATES[shown] * [1, 0.5]
    rows = {"slate_id": np.arange(slates).repeat(2), "position": [1, 2] * slates, "item": ITEMS[shown].ravel()}
    return pl.DataFrame(rows | {"click": clicks.ravel(), "propensity": 0.5, "slot_propensity": 0.25})


UNIFORM = {"item": ITEMS, "probability": [0.25] * 4}


def test_the_case_with_positions_from_zero():
    folder = CASES / "position-zero-based"
    expected = json.loads((folder / "expect.json").read_text())["ope"]
    result = estimate(folder / "impressions.csv", folder / "target.csv")
    assert (result.ips.value, result.snips.value) == pytest.approx((expected["ips"], expected["snips"]))
    assert (result.impressions, result.units, result.propensity) == (expected["impressions"], 12, "slot")
    assert "dr" not in result.to_dict()


def test_the_case_with_impossible_propensities():
    folder = CASES / "propensity-out-of-range"
    with pytest.raises(InputError) as refusal:
        estimate(folder / "impressions.csv", folder / "target.csv")
    for mention in json.loads((folder / "expect.json").read_text())["message_mentions"]:
        assert mention in str(refusal.value)


def test_the_textbook_formulas_with_nothing_clipped_unless_asked():
    log = bandit_log()
    weight, click = 0.25 / log["propensity"].to_numpy(), log["click"].to_numpy()
    predicted = RATES[ITEMS.searchsorted(log["item"].to_numpy())]
    scale = click.sum() / predicted.sum()
    result = estimate(log, UNIFORM | {"prediction": RATES})
    assert result.ips.value == pytest.approx(np.mean(weight * click))
    assert result.snips.value == pytest.approx(np.average(click, weights=weight))
    assert result.dr.value == pytest.approx(scale * RATES.mean() + np.mean(weight * (click - scale * predicted)))
    assert result.effective_sample_size == pytest.approx(weight.sum() ** 2 / (weight**2).sum())
    assert result.max_weight == pytest.approx(5)
    assert estimate(log, UNIFORM, clip=2).ips.value == pytest.approx(np.mean(np.minimum(weight, 2) * click))


@pytest.mark.parametrize(
    ("dropped", "target", "kind", "truth"),
    [
        ([], {"item": ["d", "a"], "position": [1, 2]}, "slot", (0.4 + 0.05) / 2),
        ([], {"item": ["d", "a"], "position": [2, 1]}, "slot", (0.2 + 0.1) / 2),
        ([], {"item": ["d", "a"], "probability": [1, 1]}, "anywhere", 0.75 * 0.25),
        ([], {"item": ["d", "a"], "probability": [0.5, 0.5]}, "anywhere", 0.75 * 0.25),
        (["propensity"], {"item": ["d", "a"], "probability": [1, 1]}, "slot", 0.75 * 0.25),
        (["position", "slot_propensity"], {"item": ["d", "a"], "position": [1, 2]}, "anywhere", 0.75 * 0.25),
        (["position", "slot_propensity", "slate_id"], {"item": ["d", "a"]}, "anywhere", 0.75 * 0.25),
        ([], {"item": ["d"], "position": [1]}, "slot", 0.4),
    ],
)
def test_slot_and_anywhere_propensities_are_never_confused(dropped, target, kind, truth):
    result = estimate(slate_log().drop(dropped), target)
    assert result.propensity == kind
    assert result.ips.value == pytest.approx(truth, rel=0.1)


def test_weights_that_are_too_heavy_are_pointed_out():
    log = slate_log().drop("position", "propensity").rename({"slot_propensity": "propensity"})
    assert "weights average 2.00" in str(estimate(log, UNIFORM))


def test_a_target_out_of_reach_gets_bounds_and_no_number():
    result = estimate(bandit_log(logging=(0.5, 0.3, 0.2, 0)), UNIFORM)
    assert result.bounded
    assert result.unreachable_share.value == pytest.approx(0.25, abs=0.02)
    assert (result.ips.low, result.ips.high) == pytest.approx((0.15, 0.15 + 0.25), abs=0.03)
    assert result.to_dict()["snips"]["value"] is None
    assert result.reached["snips"].value == pytest.approx(0.2, abs=0.03)


def test_a_deterministic_log_cannot_judge_other_choices_of_the_same_items():
    users = np.arange(1000)
    log = {"user": users, "item": ITEMS[users % 4], "propensity": np.ones(1000), "click": users % 7 == 0}
    result = estimate(log, {"user": users, "item": ITEMS[(users + (users < 300)) % 4]})
    assert result.bounded
    assert result.unreachable_share.value == pytest.approx(0.3)


@pytest.mark.parametrize("rows", [1, 2, 5, 20])
def test_a_small_sample_gets_a_wide_interval(rows):
    result = estimate(bandit_log(rows).with_columns(click=False), UNIFORM)
    assert result.ips.low == 0
    assert result.ips.high > 0.1
    json.dumps(result.to_dict(), allow_nan=False)


def test_money_that_was_never_earned_has_no_upper_limit():
    result = estimate(bandit_log(50).drop("click").with_columns(reward=0.0), UNIFORM)
    assert (result.metric, result.to_dict()["ips"]) == ("value", {"value": 0, "low": 0, "high": None})


def test_a_target_with_other_ids_is_refused():
    with pytest.raises(InputError, match="Check their ids"):
        estimate(bandit_log(), {"item": ["x"]})


def test_outcomes_count_within_the_window_and_net_of_returns():
    shown = datetime(2025, 1, 10, tzinfo=UTC)
    log = {"user": ["u", "v"], "item": ["a", "a"], "propensity": [1.0, 1.0], "time": [shown] * 2}
    events = [
        ("u", "a", -1, 1),
        ("u", "a", 0, 2),
        ("u", "a", 3, 1),
        ("u", "a", 4, -1),
        ("u", "b", 1, 1),
        ("v", "a", 7, 4),
    ]
    outcomes = pl.DataFrame(
        [(user, item, shown + timedelta(days), quantity, 10.0, 4.0) for user, item, days, quantity in events],
        schema=["user", "item", "time", "quantity", "price", "cost"],
        orient="row",
    )
    asked = [{}, {"metric": "value"}, {"metric": "margin"}, {"metric": "value", "window": 8}]
    assert [estimate(log, {"item": ["a"]}, outcomes=outcomes, **each).ips.value for each in asked] == [0.5, 10, 6, 30]
    with pytest.raises(InputError, match="before the first slate"):
        estimate(log, {"item": ["a"]}, outcomes=outcomes.head(1))


def test_the_services_folder_is_read_with_its_feedback(model, tmp_path):
    log = purerec.Experiment(model, k=4, influence=0).recommend(seed=0)
    (tmp_path / "assignments-1.jsonl").write_bytes(lines_of(log))
    firsts = log.filter(slot=1).select("slate_id", "item_id").rows()
    lines = [feedback_line(*row, *event) for row in firsts for event in (("click",), ("purchase", 6.0))]
    (tmp_path / "feedback-1.jsonl").write_bytes(b"".join([*lines, feedback_line("s0", "p001")]))
    result = estimate(tmp_path, model, influence=0)
    assert (result.ips.value, result.snips.value, result.max_weight) == pytest.approx((0.25, 0.25, 1))
    assert result.notes == ("1 pieces of feedback match no shown item.",)
    assert estimate(tmp_path, model, metric="value", influence=0).ips.value == pytest.approx(1.5)


def test_each_request_is_judged_at_its_own_k(model):
    log = pl.concat(purerec.Experiment(model, k=k, influence=0).recommend(seed=0) for k in (2, 6))
    result = estimate(log.with_columns(click=pl.col("slot") == 1), model, influence=0, time_format="%d/%m/%Y")
    assert (result.ips.value, result.max_weight) == pytest.approx((0.25, 1))


def test_a_targets_rules_look_back_from_each_slates_day(model):
    """A target that is the logging policy has weights of 1."""
    experiment = purerec.Experiment(model, "recommended", k=5, rules={"not_bought_within_days": 14})
    arm = experiment.plans["usual"]
    days = [experiment.recommend(seed=day, time=model.end + timedelta(day)).filter(arm="usual") for day in (1, 10)]
    log = pl.concat(days).select("slate_id", "user_id", "item_id", "propensity", "time", click=pl.col("slot") == 1)
    result = estimate(log, arm)
    assert (result.max_weight, result.effective_sample_size) == pytest.approx((1, len(log)))


def test_a_model_is_matched_by_slot_where_the_log_has_no_more(model):
    plan = model.plan(k=3, influence=0)
    log = plan.recommend(seed=0).select(
        "user_id", "item_id", "slot", propensity="slot_propensity", click=pl.col("slot") == 1
    )
    result = estimate(log.with_columns(time=model.end - timedelta(1)), model, influence=0)
    assert (result.propensity, result.ips.value) == ("slot", pytest.approx(1 / 3))
    assert math.isfinite(result.dr.value)
    assert "fit it on earlier events" in result.notes[-1]


def repeat_visits(users=6000):
    """Ten slates of one item each over five days. "a" is shown nine times as often as "b"."""
    random = np.random.default_rng(0)
    rare, time = random.random(10 * users) < 0.1, 1_700_000_000 + random.uniform(0, 5 * 86_400, 10 * users)
    shown = {"item": np.where(rare, "b", "a"), "propensity": np.where(rare, 0.1, 0.9), "time": time}
    return pl.DataFrame({"user": np.arange(users).repeat(10), **shown}), random


@pytest.mark.parametrize("written", ["at once", "a day later", "as dates", "in local time"])
def test_a_purchase_counts_once_however_often_its_item_was_shown(written):
    log, random = repeat_visits()
    bought = log.filter(random.random(len(log)) < np.where(log["item"] == "b", 0.08, 0.04)).drop("propensity")
    time = pl.from_epoch(pl.col("time").cast(int) + 60)
    times = {"at once": time, "a day later": time + timedelta(1), "as dates": time.dt.date()}
    sales = bought.with_columns(time=times.get(written, time - timedelta(hours=8)), price=1.0)
    for item, truth in (("a", 0.04), ("b", 0.08)):
        result = estimate(log, {"item": [item]}, outcomes=sales, metric="value")
        assert result.logged.value == pytest.approx(len(sales) / len(log))
        assert result.snips.value == pytest.approx(truth, rel=0.1)


def test_purchases_that_were_coming_anyway_do_not_prove_a_rare_item_better():
    log, random = repeat_visits()
    users = pl.DataFrame({"user": range(6000), "time": 1_700_000_000 + 5 * 86_400})
    sales = pl.concat(
        users.filter(random.random(6000) < rate).with_columns(item=pl.lit(item))
        for item, rate in (("a", 0.4), ("b", 0.2))
    )
    often, rarely = (estimate(log, {"item": [item]}, outcomes=sales) for item in "ab")
    assert rarely.snips.low < often.snips.low
    assert "chosen it anyway" in " ".join(rarely.notes)
