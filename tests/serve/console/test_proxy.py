"""The service under a path prefix, behind a real nginx with the configuration in deploy/."""

import os
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urljoin

import httpx
import pytest
from playwright.sync_api import expect

from tests.serve.console.consoles import KEY, ConsoleServer, visiting
from tests.serve.running import wait_until

LOCATION = (Path(__file__).parents[3] / "deploy" / "nginx.conf").read_text()
TARGETS = """[...document.querySelectorAll("a[href], form[action]")]
    .map((one) => one.getAttribute("href") ?? one.getAttribute("action"))
    .filter((target) => !target.startsWith("http"))"""


@contextmanager
def nginx(server, folder):
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no nginx: run `make test`, or install it")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    location = LOCATION.replace(":8000", f":{server.client.base_url.port}")
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {temporary} "
        f"server {{ listen 127.0.0.1:{port}; location / {{ return 404; }}\n{location} }} }}"
    )
    with subprocess.Popen([program, "-p", folder, "-e", "stderr", "-c", "nginx.conf"]) as process:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}/recs", trust_env=False) as client:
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
        nginx(server, tmp_path) as proxy,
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
