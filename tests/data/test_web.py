"""Tables at https:// addresses."""

import base64
import gc
import gzip
import tempfile
import time
from email.utils import formatdate

import httpx
import pytest

from purerec import InputError
from purerec.data import read_dataset
from purerec.data.io import web
from tests.web import Answer, WebServer

pytestmark = pytest.mark.usefixtures("trusted")

LOG = b"user,item\n" + b"".join(b"u%d,p%d\n" % (number, number % 3) for number in range(50))
ITEMS = b"item,price\np0,1\np1,2\np2,3\n"


def in_turn(*answers):
    left = list(answers)
    return WebServer(lambda asked: left.pop(0) if len(left) > 1 else left[0])


def refusal(url):
    with pytest.raises(InputError) as refused:
        read_dataset(url)
    assert "Tiger" not in str(refused.value)
    return str(refused.value)


@pytest.mark.parametrize(
    "answer",
    [
        Answer(LOG),
        Answer(gzip.compress(LOG), headers={"Content-Encoding": "gzip"}),
        Answer(gzip.compress(gzip.compress(LOG)), headers={"Content-Encoding": "gzip"}),
    ],
)
def test_a_table_is_fetched_once_and_leaves_nothing_on_the_disk(answer, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with WebServer(lambda asked: Answer(ITEMS) if "feed" in asked.path else answer) as server:
        dataset = read_dataset(f"{server.url}/export?token=Tiger", f"{server.url}/feed")
    assert (dataset.account.events, dataset.items["price"].to_list()) == (50, [1, 2, 3])
    assert sorted((asked.path, asked.query) for asked in server.asked) == [
        ("/export", {"token": "Tiger"}),
        ("/feed", {}),
    ]
    assert "Tiger" not in str(dataset.account)
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_catalogue_is_as_old_as_the_server_says_even_if_its_clock_is_wrong():
    headers = {"Date": formatdate(1e9, usegmt=True), "Last-Modified": formatdate(1e9 - 600, usegmt=True)}
    with in_turn(Answer(ITEMS, headers=headers), Answer(ITEMS, headers={"Age": 300})) as server:
        ages = [time.time() - read_dataset(None, server.url).export.time / 1e6 for _ in range(2)]
    assert ages == pytest.approx([600, 300], abs=20)


def test_passing_failures_are_tried_again_and_half_a_download_is_never_read():
    half = Answer(LOG[:99], headers={"Content-Length": len(LOG)})
    with in_turn(Answer(status=503), half, Answer(status=429, headers={"Retry-After": 1}), Answer(LOG)) as server:
        started = time.monotonic()
        assert read_dataset(server.url).account.events == 50
        assert time.monotonic() - started >= 1
    with in_turn(half) as server:
        assert "cut short" in refusal(server.url)
        assert len(server.asked) == 5


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(status=404), "404 Not Found"),
        (Answer(status=401), "give a login"),
        (Answer(status=429, headers={"Retry-After": 86_400}), "a pause of 86,400 seconds"),
        (Answer(b"<!DOCTYPE html><html><body>Sign in</body></html>"), "web page"),
        (Answer(LOG * 9000), "limit of 1 MB"),
        (Answer(LOG * 9000, headers={"Content-Length": None}), "limit of 1 MB"),
    ],
    ids=range(6),
)
def test_what_no_retry_would_mend_is_refused_at_once(answer, words, monkeypatch):
    monkeypatch.setattr(web, "TABLE_LIMITS", web.FetchLimits(10**6, 60))
    with in_turn(answer) as server:
        assert words in refusal(f"{server.url}/a.csv?key=Tiger")
        assert len(server.asked) == 1


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(web, "TABLE_LIMITS", web.FetchLimits(10**6, 0.2))
    with WebServer(lambda asked: time.sleep(1) or Answer(LOG)) as server:
        assert "does not answer in time" in refusal(server.url)


def test_a_login_follows_a_redirect_only_on_its_own_host():
    with WebServer(lambda asked: Answer(LOG)) as other:
        places = {"/a": "/b", "/b": f"{other.url}/c"}
        with WebServer(lambda asked: Answer(status=302, headers={"Location": places[asked.path]})) as own:
            assert read_dataset(own.url.replace("//", "//shop:Tiger%2F@") + "/a").account.events == 50
    login = "Basic " + base64.b64encode(b"shop:Tiger/").decode()
    assert [asked.headers.get("Authorization") for asked in (*own.asked, *other.asked)] == [login, login, None]


def test_plain_http_is_only_for_this_machine_and_never_after_https():
    with WebServer(lambda asked: Answer(LOG), tls=False) as plain:
        with in_turn(Answer(status=301, headers={"Location": plain.url})) as secure:
            assert "not https://" in refusal(secure.url)
        assert not plain.asked
        assert read_dataset(plain.url).account.events == 50
    assert not web._is_local(httpx.URL("http://shop.example/orders.csv"))


def test_endless_redirects_and_unknown_authorities_are_refused(monkeypatch):
    with in_turn(Answer(status=302, headers={"Location": "/again"})) as server:
        assert "redirects more than 5 times" in refusal(server.url)
        monkeypatch.delenv("SSL_CERT_FILE")
        assert "certificate is not trusted" in refusal(server.url)
