import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

from purerec import InputError, compare
from purerec.metrics.intervals import Interval

DAY = datetime(2025, 1, 10, tzinfo=UTC)
LOG = pl.DataFrame(
    {
        "user_id": ["a", "b", "c", "d", "a"],
        "arm": ["shown", "shown", "none", "none", "shown"],
        "holdout": [False, False, True, True, False],
        "item_id": ["p", "p", None, None, "q"],
        "time": [DAY] * 4 + [DAY + timedelta(2)],
    }
)
OUTCOMES = pl.DataFrame(
    [("a", "p", -1, 100), ("a", "p", 1, 10), ("a", "z", 5, 6), ("c", "z", 1, 4), ("stranger", "p", 9, 50)],
    schema=["user", "item", "time", "price"],
    orient="row",
).with_columns(time=DAY + pl.duration(days="time"))


def split(counts, shares=(0.1, 0.9)):
    arms = {"arm": np.repeat(["holdout", "shown"], counts), "arm_share": np.repeat(shares, counts)}
    log = pl.DataFrame(arms).with_row_index("user")
    return compare(log, log.select("user", item=pl.lit("p")))


def test_lift_counts_later_events_on_any_item_and_users_who_bought_nothing():
    result = compare(LOG, OUTCOMES)
    shown, holdout = result.arms
    assert (result.control, result.metric, holdout.lift) == ("none", "value", None)
    assert (shown.users, shown.mean.value, shown.lift.value, shown.relative_lift.value) == (2, 8, 6, 3)
    assert compare(LOG, OUTCOMES, window=3).arms[0].lift.value == 3
    assert compare(LOG, OUTCOMES, metric="clicks").arms[0].lift.value == 0.5
    assert compare(LOG, OUTCOMES, control="shown").arms[0].lift.value == -6
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["arms"][0]["lift"]["value"] == 6


def test_prices_may_come_from_an_items_table():
    items = {"item": ["p", "z"], "price": [3, 1]}
    assert compare(LOG, OUTCOMES.drop("price"), items=items).arms[0].mean.value == 2


def test_without_outcomes_the_holdout_is_no_baseline():
    other = LOG.head(2).with_columns(pl.col("user_id") + "2", arm=pl.lit("other"))
    result = compare(pl.concat([LOG, other]).with_columns(click=pl.col("user_id") == "a"))
    assert [(arm.name, arm.mean.value) for arm in result.arms] == [("shown", 1), ("other", 0)]
    assert "--outcomes" in result.notes[0]


def test_outcomes_of_other_users_are_refused():
    with pytest.raises(InputError, match="same user ids"):
        compare(LOG, OUTCOMES.tail(1))


def test_the_split_is_checked():
    assert split([110, 890]).split_p_value == pytest.approx(stats.chisquare([110, 890], [100, 900]).pvalue)
    assert split([110, 890]).split_ok
    assert "NOT as planned" in str(split([50, 950]))
    assert split([0, 900]).split_ok is False


def test_experiments_in_one_log_are_kept_apart():
    earlier = LOG.with_columns(pl.col("time") - timedelta(5), experiment=pl.lit("old#1"))
    log = pl.concat([LOG.with_columns(experiment=pl.lit("new#1")), earlier])
    assert compare(log, OUTCOMES).arms[0].mean.value == 8
    assert compare(log, OUTCOMES, experiment="old").arms[0].mean.value == 58


def test_only_a_sound_estimate_is_stored(model):
    measured = replace(split([100, 900]), influence=Interval(1.1, 0.8, 1.4))
    assert measured.update(model).influence == 1
    assert replace(measured, influence=Interval(0.4, 0.2, 0.6)).update(model).plan().settings.influence == 0.4
    faults = {
        "differ": {"influence": None},
        "split": {"split_p_value": 0},
        "25 times": {"influence": Interval(1, -0.5, 2.49)},
    }
    for mention, fault in faults.items():
        with pytest.raises(InputError, match=mention):
            replace(measured, **fault).update(model)


def test_a_name_cannot_drive_the_terminal():
    assert "\x1b" not in str(compare(LOG.with_columns(pl.col("arm") + "\x1b[2J"), OUTCOMES))
