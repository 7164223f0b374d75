"""What a client sees of one running server."""

import socket
from collections import Counter

import pytest

import purerec
from tests.serve.running import ThreadServer

RULES = 'exclude_items = ["p001"]\nexclude_categories = ["c7"]\nmax_per_category = 4\n'
COLUMNS = [
    "slate_id",
    "user_id",
    "slot",
    "item_id",
    "propensity",
    "slot_propensity",
    "response",
    "value",
    "cold",
    "lift",
]
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.toml"
    path.write_text(RULES)
    return path


@pytest.fixture(scope="module")
def server(model_path, rules, tmp_path_factory):
    with ThreadServer(model_path, tmp_path_factory.mktemp("log"), rules=rules, max_k=30) as server:
        yield server


def categories(items):
    return Counter(int(item[1:]) % 8 for item in items)


@pytest.mark.parametrize("said", [{}, {"k": 3}, {"history": ["p002", "p010"], "exclude": ["p009", "p017"]}])
def test_a_slate_comes_from_the_plans_policy(server, model, rules, said):
    rows = server.slate("u001", **said)["items"]
    policy = dict(model.policy("u001", rules=rules, **said).select("item_id", "propensity").rows())
    assert [list(row) for row in rows] == [COLUMNS] * said.get("k", 10)
    assert [row["slot"] for row in rows] == list(range(1, len(rows) + 1))
    assert [row["propensity"] for row in rows] == pytest.approx([policy[row["item_id"]] for row in rows])


def test_each_request_is_a_fresh_draw_at_the_stated_odds(server, model, rules):
    slates = [server.slate("u002") for _ in range(300)]
    shown = Counter(row["item_id"] for slate in slates for row in slate["items"])
    assert len({slate["slate_id"] for slate in slates}) == 300
    assert len(shown) > 10
    for item, chance in model.policy("u002", rules=rules).select("item_id", "propensity").rows():
        assert abs(shown[item] - 300 * chance) <= 3 + 6 * (300 * chance * (1 - chance)) ** 0.5


def test_a_request_id_repeats_a_slate_only_for_the_same_request(server):
    first = server.slate(request_id="r")
    assert server.slate(request_id="r") == first
    changes = [{"user_id": "u002"}, {"k": 4}, {"exclude": ["p003"]}, {"rules": {"max_per_category": 2}}]
    ids = {server.slate(request_id="r", **change)["slate_id"] for change in changes}
    assert len(ids | {first["slate_id"], server.slate(request_id="s")["slate_id"]}) == 6


def test_a_stranger_is_cold_until_they_have_a_history(server):
    assert all(row["cold"] and row["user_id"] == "17" for row in server.slate(17)["items"])
    bought = server.slate("new", request_id="r", history=["p004", "unknown"])
    assert not bought["items"][0]["cold"]
    assert server.slate("new", request_id="r", history=[{"item_id": "p004", "event": "purchase"}]) == bought
    assert server.slate("new", request_id="r", history=[{"item_id": "p004", "event": "view"}]) != bought


def test_rerank_keeps_to_the_offer_and_the_rules(server):
    offers = [{"item_id": f"p{item:03}", "probability": 0.01 + item / 100} for item in range(9)]
    rows = server.slate(route="rerank", items=offers, exclude=["p002"])["items"]
    expected = {f"p{item:03}": 0.01 + item / 100 for item in (0, 3, 4, 5, 6, 8)}
    assert {row["item_id"]: row["response"] for row in rows} == pytest.approx(expected)
    empty = server.slate(route="rerank", items=[{"item_id": "nil", "probability": 0.1}])
    assert (empty["items"], empty["unknown_items"]) == ([], 1)
    assert empty["slate_id"] in {record["slate_id"] for record in server.logged()}


def test_where_filters_on_any_column_and_with_adds_columns(server, shop):
    items = {row["item_id"]: row for row in shop[1].to_dicts()}
    where = {"brand": "private", "price": {"min": 6, "max": 7.5}, "category": ["c1", "c2", "c7"]}
    rows = server.slate(where=where, **{"with": ["price", "brand"]})["items"]
    assert {row["item_id"]: (row["price"], row["brand"]) for row in rows} == {
        item_id: (item["price"], "Private")
        for item_id, item in items.items()
        if item["brand"] == "Private" and 6 <= item["price"] <= 7.5 and item["category"] in ("c1", "c2")
    }
    assert set(server.items(where={"item_id": ["p001", "p002", "p003", "absent"]})) == {"p002", "p003"}
    assert server.items(where={"price": {"max": 0}}) == []


def test_a_requests_rules_tighten_the_servers_and_never_loosen_them(server):
    assert max(categories(server.items(k=6, rules={"max_per_category": 1})).values()) == 1
    assert max(categories(server.items(k=20, rules={"max_per_category": 20})).values()) == 4
    assert not {1, 7} & set(categories(server.items(k=30, rules={"exclude_categories": ["c1"]})))
    allowed = server.items(k=30, rules={"allow_categories": ["c1", "c2", "c7"]})
    assert categories(allowed) == {1: 4, 2: 4}
    assert "p001" not in allowed


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("recommend", "{}", "user_id"),
        ("recommend", '{"user_id": " "}', "blank"),
        ("recommend", '{"user_id": true}', "user_id"),
        ("recommend", '{"user_id": "\\ud800"}', "user_id"),
        ("recommend", '{"user_id": "u", "\\ud800": 1}', "body"),
        ("recommend", '{"user_id": "u", "k": 0}', "k:"),
        ("recommend", '{"user_id": "u", "k": 31}', "at most 30"),
        ("recommend", '{"user_id": "u", "k": NaN}', "k:"),
        ("recommend", '{"user_id": "u", "exlude": []}', "exlude"),
        ("recommend", '{"user_id": "u", "history": "events.csv"}', "history"),
        ("recommend", '{"user_id": "u", "rules": "rules.toml"}', "rules"),
        ("recommend", '{"user_id": "u", "rules": {"stock": "stock.csv"}}', "rules.stock"),
        ("recommend", '{"user_id": "u", "rules": {"exposure": []}}', "rules.exposure"),
        ("recommend", '{"user_id": "u", "rules": {"exclude_categories": ["tea"]}}', "tea"),
        ("recommend", '{"user_id": "u", "rules": {"allow_categories": ["c7"]}}', "No item"),
        ("recommend", '{"user_id": ', "JSON"),
        ("recommend", '{"user_id": "a\\u0000b"}', "NUL"),
        ("recommend", '{"user_id": "u", "where": {"colour": "red"}}', "colour"),
        ("recommend", '{"user_id": "u", "where": {"price": {"below": 3}}}', "range"),
        ("recommend", '{"user_id": "u", "where": "rules.toml"}', "where"),
        ("recommend", '{"user_id": "u", "where": {"brand": "\\ud800"}}', "where"),
        ("recommend", '{"user_id": "u", "with": ["colour"]}', "colour"),
        ("rerank", '{"user_id": "u", "items": [{"item_id": "p003", "probability": 2}]}', "probability"),
        ("feedback", '{"slate_id": "r1", "item_id": "p003"}', "slate_id"),
        ("feedback", f'{{"slate_id": "s{0:024}", "item_id": "p003", "value": Infinity}}', "value"),
        ("feedback", f'{{"slate_id": "s{0:024}", "item_id": "p003", "value": 1e200}}', "value"),
    ],
)
def test_a_bad_request_is_told_why_and_is_not_logged(server, route, body, cause):
    before = len(server.logged())
    answer = server.client.post(f"/v1/{route}", content=body, headers=JSON)
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]
    assert (len(server.logged()), server.logged("feedback")) == (before, [])


@pytest.mark.parametrize(
    "start",
    [b"Content-Length: 2000000\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n100001\r\n" + b" " * 0x100001 + b"\r\n"],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_it_ends(server, start):
    with socket.create_connection(("127.0.0.1", server.client.base_url.port), timeout=60) as connection:
        head = b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        connection.sendall(head + start)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_page_on_another_site_cannot_use_a_keyless_server(server):
    body = '{"user_id": "u001"}'
    for headers in ({}, {"content-type": "text/plain"}):
        assert server.client.post("/v1/recommend", content=body, headers=headers).status_code == 415
    assert server.client.post("/v1/recommend", content=body, headers=JSON | {"host": "a.example"}).status_code == 400
    asked = {"origin": "https://a.example", "access-control-request-method": "POST"}
    assert "access-control-allow-origin" not in server.client.options("/v1/recommend", headers=asked).headers


def test_metrics_count_requests_under_bounded_labels(server):
    before = server.metric("purerec_requests_total", route="/v1/recommend", status="200")
    server.slate()
    server.client.get("/no-such-page")
    assert server.metric("purerec_requests_total", route="/v1/recommend", status="200") == before + 1
    assert server.metric("purerec_slates_total") == len(server.logged())
    assert server.metric("purerec_requests_total", route="other", status="404") == 1
    assert "no-such-page" not in server.client.get("/metrics").text


def test_health_and_openapi_describe_the_server(server, model_path):
    health = server.health()
    assert (health["status"], health["model"]) == ("ok", purerec.load(model_path).fingerprint)
    document = server.client.get("/openapi.json").json()
    assert {"/v1/recommend", "/v1/rerank", "/v1/feedback", "/healthz"} <= document["paths"].keys()
    assert list(document["components"]["schemas"]["SlateItem"]["properties"]) == COLUMNS
