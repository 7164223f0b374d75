import hashlib
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import purerec
from purerec import Arm, Arms, Experiment, InputError
from purerec.data.logs import assignment_line, record_line
from purerec.recommender import Query, joined_queries, read_arms

ARMS = Path(__file__).parents[2] / "docs" / "arms.toml"
AT = "2025-01-01"
PAIR = ["user_id", "item_id"]


@pytest.fixture(scope="module")
def experiment(model):
    return Experiment(model, ARMS, k=5)


@pytest.fixture(scope="module")
def log(experiment):
    return experiment.recommend(seed=1, time=AT)


def test_users_are_dealt_by_the_shares_and_afresh_under_a_new_name():
    arms = read_arms(ARMS)
    users = [str(number) for number in range(20_000)]
    first, second = ([each.arm_of(user).name for user in users] for each in (arms, replace(arms, name="summer")))
    counts = Counter(first)
    assert (
        stats.chisquare([counts[arm.name] for arm in arms.arms], [arm.share * 20_000 for arm in arms.arms])[1] > 0.001
    )
    assert stats.chi2_contingency(stats.contingency.crosstab(first, second).count)[1] > 0.001


def test_the_hash_is_the_documented_one():
    arms = read_arms(ARMS)
    for user in ("u1", "007", "ü"):
        place = int(hashlib.blake2b(f"spring\0{user}".encode(), digest_size=8).hexdigest(), 16) / 2**64
        assert arms.arm_of(user) == arms.arms[np.searchsorted([0.1, 0.5, 0.9], place)]


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("[arms.a]\nshare = 1", "name is missing"),
        ('name = "x"\n[arms.a]\nshare = 0.5\n[arms.b]\nshare = 0.3', "add up to 0.8"),
        ('name = "x"\n[arms.a]\nshare = 90\n[arms.b]\nshare = 10', "0.1 for 10%"),
        ('name = "x"\n[arms.a]\nshare = 1\ninfluense = 1', "'influense'"),
        ('name = "x"\n[arms.a]\nshare = "1"', "share is '1'"),
        ('name = "x"\n[arms.a]\ninfluence = 1', "arms 'a': share is missing"),
        ('name = "x"\n[arms.holdout]\nshare = 1', "no arm shows"),
        ('name = "x"\n[arms.a]\nshare = 1\nholdout = true\nfloor = 0.1', "Remove floor"),
        ('name = "x"\n[[arms]]\nshare = 1', r"\[arms.holdout\]"),
        ('name = "x"\n[arms.a]\nshare = 1\ninfluence = 2', "arms 'a': influence is 2"),
        ("name = x", "line 1"),
    ],
)
def test_a_faulty_file_is_refused(model, tmp_path, text, mention):
    (tmp_path / "arms.toml").write_text(text)
    with pytest.raises(InputError, match=mention):
        Experiment(model, tmp_path / "arms.toml")


def test_an_experiment_keeps_the_label_that_its_stored_log_has():
    stored = pl.read_parquet(ARMS.parents[1] / "tests/stored/v1/log.parquet")
    assert [read_arms(ARMS).label] == stored["experiment"].unique().to_list()


def test_rounded_shares_are_made_whole_and_paths_follow_the_file(tmp_path):
    tables = "".join(f'[arms.{name}]\nshare = 0.33\nrules = "rules.toml"\n' for name in "abc")
    (tmp_path / "arms.toml").write_text(f'name = "x"\n{tables}')
    arm = read_arms(tmp_path / "arms.toml").arms[0]
    assert (arm.share, arm.settings["rules"]) == (pytest.approx(1 / 3), tmp_path / "rules.toml")


def test_everyone_is_logged_with_their_own_arms_slate(model, experiment, log):
    assert log["user_id"].unique(maintain_order=True).equals(model.users["user_id"])
    assert log["slate_id"].n_unique() == len(model.users)
    assert log.filter("holdout")["item_id"].is_null().all()
    for arm, plan in experiment.plans.items():
        rows = log.filter(arm=arm)
        alone = plan.recommend(rows["user_id"], seed=1).drop("slate_id")
        assert_frame_equal(rows.select(alone.columns), alone, check_dtypes=False)


def test_one_request_gives_the_rows_of_the_batch(experiment, log):
    for user in log.unique("arm")["user_id"]:
        rows = log.filter(user_id=user)
        assert_frame_equal(experiment.recommend(user, seed=1, time=AT), rows)


def test_a_servers_calls_give_together_what_each_gives_alone(experiment, log):
    users = [*log.unique("arm", maintain_order=True)["user_id"], "stranger"]
    said = [{}, {"history": ["p002"]}, {"context": ["p003", "p011"], "exclude": ["p005"]}]
    asked = [(user, seed, call) for seed, (user, call) in enumerate(product(users, said))]
    queries = joined_queries([experiment.prepare(Query(user, seed=seed, **call)) for user, seed, call in asked])
    rows = experiment.assign(queries, time=AT)
    alone = [experiment.recommend(user, seed, time=AT, **call) for user, seed, call in asked]
    assert_frame_equal(rows.frame(), pl.concat(alone), check_exact=True)
    for record, frame in zip(rows.records(), alone, strict=True):
        assert record_line(record.about | {"items": record.items}) == assignment_line(
            frame.row(0, named=True), frame.to_dicts()
        )


def test_an_arm_with_its_own_rules_shows_nothing_that_is_sold_out(model):
    arms = Arms("x", (Arm("capped", 1.0, settings={"rules": {"max_per_category": 2}}),))
    log = Experiment(model, arms, rules={"stock": ["p001", "p002"]}).recommend("u003", seed=0)
    assert set(log["item_id"]) == {"p001", "p002"}


def test_an_empty_slate_is_logged(model):
    log = Experiment(model).recommend("u001", seed=0, exclude=model.items["item_id"])
    assert log.select("user_id", "item_id", "arm", "holdout").rows() == [("u001", None, "default", False)]


def test_another_experiment_never_reuses_a_slate_id(model, experiment, log):
    other = Experiment(model, replace(experiment.arms, name="summer"), k=5).recommend(seed=1)
    assert not set(other["slate_id"]) & set(log["slate_id"])


def test_pooled_propensities_average_the_arms_whatever_their_model_and_rules(shop, model):
    other = purerec.fit(shop.events.filter(pl.col("item_id") > "p020"), objective="engagement")
    settings = [{}, {"model": other}, {"rules": {"exclude_categories": ["c1"]}, "floor": 0.01}]
    arms = [Arm(str(share), share, settings=own) for share, own in zip((0.5, 0.3, 0.1), settings, strict=True)]
    experiment = Experiment(model, Arms("x", (*arms, Arm("none", 0.1, holdout=True))), k=5, influence=0)
    log = experiment.recommend(seed=2).drop_nulls("item_id")
    slots = pl.concat(
        experiment.plans[arm.name].slot_probabilities().with_columns(part=pl.col("slot_propensity") * arm.share / 0.9)
        for arm in arms
    )
    for keys, column in ((PAIR, "pooled_propensity"), ([*PAIR, "slot"], "pooled_slot_propensity")):
        joined = log.join(slots.group_by(keys).agg(pl.col("part").sum()), on=keys, how="left")
        np.testing.assert_allclose(joined[column], joined["part"])
