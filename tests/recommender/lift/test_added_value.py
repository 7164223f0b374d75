"""The whole loop, in a shop where showing a new item sells it four times in ten, and no other item gains."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import purerec
from purerec import Experiment
from purerec.cli.app import app
from purerec.data import assignment_line, read_log, write_table
from purerec.response import RepeatFilter
from tests.serve.running import ThreadServer
from tests.shop import START, make_shop

AT, PAIR, CAUSED = START + timedelta(days=200), ["user_id", "item_id"], 0.4
FACTOR = (0.1 + 0.2 * 3 / (3 + pl.col("times_had"))).exp()
ASSUMED_LIFT = 1 - (1 - pl.col("response")) ** FACTOR - pl.col("response")


@pytest.fixture(scope="module")
def experiment(model):
    return Experiment(model, "recommended")


@pytest.fixture(scope="module")
def log(experiment):
    return experiment.recommend(seed=1, time=AT)


@pytest.fixture(scope="module")
def caused(shop, log):
    new = log.drop_nulls("item_id").join(shop.events, on=PAIR, how="anti", maintain_order="left")
    return new.sample(fraction=CAUSED, seed=0).select(*PAIR, timestamp=pl.lit(AT + timedelta(days=3)))


@pytest.fixture(scope="module")
def events(shop, caused):
    anyway = shop.events.sample(fraction=0.14, seed=0)
    days = pl.Series(np.linspace(1, 28 * 86_400e6, len(anyway))).cast(pl.Int64).cast(pl.Duration("us"))
    return pl.concat([shop.events, anyway.with_columns(timestamp=AT + days), caused])


@pytest.fixture(scope="module")
def lifted(shop, events, log):
    return purerec.fit(events, shop.items, log=log)


def with_times_had(rows, events):
    """Each event of the shop is a visit of its own, but for the few that share a day."""
    days = events.group_by(PAIR).agg(times_had=pl.col("timestamp").dt.date().n_unique())
    return rows.join(days, on=PAIR, how="left", maintain_order="left").with_columns(pl.col("times_had").fill_null(0))


def share_new(slates, events):
    return len(slates.join(events, on=PAIR, how="anti")) / len(slates)


def test_the_log_holds_every_items_chance_and_a_holdouts_slate(experiment, log):
    candidates = (
        read_log(log, ()).candidates().join(log.select("slate_id", "user_id", "holdout").unique(), on="slate_id")
    )
    shares = {arm.name: arm.share / 0.9 for arm in experiment.arms.arms}
    parts = [
        plan.policies().select(*PAIR, part=pl.col("propensity") * shares[arm]) for arm, plan in experiment.plans.items()
    ]
    pooled = pl.concat(parts).group_by(PAIR).sum().filter(pl.col("part") > 0).join(candidates, on=PAIR, how="full")
    np.testing.assert_allclose(pooled["pooled_propensity"], pooled["part"], atol=1e-6)
    drawn, columns = candidates.filter(pl.col("slot") > 0), [*PAIR, "slot", "propensity", "response"]
    sent = log.filter(~pl.col("holdout")).select(columns)
    assert_frame_equal(drawn.filter(~pl.col("holdout")).select(columns), sent, check_row_order=False, abs_tol=1e-6)
    would_be = drawn.filter("holdout").select(*PAIR, "slot")
    assert len(would_be) == 10 * log["holdout"].sum() > 0
    for (user,), slate in would_be.sort("slot").group_by("user_id"):
        plan = experiment.plans[experiment.arms.showing_arm_of(user).name]
        assert slate["item_id"].equals(plan.recommend(user, seed=1)["item_id"])


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl.gz", "log.parquet", "folder"])
def test_the_chances_travel_with_the_log_in_every_format(log, tmp_path, name):
    part = log.filter(pl.col("user_id") < "u030")
    if name == "folder":
        lines = (assignment_line(slate.row(0, named=True), slate.to_dicts()) for slate in part.partition_by("slate_id"))
        (tmp_path / name).mkdir()
        (tmp_path / name / "assignments-1.jsonl").write_bytes(b"".join(lines))
    else:
        write_table(part, tmp_path / name)
    assert_frame_equal(read_log(tmp_path / name, ()).candidates(), read_log(part, ()).candidates())


def test_the_recommended_experiment_explores_under_the_shops_rules_at_a_stated_cost(shop, model):
    experiment = Experiment(model, "recommended", k=5, rules={"exclude_categories": ["c1"]})
    slates = experiment.plans["exploring"].recommend(seed=0)
    assert slates.join(shop.events, on=PAIR, how="anti").group_by("user_id").len()["len"].min() >= 3
    assert "c1" not in slates.join(shop.items, on="item_id")["category"]
    added = pl.col("propensity").dot(ASSUMED_LIFT * pl.col("value"))
    earned = {
        name: with_times_had(plan.policies(), shop.events).select(added).item()
        for name, plan in experiment.plans.items()
    }
    loss = 1 - earned["exploring"] / earned["usual"]
    assert experiment.costs()["cost"].to_list() == pytest.approx([1, 0, loss], rel=0.01)
    assert (
        f"costs about {0.1 + 0.2 * loss:.0%} of the value that the slates are assumed to add"
        in experiment.describe_cost()
    )


def test_the_service_runs_the_recommended_experiment_and_logs_the_same_chances(model_path, log, tmp_path):
    users = log.unique("arm", keep="first")["user_id"]
    with ThreadServer(model_path, tmp_path, arms=Path("recommended")) as server:
        answers = [server.slate(user) for user in users]
    assert "candidates" not in json.dumps(answers)
    served, batch = (
        read_log(source, ()).candidates() for source in (tmp_path, log.filter(pl.col("user_id").is_in(users.to_list())))
    )
    assert_frame_equal(served.drop("slate_id", "slot"), batch.drop("slate_id", "slot"), check_row_order=False)


def test_lift_is_blank_until_measured(model, log):
    assert model.recommend("u001")["lift"].is_null().all()
    assert log["lift"].is_null().all()
    assert "lift:      not measured" in str(model)


def test_plans_maximise_added_value_once_lift_is_found(lifted, events):
    mean = lifted.lift["home"].mean(new=True)
    assert mean.low < CAUSED < mean.high
    assert "plans maximise added value" in str(lifted)
    slates = lifted.recommend(seed=0)
    assert share_new(slates, events) > share_new(lifted.recommend(seed=0, lift=False), events) + 0.3
    assert slates["lift"].mean() == pytest.approx(CAUSED, abs=0.12)
    assert_frame_equal(lifted.recommend("u007", seed=0), slates.filter(user_id="u007"), check_exact=True)
    policy = lifted.policy("u007", influence=0).filter(pl.col("propensity") > 0)
    np.testing.assert_allclose(policy["utility"], policy["lift"] * policy["counted_value"])


def test_the_display_effect_raises_lift_by_its_share_of_the_response(lifted):
    alone = {"k": 1, "influence": 1, "rules": {"allow_items": ["p100"]}}
    added, total = (lifted.policy("u007", lift=lift, **alone).row(0, named=True) for lift in (True, False))
    assert added["utility"] / added["prior_utility"] == pytest.approx(total["utility"] / total["prior_utility"]) != 1


def test_rules_explanations_and_costs_work_on_added_value(shop, lifted):
    rules = {"max_per_category": 2, "exposure": [{"name": "own", "where": {"brand": "Private"}, "min_share": 0.6}]}
    plan = lifted.plan(rules=rules, influence=0)
    slates = plan.recommend(seed=0).join(shop.items, on="item_id")
    assert slates.group_by("user_id", "category").len()["len"].max() == 2
    assert (slates["brand"] == "Private").mean() == pytest.approx(0.6, abs=0.02)
    cost = plan.costs().row(-1, named=True)
    assert cost["added"] == pytest.approx(slates["lift"].dot(slates["value"]) / 300, rel=0.02)
    assert 0 < cost["added_lost_low"] < cost["added_without"] - cost["added"] < cost["added_lost_high"]
    explanation = plan.explain("u007")
    assert explanation.items.select(pl.col("lift").is_between("lift_low", "lift_high", "none").all()).item()
    assert "Utility is added value" in str(explanation)
    assert "95% interval" in str(explanation)


def test_where_no_lift_is_found_slates_are_those_of_the_response(lifted):
    deaf = replace(lifted, lift={"home": replace(lifted.lift["home"], verdict="none")})
    assert_frame_equal(
        *(one.drop("slate_id") for one in (deaf.recommend(seed=0), lifted.recommend(seed=0, lift=False)))
    )


def test_a_sale_that_a_slate_caused_is_not_taken_for_taste_but_still_counts_as_bought(shop, events, lifted, caused):
    naive = purerec.fit(events, shop.items)
    wise, fooled = (one.predict(caused["user_id"], caused["item_id"])["response"].mean() for one in (lifted, naive))
    assert wise < 0.6 * fooled
    assert share_new(lifted.recommend(seed=0, lift=False, rules={"min_new_items": 10}), events) == 1
    once_only = replace(
        lifted, responder=replace(lifted.responder, signal=replace(lifted.responder.signal, repeats=False))
    )
    assert once_only.repeat_filter == RepeatFilter.SEEN
    assert share_new(once_only.recommend(seed=0), events) == 1
    policies = lifted.plan().policies(["u007"])
    np.testing.assert_allclose(
        lifted.predict(policies["user_id"], policies["item_id"])["response"], policies["response"]
    )


def test_what_was_measured_survives_a_refit_onto_the_same_folder(shop, events, lifted, log, tmp_path):
    folder = tmp_path / "model"
    lifted.save(folder)
    assert_frame_equal(purerec.load(folder).recommend(seed=0, influence=0), lifted.recommend(seed=0, influence=0))
    events.write_parquet(tmp_path / "events.parquet")
    log.with_columns(pl.col("user_id") + "x").write_parquet(tmp_path / "log.parquet")
    words = ["fit", tmp_path / "events.parquet", "--log", tmp_path / "log.parquet", "--out", folder, "--force"]
    with pytest.warns(UserWarning, match="does not match the events"):
        printed = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout
    assert "plans maximise added value" in printed
    assert "slate log: the log does not match the events" in printed
    np.testing.assert_array_equal(purerec.load(folder).lift["home"].coefficients, lifted.lift["home"].coefficients)


def test_another_shops_measurements_are_not_kept(lifted):
    events = make_shop(users=20, items=30, events_per_user=5).events.with_columns(pl.col(PAIR) + "x")
    with pytest.warns(UserWarning, match="other users and items"):
        assert not purerec.fit(events, previous=lifted, force=True).lift


def test_lift_is_dropped_where_a_response_comes_to_mean_something_else(shop, lifted):
    few = shop.events.sample(fraction=0.3, seed=0)
    events = pl.concat(
        few.with_columns(event=pl.lit(kind)).head(rows) for kind, rows in (("view", 3000), ("purchase", 900))
    )
    previous = replace(lifted, lift=dict.fromkeys(("home", "next"), lifted.lift["home"]))
    with pytest.warns(UserWarning, match="lift in home is not kept"):
        model = purerec.fit(events, shop.items, previous=previous, force=True)
    assert model.funnel and list(model.lift) == ["next"]


@pytest.mark.parametrize("objective", ["engagement", "margin"])
def test_under_another_objective_the_lift_in_chance_is_kept_and_the_old_value_is_not(shop, lifted, objective):
    items = shop.items.with_columns(cost=pl.col("price") / 2)
    lift = purerec.fit(
        shop.events.sample(fraction=0.3, seed=0), items, objective=objective, previous=lifted, force=True
    ).lift["home"]
    assert lift.found and lift.mean(new=True) == lifted.lift["home"].mean(new=True)
    assert "in value" in " ".join(lifted.lift["home"].summary())
    assert "in value" not in " ".join(lift.summary())


def test_explain_prints_lift_as_json(lifted):
    assert json.loads(json.dumps(lifted.explain("u007").to_dict()))["items"][0]["lift"] > 0
