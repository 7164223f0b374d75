"""The log: whole after a kill or a full disk, and read by `estimate` and `compare` as it is."""

import resource
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from purerec.data.logs.reader import read_log
from purerec.evaluation import compare, estimate
from purerec.serve import ServeConfig
from purerec.serve.log import LogWriter
from purerec.serve.service import Service
from tests.serve.running import Server, ThreadServer, wait_until

USERS = [f"u{user:03}" for user in range(60)]


def buy_first_item(server, slate, **more):
    about = {"slate_id": slate["slate_id"], "item_id": slate["items"][0]["item_id"]}
    server.post("feedback", **about, event="purchase", value=5, **more).raise_for_status()


def test_serve_give_feedback_kill_restart_and_estimate(model_path, tmp_path):
    with Server(model_path, tmp_path) as server:
        slates = [server.slate(user, request_id=user) for user in USERS]
        for slate in slates[:20]:
            buy_first_item(server, slate)
    with ThreadServer(model_path, tmp_path) as server:
        assert [server.slate(user, request_id=user) for user in USERS[:30]] == slates[:30]
        for slate in slates[10:30]:
            buy_first_item(server, slate)
        for _ in range(2):
            buy_first_item(server, slates[0], feedback_id="second order")
    # The target is the policy that served, so each weight is 1: totals over 600 rows.
    for metric, total in (("clicks", 30), ("value", 31 * 5)):
        assert estimate(tmp_path, model_path, metric=metric).to_dict()["ips"]["value"] == pytest.approx(total / 600)


def test_every_answer_given_before_a_kill_is_in_the_log(model_path, tmp_path):
    answered = []

    def ask(server):
        with pytest.raises(httpx.TransportError):
            for _ in range(5000):
                answered.append(server.slate()["slate_id"])

    with Server(model_path, tmp_path) as server, ThreadPoolExecutor(4) as pool:
        asking = [pool.submit(ask, server) for _ in range(4)]
        wait_until(lambda: len(answered) > 100)
        server.process.kill()
        [client.result() for client in asking]
    assert set(answered) <= set(read_log(tmp_path, ["item", "propensity"]).rows["slate_id"])
    assert Service(ServeConfig(model_path), tmp_path).live.store.user_of_slate(answered[-1]) == "u001"


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of another process's files")
def test_a_full_disk_gives_an_error_and_no_slate_until_there_is_room(model_path, tmp_path):
    def leave_room(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with Server(model_path, tmp_path) as server:
        first = server.slate()
        (file,) = tmp_path.glob("*.jsonl")
        for room in (file.stat().st_size + 100, 0):  # Part of a line fits, and then nothing does.
            leave_room(room)
            refused = server.post("recommend", user_id="u001")
            assert (refused.status_code, list(refused.json())) == (503, ["detail"])
        assert server.post("feedback", slate_id=first["slate_id"], item_id="p001").status_code == 503
        assert "log" in server.health()["faults"]
        assert server.metric("purerec_log_failures_total") >= 2
        leave_room(resource.RLIM_INFINITY)
        last = server.slate()
        wait_until(lambda: server.health()["status"] == "ok")
    assert set(read_log(tmp_path, ["item", "propensity"]).rows["slate_id"]) == {first["slate_id"], last["slate_id"]}


def test_nothing_is_written_to_a_deleted_file(tmp_path):
    writer = LogWriter(tmp_path / "log")
    writer.append("*.jsonl", b"old\n")
    shutil.rmtree(tmp_path / "log")
    writer.append("*.jsonl", b"new\n")
    writer.sync()
    assert [file.read_text() for file in (tmp_path / "log").iterdir()] == ["new\n"]


def test_arms_are_logged_with_their_holdout_and_compared(model_path, tmp_path):
    (tmp_path / "own.toml").write_text('allow_categories = ["c0"]')
    arms = tmp_path / "arms.toml"
    arms.write_text('name = "a"\n[arms.usual]\nshare = 0.4\n[arms.narrow]\nshare = 0.4\nrules = "own.toml"\n')
    arms.write_text(arms.read_text() + "[arms.holdout]\nshare = 0.2\n")
    with ThreadServer(model_path, tmp_path / "log", arms=arms) as server:
        slates = [server.slate(user) for user in USERS]
        assert [server.slate(user, k=3)["arm"] for user in USERS] == [slate["arm"] for slate in slates]
        for slate in slates:
            assert slate["holdout"] == (slate["arm"] == "holdout") == (not slate["items"])
            if slate["arm"] == "narrow":
                assert {int(row["item_id"][1:]) % 8 for row in slate["items"]} == {0}
                buy_first_item(server, slate)
    logged = read_log(tmp_path / "log", ["user", "arm"]).rows
    assert dict(logged.select("user_id", "arm").rows()) == {
        user: slate["arm"] for user, slate in zip(USERS, slates, strict=True)
    }
    dealt = Counter(slate["arm"] for slate in slates)
    compared = {arm.name: (arm.users, arm.mean.value) for arm in compare(tmp_path / "log", metric="value").arms}
    assert compared == {"usual": (dealt["usual"], 0), "narrow": (dealt["narrow"], 5)}
