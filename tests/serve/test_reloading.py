"""Changed files are taken up, and broken ones are not."""

import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import purerec
from purerec.serve.config import ServeConfig
from purerec.serve.deployment import PlanKey
from purerec.serve.metrics import Metrics
from purerec.serve.reloading import Reloader
from tests.serve.running import Server, wait_until


@pytest.fixture
def files(model_path, tmp_path):
    shutil.copytree(model_path, tmp_path / "model")
    (tmp_path / "rules.toml").write_text('stock = "stock.csv"')
    (tmp_path / "arms.toml").write_text('name = "one"\n[arms.all]\nshare = 1')
    stock(tmp_path, "p001", "p002")
    return tmp_path


@pytest.fixture
def reloader(files):
    return Reloader(ServeConfig(files / "model", files / "rules.toml", files / "arms.toml"), Metrics())


def stock(files, *items):
    (files / "stock.csv").write_text("\n".join(["item_id", *items]))


def settle(reloader):
    reloader.check()
    reloader.check()


def shown(reloader, k=10):
    return set(reloader.current.experiment(PlanKey(k)).assign("u001")["item_id"])


def other_model(model):
    return model.with_measured_influence(0.37, 0, 1)


def test_a_running_server_reloads_without_dropping_a_request(files, model):
    done = threading.Event()

    def ask(server):
        slates = []
        while not done.wait(0.01):
            slates.append(frozenset(server.items()))
        return set(slates)

    with (
        Server(files / "model", files / "log", "--rules", files / "rules.toml") as server,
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
            wait_until(lambda: any("Not reloaded" in line and "rules.toml" in line for line in server.said))
            (files / "rules.toml").write_text('allow_items = ["p003"]')
            wait_until(lambda: server.items() == ["p003"] and server.health()["status"] == "ok")
            assert server.metric("purerec_reload_failing") == 0
        finally:
            done.set()
        for client in asking:
            assert client.result() - {frozenset(["p003"])} == {frozenset(["p001", "p002"])}


def test_stock_and_arms_are_taken_up_once_they_stand_still(reloader, files):
    stock(files, "p003")
    reloader.check()
    assert shown(reloader) == {"p001", "p002"}
    reloader.check()
    assert shown(reloader) == {"p003"}
    (files / "own.toml").write_text('allow_items = ["p004"]')
    (files / "arms.toml").write_text('name = "two"\n[arms.all]\nshare = 1\nrules = "own.toml"')
    settle(reloader)
    assert shown(reloader) == {"p004"}
    (files / "own.toml").write_text('allow_items = ["p005"]')
    settle(reloader)
    assert shown(reloader) == {"p005"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rules.toml", "", "empty"),
        ("rules.toml", None, "rules.toml"),
        ("rules.toml", 'exclude_categories = ["tea"]', "tea"),
        ("stock.csv", "item_id\n", "stock"),
        ("arms.toml", 'name = "one"\n[arms.all]\nshare = 0.5', "shares"),
        ("model/manifest.json", "{", "damaged"),
    ],
)
def test_a_broken_file_leaves_the_old_in_service_until_it_is_mended(reloader, files, name, text, cause):
    sound = (files / name).read_bytes()
    (files / name).unlink() if text is None else (files / name).write_text(text)
    settle(reloader)
    assert cause in reloader.fault
    assert shown(reloader) == shown(reloader, k=5) == {"p001", "p002"}
    (files / name).write_bytes(sound)
    settle(reloader)
    assert reloader.fault is None


def test_a_broken_model_does_not_hold_back_the_stock(reloader, files):
    for file in (files / "model").rglob("*.*"):
        file.write_bytes(b"")
    settle(reloader)
    stock(files, "p003")
    settle(reloader)
    assert shown(reloader) == {"p003"}
    assert "damaged" in reloader.fault


def test_a_model_whose_parts_arrive_after_its_manifest_is_tried_again(reloader, files, model):
    other_model(model).save(files / "new")
    shutil.copy(files / "new/manifest.json", files / "model")
    settle(reloader)
    assert "missing" in reloader.fault
    (parts,) = (files / "new").glob("parts-*")
    parts.rename(files / "model" / parts.name)
    wait_until(lambda: reloader.check() or reloader.fault is None)
    assert reloader.current.inputs.model.influence == 0.37


def test_the_old_model_is_freed_at_the_swap_and_sizes_in_use_stay_ready(reloader, files, model):
    gc.collect()
    gc.disable()  # as the server's first model is out of the collector's sight
    try:
        shown(reloader, k=5)
        old = weakref.ref(reloader.current.inputs.model)
        other_model(model).save(files / "model")
        settle(reloader)
        assert old() is None
    finally:
        gc.enable()
    assert reloader.current.ready(PlanKey(5)).model.influence == 0.37


def test_plans_are_kept_within_a_budget_and_the_longest_unused_goes_first(reloader, monkeypatch):
    deployment = reloader.current
    monkeypatch.setattr("purerec.serve.deployment._MOST_CACHED", 2)
    for k in (3, 4, 3, 5):
        deployment.experiment(PlanKey(k))
    deployment.experiment(PlanKey(10, purerec.Rules(max_per_category=2)))
    assert [k for k in (3, 4, 5, 10) if deployment.ready(PlanKey(k))] == [3, 5, 10]


def test_a_requests_rules_keep_the_exposure_prices(files):
    (files / "rules.toml").write_text('[[exposure]]\nwhere = { brand = "Private" }\nmin_share = 0.6')
    deployment = Reloader(ServeConfig(files / "model", files / "rules.toml"), Metrics()).current
    narrowed = deployment.experiment(PlanKey(10, purerec.Rules(allow_categories=["c1"])))
    assert narrowed.plans["default"].pricing.prices == deployment.usual.plans["default"].pricing.prices > 0
    assert {int(item[1:]) % 8 for item in narrowed.assign("u002")["item_id"]} == {1}
