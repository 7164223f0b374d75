"""Who gets into the console, and its process."""

import re

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from purerec import InputError
from purerec.data.store import StoreError
from purerec.serve import read_console_keys
from tests.serve.console.consoles import KEY, PAGES, ConsoleServer, html, settled, visiting
from tests.serve.running import Server, wait_until

OTHER_KEY = "another-key-of-sixteen"
ANA = "the-key-that-ana-holds"


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    with ConsoleServer(
        model_path, tmp_path_factory.mktemp("log"), keys=(KEY, OTHER_KEY), listen={"console_keys": {ANA: "Ana"}}
    ) as server:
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


def test_a_console_key_names_its_holder_and_its_session_ends_when_they_sign_out(server, stranger):
    for header in ({"X-API-Key": ANA}, {"Authorization": f"Bearer {ANA}"}):
        assert stranger.post("/v1/recommend", json={"user_id": "u"}, headers=header).status_code == 401
    stranger.post("/console/sign-in", data={"key": ANA})
    html(server, "/rules")
    page, session = (
        stranger.get("/console/rules").text,
        {"Cookie": f"purerec-console={stranger.cookies['purerec-console']}"},
    )
    assert "<small>Ana</small>" in page
    token, others = (re.search(r'name="token" value="(\w+)"', text)[1] for text in (page, html(server, "/rules")))
    for path in ("rules", "blocks", "history", "sign-out"):
        for wrong in ({}, {"token": others}, {"token": "é"}):
            assert stranger.post(f"/console/{path}", data={"action": "try", **wrong}).status_code == 403
    assert (
        stranger.post("/console/rules", data={"action": "try", "token": token}).next_request.url.path
        == "/console/rules"
    )
    stranger.post("/console/sign-out", data={"token": token})
    for path in ("", "/rules.toml", "/find?q=p"):
        assert stranger.get(f"/console{path}", headers=session).next_request.url.path == "/console/sign-in"
    assert stranger.get("/console/faults", headers=session).status_code == 204


def test_without_the_store_no_session_is_trusted(server, stranger, monkeypatch):
    def fail(session_id):
        raise StoreError("it is down")

    stranger.post("/console/sign-in", data={"key": ANA})
    monkeypatch.setattr(server.service.live.store, "session_has_ended", fail)
    assert stranger.get("/console/rules").status_code == 503
    assert "The store cannot be used" in stranger.get("/console/faults").text


def test_console_keys_are_read_with_their_names(monkeypatch):
    monkeypatch.setenv("PUREREC_CONSOLE_KEYS", f" Ana López:{ANA}, ben:{OTHER_KEY}\ncy:{KEY}:x ben:{KEY}\n")
    assert read_console_keys(()) == {ANA: "Ana López", OTHER_KEY: "ben", f"{KEY}:x": "cy", KEY: "ben"}
    for wrong in (ANA, f":{ANA}", "ana:short", f"ana:{KEY}", f"ana:{ANA},ben:{ANA}", f"{OTHER_KEY} ana:{ANA}"):
        monkeypatch.setenv("PUREREC_CONSOLE_KEYS", wrong)
        with pytest.raises(InputError, match="entry") as refusal:
            read_console_keys((KEY,))
        assert not any(key in str(refusal.value) for key in (ANA, KEY, OTHER_KEY))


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
        assert "Home page, for user u001" in html(server, "/slate?user=u001")
        token = re.search(r'name="token" value="(\w+)"', html(server, "/rules"))[1]
        form = {"token": token, "base": "", "toml": "pin = { item = 'p007', slot = 1 }"}
        assert server.client.post("/console/rules", data=form | {"token": ""}).status_code == 403
        draft = server.client.post("/console/rules", data=form).next_request.url.params["draft"]
        server.client.post("/console/rules", data=form | {"action": "apply", "draft": draft})
        wait_until(lambda: all(server.items(f"new{number}")[0] == "p007" for number in range(20)))
        assert server.client.get("/console", headers={"Host": "elsewhere.test"}).status_code == 400
        (process,) = console_of(server)
        process.kill()
        wait_until(lambda: has_ended(process))
        assert server.client.get("/console").status_code == 503
        assert server.items()
        wait_until(lambda: "Slates shown" in html(server))
        (process,) = [child for child in console_of(server) if not has_ended(child)]
    wait_until(lambda: has_ended(process))


def test_a_form_that_outlives_its_sign_in_keeps_what_was_typed_and_applies_nothing(server, browser):
    typed = "# <b>\"mine\" & 'yours'</b>\nmax_per_category = 3\n"

    def sign_in(key):
        page.get_by_label("Your key").fill(key)
        page.get_by_role("button", name="Sign in").click()

    with visiting(browser, server) as page:
        page.goto("/console/rules")
        sign_in(ANA)
        settled(page).get_by_label("as text").fill(typed)
        for button in ("Try this text", "Apply"):
            page.context.clear_cookies()
            page.get_by_role("button", name=button).click()
            sign_in("a wrong key")
            expect(page.get_by_role("alert")).to_contain_text("not one of this server's")
            sign_in(ANA)
            expect(page.get_by_label("as text")).to_have_value(typed)
            assert ANA not in settled(page).content() + page.url
    assert server.service.live.store.latest_rule_revision() is None
