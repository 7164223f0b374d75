"""purerec.js in Chromium, on pages of another origin than the service's."""

import gzip
import json
import re
import socket
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from purerec.data.ledger import read_ledger
from tests.browser import open_browser
from tests.serve.browser.sites import HOSTILE, BrowserServer, theme_of, token_of
from tests.serve.console.consoles import html
from tests.serve.running import wait_until

GRANTED = 'data-consent="granted"'
STORED = "localStorage.length + sessionStorage.length + document.cookie.length"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


def publish(site, service, path, body, attributes="", script_path="/purerec.js"):
    """The policy allows the service and nothing inline, and bars writing markup from a script."""
    policy = (
        f"default-src 'none'; script-src {service}; connect-src {service}; img-src 'self'; "
        "require-trusted-types-for 'script'"
    )
    markup = (
        '<!doctype html><html lang="de"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<script src="{service}{script_path}" async {attributes}></script>{body}<footer>The end</footer>'
    )
    site.pages[path] = {"Content-Type": "text/html", "Content-Security-Policy": policy}, markup.encode()


def linked_data(item_id):
    product = {"@type": "Product", "name": item_id, "offers": [{"sku": item_id, "priceCurrency": "EUR"}]}
    return f'<script type="application/ld+json">{json.dumps({"@graph": [{"@type": "WebPage"}, product]})}</script>'


@contextmanager
def visiting(browser, site, width=1200, network_errors=False):
    """Yield a page, whose `asked` lists its requests for blocks. Fail if it has an error."""
    with browser.new_context(base_url=site.origin, viewport={"width": width, "height": 800}) as context:
        context.set_default_timeout(60_000)
        page, faults = context.new_page(), []
        page.asked = []
        page.on("request", lambda request: request.url.endswith("/page") and page.asked.append(request.post_data_json))
        page.on("console", lambda line: line.type == "error" and not network_errors and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append("a script ran"))
        yield page
    assert not faults, faults


def shown(page, block="", path=None):
    """The ids of a block's cards, once all blocks have been answered."""
    if path:
        page.goto(path)
    expect(page.locator("[data-purerec]:not([data-state])")).to_have_count(0)
    cards = page.locator(f"[data-purerec{block and f'={block}'}] [data-item-id]")
    return cards.evaluate_all("cards => cards.map(card => card.dataset.itemId)")


def push(page, *entries):
    page.evaluate("entries => (window.dataLayer ||= []).push(...entries)", entries)


def gtag(page, *words):
    page.evaluate("words => (function () { (window.dataLayer ||= []).push(arguments); })(...words)", words)


def ecommerce(event, *item_ids, **details):
    return {"event": event, "ecommerce": {"items": [{"item_id": item_id} for item_id in item_ids], **details}}


def answered(page, route="page"):
    return page.expect_response(lambda response: response.url.endswith(f"/v1/browser/{route}"))


@pytest.fixture(scope="module", autouse=True)
def warm(server):
    """The script gives up after a few seconds, and a first slate may have to compile."""
    for context in (["p002"], ["p002", "p003"]):
        blocks = list(server.service.reloader.current.blocks)
        server.post("page", user_id="v1", blocks=blocks, context=context).raise_for_status()


def test_the_script_is_small_and_cached(server):
    answer = server.as_browser("GET", "/purerec.js")
    assert answer.headers["content-encoding"] == "gzip"
    assert answer.num_bytes_downloaded == len(gzip.compress(answer.content)) < 10_000
    assert server.as_browser("GET", "/purerec.js", {"If-None-Match": answer.headers["etag"]}).status_code == 304


def test_from_a_view_to_an_order_in_the_console_on_a_phone_by_keyboard(browser, site, listed, tmp_path):
    with BrowserServer(listed, tmp_path, site.origin) as server, visiting(browser, site, width=360) as page:
        blocks = '<div data-purerec="similar" data-k="4"></div><div data-purerec="best-sellers"></div>'
        publish(site, server.address, "/", '<div data-purerec="next" data-k="4"></div>', GRANTED)
        publish(site, server.address, "/thanks", "", GRANTED)
        for item_id in (f"p{number:03}" for number in range(30, 40)):
            publish(site, server.address, f"/product/{item_id}", linked_data(item_id) + blocks, GRANTED)

        alike = shown(page, "similar", "/product/p033")
        assert [theme_of(item_id) for item_id in alike] == [3] * 4 and "p033" not in alike
        assert len(page.asked) == 1 and not {*alike} & {*shown(page, "best-sellers")}
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        region = page.get_by_role("region").first
        expect(region.get_by_role("heading")).to_have_text(region.get_attribute("aria-label"))
        expect(region.get_by_role("link").first).to_have_accessible_name(re.compile(r"Thing 3\d of theme 3 \d,00\s€"))
        wait_until(lambda: page.wait_for_timeout(50) or server.counts("seen").get("similar") == 1)

        for _ in alike:
            page.keyboard.press("Tab")
        expect(page.locator(f"[data-item-id={alike[-1]}] a:focus-visible")).to_be_in_viewport(ratio=0.99)
        page.keyboard.press("Enter")
        page.wait_for_url(f"**/product/{alike[-1]}")
        shown(page)
        assert [theme_of(item_id) for item_id in shown(page, path="/")] == [3] * 4

        for _ in range(2):
            page.goto("/thanks")
            with answered(page, "events"):
                gtag(page, "event", "purchase", {"transaction_id": 1001, "value": 500, "items": [{"id": alike[-1]}]})
        store = server.service.live.store
        assert read_ledger([store]).sales().is_empty() and read_ledger([store]).reports["order_id"].to_list() == [
            "1001"
        ]

        order = {"user_id": "ann", "item_id": alike[-1], "event": "purchase", "order_id": "#1001", "price": 77}
        server.send("events", order)
        rows = re.findall(r"<tr.*?</tr>", html(server, "/items?order=revenue"), re.DOTALL)
        assert any(f"Thing {int(alike[-1][1:])} of" in row and re.search(r"\b77\b", row) for row in rows)
        feedback = read_ledger([store]).feedback
        assert feedback.select("item_id", "event").rows() == [(alike[-1], "click")]
        assert read_ledger([store]).sales()["slate_id"].to_list() == feedback["slate_id"].to_list()


def test_nothing_is_stored_without_consent(browser, site, server):
    publish(site, server.address, "/plain", '<div data-purerec="recently-viewed"></div>')
    with visiting(browser, site) as page:
        assert shown(page, path="/plain") == []
        with answered(page):
            push(page, ecommerce("view_item", "p042"))
            gtag(page, "consent", "default", {"analytics_storage": "denied"})
        assert page.evaluate(STORED) == 0 and not page.context.cookies()
        assert shown(page, path="/plain") == []

        with answered(page):
            push(page, ecommerce("view_item", "p053"))
        gtag(page, "consent", "update", {"analytics_storage": "granted"})
        wait_until(lambda: page.evaluate(STORED) == 1)
        page.goto("/plain")
        gtag(page, "consent", "default", {"analytics_storage": "denied"})
        assert shown(page) == ["p053"]

        page.evaluate("purerec.push({consent: false})")
        expect(page.locator("[data-item-id]")).to_have_count(0)
        assert page.evaluate(STORED) == 0


def test_a_customer_signs_in_and_out(browser, site, server):
    server.send("events", {"user_id": "eve", "item_id": "p064", "event": "view"})
    block = '<div data-purerec="recently-viewed"></div>'
    publish(site, server.address, "/out", block, GRANTED)
    publish(site, server.address, "/seen", linked_data("p075") + block, GRANTED)
    publish(site, server.address, "/in", block, f'{GRANTED} data-customer="{token_of("eve")}"')
    with visiting(browser, site) as page:
        shown(page, path="/seen")
        assert set(shown(page, path="/in")) == {"p064", "p075"}
        assert shown(page, path="/out") == []


def test_it_follows_a_single_page_application(browser, site, server):
    publish(site, server.address, "/app", linked_data("p012") + '<main><div data-purerec="similar" data-k="3"></div>')
    with visiting(browser, site) as page:
        assert {theme_of(item_id) for item_id in shown(page, path="/app")} == {1}

        # The router leaves the first page's JSON-LD behind.
        page.evaluate("history.pushState({}, '', '/app/2'); dataLayer = []")
        push(page, {"ecommerce": None}, ecommerce("view_item", "p084"))
        expect(page.locator("[data-item-id^=p08]")).to_have_count(3)

        page.evaluate("""() => {
            const block = document.createElement("div");
            Object.assign(block.dataset, {purerec: "similar", item: "p084", k: 2, more: "More"});
            document.querySelector("main").append(block);
        }""")
        page.get_by_role("button", name="More").click()
        expect(page.locator("[data-item-id]")).to_have_count(7)
        assert len(set(shown(page))) == 7

        page.go_back()
        expect(page.locator("[data-item-id^=p01]")).to_have_count(3)
        asked = len(page.asked)
        page.evaluate("history.replaceState({}, '', '?size=2#reviews'); document.body.append('more text')")
        page.wait_for_timeout(300)
        assert len(page.asked) == asked


def test_text_stays_text_in_plain_cards_and_in_a_template(browser, site, server):
    where = """data-where='{"item_id": ["p007", "p008"]}'"""
    template = (
        f'<section data-purerec="best-sellers" {where} hidden><h3 data-field="title"></h3><ul><template><li>'
        '<a data-field="url"><img data-field="image" alt=""><b data-field="name"></b></a><i data-field="colour"></i>'
        '<u data-field="cost">?</u></li></template></ul></section>'
    )
    publish(site, server.address, "/cards", f'<div data-purerec="for-you" {where}></div>')
    publish(site, server.address, "/own", template)
    publish(site, server.address, "/links", template, 'data-url="javascript:{item_id}" data-image="/i/{name}.svg"')
    with visiting(browser, site) as page:
        for path in ("/cards", "/own"):
            assert sorted(shown(page, path=path)) == ["p007", "p008"]
            expect(page.locator("[data-item-id=p007]")).to_contain_text(HOSTILE)
            addresses = page.locator("[data-purerec] :is([href], [src])").evaluate_all(
                "e => e.map(e => e.href ?? e.src)"
            )
            assert addresses == [f"{site.origin}/product/p008", f"{site.origin}/p008.svg"]
        expect(page.locator("ul > li[data-item-id=p008]")).to_have_text("Thing 8 of theme 0red")
        expect(page.get_by_role("heading")).to_have_text(server.service.reloader.current.blocks["best-sellers"].title)
        with answered(page):  # as a router does that keeps copies of pages
            page.evaluate("document.body.replaceWith(document.body.cloneNode(true))")
        page.wait_for_timeout(100)
        assert sorted(shown(page)) == ["p007", "p008"]
        shown(page, path="/links")
        assert not page.locator("[href]").count() and page.locator("img[src*='/i/%3Cimg%20src']").count() == 1


@pytest.mark.parametrize("fault", ["down", "slow", "another origin"])
def test_a_failing_service_leaves_no_gap_and_no_error(browser, site, server, fault):
    """The browser may still have the script from before."""
    script = {"Content-Type": "text/javascript"}, server.as_browser("GET", "/purerec.js").content
    site.pages["/slow/purerec.js"] = script
    blocks = '<div data-purerec="for-you"></div><div data-purerec="similar"><p>Our own picks</p></div>'
    with socket.socket() as closed, visiting(browser, site, network_errors=True) as page:
        closed.bind(("127.0.0.1", 0))
        service = {"down": f"http://127.0.0.1:{closed.getsockname()[1]}", "slow": site.origin}.get(
            fault, server.address
        )
        if fault == "down":
            page.route("**/purerec.js", lambda route: route.fulfill(headers=script[0], body=script[1]))
        publish(site, service, "/failing", blocks, GRANTED, "/slow/purerec.js" if fault == "slow" else "/purerec.js")
        origin = site.origin.replace("localhost", "127.0.0.1") if fault == "another origin" else site.origin
        page.goto(f"{origin}/failing")
        footer = page.locator("footer").bounding_box()
        assert shown(page) == [] and page.locator("footer").bounding_box() == footer
        assert page.locator("[data-purerec=for-you]").evaluate("block => block.offsetHeight") == 0
        expect(page.get_by_text("Our own picks")).to_be_visible()
        page.wait_for_timeout(200)
        assert len(page.asked) == 1
