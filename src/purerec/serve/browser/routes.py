"""The routes that need no key. They are an application of their own, so that nothing of the API's applies to them."""

import gzip
from hashlib import sha256
from pathlib import Path

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from purerec.data.store import StoreError
from purerec.recommender import Catalogue
from purerec.runtime.errors import InputError
from purerec.serve.browser.identity import Signatures, read_customer_secrets
from purerec.serve.browser.messages import MAX_BODY_BYTES, BrowserEvents, BrowserPage
from purerec.serve.browser.shop import SHOP_PATH, SampleShop, is_local
from purerec.serve.browser.throttle import RateLimitError, Throttle, address_key, trusted_proxies
from purerec.serve.browser.visit import BrowserVisit, SharedState
from purerec.serve.cards import Cards
from purerec.serve.config import ListenConfig
from purerec.serve.log import LogError
from purerec.serve.messages import described
from purerec.serve.queues import BusyError
from purerec.serve.service import Service

SCRIPT_PATH, _PREFIX = "/purerec.js", "/v1/browser/"
_BODIES: dict[str, type[BrowserEvents]] = {f"{_PREFIX}page": BrowserPage, f"{_PREFIX}events": BrowserEvents}
BROWSER_PATHS = (SCRIPT_PATH, *_BODIES)

_OFF = "The routes for browsers are off. List the shop's site under origins in purerec.toml, or give --origin."
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_PREFLIGHT_SECONDS = 7200


class BrowserRoutes:
    """`before` is middleware that answers these paths, and passes every other request on."""

    def __init__(self, service: Service, listen: ListenConfig) -> None:
        self._service, self._listen = service, listen
        self._cards: tuple[Catalogue, Cards] | None = None
        self._routes: ASGIApp = _refusal(404, _OFF)
        self._shop: ASGIApp | None = None
        if not listen.origins:
            return
        signatures = Signatures(service.live.store.signing_secret())
        shop = SampleShop(service, self._current_cards, secrets := read_customer_secrets())
        self._shared = SharedState(service, signatures, Throttle(), secrets, shop.new_visitor_id)
        self._shop = shop.app
        routes = [Route(SCRIPT_PATH, _Script().answer), *(Route(at, self._post, methods=["POST"]) for at in _BODIES)]
        app = Starlette(routes=routes, max_body_size=MAX_BODY_BYTES)
        cors = CORSMiddleware(app, listen.origins, ["POST"], expose_headers=["Retry-After"], max_age=_PREFLIGHT_SECONDS)
        self._routes = ProxyHeadersMiddleware(cors, trusted_proxies())  # type: ignore[arg-type, assignment]

    def before(self, app: ASGIApp) -> ASGIApp:
        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            path = scope.get("path", "")
            if path == SCRIPT_PATH or path.startswith(_PREFIX):
                return await self._routes(scope, receive, send)
            if self._shop and f"{path}/".startswith(f"{SHOP_PATH}/") and is_local(Request(scope)):
                return await self._shop(scope, receive, send)
            return await app(scope, receive, send)

        return route

    async def _post(self, request: Request) -> Response:
        """The body is JSON whatever its type says. The script sends it as text, which spares a preflight."""
        address, throttle = address_key(request.client.host if request.client else ""), self._shared.throttle
        origin = request.headers.get("origin", "")
        try:
            throttle.charge(address, 1)
            if origin not in self._listen.origins and not (is_local(request) and origin == _own(request.headers)):
                self._service.activity.count("refused", origin or "no origin")
                return _refusal(403, "This site is not among the service's origins.")
            body = _BODIES[request.scope["path"]].model_validate_json(await request.body())
            throttle.charge(address, max(body.lines() + len(getattr(body, "blocks", ())) - 1, 0))
            return JSONResponse(
                await BrowserVisit(self._shared, self._current_cards(), address).answer(body), headers=_HEADERS
            )
        except ValidationError as error:
            return _refusal(422, "; ".join(described(one["loc"], one["msg"]) for one in error.errors()[:3]))
        except InputError:  # Its message may quote the catalogue.
            return _refusal(422, "An id cannot be used.")
        except RateLimitError as error:
            self._service.activity.count("refused", "rate limit")
            return _refusal(429, str(error), error.seconds)
        except (LogError, BusyError, StoreError) as error:  # Their messages name files and databases.
            self._service.metrics.log_failures.inc(isinstance(error, LogError))
            return _refusal(503, "Try again later.", 1)

    def _current_cards(self) -> Cards:
        catalogue = self._service.reloader.current.model.catalogue
        if self._cards is None or self._cards[0] is not catalogue:
            self._cards = catalogue, Cards(catalogue, self._listen.public_columns)
        return self._cards[1]


class _Script:
    def __init__(self) -> None:
        self._plain = (Path(__file__).parent / SCRIPT_PATH.lstrip("/")).read_bytes()
        self._zipped = gzip.compress(self._plain, mtime=0)
        self._headers = {
            "Cache-Control": "public, max-age=3600, stale-while-revalidate=86400, stale-if-error=86400",
            "ETag": f'W/"{sha256(self._plain).hexdigest()[:24]}"',
            "Vary": "Accept-Encoding",
            "Cross-Origin-Resource-Policy": "cross-origin",
            "X-Content-Type-Options": "nosniff",
        }

    async def answer(self, request: Request) -> Response:
        if request.headers.get("if-none-match") == self._headers["ETag"]:
            return Response(status_code=304, headers=self._headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(self._zipped, 200, self._headers | {"Content-Encoding": "gzip"}, "text/javascript")
        return Response(self._plain, 200, self._headers, "text/javascript")


def _own(headers: Headers) -> str:
    """The origin of the sample shop's pages."""
    return f"http://{headers.get('host')}"


def _refusal(status: int, detail: str, retry_seconds: int | None = None) -> Response:
    retry = {"Retry-After": str(retry_seconds)} if retry_seconds else {}
    return JSONResponse({"detail": detail[:1000]}, status, _HEADERS | retry)
