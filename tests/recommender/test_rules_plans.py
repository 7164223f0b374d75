"""Rules from end to end: what is drawn, against the catalogue and against a linear programme over every pair."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.optimize import linprog

import purerec
from purerec import Exposure, InputError, Rules
from tests.shop import make_shop

PRIVATE = {"brand": "Private"}
CATEGORIES = [f"c{code}" for code in range(8)]
pytestmark = pytest.mark.filterwarnings("ignore:max_per_category = . leaves room")


@pytest.fixture(scope="module")
def wide_shop():
    """More items than a search returns, and a category so dear that it crowds the others out of any plain search."""
    events, items, users = make_shop(users=60, items=1200, events_per_user=60, repeats=False, seed=1)
    events = pl.concat([events, events.sample(fraction=0.5, seed=0).with_columns(pl.col("timestamp").shuffle(0))])
    return events, items.with_columns(pl.col("price") * (1 + 99 * (pl.col("category") == "c0"))), users


@pytest.fixture(scope="module")
def wide_model(wide_shop):
    return purerec.fit(*wide_shop, repeats="allow")


def described(rows, shop):
    """With each item's columns, and whether it is new to the user."""
    bought = shop[0].select("user_id", "item_id", new=False).unique()
    rows = rows.join(shop[1], on="item_id").join(bought, on=["user_id", "item_id"], how="left")
    return rows.with_columns(pl.col("new").fill_null(True))


def expected_share(plan, shop, members):
    policies = described(plan.policies(), shop)
    return policies.filter(members)["propensity"].sum() / policies["propensity"].sum()


def random_rules(rng, ids):
    options = {
        "allow_categories": list(rng.choice(CATEGORIES, 6, replace=False)),
        "exclude_categories": [rng.choice(CATEGORIES)],
        "exclude_items": list(rng.choice(ids, 30)),
        "stock": list(rng.choice(ids, rng.choice([25, 600]))),
        "max_per_category": int(rng.integers(1, 4)),
        "min_new_items": int(rng.integers(1, 5)),
        "relevance_floor": rng.choice([0.6, 0.9]),
        "exposure": [Exposure(PRIVATE, min_share=0.35)],
    }
    return {key: value for key, value in options.items() if rng.random() < 0.5}


@pytest.mark.parametrize("case", range(30))
def test_no_slate_breaks_a_rule_or_is_shorter_than_it_must_be(wide_model, wide_shop, case):
    rng = np.random.default_rng(case)
    items = wide_shop[1]
    rules, k = random_rules(rng, items["item_id"].to_numpy()), int(rng.integers(4, 13))
    rules.pop("exposure" if len(rules.get("stock", ())) == 25 else "", None)
    settings = {"explore": rng.choice([0, 0.02, 0.3]), "influence": rng.choice([0, 1]), "floor": rng.choice([0, 0.002])}
    excluded, users = list(rng.choice(items["item_id"], 40)), [*wide_shop[2]["user_id"], "stranger"]
    slates = described(wide_model.recommend(users, k, seed=case, rules=rules, exclude=excluded, **settings), wide_shop)

    eligible = items.filter(
        pl.col("category").is_in(rules.get("allow_categories", CATEGORIES)),
        pl.col("category").is_in(rules.get("exclude_categories", [])).not_(),
        pl.col("item_id").is_in([*rules.get("exclude_items", []), *excluded]).not_(),
        pl.col("item_id").is_in(rules.get("stock", items["item_id"].to_list())),
    )
    cap = rules.get("max_per_category", k)
    possible = described(pl.DataFrame({"user_id": users}).join(eligible.select("item_id"), how="cross"), wide_shop)
    room = possible.group_by("user_id", "category").agg(pl.len().clip(0, cap), pl.col("new").sum().clip(0, cap))
    room = room.group_by("user_id").agg(pl.col("len", "new").sum().clip(0, k)).sort("user_id")
    got = slates.group_by("user_id").agg(pl.col("item_id").n_unique(), pl.col("new").sum()).sort("user_id")
    assert set(slates["item_id"]) <= set(eligible["item_id"])
    assert slates.group_by("user_id", "category").len()["len"].max() <= cap
    assert got["item_id"].to_list() == room["len"].to_list()
    assert (got["new"] >= room["new"].clip(0, rules.get("min_new_items", 0))).all()


def test_sampled_frequencies_match_both_propensities(model):
    rules = Rules(max_per_category=2, min_new_items=3, relevance_floor=0.8, exposure=[Exposure(PRIVATE, 0.5)])
    plan, users, draws = model.plan(6, rules, explore=0.1), ["u000", "u001", "stranger"], 1500
    (solved,) = plan.map_solved(lambda solved: solved, plan.resolve(users))
    assert plan.recommend(users, seed=7).equals(solved.slates(7))
    slates = pl.concat(solved.slates(seed) for seed in range(draws))
    for column, keys in ("propensity", ["user_id", "item_id"]), ("slot_propensity", ["user_id", "item_id", "slot"]):
        counts = slates.group_by(keys).agg(pl.len(), pl.col(column).unique().item())
        chance = counts[column].to_numpy()
        assert np.median(chance) < 0.95
        assert (
            abs(counts["len"].to_numpy() - draws * chance) <= 4.5 * np.sqrt(draws * chance * (1 - chance)) + 1
        ).all()


def every_pair(model, shop):
    pairs = shop[2].select("user_id").join(shop[1].select("item_id"), how="cross")
    return described(model.predict(pairs["user_id"], pairs["item_id"]), shop)


def test_the_relevance_floor_is_of_the_whole_catalogues_most_relevant_slate(wide_model, wide_shop):
    best = every_pair(wide_model, wide_shop).group_by("user_id").agg(best=pl.col("response").top_k(5).sum())

    def kept(rules):
        policies = wide_model.plan(5, rules).policies()
        got = policies.group_by("user_id").agg((pl.col("propensity") * pl.col("response")).sum())
        return got.join(best, on="user_id").select(pl.col("propensity") / pl.col("best")).to_series()

    assert kept(None).median() < 0.7
    assert kept({"relevance_floor": 0.9}).median() == pytest.approx(0.9, abs=1e-6)


def test_overlapping_exposure_rules_reach_the_optimum_of_one_linear_programme(plain_model, shop):
    exposure = [
        Exposure(PRIVATE, min_share=0.6),
        Exposure({"price": {"min": 12}}, max_share=0.3),
        Exposure({"category": ["c1", "c2"]}, 0.4, 0.4),
    ]
    plan = plain_model.plan(5, Rules(max_per_category=2, exposure=exposure), explore=0, influence=0)
    pairs = every_pair(plain_model, shop)
    sets = [pairs["brand"] == "Private", pairs["price"] >= 12, pairs["category"].is_in(["c1", "c2"])]
    private, dear, middle = (sparse.csr_array(members.to_numpy()[None] / (5 * len(shop.users))) for members in sets)

    def sums_by(*columns):
        codes = pairs.select(pl.struct(columns).rank("dense") - 1).to_series().to_numpy()
        return sparse.csr_array((np.ones(len(pairs)), (codes, np.arange(len(pairs)))))

    users, categories = sums_by("user_id"), sums_by("user_id", "category")
    best = linprog(
        -(pairs["response"] * pairs["value"]),
        sparse.vstack([categories, -private, dear]),
        [2] * categories.shape[0] + [-0.6, 0.3],
        sparse.vstack([users, middle]),
        [5] * users.shape[0] + [0.4],
        (0, 1),
    )
    policies = plan.policies()
    assert (policies["propensity"] * policies["utility"]).sum() == pytest.approx(-best.fun, rel=3e-3)
    assert plan.pricing.shares == pytest.approx([0.6, 0.3, 0.4], abs=1e-3)
    duals = np.array([-best.ineqlin.marginals[-2], best.ineqlin.marginals[-1], best.eqlin.marginals[-1]])
    assert plan.pricing.prices == pytest.approx(duals / (5 * len(shop.users)), rel=0.05)


@pytest.mark.parametrize("settings", [{"explore": 0, "influence": 0}, {"explore": 0, "influence": 1}, {"explore": 0.2}])
@pytest.mark.parametrize("bounds", [(0.8, 1), (0, 0.05), (0.5, 0.5), (1, 1), (0, 0)])
def test_a_share_lands_on_its_bound(wide_model, wide_shop, settings, bounds):
    plan = wide_model.plan(7, Rules(max_per_category=1, exposure=[Exposure(PRIVATE, *bounds)]), **settings)
    share = expected_share(plan, wide_shop, pl.col("brand") == "Private")
    assert bounds[0] - 1e-3 <= share <= bounds[1] + 1e-3
    assert share == pytest.approx(bounds[0] or bounds[1], abs=5e-3 if settings.get("influence", 1) else 1e-3)


def test_a_rule_that_already_holds_changes_nothing(model):
    plan = model.plan(rules={"exposure": [Exposure(PRIVATE, 0.01, 0.99)]})
    assert plan.pricing.prices.tolist() == [0]
    assert plan.recommend(seed=1)["item_id"].equals(model.recommend(seed=1)["item_id"])


def test_prices_from_a_sample_serve_everyone_and_single_requests(model, shop, monkeypatch):
    monkeypatch.setattr("purerec.recommender.pipeline.sample.SAMPLE_USERS", 150)
    plan = model.plan(rules={"exposure": [Exposure(PRIVATE, 0.61)]})
    assert expected_share(plan, shop, pl.col("brand") == "Private") == pytest.approx(0.61, abs=0.03)
    assert plan.recommend("u200", seed=3).equals(plan.recommend(seed=3).filter(user_id="u200"))


def test_rerank_obeys_rules(model, shop):
    ids = shop.items["item_id"]
    scores = np.where(shop.items["category"].is_in(["c0", "c1", "c2", "c3"]), 0.9, 0.001)
    rules = {"max_per_category": 1, "exclude_categories": ["c0"]}
    slate = described(model.rerank("u000", ids, scores, 7, seed=0, rules=rules), shop)
    assert sorted(slate["category"]) == CATEGORIES[1:]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"min_new_items": 11}, "min_new_items = 11 cannot fit in slates of 10"),
        (
            {"max_per_category": 2, "exposure": [Exposure({"category": "c1"}, 0.3)]},
            r"exposure \(category = c1\): min_share = 0.3 cannot be met.*at most 20.0%.*under max_per_category",
        ),
        (
            {"allow_categories": ["c1"], "exposure": [Exposure({"category": "c1"}, max_share=0.5)]},
            "max_share = 0.5 cannot be met.*no less than 100.0%.*allow_categories",
        ),
        ({"relevance_floor": 0.99, "exposure": [Exposure(PRIVATE, 0.9)]}, "cannot be met.*under relevance_floor"),
        (
            {
                "exposure": [
                    Exposure({"category": "c1"}, 0.6, name="one"),
                    Exposure(PRIVATE, 0.4),
                    Exposure({"category": "c2"}, 0.41, name="two"),
                ]
            },
            r"^exposure \(one\) and exposure \(two\) cannot be met together",
        ),
    ],
)
def test_rules_that_cannot_be_met_are_refused_by_name(model, rules, message):
    with pytest.raises(InputError, match=message):
        model.plan(rules=rules)


def test_a_cap_that_shortens_every_slate_is_reported(model):
    with pytest.warns(UserWarning, match="max_per_category = 1 leaves room for only 8 items"):
        assert len(model.recommend("u000", rules={"max_per_category": 1})) == 8


def test_costs_are_the_difference_between_plans(model):
    rules = {"exclude_categories": ["c0"], "min_new_items": 4, "exposure": [Exposure(PRIVATE, 0.6, name="own")]}
    costs = {row["rule"]: row for row in model.plan(rules=rules, explore=0, influence=0).costs().to_dicts()}

    def utility(*left_out):
        kept = {key: value for key, value in rules.items() if key not in left_out}
        policies = model.plan(rules=kept, explore=0, influence=0).policies()
        return (policies["propensity"] * policies["response"] * policies["counted_value"]).sum() / len(model.users)

    left_out = {"exclude_categories": ["exclude_categories"], "min_new_items": ["min_new_items"]}
    left_out |= {"exposure (own)": ["exposure"], "all rules": list(rules)}
    assert list(costs) == list(left_out)
    for name, keys in left_out.items():
        assert 0 < costs[name]["cost"] == pytest.approx(1 - utility() / utility(*keys))
    assert costs["exposure (own)"]["share_without"] < 0.5 < costs["exposure (own)"]["share"]
    assert model.plan().costs().is_empty()


def test_random_shares_for_a_handful_of_users_are_met_exactly_when_they_can_be():
    """So few users make shares move in large steps, and the display effect makes them jump."""
    rng = np.random.default_rng(0)
    events, items, _ = make_shop(users=6, items=48, events_per_user=15, repeats=False)
    tags, categories = rng.random((5, 48)) < 0.35, np.arange(48) % 8 == np.arange(8)[:, None]
    items = items.with_columns(pl.Series(f"tag{rule}", tag) for rule, tag in enumerate(tags))
    model, outcomes = purerec.fit(events, items, repeats="allow"), []
    for _ in range(30):
        count, k, cap = (int(rng.integers(1, most)) for most in (6, 9, 3))
        low = rng.uniform(0.05, 0.9, count)
        high = np.where(rng.random(count) < 0.5, low + 0.01, 1)
        sets = tags[:count] / k
        limits = np.vstack([sets, -sets, categories]), [*high, *-low, *[cap] * 8]
        outcomes.append(linprog(np.zeros(48), *limits, np.ones((1, 48)), [k], (0, 1)).success)
        exposure = [Exposure({f"tag{rule}": True}, low[rule], high[rule]) for rule in range(count)]
        rules = Rules(max_per_category=cap, exposure=exposure)
        settings = {"explore": rng.choice([0, 0.02]), "influence": rng.choice([0, 1])}
        if not outcomes[-1]:
            with pytest.raises(InputError, match=r"exposure \(tag.*cannot be met"):
                model.plan(k, rules, **settings)
            continue
        chances = model.plan(k, rules, **settings).policies().group_by("item_id").agg(pl.sum("propensity") / 6)
        shares = sets @ items.join(chances, on="item_id").sort("item_id")["propensity"].to_numpy()
        assert (shares >= low - 1.1e-3).all() and (shares <= high + 1.1e-3).all()
    assert 0 < sum(outcomes) < len(outcomes)
