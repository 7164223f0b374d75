"""Changed files are taken up, and broken ones are not."""

import asyncio
import gc
import json
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import purerec
from purerec.data.store import RuleRevision, Store
from purerec.recommender import with_items
from purerec.serve.config import ServeConfig
from purerec.serve.deploying import PlanKey, Reloader
from purerec.serve.live import Live
from purerec.serve.messages import RecommendRequest
from purerec.serve.metrics import Metrics
from purerec.serve.service import Service
from tests.serve.running import ThreadServer, wait_until


@pytest.fixture
def files(model_path, tmp_path):
    shutil.copytree(model_path, tmp_path / "model")
    (tmp_path / "rules.toml").write_text('stock = "stock.csv"')
    (tmp_path / "arms.toml").write_text('name = "one"\n[arms.all]\nshare = 1')
    stock(tmp_path, "p001", "p002")
    return tmp_path


@pytest.fixture
def service(files):
    return Service(ServeConfig(files / "model", files / "rules.toml", files / "arms.toml"), files / "log")


def stock(files, *items):
    (files / "stock.csv").write_text("\n".join(["item_id", *items]))


def settle(service):
    for _ in range(2):
        service.reloader.check()
        service.reloader.check_stock()
    service.reloader.refresh()


def shown(service, user_id="u001", **body):
    answer = asyncio.run(service.slate(RecommendRequest(user_id=user_id, **body)))
    return {row["item_id"] for row in json.loads(answer)["items"]}


def other_model(model):
    return replace(model, influences={"home": 0.37})


def test_a_running_server_reloads_without_dropping_a_request(files, model, caplog):
    done = threading.Event()

    def ask(server):
        slates = []
        while not done.wait(0.01):
            slates.append(frozenset(server.items()))
        return set(slates)

    with (
        ThreadServer(files / "model", files / "log", rules=files / "rules.toml") as server,
        ThreadPoolExecutor() as pool,
    ):
        asking = [pool.submit(ask, server) for _ in range(2)]
        try:
            first = server.health()["version"]
            other_model(model).save(files / "model")
            wait_until(lambda: server.health()["version"] != first)
            (files / "rules.toml").write_text("stock = ")
            wait_until(lambda: server.health()["status"] == "degraded")
            assert "rules.toml" in server.health()["faults"]["reload"]
            assert server.metric("purerec_reload_failing") == 1
            assert any("Not reloaded" in line and "rules.toml" in line for line in caplog.messages)
            (files / "rules.toml").write_text('allow_items = ["p003"]')
            wait_until(lambda: server.items() == ["p003"] and server.health()["status"] == "ok")
            assert server.metric("purerec_reload_failing") == 0
        finally:
            done.set()
        for client in asking:
            assert client.result() - {frozenset(["p003"])} == {frozenset(["p001", "p002"])}


def test_stock_and_arms_are_taken_up_once_they_stand_still(service, files):
    stock(files, "p003")
    service.reloader.check_stock()
    assert shown(service) == {"p001", "p002"}
    service.reloader.check_stock()
    assert shown(service) == set()
    service.reloader.refresh()
    assert shown(service) == {"p003"}
    stock(files, "p004", "p005")
    (files / "own.toml").write_text('allow_items = ["p004", "p006"]')
    (files / "arms.toml").write_text('name = "two"\n[arms.all]\nshare = 1\nrules = "own.toml"')
    settle(service)
    assert shown(service) == {"p004"}
    (files / "own.toml").write_text('allow_items = ["p005"]')
    settle(service)
    assert shown(service) == {"p005"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rules.toml", "", "empty"),
        ("rules.toml", None, "rules.toml"),
        ("rules.toml", 'exclude_categories = ["tea"]', "tea"),
        ("stock.csv", "item_id\n", "stock"),
        ("stock.csv", "item_id\nanother shop's", "match no item"),
        ("arms.toml", 'name = "one"\n[arms.all]\nshare = 0.5', "shares"),
        ("model/manifest.json", "{", "damaged"),
    ],
)
def test_a_broken_file_leaves_the_old_in_service_until_it_is_mended(service, files, name, text, cause):
    sound = (files / name).read_bytes()
    (files / name).unlink() if text is None else (files / name).write_text(text)
    settle(service)
    assert cause in service.reloader.fault
    assert shown(service) == shown(service, k=5) == {"p001", "p002"}
    (files / name).write_bytes(sound)
    settle(service)
    assert service.reloader.fault is None


def test_a_broken_model_does_not_hold_back_the_stock(service, files):
    for file in (files / "model").rglob("*.*"):
        file.write_bytes(b"")
    settle(service)
    stock(files, "p003")
    settle(service)
    assert shown(service) == {"p003"}
    assert "damaged" in service.reloader.fault


def test_a_stock_file_of_new_items_is_taken_up_with_their_model(service, files, model):
    stock(files, "new")
    settle(service)
    with_items(model, {"new": {"price": 3}}).save(files / "model")
    settle(service)
    assert (shown(service), service.reloader.fault) == ({"new"}, None)


def test_a_model_whose_parts_arrive_after_its_manifest_is_tried_again(service, files, model):
    other_model(model).save(files / "new")
    shutil.copy(files / "new/manifest.json", files / "model")
    settle(service)
    assert "missing" in service.reloader.fault
    (parts,) = (files / "new").glob("parts-*")
    parts.rename(files / "model" / parts.name)
    wait_until(lambda: service.reloader.check() or service.reloader.fault is None)
    assert service.reloader.current.model.influence == 0.37


def test_the_old_model_is_freed_after_the_swap_and_sizes_in_use_stay_ready(service, files, model):
    gc.collect()
    gc.disable()  # as the server's first model is out of the collector's sight
    try:
        shown(service, k=5)
        old = weakref.ref(service.reloader.current.model)
        other_model(model).save(files / "model")
        settle(service)
        wait_until(lambda: service.reloader.refresh() or old() is None)
    finally:
        gc.enable()
    assert service.reloader.current.ready(PlanKey(5)).experiment.model.influence == 0.37


def test_plans_are_kept_within_a_budget_and_the_longest_unused_goes_first(service, monkeypatch):
    deployment = service.reloader.current
    monkeypatch.setattr("purerec.serve.deploying.plans._MAX_CACHED", 2)
    for k in (3, 4, 3, 5):
        deployment.plans(PlanKey(k))
    deployment.plans(PlanKey(10, rules=purerec.Rules(max_per_category=2)))
    assert [k for k in (3, 4, 5, 10) if deployment.ready(PlanKey(k))] == [3, 5, 10]


def test_a_rule_with_dates_starts_by_itself(files):
    start = datetime.now(UTC) + timedelta(seconds=1)
    dates = f'start = "{start.isoformat()}"\nend = "{(start + timedelta(days=1)).isoformat()}"'
    (files / "rules.toml").write_text(f'[[pin]]\nitem = "p239"\nslot = 1\n{dates}')
    service = Service(ServeConfig(files / "model", files / "rules.toml"), files / "log")
    wait_until(lambda: settle(service) or shown(service, k=1) == {"p239"})
    assert datetime.now(UTC) >= start


def exposing(files, share, more=""):
    (files / "rules.toml").write_text(f'{more}\n[[exposure]]\nwhere = {{ brand = "Private" }}\nmin_share = {share}')
    return Service(ServeConfig(files / "model", files / "rules.toml"), files / "log")


def test_a_requests_rules_keep_the_exposure_prices(files):
    deployment = exposing(files, 0.6).reloader.current
    narrowed = deployment.plans(PlanKey(10, rules=purerec.Rules(allow_categories=["c1"]))).experiment
    assert narrowed.plans["default"].pricing.prices == deployment.usual.experiment.plans["default"].pricing.prices > 0
    assert {int(item[1:]) % 8 for item in narrowed.recommend("u002")["item_id"]} == {1}


def test_sold_out_is_not_shown_when_that_puts_a_share_out_of_reach(files, model):
    everything = model.items["item_id"].to_list()
    left = set(everything) - set(model.items.filter(brand="Private")["item_id"][1:])
    stock(files, *everything)
    service = exposing(files, 0.4, 'stock = "stock.csv"')
    stock(files, *left)
    settle(service)
    for running in (service, exposing(files, 0.4, 'stock = "stock.csv"')):
        assert "min_share = 0.4 cannot be met" in running.reloader.fault
        assert all(len(shown(running, f"u{user:03}", k=k) & left) == k for user in range(5) for k in (4, 10))
    stock(files, *everything)
    settle(service)
    assert service.reloader.fault is None


@pytest.mark.parametrize("rules", ['stock = "stock.csv"\noops', 'stock = "stock.csv"\nallow_items = ["p001", "p002"]'])
def test_sold_out_is_not_shown_with_broken_rules_or_when_nothing_is_left(service, files, rules):
    (files / "rules.toml").write_text(rules)
    for levels, left in (("p001,0\np002,3", {"p002"}), ("p001,0\np002,0", set()), ("p001,1\np002,0", {"p001"})):
        (files / "stock.csv").write_text(f"item_id,stock\n{levels}")
        settle(service)
        assert shown(service) == left


def test_a_slow_plan_is_made_once_and_holds_up_no_other(service, monkeypatch):
    deployment, release, built = service.reloader.current, threading.Event(), []
    build = deployment._build

    def slow_at_80(key):
        built.append(key.k)
        if key.k == 80 and release.wait(60):
            raise purerec.InputError("cannot be met")
        return build(key)

    async def ask():
        slow = [asyncio.ensure_future(service.slate(RecommendRequest(user_id="u", k=80))) for _ in range(30)]
        for body in ({"k": 3}, {"rules": {"max_per_category": 1}}):
            await service.slate(RecommendRequest(user_id="u", **body))
        assert not any(request.done() for request in slow)
        release.set()
        return await asyncio.gather(*slow, return_exceptions=True)

    monkeypatch.setattr(deployment, "_build", slow_at_80)
    assert {str(error) for error in asyncio.run(ask())} == {"cannot be met"}
    with pytest.raises(purerec.InputError, match="cannot be met"):
        shown(service, k=80)
    assert built.count(80) == 1


def test_exposure_shares_hold_on_traffic_unlike_the_sample(files):
    (files / "rules.toml").write_text('[[exposure]]\nwhere = { category = "c0" }\nmin_share = 0.3')
    service = Service(ServeConfig(files / "model", files / "rules.toml"), files / "log")
    regulars = [f"u{user:03}" for user in range(1, 120, 8)]

    async def shares():
        answers = [await service.slate(RecommendRequest(user_id=regulars[turn % 15])) for turn in range(1200)]
        return [sum(int(row["item_id"][1:]) % 8 == 0 for row in json.loads(one)["items"]) / 10 for one in answers]

    served = asyncio.run(shares())
    assert sum(served[:50]) / 50 < 0.25
    assert sum(served[800:]) / 400 == pytest.approx(0.3, abs=0.02)


def test_replicas_with_different_files_agree_and_rules_that_no_longer_fit_do_not_stop_a_start(model_path, tmp_path):
    def replica(name, text):
        (tmp_path / name).write_text(text)
        return Reloader(ServeConfig(model_path, tmp_path / name), Live(store), Metrics())

    def excluded(*replicas):
        for one in replicas * 3:
            one.check()
        return {one.current.inputs.shared_rules.rules.exclude_items for one in replicas}

    store, old = Store(tmp_path / "store.sqlite"), "exclude_items = ['p001']"
    first = replica("first.toml", old)
    store.add_rule_revision(RuleRevision(1, 0, "Ana", old, "exclude_items = ['p001', 'p002']", old))
    assert excluded(first) == {("p001", "p002")}
    second = replica("second.toml", "exclude_items = ['p003']")
    assert excluded(second, first) == {("p002", "p003")}
    latest = store.latest_rule_revision()
    assert (latest.number, latest.author) == (2, None)

    outdated = "exclude_categories = ['gone']\nexclude_items = ['p003', 'p004']\nmax_per_category = 3"
    store.add_rule_revision(latest._replace(number=3, text=outdated))
    assert excluded(second) == {("p002", "p003")} and "gone" in second.fault
    third = replica("third.toml", latest.file_text)
    assert excluded(third) == {("p003", "p004")} and "gone" in third.fault
    assert third.current.inputs.shared_rules.rules.max_per_category == 3
    store.add_rule_revision(latest._replace(number=4))
    assert excluded(second, third) == {("p002", "p003")} and not (second.fault or third.fault)
