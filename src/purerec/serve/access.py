"""Who may call the server."""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from purerec.data import replacing
from purerec.runtime.errors import InputError

CONSOLE_PATH = "/console"
WEBHOOK_PATH = "/v1/hooks/woocommerce"
KEY_VARIABLE = "PUREREC_API_KEY"
CONSOLE_KEYS_VARIABLE = "PUREREC_CONSOLE_KEYS"
MAKE_A_KEY = "Make one with: openssl rand -hex 24"

_MIN_KEY_LENGTH = 16
_KEY_FILE = "api-key"
_OPEN_PATHS = ("/healthz", "/openapi.json", "/docs")


def read_keys(file: Path | None) -> tuple[str, ...]:
    """The keys in `file`, or else in the environment, separated by white space."""
    text = file.read_text("utf-8-sig", "replace") if file else os.environ.get(KEY_VARIABLE, "")
    keys = tuple(text.split())
    if file and not keys:
        raise InputError(f"{file} holds no API key. {MAKE_A_KEY}")
    if not all(len(key) >= _MIN_KEY_LENGTH and key.isascii() for key in keys):
        raise InputError(
            f"{file or KEY_VARIABLE}: an API key needs {_MIN_KEY_LENGTH} ASCII characters or more. {MAKE_A_KEY}"
        )
    return keys


def read_console_keys(api_keys: Collection[str]) -> dict[str, str]:
    """The holder of each key that opens only the console. The environment lists them like `Ana Lopez:KEY, ben:KEY`."""
    holders, text = {}, os.environ.get(CONSOLE_KEYS_VARIABLE, "")
    for number, pair in enumerate(re.findall(r"[^\s,:][^:,\n]*:[^\s,]*|[^\s,]+", text), 1):
        name, _, key = pair.partition(":")
        # A key that lacks its name would pass for the start of the next name, and be shown. No message quotes one.
        is_name = 0 < max(map(len, name.split()), default=0) < _MIN_KEY_LENGTH or name.split() == [name]
        if not (is_name and len(key) >= _MIN_KEY_LENGTH and key.isascii()):
            raise InputError(
                f"{CONSOLE_KEYS_VARIABLE}: entry {number} is not name:key, with a key of {_MIN_KEY_LENGTH} ASCII "
                f"characters or more. {MAKE_A_KEY}"
            )
        if key in holders or key in api_keys:
            raise InputError(f"{CONSOLE_KEYS_VARIABLE}: the key of entry {number} is already in use. {MAKE_A_KEY}")
        holders[key] = name.strip()
    return holders


def own_key_file(log: Path) -> Path:
    """A file with a key that is made on first use, for a service that the public can reach and that was given none."""
    log.mkdir(parents=True, exist_ok=True)
    file = log / _KEY_FILE
    with FileLock(log / f".{_KEY_FILE}.lock"):
        if not file.is_file():
            with replacing(file) as draft:
                draft.touch(0o600)
                draft.write_text(secrets.token_hex(24) + "\n")
    return file


class Keys:
    def __init__(self, keys: Collection[str]) -> None:
        self._digests = [_digest(key) for key in keys]

    def admit(self, headers: Headers) -> bool:
        """Anyone, if there are no keys."""
        if not self._digests:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return self.accept(headers.get("x-api-key") or (token.strip() if scheme.lower() == "bearer" else ""))

    def accept(self, key: str) -> bool:
        """Digests are compared, so that the time taken tells nothing, not even length."""
        given = _digest(key)
        return any(hmac.compare_digest(given, digest) for digest in self._digests)


class Guard:
    """Turns a request away before its body is read."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        if scope["path"] == CONSOLE_PATH or scope["path"].startswith(CONSOLE_PATH + "/"):
            return None  # It has a sign-in, and takes forms.
        if scope["path"] == WEBHOOK_PATH:
            return None  # It checks a signature.
        headers = Headers(scope=scope)
        if scope["path"] not in _OPEN_PATHS and not self._keys.admit(headers):
            detail = "Send a valid API key, in the header Authorization: Bearer KEY"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # A page on another site can make a browser post a form or text, but not JSON.
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] == "POST" and media_type != "application/json":
            return JSONResponse({"detail": "Send JSON, with the header Content-Type: application/json"}, 415)
        return None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
