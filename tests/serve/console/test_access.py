"""Who gets into the console, and its process."""

import httpx
import psutil
import pytest

from tests.serve.console.consoles import KEY, PAGES, ConsoleServer, html
from tests.serve.running import Server, wait_until

OTHER_KEY = "another-key-of-sixteen"


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    with ConsoleServer(model_path, tmp_path_factory.mktemp("log"), keys=(KEY, OTHER_KEY)) as server:
        yield server


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.client.base_url, trust_env=False, timeout=120) as client:
        yield client


def test_every_page_needs_the_key(server, stranger):
    for path in [*PAGES, "/absent"]:
        for answer in (stranger.get(f"/console{path}"), stranger.get(f"/console{path}?key={KEY}")):
            assert answer.status_code == 303 and answer.next_request.url.path == "/console/sign-in"
    assert stranger.post("/console/rules", data={"action": "edit"}).next_request.url.path == "/console/sign-in"
    for wrong in ("", KEY[:-1], "ключ"):
        answer = stranger.post("/console/sign-in", data={"key": wrong})
        assert answer.status_code == 403 and not answer.cookies
    assert "set-cookie" not in stranger.get(f"/console/sign-in?key={KEY}").headers
    assert all("<h1>" in html(server, path) for path in PAGES)


def test_a_session_opens_the_console_alone_and_ends_with_its_key(model_path, stranger, tmp_path, monkeypatch):
    answer = stranger.post("/console/sign-in", data={"key": KEY, "next": "//elsewhere.test/console/"})
    assert answer.next_request.url == stranger.base_url.join("/console")
    assert all(words in answer.headers["set-cookie"] for words in ("HttpOnly", "SameSite=lax"))
    session = answer.headers["set-cookie"].partition(";")[0]
    assert KEY not in session and stranger.get("/console").status_code == 200
    assert stranger.post("/v1/recommend", json={"user_id": "u"}, headers={"Cookie": session}).status_code == 401
    assert stranger.get("/console", headers={"Cookie": session[:-5]}).status_code == 303
    other = stranger.post("/console/sign-in", data={"key": OTHER_KEY}, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in other.headers["set-cookie"]
    with ConsoleServer(model_path, tmp_path, keys=(OTHER_KEY,)) as replica:
        replica.client.headers.clear()
        kept = {"Cookie": other.headers["set-cookie"].partition(";")[0]}
        assert replica.client.get("/console", headers={"Cookie": session}).status_code == 303
        assert replica.client.get("/console", headers=kept).status_code == 200
        monkeypatch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda self: 2**40)
        assert replica.client.get("/console", headers=kept).status_code == 303


def test_other_sites_are_turned_away(server):
    posted = server.client.post("/console/rules", data={"action": "edit"}, headers={"Sec-Fetch-Site": "cross-site"})
    assert posted.status_code == 403
    assert server.client.post("/console/rules", data={"toml": "x" * 2**21}).status_code == 413
    assert server.client.get("/console/absent").status_code == 404


def console_of(server):
    """The console's process: the one below the server that has a lower priority."""
    parent = psutil.Process(server.process.pid)
    return [child for child in parent.children(recursive=True) if child.nice() > parent.nice()]


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_one_process_starts_with_the_first_page_or_after_a_crash_and_ends_with_the_server(model_path, tmp_path):
    with Server(model_path, tmp_path / "log", "--workers", "2") as server:
        server.client.headers["Connection"] = "close"  # So that requests reach every worker.
        assert server.items() and not console_of(server)
        assert "Starting the console" in server.client.get("/console").text
        wait_until(lambda: "Slates shown" in html(server))
        assert "Home page for user u001" in html(server, "/slate?user=u001")
        assert server.client.get("/console", headers={"Host": "elsewhere.test"}).status_code == 400
        (process,) = console_of(server)
        process.kill()
        wait_until(lambda: has_ended(process))
        assert server.client.get("/console").status_code == 503
        assert server.items()
        wait_until(lambda: "Slates shown" in html(server))
        (process,) = [child for child in console_of(server) if not has_ended(child)]
    wait_until(lambda: has_ended(process))
