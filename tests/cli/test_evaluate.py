import json
import re
import subprocess
from pathlib import Path

import httpx
import polars as pl
import pytest
from typer.testing import CliRunner

import purerec.evaluation
from purerec.cli.app import app
from purerec.data.journey import load_journey
from tests.browser import open_browser, open_page
from tests.serve.running import PUREREC, environment, wait_until
from tests.shop import make_shop

CASES = Path(__file__).parents[1] / "cases" / "input"
AWKWARD = "<script>$5 & $6</script>日本"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_report_shows_the_figures_offline_and_keeps_users_text_as_text(tmp_path):
    shop = make_shop(users=60, items=40, events_per_user=20)
    shop.events.write_csv(tmp_path / "events.csv")
    shop.items.with_columns(pl.col("category").replace("c1", AWKWARD)).write_csv(tmp_path / "items.csv")
    (tmp_path / "now.csv").write_text("best,sold\np001,9\np002,7\np 3,5\n")
    report = tmp_path / "report.html"
    done = run(
        "evaluate",
        tmp_path / "events.csv",
        "--items",
        tmp_path / "items.csv",
        "--json",
        "--report",
        report,
        "--placement",
        "Home",
        "--baseline",
        tmp_path / "now.csv",
        "--column",
        "baseline.item=best",
    )
    found = json.loads(done.stdout)
    policies = {name: score for name, score in found["policies"].items() if name != f"influence {found['influence']:g}"}
    with open_page(report, width=400) as page:
        assert page.locator("#policies tbody th").all_inner_texts() == list(policies)
        assert "such as 'p 3', were unknown" in page.locator("main ul").first.inner_text()
        assert policies["current slates"]["reach"] == pytest.approx(2)
        first = page.locator("#policies tbody td").first.inner_text()
        assert first.startswith(f"{policies['default']['matched_revenue']['value']:.2f}")
        assert [figure.bounding_box()["height"] > 100 for figure in page.locator("figure svg").all()] == [True] * 6
        assert AWKWARD in page.locator("svg text").all_text_contents()
        assert page.locator("script").count() == 0
        assert "incremental" in page.locator(".note").inner_text()


@pytest.mark.parametrize(
    "log",
    [
        (CASES / "time-epoch-ms" / "events.csv").read_text(),
        "user,item,time\na,x,2024-01-01\na,y,2024-01-02\nb,x,2024-01-03\nc,y,2024-01-09\n",
        "user,item,time,click\na,x,2024-01-01,1\nb,y,2024-01-01,0\nb,x,2024-01-09,0\n",
    ],
    ids=["a hundred rows", "only a cold user returns", "nobody returns"],
)
def test_a_tiny_log_still_gets_a_table_and_a_report(tmp_path, log):
    (tmp_path / "events.csv").write_text(log)
    done = run("evaluate", tmp_path / "events.csv", "--report", tmp_path / "report.html")
    assert "Read the intervals" in done.stdout or "nobody can be scored" in done.stdout
    assert "nan" not in done.stdout
    assert ">nan" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["events.csv", "missing/report.html"])
def test_a_report_path_is_checked_before_any_work(tmp_path, name):
    with pytest.raises(purerec.InputError, match=r"a report is an HTML file|there is no folder"):
        run("evaluate", tmp_path / "absent.csv", "--report", tmp_path / name)


def check_the_demo_shop(address):
    """A household signs in, follows a recommendation and orders it. The page's policy would log anything inline."""
    with open_browser() as browser:
        page, faults = browser.new_page(viewport={"width": 360, "height": 800}), []
        page.set_default_timeout(120_000)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.goto(address)
        page.get_by_role("button", name="Household").last.click()
        habit = page.locator("[data-purerec=buy-again] a").first
        wait_until(lambda: page.reload() and page.wait_for_selector("[data-state]", state="attached") and habit.count())
        name, price = habit.inner_text().splitlines()
        habit.click()
        assert page.locator("article").inner_text().split("\n")[1:4:2] == [name, price]
        page.get_by_role("button", name="Add to cart").click()
        with page.expect_request(lambda request: '"event":"purchase"' in (request.post_data or "")):
            page.get_by_role("button", name="Place the order").click()
        page.get_by_role("navigation").get_by_role("link").nth(1).click()
        page.wait_for_selector(".grid img")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360 and not faults


def check_the_demo_serves(out):
    """On the model that is there already, with a log that is marked, grows, and is gone afterwards."""
    (out / "temporary").mkdir()
    command = [*PUREREC, "demo", "--serve", "--port", "0", "--households", "20", "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(TMPDIR=str(out / "temporary"))) as demo:
        try:
            shop, address = re.findall(r"http\S+", demo.stdout.readline().decode())
            wanted = {"Simulated traffic", "Slates shown", "Cart", "99 in 100 within"}

            def found_all():  # The page fills in as the log is read.
                page = httpx.get(address, trust_env=False, timeout=120).text
                wanted.difference_update([words for words in wanted if words in page])
                return not wanted

            wait_until(found_all)
            assert "0 refused" in httpx.get(address, trust_env=False, timeout=120).text
            check_the_demo_shop(shop)
        finally:
            demo.terminate()
    assert demo.returncode == 0 and not list((out / "temporary").iterdir())


def test_the_demo_writes_what_it_shows_and_replaces_only_its_own(tmp_path, monkeypatch, capfd):
    evaluate, results = purerec.evaluation.evaluate, []

    def evaluate_once(*data, **settings):
        results[:] = results or [evaluate(*data, **settings)]
        return results[0]

    monkeypatch.setattr(purerec.evaluation, "evaluate", evaluate_once)
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        shown = run("demo", "--households", 20, "--out", tmp_path).stdout
    assert all(words in " ".join(shown.split()) for words in ("influence 1", "buy-again", "simulated", "Milk"))
    assert "A cart with" in shown and "The product page of" in shown
    slates = pl.read_csv(tmp_path / "slates.csv", infer_schema=False)
    again = purerec.load(tmp_path / "model.purerec").recommend(seed=0)
    assert slates.select("slate_id", "item_id").equals(again.select("slate_id", "item_id"))
    assert "simulated" in (tmp_path / "report.html").read_text()

    check_the_demo_serves(tmp_path)
    assert "the experiment costs about" in capfd.readouterr().err

    (tmp_path / "slates.csv").write_text("edited")
    with pytest.raises(purerec.InputError, match=r"slates\.csv is not as a demo left it"):
        run("demo", "--out", tmp_path)
    assert [(tmp_path / name).read_text() for name in ("notes.txt", "slates.csv")] == ["mine", "edited"]


def test_the_demo_leaves_another_model_alone(model_path, tmp_path):
    purerec.load(model_path).save(tmp_path / "model.purerec")
    with pytest.raises(purerec.InputError, match=r"model\.purerec is not as a demo left it"):
        run("demo", "--out", tmp_path)


def test_the_journey_holds_paid_goods_with_names():
    journey = load_journey(households=30)
    assert len(journey.users) == 30 and (journey.events["revenue"] > 0).all()
    assert journey.items["name"].null_count() < 10 and "FUEL" not in journey.items["department"]
