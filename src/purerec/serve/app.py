"""The HTTP routes."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from purerec import __version__
from purerec.data.store import StoreError
from purerec.data.woocommerce import is_ping
from purerec.runtime.errors import InputError
from purerec.serve.access import WEBHOOK_PATH, Guard, Keys
from purerec.serve.browser import BROWSER_PATHS, BrowserRoutes
from purerec.serve.config import ListenConfig
from purerec.serve.console import Pages, console_routes
from purerec.serve.log import LogError
from purerec.serve.messages import (
    MAX_BODY_BYTES,
    ErasureReceipt,
    EventBatch,
    EventsReceipt,
    Feedback,
    FilledPage,
    Health,
    ItemBatch,
    ItemsReceipt,
    Merge,
    MergeReceipt,
    PageRequest,
    Receipt,
    RecommendRequest,
    Refusal,
    RerankRequest,
    Slate,
    SortedListing,
    SortRequest,
    Text,
    described,
)
from purerec.serve.metrics import Timing
from purerec.serve.queues import BusyError
from purerec.serve.service import Service

_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"model": Refusal, "description": "The API key is missing or wrong."},
    413: {"description": f"The body is over {MAX_BODY_BYTES:,} bytes."},
    415: {"model": Refusal, "description": "The body is not marked as JSON."},
    422: {"model": Refusal, "description": "The request cannot be used."},
    503: {"model": Refusal, "description": "The log or the store cannot be written, or the server is too busy."},
}
_REFUSED = InputError, LogError, BusyError, StoreError
_MAX_DETAIL = 1000


def make_app(service: Service, listen: ListenConfig, console: Pages | None, **options: Any) -> FastAPI:
    """Without a `console`, only the API is served. `options` go to FastAPI."""
    app = FastAPI(
        title="purerec",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],
        max_body_size=MAX_BODY_BYTES,
        **options,
    )
    keys = Keys(listen.keys)
    _add_slate_routes(app.router, service)
    _add_store_routes(app.router, service)
    _add_webhook_route(app.router, service)
    _add_status_routes(app.router, service, keys)
    routes = {route.path for route in app.routes if isinstance(route, APIRoute)}
    if console:
        app.router.routes += console_routes(service, listen, console)
    _add_refusals(app, service)
    app.add_middleware(_SlateShortcut, service=service)
    app.add_middleware(Guard, keys=keys)
    if listen.keys:
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
    else:
        # A site that points its own name at this machine would otherwise pass for the same origin in a browser.
        names = ["localhost", "127.0.0.1", "[::1]", listen.host]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=names, www_redirect=False)
    app.add_middleware(BrowserRoutes(service, listen).before)
    app.add_middleware(Timing, metrics=service.metrics, routes={*routes, *BROWSER_PATHS})
    return app


class _SlateShortcut:
    """Answers a valid request for slates without FastAPI's routing, which would add a tenth to its cost.

    Any other goes on to the route, which says what is wrong with it.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._routes: dict[str, tuple[type[BaseModel], Callable[[Any], Awaitable[bytes]]]] = {
            "/v1/recommend": (RecommendRequest, service.slate),
            "/v1/page": (PageRequest, service.page),
            "/v1/sort": (SortRequest, service.sort),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"]) if scope.get("method") == "POST" else None
        if not (route and 0 < int(Headers(scope=scope).get("content-length", 0)) <= MAX_BODY_BYTES):
            return await self._app(scope, receive, send)
        unread = [await receive()]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        try:
            request = (
                None if unread[0].get("more_body") else route[0].model_validate(from_json(unread[0].get("body", b"")))
            )
        except ValueError:
            request = None
        if request is None:
            return await self._app(scope, receive_again, send)
        try:
            answer = Response(await route[1](request), media_type="application/json")
        except _REFUSED as error:
            answer = _refusal_of(error, self._service)
        return await answer(scope, receive, send)


def _add_slate_routes(router: APIRouter, service: Service) -> None:
    @router.post("/v1/recommend", response_model=Slate, responses=_REFUSALS)
    async def recommend(request: RecommendRequest) -> Response:
        """Draw a slate for a user, and log it."""
        return Response(await service.slate(request), media_type="application/json")

    @router.post("/v1/rerank", response_model=Slate, responses=_REFUSALS)
    async def rerank(request: RerankRequest) -> Response:
        """Draw a slate from candidates that another ranker scored, and log it."""
        return Response(await service.slate(request), media_type="application/json")

    @router.post("/v1/page", response_model=FilledPage, responses=_REFUSALS)
    async def page(request: PageRequest) -> Response:
        """Fill several blocks for a user, with no product twice, and log them."""
        return Response(await service.page(request), media_type="application/json")

    @router.post("/v1/sort", response_model=SortedListing, responses=_REFUSALS)
    async def sort(request: SortRequest) -> Response:
        """Order a category page or a search's results for a user. The order holds through their visit."""
        return Response(await service.sort(request), media_type="application/json")

    @router.post("/v1/feedback", responses=_REFUSALS)
    async def feedback(feedback: Feedback) -> Receipt:
        """Log what a user did with an item of a slate."""
        await service.feedback(feedback)
        return Receipt()


def _add_store_routes(router: APIRouter, service: Service) -> None:
    @router.post("/v1/events", responses=_REFUSALS)
    async def events(batch: EventBatch) -> EventsReceipt:
        """Store what users did. Their very next slates reflect it."""
        return await service.add_events(batch.events)

    @router.post("/v1/items", responses=_REFUSALS)
    async def items(batch: ItemBatch) -> ItemsReceipt:
        """Add items, or change their price, category, stock or any other column."""
        return await service.change_items(batch.items)

    @router.delete("/v1/items/{item_id:path}", responses=_REFUSALS)
    async def delete_item(item_id: Annotated[Text, Path()]) -> ItemsReceipt:
        """Take a product, or one of its variants, off sale."""
        return await service.delete_item(item_id)

    @router.post("/v1/users/merge", responses=_REFUSALS)
    async def merge(merge: Merge) -> MergeReceipt:
        """Join a visitor to the account that they signed in to."""
        return await service.merge(merge)

    @router.delete("/v1/users/{user_id:path}", responses=_REFUSALS)
    async def erase(user_id: Annotated[Text, Path()]) -> ErasureReceipt:
        """Erase a user from the store, the log and the models."""
        return await service.erase(user_id)


def _add_webhook_route(router: APIRouter, service: Service) -> None:
    @router.post(WEBHOOK_PATH, response_model=Receipt, responses={503: _REFUSALS[503]})
    async def woocommerce(request: Request) -> Response | Receipt:
        """Take a WooCommerce webhook about a product or an order. Its signature stands in for the key."""
        if not service.webhooks:
            return _refusal(404, "This server's purerec.toml names no WooCommerce shop.")
        if not is_ping(body := await request.body()):
            if refusal := service.webhooks.refusal(body, request.headers):
                return _refusal(401, refusal)
            await service.take_webhook(service.webhooks, body, request.headers)
        return Receipt()


def _add_status_routes(router: APIRouter, service: Service, keys: Keys) -> None:
    @router.get("/healthz")
    async def health(request: Request) -> Health:
        """200 for as long as a model is in service. It needs no key."""
        return service.health(with_causes=keys.admit(request.headers))

    @router.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        """FastAPI's own page would look for the document at the root, outside a proxy's prefix."""
        return get_swagger_ui_html(openapi_url="openapi.json", title="purerec")

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Metrics for Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _add_refusals(app: FastAPI, service: Service) -> None:
    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        return _refusal(422, "; ".join(map(_described, error.errors()[:3])))

    async def refused(request: Request, error: Exception) -> Response:
        return _refusal_of(error, service)

    for kind in _REFUSED:
        app.add_exception_handler(kind, refused)


def _refusal_of(error: Exception, service: Service) -> Response:
    if not isinstance(error, LogError | BusyError | StoreError):
        return _refusal(422, str(error))
    service.metrics.log_failures.inc(isinstance(error, LogError))
    return _refusal(503, f"Try again later, as {error}.", {"Retry-After": "1"})


def _described(error: dict[str, Any]) -> str:
    return described(() if error["type"] == "json_invalid" else error["loc"][1:], error["msg"])


def _refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail[:_MAX_DETAIL]}, status, headers)
