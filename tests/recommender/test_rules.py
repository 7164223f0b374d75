import pickle
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest

from purerec.data import ItemTable
from purerec.recommender.rules import Exposure, Rules, match_rules
from purerec.runtime.errors import InputError

ITEMS = pl.DataFrame(
    {
        "item_id": ["007", "17", "a1", "b2", "c3"],
        "category": ["TEA", "TEA", "TOBACCO", "MILK", None],
        "price": [1.0, 2.5, 9.0, 5.0, None],
        "brand": ["Private", "National", "National", "Private", None],
        "ships_to": ["UK|DE", "uk, FR", '["DE", "FR"]', "UKR", None],
        "added": ["2026-01-30", "2026-01-31 23:00", "2026-02-01", None, "2025-01-01"],
        "hidden": pl.Series([None] * 5, dtype=pl.String),
    }
)


def eligible(rules):
    return ITEMS["item_id"].filter(match_rules(Rules.load(rules), ItemTable(ITEMS)).eligible).to_list()


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (None, ["007", "17", "a1", "b2", "c3"]),
        ({"exclude_items": [17, " A1"], "exclude_categories": []}, ["007", "b2", "c3"]),
        ({"exclude_items": np.array([17.0])}, ["007", "a1", "b2", "c3"]),
        ({"exclude_categories": "tobacco"}, ["007", "17", "b2", "c3"]),
        ({"allow_categories": ["TEA"], "allow_items": {"c3"}, "exclude_items": ["17.0"]}, ["007", "c3"]),
        ({"allow_categories": ["TEA"], "stock": ["17", "b2", "not yet sold"]}, ["17"]),
    ],
)
def test_eligibility(rules, expected):
    assert eligible(rules) == expected


def test_narrowed_rules_allow_what_both_allow():
    own = Rules(allow_categories=["TEA"], allow_items=["b2"], max_per_category=2, min_new_items=1)
    both = own.narrowed(Rules(allow_categories=["MILK", "TOBACCO"], allow_items=["17"], max_per_category=3))
    assert (eligible(both), both.max_per_category, both.min_new_items) == (["17", "b2"], 2, 1)


def test_every_rule_holds_in_a_placements_table():
    every = Rules(
        **dict.fromkeys(("allow_items", "exclude_items", "include_items", "stock"), ("17",)),
        **dict.fromkeys(("allow_categories", "exclude_categories"), "TEA"),
        **dict.fromkeys(("max_per_category", "max_per_family", "min_new_items", "not_bought_within_days"), 2),
        relevance_floor=0.5,
        max_shows={"times": 1, "days": 1},
        max_per={"brand": 1},
        exposure=Exposure({"brand": "Private"}, 0.4),
        boost={"where": {"brand": "Private"}, "factor": 2},
        pin={"item": "17", "slot": 1},
    )
    assert {key for key, value in vars(Rules()).items() if value == vars(every)[key]} == {
        "placement",
        "block",
        "within",
    }
    rules = Rules(placement={"basket": every})
    assert (rules.in_placement("basket"), rules.in_placement("home")) == (every, Rules())
    assert every.narrowed(Rules()) == every


def test_where_a_placement_sets_a_limit_again_the_stricter_holds():
    private = {"brand": "Private"}
    basket = Rules(max_per_family=2, exposure=Exposure(private, 0.5))
    rules = Rules(max_per_family=3, exposure=Exposure(private, 0.3, 0.8), placement={"basket": basket})
    assert rules.in_placement("basket") == Rules(max_per_family=2, exposure=Exposure(private, 0.5, 0.8))


@pytest.mark.parametrize(("shared", "own", "held"), [(3, 1, 1), (1, 3, 1), (3, None, 3), (None, 3, 3), (None, None, 1)])
def test_a_family_cap_of_one_counts_only_where_it_is_set(shared, own, held):
    above, below = ({"max_per_family": most} if most else {} for most in (shared, own))
    rules = Rules(**above, placement={"basket": {**below, "max_per_category": 2}})
    for same in (
        rules,
        Rules.load(rules.to_dict()),
        pickle.loads(pickle.dumps(rules)),
        replace(rules, min_new_items=None),
    ):
        assert same == rules
        basket = same.in_placement("basket")
        assert (basket.max_per_category, basket.family_cap) == (2, held)
        written = {"max_per_family": held} if shared or own else {}
        assert basket.to_dict() == {"max_per_category": 2, **written, "within": ()}
        assert Rules.load(basket.to_dict()) == basket
        assert same.in_placement("home").family_cap == (shared or 1)
        assert same.in_placement("basket").narrowed(Rules(stock=["17"])).family_cap == held


def test_rules_that_differ_in_whether_the_family_cap_is_set_are_told_apart():
    loose, tight = (Rules(max_per_family=3, placement={"basket": own}) for own in ({}, {"max_per_family": 1}))
    assert loose != tight and loose.to_dict() != tight.to_dict()


def test_an_id_that_matches_nothing_is_reported():
    with pytest.warns(UserWarning, match="exclude_items: 1 of 3 ids match no item, such as '8'"):
        assert eligible({"exclude_items": [7, 8, "A1"]}) == ["17", "b2", "c3"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"Brand": "private"}, ["007", "b2"]),
        ({"brand": "Private", "category": ["TEA", "TOBACCO"]}, ["007"]),
        ({"price": {"min": 2.5, "max": 5}}, ["17", "b2"]),
        ({"price": 9}, ["a1"]),
        ({"item_id": [17]}, ["17"]),
        ({"ships_to": "UK"}, ["007", "17"]),
        ({"ships_to": ["FR", "UK|DE"]}, ["007", "17", "a1"]),
        ({"not": {"brand": "Private", "category": "TEA"}}, ["17", "a1", "b2", "c3"]),
        ({"category": "TEA", "not": {"brand": ["Private", "Unheard of"]}}, ["17"]),
        ({"added": {"min": "2026-01-31"}}, ["17", "a1"]),
        ({"added": {"min": date(2026, 1, 1), "max": date(2026, 1, 31)}}, ["007", "17"]),
        ({"added": {"max": "2026-01-31T23:30+01:00"}}, ["007", "c3"]),
    ],
)
def test_exposure_sets(where, expected):
    (members,) = match_rules(Rules(exposure=[Exposure(where, max_share=0.5)]), ItemTable(ITEMS)).exposure_sets
    assert ITEMS["item_id"].filter(members).to_list() == expected


def exposure(where=None, **keys):
    return {"exposure": [{"where": where or {"brand": "Private"}, "min_share": 0.4} | keys]}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"max_per_catgory": 2}, "unknown key 'max_per_catgory'.*Did you mean 'max_per_category'"),
        ({"max_per_category": 0}, "max_per_category is 0"),
        ({"min_new_items": "2"}, "min_new_items is '2'"),
        ({"min_new_items": True}, "min_new_items is True"),
        ({"relevance_floor": 90}, "relevance_floor is 90.*from 0 to 1"),
        ({"relevance_floor": float("nan")}, "relevance_floor is nan"),
        ({"exclude_items": [None]}, "exclude_items: None is not text"),
        ({"exclude_categories": ["TEA", "TOBACO"]}, "exclude_categories: no item.*'TOBACO'.*Did you mean 'TOBACCO'"),
        ({"allow_items": []}, "No item is left to show under allow_items"),
        ({"allow_items": ["a1"], "exclude_categories": ["TOBACCO"]}, "allow_items with exclude_categories"),
        ({"stock": ["x"]}, "stock: 1 of 1 ids match no item"),
        (exposure({"brnd": "Private"}), r"exposure \(brnd = Private\).*no column 'brnd'"),
        (exposure({"brand": "Own"}, name="own label"), r"exposure \(own label\): no item has the brand 'Own'"),
        (exposure({"brand": "Private", "category": "TOBACCO"}), "no item matches all"),
        (exposure({"brand": {"min": 1}}), "a range needs numbers"),
        (exposure({"brand": {"min": "2026-01-01"}}), "do not all read as dates"),
        (exposure({"price": {"min": 1, "max": "2026-01-01"}}), "Give a range of numbers"),
        (exposure({"not": {"brnd": "Private"}}), "no column 'brnd'"),
        (exposure(max_share=0.3), "min_share above its max_share"),
        (exposure(min_share=0), "bounds nothing"),
        (exposure(share=0.3), "exposure 1: unknown key 'share'"),
        (exposure(min_new_items=2), "min_new_items is inside an exposure rule"),
        ({"exposure": [{"min_share": 0.3}]}, "exposure 1: where is missing. Give columns"),
        ({"exposure": 0.3}, "exposure 1: 0.3 is not a table"),
        (["max_per_category"], "not list"),
    ],
)
def test_a_bad_rule_is_refused_by_name(rules, message):
    with pytest.raises(InputError, match=message):
        eligible(rules)


def test_a_file_gives_the_same_rules_as_python_and_its_stock_counts(tmp_path):
    (tmp_path / "stock.csv").write_text("item_id\n007\nb2\n")
    (tmp_path / "rules.toml").write_text(
        'stock = "stock.csv"\nmax_per_category = 2\n[[exposure]]\nwhere = { brand = "Private" }\nmin_share = 0.4\n',
        encoding="utf-8-sig",
    )
    rules = Rules.load(tmp_path / "rules.toml")
    same = Rules(stock=["b2", "007"], max_per_category=2.0, exposure=Exposure({"brand": ["Private"]}, 0.4))
    assert rules == same == pickle.loads(pickle.dumps(rules))
    assert (rules.to_dict(), hash(rules)) == (same.to_dict(), hash(same))
    (tmp_path / "stock.csv").write_text("item_id\n007\n")
    assert Rules.load(tmp_path / "rules.toml").to_dict() != rules.to_dict()


@pytest.mark.parametrize(("text", "message"), [("min_new_items: 2", "not TOML.*line 1"), ("k = 3", "unknown key 'k'")])
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(InputError, match=f"rules.toml.*{message}"):
        Rules.load(tmp_path / "rules.toml")


def test_each_rule_can_be_left_out():
    rules = Rules(allow_items=["a1"], allow_categories=["TEA"], min_new_items=1, **exposure(name="tea and milk"))
    assert rules.names == ["allow_items and allow_categories", "min_new_items", "exposure (tea and milk)"]
    for rule in rules.active:
        assert rules.without(rule).names == [other for other in rules.names if other != rule.label]


@pytest.mark.parametrize(
    "text",
    [
        "007\nb2\n",
        "Stock on Monday\n\nSKU;Name;Qty\n007;Tea;1,200\n17;Tea;0\nb2;Milk;0\nb2;Milk;12\na1;Pipe;-1\n",
        "id,availability\n007,In stock\n17,out_of_stock\nb2,TRUE\n",
        "item_id,on_hand,sold_out\n007,3,no\n17,2,yes\na1,0,no\nb2,1,no\n",
        "item_id,name\n007,Tea\nb2,Milk\n",
        "item_id,colour\n007,none\nb2,red\n",
        "item_id,Bestand\n007,3 Stk.\n17,0\na1,-2\nb2,>10\n",
        "item_id,availability\n007,auf Lager\n17,ausverkauft\na1,discontinued\nb2,https://schema.org/InStock\n",
        "item_id,sold_out\n007,N\nb2,N\n",
        "item_id,sold_out\n007,no\n17,sold out\nb2,no\n",
    ],
)
def test_stock_files(tmp_path, text):
    (tmp_path / "stock.csv").write_text(text)
    assert eligible({"stock": tmp_path / "stock.csv"}) == ["007", "b2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_id,Lager\n007,3\n17,0\n", "'Lager' may mark items as sold out: row 3"),
        ("item_id,stock\n007,3\n17,\n", "'stock' has blanks: row 3"),
        ("item_id,stock\n007,3\n17,soon\n", "row 3 .'soon'"),
        ("item_id,stock\n007,0\n", "no item in stock"),
        ("thing,stock\n007,3\n", "no column that is known as the item"),
    ],
)
def test_a_doubtful_stock_file_is_refused(tmp_path, text, message):
    (tmp_path / "stock.csv").write_text(text)
    with pytest.raises(InputError, match=f"stock.csv.*{message}"):
        Rules(stock=tmp_path / "stock.csv")


def test_an_empty_file_is_reported(tmp_path):
    (tmp_path / "rules.toml").touch()
    with pytest.warns(UserWarning, match="rules.toml holds no rules"):
        assert Rules.load(tmp_path / "rules.toml") == Rules()
