"""The console's side in the server: signing in, and passing each page's request on."""

import logging
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import parse_qs, urlencode

import anyio
from prometheus_client import generate_latest
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from purerec.data.store import StoreError
from purerec.serve.access import CONSOLE_PATH, Keys
from purerec.serve.config import ListenConfig
from purerec.serve.console.faults import explained
from purerec.serve.console.request import ConsoleRequest, Pages
from purerec.serve.console.sessions import API_KEY_HOLDER, SESSION_SECONDS, Session, Sessions
from purerec.serve.console.templating import FIND, PAGES, RULES_FILE, load_templates
from purerec.serve.service import Service

_logger = logging.getLogger(__name__)

Result = TypeVar("Result")
_Fields = dict[str, list[str]]

_COOKIE, _RETRY_SECONDS = "purerec-console", 0.2
_MAX_FIELDS, _MAX_WAITING, _MAX_PAGE_SECONDS = 200, 32, 60
_EDITING_PAGES = ("rules", "blocks")
_TEMPLATES = load_templates()
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self' 'unsafe-inline'; script-src 'self'; "
    "img-src https: http: data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "no-referrer",  # An address can name a user, which the host of a picture must not learn.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def console_routes(service: Service, listen: ListenConfig, pages: Pages) -> list[Route]:
    console = _Console(service, listen, pages)
    return [
        *(Route(f"{CONSOLE_PATH}/{name}", _asset(name, kind)) for name, kind in _ASSETS.items()),
        Route(f"{CONSOLE_PATH}/sign-in", console.sign_in, methods=["GET", "POST"]),
        Route(f"{CONSOLE_PATH}/sign-out", console.sign_out, methods=["POST"]),
        Route(f"{CONSOLE_PATH}/faults", console.faults),
        Route(CONSOLE_PATH, console.page),
        Route(CONSOLE_PATH + "/{page:path}", console.page, methods=["GET", "POST"]),
    ]


class _Console:
    def __init__(self, service: Service, listen: ListenConfig, pages: Pages) -> None:
        self._service, self._pages, self._origins = service, pages, listen.origins
        self._api_keys = Keys(listen.keys) if listen.keys else None
        holders = {**dict.fromkeys(listen.keys, API_KEY_HOLDER), **listen.console_keys}
        self._sessions = Sessions(service.live.store, holders)
        self._threads = anyio.CapacityLimiter(_MAX_WAITING)  # Waiting pages must not use up the API's threads.

    async def sign_in(self, request: Request) -> Response:
        fields = await _fields(request)
        target = fields.get("next", [CONSOLE_PATH])[-1]
        if not target.startswith((f"{CONSOLE_PATH}/", f"{CONSOLE_PATH}?")):
            target = CONSOLE_PATH
        if not self._sessions.are_needed:
            return _redirect(_relative(request, target))
        posted = request.method == "POST"
        if posted and (cookie := self._new_cookie(request, fields)):
            return _with_cookie(_redirect(_relative(request, target)), request, cookie)
        form = {"page": "sign-in", "fields": {"next": [target]}, "refused": posted}
        return _html(request, 403 if posted else 200, "sign-in.html", **form)

    async def sign_out(self, request: Request) -> Response:
        try:
            if (session := await self._session(request)) and session.id:
                if not await self._is_own_form(request, session, await _fields(request)):
                    return self._foreign_form(request)
                await self._in_thread(self._sessions.end, session)
        except StoreError:
            return self._store_is_down(request)
        response = _redirect(_relative(request, f"{CONSOLE_PATH}/sign-in"))
        response.set_cookie(_COOKIE, max_age=0, path=None)
        return response

    async def faults(self, request: Request) -> Response:
        """The banner, which an open page asks for now and then."""
        try:
            if not await self._session(request):
                return Response(status_code=204, headers=_HEADERS)
        except StoreError:
            return _html(request, 200, "faults.html", faults=explained({"store": ""}))
        return _html(request, 200, "faults.html", faults=explained(self._faults()))

    async def page(self, request: Request) -> Response:
        if not self._threads.available_tokens:
            return self._message(request, 503, "The console is busy", "Try again in a moment.")
        try:
            session, fields = await self._session(request), await _fields(request)
            if request.method == "POST" and not (session and await self._is_own_form(request, session, fields)):
                if self._sessions.are_needed and _is_draft(request, fields):
                    return await self._resume_draft(request, fields)
                if session:
                    return self._foreign_form(request)
            if not session:
                target = f"{request.url.path}?{request.url.query}".removesuffix("?")
                query = "" if target == CONSOLE_PATH else f"?{urlencode({'next': target})}"
                return _redirect(_relative(request, f"{CONSOLE_PATH}/sign-in{query}"))
            if _page_of(request) not in (*PAGES, FIND, RULES_FILE):
                return self._message(request, 404, "There is no such page", "Choose one from the menu.")
            return await self._passed_on(request, await self._console_request(request, session, fields))
        except StoreError:
            return self._store_is_down(request)

    async def _resume_draft(self, request: Request, fields: _Fields) -> Response:
        """Ask for the key in a form that holds all that was typed, and then go on with that.

        Nothing is applied in this step, since another site could have written the form.
        """
        typed = {name: values for name, values in fields.items() if name not in ("key", "token")}
        if typed.get("action", [""])[-1].strip().startswith("apply"):
            typed["action"] = ["try"]
        cookie = self._new_cookie(request, fields)
        if not (cookie and (session := await self._in_thread(self._sessions.find, cookie))):
            return _html(request, 403, "sign-in.html", page=_page_of(request), fields=typed, refused="key" in fields)
        answer = await self._passed_on(request, await self._console_request(request, session, typed))
        return _with_cookie(answer, request, cookie)

    def _new_cookie(self, request: Request, fields: _Fields) -> str | None:
        return self._sessions.start(fields.get("key", [""])[-1].strip()) if _is_from_here(request) else None

    async def _console_request(self, request: Request, session: Session, fields: _Fields) -> ConsoleRequest:
        return ConsoleRequest(
            _page_of(request),
            fields,
            faults=self._faults(),
            metrics="" if _page_of(request) else generate_latest(self._service.metrics.registry).decode(),
            signed_in=self._sessions.are_needed,
            root=_relative(request, CONSOLE_PATH),
            is_posted=request.method == "POST",
            holder=session.holder,
            token=await self._in_thread(self._sessions.form_token, session),
            origins=self._origins,
        )

    async def _passed_on(self, request: Request, asked: ConsoleRequest) -> Response:
        try:
            with anyio.fail_after(_MAX_PAGE_SECONDS):
                # A form waits for the process to start, since the page that says "starting" would lose it.
                while (answer := await self._in_thread(self._pages.page, asked)) is None and asked.is_posted:
                    await anyio.sleep(_RETRY_SECONDS)
        except OSError as error:
            _logger.error("The console did not answer: %r", error)
            return self._message(
                request, 503, "The console did not answer", "Try again. The API does not depend on it."
            )
        if answer is None:
            return self._message(request, 200, "Starting the console", "This takes a few seconds, once.", pending=True)
        if answer.status == 303:
            return _redirect(answer.content)
        if asked.page == RULES_FILE and answer.status == 200:
            saved = {"Content-Disposition": f'attachment; filename="{RULES_FILE}"'}
            return Response(answer.content, headers=_HEADERS | saved, media_type="text/plain")
        return HTMLResponse(answer.content, answer.status, _HEADERS)

    async def _in_thread(self, work: Callable[..., Result], *arguments: object) -> Result:
        return await anyio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True, limiter=self._threads)

    async def _session(self, request: Request) -> Session | None:
        if self._has_api_key(request):
            return Session("", API_KEY_HOLDER)
        return await self._in_thread(self._sessions.find, request.cookies.get(_COOKIE, ""))

    def _has_api_key(self, request: Request) -> bool:
        return bool(self._api_keys and self._api_keys.admit(request.headers))

    async def _is_own_form(self, request: Request, session: Session, fields: _Fields) -> bool:
        """No other site can add a key to a request's headers, so such a request needs no token."""
        token = fields.get("token", [""])[-1]
        is_known = self._has_api_key(request) or await self._in_thread(self._sessions.is_own_form, session, token)
        return is_known and _is_from_here(request)

    def _faults(self) -> dict[str, str]:
        return {str(part): cause for part, cause in self._service.health(with_causes=True).faults.items()}

    def _foreign_form(self, request: Request) -> Response:
        text = "It came from another site, or from before you last signed in. Nothing was changed."
        return self._message(request, 403, "That form cannot be used", text)

    def _store_is_down(self, request: Request) -> Response:
        """Without the store, a session cannot be told from one that was signed out."""
        return self._message(request, 503, "The console cannot be used for now", explained({"store": ""})[0][0])

    def _message(self, request: Request, status: int, heading: str, text: str, pending: bool = False) -> Response:
        page = _page_of(request) if _page_of(request) in PAGES else ""
        content = {"page": page, "signed_in": False, "heading": heading, "text": text, "busy": pending}
        return _html(request, status, "message.html", **content)


def _is_from_here(request: Request) -> bool:
    return request.headers.get("sec-fetch-site", "same-origin") == "same-origin"


def _is_draft(request: Request, fields: _Fields) -> bool:
    return _page_of(request) in _EDITING_PAGES and "toml" in fields and _is_from_here(request)


def _with_cookie(response: Response, request: Request, cookie: str) -> Response:
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # With no path, a browser keeps the cookie for the console's folder, whatever a proxy has put before that.
    response.set_cookie(_COOKIE, cookie, SESSION_SECONDS, path=None, secure=secure, httponly=True)
    return response


def _page_of(request: Request) -> str:
    return request.path_params.get("page", "").strip("/")


def _relative(request: Request, path: str) -> str:
    """One of the server's paths as seen from this page, so that it holds under whatever prefix a proxy serves it."""
    return "../" * (request.scope["raw_path"].count(b"/") - 1) + path.removeprefix("/")


async def _fields(request: Request) -> _Fields:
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
