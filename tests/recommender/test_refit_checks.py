"""A bad export never replaces a model, and a shop's ordinary changes always do."""

import polars as pl
import pytest

import purerec
from purerec.cli.commands.fit import fit
from purerec.recommender.fitting.checks import catalogue_problems, check_refit
from tests.cli.test_commands import run
from tests.shop import START, make_shop
from tests.stored.record import fit_products
from tests.stored.results import STORED

pytestmark = pytest.mark.filterwarnings("ignore")

EVENTS, ITEMS, _ = make_shop(users=60, items=80, events_per_user=40, days=230)
DAY, NUMBER = (pl.col("timestamp") - START).dt.total_days(), pl.col("item_id").str.slice(1).cast(int)
ITEMS = ITEMS.with_columns(name=pl.format("Thing {}", "item_id"), in_stock=NUMBER < 60)
ORDINARY = "p043"  # It sells about as well as most, and is in few slates.
OLD, TODAY = EVENTS.filter(DAY < 200), EVENTS.filter(DAY < 201)
ALL = pl.lit(True)


def priced(rows, factor, column="price"):
    return ITEMS.with_columns(pl.when(rows).then(pl.col(column) * factor).otherwise(column).alias(column))


def paid(events, factor=1):
    return events.join(ITEMS.select("item_id", pl.col("price") * factor), on="item_id")


@pytest.fixture(scope="module")
def old():
    return purerec.fit(OLD, ITEMS)


BAD_LOGS = {
    "ends early: it lacks the purchases from 2024-07-14": OLD.filter(DAY < 196),
    "hole: it lacks the purchases from 2024-04-09 to 2024-04-22": TODAY.filter(~DAY.is_between(100, 112)),
    "start about 2024-04-1": TODAY.filter(DAY >= 100),
    "purchases for the days that both cover": TODAY.head(len(TODAY) // 4),
    "no usable times": TODAY.drop("timestamp"),
    "only 0 of the old one's 60 users": TODAY.with_columns(pl.col("user_id") + "-eu"),
    "has no purchases": TODAY.with_columns(event=pl.lit("view")),
}


@pytest.mark.parametrize("cause", BAD_LOGS)
def test_a_log_that_lost_part_of_the_old_one_is_refused(old, cause):
    with pytest.raises(purerec.InputError, match=cause):
        purerec.fit(BAD_LOGS[cause], ITEMS, previous=old)


def test_a_window_that_rolls_on_through_a_quiet_week_and_a_sale_passes(old):
    events = EVENTS.filter(DAY >= 30, ~DAY.is_between(210, 217), pl.col("user_id") != "u007")
    assert purerec.fit(events, priced(ALL, 0.25), previous=old).end > old.end


def test_a_new_season_passes(old):
    """The whole range goes, and items that have hardly sold yet take its place."""
    renamed = pl.col("item_id").str.replace("p", "q")
    items = ITEMS.with_columns(renamed)
    new = purerec.fit(pl.concat([OLD, EVENTS.filter(DAY == 200).with_columns(renamed)]), items, previous=old)
    assert new.recommend(seed=0)["item_id"].str.starts_with("q").all()


def test_prices_in_the_log_are_compared_too():
    old = purerec.fit(paid(OLD))
    with pytest.raises(purerec.InputError, match="prices are about 100 times higher"):
        purerec.fit(paid(TODAY, 100), previous=old)
    with pytest.raises(purerec.InputError, match="There are no prices"):
        purerec.fit(TODAY, previous=old)
    assert purerec.fit(TODAY, objective="engagement", previous=old).objective == "engagement"


def test_one_item_in_pence_is_refused_if_it_takes_over_the_slates(old):
    with pytest.raises(purerec.InputError, match=f"Item {ORDINARY} .* would fill .* and is worth"):
        purerec.fit(TODAY, priced(pl.col("item_id") == ORDINARY, 100), previous=old)


def test_so_is_a_new_item_in_pence(old):
    items = pl.concat([ITEMS, ITEMS.head(1).with_columns(pl.col("price") * 100, item_id=pl.lit("new"))])
    events = pl.concat([TODAY, EVENTS.filter(DAY == 200).with_columns(item_id=pl.lit("new"))])
    with pytest.raises(purerec.InputError, match=r"Item new .* where the usual item is worth"):
        purerec.fit(events, items, previous=old)


def test_a_fee_that_the_export_now_lists_on_every_order_is_refused(old):
    events = pl.concat([TODAY, TODAY.with_columns(item_id=pl.lit(ORDINARY))])
    with pytest.raises(purerec.InputError, match=f"Item {ORDINARY} .* would fill .* events in the days"):
        purerec.fit(events, ITEMS, previous=old)


def test_slates_may_fill_up_with_items_on_offer_but_not_with_dearer_ones_that_sell_no_more(monkeypatch):
    events, items, _ = make_shop(users=60, items=400, events_per_user=30, repeats=False)
    events = events.join(items.select("item_id", "price"), on="item_id")
    old = purerec.fit(events, items)
    some = ~pl.col("item_id").is_in(old.plan().most_shown(40)["item_id"].implode()) & (NUMBER % 5 < 2)

    def refit(factor, elasticity):
        monkeypatch.setattr("purerec.response.prices._PRIOR_ELASTICITY", elasticity)
        changed = items.with_columns(pl.when(some).then(pl.col("price") * factor).otherwise("price").alias("price"))
        return purerec.fit(events, changed, previous=old)

    assert refit(0.25, elasticity=3.0).recommend(seed=0).select(some.mean()).item() > 0.8
    with pytest.raises(purerec.InputError, match="hardly shown and sell no more"):
        refit(20, elasticity=0.0)  # This rise is less than would suggest another unit.


def table_problems(old, items):
    return " ".join(catalogue_problems(old.catalogue.table, purerec.read_dataset(TODAY, items).item_table))


BAD_TABLES = {
    "Items' prices are about 100 times higher": priced(ALL, 100),
    "Items' prices are about 11 times lower": priced(ALL, 1 / 11),
    "In category 'c1', prices are about 100 times higher": priced(pl.col("category") == "c1", 100),
    "In category 'c1' and 1 more, prices are about 100 times lower": priced(
        pl.col("category").is_in(["c1", "c2"]), 0.01
    ),
    "The prices of 4 items are about 1,000 times higher": priced(NUMBER < 4, 1000),
    "Items' costs are about 100 times higher": priced(ALL, 100, "cost"),
    "lost their price.": priced(NUMBER > 5, 0),
    "lost their category, name.": ITEMS.drop("category", "name"),
    "Only 25 items are on sale, where 60 were. The others are mostly marked 'not in the catalogue'": ITEMS.head(25),
    "Only 2 items are on sale, where 60 were. The others are mostly marked 'out of stock'": ITEMS.with_columns(
        in_stock=NUMBER < 2
    ),
    "20 items are back on sale": ITEMS.drop("in_stock"),
}
GOOD_TABLES = {
    "a sale": priced(ALL, 0.2),
    "a clearance": priced(pl.col("category") == "c1", 0.1),
    "the end of one": priced(pl.col("category") == "c1", 10),
    "a corrected price": priced(NUMBER == 3, 0.01),
    "a third sold out": ITEMS.with_columns(in_stock=NUMBER < 40),
    "a delivery": ITEMS.with_columns(in_stock=NUMBER < 78),
    "new categories": ITEMS.with_columns(pl.col("category") + " new"),
    "another spelling": ITEMS.with_columns(
        item_id=pl.when(NUMBER % 4 > 0).then(pl.col("item_id").str.to_uppercase()).otherwise("item_id")
    ),
}


@pytest.mark.parametrize("cause", BAD_TABLES)
def test_a_bad_items_table_is_named(old, cause):
    assert cause in table_problems(old, BAD_TABLES[cause])


def test_a_table_with_everything_sold_out_is_named(old):
    assert "on sale" in table_problems(old, ITEMS.with_columns(in_stock=False))


@pytest.mark.parametrize("change", GOOD_TABLES)
def test_ordinary_changes_to_the_table_pass(old, change):
    assert not table_problems(old, GOOD_TABLES[change])


def test_a_first_catalogue_may_drop_the_items_that_only_the_log_knew():
    before = purerec.read_dataset(TODAY, ITEMS.head(25).drop("in_stock")).item_table
    after = purerec.read_dataset(TODAY, ITEMS.head(25)).item_table
    assert (before.hidden.null_count(), after.hidden.null_count()) == (80, 25)
    assert not catalogue_problems(before, after)


def test_a_model_of_an_earlier_release_is_replaced_by_one_of_the_same_data(model):
    check_refit(purerec.load(STORED / "v1" / "model"), model, objective_given=False)
    assert fit_products(previous=STORED / "v2" / "products").recommend("u001").height


def test_the_command_exits_2_with_every_cause_and_keeps_the_model_unless_forced(old, tmp_path):
    events, items, folder = tmp_path / "orders.csv", tmp_path / "items.csv", tmp_path / "shop.purerec"
    old.save(folder)
    OLD.filter(DAY < 170).write_csv(events)
    priced(pl.col("category") == "c1", 100).write_csv(items)
    said = run("fit", events, "--items", items, "--out", folder, status=2).stderr
    assert all(words in said for words in ("ends early", "category 'c1'", "--force"))
    assert purerec.load(folder).fingerprint == old.fingerprint
    fit(folder, [str(events)], str(items), force=True)
    assert purerec.load(folder).end < old.end
