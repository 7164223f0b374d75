import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data import read_dataset
from purerec.evaluation.baselines.cooccurrence import _count, context_baselines
from purerec.evaluation.baselines.ranking import SlateLimits, SlateQueries
from purerec.response import Timeline
from purerec.response.placements import Activity, find_tasks
from tests.browser import open_page
from tests.response.placements.store import ITEMS, ids, lists, make_events

SPLIT = 1_700_000_000 + 80 * 86_400


@pytest.fixture(scope="module")
def events():
    return make_events(users=300)


@pytest.fixture(scope="module")
def result(events):
    return purerec.evaluate(events, split_at=datetime.fromtimestamp(SPLIT, UTC), k=3)


def test_next_is_scored_on_every_step_of_the_held_out_visits(events, result):
    """The cases and their hits are found again here, from the events and the plan's own tables."""
    pause = pl.col("timestamp").diff().over("user_id").fill_null(10**6) > 1800
    views = events.sort("user_id", "timestamp").with_columns(visit=pause.cum_sum()).filter(event="view")
    visits = views.filter(pl.col("timestamp").min().over("visit") >= SPLIT).group_by("visit", "user_id").agg("item_id")
    cases = [(user, items[:at], items[at]) for _, user, items in visits.rows() for at in range(1, len(items))]
    plan, totals = result.model.plan(3, placement="next"), np.zeros(3)
    users = [user for user, _, _ in cases]
    turn = pl.DataFrame({"user": users}).select(pl.int_range(pl.len()).over("user")).to_series().to_numpy()
    for number in range(turn.max() + 1):
        some = [case for case, own in zip(cases, turn, strict=True) if own == number]
        policies = plan.policies(context={user: context for user, context, _ in some})
        hit = pl.col("item_id") == pl.col("user_id").replace_strict({user: item for user, _, item in some})
        weight = pl.col("propensity")
        totals += policies.select(a=(weight * hit).sum(), b=weight.dot("response"), c=weight.sum()).row(0)
    scores = result.placements["next"]
    assert (scores.cases, scores.users) == (len(cases), len(set(users)))
    assert scores.policies["default"].means["recall"].value == pytest.approx(totals[0] / len(cases))
    assert (scores.calibration.observed.value, scores.calibration.predicted) == pytest.approx(totals[:2] / totals[2])


def test_by_default_every_placement_that_the_log_supports_is_set_beside_its_baselines(result):
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert list(found["placements"]) == ["next", "basket", "similar"] and found["policies"]
    for name in ("next", "basket"):
        recall = {policy: scores["recall"]["value"] for policy, scores in found["placements"][name]["policies"].items()}
        assert list(recall) == ["default", "top-k", "influence 1", "popularity", "co-occurrence"]
        assert min(recall["top-k"], recall["co-occurrence"]) > 5 * recall["popularity"]
        assert f"Placement {name}." in str(result)


def test_carts_with_no_times_are_held_out_whole_and_no_slate_holds_its_cart(tmp_path):
    """Each order is a pair of twins, so the one right answer is the other twin."""
    pairs = np.random.default_rng(0).integers(0, 15, 400)
    orders = {"user": np.arange(400).repeat(2), "item": np.c_[2 * pairs, 2 * pairs + 1].ravel()}
    result = purerec.evaluate(orders, k=1, placement="basket")
    scores = result.placements["basket"]
    assert result.test_events % 2 == 0 and 0 < scores.users <= result.test_events / 2
    assert scores.policies["co-occurrence"].means["recall"].value == 1
    assert scores.policies["top-k"].means["recall"].value > 0.9
    assert result.to_dict()["policies"] == {} and "nobody can be scored" not in str(result)
    purerec.write_report(result, tmp_path / "report.html")
    with open_page(tmp_path / "report.html", width=400) as page:
        assert page.locator("#basket tbody th").all_inner_texts() == list(scores.policies)
        assert page.locator("#basket tbody tr").last.locator("td").first.inner_text().startswith("1.00")
        assert page.get_by_label("Observed against predicted response in basket").count() == 1


def activity_of(events):
    return Activity.of(Timeline.of(read_dataset(events, {"item_id": ids(range(ITEMS))}), 0), 0)


@pytest.mark.parametrize("kind", ["visits", "orders"])
def test_pairs_are_counted_as_a_plain_loop_counts_them(events, kind):
    activity, expected = activity_of(events), np.zeros((ITEMS, ITEMS))
    sequences = getattr(activity, kind)()
    for items in np.split(activity.item[sequences.rows], sequences.offsets[1:-1]):
        for first, second in np.argwhere(~np.eye(len(items), dtype=bool)):
            near = (1 if second > first else 0.5) / abs(second - first) * (abs(second - first) <= 10)
            expected[items[first], items[second]] += near if kind == "visits" else len(items) ** -0.5
    shares = _count(activity, sequences, lists([[0, 13], [44]]), ITEMS).shares.toarray()
    assert shares[[0, 13, 44]] == pytest.approx(
        (expected / expected.sum(axis=1, keepdims=True).clip(1e-9))[[0, 13, 44]]
    )


def test_co_occurrence_follows_the_end_of_a_visit_and_leaves_out_a_carts_other_sizes(events):
    activity = activity_of(events)
    tasks, contexts, family = find_tasks(activity)[0], lists([[20, 0]]), np.where(np.arange(ITEMS) < 7, 0, -1)

    def best(name, limits, barred):
        queries = SlateQueries(np.array([-1]), barred, limits, contexts)
        baselines = context_baselines(activity, tasks[name], queries, name == "next", None, seed=0)
        return dict(baselines.slates(queries))["co-occurrence"].item.tolist()

    plain, by_family = SlateLimits(1, np.ones(ITEMS, bool)), SlateLimits(6, np.arange(ITEMS) < 20, family)
    assert best("next", plain, plain.relatives(lists([[]]))) == [1]
    assert (
        sorted(slate := best("basket", by_family, by_family.relatives(contexts)))[:3] == [7, 8, 9] and len(slate) == 6
    )


@pytest.fixture(scope="module")
def log(result):
    """Each of 150 users asks for next twice, with different contexts, and for basket once."""
    users = ids(range(150)).to_list()

    def slates(placement, shift):
        context = {user: ids([(7 * number + shift) % ITEMS]).to_list() for number, user in enumerate(users)}
        return purerec.Experiment(result.model, k=3, placement=placement).recommend(seed=shift, context=context)

    log = pl.concat([slates("next", 0), slates("next", 50), slates("basket", 20)])
    return log.with_columns(click=(pl.col("placement") == "basket") & (pl.col("slot") == 1))


def test_a_target_is_judged_on_each_slates_own_placement_and_context(result, log, tmp_path):
    log.write_csv(tmp_path / "log.csv")
    whole = purerec.estimate(tmp_path / "log.csv", result.model)
    assert (whole.ips.value, whole.max_weight, whole.effective_sample_size) == pytest.approx((1 / 9, 1, len(log)))
    assert purerec.estimate(log.drop("context"), result.model).effective_sample_size < len(log) / 2
    for target, keywords in ((result.model, {"placement": "basket"}), (result.model.plan(3, placement="basket"), {})):
        basket = purerec.estimate(log, target, **keywords)
        assert (basket.ips.value, basket.impressions) == pytest.approx((1 / 3, 450))
        assert "slates of next are left out" in basket.notes[0]
    with pytest.raises(purerec.InputError, match="holds slates of basket, next, and the target is for home"):
        purerec.estimate(log, result.plan)


def test_arms_that_differ_in_placement_stand_for_the_same_requests(result):
    arms = purerec.Arms("a", [purerec.Arm(name, 0.5, settings={"placement": name}) for name in ("next", "basket")])
    log = purerec.Experiment(result.model, arms, k=3).recommend(ids(range(300)), seed=0, context=["x0003"])
    log = log.with_columns(click=True)
    assert purerec.estimate(log, result.model, placement="next").impressions == len(log)
    with pytest.raises(purerec.InputError, match="--placement"):
        purerec.estimate(log, result.model)
