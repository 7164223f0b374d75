"""purerec.toml, and the defaults that commands take from it."""

import json
from datetime import UTC, datetime, time
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from purerec import InputError
from purerec.cli.app import app
from purerec.config import read_config
from purerec.data.logs import assignment_line
from purerec.data.store import RuleRevision, Store

FILE = """
events = "bestellungen.csv"
items = "${SHOP_ITEMS}"
time_format = "day-first"

[columns]
user = "Wer"
item = "Was"
items.item = "Nr"
"""


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOP_ITEMS", str(tmp_path / "artikel.csv"))
    Path("bestellungen.csv").write_text("Wer,Was,Sonst,date\na,p1,x,01/02/2024\nb,p2,x,03/02/2024\n")
    Path("artikel.csv").write_text("Nr,price\np1,2\np2,3\n")
    Path("purerec.toml").write_text(FILE)
    return tmp_path


def test_a_command_reads_the_files_tables_from_any_folder(folder, monkeypatch):
    account = json.loads(run("inspect", "--json"))
    assert (account["users"], account["priced_items"], account["first_time"][:10]) == (2, 2, "2024-02-01")
    assert json.loads(run("inspect", "--json", "--column", "user=Sonst"))["users"] == 1
    monkeypatch.chdir(folder.parent)
    assert json.loads(run("--config", folder / "purerec.toml", "inspect", "--json"))["users"] == 2


def test_another_log_is_not_read_with_the_files_columns(folder):
    Path("other.csv").write_text("user,item,time\nz,p1,2024-05-06\n")
    account = json.loads(run("inspect", "other.csv", "--json"))
    assert (account["users"], account["priced_items"]) == (1, 1)


def test_the_model_the_rules_and_a_commands_own_options_come_from_the_file(folder, model_path):
    Path("rules.toml").write_text('allow_categories = ["c3"]')
    Path("purerec.toml").write_text(f"model = '{model_path}'\nrules = 'rules.toml'\n[recommend]\nk = 3\nuser = 'u001'")
    run("recommend", "--out", "slates.csv", "--with", "category")
    assert pl.read_csv("slates.csv").select("user_id", "category").rows() == [("u001", "c3")] * 3
    run("recommend", "--out", "slates.csv", "--k", 2)
    assert len(pl.read_csv("slates.csv")) == 2


def test_sort_takes_its_model_from_the_file_and_its_items_by_id_or_file(folder, model, model_path):
    Path("purerec.toml").write_text(f"model = '{model_path}'")
    Path("more.txt").write_text("p002\np005\n")
    run("sort", "--user", "u001", "--item", "p009", "--item", "more.txt", "--out", "order.csv")
    expected = model.sort("u001", ["p009", "p002", "p005"])
    assert pl.read_csv("order.csv")["item_id"].to_list() == expected["item_id"].to_list()


def test_origins_are_spelt_as_browsers_send_them(folder):
    origins = '["HTTPS://Shop.Example:443/", "http://localhost:3000", "https://bücher.example"]'
    Path("purerec.toml").write_text(f"origins = {origins}\nrefit_at = '4:30'", "utf-8-sig")
    config = read_config(Path("purerec.toml"))
    assert config.origins == ("https://shop.example", "http://localhost:3000", "https://xn--bcher-kva.example")
    assert config.refit_at == time(4, 30)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('event = "a.csv"', "Did you mean 'events'"),
        ('origins = ["shop.example"]', "not an origin"),
        ('origins = ["https://*.shop.example"]', "not an origin"),
        ('refit_at = "3 am"', "time of day"),
        ("items = 3", "text in quotes"),
        ("events = a.csv", "not TOML"),
        ('[columns]\nuser = "a"\nrules = "rules.toml"', r"above \[columns\]"),
        ('[columns]\norigins = ["https://shop.example"]', r"above \[columns\]"),
        ("[serve]\nworker = 2", "Did you mean 'workers'"),
        ("[server]\nworkers = 2", "Did you mean 'serve'"),
        ('events = "https://shop.example/a?key=${NO_SUCH_TOKEN}"', "variable NO_SUCH_TOKEN"),
    ],
)
def test_a_mistake_is_named(folder, text, words):
    Path("purerec.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        run("inspect")


def test_a_mailing_keeps_the_consoles_changes_and_a_later_edit_of_the_file(folder, model, model_path):
    def slate(*options):
        run("recommend", "--user", "u001", "--explore", "0", "--seed", "1", "--out", "slates.csv", *options)
        return pl.read_csv("slates.csv")["item_id"].to_list()

    Path("purerec.toml").write_text(f"model = {json.dumps(str(model_path))}\nrules = 'rules.toml'\n{FILE}")
    Path("rules.toml").write_text(file := "stock = 'stock.csv'\n")
    Path("stock.csv").write_text("\n".join(["item_id", *model.items["item_id"]]))
    first, second, third, *_ = slate()
    applied = RuleRevision(1, 0, "Ana", file, f"{file}exclude_items = ['{first}']", file)
    Store("purerec-log/store.sqlite").add_rule_revision(applied)
    Path("rules.toml").write_text(f"{file}exclude_items = ['{second}']")
    assert {first, second, third} & set(slate()) == {third}
    assert {first, second, third} & set(slate("--rules", "rules.toml")) == {first, third}


@pytest.mark.parametrize("is_configured", [True, False])
def test_a_mailing_follows_the_services_sell_outs_prices_and_erasures(folder, shop, model_path, is_configured):
    def slates(*command):
        log = [] if is_configured or not Path("purerec-log").exists() else ["--log", "purerec-log"]
        run(*command, model_path, "--seed", "1", "--with", "price", "--out", "slates.csv", *log)
        return pl.read_csv("slates.csv")

    Path("purerec.toml").write_text(FILE) if is_configured else Path("purerec.toml").unlink(missing_ok=True)
    gone, dearer = slates("recommend")["item_id"].value_counts(sort=True)["item_id"].head(2)
    store = Store("purerec-log/store.sqlite")
    store.change_items([(gone, {"in_stock": False}), (dearer, {"price": 99.0})])
    store.erase("u001")
    served = {"slate_id": "s1", "user_id": "u002", "time": datetime.now(UTC)}
    Path("purerec-log/assignments-1.jsonl").write_bytes(assignment_line(served, [{"item_id": gone, "slot": 1}]))
    mailed = slates("recommend")
    assert gone not in mailed["item_id"] and "u001" not in mailed["user_id"]
    assert set(mailed.filter(item_id=dearer)["price"]) == {99.0}
    assert "u001" not in slates("audience", "--item", dearer, "--n", "1000")["user_id"]
    shop.events.write_csv("orders.csv")
    shop.items.write_csv("items.csv")
    logged = slates("recommend", "--events", "orders.csv", "--items", "items.csv")
    assert set(logged["user_id"]) == set(mailed["user_id"])


def test_rules_that_replace_the_shops_own_are_named(folder, model_path):
    Path("purerec.toml").write_text(f"rules = 'rules.toml'\n{FILE}")
    for name in ("rules.toml", "mail.toml"):
        Path(name).write_text("max_per_category = 3")
        result = CliRunner().invoke(app, ["recommend", str(model_path), "--user", "u001", "--rules", name])
        assert result.exit_code == 0
        assert ("mail.toml replaces rules.toml" in result.stderr) == (name == "mail.toml")
