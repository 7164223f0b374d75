"""Caps on any column, boosts and pins: what they say, and what is drawn under them."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from purerec import Boost, InputError, Pin, Rules

PRIVATE = {"brand": "Private"}
TODAY, DAY = datetime.now(UTC).date(), timedelta(days=1)
USERS = [f"u{user:03}" for user in range(40)]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def described(rows, shop):
    bought = shop.events.select("user_id", "item_id", new=False).unique()
    rows = rows.join(shop.items, on="item_id").join(bought, on=["user_id", "item_id"], how="left")
    return rows.with_columns(pl.col("new").fill_null(True))


def most_alike(slates, column):
    return slates.group_by("slate_id", column).len()["len"].max()


def test_a_rules_file_holds_them_all(tmp_path):
    (tmp_path / "rules.toml").write_text("""
        max_per = { brand = 3, size = { items = 1, end = 2030-01-31 } }
        [[boost]]
        where = { season = "winter" }
        factor = 1.3
        start = "2030-01-01"
        [[pin]]
        item = 7
        slot = 1
        end = 2030-01-10T18:00:00+01:00
        [[pin]]
        item = "p8"
        slot = 1
        start = 2030-01-10T17:00:00
    """)
    rules, winter = Rules.load(tmp_path / "rules.toml"), "boost (season = winter)"
    assert Rules.load({key: value for key, value in rules.to_dict().items() if key != "within"}) == rules
    for moment, names in {
        "2029-12-31T23:59": ["max_per (size = 1)", "pin (7)"],
        "2030-01-01T00:00": ["max_per (size = 1)", winter, "pin (7)"],
        "2030-01-10T17:00": ["max_per (size = 1)", winter, "pin (p8)"],
        "2030-01-31T23:59": ["max_per (size = 1)", winter, "pin (p8)"],
        "2030-02-01T00:00": [winter, "pin (p8)"],
    }.items():
        assert rules.in_force(datetime.fromisoformat(moment + "Z")).names == ["max_per (brand = 3)", *names]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"max_per": 3}, "names no column"),
        ({"max_per": {"brand": 0}}, "at least 1"),
        ({"max_per": {"brnd": 3}}, r"max_per \(brnd = 3\).*Did you mean 'brand'"),
        ({"boost": {"where": PRIVATE, "factor": "1.3"}}, "without quotes"),
        ({"boost": {"where": PRIVATE, "factor": 2, "end": "24/12/2026"}}, "is not a date"),
        ({"boost": {"where": PRIVATE, "factor": 2, "start": TODAY, "end": TODAY - DAY}}, "ends before it starts"),
        ({"boost": Boost({"brand": "Privat"}, 2, start=TODAY + 9 * DAY)}, "Did you mean 'Private'"),
        ({"boost": [Boost(PRIVATE, 2), Boost(PRIVATE, 3)]}, "two rules for boost"),
        ({"pin": {"item": "p001"}}, "slot is missing"),
        ({"pin": {"item": "p001", "slot": 1, "min_new_items": 2}}, r"Move it above the first \[\[pin\]\]"),
        ({"pin": Pin("p001", 9)}, r"pin \(p001\) takes slot 9, but slates have 8"),
        ({"pin": [Pin("p001", 1), Pin("p001", 2)]}, r"two rules for pin \(p001\)"),
        ({"pin": [Pin("p001", 2, end=TODAY), Pin("p002", 2, start=TODAY)]}, "both take slot 2"),
        (
            {"pin": [Pin("p001", 1), Pin("p002", 2), Pin("p009", 3)], "max_per_category": 1},
            r"pin \(p001\) and pin \(p009\) break max_per_category = 1",
        ),
    ],
)
def test_what_cannot_hold_is_refused_by_name(model, rules, message):
    with pytest.raises(InputError, match=message):
        model.plan(8, rules)


def random_rules(rng, k):
    pins = zip(rng.permutation(8)[: rng.integers(3)], rng.permutation(k) + 1, strict=False)
    return Rules(
        max_per_category=[None, 1, 2][rng.integers(3)],
        max_per=[{}, {"brand": k // 2 + 1}, {"brand": k // 2 + 1, "price": 1}][rng.integers(3)],
        min_new_items=int(rng.integers(3)),
        relevance_floor=rng.choice([0.0, 0.8]),
        boost=[Boost(PRIVATE, rng.choice([0.2, 4.0]))] * int(rng.integers(2)),
        pin=[Pin(f"p{item:03}", slot) for item, slot in pins],
    )


@pytest.mark.parametrize("seed", range(12))
def test_every_slate_keeps_every_rule_and_frequencies_match_the_propensities(model, shop, seed):
    rng, k = np.random.default_rng(seed), 6
    rules = random_rules(rng, k)
    plan = model.plan(k, rules, explore=0.2, influence=seed % 2, floor=rng.choice([0.0, 0.01]))
    slates = described(plan.recommend(USERS, seed=seed), shop)
    assert slates.group_by("user_id").agg(pl.col("item_id").n_unique())["item_id"].to_list() == [k] * len(USERS)
    assert most_alike(slates, "category") <= (rules.max_per_category or k)
    assert all(most_alike(slates, cap.column) <= cap.items for cap in rules.max_per)
    assert slates.group_by("user_id").agg(pl.col("new").sum())["new"].min() >= (rules.min_new_items or 0)
    for pin in rules.pin:
        pinned = slates.filter(slot=pin.slot).select("item_id", "propensity", "slot_propensity")
        assert pinned.unique().rows() == [(pin.item, 1.0, 1.0)]
    # Strangers share one policy, and each has a draw of their own.
    strangers = plan.recommend([f"s{number}" for number in range(600)], seed=seed)
    seen = strangers.group_by("item_id", "slot").agg(frequency=pl.len() / 600)
    both = plan.slot_probabilities("s0").join(seen, on=["item_id", "slot"], how="full").fill_null(0.0)
    chance = both["slot_propensity"]
    assert ((both["frequency"] - chance).abs() <= 5 * (chance * (1 - chance) / 600).sqrt() + (chance > 0) / 300).all()


def test_one_cap_gives_the_best_slate_within_it(plain_model, shop):
    everything = shop.items.select("item_id", "brand").with_columns(user_id=pl.lit("u003"))
    predicted = plain_model.predict(everything["user_id"], everything["item_id"])
    ranked = everything.with_columns(worth=predicted["response"] * predicted["value"]).sort("worth", descending=True)
    best = ranked.group_by("brand").head(3).sort("worth", descending=True)["item_id"]
    slate = plain_model.recommend("u003", k=6, rules={"max_per": {" Brand": 3}}, explore=0, influence=0)
    assert slate["item_id"].to_list() == best.to_list()


@pytest.mark.parametrize("factor", [0.3, 1.3, 20])
def test_a_boost_ranks_items_as_if_worth_that_much_more_and_changes_no_prediction(plain_model, shop, factor):
    everything = shop.items.select("item_id", "brand").with_columns(user_id=pl.lit("u003"))
    predicted = plain_model.predict(everything["user_id"], everything["item_id"])
    factors = np.where(everything["brand"] == "Private", factor, 1.0)
    best = predicted[np.argsort(-(predicted["response"] * predicted["value"]).to_numpy() * factors)[:10]]
    slate = plain_model.recommend("u003", rules={"boost": Boost(PRIVATE, factor)}, explore=0, influence=0)
    assert slate.select("item_id", "response", "value").equals(best.select("item_id", "response", "value"))


def test_exposure_holds_beside_a_boost_and_a_pin(model, shop):
    rules = Rules(exposure={"where": PRIVATE, "max_share": 0.4}, boost=Boost(PRIVATE, 5), pin=Pin("p001", 2))
    policies = described(model.plan(rules=rules).policies(), shop)
    assert policies.filter(**PRIVATE)["propensity"].sum() / policies["propensity"].sum() == pytest.approx(0.4, abs=2e-3)


@pytest.mark.parametrize("placement", ["home", "similar"])
def test_a_pin_yields_only_to_what_the_user_may_not_be_shown(model, shop, placement):
    rules, context = Rules(pin=Pin("p001", 3)), {} if placement == "home" else {"context": ["p005"]}
    plan = model.plan(4, rules, placement=placement)
    slates = plan.recommend(["u000", "u001", "stranger"], exclude={"u001": ["p001"]}, **context)
    assert slates.filter(item_id="p001").select("user_id", "slot").rows() == [("u000", 3), ("stranger", 3)]
    assert len(slates) == 12
    sold_out = rules.narrowed(Rules(stock=shop.items["item_id"][2:]))
    assert "p001" not in model.plan(4, sold_out, placement=placement).recommend("u000", **context)["item_id"]


def test_a_pin_that_does_nothing_is_pointed_out(model):
    with pytest.warns(UserWarning, match=r"pin \(p001\) does nothing: the item is barred by exclude_categories"):
        model.plan(rules=Rules(pin=Pin("p001", 1), exclude_categories="c1"))
    with pytest.warns(UserWarning, match=r"pin \(p999\): 1 of 1 ids match no item"):
        model.plan(rules=Rules(pin=Pin("p999", 1)))


def test_outside_its_dates_a_control_changes_nothing(model):
    rules = Rules(pin=Pin("p001", 1, end=date(2020, 1, 1)), boost=Boost(PRIVATE, 9, start=TODAY + 2 * DAY))
    assert model.recommend(USERS, seed=1, rules=rules).equals(model.recommend(USERS, seed=1))
    today = Rules(pin=Pin("p001", 1, start=TODAY, end=TODAY + DAY))
    assert model.recommend("u000", rules=today)["item_id"][0] == "p001"


def test_costs_and_explain_name_them(model):
    worst = model.policy("u000").sort("prior_utility")["item_id"][0]
    plan = model.plan(6, Rules(max_per={"brand": 3}, boost=Boost({"category": "c5"}, 8), pin=Pin(worst, 1)), explore=0)
    names = ["max_per (brand = 3)", "boost (category = c5)", f"pin ({worst})"]
    costs = plan.costs()
    assert costs["rule"].to_list() == [*names, "all rules"]
    assert costs["cost"].min() > 0
    explained = plan.explain("u000")
    assert f"pin ({worst}) +1.00" in explained.items.filter(item_id=worst)["rules"][0]
    assert explained.items["exposure_bonus"].abs().max() == 0
    assert all(name in str(explained) for name in names[1:])
    capped = model.plan(6, Rules(max_per={"category": 1}), explore=0).explain("u000")
    assert "max_per (category = 1)" in str(capped)


def test_an_absent_item_is_measured_with_its_boost_and_not_against_a_pin(model):
    *_, middling, worst = model.policy("u000").sort("prior_utility", descending=True)["item_id"]
    rules = Rules(boost=Boost({"item_id": middling}, 1.01), pin=Pin(worst, 1))
    reason = model.explain("u000", [middling], rules=rules).absent["reason"][0]
    assert reason.startswith("outscored") and "× boost 1.01" in reason
