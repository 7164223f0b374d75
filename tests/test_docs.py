"""The manual's examples, run as written on a small shop's files."""

import re
import shlex
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import polars as pl
import pytest

import purerec
from purerec.cli.app import app
from tests.browser import open_browser
from tests.serve.browser.sites import ShopSite
from tests.serve.running import PUREREC, Server, wait_until

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/**/*.md")]


def run_command(words, namespace, servers):
    if words[0] in ("serve", "up"):
        # The same server, on a free port.
        model, *options = ["shop.purerec"] * (words[0] == "up") + words[1:]
        options = [word for word in options if word not in ("--port", "8000")]
        server = servers.enter_context(Server(model, Path("purerec-log"), *options, verb=words[0]))
        namespace["address"] = str(server.client.base_url).rstrip("/")
        return
    done = subprocess.run([*PUREREC, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout or Path(words[words.index("--out") + 1]).exists()


def cards_of(site, markup, service):
    """The text of each card, on the shop's own page and in the service's sample shop."""
    site.pages["/"] = {"Content-Type": "text/html"}, markup.replace("https://recs.shop.example", service).encode()
    with open_browser() as browser:
        page = browser.new_page()

        def cards(address):
            page.goto(address)
            page.wait_for_selector("[data-state]", state="attached")
            return page.locator("[data-purerec=for-you] a").all_inner_texts()

        wait_until(lambda: cards(f"{service}/shop"))  # On a busy machine, the script may give up on the first page.
        return cards(f"{service}/shop"), cards(site.origin)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def run_page(page, site=None):
    """
    With a `site`, that is the shop, and the page's markup is opened there. An example that needs a cluster or an
    extra is fenced as `console` or `py`, and is not run.
    """
    namespace, text = {"address": ""}, (ROOT / page).read_text()
    text = text.replace("https://shop.example", site.origin) if site else text
    blocks = re.findall(r"```(sh|python|toml|html)\n(.*?)```", text, re.DOTALL)
    assert blocks
    with ExitStack() as servers:
        for language, code in blocks:
            if language == "toml":
                Path(code.split()[1]).write_text(code)
            elif language == "html":
                namespace["cards"] = cards_of(site, code, namespace["address"])
            elif language == "python":
                exec(code.replace("http://127.0.0.1:8000", namespace["address"]), namespace)
            else:
                for command in re.findall(r"^purerec (?!demo)(.*)", code, re.MULTILINE):
                    run_command(shlex.split(command, comments=True), namespace, servers)
    return namespace


def as_orders(events):
    """The events, with each user's gathered into one order every two weeks."""
    orders = events.with_columns(pl.col("timestamp").dt.truncate("2w").dt.offset_by("9h"))
    return orders.with_columns(order_id=pl.format("{}-{}", "user_id", "timestamp"))


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/recommending.md", "docs/pages.md", "docs/models.md"])
def test_examples_run(page, shop, folder):
    for name, table in shop._replace(events=as_orders(shop.events))._asdict().items():
        table.write_csv(f"{name}.csv")
    run_page(page)


def test_the_readme_leads_from_two_exports_to_a_page(shop, folder):
    shop.events.write_csv("orders.csv")
    shop.items.with_columns(name=pl.format("Thing {}", "item_id"), url=pl.format("/{}", "item_id")).write_csv(
        "products.csv"
    )
    with closing(ShopSite()) as site:
        for cards in run_page("README.md", site)["cards"]:
            assert len(cards) == 10 and all(re.fullmatch(r"Thing p\d+\s+\d+\.\d\d", card) for card in cards)


def test_the_recipes_do_what_they_say(shop, folder):
    as_orders(shop.events).write_csv("orders.csv")
    names = {"name": pl.format("Thing {} of {}", "item_id", "category"), "image_url": pl.format("/{}.jpg", "item_id")}
    shop.items.with_columns(**names).write_csv("products.csv")
    made = run_page("docs/recipes.md")

    week = pl.read_csv("week-1.csv").join(shop.items, on="item_id")
    assert week["user_id"].value_counts()["count"].to_list() == [6] * (len(shop.users) - 1)
    assert week.group_by("user_id", "category").len()["len"].max() == 2
    assert [item["name"][-2:] for item in made["alike"]["items"]] == ["c1"] * 4
    on_page = [item["item_id"] for block in made["page"]["blocks"].values() for item in block["items"]]
    assert len({*on_page, *(item["item_id"] for item in made["more"])}) == len(on_page) + 10
    listed = [item["item_id"] for part in made["listing"] for item in part["items"]]
    assert sorted(listed) == shop.items.filter(category="c2")["item_id"].to_list()
    assert [item["item_id"] for item in made["results"]] == ["p031", "p002", "p044"]
    assert pl.read_csv("launch.csv")["item_id_1"].to_list() == ["p040"] * 30
    assert 0 < pl.read_csv("win-back.csv")["user_id"].n_unique() < len(shop.users) / 2
    extras = shop.items.filter(pl.col("item_id").is_in([item["item_id"] for item in made["extras"]]))
    assert len(extras) == 3 and extras["price"].max() <= 10
    assert 0.8 < len(pl.read_csv("mail.csv")) / len(shop.users) < 0.97
    assert "holdout" in Path("lift.html").read_text()
    assert "u001" not in purerec.load("shop.purerec").users["user_id"]
    assert "u001" not in pl.read_parquet("june.parquet")["user_id"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def headings(page):
    return re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)


def anchors(page):
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            assert anchors(target).count(anchor) == 1, f"{file}#{anchor}"


def test_the_code_cites_pages_and_sections_that_exist():
    """A citation is a page's path, with or without an anchor, or a heading in double quotes, "in", and the path."""
    files = [ROOT / "Dockerfile", ROOT / "compose.yaml", *ROOT.glob("deploy/*")]
    for folder in ("src", "tests", "benchmarks"):
        files += [file for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".js", ".html")]
    citation = re.compile(r'(?:"([^"\n]+)"\s+in\s+)?\b(docs/[\w-]+\.md)(?:#([\w-]+))?')
    cited = [(file, *found) for file in files for found in citation.findall(file.read_text(errors="replace"))]
    assert cited
    for file, heading, page, anchor in cited:
        assert (ROOT / page).exists(), f"{file} cites {page}"
        assert not heading or heading in headings(ROOT / page), f"{file} cites {heading}"
        assert not anchor or anchor in anchors(ROOT / page), f"{file} cites {anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))


def test_the_api_page_lists_every_public_name_and_command():
    text = (ROOT / "docs/api.md").read_text()
    for name in purerec.__all__:
        assert getattr(purerec, name)
        assert re.search(rf"`{name}\b", text), name
    for command in app.registered_commands:
        assert f"`purerec {command.callback.__name__}" in text
