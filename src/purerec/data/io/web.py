"""Fetching over HTTPS, with limits on time and size, and with retries."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from purerec.data.io.files import File, ScratchFolder, disk_file
from purerec.data.io.urls import without_secrets
from purerec.data.io.write import replacing
from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    import httpx
    from tenacity import RetryCallState

SCHEMES = ("https", "http")

_CONNECT_SECONDS, _SILENT_SECONDS = 15, 120
_MAX_REDIRECTS, _MAX_TRIES = 5, 5
_FIRST_WAIT_SECONDS, _MAX_WAIT_SECONDS = 1.0, 300
# The last five are Cloudflare's, for a shop behind it that is down or slow.
_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
_notes_folder: ContextVar[Path | None] = ContextVar("notes_folder", default=None)


class FetchLimits(NamedTuple):
    """For one address, with all its tries."""

    max_bytes: int
    max_seconds: float


TABLE_LIMITS = FetchLimits(max_bytes=5 * 10**9, max_seconds=3600)


class Reply(NamedTuple):
    """`url` is where the redirects ended, and `asked_at` when this try began, in seconds since 1970."""

    status: int
    reason: str
    headers: Mapping[str, str]
    url: str
    asked_at: float

    def header_time(self, name: str) -> float | None:
        return _http_time(self.headers.get(name))

    @property
    def written_at(self) -> float:
        """When the content was made, by this machine's clock, which may differ from the server's."""
        age = self.headers.get("age", "")
        sent, modified = self.header_time("date") or self.asked_at, self.header_time("last-modified")
        return self.asked_at - max(sent - (modified or sent), int(age) if age.isdecimal() else 0)


class _PassingError(InputError):
    """A failure that another try may not meet."""

    def __init__(self, message: str, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds


class Fetcher:
    """Keeps its connections open between requests. A login goes to the host that was asked, and to no other."""

    def __init__(self, limits: FetchLimits, login: tuple[str, str] | None = None) -> None:
        import httpx

        self._limits, self._login = limits, login
        self._client = httpx.Client(
            headers={"User-Agent": "purerec", "Accept-Encoding": "gzip"},
            timeout=httpx.Timeout(min(_SILENT_SECONDS, limits.max_seconds), connect=_CONNECT_SECONDS),
        )

    def close(self) -> None:
        self._client.close()

    def get(self, url: str, body: IO[bytes]) -> Reply:
        """Write the body as it is sent, which may be gzipped. A status that no retry would change is returned."""
        from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, stop_before_delay

        def pause(state: "RetryCallState") -> float:
            error = state.outcome and state.outcome.exception()
            return max(_FIRST_WAIT_SECONDS * 2 ** (state.attempt_number - 1), getattr(error, "wait_seconds", 0))

        retrying = Retrying(
            retry=retry_if_exception_type(_PassingError),
            wait=pause,
            stop=stop_after_attempt(_MAX_TRIES) | stop_before_delay(self._limits.max_seconds),
            reraise=True,
        )
        try:
            return retrying(self._try, url, body, time.monotonic() + self._limits.max_seconds)
        except InputError as error:
            raise InputError(f"{without_secrets(url)} cannot be read: {error}") from None

    def _try(self, url: str, body: IO[bytes], deadline: float) -> Reply:
        import httpx

        asked_at = time.time()
        try:
            with closing(self._open(url)) as response:
                reason = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
                if response.status_code in _PASSING_STATUSES:
                    wait = _retry_after(response.headers)
                    if wait > _MAX_WAIT_SECONDS:
                        raise InputError(f"the server answers {reason}, and asks for a pause of {wait:,.0f} seconds.")
                    raise _PassingError(f"the server answers {reason}.", wait)
                self._copy(response, body, deadline)
                return Reply(response.status_code, reason, response.headers, str(response.url), asked_at)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
            raise InputError("that is not a valid address.") from None
        except httpx.TimeoutException:
            raise _PassingError("the server does not answer in time.") from None
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cause = str(error).rpartition("failed: ")[2].partition(" (_ssl")[0]
                remedy = "For an authority of your own, set SSL_CERT_FILE."
                raise InputError(f"its certificate is not trusted ({cause}). {remedy}") from None
            is_cut = not isinstance(error, httpx.ConnectError | httpx.ProxyError)
            raise _PassingError("the answer was cut short." if is_cut else f"no connection ({error}).") from None

    def _open(self, url: str) -> "httpx.Response":
        """Redirects are followed here, since httpx would read their bodies whole, and go on over plain HTTP."""
        import httpx

        first = httpx.URL(url)
        login = (first.username, first.password) if first.userinfo else self._login
        address = first = first.copy_with(userinfo=b"")
        for _ in range(_MAX_REDIRECTS + 1):
            if address.scheme != "https" and not (_is_local(first) and _is_local(address)):
                place = "it is" if address is first else f"it leads to {without_secrets(str(address))}, which is"
                raise InputError(f"{place} not https://, so others could read or change it on its way.")
            is_own = (address.scheme, address.host, address.port) == (first.scheme, first.host, first.port)
            request = self._client.build_request("GET", address)
            response = self._client.send(request, stream=True, auth=login if is_own else None)
            if response.next_request is None:
                return response
            response.close()
            address = response.next_request.url.copy_with(userinfo=b"")
        raise InputError(f"it redirects more than {_MAX_REDIRECTS} times.")

    def _copy(self, response: "httpx.Response", body: IO[bytes], deadline: float) -> None:
        limit, declared = self._limits.max_bytes, response.headers.get("content-length", "")
        too_large = InputError(f"it is larger than the limit of {limit / 1e6:,.0f} MB.")
        if declared.isdecimal() and int(declared) > limit:
            raise too_large
        body.seek(0)
        body.truncate()
        for chunk in response.iter_raw():
            body.write(chunk)
            if body.tell() > limit:
                raise too_large
            if time.monotonic() > deadline:
                raise InputError(f"it takes longer than the limit of {self._limits.max_seconds:,.0f} seconds.")


def web_file(url: str) -> File:
    """Download a table to a temporary folder. A gzipped answer is unpacked later, as any gzipped file is."""
    name, scratch = without_secrets(url), ScratchFolder()
    path = scratch.path / "download"
    with closing(Fetcher(TABLE_LIMITS)) as fetcher, path.open("wb") as body:
        reply = fetcher.get(url, body)
    if reply.status != 200:
        remedy = "Check the address."
        if reply.status in (401, 403):
            remedy = "Check its token, or give a login as https://USER:PASSWORD@HOST/PATH."
        raise InputError(f"{name} cannot be read: the server answers {reply.reason}. {remedy}")
    written = reply.written_at if reply.header_time("last-modified") else _first_seen(url, path, reply.written_at)
    # The function keeps the folder for as long as the file is in use.
    return disk_file(name, lambda: scratch.path / path.name, path.stat().st_size, written)


@contextmanager
def noting_downloads(folder: Path) -> Iterator[None]:
    """Inside it, a table that its server does not date is as old as the first download that had the same bytes."""
    token = _notes_folder.set(folder if folder.is_dir() else None)
    try:
        yield
    finally:
        _notes_folder.reset(token)


def _first_seen(url: str, download: Path, seen: float) -> float:
    """A cached feed would otherwise be new each hour, and put back on sale what has sold out since it was made."""
    if not (folder := _notes_folder.get()):
        return seen
    note = folder / f".download-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
    with download.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    with suppress(OSError, ValueError):
        noted_digest, noted_time = note.read_text().split()
        if noted_digest == digest:
            return float(noted_time)
    with suppress(OSError, InputError), replacing(note) as draft:  # A command may run as a user who can only read.
        draft.write_text(f"{digest} {seen}")
    return seen


def _is_local(url: "httpx.URL") -> bool:
    with suppress(ValueError):
        return url.scheme == "http" and (url.host == "localhost" or ip_address(url.host).is_loopback)
    return False


def _retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, which the header gives as a number or as a time."""
    text = headers.get("retry-after", "")
    if text.isdecimal():
        return float(text)
    return (_http_time(text) or 0) - (_http_time(headers.get("date")) or time.time())


def _http_time(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp() if text else None
    except (ValueError, OverflowError):
        return None
