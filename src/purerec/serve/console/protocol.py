"""How a server asks the console's process for a page: one line of JSON each way, on a loopback connection."""

import asyncio
import hmac
import json
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import urlencode

from purerec.serve.access import CONSOLE_PATH
from purerec.serve.config import ConsoleAddress

_GREETING = b"!"
_GREETING_SECONDS, _PAGE_SECONDS = 0.7, 60
_MAX_BYTES = 2**24


class PageRequest(NamedTuple):
    """`faults` and `metrics` are the server's own, as /healthz and /metrics give them."""

    page: str
    fields: dict[str, list[str]]
    faults: dict[str, str]
    metrics: str
    signed_in: bool

    def text(self, name: str) -> str:
        return self.fields.get(name, [""])[-1].strip()

    def number(self, name: str, default: int, least: int, most: int) -> int:
        try:
            return min(max(int(self.text(name)), least), most)
        except ValueError:
            return default

    def choice(self, name: str, choices: list[str]) -> str:
        """The first of `choices`, unless the field names another."""
        return self.text(name) if self.text(name) in choices else choices[0]

    def link(self, **changes: object) -> str:
        """This page's address, with some fields changed. None or an empty text takes one out."""
        fields = {name: value for name, value in (self.fields | changes).items() if value not in (None, "", [""])}
        return f"{CONSOLE_PATH}/{self.page}".rstrip("/") + f"?{urlencode(fields, doseq=True)}".rstrip("?")


class PageAnswer(NamedTuple):
    """`content` is HTML, or with status 303 the address to go to."""

    status: int
    content: str


async def ask(address: ConsoleAddress, request: PageRequest) -> PageAnswer | None:
    """None while the process is starting. It is sent no request until it listens, so none pile up."""
    reader, writer = await asyncio.open_connection("127.0.0.1", address.port)
    with closing(writer):
        try:
            await asyncio.wait_for(reader.read(len(_GREETING)), _GREETING_SECONDS)
        except TimeoutError:
            return None
        writer.write(json.dumps([address.token, request]).encode() + b"\n")
        return PageAnswer(*json.loads(await asyncio.wait_for(reader.read(), _PAGE_SECONDS)))


def answer(connection: socket.socket, token: str, page: Callable[[PageRequest], PageAnswer]) -> None:
    """Any program on the machine can connect, so only one that has the token is answered."""
    with connection, connection.makefile("rb") as lines, suppress(OSError, ValueError, TypeError):
        connection.settimeout(_PAGE_SECONDS)
        connection.sendall(_GREETING)
        given, request = json.loads(lines.readline(_MAX_BYTES))
        if hmac.compare_digest(given, token):
            connection.sendall(json.dumps(page(PageRequest(*request))).encode())
