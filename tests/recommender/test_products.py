"""A model learns and ranks products, and shows each user their own variant."""

import pickle
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import purerec
from purerec.cli.app import app
from purerec.data import Kind
from purerec.data.logs import user_digest
from purerec.recommender import Event, with_items, without_users
from tests.shop import KINDS, SIZES, START, make_clothes, product_of, size_of

USERS = [f"u{user:03}" for user in range(50)]
PRODUCT = pl.col("item_id").str.extract(r"^(\w+-\w+)")
SIZE = pl.col("item_id").str.extract(r"-([XSML]+)$")


def shown(model, user="new", k=30, **keywords):
    return model.recommend(user, k=k, seed=0, **keywords)["item_id"].to_list()


def products(model, *arguments, **keywords):
    return list(map(product_of, shown(model, *arguments, **keywords)))


@pytest.fixture(scope="module")
def bare():
    """The items table has no row for a product, and the log names some sizes in lower case."""
    events, items = make_clothes()
    return purerec.fit(events.with_columns(pl.col("sku").str.replace("-XL", "-xl")), items.drop("size"))


def test_five_sizes_teach_as_much_as_the_same_log_with_sizes_merged(bare):
    events, items = make_clothes()
    items = items.select(
        sku="parent_sku", name=pl.col("name").str.replace(" - .*", ""), category="category", price="price"
    )
    merged = purerec.fit(events.with_columns(pl.col("sku").str.replace(r"-\w+$", "")), items.unique("sku"))
    assert bare.placements == merged.placements
    for placement in bare.placements:
        query = {"placement": placement, "context": None if placement == "home" else ["elm-coat"], "k": 4, "seed": 1}
        ours, theirs = (model.recommend(USERS, **query).with_columns(PRODUCT) for model in (bare, merged))
        assert ours["item_id"].to_list() == theirs["item_id"].to_list()
        assert ours["response"].to_list() == pytest.approx(theirs["response"].to_list())


def test_each_user_is_shown_their_own_size_also_of_products_that_are_new_to_them(clothes_model, bare):
    for model in (clothes_model, bare):
        slates = model.recommend(USERS, seed=0)
        assert (
            np.mean([item_id.endswith(f"-{size_of(user)}") for user, item_id in slates["user_id", "item_id"].rows()])
            > 0.93
        )
        assert not slates.select(pl.struct("user_id", PRODUCT).is_duplicated().any()).item()


@pytest.mark.parametrize("objective", ["revenue", "margin"])
def test_value_is_that_of_the_variant_shown_where_prices_differ(clothes_model, objective):
    prices = dict(zip(SIZES, (5.0, 10.0, 50.0, 100.0, 900.0), strict=True))
    changes = {f"elm-coat-{size}": {"price": price, "cost": 4.0} for size, price in prices.items()}
    model = with_items(replace(clothes_model, objective=objective), changes)
    slates = model.recommend(USERS, items=["elm-coat"], seed=0).with_columns(size=SIZE)
    paid = slates["size"].replace_strict(prices) - 4 * (objective == "margin")
    assert slates["size"].n_unique() == 5
    assert slates["value"].to_list() == pytest.approx(paid.to_list())
    # Its dear sizes must not win it a slot where only a cheap one can be shown.
    others = [f"{design}-cap" for design in ("elm", "dune")]
    assert shown(model, k=1, items=[*others, "elm-coat-XL"], explore=0) == ["elm-coat-XL"]
    assert products(model, k=1, items=[*others, "elm-coat-XS"], explore=0) != ["elm-coat"]


def test_a_visitors_size_follows_their_cart_and_more_so_their_purchases(clothes_model):
    def sizes(**query):
        return {item_id.split("-")[2] for item_id in shown(clothes_model, k=5, placement="basket", **query)}

    assert sizes(context=["elm-coat-XS"]) == {"XS"}
    assert sizes(context=["elm-coat-XS", "elm-cap-XS"], history=["dune-cap-L"]) == {"L"}


def test_another_size_stands_in_for_one_that_has_sold_out_and_none_for_a_product_that_has(clothes_model):
    first = shown(clothes_model, "u010", k=1, explore=0)[0]
    product = product_of(first)
    (other,) = shown(with_items(clothes_model, {first: {"in_stock": False}}), "u010", k=1, explore=0)
    assert first == f"{product}-M" and other != first and product_of(other) == product
    for gone in ([product], [f"{product}-{size}" for size in SIZES]):
        model = with_items(clothes_model, {item_id: {"in_stock": False} for item_id in gone})
        for placement in model.placements:
            assert product not in products(model, placement=placement, context=["alder-cap"])


@pytest.mark.parametrize("named", ["elm-coat", "ELM-COAT", "elm-coat-S", "elm-coat-xl"])
def test_a_product_is_the_same_thing_under_any_of_its_ids(bare, named):
    assert "elm-coat" in products(bare)
    assert "elm-coat" not in products(bare, exclude=[named])
    assert "elm-coat" not in products(bare, history=[Event(named, Kind.RETURN)])
    assert "elm-coat" not in products(bare, history=[named], rules={"not_bought_within_days": 9})
    log = pl.DataFrame({"user_id": ["new"], "item_id": [named]})
    assert "elm-coat" not in products(bare, log=log, rules={"max_shows": {"times": 1, "days": 7}})
    alike = products(bare, k=4, placement="similar", context=[named])
    assert sorted(alike) == [f"{line}-coat" for line in ("alder", "birch", "cedar", "dune")]


def test_nobody_is_shown_another_size_of_what_they_have_bought(clothes_model):
    bought = make_clothes(parents=True)[0].select("user_id", item_id="sku").with_columns(PRODUCT)
    slates = clothes_model.recommend(USERS, k=30, seed=0).with_columns(PRODUCT)
    assert len(slates) > 500 and slates.join(bought, on=["user_id", "item_id"]).is_empty()


def test_rules_and_filters_hold_for_the_very_variant_that_is_shown(clothes_model):
    rules = {"exclude_items": ["elm-coat-M", "elm-cap"], "pin": {"item": "dune-belt-XL", "slot": 1}}
    slate = shown(clothes_model, history=["alder-cap-S"], rules=rules, where={"size": ["M", "XL"]})
    assert slate[0] == "dune-belt-XL" and "elm-coat-XL" in slate and len(slate) == 28
    assert all(item_id.endswith(("-M", "-XL")) for item_id in slate)
    assert "elm-coat" not in products(clothes_model, rules=rules, where={"size": "M"})
    stock = ["elm-coat", "elm-cap", "elm-cap-XS"]
    assert sorted(shown(clothes_model, history=["alder-cap-S"], rules={"stock": stock})) == ["elm-cap-XS", "elm-coat-S"]
    with pytest.raises(purerec.InputError, match="are one product"):
        clothes_model.plan(rules={"pin": [{"item": "elm-cap-S", "slot": 1}, {"item": "elm-cap-M", "slot": 2}]})


def test_caps_boosts_and_exposure_on_a_variants_column_hold_for_what_is_shown(clothes_model):
    def slates(**rules):
        return clothes_model.recommend(USERS, k=4, seed=0, rules=rules).with_columns(size=SIZE)

    assert slates(max_per={"size": 1}).select(pl.struct("user_id", "size").is_unique().all()).item()
    assert set(slates(boost={"where": {"size": "XL"}, "factor": 2})["size"]) == {"XL"}
    assert "XL" not in slates(boost={"where": {"size": "XL"}, "factor": 0.5})["size"]
    assert (slates(exposure={"where": {"size": "XS"}, "min_share": 0.5})["size"] == "XS").mean() >= 0.5


def test_a_callers_candidates_come_back_under_the_ids_that_they_gave(clothes_model):
    items = ["elm-coat-S", "elm-coat-XL", "elm-cap", "dune-cap-XS", "dune-cap-L"]
    query = {"history": ["alder-cap-L"], "k": 5, "seed": 0}
    slate = clothes_model.rerank(
        "new", items, [0.1, 0.3, 0.2, 0.5, 0.1], **query, rules={"exclude_items": ["dune-cap-XS"]}
    )
    assert dict(slate["item_id", "response"].rows()) == {"elm-coat-XL": 0.3, "elm-cap-L": 0.2, "dune-cap-L": 0.1}
    slate = clothes_model.recommend("new", where={"item_id": items[1:]}, **query)
    assert sorted(slate["item_id"]) == ["dune-cap-L", "elm-cap-L", "elm-coat-XL"]
    slate = clothes_model.recommend("new", items=items, where={"item_id": ["elm-coat-S", "elm-cap-M"]}, **query)
    assert sorted(slate["item_id"]) == ["elm-cap-M", "elm-coat-S"]


def test_a_shop_whose_orders_name_products_is_answered_with_products():
    events, items = make_clothes(users=30, orders=90, lines=["elm"], parents=True)
    items = items.with_columns(in_stock=pl.col("parent_sku").ne_missing("elm-cap"))
    model = purerec.fit(events.with_columns(pl.col("sku").str.replace(r"-\w+$", "")), items)
    assert sorted(shown(model)) == sorted(f"elm-{kind}" for kind in KINDS if kind != "cap")


def test_a_new_size_has_all_that_its_product_has_learnt(clothes_model):
    model = with_items(clothes_model, {"elm-coat-XXL": {"parent_sku": "elm-coat", "size": "XXL"}})
    assert (
        model.predict(["u001"], ["elm-coat-XXL"])["response"][0]
        == clothes_model.predict(["u001"], ["elm-coat"])["response"][0]
    )
    assert shown(model, where={"size": "XXL"}) == ["elm-coat-XXL"]
    assert shown(model, "u010", k=5) == shown(clothes_model, "u010", k=5)


def test_sizes_survive_saving_pickling_and_an_erasure(clothes_model, tmp_path):
    def slates(model):
        return model.recommend(USERS[1:], explore=0, seed=0)["item_id"].to_list()

    clothes_model.save(tmp_path / "model")
    erased = without_users(purerec.load(tmp_path / "model"), [user_digest(USERS[0])])
    assert slates(erased) == slates(clothes_model)
    job = pickle.loads(pickle.dumps(clothes_model.plan(explore=0))).recommend(USERS[1:], seed=0)
    assert job["item_id"].to_list() == slates(clothes_model)
    command = [
        "recommend",
        str(tmp_path / "model"),
        "--user",
        "u010",
        "--with",
        "size",
        "--out",
        str(tmp_path / "s.csv"),
    ]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert set(pl.read_csv(tmp_path / "s.csv")["size"]) == {"M"}


def test_an_explanation_names_the_variant_that_stands_for_its_product(clothes_model):
    first = shown(clothes_model, "u010", k=1, explore=0)[0]
    explanation = clothes_model.explain("u010", [product_of(first), product_of(first) + "-XS"])
    assert first in explanation.items["item_id"]
    assert explanation.absent["item_id", "reason"].rows() == [
        (product_of(first) + "-XS", f"{first} stands for its family of sizes or colours")
    ]


def test_buying_another_size_than_was_shown_counts_for_the_slate(clothes_model):
    log = purerec.Experiment(clothes_model, k=3).recommend(USERS, seed=0, time=START)
    bought = log.filter(slot=1).select("user_id", "item_id", timestamp=pl.col("time") + pl.duration(hours=1))
    other = bought.with_columns(item_id=PRODUCT + pl.when(SIZE == "S").then(pl.lit("-M")).otherwise(pl.lit("-S")))
    for target, items in (
        (clothes_model, None),
        (log.select("user_id", "item_id", probability=1.0), make_clothes()[1]),
    ):
        assert purerec.estimate(log, target, outcomes=other, items=items).logged.value == pytest.approx(1 / 3)


def test_a_replay_counts_a_product_in_any_size_as_a_hit():
    events, items = make_clothes(users=60, orders=400, lines=["elm", "dune"])
    merged = events.with_columns(pl.col("sku").str.replace(r"-\w+$", ""))
    products = items.select(sku="parent_sku", category="category", price="price").unique("sku")
    ours, theirs = (
        purerec.evaluate(*data, k=3, placement=["home", "basket"]).to_dict()
        for data in ((events, items.drop("name", "size", "in_stock")), (merged, products))
    )
    assert ours == theirs


def test_lift_counts_a_purchase_of_another_size_than_was_shown(clothes_model):
    events, items = make_clothes(parents=True)
    shown_at = clothes_model.end + timedelta(hours=1)
    log = purerec.Experiment(clothes_model, k=4, explore=0.3).recommend(seed=0, time=shown_at)
    other_size = PRODUCT + pl.when(SIZE == "S").then(pl.lit("-M")).otherwise(pl.lit("-S"))
    bought = log.sample(fraction=0.5, seed=0).select("user_id", sku=other_size)
    bought = bought.with_columns(timestamp=shown_at + pl.duration(hours=1 + pl.int_range(pl.len()) * 2))
    model = purerec.fit(pl.concat([events, bought], how="diagonal"), items, log=log, repeats="exclude")
    assert model.lift["home"].mean(new=True, net=False).low > 0.3


def test_a_product_takes_the_mean_of_its_variants_own_embeddings():
    events, items = make_clothes(users=20, orders=60, lines=["elm"])
    rng = np.random.default_rng(0)
    users, vectors = events["user_id"].unique().sort(), rng.normal(size=(len(items), 4))
    own = {"user_embeddings": ([*users, "other"], rng.normal(size=(21, 4))), "item_embeddings": (items["sku"], vectors)}
    model = purerec.fit(events, items, **own)
    (row,) = model.catalogue.item_rows([items["sku"][0]])
    assert model.snapshot.embeddings.items[row] == pytest.approx(vectors[: len(SIZES)].mean(axis=0), abs=1e-6)
    assert shown(model, "u010", k=1)[0].endswith("-M")
