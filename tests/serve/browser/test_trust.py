"""What a browser cannot do, whatever it sends."""

import json

import polars as pl
import pytest

from purerec.data import Kind, read_dataset
from purerec.data.ledger import gather, read_ledger
from purerec.runtime.errors import InputError
from purerec.serve import ListenConfig
from purerec.serve.browser.throttle import address_key
from tests.serve.browser.sites import COST, SUPPLIER, BrowserServer, Visitor, theme_of, token_of
from tests.serve.running import ThreadServer, wait_until
from tests.shop import make_visits

PAGE = {"blocks": [{"name": "for-you"}]}
PUBLIC = {"item_id", "product_id", "name", "price", "category", "url", "image", "colour"}


def test_with_no_origins_the_routes_are_off(listed, tmp_path):
    with ThreadServer(listed, tmp_path) as server:
        own = {"Origin": str(server.client.base_url).rstrip("/")}
        answers = [server.client.get("/purerec.js"), server.client.post("/v1/browser/page", json=PAGE, headers=own)]
        assert [(answer.status_code, "--origin" in answer.text) for answer in answers] == [(404, True)] * 2
        assert server.client.get("/shop").status_code == 404


@pytest.mark.parametrize("origin", ["https://elsewhere.test", "null", "", "{}.elsewhere.test", "{}0", "{}/"])
def test_only_the_listed_origins_are_answered(server, origin):
    origin, logged = origin.format(server.origin), len(server.logged())
    answer = server.as_browser("POST", "/v1/browser/page", {"Origin": origin}, json=PAGE)
    preflight = server.as_browser(
        "OPTIONS", "/v1/browser/page", {"Origin": origin, "Access-Control-Request-Method": "POST"}
    )
    assert answer.status_code == 403 and len(server.logged()) == logged
    assert "access-control-allow-origin" not in {*answer.headers, *preflight.headers}
    assert (origin or "no origin") in server.counts("refused")


@pytest.mark.parametrize(
    "route",
    [
        *(f"POST /v1/{name}" for name in ("recommend", "page", "items", "events", "feedback", "users/merge")),
        *("POST /v1/browser/items", "POST /v1/browser/%2e%2e/items", "DELETE /v1/items/p001", "DELETE /v1/users/v1"),
        *("GET /metrics", "GET /console/items", "POST /shop/order", "POST /shop/sign-in"),
    ],
)
def test_a_listed_origin_has_no_way_into_the_api(server, route):
    body = {"items": [{"item_id": "p002", "price": 0}]}
    answer = server.as_browser(*route.split(), json=body)
    assert answer.status_code in (401, 404) or "console/sign-in" in answer.headers["location"]
    assert not server.service.live.store.changes().items


def test_the_sample_shop_is_for_this_machine_alone(server):
    assert "Thing 12 of" in server.as_browser("GET", "/shop/products?q=thing+12").text
    for headers in ({"X-Forwarded-For": "203.0.113.9"}, {"Host": "recs.shop.test"}):
        assert server.as_browser("GET", "/shop", headers).status_code == 401


def test_a_page_has_only_public_columns_and_no_product_twice(server):
    context = [["no such id", "p012"]]
    blocks = [{"name": "similar", "context": context, "k": 4}, {"name": "for-you"}, {"name": "best-sellers", "k": 24}]
    answer = Visitor(server).post("page", blocks=blocks)
    assert answer.headers["access-control-allow-origin"] == server.origin
    similar, *others = answer.json()["blocks"]
    cards = [card for block in (similar, *others) for card in block["items"]]
    assert len({card["product_id"] for card in cards}) == len(cards) > 28
    assert [theme_of(card["item_id"]) for card in similar["items"]] == [1] * 4
    assert {name for card in cards for name in card} == PUBLIC
    assert set(similar) == {"title", "items", "slate"} and set(answer.json()) == {
        "visitor",
        "blocks",
        "page",
        "problems",
    }
    assert similar["items"][0]["image"] == f"/{similar['items'][0]['item_id']}.svg"
    (hostile,) = Visitor(server).block(where={"item_id": ["p007"]})["items"]
    assert not {"url", "image"} & hostile.keys()


@pytest.mark.parametrize(
    "where",
    [
        {"cost": {"max": 1}},
        {"cost": {"max": 0.1}},
        {" COST ": {"max": 1}},
        {"not": {"cost": {"min": 1}}},
        {"NOT": {"not": {"value": {"min": 1}}}},
        {"price": {"min": 0}, "supplier": SUPPLIER},
        {"price": {"cost": {"max": 1}}},
        {"suplier": "x"},
        {"price": {"min": 10**400}},
        {"name": "Thing 1 of theme"},
    ],
)
def test_a_filter_gives_no_private_cell_away(server, where):
    answer = Visitor(server).post("page", blocks=[{"name": "for-you", "where": where}])
    assert answer.status_code == 422 or (answer.json()["blocks"] == [{"items": []}] and answer.json()["problems"])
    assert not any(secret in answer.text for secret in (str(COST), SUPPLIER, "supplier_url", "theme 0"))


def test_public_columns_can_be_filtered_on_and_a_cost_cannot_be_made_public(server):
    cards = Visitor(server).block(where={"colour": "red", "not": {"price": {"min": 3}}})["items"]
    assert cards and all(card["colour"] == "red" and card["price"] < 3 for card in cards)
    for name in ("cost", "Cost per item", "value", "response", "margin_rate"):
        with pytest.raises(InputError, match="cannot be public"):
            ListenConfig(public_columns=(name,))


@pytest.mark.parametrize(
    "body",
    [
        {**PAGE, "user_id": "v1"},
        {**PAGE, "with": ["cost"]},
        {"blocks": [{"name": "for-you", "placement": "home", "rules": {}}]},
        {"blocks": [{"name": "for-you", "k": 25}]},
        {"blocks": [{"name": "for-you"}] * 13},
        {**PAGE, "events": [{"event": "return", "items": [["p002"]]}]},
        {**PAGE, "events": [{"event": "purchase", "items": [["p002"]], "price": 1e6}]},
        {**PAGE, "events": [{"event": "view", "items": [["p002"]] * 100}] * 3},
        {**PAGE, "events": [{"event": "view", "items": [["p\0"]]}]},
        {**PAGE, "events": [{"event": "purchase", "items": [[" "]], "order_id": "1"}]},
        [],
    ],
)
def test_a_field_that_the_script_lacks_is_refused(server, body):
    assert server.as_browser("POST", "/v1/browser/page", json=body).status_code == 422


def test_a_large_body_and_a_misspelt_block(server):
    assert server.as_browser("POST", "/v1/browser/page", content=b" " * 70_000).status_code == 413
    answer = Visitor(server).post("page", blocks=[{"name": "home"}, {"name": "for-you"}]).json()
    assert [bool(block["items"]) for block in answer["blocks"]] == [False, True]
    assert answer["problems"] == ["There is no block 'home'."] and server.counts("unknown_block") == {"home": 1}


def test_nobody_reads_anothers_slates(server):
    server.send("events", {"user_id": "ann.b", "item_id": "p042", "event": "view"})
    assert Visitor(server, customer=token_of("ann.b")).items("recently-viewed") == ["p042"]
    (victim := Visitor(server)).report("view", "p053")
    assert victim.items("recently-viewed") == ["p053"]

    (other := Visitor(server)).items()
    own_signature = other.fields["visitor"].rpartition(".")[2]
    for visitor in ("ann.b", victim.user_id, f"{victim.user_id}.", f"{victim.user_id}.{own_signature}", "é.é"):
        assert Visitor(server, visitor=visitor).items("recently-viewed") == []
    expired = token_of("ann.b", seconds=-5)
    renewed = expired.replace(expired.split(".")[2], "9999999999")
    forged = [
        token_of("ann.b", "a-guess-at-the-secret"),
        token_of("bob").replace("bob", "ann.b"),
        token_of("ann.b", ""),
    ]
    for customer in ("ann.b", "ann.b.².é", f"ann.b.{'9' * 1900}.0", expired, renewed, *forged):
        answer = Visitor(server, customer=customer).post("page", blocks=[{"name": "recently-viewed"}]).json()
        assert answer["blocks"] == [{"items": []}] and "token is not used" in answer["problems"][0]

    # A shop that signs the same id for all its guests must not make one person of them.
    Visitor(server, customer=token_of("0")).report("view", "p064")
    assert Visitor(server, customer=token_of("0")).items("recently-viewed") == []


def test_an_id_that_has_signed_in_is_spent(server):
    (visitor := Visitor(server)).report("view", "p075")
    copied = visitor.fields["visitor"]
    visitor.fields["customer"] = token_of("cy")
    assert visitor.items("recently-viewed") == ["p075"] and visitor.fields["visitor"] is None
    assert Visitor(server, visitor=copied).items("recently-viewed") == []
    assert Visitor(server, visitor=copied, customer=token_of("dee")).items("recently-viewed") == []
    assert Visitor(server, customer=token_of("cy")).items("recently-viewed") == ["p075"]


def test_a_click_needs_the_slate_and_counts_once(server):
    block = (visitor := Visitor(server)).block(k=2)
    shown, before = [card["item_id"] for card in block["items"]], len(server.logged("feedback"))
    visitor.click(block, next(item_id for item_id in ("p002", "p003", "p004") if item_id not in shown))
    visitor.click({"slate": block["slate"][:-3] + "abc"}, shown[0])
    visitor.click({"slate": server.slate("v1")["slate_id"]}, shown[0])
    assert len(server.logged("feedback")) == before
    for _ in range(3):
        visitor.click(block, shown[0])
    feedback = read_ledger([server.service.live.store]).feedback.filter(user_id=visitor.user_id)
    assert feedback.select("item_id", "event", "shown").rows() == [(shown[0], "click", True)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_false_events_move_only_their_own_slates(listed, site, tmp_path, kind, request):
    url = request.getfixturevalue("postgres").new_database() if kind == "postgres" else None
    with BrowserServer(listed, tmp_path, site.origin, url, plan={"explore": 0.0}) as server:
        store, live = server.service.live.store, server.service.live
        server.send("events", *({"user_id": f"u{n}", "item_id": "p002", "event": "view"} for n in range(100)))
        server.send("events", {"user_id": "ann", "item_id": "p099", "event": "purchase", "order_id": "7", "price": 3})
        live.count_trends()
        wait_until(lambda: server.service.reloader.current.live_state is live.state)
        trends, slate = live.state.events, server.policy("a stranger")

        bots = [Visitor(server, "198.51.100.7") for _ in range(25)]
        for number, bot in enumerate(bots, 1):
            bot.click(bot.block(where={"item_id": ["p118"]}), "p118")
            events = [{"event": event, "items": [["p118"]]} for event in ("view", "cart")]
            order = {"event": "purchase", "items": [["p118"], ["p117"], ["p116"]], "order_id": str(number)}
            bot.post("events", events=[*events, order]).raise_for_status()
        bought = {"item_id": ["p116", "p117"]}
        assert [len(one.items(where=bought)) for one in (bots[-1], Visitor(server))] == [0, 2]

        live.count_trends()
        assert live.state.events is trends and server.policy("a stranger") == slate
        assert store.events(101)["item_id"].value_counts(sort=True).rows() == [("p002", 100), ("p099", 1)]
        ledger = read_ledger([store])
        assert ledger.sales().select("user_id", "revenue", "slate_id").rows() == [("ann", 3, None)]
        assert ledger.reports["confirmed"].to_list() == [False] * 25

        for _ in range(3):
            bots[0].report("view", *(f"p{number:03}" for number in range(20, 120)))
        server.send("events", {"user_id": "ann", "item_id": "p002", "event": "view"})
        fitted = gather(read_dataset(*make_visits()), tmp_path, url).dataset
        theirs = fitted.with_ids(fitted.events).filter(pl.col("user_id").str.starts_with("visitor-"))
        assert theirs["user_id"].n_unique() == 3 and Kind.PURCHASE not in theirs["kind"] and 90 < len(theirs) < 110

        server.client.delete(f"/v1/users/{bots[0].user_id}").raise_for_status()
        assert bots[0].items("recently-viewed") == [] and len(read_ledger([store]).reports) == 24


def test_a_replica_takes_the_same_ids(server, listed, site):
    (visitor := Visitor(server)).report("view", "p086")
    with BrowserServer(listed, server.log, site.origin) as replica:
        assert Visitor(replica, **visitor.fields).items("recently-viewed") == ["p086"]


def test_requests_are_limited_by_address(server):
    views = [{"event": "view", "items": [["absent"]] * 100}] * 2
    answers = [Visitor(server, f"10.1.1.{n}, 2001:db8::{n}").post("events", events=views) for n in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert 1 <= int(answers[-1].headers["retry-after"]) <= 60
    assert answers[-1].headers["access-control-allow-origin"] == server.origin
    assert Visitor(server, "2001:db8:0:1::1").items()
    assert address_key("::ffff:203.0.113.9") == "203.0.113.9"

    guesser = Visitor(server)
    guesser.post("events", events=[{"event": "purchase", "items": [["p002"]], "order_id": f"g{n}"} for n in range(50)])
    assert len(read_ledger([server.service.live.store]).reports.filter(reporter=guesser.user_id)) == 30


def test_with_the_store_down_blocks_come_and_nothing_private_does(server, monkeypatch):
    (visitor := Visitor(server)).report("view", "p097")
    signed = visitor.fields["visitor"]
    monkeypatch.setattr(type(server.service.live), "read_fault", "the store at /secret/path is down")
    answer = visitor.post("page", **PAGE, events=[{"event": "view", "items": [["p002"]]}])
    assert answer.json()["blocks"][0]["items"] and visitor.fields["visitor"] == signed
    assert "secret" not in json.dumps(answer.json())
