"""Events, changes to items and erasures take effect at once, and last."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import polars as pl
import pytest

import purerec
from purerec.cli.commands.forget import forget
from purerec.data import Kind, read_log
from purerec.data.ledger import read_ledger
from purerec.data.logs import user_digest
from purerec.data.store import Store
from purerec.recommender import Event
from purerec.recommender.storage import roll_back
from purerec.serve.log_copy import LogCopier
from tests.postgres import PASSWORD
from tests.serve.running import Server, ThreadServer, wait_until

EVENT = {"user_id": "u099", "item_id": "p001", "event": "purchase"}
SOME = {"k": 20, "where": {"item_id": [f"p{item:03}" for item in range(0, 60, 3)]}}  # all shown, unless barred


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    with ThreadServer(model_path, tmp_path_factory.mktemp("log")) as server:
        yield server


@pytest.fixture
def folder(model_path, tmp_path):
    return shutil.copytree(model_path, tmp_path / "model")


def event(user, item, kind="purchase", **more):
    return {"user_id": user, "item_id": item, "event": kind, **more}


def responses(model, user, *history):
    policy = model.policy(user, history=list(history) or None, **SOME)
    return pytest.approx(dict(policy.select("item_id", "response").rows()))


def test_the_next_slate_reflects_events_at_their_times_and_an_id_counts_once(server, model):
    early, late = model.end - timedelta(days=100, hours=5), model.end + timedelta(days=2)
    sent = [
        event("u010", "p003", time=late.isoformat(), event_id=1),
        event("u010", "p006", "view", time=early.timestamp()),
        event("u010", "absent", time=late.timestamp() * 1000),
    ]
    assert server.send("events", *sent, sent[0]) == {"stored": 3, "repeated": 1, "unknown_items": 1}
    heard = Event("p003", Kind.PURCHASE, late), Event("p006", Kind.CLICK, early)
    assert server.policy("u010", **SOME) == responses(model, "u010", *heard)
    assert server.policy("u010", **SOME) != responses(model, "u010")


def test_feedback_is_an_event_and_counts_once_if_sent_both_ways(server):
    for user in ("feedback", "both"):
        slate = server.slate(user, request_id="r")
        for _ in range(2):
            server.post("feedback", slate_id=slate["slate_id"], item_id="p003", event="purchase").raise_for_status()
        assert server.slate(user, request_id="r") == slate
    server.send("events", event("event", "p003"), event("both", "p003"))
    expected = pytest.approx(server.policy("event", **SOME))
    assert server.policy("feedback", **SOME) == expected
    assert server.policy("both", **SOME) == expected
    assert server.policy("neither", **SOME) != expected


def test_a_visitor_who_signs_in_brings_their_events(server, model):
    time = model.end + timedelta(hours=1)
    server.send("events", event("visitor", "p009", time=time.isoformat()))
    assert server.post("users/merge", from_user_id="visitor", into_user_id="u011").json() == {"user_id": "u011"}
    for name in ("u011", "visitor"):
        assert server.policy(name, **SOME) == responses(model, "u011", Event("p009", Kind.PURCHASE, time))


def test_what_was_returned_or_just_bought_is_not_offered(server):
    earlier = (datetime.now(UTC) - timedelta(hours=2)).isoformat()
    sent = event("u012", "p001", "return", time=earlier), event("u012", "p002"), event("u012", "p003", time=earlier)
    server.send("events", *sent)
    assert server.items("u012", where={"item_id": ["p001", "p002", "p003"]}) == ["p003"]


@pytest.mark.parametrize(
    ("route", "entry", "cause"),
    [
        ("events", EVENT | {"time": "2999-01-01T00:00:00Z"}, "future"),
        ("events", EVENT | {"time": 0}, "1990"),
        ("events", EVENT | {"time": "yesterday"}, "events.1.time"),
        ("events", EVENT | {"time": 1e300}, "time"),
        ("events", EVENT | {"quantity": -1}, "quantity"),
        ("events", EVENT | {"price": 1e200}, "price"),
        ("events", EVENT | {"event": "like"}, "purchase"),
        ("events", EVENT | {"qty": 2}, "qty"),
        ("events", EVENT | {"user_id": " "}, "blank"),
        ("events", None, "1000"),
        ("items", {"item_id": "p003", "price": -1}, "price"),
        ("items", {"item_id": "p003", "in_stock": "no"}, "in_stock"),
        ("items", {"item_id": "p003", "inStock": False}, "Send in_stock"),
        ("items", {"item_id": "p003", "stock": 0}, "Send in_stock"),
        ("items", {"item_id": "p003", "Price": 2}, "Send price"),
        ("items", {"item_id": "p003", "tags": {"a": 1}}, "tags"),
        ("items", {"item_id": "p003", "hidden": "x"}, "hidden"),
        ("items", None, "1000"),
    ],
)
def test_a_bad_batch_is_told_why_and_changes_nothing(server, route, entry, cause):
    store, sound = server.service.live.store, EVENT if route == "events" else {"item_id": "p002", "in_stock": False}
    before = store.last_event(), store.changes()
    answer = server.post(route, **{route: [sound, entry] if entry else [sound] * 1001})
    assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
    assert (store.last_event(), store.changes()) == before


def test_items_change_without_a_refit_and_stay_changed(model_path, model, tmp_path):
    (tmp_path / "rules.toml").write_text('exclude_categories = ["c7"]')
    price, value = model.items.filter(item_id="p004").select("price", "value").row(0)
    asked = {"where": {"item_id": ["a-new", "p002", "p003", "p004", "p007"]}, "with": ["colour"]}

    def seen(server):
        return {row["item_id"]: (row["value"], row["colour"]) for row in server.slate("new", **asked)["items"]}

    with ThreadServer(model_path, tmp_path, rules=tmp_path / "rules.toml") as server:
        first = server.slate(request_id="r")["items"][0]["item_id"]
        server.send("items", {"item_id": first, "in_stock": False})
        assert first not in server.items(request_id="r")
        server.send(
            "items",
            {"item_id": first, "in_stock": True},
            {"item_id": "a-new", "category": "Hats", "price": 9, "colour": "red"},
            {"item_id": "p002", "in_stock": False},
            {"item_id": "p003", "category": "c7"},
            {"item_id": "p004", "price": 2 * price},
        )
        expected = {"a-new": (9, "red"), "p004": (pytest.approx(2 * value), None)}
        assert seen(server) == expected
        assert server.items(where={"category": "hats"}) == ["a-new"]
        moved = [{"item_id": item, "category": "c0"} for item in ["p003", *(f"p{n:03}" for n in range(7, 240, 8))]]
        assert "rules would fail" in server.post("items", items=moved).json()["detail"]
    with ThreadServer(model_path, tmp_path, rules=tmp_path / "rules.toml") as server:
        assert seen(server) == expected
        assert server.items(where={"item_id": [first]}) == [first]


def test_trends_move_between_fits(model_path, tmp_path):
    with ThreadServer(model_path, tmp_path) as server:
        before = server.policy("stranger", **SOME)
        rising, version = min(before, key=before.get), server.health()["version"]
        server.send("events", *(event(f"v{user}", rising) for user in range(300)))
        server.service.live.count_trends()
        wait_until(lambda: server.health()["version"] != version)
        assert server.policy("stranger", **SOME)[rising] > before[rising]


def holds(folder, text):
    files = [file for file in folder.rglob("*") if file.is_file()]
    try:
        tables = [pl.read_parquet(file).write_csv().encode() for file in files if file.suffix == ".parquet"]
        return any(text.encode() in content for content in [*tables, *(file.read_bytes() for file in files)])
    except FileNotFoundError:  # The running server renamed a file meanwhile.
        return holds(folder, text)


@pytest.mark.parametrize("way", ["endpoint", "command"])
def test_an_erased_user_is_gone_from_every_file_and_stays_gone(folder, model, tmp_path, way):
    replace(model, influences={"home": 0.0}).save(folder)
    with ThreadServer(folder, tmp_path / "log") as server:
        for user in ("u013", "u013-phone", "u014"):
            slate = server.slate(user, request_id="r")
            server.post("feedback", slate_id=slate["slate_id"], item_id="p001", feedback_id=f"{user}'s order")
        server.post("users/merge", from_user_id="u013-phone", into_user_id="u013")
        other = server.policy("u015", **SOME)
        if way == "endpoint":
            assert server.client.delete("/v1/users/u013").json() == {"finished": True}
        else:
            forget(["u013"], [folder], [tmp_path / "log"])
            wait_until(lambda: "u013" not in server.service.reloader.current.model.users["user_id"])
        assert not holds(tmp_path, "u013")
        assert read_log(tmp_path / "log", ["user"]).feedback["feedback_id"].to_list() == ["u014's order"]
        assert server.slate("u013")["items"][0]["cold"]
        assert server.policy("u015", **SOME) == other
    for change in (lambda: roll_back(folder), lambda: model.save(folder)):
        change()
        assert set(model.users["user_id"]) - set(purerec.load(folder).users["user_id"]) == {"u013"}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_nothing_acknowledged_is_lost_to_a_kill(folder, tmp_path, request, kind):
    location = request.getfixturevalue("postgres").new_database() if kind == "postgres" else tmp_path / "store"
    done = {"events": [], "items": [], "users": [], "visits": []}

    last_slates = []

    def write(server, route):
        with pytest.raises(httpx.TransportError):
            for name in map(f"{route[0]}{{:03}}".format, itertools.count()):
                if route == "users":
                    server.client.delete(f"/v1/users/{name}").raise_for_status()
                elif route == "visits":
                    slate = server.slate(name)["slate_id"]
                    server.post("feedback", slate_id=slate, item_id="p001", event="purchase").raise_for_status()
                    server.post("users/merge", from_user_id=name, into_user_id=f"{name}'s").raise_for_status()
                    last_slates.append(server.slate(name)["slate_id"])
                else:
                    server.send(
                        route, event(name, "p001") if route == "events" else {"item_id": name, "in_stock": False}
                    )
                done[route].append(name)

    with Server(folder, tmp_path / "log", "--store", location) as server, ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, server, route) for route in done]
        wait_until(lambda: min(map(len, done.values())) > 1 or any(writer.done() for writer in writers))
        server.process.kill()
        [writer.result() for writer in writers]
    store = Store(location)
    assert set(done["events"]) <= set(store.events()["user_id"])
    LogCopier(tmp_path / "log", store).copy()  # as the next start does
    assert not store.missing_slates(last_slates)
    assert {f"{name}'s" for name in done["visits"]} <= set(read_ledger([store]).sales()["user_id"])
    assert set(done["items"]) <= store.changes().items.keys()
    assert set(map(user_digest, done["users"])) <= store.changes().erasures.keys()
    assert not set(done["users"]) & set(purerec.load(folder).users["user_id"])


def test_replicas_share_postgres_and_outlive_it(model_path, tmp_path, postgres, caplog):
    url = postgres.new_database()
    with ThreadServer(model_path, tmp_path / "a", url) as one, ThreadServer(model_path, tmp_path / "b", url) as two:
        slate = one.slate("new", request_id="r")
        two.post("feedback", slate_id=slate["slate_id"], item_id="p003").raise_for_status()
        assert not one.slate("new")["items"][0]["cold"]
        assert two.slate("new", request_id="r") == slate
        one.send("items", {"item_id": "p006", "in_stock": False})
        wait_until(lambda: "p006" not in two.items("other", **SOME))
        postgres.stop()
        try:
            assert two.post("events", events=[EVENT]).status_code == 503
            assert two.client.delete("/v1/users/u001").status_code == 503
            assert set(two.items("other", **SOME)) == set(SOME["where"]["item_id"]) - {"p006"}
            assert two.health()["faults"].keys() == {"store"}
            assert PASSWORD not in str(two.health()) + caplog.text
        finally:
            postgres.start()
        wait_until(lambda: one.health()["status"] == two.health()["status"] == "ok")
        assert one.send("events", EVENT)["stored"] == 1
        assert not two.slate("new")["items"][0]["cold"]
    with pytest.raises(purerec.InputError, match="--store"):
        forget(["u001"], log=[tmp_path / "a"])
    assert not holds(tmp_path, PASSWORD)


def test_metrics_give_the_ages_and_the_unknown_ids(model_path, model, tmp_path):
    with ThreadServer(model_path, tmp_path) as server:
        age = (datetime.now(UTC) - model.end).total_seconds()
        assert server.metric("purerec_model_age_seconds") == pytest.approx(age, abs=600)
        assert np.isnan(server.metric("purerec_newest_event_age_seconds"))
        server.send("events", event("u001", "absent"), event("x", "p001", time="2020-01-01"), event("y", "p001"))
        wait_until(lambda: server.metric("purerec_newest_event_age_seconds") < 600)
        for user in ("u001", "x"):
            server.slate(user, exclude=["absent"])
        counts = [
            server.metric(f"purerec_unknown_{ids}_total", field=field)
            for ids, field in (("users", "events"), ("users", "slates"), ("items", "events"), ("items", "exclude"))
        ]
        assert counts == [2, 1, 1, 2]


def test_a_store_that_is_deleted_is_made_again(model_path, tmp_path):
    with ThreadServer(model_path, tmp_path / "log") as server:
        server.send("events", event("early", "p001"))
        (tmp_path / "log").rename(tmp_path / "moved")
        wait_until(lambda: server.post("events", events=[event("late", "p001")]).status_code == 200)
    assert Store(tmp_path / "log/store.sqlite").events()["user_id"].to_list() == ["late"]


def fitted_events(model, user):
    return int(np.diff(model.snapshot.histories.offsets)[model.users["user_id"].index_of(user)])


def test_after_a_refit_nothing_counts_twice_and_nothing_is_missing(shop, folder, model, tmp_path):
    _, item, time = shop.events.filter(user_id="u020").row(0)
    late = model.end + timedelta(days=1)
    with ThreadServer(folder, tmp_path / "log") as server:
        before = server.policy("u020", **SOME)
        server.send("events", event("u020", item, time=(time + timedelta(seconds=3)).isoformat()))
        assert server.policy("u020", **SOME) == before
        server.send("items", {"item_id": "new", "price": 7}, {"item_id": "p006", "in_stock": False})
        server.send("events", event("u020", "new", time=late.isoformat()), event("newcomer", "p004"))
        refit = purerec.fit(*shop, log=tmp_path / "log")
        refit.save(folder)
        wait_until(lambda: server.health()["model"] == refit.fingerprint)
        assert fitted_events(refit, "u020") == fitted_events(model, "u020") + 1
        for user in ("u020", "newcomer"):
            assert server.policy(user, **SOME) == responses(refit, user)
        assert "p006" not in refit.policy("u020", **SOME)["item_id"]
        server.send("items", {"item_id": "p006", "in_stock": True})
        server.send("events", event("u020", "new", time=(late + timedelta(minutes=1)).isoformat()))
        assert server.policy("u020", **SOME).keys() == set(SOME["where"]["item_id"])
        assert server.policy("u020", **SOME)["p003"] != refit.predict(["u020"], ["p003"])["response"][0]


def test_a_shop_with_no_history_starts_from_its_items(shop, tmp_path):
    purerec.fit(items=shop.items).save(tmp_path / "model")
    with ThreadServer(tmp_path / "model", tmp_path / "log") as server:
        assert len(server.items("first")) == 10
        server.send("events", event("first", "p003"), event("second", "p003"), event("second", "p004"))
        assert not server.slate("first")["items"][0]["cold"]
        server.send("items", {"item_id": "new", "price": 7})
        assert server.client.delete("/v1/users/second").json() == {"finished": True}
    assert purerec.fit(items=shop.items, log=tmp_path / "log").users["user_id"].to_list() == ["first"]


def test_rules_remember_shows_and_purchases_over_a_restart(model_path, tmp_path):
    (tmp_path / "rules.toml").write_text("max_shows = { times = 2, days = 7 }\nnot_bought_within_days = 14")
    three = {"where": {"item_id": ["p001", "p002", "p003"]}}
    with ThreadServer(model_path, tmp_path, rules=tmp_path / "rules.toml") as server:
        days_ago = [(datetime.now(UTC) - timedelta(days=days)).isoformat() for days in (13, 15)]
        server.send("events", event("new", "p001", time=days_ago[0]), event("new", "p002", time=days_ago[1]))
        for _ in range(3):
            assert set(server.items("new", request_id="r", **three)) == {"p002", "p003"}
        assert server.items("new", exclude=["p003"], **three) == ["p002"]
        assert server.items("new", exclude=["p003"], **three) == []
    in_batch = purerec.load(model_path).recommend("new", rules=tmp_path / "rules.toml", log=tmp_path, **three)
    with ThreadServer(model_path, tmp_path, rules=tmp_path / "rules.toml") as server:
        assert server.items("new", **three) == in_batch["item_id"].to_list() == ["p003"]
