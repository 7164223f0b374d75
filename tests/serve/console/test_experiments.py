"""The Experiments page, against `compare` on the whole log."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import purerec
from purerec.data import Kind
from purerec.data.logs import assignment_line, feedback_line
from purerec.data.store import Store, StoredEvent, microseconds
from purerec.recommender import RECOMMENDED
from purerec.serve.log_copy import unread_parts
from tests.serve.console.consoles import ConsoleServer, cells, html, settled, visiting
from tests.serve.running import wait_until

USERS, START = 3000, datetime.now(UTC).replace(hour=6) - timedelta(days=10)
BOUGHT = {"event": "purchase"}
SPENT = {"holdout": 10, "usual": 14, "exploring": 10}


def assign(log):
    """Users come evenly over eight days, and twice each. Those of `usual` click every other time."""
    users, lines, feedback = [], [], []
    for number in range(2 * USERS):
        user, time = f"w{number % USERS}", START + timedelta(days=8) * (number % USERS) / USERS
        arm, time = RECOMMENDED.arm_of(user), time + timedelta(minutes=number // USERS)
        about = {"slate_id": f"s{number}", "user_id": user, "time": time, "experiment": RECOMMENDED.label}
        about |= {"arm": arm.name, "arm_share": arm.share, "holdout": arm.holdout}
        lines.append(assignment_line(about, [] if arm.holdout else [{"slot": 1, "item_id": "p001"}]))
        feedback += [feedback_line(f"s{number}", "p001")] * (
            not arm.holdout and number % (2 if arm.share > 0.5 else 7) == 0
        )
        users.append((user, arm.name, time))
    for name, content in (("feedback-1.jsonl", feedback), ("assignments-1.jsonl", lines)):
        (log / "draft").write_bytes(b"".join(content))
        (log / "draft").rename(log / name)
    return users[:USERS]


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    with ConsoleServer(model_path, tmp_path_factory.mktemp("log"), arms=Path("recommended")) as server:
        yield server


def test_the_arms_are_compared_as_compare_does(browser, server, monkeypatch):
    def says_later(words):
        clock[0] += 3600
        return words in html(server, "/experiments")

    clock = [0]
    monkeypatch.setattr("purerec.serve.console.pages.experiments.monotonic", lambda: clock[0])
    monkeypatch.setattr("purerec.serve.console.background._PAUSE_FACTOR", 0)
    assert "No users yet" in html(server, "/experiments")
    users = assign(server.log)
    wait_until(lambda: not unread_parts(server.log, server.service.live.store))
    wait_until(lambda: says_later("responses to slates per user"))
    on_feedback = purerec.compare(server.log, metric="clicks")
    with visiting(browser, server, width=800) as page:
        rows = cells(settled(page, "/experiments"), "#arms")
        assert {name: row[2] for name, row in rows.items()} == {a.name: f"{a.mean.value:.3f}" for a in on_feedback.arms}

        rng, minute = np.random.default_rng(0), timedelta(minutes=5)
        orders = [(user, "p002", time + minute, round(rng.exponential(SPENT[arm]), 2)) for user, arm, time in users]
        stored = [
            StoredEvent(user, item, Kind.PURCHASE, microseconds(at), price=paid) for user, item, at, paid in orders
        ]
        store = Store(server.log / "store.sqlite")
        for user, _, _ in users[::10]:  # These sign in, so their purchases are stored under their accounts.
            store.merge(user, f"account of {user}")
        store.add_events(stored)
        expected = purerec.compare(server.log, pl.DataFrame(orders, ["user", "item", "time", "price"], orient="row"))
        wait_until(lambda: says_later("by revenue per user"))
        rows = cells(settled(page, "/experiments"), "#arms")
        for arm in expected.rows:
            assert rows[arm.name][:3] == [f"{arm.users:,}", f"{arm.total:,.2f}", f"{arm.mean.value:.2f}"]
        usual, exploring = (
            page.locator(".verdicts section").filter(has_text=f"“{name}”") for name in SPENT if name != "holdout"
        )
        (lift,) = (arm.relative_lift.value for arm in expected.arms if arm.name == "usual")
        expect(usual).to_contain_text(f"bring {lift:.1%} more in revenue")
        expect(usual).to_contain_text("The question is answered")
        expect(exploring).to_contain_text("No clear difference")
        expect(page.locator("#purposes")).to_contain_text("They are shown nothing")

        # The textbook size, for exponential amounts of mean 10 in arms of 10% and 20%.
        needed = 2.8**2 * (1 / 0.1 + 1 / 0.2) / 0.05**2
        more, months = re.search(r"about ([\d,]+) more users: (\d+) months", exploring.inner_text()).groups()
        assert int(more.replace(",", "")) == pytest.approx(needed - USERS, rel=0.3)
        assert int(months) == pytest.approx((needed / USERS - 1) * 8 / 30, abs=1.5)
        page.set_viewport_size({"width": 360, "height": 800})
        expect(settled(page, "/experiments?goal=30").locator(".verdicts")).to_contain_text("has enough users")

    monkeypatch.setattr("purerec.serve.console.comparison._MAX_USERS", 2000)
    wait_until(lambda: says_later("These figures are from a random"))


def test_the_within_slate_experiment_gives_what_the_slates_add_as_compare_does(model_path, tmp_path):
    with ConsoleServer(model_path, tmp_path, arms=Path("within-slate")) as server:
        for user in (f"u{number:03}" for number in range(60)):
            shown = [item["item_id"] for item in server.slate(user, k=6)["items"]]
            paid = [*((item, 5.0) for item in shown), ("p159", 90.0)]
            server.send(
                "events", *({"user_id": user, "item_id": item, "price": price, **BOUGHT} for item, price in paid)
            )
        wait_until(lambda: not unread_parts(server.log, server.service.live.store))
        page = html(server, "/experiments")
        found = purerec.compare(server.log, items=purerec.load(model_path).items.select("item_id", "category"))
    assert "What the slates add" in page and "cannot see" in page and "Lift per user" not in page
    assert f"{found.within_slate.relative_lift.value:+.1%}" in page
    assert found.within_slate.lift.low < 30 < found.within_slate.lift.high
