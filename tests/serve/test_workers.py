"""Several processes behind one port act as one server."""

import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.serve.running import PUREREC, Server, environment, wait_until

pytestmark = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it finds the workers in /proc")


def workers_of(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
    return [int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def connected_to_each(server):
    """A stopped process accepts no connection."""
    clients = []
    for other in reversed(workers_of(server)):
        os.kill(other, signal.SIGSTOP)
        clients.append(httpx.Client(base_url=server.client.base_url, trust_env=False, timeout=120, limits=KEPT))
        clients[-1].get("/healthz").raise_for_status()
        os.kill(other, signal.SIGCONT)
    return clients


KEPT = httpx.Limits(keepalive_expiry=None)


def test_two_workers_share_writes_and_metrics_and_a_dead_one_is_replaced(model_path, tmp_path):
    folder = shutil.copytree(model_path, tmp_path / "model")
    with Server(folder, tmp_path / "log", "--workers", "2") as server:
        one, two = connected_to_each(server)
        for turn in range(4):
            server.client = one
            first = server.items(f"u{turn:03}")[0]
            assert server.send("items", {"item_id": first, "in_stock": False})["in_service"]
            server.client = two
            assert server.items(where={"item_id": [first]}) == []
        server.send("items", {"item_id": "new", "price": 3})
        assert two.delete("/v1/users/u001").json() == {"finished": True}
        server.client = one
        assert server.items(where={"item_id": ["new"]}) == ["new"]
        assert server.slate("u001")["items"][0]["cold"]
        assert len(list(server.log.glob("assignments-*"))) >= 2
        for server.client in (one, two):
            assert server.metric("purerec_slates_total") == 10
            assert server.metric("purerec_request_seconds_count", route="/v1/recommend") == 10
            assert server.metric("purerec_store_failing") == 0 < server.metric("purerec_model_age_seconds")
            assert all(server.metric("process_cpu_seconds_total", worker=worker) for worker in "01")

        started = server.metric("purerec_loaded_timestamp_seconds")
        first, second = workers_of(server)
        os.kill(second, signal.SIGKILL)
        server.client = one
        assert server.send("items", {"item_id": "p001", "in_stock": False})["in_service"]
        wait_until(lambda: len(set(workers_of(server)) - {second}) == 2)
        os.kill(first, signal.SIGKILL)
        server.client = httpx.Client(base_url=one.base_url, trust_env=False, timeout=120)
        assert server.items(where={"item_id": ["p001"]}) == []
        assert server.metric("purerec_slates_total") == 11
        assert server.metric("purerec_loaded_timestamp_seconds") > started
        assert sum("Ready" in line for line in server.said) == 1

        server.process.kill()

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", one.base_url.port))

        wait_until(is_closed)


def test_what_stops_a_workers_start_is_said_once(tmp_path):
    command = [*PUREREC, "serve", tmp_path / "absent", "--port", "0", "--log", tmp_path / "log", "--workers", "2"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=300, check=False)
    (message,) = done.stderr.splitlines()
    assert (done.returncode, "There is no model" in message) == (2, True)
