import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats
from typer.testing import CliRunner

from purerec import InputError, compare, estimate, write_report
from purerec.cli.app import app
from purerec.data.logs import assignment_line, feedback_line
from purerec.data.store import Store
from tests.browser import open_page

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


def test_what_a_visitor_buys_after_signing_in_follows_their_slate(tmp_path):
    """v signs in as a, who is later assigned to the other arm, and w as b, who is never assigned."""
    lines = [
        assignment_line(
            {"slate_id": user, "user_id": user, "time": DAY + timedelta(day), "arm": arm, "arm_share": 0.5},
            [{"slot": 1, "item_id": item, "propensity": 1.0, "slot_propensity": 1.0}],
        )
        for user, day, arm, item in [("v", 0, "x", "p"), ("w", 0, "x", "p"), ("a", 2, "y", "q"), ("c", 0, "y", "p")]
    ]
    (tmp_path / "assignments-1.jsonl").write_bytes(b"".join(lines))
    store = Store(tmp_path / "store.sqlite")
    store.merge("v", "a")
    store.merge("w", "b")
    orders = [("a", -1, 1000), ("a", 1, 100), ("b", 1, 20), ("a", 3, 6), ("c", 1, 2), ("stranger", 20, 1)]
    orders = [{"user": user, "item": "p", "time": DAY + timedelta(day), "price": paid} for user, day, paid in orders]
    arms = compare(tmp_path, pl.DataFrame(orders), window=5).arms
    assert {arm.name: (arm.users, arm.mean.value) for arm in arms} == {"x": (2, 60), "y": (2, 4)}
    earned = estimate(tmp_path, {"item": ["p"]}, outcomes=pl.DataFrame(orders), metric="value").logged
    assert earned.value == pytest.approx((100 + 20 + 6 + 2) / 4)

    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "store.sqlite").write_text("damaged " * 100)
    with pytest.raises(InputError, match="store is needed too"):
        compare(tmp_path, pl.DataFrame(orders))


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


def test_feedback_on_another_experiments_slates_is_not_reported_as_stray(tmp_path):
    slates = [
        {"slate_id": name + user, "user_id": user, "time": DAY + timedelta(day), "experiment": name, "arm": user}
        for day, name in enumerate(["old", "new"])
        for user in "ab"
    ]
    lines = [assignment_line(slate, [{"slot": 1, "item_id": "p"}]) for slate in slates]
    (tmp_path / "assignments-1.jsonl").write_bytes(b"".join(lines))
    (tmp_path / "feedback-1.jsonl").write_bytes(b"".join(feedback_line(s, "p") for s in ("olda", "newb", "lost")))
    result = compare(tmp_path)
    assert {arm.name: arm.mean.value for arm in result.arms} == {"a": 0, "b": 1}
    assert "1 pieces of feedback match no shown item." in result.notes


def test_a_name_cannot_drive_the_terminal():
    assert "\x1b" not in str(compare(LOG.with_columns(pl.col("arm") + "\x1b[2J"), OUTCOMES))


def staggered(users=30_000, delay_hours=1.0, seed=0):
    """Half the users get slates at some time in 14 days, and 5% of those buy for 10 more because of it."""
    random, hour = np.random.default_rng(seed), np.timedelta64(3600, "s").astype("m8[us]")
    user, shown, assigned = np.arange(users), random.random(users) < 0.5, random.uniform(0, 14 * 24, users)
    organic, caused = random.random(users) < 0.02, shown & (random.random(users) < 0.05)
    hours = np.r_[assigned[organic] + random.uniform(0, 48, organic.sum()), assigned[caused]]
    hours[organic.sum() :] += random.exponential(delay_hours, caused.sum())
    start = np.datetime64("2024-03-01", "us")
    log = pl.DataFrame({"user": user, "arm": np.where(shown, "slates", "holdout"), "time": start + assigned * hour})
    orders = {"user": np.r_[user[organic], user[caused]], "item": "p", "price": 10.0, "time": start + hours * hour}
    tables = log, pl.DataFrame(orders).filter(hours < 14 * 24)
    return [table.with_columns(pl.col("time").dt.replace_time_zone("UTC")) for table in tables]


def local(zone):
    return pl.col("time").dt.convert_time_zone(zone).dt.replace_time_zone(None)


@pytest.mark.parametrize(
    ("of_log", "of_orders", "time_zone"),
    [
        (pl.col("time"), pl.col("time").dt.date(), None),
        (pl.col("time"), local("America/Los_Angeles"), None),
        (pl.col("time"), local("America/Los_Angeles").dt.date(), None),
        (pl.col("time"), local("America/Los_Angeles").dt.date(), "America/Los_Angeles"),
        (local("Asia/Tokyo"), pl.col("time"), None),
        (local("Asia/Tokyo"), pl.col("time"), "Asia/Tokyo"),
    ],
)
def test_dates_and_local_times_keep_the_lift(of_log, of_orders, time_zone):
    log, orders = staggered()
    result = compare(log.with_columns(of_log), orders.with_columns(of_orders), time_zone=time_zone)
    assert result.arms[0].lift.value == pytest.approx(compare(log, orders).arms[0].lift.value, rel=0.03)
    assert result.arms[0].lift.low < 0.5 < result.arms[0].lift.high
    assert ("--time-zone" in " ".join(result.notes)) == (time_zone is None)


def test_a_named_zone_keeps_out_what_came_before_the_slate():
    orders = pl.DataFrame(
        {"user": "a", "item": "p", "price": [1, 10], "time": ["2025-01-09 18:30", "2025-01-09 19:30"]}
    )
    assert compare(LOG, orders, time_zone="America/New_York").arms[0].mean.value == 5
    with pytest.raises(InputError, match="not a time zone"):
        compare(LOG, orders, time_zone="Eastern")


def test_users_assigned_late_do_not_lower_the_lift():
    """Plain totals would miss the fifth of the caused orders that come after the export."""
    log, orders = staggered(users=100_000, delay_hours=72)
    result = compare(log, orders)
    assert result.window_days == 11
    assert result.arms[0].lift.value == pytest.approx(0.5 * (1 - np.exp(-10.5 / 3)), rel=0.06)
    assert compare(log, orders, window=3).arms[0].lift.value == pytest.approx(0.5 * (1 - np.exp(-1)), rel=0.08)
    assert "amounts are too low" in " ".join(compare(log, orders, window=30).notes)


@pytest.fixture(scope="module")
def habitual():
    """Eight weeks of users who spend at rates of their own. In the last two, the slates add 10%."""
    random = np.random.default_rng(0)
    size, arm = random.lognormal(0, 1, 2000), random.choice(["holdout", "a", "<b>"], 2000)
    user, days = np.arange(2000).repeat(16), random.uniform(-42, 14, 32_000)
    price = 10 * size[user] * np.where((days > 0) & (arm[user] != "holdout"), 1.1, 1)
    orders = pl.DataFrame({"user": user, "item": "p", "price": price, "time": DAY.timestamp() + days * 86_400})
    return pl.DataFrame({"user": range(2000), "arm": arm, "time": DAY}), orders, 0.1 * 40 * size.mean()


def test_earlier_spending_narrows_the_interval_from_either_file(habitual):
    log, orders, truth = habitual
    is_later = pl.col("time") >= DAY.timestamp()
    plain, whole = compare(log, orders.filter(is_later)), compare(log, orders)
    narrow, wide = whole.overall.lift, plain.overall.lift
    assert narrow.low < truth < narrow.high and narrow.high - narrow.low < 0.75 * (wide.high - wide.low)
    assert plain.variance_removed == 0 < 0.5 < whole.variance_removed
    for earlier in (orders.filter(~is_later), orders):
        assert vars(compare(log, orders.filter(is_later), earlier=earlier).overall.lift) == pytest.approx(vars(narrow))
    untimed = compare(log.drop("time"), orders.filter(is_later), earlier=orders).overall.lift
    assert vars(untimed) == pytest.approx(vars(narrow), rel=0.01, abs=0.01)
    with pytest.raises(InputError, match="earlier events have no times"):
        compare(log, orders, earlier=orders.drop("time"))
    assert "cannot tell the slates from 'holdout'" in plain.conclusion and "--earlier" in str(plain)


def test_the_would_be_slates_show_sales_that_were_only_moved_and_their_predictions_cut_the_variance():
    """Each user buys "p" or "q" with a chance of their own. Being shown "p" turns every "q" into it."""
    random, users = np.random.default_rng(0), 3000
    chance, held_out = random.choice([0.05, 0.9], users), random.random(users) < 0.3
    fixed = {"item_id": ["p"], "slot": [1], "propensity": [1], "pooled_propensity": [1], "log_slot": [0], "new": [True]}
    candidates = [json.dumps(fixed | {"response": [own], "category_events": [0]}) for own in chance]
    assigned = {"arm": np.where(held_out, "holdout", "shown"), "arm_share": np.where(held_out, 0.3, 0.7)}
    log = pl.DataFrame({"slate_id": range(users), "user": range(users), **assigned, "candidates": candidates})
    item = np.where(held_out & (random.random(users) < 0.5), "q", "p")
    orders = pl.DataFrame({"user": range(users), "item": item, "price": 10.0}).filter(random.random(users) < chance)
    result = compare(log, orders)
    assert result.arms[0].lift.low < 0 < result.arms[0].lift.high
    assert result.on_slates.lift.value == pytest.approx(10 * chance.mean() / 2, abs=0.45)  # three standard errors
    assert result.variance_removed == pytest.approx(chance.var() / (chance.mean() * (1 - chance.mean())), abs=0.03)
    assert compare(log.drop("candidates"), orders).on_slates is None


def test_the_conclusion_says_what_was_added_in_all():
    result = compare(*staggered())
    arm = result.arms[0]
    assert result.to_dict()["conclusion"].startswith(
        "Against 'holdout', the arm 'slates' raised revenue per user in 11"
    )
    assert f"Over {arm.users:,} users that makes {arm.users * arm.lift.value:,.0f}" in result.conclusion
    assert "the arm 'holdout' lowered" in compare(*staggered(), control="slates").conclusion
    assert split([50, 950]).conclusion.startswith("No conclusion")


def test_the_report_states_the_result_and_keeps_names_as_text(habitual, tmp_path):
    log, orders, _ = habitual
    log.write_csv(tmp_path / "log.csv")
    orders.write_csv(tmp_path / "orders.csv")
    words = ["compare", tmp_path / "log.csv", "--outcomes", tmp_path / "orders.csv", "--report", tmp_path / "r.html"]
    result = json.loads(CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False).stdout)
    with open_page(tmp_path / "r.html", width=400) as page:
        assert page.locator(".lead").inner_text() == result["conclusion"]
        assert page.locator("#arms tbody th").all_inner_texts() == ["all but the holdout", "<b>", "a", "holdout"]
        assert page.locator(".card strong").first.inner_text() == f"{result['overall']['lift']['value']:+.2f}"
        assert "<b>" in page.locator("svg text").all_text_contents()


def test_a_report_of_too_few_users_claims_nothing(tmp_path):
    for log in (LOG.slice(1, 2), LOG.head(2)):
        write_report(result := compare(log, OUTCOMES), tmp_path / "r.html")
        assert "too few users" in result.conclusion or "nothing to compare" in result.conclusion
        assert not re.search(r"\b(nan|inf)\b", (tmp_path / "r.html").read_text() + str(result))
