"""A request for one of the console's pages, and its answer."""

from typing import NamedTuple, Protocol
from urllib.parse import urlencode

from purerec.serve.access import CONSOLE_PATH


class ConsoleRequest(NamedTuple):
    """
    faults, metrics: the server's own, as /healthz and /metrics give them.
    holder, token: who has signed in, and what their forms must carry.
    origins: the sites that may use the browser's script.
    root: the console's address relative to this page. Every link starts with it, since a proxy may add a prefix.
    """

    page: str
    fields: dict[str, list[str]]
    faults: dict[str, str]
    metrics: str
    signed_in: bool
    root: str = CONSOLE_PATH
    is_posted: bool = False
    holder: str = ""
    token: str = ""
    origins: tuple[str, ...] = ()

    def text(self, name: str) -> str:
        return self.fields.get(name, [""])[-1].strip()

    def number(self, name: str, default: int, low: int, high: int) -> int:
        try:
            return min(max(int(self.text(name)), low), high)
        except ValueError:
            return default

    def choice(self, name: str, choices: list[str]) -> str:
        """The first of `choices`, unless the field names another."""
        return self.text(name) if self.text(name) in choices else choices[0]

    def link(self, **changes: object) -> str:
        """This page's address, with some fields changed. None or an empty text takes one out."""
        fields = {name: value for name, value in (self.fields | changes).items() if value not in (None, "", [""])}
        return f"{self.root}/{self.page}".rstrip("/") + f"?{urlencode(fields, doseq=True)}".rstrip("?")


class ConsoleAnswer(NamedTuple):
    """`content` is HTML, the rules' TOML, or with status 303 the address to go to."""

    status: int
    content: str


class Pages(Protocol):
    def page(self, request: ConsoleRequest) -> ConsoleAnswer | None:
        """None while the console is starting."""
