"""Each placement over HTTP: its policy, its own rules, and what the log keeps."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.serve.running import ThreadServer, wait_until

VERSION_1 = Path(__file__).parents[1] / "stored/v1/model"
RULES = '[placement.basket]\nstock = "stock.csv"\n[placement.similar]\nexclude_categories = ["c1-1"]\n'


@pytest.fixture(scope="module")
def folder(visits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("placements")
    visits.save(folder / "model")
    (folder / "rules.toml").write_text(RULES)
    visits.items.select("item_id").write_csv(folder / "stock.csv")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with ThreadServer(folder / "model", folder / "log", rules=folder / "rules.toml") as server:
        yield server


def test_the_visits_views_are_the_default_context_of_next(server):
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    views = [{"user_id": "visitor", "item_id": item, "event": "view"} for item in ("p055", "p034", "p032")]
    server.send("events", views[0] | {"time": yesterday}, *views[1:])
    slate = server.slate("visitor", k=4, placement="next", request_id="r")
    assert {row["item_id"][:3] for row in slate["items"]} == {"p03"}
    assert server.slate("visitor", k=4, placement="next", request_id="r", context=["p034", "p032"]) == slate


def test_a_placements_own_stock_is_watched(server, folder):
    (folder / "stock.csv").write_text("item_id\np022")
    wait_until(lambda: server.items(placement="basket", context=["p024"]) == ["p022"])
    assert len(server.items(placement="next", context=["p024"])) == 10


def test_a_new_item_has_and_is_a_similar_item(server):
    server.send("items", {"item_id": "a-new", "category": "c5-0", "price": 10})
    assert {item[:3] for item in server.items(k=3, placement="similar", context=["a-new"])} == {"p05"}
    assert "a-new" in server.items(k=15, placement="similar", context=["p054"])
    assert {item[:3] for item in server.items(k=3, placement="next", context=["p074"])} == {"p07"}


def test_a_placement_that_the_model_lacks_is_refused(tmp_path):
    with ThreadServer(VERSION_1, tmp_path) as server:
        assert server.items()
        refused = server.post("recommend", user_id="u", placement="basket", context=["p001"])
    assert (refused.status_code, "It can serve home" in refused.json()["detail"]) == (422, True)
