"""Keys, warm kernels, and refusing to start."""

import shutil
import socket
import sys

import pytest

from purerec.cli.app import main
from tests.serve.running import PUREREC, Server

KEY, NEXT_KEY = "0123456789abcdef", "fedcba9876543210"
TELL_OF_KERNELS = """
from purerec.runtime.jit.cache import KernelCache
load = KernelCache.load_overload
KernelCache.load_overload = lambda cache, *rest: print("[cache]", cache._function, flush=True) or load(cache, *rest)
"""


def test_a_key_guards_everything_but_health_and_the_api_document(model_path, tmp_path):
    with Server(model_path, tmp_path, PUREREC_API_KEY=f"{KEY} {NEXT_KEY}") as server:

        def status(headers):
            return server.client.post("/v1/recommend", json={"user_id": "u001"}, headers=headers).status_code

        for headers in ({}, {"authorization": "Bearer"}, {"x-api-key": KEY[:-1]}, {"x-api-key": "é".encode()}):
            assert status(headers) == 401
        assert server.client.get("/metrics").status_code == 401
        for route in ("events", "items", "users/merge"):
            assert server.post(route).status_code == 401
        assert server.client.delete("/v1/users/u001").status_code == 401
        assert server.logged() == []
        assert status({"authorization": f"Bearer {KEY}", "host": "shop.example"}) == 200
        assert status({"x-api-key": NEXT_KEY}) == 200
        assert server.health()["status"] == "ok"
        assert server.client.get("/openapi.json").json()["security"] == [{"key": []}]
        assert KEY not in "".join(server.said)


def test_no_kernel_is_loaded_or_compiled_after_ready(model_path, tmp_path, capfd):
    model_path = shutil.copytree(model_path, tmp_path / "model")
    (tmp_path / "arms.toml").write_text(
        'name = "a"\n[arms.off]\nshare = 0.1\ninfluence = 0\n[arms.on]\nshare = 0.1\ninfluence = 1\n'
        "[arms.holdout]\nshare = 0.8"
    )
    with Server(
        model_path, tmp_path, "--arms", tmp_path / "arms.toml", program=[*PUREREC[:2], TELL_OF_KERNELS + PUREREC[2]]
    ) as server:
        assert "[cache]" in capfd.readouterr().out
        rules = {"max_per_category": 2, "min_new_items": 1, "relevance_floor": 0.9, "allow_categories": ["c1", "c2"]}
        for user in [f"{prefix}{number:03}" for prefix in "ux" for number in range(30)]:
            server.slate(user, k=1)
            server.slate(user, history=["p001"], exclude=["p002"], rules=rules)
            server.slate(user, placement="similar", context=["p001", "absent"], where={"category": "c1"})
            server.send("events", {"user_id": user, "item_id": "p003", "event": "view"})
            server.slate(user, route="rerank", items=[{"item_id": "p001", "probability": 0.1}])
        server.send("items", {"item_id": "new", "price": 3})
        server.client.delete("/v1/users/u001").raise_for_status()
        server.slate(where={"item_id": ["new"]})
        assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "needs an API key"),
        (["--api-key-file", "empty"], "holds no API key"),
        (["--api-key-file", "short"], "16 ASCII characters"),
        (["--api-key-file", "absent"], "absent"),
        (["--rules", "absent"], "absent"),
        (["--arms", "short"], "short"),
        (["--log", "short/log"], "--log"),
        (["--store", "mysql://me:secret@localhost/shop"], "postgresql://"),
        (["--store", "short"], "not a database"),
        (["--k", "101"], "--max-k"),
        (["--explore", "2"], "explore"),
        (["--port", "taken"], "--port"),
    ],
)
def test_bad_input_at_the_start_exits_with_one_message(model_path, tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PUREREC_API_KEY", raising=False)
    monkeypatch.setattr("warnings.formatwarning", None)  # which `main` sets
    (tmp_path / "empty").touch()
    (tmp_path / "short").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit) as exited:
        options = [str(taken.getsockname()[1]) if option == "taken" else option for option in options]
        monkeypatch.setattr(sys, "argv", ["purerec", "serve", str(model_path), "--port", "0", *options])
        main()
    (message,) = capsys.readouterr().err.splitlines()
    assert exited.value.code == 2
    assert cause in message
