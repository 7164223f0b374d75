"""`purerec init`, and `purerec up` on what it wrote."""

import json
import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

import purerec
from purerec.cli.app import app
from purerec.cli.commands import init
from purerec.data.store import Store
from purerec.upkeep import read_status
from tests.serve.running import Server, wait_until
from tests.web import Answer, WebServer
from tests.woocommerce import VARIABLES, WEBHOOKS, StandIn

ORDERS = """user_id,customer_id,sku,date,email,status
a,c1,p1,01/02/2024,a@example.com,paid
b,c2,p2,03/02/2024,b@example.com,paid
"""


def run(*arguments, typed=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=typed, catch_exceptions=False).output


def written():
    return tomllib.loads(Path("purerec.toml").read_text())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("orders.csv").write_text(ORDERS)
    Path("products.csv").write_text("sku,price,title\np1,2,Mug\np2,3,Pan\n")


def test_init_asks_once_and_later_files_are_read_alike(monkeypatch):
    with pytest.raises(purerec.InputError, match="which column is the user"):
        run("init", "orders.csv", "--items", "products.csv")
    assert not Path("purerec.toml").exists()
    monkeypatch.setattr(init, "_can_ask", lambda: True)
    run("init", "orders.csv", "--items", "products.csv", typed="what?\n2\n--time-format day-first\n")
    file = written()
    assert (file["events"], file["items"], file["time_format"]) == ("orders.csv", "products.csv", "day-first")
    assert file["columns"].items() >= {"user": "customer_id", "item": "sku", "items.price": "price"}.items()

    # Two new columns would each raise a question, and a third says which orders were cancelled.
    Path("products.csv").write_text("sku,price,title,unit_price\np1,2,Mug,7\np2,3,Pan,8\n")
    rows = zip(ORDERS.splitlines(), (",product_id,order_status", ",1,paid", ",2,cancelled"), strict=True)
    Path("orders.csv").write_text("\n".join(map("".join, rows)))
    assert json.loads(run("inspect", "--json"))["events"] == 1
    Path("products.csv").write_text("sku,title\np1,Mug\np2,Pan\n")
    with pytest.raises(purerec.InputError, match="no column 'price'"):
        run("inspect")


def test_init_keeps_other_settings_and_writes_no_secret(trusted, monkeypatch):
    Path("purerec.toml").write_text('# Ours\nrefit_at = "04:00"\nusers = "old.csv"\n\n[serve]\nworkers = 2\n')
    Path("orders.csv").write_text("customer_id,email,sku\n1,a@example.com,p1\n2,b@example.com,p2\n")
    with WebServer(lambda asked: Answer(Path("products.csv").read_bytes())) as web:
        feed = web.url.replace("//", "//shop:Tiger@") + "/feed?lang=de&token=Lion"
        said = run("init", "orders.csv", "--items", feed, "--origin", "https://Shop.example/")
        assert len(web.asked) == 1
        text = Path("purerec.toml").read_text()
        assert "# Ours" in text and not [word for word in ("Tiger", "Lion", "old.csv") if word in text + said]
        assert "PUREREC_ITEMS_PASSWORD and PUREREC_ITEMS_TOKEN" in said
        file = written()
        assert (file["refit_at"], file["serve"], file["origins"]) == ("04:00", {"workers": 2}, ["https://shop.example"])
        # Naming the user would keep tomorrow's guests from being known by their addresses.
        assert "user" not in file["columns"]
        monkeypatch.setenv("PUREREC_ITEMS_PASSWORD", "Tiger")
        monkeypatch.setenv("PUREREC_ITEMS_TOKEN", "Lion")
        run("inspect")
        assert web.asked[1] == web.asked[0]


def test_a_woocommerce_shop_is_served_and_kept_current_after_two_commands(trusted, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    with StandIn() as shop:
        shop.rewind()
        run("init", shop.source)
        assert written()["origins"] == [shop.url] and "made_up" not in Path("purerec.toml").read_text()
        with Server("shop.purerec", Path("purerec-log"), verb="up") as server:
            assert server.post("recommend", user_id="2").status_code == 401
            key = {"X-API-Key": Path("purerec-log/api-key").read_text().strip()}

            def on_sale():
                body = {"user_id": "new", "items": [{"item_id": one, "probability": 0.5} for one in ("18", "35", "11")]}
                slate = server.client.post("/v1/rerank", json=body, headers=key).raise_for_status().json()
                return {row["item_id"] for row in slate["items"]}

            def deliver(one, **changes):
                return server.client.post(
                    "/v1/hooks/woocommerce", content=one["raw_body"], headers=one["headers"] | changes
                )

            wait_until(lambda: read_status(Path("shop.purerec")).get("orders", [0] * 3)[2])
            assert deliver(WEBHOOKS["deliveries"][3], **{"X-WC-Webhook-Signature": "AAAA"}).status_code == 401
            assert on_sale() == {"18", "35", "11"}
            shop.finish()
            assert [deliver(one).status_code for one in WEBHOOKS["deliveries"]] == [200] * 8
            assert on_sale() == {"11"}
            store = Store("purerec-log/store.sqlite")
            wait_until(lambda: set(store.events()["order_id"]) == {"57", "51"})

            # As if the last refit had been yesterday's.
            first, status = server.health()["model"], Path("shop.purerec/upkeep/refit.json")
            status.write_text(f'{{"succeeded": {(datetime.now() - timedelta(days=1)).timestamp()}}}')
            wait_until(lambda: server.health()["model"] != first or server.health()["faults"])
            assert not server.health()["faults"], server.said
            assert "lena@example.com" in purerec.load("shop.purerec").users["user_id"]
            assert on_sale() == {"11"}
