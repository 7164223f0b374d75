import json
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import purerec
from purerec.policy import batch_kernels
from purerec.recommender.planning import PlanMaker
from purerec.slates import warm_up_solver

CASES = Path(__file__).parents[1] / "cases" / "input"
COLUMNS = [
    "slate_id",
    "user_id",
    "slot",
    "item_id",
    "propensity",
    "slot_propensity",
    "response",
    "value",
    "cold",
    "lift",
]


def categories(slates):
    return slates["item_id"].str.slice(1).cast(int) % 8


def test_slates_hold_k_distinct_items(model):
    slates = model.recommend(k=7, seed=0)
    assert slates.columns == COLUMNS
    per_user = slates.group_by("user_id").agg(pl.col("item_id").n_unique(), "slot")
    assert per_user["item_id"].to_list() == [7] * 300
    assert per_user["slot"].to_list() == [list(range(1, 8))] * 300


@pytest.mark.parametrize("influence", [0, 1])
def test_a_draw_depends_on_nothing_but_the_user_and_the_seed(model, influence):
    plan = model.plan(influence=influence)
    everyone = plan.recommend(seed=5, threads=1)
    assert_frame_equal(plan.recommend(seed=5, threads=3), everyone, check_exact=True)
    for users in (["u200"], ["u007", "u131", "u299"]):
        assert_frame_equal(plan.recommend(users, 5), everyone.filter(pl.col("user_id").is_in(users)), check_exact=True)
    assert not plan.recommend(seed=6)["item_id"].equals(everyone["item_id"])


def test_no_seed_is_a_fresh_draw_that_the_log_can_repeat(model, caplog):
    with caplog.at_level("INFO", "purerec"):
        first, second = model.recommend(), model.recommend()
    assert not first["item_id"].equals(second["item_id"])
    assert_frame_equal(model.recommend(seed=caplog.records[0].args[0]), first)


def test_drawn_frequencies_match_both_propensities(model):
    plan = model.plan(k=4, explore=0.1, influence=1)
    strangers = [f"stranger{number}" for number in range(4000)]
    drawn = plan.recommend(strangers, seed=0)
    for keys, column in ((["item_id"], "propensity"), (["item_id", "slot"], "slot_propensity")):
        seen = drawn.group_by(keys).agg(pl.col(column).first(), frequency=pl.len() / len(strangers))
        assert len(seen) > 4
        np.testing.assert_allclose(seen["frequency"], seen[column], atol=0.03)


def test_plain_top_k_is_the_best_of_the_whole_catalogue(plain_model):
    slate = plain_model.recommend("u005", explore=0, influence=0, seed=0)
    every = plain_model.predict(["u005"] * 240, plain_model.items["item_id"])
    best = every.sort(pl.col("response") * pl.col("value"), descending=True).head(10)
    assert_frame_equal(slate.select("item_id", "response", "value"), best.drop("user_id"))
    assert slate["propensity"].to_list() == [1.0] * 10


def test_explore_costs_what_it_says(model):
    def predicted(explore):
        rows = model.plan(explore=explore, influence=0).policies()
        return (rows["probability"] * rows["prior_utility"]).sum()

    assert predicted(0.05) / predicted(0) == pytest.approx(0.95, abs=1e-4)


def test_users_without_history_get_their_groups_policy(shop):
    kept = shop.events.filter(~pl.col("user_id").is_in(["u002", "u005"]))
    slates = purerec.fit(kept, shop.items, shop.users, "engagement").recommend(["u002", "u005", "who", "u001"], seed=0)
    assert slates.group_by("user_id", maintain_order=True).agg(pl.col("cold").all())["cold"].to_list() == [1, 1, 1, 0]
    for user in (2, 5):
        assert (categories(slates.filter(user_id=f"u00{user}")) == user).sum() >= 5


def test_history_personalises_a_stranger(model):
    bought = [f"p{item:03}" for item in range(3, 60, 8)]
    slate = model.recommend("who", history=bought, seed=0)
    assert not slate["cold"].any()
    assert (categories(slate) == 3).sum() >= 7
    for same in ({"who": bought}, pl.DataFrame({"user_id": "who", "item_id": bought})):
        assert_frame_equal(model.recommend("who", history=same, seed=0), slate)
    with pytest.warns(UserWarning, match="history: skipped 1 of the items"):
        assert_frame_equal(model.recommend("who", history=[*bought, "no such item"], seed=0), slate)


def test_fresh_events_move_only_their_user(model):
    fresh = {"u000": [f"p{item:03}" for item in range(5, 240, 8)] * 3}
    before, after = (model.recommend(["u000", "u001"], history=history, seed=0) for history in (None, fresh))
    assert (categories(after.head(10)) == 5).sum() > (categories(before.head(10)) == 5).sum()
    assert after["slate_id"][0] != before["slate_id"][0]
    assert_frame_equal(after.tail(10), before.tail(10))


def test_events_that_the_model_has_are_not_counted_twice(shop, model):
    again = model.recommend("u001", history=shop.events.filter(user_id="u001"), seed=0)
    assert_frame_equal(again.drop("slate_id"), model.recommend("u001", seed=0).drop("slate_id"))


def test_skipped_rows_of_a_history_are_reported(model):
    with pytest.warns(UserWarning, match="1 for no item"):
        model.recommend(history=pl.DataFrame({"user_id": "who", "item_id": ["p001", None]}), seed=0)


def test_an_item_without_events_starts_from_its_category_and_can_be_shown(shop):
    launch = pl.DataFrame({"item_id": ["new3", "new4"], "category": ["c3", "c4"], "price": 5000.0})
    model = purerec.fit(shop.events, pl.concat([shop.items, launch], how="diagonal"))
    assert "new3" in model.policy("u003")["item_id"]
    own, other = model.predict(["u003", "u003"], ["new3", "new4"])["response"]
    assert own > other


def test_exclusions_shorten_a_slate_only_when_items_run_out(model):
    ids = model.items["item_id"].to_list()
    assert set(model.recommend("u001", exclude=ids[10:], seed=0)["item_id"]) == set(ids[:10])
    assert set(model.recommend("u001", exclude=ids[3:], seed=0)["item_id"]) == set(ids[:3])
    assert model.recommend("u001", exclude=ids, seed=0).shape == model.recommend([], seed=0).shape == (0, len(COLUMNS))


@pytest.mark.parametrize(
    "text", ["p001\np002\n", "SKU;Name\np001;Tea\np002;Milk\n", "user,item\nu001,p001\n,p002\nu2,p003"]
)
def test_a_file_of_exclusions_excludes(model, tmp_path, text):
    (tmp_path / "out.csv").write_text(text)
    plan = model.plan(rules={"allow_items": ["p001", "p002", "p003", "p004"]})
    for given in (tmp_path / "out.csv", str(tmp_path / "out.csv")):
        assert set(plan.recommend("u001", 0, exclude=given)["item_id"]) == {"p003", "p004"}
    assert set(plan.recommend("u001", 0, exclude=[tmp_path / "out.csv", "p004"])["item_id"]) == {"p003"}
    with pytest.raises(purerec.InputError, match=r"gone\.csv"):
        plan.recommend("u001", exclude=str(tmp_path / "gone.csv"))


def test_a_filter_gives_the_slate_of_excluding_the_rest(model):
    where = {"category": ["c1", "c2"], "price": {"max": 7}}
    rest = model.items.filter(~(pl.col("category").is_in(["c1", "c2"]) & (pl.col("price") <= 7)))["item_id"]
    filtered, excluded = (
        model.recommend(["u003", "who"], seed=0, **how) for how in ({"where": where}, {"exclude": rest})
    )
    assert len(filtered) == 20
    assert_frame_equal(filtered.drop("slate_id"), excluded.drop("slate_id"))


def test_unknown_items_are_skipped_and_counted(model):
    with pytest.warns(UserWarning, match="rerank: skipped 2 of the items, such as 'x'"):
        slate = model.rerank("u001", ["x", "p002", "y", "p001"], [0.9, 0.2, 0.8, 0.3], seed=0)
    assert dict(slate.select("item_id", "response").rows()) == {"p002": 0.2, "p001": 0.3}
    with pytest.warns(UserWarning, match="exclude: skipped 1 of the items"):
        model.recommend("u001", exclude=["x", "p001"], seed=0)


@pytest.mark.parametrize("case", ["duplicates", "short-slates"])
def test_shared_slate_cases(case):
    expected = json.loads((CASES / case / "expect.json").read_text())["slates"]
    items = CASES / case / "items.csv"
    model = purerec.fit(CASES / case / "events.csv", items if items.exists() else None, repeats="exclude")
    rules = {"exclude_items": expected["exclude_items"]}
    slates = model.recommend(list(expected["sizes"]), k=expected["k"], rules=rules, seed=0)
    for user, size in expected["sizes"].items():
        shown = slates.filter(user_id=user)["item_id"].to_list()
        assert len(set(shown)) == len(shown) == size
        assert not set(shown) & set(expected["never"][user])


def test_rerank_follows_the_given_probabilities(model):
    items, chances = model.items["item_id"][:30], np.linspace(0, 1, 30)
    slate = model.rerank("u001", items, chances, k=5, explore=0, influence=0, seed=0)
    best = np.argsort(-chances * model.items["value"][:30].to_numpy())[:5]
    assert slate["item_id"].to_list() == items.gather(best).to_list()
    np.testing.assert_allclose(slate["response"], chances[best])
    assert len(model.rerank("who", items, chances, k=5, influence=1, seed=0)) == 5


@pytest.mark.parametrize(
    ("items", "chances", "message"),
    [
        (["p001"], [1.5], "outside 0 to 1"),
        (["p001"], [float("nan")], "outside 0 to 1"),
        (["p001", "p002"], [0.5], "one for each"),
        (["p001", "p001"], [0.5, 0.2], "more than once"),
        (["p001"] * 10_001, [0.5] * 10_001, "at most 10,000"),
    ],
)
def test_bad_offers_are_refused(model, items, chances, message):
    with pytest.raises(purerec.InputError, match=message):
        model.rerank("u001", items, chances)


@pytest.mark.parametrize(
    "setting",
    [{"k": 0}, {"k": 10**9}, {"k": 2.5}, {"explore": -1}, {"explore": float("nan")}, {"influence": 2}, {"threads": 0}],
)
def test_bad_settings_are_named(model, setting):
    with pytest.raises(purerec.InputError, match=next(iter(setting))):
        model.recommend("u001", **setting)


def test_the_warm_up_compiles_the_very_kernels_that_a_slate_needs(model):
    kernels = batch_kernels.solve_priors, batch_kernels.solve_posteriors, sys.modules["purerec.slates.draw"]._run
    model.recommend("u001", influence=1)
    compiled = [list(kernel.signatures) for kernel in kernels]
    warm_up_solver(1)
    assert all(compiled)
    assert [kernel.signatures for kernel in kernels] == compiled


def test_shorthands_plan_once_and_follow_the_rules_file(model, tmp_path, monkeypatch):
    model, user, rules = replace(model), model.users["user_id"][0], tmp_path / "rules.toml"
    planned, plan = [], PlanMaker.plan
    monkeypatch.setattr(PlanMaker, "plan", lambda *given, **named: planned.append(1) or plan(*given, **named))
    rules.write_text("max_per_category = 4")
    first = model.recommend(user, seed=1, explore=0, rules=rules)
    assert model.recommend(user, seed=1, explore=0, rules=rules).equals(first)
    assert len(planned) == 1
    rules.write_text(f"exclude_items = {first['item_id'].to_list()}")
    assert not {*model.recommend(user, seed=1, explore=0, rules=rules)["item_id"]} & {*first["item_id"]}
    assert len(model.recommend(user, 3, seed=1, explore=0, rules=rules)) == 3
    # No cycle holds the model, so it is freed at once.
    reference = weakref.ref(model)
    del model
    assert reference() is None
