"""The fit, `compare` and the console agree with each other and with a site's own books, on both stores."""

import re
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import purerec
from purerec.data import Kind, net_events, read_dataset
from purerec.data.ledger import gather, read_ledger
from purerec.data.store import find_stores
from purerec.recommender import read_arms
from tests.postgres import PASSWORD
from tests.serve.console.consoles import ConsoleServer, html
from tests.serve.running import ThreadServer, wait_until
from tests.site import WIRINGS, Site

ARMS = 'name = "half"\n[arms.holdout]\nshare = 0.5\n[arms.slates]\nshare = 0.5\n'
SHOWN = ["p001", "p002", "p003", "p004", "p005", "p006"]
ORDER = ["user_id", "item_id", "timestamp", "price"]
pytestmark = pytest.mark.filterwarnings("ignore:Measuring lift")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None


@pytest.fixture
def arms(tmp_path):
    (tmp_path / "arms.toml").write_text(ARMS)
    return tmp_path / "arms.toml"


@pytest.fixture
def folder(model_path, tmp_path):
    return shutil.copytree(model_path, tmp_path / "model")


def named(arms, holdout, prefix):
    """Ids that are all in the holdout, or all outside it."""
    ids, split = map(f"{prefix}{{}}".format, range(1000)), read_arms(arms)
    return (name for name in ids if split.arm_of(name).holdout == holdout)


def merge(server, visitor, account):
    server.post("users/merge", from_user_id=visitor, into_user_id=account).raise_for_status()


def buy(server, user, price=10):
    server.send("events", {"user_id": user, "item_id": "p100", "event": "purchase", "price": price})


class Routes:
    """Requests go to the servers in turn."""

    def __init__(self, *servers):
        self._servers = list(servers)

    def post(self, route, time, **body):
        self._servers.append(server := self._servers.pop(0))
        body |= {"k": 3, "where": {"item_id": SHOWN}} if route == "recommend" else {}
        answer = server.post(route, **body).raise_for_status().json()
        server.service.live.save_slates()  # No shopper is as quick as this one.
        return answer


def console_figures(server):
    """The credited and all purchases, the credited and all revenue, the clicks, and each arm's revenue."""
    text = re.sub(r"\s+", " ", re.sub(r"<[^>]+>", " ", html(server))).replace(",", "")
    cards = (
        r"Clicks (\d+) .*? Purchases (\d+) after a click of (\d+) in all Revenue credited ([\d.]+) of ([\d.]+) in all"
    )
    clicks, *sales = map(float, found.groups()) if (found := re.search(cards, text)) else [None]
    arms = re.findall(r'"row">(\w+)</th><td>\d+</td><td class="wide">([\d,.]+)<', html(server, "/experiments"))
    return [*sales, clicks, {name: float(total.replace(",", "")) for name, total in arms}]


@pytest.mark.parametrize("wiring", WIRINGS)
def test_every_figure_is_true_to_the_cent_however_the_site_is_wired(
    shop, model, folder, arms, tmp_path, store, wiring, monkeypatch
):
    monkeypatch.setattr("purerec.serve.console.pages.experiments._FRESH_SECONDS", 0.1)
    prices = dict(shop.items.filter(pl.col("item_id").is_in([*SHOWN, "p100"])).select("item_id", "price").rows())
    with ConsoleServer(folder, tmp_path / "log", store=store, arms=arms) as server:
        site = Site(Routes(server), WIRINGS[wiring], prices, organic=0.5, clicked=0.8, caused=0.7).run(people=30)
        export = site.export() if "export" in site.wiring else None
        result = purerec.compare(server.log, export)
        assert sum(arm.count for arm in result.arms) == site.purchases
        assert sum(arm.total for arm in result.arms) == pytest.approx(site.revenue, abs=1e-3)
        assert sum(arm.mean.value * arm.users for arm in result.arms) == pytest.approx(site.revenue, abs=1e-3)

        data = gather(read_dataset(export, shop.items), server.log)
        for dataset in (data.dataset, data.without_feedback):
            bought = net_events(dataset.events).filter(kind=Kind.PURCHASE.value)
            assert (len(bought), bought["revenue"].sum()) == (site.purchases, pytest.approx(site.revenue, abs=1e-3))

        if export is not None:
            replace(model, recent_orders=data.orders, fingerprint="refit").save(folder)
        counts = site.credited_purchases, site.purchases, round(site.credited_revenue, 2), round(site.revenue, 2)
        true = [*counts, site.clicks, {arm.name: round(arm.total, 2) for arm in result.arms}]
        assert 0 < site.credited_purchases < site.purchases
        wait_until(lambda: console_figures(server) == true, lambda: (console_figures(server), true))


def test_replicas_with_their_own_logs_show_the_same_figures(shop, model_path, arms, tmp_path, postgres):
    url, prices = postgres.new_database(), dict.fromkeys([*SHOWN, "p100"], 10.0)
    with (
        ConsoleServer(model_path, tmp_path / "logs/a", store=url, arms=arms) as one,
        ConsoleServer(model_path, tmp_path / "logs/b", store=url, arms=arms) as two,
    ):
        site = Site(Routes(one, two), WIRINGS["events"], prices, organic=0.5, clicked=0.8).run(people=15)
        with pytest.raises(purerec.InputError, match="PGPASSWORD"):
            purerec.compare(tmp_path / "logs")
        totals = {arm.name: round(arm.total, 2) for arm in purerec.compare(tmp_path / "logs", store=url).arms}
        assert console_figures(one) == console_figures(two)
        assert console_figures(one)[-3:] == [round(site.revenue, 2), site.clicks, totals]


def test_signing_in_keeps_the_arm_and_the_lift(model_path, arms, tmp_path, store):
    """Of 20 visitors in each arm, 8 buy with slates and 2 without. They sign in to do so, and see one more slate."""
    orders = []
    with ThreadServer(model_path, tmp_path / "log", store, arms=arms) as server:
        for holdout, buyers in ((False, 8), (True, 2)):
            for number, visitor in zip(range(20), named(arms, holdout, "v"), strict=False):
                server.slate(visitor)
                if number < buyers:
                    merge(server, visitor, f"account of {visitor}")
                    assert server.slate(f"account of {visitor}")["holdout"] == holdout
                    orders.append((f"account of {visitor}", "p001", datetime.now(UTC), 10.0))
    slates, held_out = purerec.compare(server.log, pl.DataFrame(orders, ORDER, orient="row")).arms
    assert (slates.users, held_out.users, slates.lift.value) == (20, 20, pytest.approx(3))


def test_an_account_with_an_arm_keeps_it_and_the_visitors_lift_still_counts(model_path, arms, tmp_path, store):
    """Regulars of both arms come back on a new device. Those who are shown slates there buy, after signing in."""
    with ThreadServer(model_path, tmp_path / "log", store, arms=arms) as server:
        accounts, visitors = ({holdout: named(arms, holdout, prefix) for holdout in (False, True)} for prefix in "av")
        for own, on_device in [(own, on_device) for own in (False, True) for on_device in (False, True)] * 3:
            account, visitor = next(accounts[own]), next(visitors[on_device])
            server.slate(account), server.slate(visitor)
            if not on_device:
                merge(server, visitor, account)
                assert server.slate(account)["holdout"] == server.slate(visitor)["holdout"] == own
                buy(server, account)
    slates, held_out = purerec.compare(server.log).arms
    # Slates for all would bring 12 orders among these 24 ids, and slates for nobody none.
    assert (slates.mean.value, held_out.mean.value) == (pytest.approx(5), pytest.approx(0))
    assert slates.total + held_out.total == 60


def test_feedback_alone_is_not_taken_for_lift(model_path, tmp_path, store):
    with ThreadServer(model_path, tmp_path, store, arms=Path("recommended")) as server:
        for user in range(40):
            for row in server.slate(f"v{user}")["items"][:1]:
                server.post("feedback", slate_id=row["slate_id"], item_id=row["item_id"], event="purchase", value=5)
        server.send("events", {"user_id": "v0", "item_id": "p001", "event": "purchase", "time": "2024-05-01"})
        server.send("events", {"user_id": "v0", "item_id": "p001", "event": "view"})
    with pytest.raises(purerec.InputError, match="a holdout cannot give"):
        purerec.compare(tmp_path)
    credited = purerec.compare(tmp_path, metric="value")
    assert (credited.measure, [arm.mean.value for arm in credited.arms]) == ("revenue credited to slates", [5, 5])
    assert credited.conclusion.endswith("This does not show what the slates add to sales.")


def test_a_merge_keeps_the_fitted_history_and_placeholders_are_nobody(shop, model, model_path, tmp_path, store):
    some = {"k": 6, "where": {"item_id": SHOWN}}
    with ThreadServer(model_path, tmp_path, store) as server:
        before, stranger = server.policy("u001", **some), server.policy("stranger", **some)
        merge(server, "u001", "account")
        assert server.policy("account", **some) == server.policy("u001", **some) == before
        merge(server, "u004", "u005")
        both = model.plan(6).policy(
            "u005", history=shop.events.filter(user_id="u004").drop("user_id"), where=some["where"]
        )
        assert server.policy("u005", **some) == pytest.approx(dict(both["item_id", "response"].rows()), rel=1e-3)
        merge(server, "u001", "next at that computer")
        assert server.policy("next at that computer", **some) == stranger != pytest.approx(before, rel=0.25)
        for name in ("guest", "Anonymous", "undefined", "null", "0", "[object Object]"):
            assert server.post("users/merge", from_user_id=name, into_user_id="u002").status_code == 422
            assert server.post("users/merge", from_user_id="u002", into_user_id=name).status_code == 422
            buy(server, name)
            assert server.policy(name, **some) == stranger
        assert server.slate("guest", request_id="r") == server.slate("guest", request_id="r")
    dataset = gather(read_dataset({"user": ["u003"], "item": ["p001"]}), tmp_path).dataset
    assert (dataset.users["user_id"].to_list(), dataset.guests["user"].n_unique()) == (["u003"], 6)


def test_an_erased_history_goes_to_nobody_and_blocks_no_fit(shop, folder, arms, tmp_path, store):
    with ThreadServer(folder, tmp_path / "log", store, arms=arms) as server:
        server.slate("u001")
        for visitor, account in (("u001", "alice"), ("u001", "bob"), ("u002", "carol")):
            merge(server, visitor, account)
        server.slate("bob")
        for user in ("alice", "carol", "u003"):
            assert server.client.delete(f"/v1/users/{user}").json() == {"finished": True}
        merge(server, "u002", "dave"), merge(server, "u003", "erin"), buy(server, "u002")
    assert not any("u001" in file.read_text() for file in server.log.glob("*.jsonl"))
    data = gather(read_dataset(shop.events, shop.items), server.log)
    histories = dict(data.dataset.with_ids(data.dataset.events)["user_id"].value_counts().rows())
    assert [histories.get(user) for user in ("u001", "u002", "u003", "bob", "dave", "erin")] == [None] * 4 + [1, None]
    assert data.log is None


def test_the_model_knows_how_far_it_read_so_a_cancelled_order_stays_out(shop, folder, model, tmp_path, store):
    some, order = {"k": 6, "where": {"item_id": SHOWN}}, {"user_id": "u020", "item_id": "p100", "order_id": "A1"}
    cancelled = pl.DataFrame([order | {"timestamp": model.end, "status": "cancelled"}])
    export = read_dataset(pl.concat([shop.events, cancelled], how="diagonal"), shop.items)
    with ThreadServer(folder, tmp_path / "log", store) as server:
        before = server.policy("u020", **some)
        server.send("events", order | {"event": "purchase", "time": model.end.isoformat()})
        assert server.policy("u020", **some) != before
        data = gather(export, server.log)
        assert data.dataset.events.select("user", "item").equals(export.events.select("user", "item"))
        replace(model, store_positions=list(data.positions), fingerprint="refit").save(folder)
        wait_until(lambda: server.health()["model"] == "refit")
        assert server.policy("u020", **some) == before
        buy(server, "u020")
        assert server.policy("u020", **some) != before


def test_a_purchase_of_another_size_is_credited_at_the_catalogues_price(visits, tmp_path):
    """The reader of the ledger has no catalogue, as with `compare purerec-log`."""
    visits.save(tmp_path / "model")
    with ThreadServer(tmp_path / "model", tmp_path / "log") as server:
        server.send("items", {"item_id": "p000", "price": 5}, {"item_id": "p001", "price": 6})
        slate = server.slate("ann", where={"item_id": ["p000"]})
        server.post("feedback", slate_id=slate["slate_id"], item_id="p000").raise_for_status()
        server.send("events", {"user_id": "ann", "item_id": "p001", "event": "purchase", "quantity": 2})
    sales = read_ledger(find_stores(server.log)).sales()
    assert sales.select("slate_id", "shown_item", "revenue").rows() == [(slate["slate_id"], "p000", 12)]
