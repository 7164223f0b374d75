"""What a plan keeps out with no rule: fees, sold-out items, and all but one size of a product."""

import numpy as np
import polars as pl
import pytest

import purerec
from purerec.data import read_dataset
from purerec.recommender import with_items
from tests.stored.results import STORED

SIZES = 60


@pytest.fixture(scope="module")
def clothes():
    """Two best sellers come in so many sizes that they could fill every pool of candidates."""
    sizes = [(f"{shirt}-{size}", shirt) for shirt in ("tee", "polo") for size in range(SIZES)]
    others = [(f"p{number}", f"g{number}") for number in range(30)]
    items = pl.DataFrame([*sizes, *others, ("POST", None)], ["item_id", "item_group_id"], orient="row")
    item = pl.col("item_id")
    items = items.with_columns(
        name=pl.when(item == "POST").then(pl.lit("POSTAGE")).otherwise("Cotton " + item),
        category=pl.when(item == "p2").then(pl.lit("Gifts|Alcohol")).otherwise(pl.lit("Clothes")),
        stock=pl.when(item == "p0").then(0).otherwise(5),
        status=pl.when(item == "p1").then(pl.lit("archived")).otherwise(pl.lit("active")),
    )
    weights = np.array([6.0] * len(sizes) + [30.0] * 3 + [1.0] * 27 + [60.0])
    rng = np.random.default_rng(0)
    bought = items["item_id"].gather(rng.choice(len(items), 3000, p=weights / weights.sum()))
    events = pl.DataFrame({"user_id": rng.integers(150, size=3000), "item_id": bought})
    return purerec.fit(events, items, repeats="allow")


def can_show(model, **keywords):
    return set(model.plan(k=40, **keywords).policies().filter(pl.col("propensity") > 0)["item_id"])


@pytest.mark.parametrize(
    ("rules", "shown"),
    [
        (None, {"p2"}),
        ({"exclude_categories": ["alcohol"]}, set()),
        ({"include_items": ["POST", "p1"]}, {"POST", "p1", "p2"}),
        ({"stock": ["POST", "p0", "p1", "p2"]}, {"p0", "p2"}),
        ({"allow_items": ["POST", "p0", "p1", "p2"]}, {"POST", "p2"}),
    ],
)
def test_fees_and_items_that_cannot_be_sold_stay_out_until_a_rule_brings_them_back(clothes, rules, shown):
    assert can_show(clothes, rules=rules) & {"POST", "p0", "p1", "p2"} == shown


@pytest.mark.parametrize(
    ("column", "listed", "is_catalogue"),
    [("stock", 2, True), ("name", 6, True), ("name", 4, False), ("brand", 9, True), ("brand", 8, False)],
)
def test_what_a_catalogue_lacks_is_hidden_and_what_a_table_of_attributes_lacks_is_not(column, listed, is_catalogue):
    ids = [f"p{number}" for number in range(10)]
    dataset = read_dataset({"user_id": [1] * 10, "item_id": ids}, {"item_id": ids[:listed], column: [7] * listed})
    hidden = dataset.account.hidden.get("not in the catalogue", {})
    assert list(hidden) == (ids[listed:] if is_catalogue else [])


def test_a_catalogue_need_not_list_the_ranges_of_earlier_years():
    old, new = ([f"{name}{number % 200}" for number in range(size)] for name, size in (("old", 9000), ("new", 1000)))
    events = {"user_id": np.arange(10_000) % 50, "item_id": old + new, "timestamp": 1.6e9 + 3600 * np.arange(10_000)}
    hidden = read_dataset(pl.DataFrame(events), {"item_id": new[:195], "brand": ["A"] * 195}).account.hidden
    assert len(hidden["not in the catalogue"]) == 205


def test_a_product_takes_one_slot_and_slates_stay_full(clothes):
    slates = clothes.plan(k=20, explore=0.1).recommend([*clothes.users["user_id"], "stranger"], seed=0)
    assert slates.group_by("user_id").len()["len"].unique().to_list() == [20]
    assert slates.group_by("user_id", family=pl.col("item_id").str.split("-").list[0]).len()["len"].max() == 1


@pytest.mark.parametrize("most", [1, 2])
def test_in_a_model_of_version_2_a_family_takes_its_slots_and_its_id_names_them_all(most):
    model = purerec.load(STORED / "v2" / "products")
    slates = model.recommend(k=12, seed=0, rules={"max_per_family": most}).join(model.items, on="item_id")
    assert slates.group_by("user_id", "family").len()["len"].max() == most
    family = slates["family"][0]
    for changed, rules in (
        (model, {"exclude_items": [family]}),
        (with_items(model, {family: {"in_stock": False}}), None),
    ):
        assert family not in changed.recommend(k=12, rules=rules).join(model.items, on="item_id")["family"]


def test_an_absent_item_is_explained(clothes):
    absent = clothes.explain("3", ["POST", "p0", "tee-1", "tee-2"]).absent
    reasons = dict(absent.select("item_id", "reason").rows())
    assert reasons.pop("POST").startswith("hidden as not a product")
    assert reasons.pop("p0").startswith("hidden as out of stock")
    assert reasons
    assert all("stands for its family" in reason for reason in reasons.values())


def test_include_items_is_not_advised_for_an_item_that_a_rule_bars_too(clothes):
    absent = clothes.explain("3", ["POST"], rules={"exclude_items": ["POST"]}).absent
    assert absent["reason"][0] == "hidden as not a product, and barred by exclude_items"


def test_the_cost_of_all_rules_keeps_what_loosens_the_defaults(clothes):
    loose = {"include_items": ["POST"], "max_per_family": 5}
    costs = clothes.plan(rules=loose | {"exclude_items": ["p2"], "max_per_category": 10}).costs()
    without = dict(costs.select("rule", "utility_without").rows())
    assert without["all rules"] == pytest.approx(without["exclude_items"])


def test_the_most_shown_items_are_those_with_most_propensity(clothes):
    plan = clothes.plan()
    shares = (
        plan.policies()
        .group_by(pl.col("item_id").str.split("-").list[0])
        .agg(share=pl.col("propensity").sum() / len(clothes.users))
    )
    most_shown = plan.most_shown(3)
    assert most_shown["share"].to_list() == pytest.approx(shares["share"].top_k(3).sort(descending=True).to_list())
    assert most_shown["name"][0] == f"Cotton {most_shown['item_id'][0]}"


def test_near_copies_by_name_take_three_slots_unless_little_else_is_left():
    designs = [f"design{number}" for number in range(12)]
    names = [f"{design} hot water bottle" for design in designs]
    names += [f"{designs[number % 12]} thing{number}" for number in range(60)]
    items = pl.DataFrame(
        {"item_id": [f"p{row}" for row in range(72)], "name": names, "price": [5] * 12 + [*range(1, 61)]}
    )
    weights, rng = np.where(np.arange(72) < 12, 100, 1), np.random.default_rng(0)
    bought = items["item_id"].gather(rng.choice(72, 3000, p=weights / weights.sum()))
    model = purerec.fit(
        pl.DataFrame({"user_id": rng.integers(150, size=3000), "item_id": bought}), items, None, "engagement"
    )
    bottles = items["item_id"][:12].to_list()

    def bottles_shown(**keywords):
        slates = model.recommend(seed=0, **keywords)
        assert len(slates) == 1500
        return slates.filter(pl.col("item_id").is_in(bottles))["user_id"].value_counts()["count"].max()

    assert bottles_shown() == bottles_shown(rules={"min_new_items": 2, "max_per": {"price": 9}}) == 3
    assert bottles_shown(rules={"max_per_family": 5}) == 5
    for pins, expected in ((1, 3), (4, 4)):
        pinned = [{"item": item, "slot": slot} for slot, item in enumerate(bottles[:pins], 1)]
        assert bottles_shown(rules={"pin": pinned}) == expected
    assert bottles_shown(where={"item_id": bottles}) == 10
    assert model.explain("3", bottles).absent["reason"].str.contains("near-copies").sum() == 9
