"""A small HTTPS server on a free loopback port, with a certificate from an authority that only the tests trust."""

import ssl
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import pytest
import trustme

from purerec.data.io import web


class Asked(NamedTuple):
    path: str
    query: dict
    headers: dict


class Answer(NamedTuple):
    """With a Content-Length above the body's own, the connection ends halfway."""

    body: bytes = b""
    status: int = 200
    headers: dict | None = None


@cache
def _authority():
    return trustme.CA()


@pytest.fixture
def trusted(tmp_path_factory, monkeypatch):
    """Trust these servers, here and in child processes, and retry without long pauses."""
    file = tmp_path_factory.mktemp("authority") / "ca.pem"
    _authority().cert_pem.write_to_path(file)
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setattr(web, "_FIRST_WAIT_SECONDS", 0.001)


class WebServer:
    """`answer` turns each `Asked` into an `Answer`."""

    def __init__(self, answer, tls=True):
        self.asked = asked = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self):
                url = urlsplit(self.path)
                asked.append(Asked(url.path, dict(parse_qsl(url.query)), dict(self.headers)))
                body, status, headers = answer(asked[-1])
                headers = {"Date": self.date_time_string(), "Content-Length": len(body)} | (headers or {})
                self.send_response_only(status)
                for name, value in headers.items():
                    if value is not None:
                        self.send_header(name, str(value))
                self.close_connection = headers["Content-Length"] != len(body)
                with suppress(OSError):
                    self.end_headers()
                    self.wfile.write(body)

            def handle(self):
                with suppress(OSError):
                    super().handle()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            _authority().issue_cert("127.0.0.1", "localhost").configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * tls}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
