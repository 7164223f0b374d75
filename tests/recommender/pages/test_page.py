"""Blocks and pages: no product twice, each block's own rules, and propensities that are exact given earlier blocks."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import purerec
from purerec import Arm, Arms, InputError, Page, Rules
from purerec.data import Kind
from purerec.recommender import Event, blocks_of, with_items, with_trends
from purerec.recommender.experiments.arms import ONE_ARM
from tests.shop import START, make_shop
from tests.stored.results import STORED

NINE = [
    "for-you",
    "buy-again",
    "best-sellers",
    "trending",
    "new-in",
    "recently-viewed",
    "similar",
    "bought-together",
    "next",
]


def items_by_block(slates):
    return dict(slates.group_by("block", maintain_order=True).agg("item_id").rows())


def test_the_nine_blocks_exist_with_no_file_and_share_no_product(visits):
    assert list(blocks_of(Rules())) == NINE
    views = [Event(item, Kind.CLICK) for item in ("p050", "p062")]
    slates = visits.page(["v1", "v2", "new"], NINE, context=["p010"], history=views, k=3, seed=0)
    assert slates["user_id"].unique(maintain_order=True).to_list() == ["v1", "v2", "new"]
    assert slates["user_id"].rle_id().max() == 2
    products = slates.with_columns(product=visits.catalogue.product_ids(slates["item_id"]))
    assert not products.select("user_id", "product").is_duplicated().any()
    assert not {"p010", "p011"} & set(slates["item_id"])
    assert {"for-you", "best-sellers", "recently-viewed", "similar", "next"} <= set(slates["block"])


@pytest.mark.parametrize("seed", range(3))
def test_draws_follow_each_blocks_propensities_given_the_blocks_before_it(model, seed):
    rng = np.random.default_rng(seed)
    own = {"max_per_category": int(rng.integers(1, 3)), "exclude_categories": [f"c{rng.integers(8)}"], "k": 3}
    rules = {"block": {"first": {"k": 2}, "second": own, "third": {"placement": "best-sellers", "k": 2}}}
    page, users = Page(model, ["first", "second", "third"], rules=rules, explore=0.06), 6000
    slates = page.recommend([f"s{user}" for user in range(users)], seed).join(model.items, on="item_id")
    second = slates.filter(block="second")
    assert len(second) == 3 * users and own["exclude_categories"][0] not in second["category"]
    assert second.group_by("user_id", "category").len()["len"].max() <= own["max_per_category"]
    before, tested = [], 0
    for block in page.experiments:
        earlier = slates.filter(pl.col("block").is_in(before)).group_by("user_id").agg(given=pl.col("item_id").sort())
        rows = slates.filter(block=block).join(earlier, on="user_id", how="left")
        rows = rows.with_columns(pl.col("given").list.join(" ").fill_null(""))
        rows = rows.with_columns(users=pl.col("user_id").n_unique().over("given")).filter(pl.col("users") >= 100)
        for keys, column in ((["item_id"], "propensity"), (["item_id", "slot"], "slot_propensity")):
            cells = rows.group_by("given", *keys).agg(
                pl.col(column, "users").first(), kinds=pl.col(column).n_unique(), shown=pl.len()
            )
            chance, count = cells[column].to_numpy(), cells["users"].to_numpy()
            assert (cells["kinds"] == 1).all()
            assert (np.abs(cells["shown"] - chance * count) <= 4.5 * np.sqrt(count * chance * (1 - chance)) + 1).all()
            tested += bool(before) * np.count_nonzero((chance > 0.1) & (chance < 0.9))
        before.append(block)
    assert tested > 20


def test_a_later_blocks_logged_chances_are_those_of_the_users_own_arm(model):
    arms = Arms("x", (Arm("a", 0.4), Arm("b", 0.3, settings={"explore": 0.3}), Arm("none", 0.3, holdout=True)))
    log = model.page(model.users["user_id"].head(60), ["buy-again", "for-you"], k=3, seed=0, arms=arms)
    assert log.select("block", "page_position").unique().sort("page_position").rows() == [
        ("buy-again", 1),
        ("for-you", 2),
    ]
    assert log["page_id"].n_unique() == 60 and log.filter("holdout")["item_id"].is_null().all()
    differ = (
        log.drop_nulls("item_id")
        .group_by("block")
        .agg((pl.col("pooled_propensity") - pl.col("propensity")).abs().max())
    )
    assert dict(differ.rows())["for-you"] < 1e-9 < 0.1 < dict(differ.rows())["buy-again"]


@pytest.mark.parametrize("blocks", [["similar", "recently-viewed", "for-you"], ["bought-together"]])
def test_a_pages_slates_are_the_shown_rows_of_its_log(visits, blocks):
    asked = {"k": 3, "seed": 1, "context": {"u001": ["p003"]} if len(blocks) > 1 else None}
    users = ["u002", "stranger", "u001"]
    slates, log = visits.page(users, blocks, **asked), visits.page(users, blocks, arms=ONE_ARM, **asked)
    assert_frame_equal(slates, log.drop_nulls("item_id").select(slates.columns), check_exact=True)
    assert slates.is_empty() == (len(blocks) == 1)


def test_nothing_is_bought_together_with_an_unknown_product_or_an_empty_cart(visits):
    with pytest.warns(UserWarning, match="context: skipped"):
        slates = visits.page(["a", "b", "c"], "bought-together", context={"a": ["absent"], "b": ["p013"]})
    assert set(slates["user_id"]) == {"b"}


def test_a_block_is_continued_by_excluding_its_slates(model):
    first = model.page(["u001", "u002"], ["for-you"], seed=0)
    more = model.page(["u001", "u002"], ["for-you"], seed=0, exclude=first)
    assert len(more) == 20 and more.join(first, on=["user_id", "item_id"]).is_empty()


def test_for_you_is_new_to_the_user_and_buy_again_is_not(model, shop):
    own = set(shop.events.filter(user_id="u001")["item_id"])
    blocks = items_by_block(model.page("u001", ["for-you", "buy-again"], k=5))
    assert len(blocks["for-you"]) == len(blocks["buy-again"]) == 5
    assert not own & set(blocks["for-you"]) and own >= set(blocks["buy-again"])


def test_recently_viewed_is_the_latest_first_and_takes_no_shop_wide_pin(model):
    viewed = ["p005", "p100", "p007", "p005", "p033"]
    history = [Event(item, Kind.CLICK, model.end + timedelta(minutes=at + 1)) for at, item in enumerate(viewed)]
    rules = {"pin": {"item": "p200", "slot": 1}, "min_new_items": 3, "exclude_items": ["p007"]}
    slate = model.page("visitor", "recently-viewed", history=history, context=["p033"], rules=rules)
    assert slate.select("item_id", "propensity").rows() == [("p005", 1), ("p100", 1)]


@pytest.fixture(scope="module")
def season():
    """In the last days, 30 users take up p200, a new product comes out, and five bots buy p201 over and over."""
    events, items, _ = make_shop()
    day = START + timedelta(days=198)
    added = [(f"u{user:03}", item, day) for item, users in (("p200", 30), ("launched", 6)) for user in range(users)]
    added += [(f"bot{bot}", "p201", day + timedelta(minutes=at)) for bot in range(5) for at in range(90)]
    events = pl.concat([events, pl.DataFrame(added, events.schema, orient="row")])
    return events, purerec.fit(events, pl.concat([items, items.head(1).with_columns(item_id=pl.lit("launched"))]))


def test_trending_is_what_rises_beyond_chance_and_bots_do_not(season, model):
    assert season[1].page("new", "trending")["item_id"].to_list() == ["p200"]
    assert model.page("new", "trending").is_empty()
    live = pl.DataFrame({"item_id": ["p100"] * 30 + ["p101"] * 30, "is_first": [True] * 34 + [False] * 26})
    live = live.with_columns(
        kind=pl.lit(Kind.PURCHASE.value), time=pl.lit(model.end + timedelta(hours=1)).dt.epoch("us")
    )
    assert with_trends(model, live).page("new", "trending")["item_id"].to_list() == ["p100"]


def test_best_sellers_go_by_recent_buyers_whatever_their_price(season):
    events, model = season
    weight = 0.5 ** ((pl.lit(model.end) - pl.col("timestamp").max()) / (model.horizon / 2))
    buyers = events.group_by("user_id", "item_id").agg(weight=weight).group_by("item_id").agg(pl.col("weight").sum())
    buyers = buyers.join(model.items, on="item_id").sort("weight", descending=True)
    for user, where, expected in (("new", None, buyers), ("u003", {"category": "c3"}, buyers.filter(category="c3"))):
        slate = model.page(user, "best-sellers", k=5, explore=0, where=where)
        assert slate["item_id"].to_list() == expected["item_id"].head(5).to_list()


def test_new_in_goes_by_launch_or_by_the_tables_own_dates(season):
    model = with_items(season[1], {"added": {"price": 3.0}})
    assert model.page("new", "new-in", explore=0)["item_id"].to_list() == ["added", "launched"]
    dates = {"p001": "2024-07-01", "p002": "2024-07-10", "launched": "2020-01-01"}
    dated = with_items(season[1], {item: {"Created At": date} for item, date in dates.items()})
    assert dated.page("new", "new-in", explore=0)["item_id"].to_list() == ["p002", "p001"]


def test_a_rules_file_adds_blocks_and_changes_built_in_ones(model, shop, tmp_path):
    (tmp_path / "rules.toml").write_text(
        'exclude_items = ["p002"]\n[block.for-you]\ntitle = "Just for you"\nk = 3\n'
        '[block.own-brand]\nk = 4\nallow_categories = ["c2"]\n[[block.own-brand.pin]]\nitem = "p010"\nslot = 4\n'
    )
    rules = Rules.load(tmp_path / "rules.toml")
    assert Rules.load(rules.to_dict()) == rules
    assert [blocks_of(rules)[name].title for name in ("for-you", "own-brand")] == ["Just for you", "Own brand"]
    blocks = items_by_block(model.page("u002", ["own-brand", "for-you"], rules=rules))
    assert [int(item[1:]) % 8 for item in blocks["own-brand"]] == [2] * 4 and blocks["own-brand"][3] == "p010"
    assert "p002" not in blocks["own-brand"]
    assert len(set(blocks["for-you"]) - set(shop.events.filter(user_id="u002")["item_id"])) == 3
    assert len(model.page("u002", "own-brand", k=2, rules=rules)) == 2


@pytest.mark.parametrize(
    ("blocks", "rules", "message"),
    [
        (["best-seller"], None, "no block 'best-seller'. Did you mean 'best-sellers'"),
        ([], None, "from 1 to 12 blocks, not 0"),
        (["similar", "similar"], None, "listed twice"),
        (["next"], None, "'next' cannot be filled, as"),
        (["a"], {"block": {"a": {"placement": "cart"}}}, "placement is 'cart'"),
        (["a"], {"block": {"a": {"max_per_categroy": 1}}}, "Did you mean 'max_per_category'"),
        (["a"], {"block": {"a": {"stock": ["p001"]}}}, "a block cannot hold stock"),
        (["a b"], {"block": {"a b": {}}}, "cannot be called 'a b'"),
    ],
)
def test_a_bad_page_is_refused(model, blocks, rules, message):
    with pytest.raises(InputError, match=message):
        model.page("u001", blocks, rules=rules)


def test_a_released_model_fills_the_blocks_that_it_can_with_no_product_twice():
    model = purerec.load(STORED / "v2" / "products")
    with pytest.warns(UserWarning, match="'trending' cannot be filled, as the model is older"):
        slates = model.page(
            model.users["user_id"].head(40), ["for-you", "trending", "similar", "buy-again"], context=["p012"]
        )
    products = slates.join(model.items, on="item_id").select("user_id", pl.coalesce("family", "item_id"))
    assert model.catalogue.item_family is not None and not products.is_duplicated().any()


PAIRINGS = [
    {"item": "p100", "beside": "p013"},
    {"item": "p070", "beside": "p013"},
    {"item": "p055", "beside": "p024", "slot": 1},
]


@pytest.mark.parametrize(
    ("context", "pinned"),
    [
        (["p013"], {"p100": 2, "p070": 3, "p090": 1}),
        (["p024"], {"p055": 1, "p090": 2}),
        (["p013", "p024"], {"p055": 1, "p100": 2, "p070": 3, "p090": 4}),
        (["p013", "p100"], {"p070": 2, "p090": 1}),
        (["p033"], {"p090": 1}),
    ],
)
def test_a_pairing_holds_only_beside_its_item(visits, context, pinned):
    rules = {"pin": [*PAIRINGS, {"item": "p090", "slot": 1}], "max_per_category": 2}
    slate = visits.page("a", "next", 5, context=context, rules=rules, explore=0.2, seed=0)
    held = slate.filter(pl.col("item_id").is_in(["p100", "p070", "p055", "p090"]))
    assert dict(held["item_id", "slot"].rows()) == pinned and (held["slot_propensity"] == 1).all()
    assert len(slate) == 5


def test_pairings_keep_to_the_caps_and_name_an_unknown_item(visits):
    pins = [{"item": item, "beside": "p013"} for item in ("p102", "p104", "absent")]
    with pytest.warns(UserWarning, match=r"pin \(absent beside p013\) does nothing"):
        slate = visits.page("a", "similar", k=3, context=["p013"], rules={"pin": pins, "max_per_category": 1})
    assert slate["item_id"][0] == "p102" and "p104" not in slate["item_id"]


@pytest.mark.filterwarnings("ignore:.*(cannot be filled|does nothing|leaves room)")
@pytest.mark.parametrize("seed", range(16))
def test_every_block_keeps_the_shops_rules_and_its_own(season, seed):
    rng, model = np.random.default_rng(seed), season[1]
    items = model.items["item_id"].to_numpy()

    def some_rules():
        options = {
            "exclude_items": rng.choice(items, 30).tolist(),
            "exclude_categories": [f"c{rng.integers(8)}"],
            "max_per_category": int(rng.integers(1, 4)),
            "max_per": {"brand": int(rng.integers(2, 5))},
            "min_new_items": int(rng.integers(1, 8)),
            "relevance_floor": 0.8,
            "boost": {"where": {"brand": "Private"}, "factor": 2.0, "name": f"b{rng.integers(1e9)}"},
            "pin": [{"item": item, "beside": "p003"} for item in rng.choice(items[10:], 2, replace=False)],
        }
        return {key: value for key, value in options.items() if rng.random() < 0.4}

    names, k = rng.permutation(NINE)[:5].tolist(), int(rng.integers(2, 7))
    shared, own = some_rules(), {name: some_rules() for name in names}
    for rules in own.values():
        rules.pop("max_per" if "max_per" in shared else "", None)
    views = [Event(item, Kind.CLICK) for item in rng.choice(items, 12)]
    asked = {"context": ["p003", "p011"], "history": views, "explore": 0.1, "seed": seed}
    slates = model.page(["u000", "u001", "u002", "new"], names, k, rules=shared | {"block": own}, **asked)
    slates = slates.join(model.items, on="item_id")
    assert len(slates) and not slates.select("user_id", "item_id").is_duplicated().any()
    for (name, _), slate in slates.group_by("block", "user_id"):
        assert sorted(slate["slot"]) == list(range(1, len(slate) + 1)) and len(slate) <= k
        for rules in (shared, own[name]):
            assert not set(slate["item_id"]) & {"p003", "p011", *rules.get("exclude_items", ())}
            assert not set(slate["category"]) & set(rules.get("exclude_categories", ()))
            assert slate["category"].value_counts()["count"].max() <= rules.get("max_per_category", k)
            assert slate["brand"].value_counts()["count"].max() <= rules.get("max_per", {}).get("brand", k)
