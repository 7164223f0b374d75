"""A merchandiser's jobs in a real browser, from an empty start to the API's slates."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

import purerec
from purerec.upkeep.status import JobStatus, write_status
from tests.serve.console.consoles import PLAIN, ConsoleServer, add, apply, cells, pick, settled, shown, visiting
from tests.serve.running import wait_until

SITE = "https://shop.test"


@pytest.fixture(scope="module")
def shared(named, tmp_path_factory):
    with ConsoleServer(named, tmp_path_factory.mktemp("log"), listen={"origins": (SITE,)}, **PLAIN) as server:
        yield server


@pytest.fixture
def page(browser, shared):
    """Each test starts with no rules."""
    with visiting(browser, shared, permissions=["clipboard-read"]) as page:
        if settled(page, "/rules").get_by_label("as text").input_value():
            page.get_by_label("as text").fill("")
            page.get_by_role("button", name="Try this text").click()
            apply(page, shared)
        yield page


def block(server, name, **body):
    return server.slate("v1", "page", blocks=[name], **body)["blocks"][name]


def ids(slate):
    return [item["item_id"] for item in slate["items"]]


def test_a_pin_is_picked_tried_applied_and_undone(page, shared):
    usual = shared.items("v1")
    pick(page, "Item", "thïng 113", "p113")
    expect(page.locator(".offers img")).to_have_count(1)
    add(page, Slot="2")
    way, size = re.search(r"(falls|rises) by (\S+)", settled(page).locator("#trial").inner_text()).groups()
    assert shared.items("v1") == usual
    apply(page, shared)
    assert shared.items("v1")[1] == "p113"
    assert cells(settled(page), "#in-force")["Pin Thing 113 of theme 11 to slot 2"][1] == "-" * (way == "rises") + size

    add(page, "Keep out an item", Item=usual[0])
    apply(page, shared)
    settled(page, "/history").get_by_role("button", name="Undo").nth(1).click()
    expect(page.locator(".history > li").first).to_contain_text("Dropped Pin Thing 113")
    wait_until(lambda: "p113" not in shared.items("v1"))
    assert usual[0] not in shared.items("v1")
    with page.expect_download() as saved:
        settled(page, "/rules").get_by_role("link", name="Download").click()
    assert saved.value.path().read_text() == f'exclude_items = ["{usual[0]}"]\n'


def test_a_mistake_is_named_beside_its_field_and_loses_nothing(page):
    typed = "# mine\nmax_per_category = 3\n"
    page.get_by_label("as text").fill(typed)
    mistakes = [
        ("Pin an item", {"Item": "p11", "Slot": "7", "Last day": "2020-01-01"}, ["No item has", "1 to 6", "passed"]),
        ("Keep out an item", {"Item": ""}, ["pick an item"]),
        ("Keep out a category", {"Category": "c5-O"}, ["Did you mean"]),
        ("Boost or bury", {"Which": "nothing", "Factor": "1,000"}, ["No item has the category", "from 0.01"]),
        ("Share of slots", {"At most, %": "10", "Which": ""}, ["below “At least”", "Say which"]),
        ("Cap", {"At most": "1.5"}, ["whole number"]),
        ("New items", {"Items new to the user, at least": "many"}, ["whole number"]),
    ]
    for tab, fields, messages in mistakes:
        add(page, tab, **fields)
        for (label, value), message in zip(fields.items(), messages, strict=True):
            field = page.get_by_label(label, exact=True)
            expect(field).to_have_accessible_description(re.compile(message))
            expect(field).to_have_value(value)
        expect(page.get_by_label("as text")).to_have_value(typed)
    page.get_by_label("as text").fill(typed + "pin = [")
    add(page, **{"Items new to the user, at least": "1"})
    expect(page.get_by_label("as text")).to_have_accessible_description(re.compile("not TOML"))
    page.get_by_label("as text").fill(typed + "stock = 'other.csv'")
    add(page)
    expect(page.get_by_label("as text")).to_have_accessible_description(re.compile("stock file cannot be named"))
    page.get_by_label("as text").fill(typed)
    add(page)
    expect(page.get_by_label("as text")).to_have_value(typed + "min_new_items = 1\n")


def test_a_carts_rule_goes_without_the_shops_rule_of_that_kind(page, shared):
    add(page, "Cap", **{"At most": "2"})
    page.get_by_label("Where").select_option(label="Cart")
    add(page, **{"At most": "1"})
    apply(page, shared)

    def most_of_one_category():
        items = shared.items("v1", placement="basket", context=["p031", "p032"])
        categories = [(item[1:3], int(item[3]) % 2) for item in items]
        return max(map(categories.count, categories))

    assert most_of_one_category() == 1
    page.get_by_role("button", name="Try without: At most 1 item of one category (Cart)").click()
    apply(page, shared)
    assert most_of_one_category() == 2
    expect(page.get_by_label("as text")).to_have_value("max_per_category = 2\n")


def test_a_block_and_a_pairing_are_made_and_reach_the_site(page, shared):
    form = settled(page, "/blocks").locator("#block-form")
    form.get_by_label("Title").fill("Similar")
    form.get_by_label("How many").fill("0")
    form.get_by_role("button").click()
    expect(form.get_by_role("alert")).to_have_text([re.compile("is taken"), re.compile("whole number")])
    for label, value in {"Title": "Idées <cadeaux>", "How many": "3", "Only the category": "c4-1"}.items():
        form.get_by_label(label, exact=True).fill(value)
    form.get_by_role("button").click()
    preview = shown(settled(page), "details[open] .after")
    assert len(preview) == 3 and set(preview) <= {"p041", "p043", "p045", "p047", "p049"}
    pick(page, "Beside", "thing 33", "p033")
    pick(page, "Show", "117", "p117")
    page.get_by_role("button", name="Preview the pairing").click()
    expect(page.locator("summary").first).to_contain_text("beside Thing 33")
    assert shown(settled(page), "details[open] .after")[0] == "p117"
    apply(page, shared)
    made = block(shared, "idees-cadeaux")
    assert made["title"] == "Idées <cadeaux>" and {int(item[1:]) // 10 for item in ids(made)} == {4}
    assert ids(block(shared, "bought-together", context=["p033"]))[0] == "p117"
    assert "p117" not in ids(block(shared, "bought-together", context=["p032"]))
    settled(page).get_by_role("button", name="Copy: The tag of Idées").click()
    assert page.evaluate("navigator.clipboard.readText()") == '<div data-purerec="idees-cadeaux"></div>'

    asked = {"blocks": [{"name": "idees-cadeaux"}, {"name": "a-typo"}]}
    shared.client.post("/v1/browser/page", json=asked, headers={"Origin": SITE}).raise_for_status()
    expect(settled(page, "/setup").locator(".note")).to_contain_text("a-typo")
    expect(page.locator("#steps h2")).to_have_text("Next: hear what shoppers view")
    assert cells(page, "#site-blocks") == {"Idées <cadeaux>": ["1", "1", "0", "0"]}
    assert f'src="{shared.client.base_url.join("/purerec.js")}"' in page.locator("#script-tag").input_value()
    wait_until(lambda: "Idées <cadeaux>" in cells(settled(page, ""), "#placements"))
    listed = shown(settled(page, "/items?placement=idees-cadeaux"), "#items")
    assert set(ids(made)) - {"p041"} <= set(listed) <= {"g40", "p043", "p045", "p047", "p049"}

    settled(page, "/blocks").get_by_role("link", name="Edit Idées").click()
    form.get_by_label("How many").fill("2")
    form.get_by_role("button").click()
    page.get_by_role("button", name="Remove: Pin").click()
    apply(page, shared)
    assert len(ids(block(shared, "idees-cadeaux"))) == 2
    assert "p117" not in ids(block(shared, "bought-together", context=["p033"]))
    settled(page).get_by_role("button", name="Remove Idées").click()
    apply(page, shared)
    assert shared.post("page", user_id="v1", blocks=["idees-cadeaux"]).status_code == 422


def test_dated_rules_are_each_tried_and_change_over_at_midnight(page, shared, monkeypatch):
    first = datetime.now(UTC).date() + timedelta(2)
    second = first + timedelta(1)
    for item, day in (("p113", first), ("p114", second)):
        add(page, **{"Item": item, "First day": str(day), "Last day": str(day)})
    for item, day in (("p113", first), ("p114", second)):
        assert shown(settled(page), f".outcome:has-text('From {day}') .after")[0] == item
    apply(page, shared)
    assert not {"p113", "p114"} & set(shared.items("v1"))

    class Clock(datetime):
        @classmethod
        def now(cls, zone):
            return moment

    moment = datetime(second.year, second.month, second.day, tzinfo=UTC) - timedelta(seconds=1)
    for module in ("recommender.rules.rules", "recommender.rules.matching", "serve.console.pages.rules"):
        monkeypatch.setattr(f"purerec.{module}.datetime", Clock)
    wait_until(lambda: shared.items("v1")[0] == "p113")
    moment += timedelta(seconds=1)
    wait_until(lambda: shared.items("v1")[0] == "p114")
    assert "p113" not in shared.items("v1")
    assert next(iter(cells(settled(page, "/rules"), "#in-force").values()))[1] == "ended"


def test_a_long_name_fits_a_phone_and_a_failed_job_shows(page, shared):
    shared.send("items", {"item_id": "p118", "name": "Käse " * 150 + "x" * 200})
    (shared.log / "upkeep").mkdir()
    write_status(shared.log, "orders", JobStatus(started=1, finished=2, succeeded=1, error="the shop is down"))
    wait_until(lambda: "p118" in shared.client.get("/console/find?q=kase").text)
    page.set_viewport_size({"width": 360, "height": 640})
    pick(page, "Item", "KASE", "p118")
    add(page)
    apply(page, shared)
    for path in (
        "/items?view=all&q=kase",
        "/rules",
        "/history",
        "/blocks",
        "/slate?why=p118&item=p118&placement=basket",
    ):
        rows = settled(page, path).locator("main :is(tr, li, p, h2)").filter(has_text="Käse")
        assert 0 < max(rows.evaluate_all("rows => rows.map(row => row.offsetHeight)")) < 400, path
    expect(settled(page, "/setup").locator("#jobs")).to_contain_text("Failed")
    expect(page.get_by_role("alert")).to_contain_text("latest orders and stock could not be read")
    write_status(shared.log, "orders", JobStatus())


def test_the_file_and_the_console_both_count_and_a_restart_keeps_them(browser, named, tmp_path):
    best = next(
        item for item in purerec.load(named).plan(6).most_shown()["item_id"] if item[0] == "p" and item[3] > "1"
    )
    stock = "".join(f"p{item:03},{int(f'p{item:03}' != best)}\n" for item in range(120))
    (tmp_path / "stock.csv").write_text(f"item_id,stock\n{stock}")
    (rules := tmp_path / "rules.toml").write_text('stock = "stock.csv"\n')
    with ConsoleServer(named, tmp_path / "log", rules=rules, **PLAIN) as server, visiting(browser, server) as page:
        assert [row[1] for row in cells(settled(page, "/items?view=out"), "#items").values()] == ["Sold out"]
        settled(page, "/rules").get_by_role("button", name="Try without: Show only what the stock").click()
        expect(page.locator("#trial li", has_text=best).first).to_contain_text("0.0% →")
        server.send("items", {"item_id": "p114", "in_stock": False})
        wait_until(lambda: len(shown(settled(page, "/items?view=out"), "#items")) == 2)
        add(settled(page, "/rules"), Item="p114")
        expect(page.locator("#trial")).to_contain_text("its pin does nothing for now. Sold out.")
        expect(page.locator("#trial h3")).to_contain_text("stays the same")
        add(page, Item="p113")  # It takes the same slot.
        apply(page, server)
        expect(page.locator("#differs")).to_be_visible()
        rules.write_text('stock = "stock.csv"\n[[pin]]\nitem = "p115"\nslot = 2\n')
        wait_until(lambda: server.items("v1")[:2] == ["p113", "p115"])
        wait_until(lambda: "An edit of the rules file" in settled(page, "/history").inner_text("main"))
    rules.write_text('stock = "stock.csv"\n[[pin]]\nitem = "p116"\nslot = 2\n')
    with ConsoleServer(named, tmp_path / "log", rules=rules, **PLAIN) as server:
        assert server.items("v1")[:2] == ["p113", "p116"] and best not in server.items("v1")
