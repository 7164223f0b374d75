"""Logs with closures, stray times, bots, returns and visitors who never come back."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.response import Timeline
from tests.shop import START

END, TIME = START + timedelta(days=200), pl.col("timestamp")


def timeline_of(*parts):
    return Timeline.of(purerec.read_dataset(pl.concat(parts)), 0)


def reopened(events, days_ago, closed_days):
    later = pl.lit(END - timedelta(days=days_ago)) < TIME
    return events.with_columns(pl.when(later).then(TIME + timedelta(days=closed_days)).otherwise(TIME))


def rows(count, users, start, days):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user_id": [f"x{user}" for user in rng.integers(users, size=count)],
            "item_id": [f"p{item:03}" for item in rng.integers(240, size=count)],
            "timestamp": pl.Series((rng.random(count) * days * 86_400e6).astype(int), dtype=pl.Duration("us")) + start,
        }
    )


def readings(timeline):
    events = timeline.dataset.with_ids(timeline.dataset.events)
    return events.filter(pl.col("user_id").str.starts_with("u"))["clock"].sort().to_numpy()


@pytest.mark.parametrize(("days_ago", "closed_days", "trickle"), [(20, 183, 0), (2, 60, 0), (50, 21, 0), (20, 183, 60)])
def test_the_clock_stops_during_a_closure(shop, days_ago, closed_days, trickle):
    during = rows(trickle, 30, END - timedelta(days=days_ago), closed_days)
    timeline = timeline_of(reopened(shop.events, days_ago, closed_days), during)
    assert timeline.horizon == timedelta(days=28)
    assert abs(timeline.end - END - timedelta(days=closed_days)) < timedelta(days=1)
    np.testing.assert_allclose(readings(timeline), readings(timeline_of(shop.events)), atol=0.1)


@pytest.mark.parametrize(
    "more",
    [
        rows(150, 50, datetime(2099, 1, 1, tzinfo=UTC), 0),
        rows(3000, 50, datetime(2099, 1, 1, tzinfo=UTC), 30),
        rows(1, 1, END + timedelta(days=30), 0),
        rows(200, 50, END + timedelta(days=200), 200),
        rows(500, 50, datetime(1990, 1, 1, tzinfo=UTC), 0),
        rows(50_000, 1, END - timedelta(days=1), 1),
        rows(50_000, 5, END + timedelta(days=20), 10),
        rows(50_000, 50_000, END - timedelta(days=1), 1),
    ],
    ids=["2099", "a month of 2099", "one row", "a mistyped year", "1990", "a bot", "bots after the end", "a swarm"],
)
def test_stray_rows_and_bots_leave_the_clock_alone(shop, more):
    timeline = timeline_of(shop.events, more)
    assert timeline.horizon == timedelta(days=28)
    assert abs(timeline.end - END) < timedelta(days=1)
    np.testing.assert_allclose(readings(timeline), readings(timeline_of(shop.events)), atol=0.1)


def test_a_bot_counts_once_for_each_item(shop):
    assert len(timeline_of(shop.events, rows(50_000, 1, START, 200)).dataset.events) == len(shop.events) + 240


@pytest.mark.parametrize("every", ["1d", "1w", "1mo"])
def test_a_rhythm_is_no_closure(shop, every):
    events = shop.events.filter(TIME.dt.weekday() < 6).with_columns(TIME.dt.truncate(every))
    timeline = timeline_of(events)
    assert (timeline.end, len(timeline.clock.closures)) == (events["timestamp"].max(), 0)


def test_a_reopened_shop_gets_the_slates_of_one_that_never_closed(shop, model, tmp_path):
    events = reopened(shop.events, 20, 183)
    purerec.fit(events, *shop[1:]).save(tmp_path / "model")
    closed = purerec.load(tmp_path / "model")
    ours, theirs = (one.recommend(explore=0, influence=0, seed=0) for one in (closed, model))
    assert len(ours.join(theirs, on=["user_id", "item_id"])) > 0.8 * len(ours)
    assert ours["response"].mean() == pytest.approx(theirs["response"].mean(), rel=0.2)
    # Events from before the closure are recognised as ones that the model has.
    assert closed.policy("u001", history=events.filter(user_id="u001")).equals(closed.policy("u001"))


def test_an_item_that_a_user_sent_back_is_not_offered_to_them(shop):
    bought = shop.events.unique("user_id", keep="first", maintain_order=True).with_columns(item_id=pl.lit("boots"))
    returners = bought.filter(pl.row_index() % 3 == 0)
    returns = returners.with_columns(TIME + timedelta(hours=1), quantity=-1)
    log = pl.concat([pl.concat([shop.events, bought]).with_columns(quantity=1), returns])
    model = purerec.fit(log, repeats="allow")
    shown = model.recommend(k=1, rules={"allow_items": ["boots"]}, seed=0)["user_id"]
    assert set(shown) == set(bought["user_id"]) - set(returners["user_id"])
    assert "sent it back" in str(model.explain(returners["user_id"][0], "boots"))
    sent_back = pl.concat([log.filter(user_id="u001"), bought.filter(user_id="u001").with_columns(quantity=-1)])
    assert model.recommend("u001", k=1, rules={"allow_items": ["boots"]}, history=sent_back).is_empty()


def test_a_history_personalises_on_a_log_whose_visitors_never_return():
    rng = np.random.default_rng(0)
    visit = np.arange(3000).repeat(4)
    seconds = rng.integers(200 * 86_400, size=3000)[visit] + np.tile(np.arange(4), 3000) * 60
    item = rng.integers(10, size=len(visit)) * 40 + visit % 40
    model = purerec.fit(pl.DataFrame({"user_id": visit, "item_id": item, "timestamp": 1_700_000_000 + seconds}))
    slate = model.recommend("new", k=9, history=[7, 47], explore=0, seed=0)
    assert (slate["item_id"].cast(int) % 40 == 7).sum() >= 8
    assert 0.05 < slate["response"].median() < 0.3


def test_a_catalogue_without_events_serves_by_content(shop):
    items = shop.items.with_columns(name=pl.format("kind{} {}", pl.row_index() % 24, "item_id"))
    model = purerec.fit(purerec.read_dataset(None, items))
    slates = model.recommend(list("abcdefghijk"), k=5, history=["p003"], seed=0)
    assert len(slates) == 55
    assert (slates["item_id"].str.slice(1).cast(int) % 24 == 3).mean() > 0.5
    plan = model.plan(rules={"exposure": [{"where": {"brand": "Private"}, "min_share": 0.5}]})
    assert len(plan.recommend("a", seed=0)) == 10
    assert len(plan.most_shown())
