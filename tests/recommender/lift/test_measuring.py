from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from lift_log import AT, CATALOGUE, HORIZON, PLACEMENTS, PRICES, World, measured

from purerec import InputError
from purerec.data import Kind, assignment_line, read_dataset
from purerec.data.ledger import gather
from purerec.data.store import Store, StoredEvent
from purerec.recommender.lift import ItemTraits, LiftPredictor, PairTraits, ShopOutcomes, measure_lift

SHIFTS = {
    "discovery": lambda world: np.where(world.new, 1.2, 0.05),
    "cheap": lambda world: np.where(world.price < 4, 1.0, 0.0),
    "category": lambda world: np.where(world.item % 6 < 2, 1.0, 0.0),
    "unlikely": lambda world: np.where(world.response < 0.06, 1.5, 0.0),
    "slot": lambda world: 1.5 * (world.slot < 4),
}


@pytest.fixture(scope="module")
def trial():
    world = World(SHIFTS["discovery"])
    log, events = world.log(), world.events()
    return world, log, events, measured(log, events)


def assert_right(lift, world):
    for new in False, True:
        mean = lift.mean(new)
        assert abs(mean.value - world.true_mean(new)) < 0.75 * (mean.high - mean.low) < 0.03


@pytest.mark.parametrize("name", SHIFTS)
def test_ranking_by_learnt_lift_adds_nearly_as_much_as_by_the_truth(name):
    world = World(SHIFTS[name])
    lift = measured(world.log(), world.events()).lift["home"]
    assert lift.found
    assert_right(lift, world)
    assert world.added(world.predicted(lift)) > 0.9 * world.added(world.lift) > 1.1 * world.added(world.response)


def test_no_lift_is_found_where_there_is_none_though_shown_items_sell_far_better():
    world = World(lambda world: 0)
    lift = measured(world.log(), world.events()).lift["home"]
    assert world.bought[world.shown].mean() > 1.5 * world.bought[~world.shown].mean()
    assert lift.verdict == "none"
    assert "found no lift" in next(lift.summary())
    assert_right(lift, world)


def test_a_small_log_moves_the_prior_and_a_large_one_overturns_it():
    def new_over_own(world, lift):
        ratio = world.predicted(lift) / (world.response * (1 - world.response))
        return ratio[world.new].mean() / ratio[~world.new].mean()

    small, large = (World(lambda world: np.where(world.new, 0.05, 0.4), users) for users in (60, 4000))
    unsure, sure = (measured(world.log(), world.events()).lift["home"] for world in (small, large))
    assert (unsure.verdict, sure.verdict) == ("unclear", "found")
    assert "still rest on the assumed lift" in next(unsure.summary(has_prior=True))
    assert new_over_own(small, replace(unsure, coefficients=unsure.basis.expected)) > new_over_own(small, unsure)
    assert new_over_own(small, unsure) > 0.4 > new_over_own(large, sure)


def test_a_large_lift_on_items_that_the_model_thought_hopeless_is_found():
    world = World(lambda world: 3.0 * world.new, users=400)
    world.response = np.where(world.new, 1e-5, world.response)
    assert measured(world.log(), world.events()).lift["home"].found


def test_several_slates_in_one_window_count_as_one_showing():
    world = World(SHIFTS["discovery"], users=3000)
    log = pl.concat([world.log(AT + timedelta(minutes=minute)) for minute in range(3)])
    lift = measured(log, world.events()).lift["home"]
    assert lift.mean(new=True).value == pytest.approx(world.true_mean(True, visits=3), rel=0.2)


def test_dates_without_times_lose_none_of_the_slates_own_day(trial):
    world, log, events, _ = trial
    at_once = pl.when(pl.col("time").is_between(AT, AT + timedelta(days=20))).then(AT).otherwise("time")
    assert_right(measured(log, events.with_columns(time=at_once.dt.date())).lift["home"], world)


def test_a_window_that_is_half_over_gives_the_whole_windows_lift(trial):
    world, log, events, _ = trial
    mean = measured(log, events.filter(pl.col("time") < AT + HORIZON / 2)).lift["home"].mean(new=True)
    assert mean.value == pytest.approx(world.true_mean(True), rel=0.25)


def test_slates_of_version_1_in_a_later_log_are_passed_over(trial):
    world, log, events, _ = trial
    upgraded = pl.when(pl.col("user_id") >= "u15").then("candidates")
    assert_right(measured(log.with_columns(upgraded), events).lift["home"], world)


def test_without_the_holdouts_rows_only_the_draws_count(trial):
    world, log, events, whole = trial
    result = measured(log.filter(~pl.col("holdout")), events)
    assert "Keep the holdout's rows" in result.problems[0]
    part, full = (one.lift["home"].mean(new=True) for one in (result, whole))
    assert part.low < np.average(world.lift, weights=world.propensity * (1 - world.propensity) * world.new) < part.high
    assert part.high - part.low > full.high - full.low


def test_logs_of_other_periods_add_up_and_the_same_log_counts_once(trial):
    world, log, events, first = trial
    again = measured(log, events, first.lift).lift["home"]
    np.testing.assert_allclose(again.coefficients, first.lift["home"].coefficients)
    later = World(SHIFTS["discovery"], seed=1)
    both = measured(later.log(AT + HORIZON, "second"), later.events(AT + HORIZON), first.lift).lift["home"]
    assert_right(both, world)
    widths = [lift.mean(new=True).high - lift.mean(new=True).low for lift in (both, again)]
    assert widths[0] == pytest.approx(widths[1] / 2**0.5, rel=0.1)


def test_what_is_left_without_the_caused_responses_is_what_would_have_happened_anyway(trial):
    world, _, events, result = trial
    dataset = read_dataset(events, CATALOGUE)
    caused = dataset.with_ids(dataset.events.filter(result.caused_among(dataset)))
    assert len(caused) == pytest.approx(world.lift[world.shown].sum(), rel=0.25)
    user, item = (caused[name].str.slice(1).cast(int).to_numpy() for name in ("user_id", "item_id"))
    assert (world.shown[user] & (world.item[user] == item[:, None])).any(axis=1).all()
    assert (caused["time"] >= AT).all()


def test_the_quick_prediction_is_the_designs(trial):
    lift, rng = trial[3].lift["home"], np.random.default_rng(0)
    items = CATALOGUE.with_columns(pl.col("category").replace({"c0": "unknown", "c1": None}))
    predictor = LiftPredictor(lift, ItemTraits.of(items, PRICES, np.ones(120)))
    pairs = PairTraits(
        np.arange(120), rng.poisson(1, 120), rng.random(120) ** 9 / 3, rng.poisson(3, 120), rng.random(120) * 4
    )
    own_slopes = predictor.slopes(pairs, PRICES)[: len(lift.coefficients)]
    assert own_slopes @ lift.coefficients == pytest.approx(PRICES @ predictor.predict(pairs))


def test_users_taken_a_group_at_a_time_give_the_same_result(trial, monkeypatch):
    monkeypatch.setattr("purerec.recommender.lift.trials._SLATES_AT_ONCE", 1000)
    world, log, events, whole = trial
    grouped = measured(log, events)
    assert grouped.lift["home"].mean(new=True).value == pytest.approx(whole.lift["home"].mean(new=True).value, rel=0.02)
    assert world.predicted(grouped.lift["home"]).sum() == pytest.approx(
        world.predicted(whole.lift["home"]).sum(), rel=0.05
    )
    assert len(grouped.caused) == pytest.approx(len(whole.caused), rel=0.1)


def test_a_placement_with_a_context_has_its_own_lift_within_the_visit(trial):
    world, log, events, _ = trial
    soon = pl.when(pl.col("time") > AT).then(AT + (pl.col("time") - AT) / 1000).otherwise("time")
    weeks_later = log.drop_nulls("item_id").select("user_id", "item_id", time=pl.lit(AT + HORIZON / 2))
    lifts = measured(
        log.with_columns(placement=pl.lit("next")), pl.concat([events.with_columns(time=soon), weeks_later])
    ).lift
    assert list(lifts) == ["next"]
    assert_right(lifts["next"], world)


def test_a_services_feedback_is_not_lift_and_a_visitor_who_signs_in_keeps_their_outcomes(tmp_path):
    world = World(lambda world: 0, users=600)
    log, events = world.log().cast({"slot": pl.Int32}), world.events()
    visitors = log.with_columns(pl.col("user_id") + "v", horizon_days=28.0, placement=pl.lit("home"), context=None)
    (tmp_path / "assignments-1.jsonl").write_bytes(
        b"".join(
            assignment_line(rows.row(0, named=True), rows.to_dicts()) for rows in visitors.partition_by("slate_id")
        )
    )
    store, clicked = Store(tmp_path / "store.sqlite"), int(AT.timestamp() + 60) * 10**6
    shown = visitors.drop_nulls("item_id").select("user_id", "item_id").rows()
    store.add_events([StoredEvent(*pair, Kind.CLICK, clicked, is_feedback=True) for pair in shown])
    for user in log["user_id"].unique():
        store.merge(f"{user}v", user)
    data = gather(read_dataset(events, CATALOGUE), tmp_path, None)
    assert len(data.dataset.events) > len(events) + 0.9 * len(shown)
    shop = ShopOutcomes(data.without_feedback, AT + HORIZON, HORIZON, PLACEMENTS, PRICES, data.merges)
    lift = measure_lift(data.log, shop, {}, 0).lift["home"]
    assert not lift.found
    assert lift.mean(new=False).value == pytest.approx(measured(log, events).lift["home"].mean(new=False).value)


SURE = pl.col("candidates").str.replace_all(r"0\.\d+", "1.0")
SHUFFLED = pl.format("u{}", (pl.col("user_id").str.slice(1).cast(int) + 1) % 4000)


@pytest.mark.parametrize(
    ("spoil", "mention"),
    [
        (lambda log: log.with_columns(pl.col("user_id") + "x"), "none of its users"),
        (lambda log: log.with_columns(pl.col("item_id") + "x"), "they lack 120 of its 120 items"),
        (lambda log: log.with_columns(user_id=SHUFFLED), "does not match the events.*Check the user ids"),
        (lambda log: log.with_columns(pl.col("time") + 2 * HORIZON), "does not match the events, which end .* before"),
        (lambda log: log.with_columns(pl.col("time") + 0.9 * HORIZON), "too soon after"),
        (lambda log: log.with_columns(pl.col("time") - 4 * HORIZON), "0 responses"),
        (lambda log: log.filter(~pl.col("holdout")).with_columns(SURE, arm_share=1.0), "no randomness"),
        (lambda log: log.drop("candidates"), "as version 1 logs do, so it teaches no lift"),
        (lambda log: log.drop("arm"), "not one of purerec's experiments"),
    ],
)
def test_a_log_that_cannot_teach_gets_a_reason_and_no_lift(trial, spoil, mention):
    result = measured(spoil(trial[1].filter(pl.col("user_id").str.ends_with("0"))), trial[2])
    assert not result.lift
    assert result.caused.is_empty()
    assert pl.Series(result.problems).str.contains(mention).to_list() == [True]


def test_candidates_that_were_cut_short_are_refused(trial):
    with pytest.raises(InputError, match="cut its cells short"):
        measured(trial[1].with_columns(pl.col("candidates").str.head(200)), trial[2])
