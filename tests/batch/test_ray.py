"""On a real local cluster, Ray's rows are the local engine's."""

import os
import signal
import socket
import subprocess
from dataclasses import replace
from ipaddress import ip_address

import platformdirs
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from purerec import InputError, PurerecError, Query, batch
from purerec.batch.engine import _Driver
from purerec.recommender import Arm, Arms, Experiment
from tests.serve.running import PUREREC
from tests.shop import budget_for, by_date

USERS = [f"u{user:03}" for user in reversed(range(300))] + [f"stranger{user}" for user in range(1200)]
RULES = {"max_per_category": 3, "exposure": [{"where": {"brand": "Private"}, "min_share": 0.5}]}


def assert_same(rows, job):
    assert_frame_equal(rows, pl.concat(job.run()), check_exact=True)


def recommend(*arguments):
    done = subprocess.run([*PUREREC, "recommend", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.fixture(scope="class")
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with batch.cluster(cpus=2):
            import ray

            yield ray


class TestOnOneCluster:
    def test_it_is_private_and_has_no_server_that_calls_out(self, ray):
        import psutil  # Ray brings its own.

        processes = psutil.Process().children(recursive=True)
        listening = [link for process in processes for link in process.net_connections() if link.status == "LISTEN"]
        assert listening
        assert all(ip_address(link.laddr.ip.removeprefix("::ffff:")).is_loopback for link in listening)
        assert not any(word.endswith("dashboard.py") for process in processes for word in process.cmdline())

    def test_each_user_gets_the_size_that_they_get_here(self, ray, clothes_model):
        job = clothes_model.plan(k=3).job(USERS, 7, history={"stranger3": ["elm-cap-XL"]}, where={"size": ["S", "XL"]})
        assert_same(pl.concat(batch.stream(job)), job)

    def test_a_model_that_is_in_no_file_gives_the_same_rows_though_a_worker_is_killed(self, ray, model, tmp_path):
        job = model.plan(rules=RULES, influence=1).job(USERS, 7, history={"stranger3": ["p001"]}, exclude=["p002"])
        killed = tmp_path / "killed"

        def work(start):
            if start == job.starts[3] and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return job.work(start)

        assert_same(pl.concat(batch.stream(replace(job, work=work))), job)
        assert killed.exists()

    def test_arms_give_the_same_log(self, ray, model):
        arms = Arm("off", 0.4, settings={"influence": 0}), Arm("on", 0.4, settings={"influence": 1})
        job = Experiment(model, Arms("a", (*arms, Arm("none", 0.2, holdout=True)))).job(USERS, 7)
        assert_same(pl.concat(batch.stream(job)), job)

    @pytest.mark.parametrize("placement", ["next", "basket", "similar"])
    def test_a_placement_gives_the_same_log(self, ray, visits, placement):
        context = {f"visitor{user}": [f"p{user % 120:03}", f"p{user % 7:03}"] for user in range(600)}
        job = Experiment(visits, placement=placement).job(None, 7, context=context)
        assert_same(pl.concat(batch.stream(job)), job)

    def test_a_partitioned_log_gives_the_same_rows_and_can_be_fetched_by_other_nodes(self, ray, sampled_model, shop):
        budget, query = budget_for(9000, 2 * len(shop.events)), Query(seed=7)
        job = batch.log_job(sampled_model.plan(), by_date(shop.events), query=query, memory=budget)
        rows = pl.concat(batch.stream(job))
        assert_same(rows, job)
        assert rows["user_id"].n_unique() == 300
        driver = _Driver("", ray.get_runtime_context().get_node_id(), job.load)
        assert driver.fetch(job.starts[1]).content == job.load(job.starts[1]).content

    def test_no_users_still_give_the_columns(self, ray, model):
        job = model.plan().job([], 7)
        assert_same(pl.concat(batch.stream(job)), job)

    def test_a_workers_error_is_reported(self, ray, model):
        with pytest.raises(PurerecError, match="division by zero"):
            list(batch.stream(replace(model.plan().job([], 7), work=lambda start: 1 / start)))

    def test_the_command_joins_it_by_address(self, ray, model, model_path, tmp_path):
        address, out = ray.get_runtime_context().gcs_address, tmp_path / "slates.parquet"
        recommend(model_path, "--out", out, "--seed", "7", "--engine", "ray", "--ray-address", address)
        assert_same(pl.read_parquet(out), model.plan().job(seed=7))


def test_the_command_starts_a_cluster_with_no_home_folder(model, model_path, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("purerec"))
    monkeypatch.setenv("HOME", str(tmp_path / "absent"))
    recommend(model_path, "--out", tmp_path / "slates.parquet", "--seed", "7", "--engine", "ray", "--threads", "1")
    assert_same(pl.read_parquet(tmp_path / "slates.parquet"), model.plan().job(seed=7))
    assert not (tmp_path / "absent").exists()


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        for address, cause in ((place, "No Ray cluster"), (f"ray://{place}", "on a node"), ("localhost", "HOST:PORT")):
            with pytest.raises(InputError, match=cause), batch.cluster(address):
                pass
