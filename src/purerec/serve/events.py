"""Storing the events of waiting requests. They share one transaction, so the disk is waited for only once."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from purerec.data import ItemTable, as_listed_ids
from purerec.data.ledger import NOBODY
from purerec.data.store import Reach, StoredEvent, microseconds, now
from purerec.recommender import FittedModel
from purerec.runtime.errors import InputError
from purerec.serve.live import Live
from purerec.serve.messages import KINDS, EventsReceipt, NewEvent
from purerec.serve.metrics import Metrics
from purerec.serve.requests import is_anonymous


class EventsRequest(NamedTuple):
    events: list[NewEvent]
    reach: Reach
    model: FittedModel


class EventWriter:
    def __init__(self, live: Live, metrics: Metrics) -> None:
        self._live, self._metrics = live, metrics

    def store(self, requests: list[EventsRequest]) -> list[EventsReceipt | Exception]:
        """Each request's receipt, or what is wrong with its ids."""
        rows = list(map(_rows_or_error, requests))
        lists = [own for own in rows if isinstance(own, list)]
        counts = iter(self._live.tracked("write", lambda: self._live.store.add_event_lists(lists)))
        return [
            self._receipt(request.model, own, next(counts)) if isinstance(own, list) else own
            for request, own in zip(requests, rows, strict=True)
        ]

    def _receipt(self, model: FittedModel, rows: list[StoredEvent], stored: int) -> EventsReceipt:
        users = model.catalogue.user_rows([row.user_id for row in rows])
        unknown = sum(row.product_id is None for row in rows)
        self._metrics.unknown_users.labels("events").inc(users.tolist().count(-1))
        self._metrics.events.inc(stored)
        self._metrics.unknown_items.labels("events").inc(unknown)
        return EventsReceipt(stored=stored, repeated=len(rows) - stored, unknown_items=unknown)


def _rows_or_error(request: EventsRequest) -> list[StoredEvent] | InputError:
    """A purchase that the shop did not send reaches only its user's slates, whatever the request's `reach` is."""
    events, reach, model = request
    try:
        users = as_listed_ids([event.user_id for event in events], model.catalogue.user_ids)
        items = as_listed_ids([event.item_id for event in events], model.catalogue.table.ids)
    except InputError as error:
        return error
    anonymous, this_request = {user_id for user_id in set(users) if is_anonymous(model, user_id)}, secrets.token_hex(8)
    purchase_reach = Reach.EVERYTHING if reach == Reach.EVERYTHING else Reach.OWN_SLATES
    first = now() - len(events)  # Events without a time keep their order.
    rows = zip(events, users, items, prices_and_products(model.catalogue.table, items), strict=True)
    return [
        StoredEvent(
            f"{NOBODY}order {event.order_id or this_request}" if user_id in anonymous else user_id,
            item_id,
            KINDS[event.event],
            microseconds(event.time) if event.time else first + at,
            quantity=event.quantity,
            price=event.price,
            order_id=event.order_id,
            event_id=event.event_id,
            list_price=list_price,
            product_id=product_id,
            reach=int(purchase_reach if event.event == "purchase" else reach),
        )
        for at, (event, user_id, item_id, (list_price, product_id)) in enumerate(rows)
    ]


def prices_and_products(table: ItemTable, item_ids: list[str]) -> Sequence[tuple[float | None, str | None]]:
    """Each item's in today's catalogue, which the ledger's later readers may not have."""
    prices, families = table.rows["price"], table.rows["family"]
    return [
        (prices[row], families[row] or table.ids[row]) if row >= 0 else (None, None)
        for row in table.find(item_ids).rows.tolist()
    ]
