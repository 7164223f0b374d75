"""The console's side in the server: signing in, and passing each page's request on."""

import logging
from collections.abc import Callable
from hashlib import sha256
from urllib.parse import parse_qs, urlencode

import anyio
from itsdangerous import BadSignature, TimestampSigner
from prometheus_client import generate_latest
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from purerec.serve.access import CONSOLE_PATH, Keys
from purerec.serve.console.request import PageRequest, Pages
from purerec.serve.console.templating import PAGES, load_templates
from purerec.serve.service import Service

_logger = logging.getLogger(__name__)

_COOKIE, _SESSION_SECONDS = "purerec-console", 12 * 3600
_MAX_FIELDS, _MAX_WAITING, _MAX_PAGE_SECONDS = 200, 32, 60
_TEMPLATES = load_templates()
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self' 'unsafe-inline'; script-src 'self'; "
    "img-src https: http: data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",  # An address can name a user, which the host of a picture must not learn.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def console_routes(service: Service, keys: tuple[str, ...], pages: Pages) -> list[Route]:
    console = _Console(service, keys, pages)
    return [
        *(Route(f"{CONSOLE_PATH}/{name}", _asset(name, kind)) for name, kind in _ASSETS.items()),
        Route(f"{CONSOLE_PATH}/sign-in", console.sign_in, methods=["GET", "POST"]),
        Route(f"{CONSOLE_PATH}/sign-out", console.sign_out, methods=["POST"]),
        Route(CONSOLE_PATH, console.page),
        Route(CONSOLE_PATH + "/{page:path}", console.page, methods=["GET", "POST"]),
    ]


class _Console:
    """A session is a cookie signed with a key. So every worker accepts it, and taking the key away ends it."""

    def __init__(self, service: Service, keys: tuple[str, ...], pages: Pages) -> None:
        self._service, self._pages, self._keys = service, pages, Keys(keys)
        self._signers = {key: TimestampSigner(key, salt=_COOKIE, digest_method=sha256) for key in keys}
        self._threads = anyio.CapacityLimiter(_MAX_WAITING)  # Waiting pages must not use up the API's threads.

    async def sign_in(self, request: Request) -> Response:
        fields = await _fields(request)
        target = fields.get("next", [CONSOLE_PATH])[-1]
        if not target.startswith((f"{CONSOLE_PATH}/", f"{CONSOLE_PATH}?")):
            target = CONSOLE_PATH
        if not self._signers:
            return _redirect(_relative(request, target))
        key, posted = fields.get("key", [""])[-1].strip(), request.method == "POST"
        if not (posted and self._keys.accept(key)):
            return _html(request, 403 if posted else 200, "sign-in.html", target=target, refused=posted)
        response, session = _redirect(_relative(request, target)), self._signers[key].sign("console").decode()
        secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        # With no path, a browser keeps the cookie for the console's folder, whatever a proxy has put before that.
        response.set_cookie(_COOKIE, session, _SESSION_SECONDS, path=None, secure=secure, httponly=True)
        return response

    async def sign_out(self, request: Request) -> Response:
        response = _redirect(_relative(request, f"{CONSOLE_PATH}/sign-in"))
        response.set_cookie(_COOKIE, max_age=0, path=None)
        return response

    async def page(self, request: Request) -> Response:
        page, posted = _page_of(request), request.method == "POST"
        if not (self._keys.admit(request.headers) or self._has_session(request)):
            target = f"{request.url.path}?{request.url.query}".removesuffix("?")
            query = "" if target == CONSOLE_PATH else f"?{urlencode({'next': target})}"
            return _redirect(_relative(request, f"{CONSOLE_PATH}/sign-in{query}"))
        if page not in PAGES:
            return self._message(request, 404, "There is no such page", "Choose one from the menu.")
        if posted and request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return self._message(request, 403, "That form came from another site", "Choose a page from the menu.")
        fields = await _fields(request)
        if not self._threads.available_tokens:
            return self._message(request, 503, "The console is busy", "Try again in a moment.")
        return await self._passed_on(request, fields)

    async def _passed_on(self, request: Request, fields: dict[str, list[str]]) -> Response:
        page = _page_of(request)
        faults = {str(part): cause for part, cause in self._service.health(with_causes=True).faults.items()}
        metrics = "" if page else generate_latest(self._service.metrics.registry).decode()
        asked = PageRequest(page, fields, faults, metrics, bool(self._signers), _relative(request, CONSOLE_PATH))
        try:
            with anyio.fail_after(_MAX_PAGE_SECONDS):
                answer = await anyio.to_thread.run_sync(
                    self._pages.page, asked, abandon_on_cancel=True, limiter=self._threads
                )
        except OSError as error:
            _logger.error("The console did not answer: %r", error)
            return self._message(
                request, 503, "The console did not answer", "Try again. The API does not depend on it."
            )
        if answer is None:
            return self._message(request, 200, "Starting the console", "This takes a few seconds, once.", pending=True)
        if answer.status == 303:
            return _redirect(answer.content)
        return HTMLResponse(answer.content, answer.status, _HEADERS)

    def _has_session(self, request: Request) -> bool:
        for signer in self._signers.values():
            try:
                return bool(signer.unsign(request.cookies.get(_COOKIE, ""), _SESSION_SECONDS))
            except BadSignature:
                continue
        return False

    def _message(self, request: Request, status: int, heading: str, text: str, pending: bool = False) -> Response:
        page = _page_of(request) if _page_of(request) in PAGES else ""
        content = {"page": page, "signed_in": bool(self._signers), "heading": heading, "text": text, "busy": pending}
        return _html(request, status, "message.html", **content)


def _page_of(request: Request) -> str:
    return request.path_params.get("page", "").strip("/")


def _relative(request: Request, path: str) -> str:
    """One of the server's paths as seen from this page, so that it holds under whatever prefix a proxy serves it."""
    return "../" * (request.scope["raw_path"].count(b"/") - 1) + path.removeprefix("/")


async def _fields(request: Request) -> dict[str, list[str]]:
    text = (await request.body()).decode(errors="replace") if request.method == "POST" else request.url.query
    return parse_qs("&".join(text.split("&", _MAX_FIELDS)[:_MAX_FIELDS]).replace("%00", "").replace("\0", ""), True)


def _asset(name: str, kind: str) -> Callable[[Request], Response]:
    def asset(request: Request) -> Response:
        return Response(_TEMPLATES.get_template(name).render(), headers=_HEADERS, media_type=kind)

    return asset


def _html(request: Request, status: int, template: str, **content: object) -> Response:
    page = _TEMPLATES.get_template(template).render(content, root=_relative(request, CONSOLE_PATH))
    return HTMLResponse(page, status, _HEADERS)


def _redirect(target: str) -> Response:
    return RedirectResponse(target, 303, _HEADERS)
