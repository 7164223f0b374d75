"""Pages opened in a real, offline Chromium."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Error, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def open_page(path, width=1100):
    """Yield a Playwright page that shows the file. Fail if it logs an error, fetches anything or is too wide."""
    address, faults = Path(path).resolve().as_uri(), []
    with open_browser() as browser:
        page = browser.new_page(offline=True, viewport={"width": width, "height": 900})
        page.on("request", lambda request: request.url == address or faults.append(f"fetched {request.url[:200]}"))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(address)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width, "the page scrolls sideways"
    assert not faults, faults


@contextmanager
def open_browser():
    with sync_playwright() as playwright, _launch(playwright.chromium) as browser:
        yield browser


def _launch(chromium):
    """The system's browser, or else the one that `make test` has Playwright install."""
    found = next(filter(None, map(shutil.which, _NAMES)), None)
    try:
        return chromium.launch(executable_path=found, args=_QUIET)
    except Error as error:
        if found:
            raise
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        return give_up(f"no browser: run `make test`, or install one of {', '.join(_NAMES)}. {error.message[:200]}")
