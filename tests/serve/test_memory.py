"""Whatever requests come, each of the service's caches keeps within its bound."""

import gc
import gzip
import platform
import shutil
import subprocess
import sys
import weakref

import pytest

from purerec.recommender import SlateRules
from purerec.recommender.pipeline import products
from purerec.recommender.queries import filters
from purerec.serve import ListenConfig, ServeConfig, allocator
from purerec.serve.browser import BrowserRoutes, throttle
from purerec.serve.deploying import PlanKey, plans
from purerec.serve.service import Service
from tests.serve.running import ThreadServer, wait_until


@pytest.fixture
def service(model_path, tmp_path):
    return Service(ServeConfig(shutil.copytree(model_path, tmp_path / "model"), prepares_blocks=True), tmp_path)


def blocks_of(one):
    (plan,) = one.experiment.plans.values()
    return plan.scope.pools.tables.blocks


def test_plans_that_search_the_same_items_share_their_vectors_and_are_not_charged_for_them(service, monkeypatch):
    deployment = service.reloader.current
    usual, category = blocks_of(deployment.usual), deployment.model.items["category"][0]
    for key in (PlanKey(3), PlanKey(5, rules=SlateRules(min_new_items=2)), deployment.block_key("for-you")):
        assert blocks_of(deployment.plans(key)) is usual
    narrow = [PlanKey(k, rules=SlateRules(exclude_categories=[category])) for k in (3, 4)]
    first, second = (blocks_of(deployment.plans(key)) for key in narrow)
    assert first is second and first is not usual

    monkeypatch.setattr(plans, "_PLAN_BYTES", 0)
    cache = plans.PlanCache(deployment.usual)
    cache._budget = 1.5 * first.nbytes
    for key in (PlanKey(3), *narrow):
        cache.build(key, deployment.plans)
    assert cache.keys() == [PlanKey(3), *narrow]
    other = PlanKey(3, rules=SlateRules(exclude_categories=[deployment.model.items["category"].max()]))
    cache.build(other, deployment.plans)
    assert cache.keys() == [other]


def test_the_built_in_blocks_are_ready_from_the_start_and_after_a_change_to_items(service):
    for _ in range(2):
        deployment = service.reloader.current
        names = [name for name, block in deployment.blocks.items() if block.placement in deployment.placements]
        assert len(names) > 5 and all(deployment.ready(deployment.block_key(name)) for name in names)
        service.live.store.change_items([("new", {"price": 2.0})])
        service.live.catch_up()
        service.reloader.refresh()


def test_changes_to_items_leave_no_old_vectors_behind(service):
    old = []
    gc.disable()
    try:
        for number in range(4):
            old.append(weakref.ref(blocks_of(service.reloader.current.plans(PlanKey(3)))))
            service.live.store.change_items([(f"new{number}", {"price": 2.0})])
            service.live.catch_up()
            service.reloader.refresh()
        assert [one() is None for one in old[:-1]] == [True] * 3  # The last may still serve a request.
    finally:
        gc.enable()


def test_all_plans_of_a_catalogue_keep_a_bounded_number_of_filters(clothes_model, monkeypatch):
    model = clothes_model
    for module, cache in ((filters, "_filters"), (products, "_on_sale")):
        monkeypatch.setattr(module, "_MAX_CACHED", 3)
        monkeypatch.setattr(module, cache, weakref.WeakKeyDictionary())
    made = [model.plan(k=k) for k in (2, 3, 4)]
    for limit in range(5):
        for plan in made:
            plan.recommend("nobody", where={"not": {"item_id": ["x" * 200 + str(limit)]}}, threads=1)
    (of_filters,), (on_sale,) = filters._filters.values(), products._on_sale.values()
    assert len(of_filters) == len(on_sale) == 3
    assert max(map(len, of_filters)) == 32


def test_the_rate_limits_remember_a_bounded_number_of_addresses_and_keep_the_busy_ones(monkeypatch):
    monkeypatch.setattr(throttle, "_MAX_ADDRESSES", 10)
    limits = throttle.Throttle()
    limits.charge("busy", 600)
    for address in map(str, range(100)):
        limits.charge(address, 1)
        assert limits.admits_order(address) and limits.counts_in_fits(address, "visitor", 1)
        with pytest.raises(throttle.RateLimitError):
            limits.charge("busy", 1)
    assert [len(table) for table in (limits._requests, limits._orders, limits._events)] == [10] * 3


FREEING = """
import runpy, sys, threading, psutil
allocator = runpy.run_path(sys.argv[1])
allocator["map_large_arrays"]()
def work():
    blocks = [b"x" * size for _ in range(1000) for size in (100_000, 1000)]
    kept.extend(blocks[1::2])
kept, before = [], psutil.Process().memory_info().rss
(thread := threading.Thread(target=work)).start()
thread.join()
held = psutil.Process().memory_info().rss
allocator["release_free_pages"]()
print(held - before, psutil.Process().memory_info().rss - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other C libraries give memory back by themselves.")
def test_what_a_thread_has_freed_goes_back_to_the_system():
    held, kept = map(int, subprocess.check_output([sys.executable, "-c", FREEING, allocator.__file__]).split())
    assert held > 80e6 and kept < 20e6


def test_the_sample_shop_keeps_no_old_model(service):
    routes = BrowserRoutes(service, ListenConfig(origins=("https://shop.example",)))
    old = weakref.ref(service.reloader.current.model)
    (service.log.folder / "model" / "manifest.json").touch()
    wait_until(lambda: service.reloader.check() or service.reloader.refresh() or old() is None)
    assert routes


def test_a_compressed_request_is_refused_and_never_unpacked(model_path, tmp_path):
    body = gzip.compress(b'{"user_id": "u001"}')
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    with ThreadServer(model_path, tmp_path) as server:
        for route in ("recommend", "events", "items"):
            assert server.client.post(f"/v1/{route}", content=body, headers=headers).status_code in (400, 422)
