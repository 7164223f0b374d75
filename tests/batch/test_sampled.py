"""A fit on a sample of the users, and slates for everyone from it."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import purerec
from purerec import Experiment, InputError, Page, Query, batch
from purerec.cli.app import app
from purerec.data import Budget, Kind, in_sample, read_dataset
from purerec.data.ledger import gather, with_stores
from purerec.data.logs import user_digest
from purerec.data.store import Store, StoredEvent, microseconds
from purerec.recommender import storage
from purerec.recommender.fitting.checks import check_refit
from purerec.recommender.updates import with_items, with_trends
from purerec.response import ITEM_FEATURES, Timeline, with_unsampled
from tests.shop import START, budget_for, by_date, make_clothes

pytestmark = pytest.mark.filterwarnings("ignore:The log is too large")


@pytest.fixture(scope="module")
def events(shop):
    return by_date(shop.events)


@pytest.fixture(scope="module")
def whole(shop, events):
    return purerec.fit(events, shop.items, shop.users)


@pytest.fixture(scope="module")
def outsiders(shop):
    return shop.users["user_id"].filter(~in_sample(shop.users["user_id"], 0.5))


def from_log(plan, events, *tables, **query):
    job = batch.log_job(plan, events, *tables, query=Query(seed=1, **query), memory=budget_for(9000, 2 * len(events)))
    assert len(job.starts) > 1
    return pl.concat(job.run()).sort("user_id", maintain_order=True)


def test_items_are_counted_over_everyone(sampled_model, whole):
    assert 120 < len(sampled_model.users) < 180
    assert "50% of the log's 300 users" in str(sampled_model)
    assert sampled_model.snapshot.item_buyers.tolist() == whole.snapshot.item_buyers.tolist()
    counted = [at for at, name in enumerate(ITEM_FEATURES) if name.startswith(("popularity", "trend", "item_age"))]
    ours, theirs = (model.snapshot.item_features[:, counted] for model in (sampled_model, whole))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    for name, arrays in whole.placement_arrays.items():
        for key, array in arrays.items():
            np.testing.assert_allclose(sampled_model.placement_arrays[name][key], array, err_msg=name)


def test_everyone_gets_a_slate_from_their_own_history(sampled_model, whole, shop, events, outsiders):
    plan = sampled_model.plan(explore=0)
    slates = from_log(plan, events, None, shop.users)
    assert slates["user_id"].unique_counts().to_list() == [10] * 300
    assert not slates["cold"].any()
    inside = sampled_model.users["user_id"]
    assert_frame_equal(slates.filter(pl.col("user_id").is_in(inside.implode())), plan.recommend(inside, 1))
    outside = slates.filter(pl.col("user_id").is_in(outsiders.implode()))
    favoured = pl.col("user_id").str.tail(3).cast(int) % 8 == pl.col("item_id").str.tail(3).cast(int) % 8
    best = whole.recommend(outsiders, explore=0)
    assert outside.select(favoured.mean()).item() > best.select(favoured.mean()).item() - 0.1 > 0.5
    assert outside["response"].mean() == pytest.approx(best["response"].mean(), rel=0.2)


def test_without_the_log_a_batch_says_whom_it_leaves_out(sampled_model):
    with pytest.warns(UserWarning, match="only 50.0% of the users"):
        sampled_model.plan().job()


def test_workers_are_as_many_as_fit(sampled_model, events):
    footprint = batch.log_job(sampled_model.plan(), events, memory="2GB").footprint
    assert footprint.workers(4) == 4 > footprint.workers(4, each=300e6) == 2
    with pytest.raises(InputError, match=r"This batch needs at least 2\.4 GB"):
        footprint.workers(4, shared=1e9)


def test_returns_and_later_events_count(sampled_model, events, outsiders):
    plan, users = sampled_model.plan(explore=0), [sampled_model.users["user_id"][0], outsiders[0]]
    before = from_log(plan, events, user=users).filter(slot=1)
    day = pl.lit((START + timedelta(days=201)).date())
    returns = before.select("user_id", "item_id", timestamp=day, quantity=-99)
    returns = pl.concat([returns.with_columns(quantity=1), returns])
    newcomer = returns.head(1).with_columns(user_id=pl.lit("new"))
    later = pl.concat([events.with_columns(quantity=1), returns, newcomer])
    after = from_log(plan, later, user=[*users, "new", "nobody"])
    assert after.join(before, on=["user_id", "item_id"]).is_empty()
    assert dict(after.group_by("user_id").agg(pl.col("cold").all()).rows()) == dict.fromkeys([*users, "new"], False) | {
        "nobody": True
    }


def test_segments_arms_and_pages_cover_the_others(sampled_model, whole, shop, events):
    segment = {"days_since_order": {"min": 8}, "group": whole.users["group"].unique().sort().head(3).to_list()}
    wanted = whole.recommend(segment=segment)["user_id"].unique().sort()
    found = from_log(sampled_model.plan(), events, None, shop.users, segment=segment)["user_id"].unique().sort()
    assert found.to_list() == wanted.to_list()
    assert not sampled_model.sample.holds(found).all()
    log = from_log(Experiment(sampled_model, "recommended"), events, time=START)
    assert log["user_id"].n_unique() == 300
    assert log["holdout"].any()
    own = from_log(Page(sampled_model, ["buy-again"]), events).select("user_id", "item_id")
    assert own["user_id"].n_unique() == 300
    assert own.join(events, on=["user_id", "item_id"], how="anti").is_empty()


def test_users_outside_the_model_get_their_own_size(clothes_model):
    events = make_clothes(parents=True)[0].with_columns(user_id="twin-" + pl.col("user_id"))
    slates = from_log(clothes_model.plan(k=3), events).filter(pl.col("user_id").str.starts_with("twin-"))
    sizes = slates.select(
        pl.col("user_id").str.tail(3).cast(int) // 5 % 5, pl.col("item_id").str.split("-").list.last()
    )
    assert np.mean([("XS", "S", "M", "L", "XL")[size] == shown for size, shown in sizes.rows()]) > 0.85


def test_an_erased_user_gets_no_slate(sampled_model, events, outsiders, tmp_path):
    sampled_model.save(tmp_path / "model")
    storage.erase_users(tmp_path / "model", [user_digest(outsiders[0])])
    loaded = purerec.load(tmp_path / "model")
    assert loaded.sample == sampled_model.sample
    assert set(events["user_id"]) - set(from_log(loaded.plan(), events)["user_id"]) == {outsiders[0]}


def test_a_refit_is_compared_on_the_users_that_both_samples_have(sampled_model, whole, shop, events):
    check_refit(whole, sampled_model, False)
    check_refit(sampled_model, whole, False)
    # Half the log is lost, so the rest fits in memory, and the model has as many events as before.
    with pytest.raises(InputError, match="purchases for the days that both cover"):
        purerec.fit(events.gather_every(2), shop.items, shop.users, previous=sampled_model)


def test_the_services_events_go_to_the_sample_or_to_the_counts(events, outsiders, sampled_model, tmp_path):
    store, later = Store(tmp_path / "store.sqlite"), microseconds(START + timedelta(days=199, hours=1))
    inside, (outside, erased) = sampled_model.users["user_id"][0], outsiders[:2]
    store.add_events([StoredEvent(user, "p000", Kind.CLICK, later) for user in (inside, outside)])
    store.erase(erased)
    budget = with_stores(budget_for(0.51, len(events)), tmp_path)
    dataset = gather(read_dataset(events, budget=budget), tmp_path).dataset
    assert dataset.users["user_id"].to_list() == sampled_model.users["user_id"].to_list()
    assert dataset.with_ids(dataset.events).filter(kind=Kind.CLICK)["user_id"].to_list() == [inside]
    others = with_unsampled(Timeline.of(dataset, 0), 0).unsampled.items[0].totals[:, 0].sum()
    assert len(dataset.with_guests()) + others == len(events.filter(pl.col("user_id") != erased)) + 2


def test_a_store_with_no_export_is_sampled_too(shop, sampled_model, tmp_path):
    rows = shop.events.with_columns(pl.col("timestamp").dt.epoch("us")).head(4000).rows()
    Store(tmp_path / "store.sqlite").add_events([StoredEvent(user, item, Kind.CLICK, at) for user, item, at in rows])
    export = read_dataset(None, shop.items, budget=with_stores(budget_for(0.51, 4000), tmp_path))
    timeline = with_unsampled(Timeline.of(gather(export, tmp_path).dataset, 0), 0)
    assert timeline.dataset.users["user_id"].to_list() == [
        one for one in sampled_model.users["user_id"] if one < "u100"
    ]
    assert len(timeline.dataset.events) + timeline.unsampled.items[0].totals[:, 0].sum() == 4000


def test_later_items_and_trends_weigh_as_in_a_fit_of_everyone(sampled_model, whole):
    sales = pl.DataFrame({"item_id": ["p007"] * 300, "kind": Kind.PURCHASE.value, "time": microseconds(whole.end) + 1})
    changed = (with_trends(with_items(one, {"q": {"price": 2}}), sales) for one in (sampled_model, whole))
    ours, theirs = (one.snapshot.item_features[[7, -1], ITEM_FEATURES.index("popularity_recent")] for one in changed)
    np.testing.assert_allclose(ours, theirs, atol=0.2)


def test_lift_is_measured_on_the_samples_slates(whole, events, sampled_model):
    log = Experiment(whole, "recommended").recommend(seed=1, time=START)
    rows = gather(read_dataset(events, budget=budget_for(0.51, len(events))), log).log.rows
    assert rows["user_id"].unique().sort().to_list() == sampled_model.users["user_id"].to_list()


def test_the_commands_take_it_from_the_file(shop, events, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    budgets = {"2GB": budget_for(0.51, len(events)), None: budget_for(9000, len(events))}
    monkeypatch.setattr(Budget, "of", budgets.__getitem__)
    events.rename({"user_id": "Wer"}).write_csv("events.csv")
    config = tmp_path / "purerec.toml"
    config.write_text('events = "events.csv"\nmodel = "m"\n[columns]\nuser = "Wer"\n[fit]\nmemory = "2GB"\n')
    fitted = CliRunner().invoke(app, ["fit"], catch_exceptions=False)
    assert "only a sample is kept: 50% of the log's 300 users" in fitted.stderr
    CliRunner().invoke(app, ["recommend", "--out", "slates.csv"], catch_exceptions=False)
    assert pl.read_csv("slates.csv")["user_id"].n_unique() == 300
    config.unlink()
    with pytest.raises(InputError, match="--events LOG"):
        CliRunner().invoke(app, ["recommend", "m"], catch_exceptions=False)
