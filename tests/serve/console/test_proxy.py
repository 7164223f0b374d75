"""The service under a path prefix, behind a real nginx with the configuration in deploy/."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urljoin

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from tests.serve.console.consoles import KEY, PLAIN, ConsoleServer, add, apply, visiting
from tests.serve.running import wait_until

LOCATION = (Path(__file__).parents[3] / "deploy" / "nginx.conf").read_text()
TARGETS = """[...document.querySelectorAll("a[href], form[action]")]
    .map((one) => one.getAttribute("href") ?? one.getAttribute("action"))
    .filter((target) => !target.startsWith("http"))"""


@contextmanager
def nginx(folder, *servers, tls=False):
    """Requests go to the servers in turn."""
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no nginx: run `make test`, or install it")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    location, scheme = LOCATION.replace("127.0.0.1:8000", "replicas"), "https" if tls else "http"
    replicas = "".join(f"server 127.0.0.1:{server.client.base_url.port};" for server in servers)
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    secure = " ssl; ssl_certificate site.pem; ssl_certificate_key site.pem" if tls else ""
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {temporary} upstream replicas {{ {replicas} }} "
        f"server {{ listen 127.0.0.1:{port}{secure}; location / {{ return 404; }}\n{location} }} }}"
    )
    with subprocess.Popen([program, "-p", folder, "-e", "stderr", "-c", "nginx.conf"]) as process:
        try:
            with httpx.Client(base_url=f"{scheme}://127.0.0.1:{port}/recs", trust_env=False) as client:
                wait_until(lambda: process.poll() is not None or _is_open(port))
                yield SimpleNamespace(client=client)
        finally:
            process.terminate()


def _is_open(port):
    with closing(socket.socket()) as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_console_and_the_api_work_under_a_prefix(browser, named, tmp_path):
    # `visiting` fails on any request that leaves the prefix.
    with (
        ConsoleServer(named, tmp_path / "log", keys=(KEY,)) as server,
        nginx(tmp_path, server) as proxy,
        visiting(browser, proxy) as page,
    ):
        assert proxy.client.post("/v1/recommend", json={"user_id": "u001"}, headers={"X-API-Key": KEY}).json()["items"]
        assert "url: 'openapi.json'" in proxy.client.get("/docs").text
        page.goto("/recs/console/items?view=out")
        page.get_by_label("key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{proxy.client.base_url}console/items?view=out")
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/recs/console"]
        for name in page.get_by_role("navigation", name="Pages").get_by_role("link").all_inner_texts()[::-1]:
            page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
            expect(page).to_have_title(f"{name} · purerec")
            targets = [urljoin(page.url, target) for target in page.evaluate(TARGETS)]
            assert not [target for target in targets if not target.startswith(f"{proxy.client.base_url}console")]
        page.get_by_role("button", name="Sign out").click()
        expect(page).to_have_url(f"{proxy.client.base_url}console/sign-in")
        assert not page.context.cookies()


def test_two_people_edit_at_once_on_two_replicas_behind_tls(browser, named, postgres, tmp_path):
    holders, store = {"the-key-that-ana-holds": "Ana", "the-key-that-ben-holds": "Ben"}, postgres.new_database()
    settings = {"keys": (KEY,), "store": store, "listen": {"console_keys": holders}, **PLAIN}
    with (
        ConsoleServer(named, tmp_path / "a", **settings) as one,
        ConsoleServer(named, tmp_path / "b", **settings) as other,
        nginx(tmp_path, one, other, tls=True) as proxy,
        visiting(browser, proxy, ignore_https_errors=True) as ana,
        visiting(browser, proxy, width=360, ignore_https_errors=True) as ben,
    ):
        for page, key in zip((ana, ben), holders, strict=True):
            page.goto("/recs/console/rules")
            page.get_by_label("Your key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_text("No rules hold")).to_be_visible()
        assert [cookie["secure"] for cookie in ana.context.cookies()] == [True]
        add(ana, Item="p113")
        add(ben, Item="p114", Slot="2")
        expect(ben.get_by_role("button", name="Apply")).to_be_visible()
        apply(ana, one, other)
        ben.get_by_role("button", name="Apply").click()
        expect(ben.get_by_role("alert")).to_contain_text(re.compile("changed since you started.*Ana.*Thing 113", re.S))
        assert "p114" not in one.items("v1")
        ben.get_by_role("button", name="Add my change to theirs").click()
        apply(ben, one, other)
        assert [server.items("v1")[:2] for server in (one, other)] == [["p113", "p114"]] * 2

        add(ana, Item="p115", Slot="3")
        add(ben, Item="p116", Slot="3")
        expect(ana.get_by_role("button", name="Apply")).to_be_visible()
        apply(ben, one, other)
        ana.get_by_role("button", name="Apply").click()
        ana.get_by_role("button", name="Add my change to theirs").click()
        expect(ana.get_by_text("clashes with a later change")).to_contain_text("Thing 116")
        ana.get_by_role("link", name="History", exact=True).first.click()
        expect(ana.locator(".history > li > div > b")).to_have_text(["Ben", "Ben", "Ana"])
        ana.get_by_role("button", name="Undo change 2").click()
        wait_until(lambda: all("p114" not in server.items("v1") for server in (one, other)))
        assert [server.items("v1")[0:3:2] for server in (one, other)] == [["p113", "p116"]] * 2

        cookies = ben.context.cookies()
        ben.get_by_role("button", name="Sign out").click()
        expect(ben.get_by_label("Your key")).to_be_visible()
        for server in (one, other):
            server.client.headers.clear()
            old = {"Cookie": f"{cookies[0]['name']}={cookies[0]['value']}"}
            assert server.client.get("/console", headers=old).status_code == 303
