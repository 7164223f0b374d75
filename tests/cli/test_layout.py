import json

import polars as pl
import pytest
from typer.testing import CliRunner

import purerec
from purerec.cli.app import app
from purerec.recommender import SlateLayout
from purerec.recommender.catalogue import Catalogue


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_an_experiment_writes_its_log_and_a_file_to_send(shop, model_path, tmp_path):
    log, mail, plain = (tmp_path / name for name in ("log.csv", "mail.csv", "plain.csv"))
    command = "recommend", model_path, "--arms", "recommended", "--k", 3, "--seed", 1, "--at", "2024-07-01"
    run(*command, "--out", log, "--wide", mail, "--with", "Brand, price")
    run(*command, "--out", plain)
    rows, sent = pl.read_csv(log), pl.read_csv(mail)
    assert rows.drop("brand", "price").equals(pl.read_csv(plain))
    facts = {item: (brand, price) for item, brand, price in shop.items.select("item_id", "brand", "price").rows()}
    expected = {}
    for row in rows.drop_nulls("item_id").iter_rows(named=True):
        assert (row["brand"], row["price"]) == facts[row["item_id"]]
        head = row["user_id"], row["slate_id"], row["arm"]
        expected[head] = (*expected.get(head, head), row["item_id"], *facts[row["item_id"]])
    assert sent.rows() == list(expected.values())
    assert sent.columns[3:7] == ["item_id_1", "brand_1", "price_1", "item_id_2"]
    assert 0 < len(sent) < rows["user_id"].n_unique()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "mail.csv", "plain.csv"]
    assert purerec.compare(log, shop.events).to_dict() == purerec.compare(plain, shop.events).to_dict()


def test_the_other_commands_take_item_columns(shop, model_path, tmp_path):
    brands = dict(shop.items.select("item_id", "brand").rows())
    (tmp_path / "scores.csv").write_text("user,item,probability\nu001,p001,0.5\n")
    run("rerank", model_path, tmp_path / "scores.csv", "--k", 2, "--with", "brand", "--wide", tmp_path / "wide.csv")
    assert pl.read_csv(tmp_path / "wide.csv").row(0)[2:] == ("p001", brands["p001"], None, None)
    run("policy", model_path, "--user", "u001", "--with", "brand", "--out", tmp_path / "policy.csv")
    explain = "explain", model_path, "--user", "u001", "--item", "nothing", "--with", "category,brand"
    explained = json.loads(run(*explain, "--json"))
    for row in [*pl.read_csv(tmp_path / "policy.csv").to_dicts(), *explained["items"], *explained["absent"]]:
        assert row["brand"] == brands.get(row["item_id"])
    assert "  brand: National" in run(*explain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--with", "prize"], "no column 'prize'. Did you mean 'price'"),
        (["--arms", "recommended", "--wide", "a.csv"], "log would be lost"),
        (["--out", "a.csv", "--wide", "./a.csv"], "a file of its own"),
    ],
)
def test_a_wrong_layout_is_refused(model_path, options, message):
    with pytest.raises(purerec.InputError, match=message):
        run("recommend", model_path, *options)


def test_items_of_another_arms_model_and_names_that_are_taken():
    first, second = (
        Catalogue(pl.DataFrame(), pl.DataFrame({"item_id": ids, "slot": places}))
        for ids, places in ((["b"], ["top"]), (["a", "b"], ["low", "old"]))
    )
    layout = SlateLayout.of([first, second], ["slot"], 2)
    slates = pl.DataFrame({"slate_id": "s", "user_id": "u", "slot": [2, 1], "item_id": ["a", "b"]})
    assert layout.long(slates)["item_slot"].to_list() == ["low", "top"]
    assert layout.wide(slates).rows() == [("u", "s", "b", "top", "a", "low")]
    assert layout.wide(slates.clear()).schema == layout.wide(slates).schema
