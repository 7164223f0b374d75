"""The exports in tests/cases/exports give the results in their expect.json."""

import json
import shlex
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import purerec
from purerec.cli.app import app
from purerec.data import Kind, item_values, net_events, read_dataset
from purerec.runtime.errors import InputError

CASES = Path(__file__).parents[1] / "cases" / "exports"
ABOUT = {folder.name: json.loads((folder / "expect.json").read_text("utf-8")) for folder in sorted(CASES.iterdir())}
INSPECTED = [name for name, about in ABOUT.items() if "inspect" in about["command"] and not about["expected"]["exit"]]
ENCODINGS = {"gbk-header": "gbk", "shift-jis-header": "shift_jis"}
# These describe the file, or a reading that leaves out the visitors who did not sign in.
NOT_RESULTS = {
    "exit",
    "or_else",
    "margins",
    "never_returned",
    "order_lines",
    "of_which_marked",
    "revenue_of_all_lines",
    "kinds_for_signed_in_users",
}


def read(name, with_columns=True):
    """The dataset that the case's first command reads."""
    _, _, events, *rest = shlex.split(ABOUT[name]["command"].partition("&&")[0])
    options = list(zip(rest[::2], rest[1::2], strict=False))
    items = next((CASES / name / value for option, value in options if option == "--items"), None)
    columns = dict(value.split("=") for option, value in options if option == "--column" and with_columns)
    return read_dataset(CASES / name / events, items, columns=columns, encoding=ENCODINGS.get(name))


def part(found, expected):
    """Only what `expected` lists."""
    return {key: part(found[key], expected[key]) for key in expected} if isinstance(expected, dict) else found


def facts(dataset):
    account = dataset.account
    log, table = account.tables["events"], account.tables.get("items")
    roles = log.roles | ({"name": table.roles.get("name")} if table else {})
    sold = net_events(dataset.events).filter(pl.col("kind") == Kind.PURCHASE)
    revenue = sold["revenue"].sum() if "revenue" in sold.columns else None
    cancelled, refunded = log.skipped.get("a cancelled or failed order", 0), account.kinds.get("return", 0)
    return account.to_dict() | {
        **{f"{role}_column": roles.get(role) for role in ("user", "item", "name", "quantity", "price", "cost")},
        **dict.fromkeys(("purchases_standing", "purchases_standing_without_guests"), len(sold)),
        **dict.fromkeys(("revenue", "revenue_standing_without_guests"), revenue),
        "cancelled_lines": cancelled,
        "refunded_lines": refunded,
        "undone_lines": cancelled + refunded,
        "child_rows": log.skipped.get("a part of a bundle, whose own line counts"),
        "kinds_for_all_visitors": account.kinds,
        "matched": account.matches["items"].matched if table else None,
        "category_names": dataset.items["category"].drop_nulls().unique().sort().to_list(),
        "name_of_A5": dict(dataset.items.select("item_id", "name").rows()).get("A5"),
    }


@pytest.mark.parametrize("name", INSPECTED)
def test_an_export_is_read_rightly(name):
    dataset = read(name)
    expected = {key: value for key, value in ABOUT[name]["expected"].items() if key not in NOT_RESULTS}
    assert not {*expected.pop("must_not_contain_ids", ())} & {*dataset.items["item_id"]}
    expected.pop("warnings_must_not_offer", None)
    assert dataset.account.warnings == []
    found = facts(dataset)
    found |= {key: part(found[key], expected[key]) for key in ("tables", "matches") if key in expected}
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize(
    "name",
    ["odoo-can-be-sold", "odoo-order-lines", "polish-gross-price", "rakuten-status-codes"],
)
def test_an_export_needs_no_option(name):
    assert read(name, with_columns=False).account == read(name).account


@pytest.mark.parametrize("name", ENCODINGS)
def test_an_unnamed_encoding_is_asked_for(name):
    with pytest.raises(InputError, match=r"UTF-8.*--encoding"):
        read_dataset(CASES / name / "orders.csv")


def test_tax_is_no_margin_and_a_cost_of_zero_is_unknown():
    assert item_values(read("prestashop-zero-cost"), "margin").tolist() == pytest.approx([10, 5, 0])


def test_a_refund_with_tax_or_shipping_returns_no_whole_order():
    events = read("shopify-partial-refund").events
    assert (events["kind"] == Kind.PURCHASE).all()
    assert events["revenue"].sum() == pytest.approx(100 * (1 - 101.2 / 118) + 5 * (1 - 7 / 12))


def test_odoos_products_go_by_their_codes():
    assert read("odoo-order-lines").items.select("item_id", "name").row(0) == ("HW-101", "Linen apron")


def test_a_row_for_each_property_is_refused():
    with pytest.raises(InputError, match="3000"):
        read("items-one-row-per-property")


def test_inspect_lists_what_is_hidden():
    arguments = ["inspect", str(CASES / "postage-recommended" / "events.csv")]
    assert "1 not a product: POST (POSTAGE)" in CliRunner().invoke(app, arguments).stdout
    printed = CliRunner().invoke(app, [*arguments, "--json"]).stdout
    assert json.loads(printed)["hidden"] == {"not a product": {"POST": "POSTAGE"}}


def slates(name, **settings):
    return purerec.fit(read(name)).recommend(seed=1, **settings)


@pytest.mark.parametrize(("name", "item"), [("postage-recommended", "POST"), ("archived-item-shown", "gone")])
def test_an_item_is_in_no_slate(name, item):
    shown = slates(name)
    assert item in read(name).items["item_id"]
    assert shown["user_id"].n_unique() == 120
    assert item not in shown["item_id"]


def test_a_film_that_everyone_disliked_leads_no_slate():
    shown = slates("low-ratings-as-likes").filter(pl.col("item_id") == "flop")
    raters = pl.read_csv(CASES / "low-ratings-as-likes" / "events.csv").filter(pl.col("movieId") == "flop")["userId"]
    assert 1 not in shown["slot"]
    assert len(shown) < 10  # Slates try out a few items that nobody has chosen.
    assert not {*shown["user_id"]} & {*raters}


def test_variants_are_excluded_with_their_product():
    name = "shopify-products-variant-rows"
    assert read(name).items["category"].count() == ABOUT[name]["expected"]["items_with_category"]
    shown = slates(name, k=5, rules=CASES / name / "rules.toml")
    assert len(shown)
    assert {*shown["item_id"]} <= {f"SK-0{number}" for number in range(6)}  # The others are alcohol or archived.


@pytest.mark.parametrize("name", ["woocommerce-escaped-ampersand", "woocommerce-ids-parent-category"])
def test_variations_are_excluded_with_their_parents_category(name):
    shown = slates(name, k=5, rules=CASES / name / "rules.toml")
    assert len(shown)
    assert not {*shown["item_id"]} & {*ABOUT[name]["expected"]["never_shown"]}


def test_a_pasted_space_in_the_rules_is_a_space():
    name = "rules-no-break-space"
    shown = slates(name, k=5, rules=CASES / name / "rules.toml").select("user_id", "item_id")
    assert shown.join(read(name).items, on="item_id").group_by("user_id", "category").len()["len"].max() == 2


def test_sizes_take_one_slot():
    shown = slates("variants-fill-slate").select("user_id", product=pl.col("item_id").str.replace("-.*", ""))
    assert len(shown) == 10 * shown["user_id"].n_unique()
    assert not shown.is_duplicated().any()


def test_a_returned_item_is_not_offered_back():
    name = "returned-item-shown-again"
    returned = pl.read_csv(CASES / name / "events.csv").filter(pl.col("quantity") < 0)
    assert len(returned) == ABOUT[name]["expected"]["returners"]
    assert slates(name).join(returned, on=["user_id", "item_id"]).is_empty()
