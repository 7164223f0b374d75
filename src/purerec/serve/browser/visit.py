"""One request of a browser: who it is, what it reports, and the blocks that it is shown."""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from purerec.data.ledger import NOBODY
from purerec.data.logs import BROWSER_FEEDBACK_ID
from purerec.data.store import Reach, StoreError
from purerec.runtime.errors import InputError
from purerec.serve.browser.identity import Signatures, SlateReceipt, customer_id, new_visitor_id
from purerec.serve.browser.messages import BlockRequest, BrowserEvents, BrowserPage, ItemEvent, SlateEvent
from purerec.serve.browser.throttle import Throttle
from purerec.serve.cards import Cards
from purerec.serve.messages import Feedback, Merge, NewEvent, PageRequest
from purerec.serve.queues import BusyError
from purerec.serve.requests import is_anonymous
from purerec.serve.service import Service

Json = dict[str, Any]


@dataclass(frozen=True)
class SharedState:
    """What all of a process's visits share."""

    service: Service
    signatures: Signatures
    throttle: Throttle
    customer_secrets: Sequence[str] = field(repr=False)
    new_visitor_id: Callable[[bool], str]


class BrowserVisit:
    """`problems` are for the page's developer. They never quote the service's own errors, which may name any column."""

    def __init__(self, shared: SharedState, cards: Cards, address: str) -> None:
        self._shared, self._cards, self._address = shared, cards, address
        self._service, self._signatures, self._activity = shared.service, shared.signatures, shared.service.activity
        self._model = shared.service.reloader.current.model
        self._user_id, self._problems = "", list[str]()

    async def answer(self, request: BrowserEvents) -> Json:
        answer: Json = {"visitor": await self._identify(request)}
        if isinstance(request, BrowserPage):
            if not self._service.live.fault:
                with suppress(StoreError, BusyError):  # Blocks come even while nothing can be stored.
                    await self._record(request)
            answer |= await self._fill(request)
        else:
            await self._record(request)
        return answer | {"problems": list(dict.fromkeys(self._problems))}

    async def _identify(self, request: BrowserEvents) -> str | None:
        """Returns the signed id that the browser is to send next.

        An id that has signed in is spent. So neither the next person at that computer, nor anyone who copied the id
        before, gets the customer's slates.
        """
        service, customer = self._service, self._customer(request.customer)
        visitor = self._signatures.visitor_id(request.visitor)
        if visitor and visitor.startswith(NOBODY) and (request.consent or customer):
            visitor = None
        self._activity.count("request", "customer" if customer else "visitor" if request.consent else "no consent")
        try:
            if visitor and (given := visitor) != await service.read(lambda: service.live.store.account_of(given)):
                visitor = None
            if visitor and customer:
                await service.merge(Merge(from_user_id=visitor, into_user_id=customer, time=None))
        except (StoreError, BusyError):  # The id may be spent, so it is not used until the store can tell.
            self._user_id = customer or new_visitor_id(has_consent=False)
            return request.visitor
        self._user_id = customer or visitor or self._shared.new_visitor_id(request.consent)
        return None if customer else self._signatures.sign_visitor(self._user_id)

    def _customer(self, token: str | None) -> str | None:
        if not token:
            return None
        try:
            user_id = customer_id(token, self._shared.customer_secrets)
        except InputError as error:
            self._activity.count("refused", "customer token")
            self._problems.append(f"The customer's token is not used, as {error}.")
            return None
        return None if not user_id or is_anonymous(self._model, user_id) else user_id

    async def _record(self, request: BrowserEvents) -> None:
        if not request.events:
            return
        count = sum(len(event.items) for event in request.events if isinstance(event, ItemEvent))
        is_lasting = not self._user_id.startswith(NOBODY)
        is_counted = is_lasting and self._shared.throttle.counts_in_fits(self._address, self._user_id, count)
        reach, view_id = Reach.FITS if is_counted else Reach.OWN_SLATES, request.view_id or secrets.token_hex(8)
        lines = list[NewEvent]()
        for event in request.events:
            if isinstance(event, SlateEvent):
                await self._record_on_slate(event, reach)
            elif event.event != "purchase" or self._shared.throttle.admits_order(self._address):
                lines += self._lines(event, view_id)
            else:
                self._activity.count("refused", "rate limit")
        if lines:
            await self._service.add_events(lines, reach)

    async def _record_on_slate(self, event: SlateEvent, reach: Reach) -> None:
        if (slate := self._signatures.slate(event.slate)) is None:
            return
        if event.event == "seen":
            self._activity.mark_seen(slate.slate_id)
        elif event.item_id and event.item_id in slate.item_ids:
            click = Feedback(
                slate_id=slate.slate_id, item_id=event.item_id, value=None, feedback_id=BROWSER_FEEDBACK_ID
            )
            await self._service.feedback(click, reach)
        else:
            return
        self._activity.count(event.event, slate.block)

    def _lines(self, event: ItemEvent, view_id: str) -> list[NewEvent]:
        """An order counts once however often its page is loaded, and a view once under however many ids."""
        self._activity.count("event", event.event)
        order_id, lines = event.order_id if event.event == "purchase" else None, []
        for spellings in event.items:
            item_id, row = self._known(spellings)
            if row >= 0 or order_id:
                product = self._model.catalogue.item_ids[row] if row >= 0 else item_id
                once = json.dumps([self._user_id, event.event, order_id or view_id, product])
                event_id = f"browser:{sha256(once.encode()).hexdigest()[:32]}"
                line = {"user_id": self._user_id, "item_id": item_id, "order_id": order_id, "event_id": event_id}
                lines.append(NewEvent.model_validate(line | {"event": event.event}))
        return lines

    def _known(self, spellings: list[str]) -> tuple[str, int]:
        """The first that the model knows and its row, or else the first and -1."""
        for item_id, row in zip(spellings, self._model.catalogue.item_rows(spellings).tolist(), strict=True):
            if row >= 0:
                return item_id, row
        if (problem := f"The catalogue has no item {' or '.join(map(repr, spellings))}.") not in self._problems:
            self._problems.append(problem)
            self._activity.count("unknown_item", spellings[0])
        return spellings[0], -1

    async def _fill(self, request: BrowserPage) -> Json:
        """Blocks that differ in their context, size or filter are drawn in turn, as parts of one page."""
        blocks: list[Json] = [{"items": []} for _ in request.blocks]
        page_id = self._signatures.page_id(request.page, self._user_id)
        for places in self._parts(request.blocks):
            first = request.blocks[next(iter(places.values()))]
            context = [self._known(spellings)[0] for spellings in first.context]
            asked = {"blocks": list(places), "context": context or None, "k": first.k, "where": first.where}
            try:
                part = PageRequest.model_validate({"user_id": self._user_id, "page_id": page_id, **asked})
                page = json.loads(await self._service.page(part))
            except InputError:
                self._problems.append(f"{', '.join(places)} cannot be filled. Check data-k and data-where's values.")
                continue
            page_id = page["page_id"]
            for name, place in places.items():
                blocks[place] = self._public(name, page["blocks"][name])
        return {"blocks": blocks, "page": page_id and self._signatures.sign_page(page_id, self._user_id)}

    def _parts(self, blocks: list[BlockRequest]) -> list[dict[str, int]]:
        """In each part, the place of each block by its name."""
        parts: list[tuple[object, dict[str, int]]] = []
        for place, block in enumerate(blocks):
            if block.name not in self._service.reloader.current.blocks:
                self._activity.count("unknown_block", block.name)
                self._problems.append(f"There is no block {block.name!r}.")
            elif private := _columns_of(block.where or {}) - {name.casefold() for name in self._cards.filter_columns}:
                self._problems.append(f"data-where names {min(private)!r}, which is not a public column.")
            else:
                self._activity.count("block", block.name)
                settings = block.context, block.k, block.where
                places = next((one for its, one in parts if its == settings and block.name not in one), None)
                if places is None:
                    parts.append((settings, places := {}))
                places[block.name] = place
        return [places for _, places in parts]

    def _public(self, name: str, block: Json) -> Json:
        """Only the ids are taken from the slate, so nothing that is added to slates can reach a browser."""
        if block.get("unavailable"):
            self._problems.append(f"This model cannot fill {name}. POST /v1/page says why.")
        if block["holdout"]:
            self._problems.append("This visitor is in an experiment's holdout, so blocks stay empty.")
        if not (item_ids := [item["item_id"] for item in block["items"]]):
            return {"items": []}
        self._activity.count("shown", name)
        receipt = self._signatures.sign_slate(SlateReceipt(block["slate_id"], name, item_ids))
        return {"title": block["title"], "items": self._cards.of(item_ids), "slate": receipt}


def _columns_of(where: Mapping[str, Any]) -> set[str]:
    """A filter on a private column would give its cells away, one comparison at a time."""
    found = set()
    for name, wanted in where.items():
        found |= _columns_of(wanted) if name == "not" and isinstance(wanted, Mapping) else {name.casefold()}
    return found
