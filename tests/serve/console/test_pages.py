"""Every page in a real browser."""

import sqlite3
import tomllib
from collections import Counter
from datetime import date

import polars as pl
import pytest
from playwright.sync_api import expect

import purerec
from purerec.data.store import Store
from purerec.recommender import with_items
from purerec.serve import ServeConfig
from purerec.serve.console.request import ConsoleRequest
from purerec.serve.console.site import Site
from tests.serve.console.consoles import (
    HOSTILE,
    KEY,
    PAGES,
    PLAIN,
    ConsoleServer,
    cells,
    html,
    settled,
    shown,
    visiting,
)
from tests.serve.running import wait_until

RULES = """# for the spring
exclude_categories = ["c5-0"]
max_per_category = 4

[[pin]]
item = "p007"
slot = 2

[[boost]]
where = { brand = "brand 1" }
factor = 2
end = 2020-01-01
"""


@pytest.fixture(scope="module")
def server(named, tmp_path_factory):
    """With a key, rules and some traffic. Its slates have no chance in them."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "rules.toml").write_text(RULES)
    with ConsoleServer(named, folder / "log", (KEY,), rules=folder / "rules.toml", currency="EUR", **PLAIN) as server:
        server.send("items", {"item_id": "p092", "in_stock": False})
        for number in range(12):
            slate = server.slate(f"v{number}", **({"placement": "basket", "context": ["p031"]} if number < 4 else {}))
            about = {"slate_id": slate["slate_id"], "item_id": slate["items"][0]["item_id"]}
            server.post("feedback", **about)
            if number % 3 == 0:
                server.post("feedback", **about, event="purchase", value=10.0)
        server.slate("a stranger", context=["absent"])
        server.post("recommend", user_id="v1", k=1000)
        server.rules = folder / "rules.toml"
        wait_until(lambda: "<strong>13" in html(server) and "<strong>€40.00" in html(server))
        wait_until(lambda: "Sold out" in html(server, "/items?view=out"))
        yield server


@pytest.fixture
def page(browser, server):
    with visiting(browser, server, extra_http_headers={"X-API-Key": KEY}, permissions=["clipboard-read"]) as page:
        yield page


def test_a_phone_signs_in_by_keyboard_and_sees_every_page(browser, server):
    with visiting(browser, server, width=360) as page:
        page.goto("/console/items?view=out")
        for key in ("wrong", KEY):
            expect(page.get_by_label("Your key")).to_be_focused()
            with page.expect_navigation():
                page.keyboard.type(key + "\n")
        assert page.url.endswith("/console/items?view=out")
        with page.expect_navigation():
            for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
                page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text("Try a slate")
        for path in [*PAGES, "/slate?user=v1&q=thing&why=p050", "/items?view=never"]:
            settled(page, path)
            unnamed = "fields => fields.filter(f => !f.labels.length && !f.ariaLabel).length"
            assert not page.locator("input:visible, select, textarea").evaluate_all(unnamed)
        page.get_by_role("button", name="Sign out").click()
        page.goto("/console")
        expect(page.get_by_label("Your key")).to_be_visible()


def test_an_empty_log_with_no_key_and_no_rules(browser, model_path, tmp_path):
    says = ["No slates in the last 7 days", "a new visitor", "No slates were shown", "Picked for you", "No rules hold"]
    says += ["Nothing has been changed", "No experiment", "Next: name your site"]
    with ConsoleServer(model_path, tmp_path) as server, visiting(browser, server) as page:
        for path, words in zip(PAGES, says, strict=True):
            expect(settled(page, path).locator("main")).to_contain_text(words)
        assert not page.get_by_role("button", name="Sign out").count()
        settled(page, "/rules?change=new").get_by_role("button", name="Try it").click()
        expect(page.get_by_label("as text")).to_have_value("min_new_items = 2\n")
        assert len(shown(settled(page), "details[open] .after")) == 10


def test_files_that_cannot_be_loaded_leave_the_overview_working(model_path, tmp_path):
    (rules := tmp_path / "rules.toml").write_text("max_per_category = many")
    site = Site(ServeConfig(model_path, rules), tmp_path, None)
    Store(tmp_path / "store.sqlite")

    def page(name):
        return site.page(ConsoleRequest(name, {}, {"reload": "a <fault>"}, "", False))

    wait_until(lambda: "is not TOML" in page("slate").content)
    assert page("").status == 200 and "a &lt;fault&gt;" in page("").content
    rules.write_text("max_per_category = 2")
    wait_until(lambda: "a new visitor" in page("slate").content)
    site.close()


def test_the_overview_counts_the_traffic_and_shows_faults(page, server):
    rows = cells(settled(page, ""), "#placements")
    assert rows == {
        "Home page": ["9", "8", "88.9", "0", "2", "€20.00"],
        "Cart": ["4", "4", "100.0", "0", "2", "€20.00"],
    }
    service = " ".join(page.locator("#service").inner_text().split())
    assert all(words in service for words in ("No faults", " ms", "1 refused, 0 failed", "Unknown items 1 "))
    assert "Unknown users 8% of 13 slates" in service
    with page.expect_navigation():
        page.get_by_label("Block", exact=True).select_option(label="Cart")
    assert list(cells(settled(page), "#placements")) == ["Cart"]
    expect(page.locator(".card").first).to_contain_text("Slates shown 4", use_inner_text=True)
    page.get_by_role("link", name="24 hours").click()
    expect(page.locator(".bars").first.locator("div")).to_have_count(24)
    server.rules.write_text("max_per_category = many")
    expect(page.get_by_role("alert")).to_contain_text("rules.toml is not TOML")  # with no reload
    expect(page.get_by_role("alert")).to_contain_text("Shoppers still get slates")
    server.rules.write_text(RULES)
    wait_until(lambda: not server.health()["faults"])


def test_items_are_shown_never_shown_or_kept_out(page, server):
    products = server.service.reloader.current.model.catalogue.product_ids
    counts = Counter(products(pl.Series([item["item_id"] for slate in server.logged() for item in slate["items"]])))
    most = sorted(counts, key=lambda item: (-counts[item], item))
    assert shown(settled(page, "/items"), "#items") == most[:25]
    assert next(iter(cells(page, "#items").values()))[:2] == ["13", "100.0%"]
    expect(page.locator("#items b").first).to_have_text(HOSTILE)
    page.get_by_role("link", name="Kept out").click()
    out = shown(settled(page), "#items")
    assert sorted(out) == ["p052", "p054", "p056", "p058", "p092"]  # p050 has a size in another category.
    assert Counter(row[1] for row in cells(page, "#items").values()) == {"Rule: Never show c5-0": 4, "Sold out": 1}
    page.get_by_role("link", name="Never shown").click()
    never = shown(settled(page), "#items")
    while page.get_by_role("link", name="Next", exact=True).count():
        page.get_by_role("link", name="Next", exact=True).click()
        never += shown(settled(page), "#items")
    assert sorted([*never, *out, *counts]) == sorted(set(products(pl.Series([f"p{item:03}" for item in range(120)]))))
    page.get_by_label("Search all items").fill("THÏNG 92")
    page.keyboard.press("Enter")
    expect(page.locator("#items tbody tr")).to_contain_text(["Sold out"])
    page.set_viewport_size({"width": 360, "height": 700})
    assert cells(settled(page, "/items?order=revenue"), "#items").popitem()[1][-1] == "€0.00"
    for name in ("Purchases", "Revenue"):
        expect(page.get_by_role("link", name=name)).to_be_visible()


def test_a_preview_is_the_servers_slate_and_leaves_no_trace(page, server):
    def traces():
        with sqlite3.connect(server.log / "store.sqlite") as store:
            return list(store.iterdump()), {file: file.read_bytes() for file in server.log.glob("*.jsonl")}

    server.service.live.save_slates()
    before = traces()
    settled(page, "/slate").get_by_label("User", exact=True).fill("v3")
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("user v3")
    with page.expect_navigation():
        page.get_by_label("Block", exact=True).select_option(label="Cart")
    page.get_by_label("Item", exact=True).fill("THEME 4 thing 42")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Add Thing 42 of theme 4").click()
    expect(page.locator("#context")).to_contain_text("Thing 42")
    preview, pinned = shown(settled(page), ".slate"), page.locator('.slate [data-item="p007"]')
    assert "Pinned" in pinned.inner_text() and HOSTILE in pinned.inner_text() and not pinned.locator("img").count()
    expect(page.locator(".slate img")).to_have_count(len(preview) - 1)
    assert "Goes with these items" in page.locator(".slate").inner_text()
    reasons = {"p052": "Never show c5-0", "p092": "Sold out", "p042": "stands beside", "p007": "slot 2", "x": "no such"}
    address = page.url.partition("/console")[2]
    for item, words in reasons.items():
        expect(settled(page, f"{address}&why={item}").locator("#why")).to_contain_text(words)
    assert traces() == before
    assert preview == server.items("v3", placement="basket", context=["p042"])


def test_a_rule_is_costed_and_tried(page, server, named):
    model, settings = purerec.load(named), {"k": 6, **PLAIN["plan"]}
    model = with_items(model, {"p092": {"in_stock": False}})
    costs = dict(model.plan(rules=server.rules, **settings).costs().select("rule", "cost").rows())
    rows = cells(settled(page, "/rules"), "#in-force")
    assert rows[f"Pin {HOSTILE} to slot 2"][1] == f"{costs['pin (p007)']:.1%}" != "0.0%"
    assert rows["All together"][1] == f"{costs['all rules']:.1%}"
    assert rows["Boost brand = brand 1 by ×2, until 2020-01-01"][1] == "ended"
    page.get_by_role("button", name="Try without: Pin").click()
    expect(page.locator("#trial")).to_contain_text(f"rises by {costs['pin (p007)']:.1%}")
    page.get_by_label("Item", exact=True).fill("thing 113 of theme 11")
    page.get_by_label("First day").fill("2099-12-01")
    page.keyboard.press("Enter")
    expect(page.locator("#trial")).to_contain_text("Added Pin Thing 113 of theme 11 to slot 1, from 2099-12-01")
    page.get_by_label("Another user's id").fill("v500")
    page.keyboard.press("Enter")
    expect(page.locator("summary")).to_have_text(["User v500"] * 2)  # for today, and for that day
    changed = tomllib.loads(text := page.get_by_label("as text").input_value())
    assert text.startswith("# for the spring") and changed["pin"][0].pop("start") == date(2099, 12, 1)
    assert changed["pin"] == [{"item": "p113", "slot": 1}]
    for side, rules in ((".before", server.rules), (".after", changed)):
        expected = model.recommend("v500", seed=0, rules=rules, **settings)
        assert shown(settled(page), f".outcome:has-text('From 2099') {side}") == expected["item_id"].to_list()
    page.get_by_label("as text").fill("max_shows = { times = 3, days = 7 }")
    page.get_by_role("button", name="Try this text").click()
    expect(page.locator("#trial")).to_contain_text("Added Show a user one item at most 3 times in 7 days")
    page.get_by_label("as text").fill('exclude_categories = ["c5-O"]\n# </textarea>')
    page.get_by_role("button", name="Try this text").click()
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'c5-")
    expect(page.get_by_label("as text")).to_have_value('exclude_categories = ["c5-O"]\n# </textarea>')
    assert server.rules.read_text() == RULES and not server.service.live.store.latest_rule_revision()


@pytest.mark.parametrize("given", ["", "-1", "9" * 5000, "%00", "%FF%ED%A0%80", "(.*[", "%20", "%3Cb%3E%22"])
def test_any_field_of_any_page_may_hold_anything(server, given):
    names = ["period", "view", "order", "page", "placement", "q", "user", "item", "why", "draw", "arm", "change"]
    names += ["draft", "goal", "experiment", "applied", "edit", "last", "undone"]
    for path in (*PAGES, "/find"):
        text = html(server, f"{path}?" + "&".join(f"{name}={given}" for name in names[:: 3 if len(given) > 99 else 1]))
        assert '<b>"' not in text
