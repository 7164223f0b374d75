"""A real server with its console, and a browser's way through it."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect

from purerec.serve import ListenConfig, ServeConfig
from purerec.serve.console.site import Site
from tests.serve.running import ThreadServer, wait_until

KEY = "a-key-of-sixteen-or-more"
PAGES = ["", "/slate", "/items", "/blocks", "/rules", "/history", "/experiments", "/setup"]
PLAIN = {"k": 6, "plan": {"explore": 0.0, "influence": 0.0}}  # Its slates have no chance in them.
PICTURES = "https://pictures.test"
HOSTILE = '<img src=x onerror=alert(1)> "&amp;" {{ 7 * 7 }}'
_PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
_REFUSED = re.compile("status of (403|422)")  # A wrong key, or a mistake in a form.

expect.set_options(timeout=120_000)


class ConsoleServer(ThreadServer):
    """The pages come from threads and not from a process, which spares the imports."""

    def __init__(self, model, log, keys=(), store=None, listen=None, **config):
        super().__init__(model, log, store, listen=ListenConfig(keys=keys, **(listen or {})), console=self, **config)
        self.client.headers.update({"X-API-Key": keys[0]} if keys else {})
        self.site = Site(ServeConfig(model, **config), log, store)

    def page(self, request):
        return self.site.page(request)

    def __exit__(self, *error):
        super().__exit__(*error)
        self.site.close()


def html(server, path=""):
    """The page, once nothing in it is still being worked out."""
    wait_until(lambda: "data-waiting" not in server.client.get(f"/console{path}").text)
    return server.client.get(f"/console{path}").raise_for_status().text


@contextmanager
def visiting(browser, server, width=1280, **options):
    """Yield a page. Fail if it logs an error or fetches from elsewhere. The shop's pictures are answered here."""
    address, faults = str(server.client.base_url).rstrip("/"), []

    def elsewhere(route):
        if not route.request.url.startswith(PICTURES) or "referer" in route.request.headers:
            faults.append(f"fetched {route.request.url}")
        route.fulfill(body=_PICTURE, content_type="image/svg+xml")

    with browser.new_context(base_url=address, viewport={"width": width, "height": 900}, **options) as context:
        context.set_default_timeout(120_000)
        context.route(lambda url: not url.startswith(address), elsewhere)
        page = context.new_page()
        page.on(
            "console", lambda line: line.type == "error" and not _REFUSED.search(line.text) and faults.append(line.text)
        )
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append("a script ran"))
        page.on("request", lambda request: KEY in request.url and faults.append("the key is in an address"))
        yield page
    assert not faults, faults


def settled(page, path=None):
    """Go to a page, or stay, and wait until the script has filled it in. It must fit the window."""
    if path is not None:
        page.goto(f"/console{path}")
    page.wait_for_load_state()
    expect(page.locator("main:not(:has([data-waiting]))")).to_be_visible()
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.url} scrolls sideways"
    return page


def shown(page, selector):
    return page.locator(f"{selector} [data-item]").evaluate_all("rows => rows.map(row => row.dataset.item)")


def cells(page, selector):
    """Each row's cells, by its heading."""
    rows = page.locator(f"{selector} tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.innerText))"
    )
    return {row[0].strip(): [cell.strip() for cell in row[1:]] for row in rows}


def pick(page, label, typed, item_id):
    """Choose an item from the list under a field."""
    page.get_by_label(label, exact=True).fill(typed)
    page.locator(f'.offers [data-pick="{item_id}"]').click()
    expect(page.get_by_label(label, exact=True)).to_have_value(item_id)


def add(page, tab=None, **fields):
    """Fill in one of the Rules page's forms, by its labels, and send it."""
    if tab:
        page.get_by_role("button", name=tab, exact=True).click()
        expect(page.locator(".tabs [aria-current]")).to_have_text(tab)
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(value)
    with page.expect_navigation():
        page.get_by_role("button", name="Try it").click()


def apply(page, *servers):
    """Apply the draft, and wait until it is in service."""
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#notices")).to_contain_text("Applied.")
    for service in (server.service for server in servers):
        wait_until(lambda s=service: s.reloader.current.inputs.revision == s.live.store.latest_rule_revision())
