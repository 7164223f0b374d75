"""The sample shop's routes. Only in the demo can one sign in or place an order: elsewhere the customers are real."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from jinja2 import Environment, FileSystemLoader
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from purerec.serve.browser.identity import customer_token, new_visitor_id
from purerec.serve.browser.shop.pictures import picture
from purerec.serve.browser.shop.shelves import Shelves
from purerec.serve.cards import Card, Cards
from purerec.serve.console.simulation import MARKER
from purerec.serve.messages import NewEvent
from purerec.serve.service import Service

SHOP_PATH = "/shop"

_CART, _CUSTOMER, _VIEWED = (f"purerec-shop-{name}" for name in ("cart", "customer", "viewed"))  # cookies
_PAGE_SIZE, _MAX_CART, _MAX_FORM_BYTES, _TOKEN_SECONDS = 20, 40, 4096, 3600
_POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src http: https: data:; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters["label"] = lambda text: text.capitalize() if text.isupper() else text


def is_local(request: Request) -> bool:
    """Whether it comes straight from a browser on this machine."""
    if request.client is None or "x-forwarded-for" in request.headers:
        return False
    return request.url.hostname in ("localhost", "127.0.0.1", "::1") and ip_address(request.client.host).is_loopback


class SampleShop:
    def __init__(self, service: Service, cards: Callable[[], Cards], customer_secrets: Sequence[str]) -> None:
        self._service, self._cards, self._secrets = service, cards, customer_secrets
        self._is_demo = (service.log.folder / MARKER).exists()
        self._customers = self._shelves.customers(self._is_shown) if self._is_demo and customer_secrets else []
        pages = {"": self.home, "/products": self.listing, "/product": self.product, "/cart": self.cart}
        forms = {"/cart": self.change_cart}
        if self._is_demo:
            pages |= {"/picture": self.picture}
            forms |= {"/order": self.order, "/sign-in": self.sign_in}
        routes = [Route(SHOP_PATH + path, page) for path, page in pages.items()]
        routes += [Route(SHOP_PATH + path, take, methods=["POST"]) for path, take in forms.items()]
        self.app = Starlette(routes=routes, max_body_size=_MAX_FORM_BYTES)

    def new_visitor_id(self, has_consent: bool) -> str:
        """The demo runs an experiment, but whoever tries it must not be held out and see nothing."""
        visitor_id = new_visitor_id(has_consent)
        return visitor_id if not self._is_demo or self._is_shown(visitor_id) else self.new_visitor_id(has_consent)

    def home(self, request: Request) -> Response:
        return self._page(request, "home", viewed=self._on_sale([unquote(request.cookies.get(_VIEWED, ""))]))

    def listing(self, request: Request) -> Response:
        category, words, number = (request.query_params.get(name) for name in ("category", "q", "page"))
        found = self._shelves.listing(category, words or "")
        page = max(int(number), 1) if number and number.isdecimal() and len(number) < 7 else 1
        cards = self._cards().of(found.slice((page - 1) * _PAGE_SIZE, _PAGE_SIZE).to_list())
        further = request.url.include_query_params(page=page + 1).query if page * _PAGE_SIZE < len(found) else None
        return self._page(
            request, "listing", category=category, words=words, cards=cards, total=len(found), further=further
        )

    def product(self, request: Request) -> Response:
        if not (cards := self._on_sale([request.query_params.get("id", "")])):
            return self._page(request, "listing", status=404, words=request.query_params.get("id"), cards=[], total=0)
        return _with_cookie(self._page(request, "product", card=cards[0]), _VIEWED, quote(cards[0]["item_id"]))

    def cart(self, request: Request) -> Response:
        lines = self._lines(request)
        events = [_event("view_cart", lines)]
        if added := [line for line in lines if line["item_id"] == request.query_params.get("added")]:
            events.insert(0, _event("add_to_cart", added))
        return self._page(request, "cart", lines=lines, events=events)

    def picture(self, request: Request) -> Response:
        (card,) = self._cards().of([request.query_params.get("id", "")])
        headers = {"Cache-Control": "max-age=3600"}
        return Response(picture(card["name"], card.get("category", "")), headers=headers, media_type="image/svg+xml")

    async def change_cart(self, request: Request) -> Response:
        form, cart = await _form(request), _cart(request)
        cart = [*(item_id for item_id in cart if item_id != form.get("remove")), *filter(None, [form.get("add")])]
        added = f"?{urlencode({'added': form['add']})}" if form.get("add") else ""
        return _with_cookie(_redirect(f"/cart{added}"), _CART, urlencode([("id", one) for one in cart[-_MAX_CART:]]))

    async def order(self, request: Request) -> Response:
        """The back end records the order, as a nightly export would. Only the page knows which visitor placed it."""
        if not (lines := self._lines(request)):
            return _redirect("/cart")
        order_id, buyer = str(10**7 + secrets.randbelow(9 * 10**7)), self._customer(request) or "guest"
        await self._service.add_events(
            [
                NewEvent.model_validate(
                    {"user_id": buyer, "event": "purchase", "order_id": order_id}
                    | {name: line.get(name) for name in ("item_id", "quantity", "price")}
                )
                for line in lines
            ]
        )
        events = [_event("purchase", lines, transaction_id=order_id)]
        page = self._page(request, "order", lines=lines, order_id=order_id, events=events, in_cart=0)
        return _with_cookie(page, _CART, "")

    async def sign_in(self, request: Request) -> Response:
        return _with_cookie(_redirect(""), _CUSTOMER, (await _form(request)).get("customer", ""))

    @property
    def _shelves(self) -> Shelves:
        """Made anew each time, since kept ones would hold an old model in memory until the next visit."""
        return Shelves(self._service.reloader.current.model)

    def _on_sale(self, item_ids: list[str]) -> list[Card]:
        return self._cards().of(self._shelves.on_sale(item_ids))

    def _lines(self, request: Request) -> list[Card]:
        quantities = Counter(_cart(request))
        return [card | {"quantity": quantities[card["item_id"]]} for card in self._on_sale(list(quantities))]

    def _is_shown(self, user_id: str) -> bool:
        return not self._service.reloader.current.inputs.arms.arm_of(user_id).holdout

    def _customer(self, request: Request) -> str | None:
        return customer if (customer := request.cookies.get(_CUSTOMER)) in self._customers else None

    def _page(self, request: Request, name: str, status: int = 200, **content: object) -> Response:
        nonce, customer = secrets.token_urlsafe(16), self._customer(request)
        shared = {
            "root": SHOP_PATH,
            "nonce": nonce,
            "is_demo": self._is_demo,
            "menu": self._shelves.menu,
            "in_cart": len(_cart(request)),
            "customers": self._customers,
            "customer": customer,
            "token": customer and customer_token(customer, int(time.time()) + _TOKEN_SECONDS, self._secrets[0]),
        }
        headers = {"Content-Security-Policy": _POLICY.format(nonce=nonce), "Cache-Control": "no-store"}
        return HTMLResponse(_TEMPLATES.get_template(f"{name}.html").render(shared | content), status, headers)


def _event(name: str, lines: list[Card], **details: str) -> dict[str, Any]:
    """As a shop pushes it to GA4's data layer."""
    items = [{"item_id": line["item_id"], "quantity": line["quantity"]} for line in lines]
    return {"event": name, "ecommerce": {"items": items, **details}}


def _cart(request: Request) -> list[str]:
    return [item_id for _, item_id in parse_qsl(request.cookies.get(_CART, ""))][:_MAX_CART]


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


def _redirect(path: str) -> Response:
    return RedirectResponse(SHOP_PATH + path, 303)


def _with_cookie(response: Response, name: str, value: str) -> Response:
    response.set_cookie(name, value, path=SHOP_PATH, httponly=True)
    return response
