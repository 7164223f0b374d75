"""The copy of a shop's records in the store. What changes in it reaches the live catalogue and the events at once."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from purerec.data.events.kinds import Kind
from purerec.data.items.changes import DELETED, ItemFields
from purerec.data.ledger import NOBODY
from purerec.data.store import HOUR, ShopRecord, Store, StoredEvent, now
from purerec.data.woocommerce.api import shop_url
from purerec.data.woocommerce.orders import Order, with_known_products
from purerec.data.woocommerce.products import ItemRow, Product, RowSettings, item_id, item_rows

Resource = Literal["product", "order"]

# For this long, a webhook's version wins over an older one from the API, which may have come from a cache.
_WEBHOOK_PRECEDENCE = HOUR
_STATE = "state"


class ShopSource(NamedTuple):
    """A shop's address, and whether it is the source of the orders and of the catalogue."""

    url: str
    gives_orders: bool = True
    gives_items: bool = True

    @classmethod
    def of(cls, events: object, items: object) -> "ShopSource | None":
        """The shop among these sources. One that gives the orders gives the catalogue too, unless another does."""
        of_events, of_items = shop_url(events), shop_url(items)
        if of_events:
            return cls(of_events, gives_items=items is None or of_items == of_events)
        return cls(of_items, gives_orders=False) if of_items else None


class RecordVersion(NamedTuple):
    """One version of a record. `body` is None if it is deleted. The other fields are as in `ShopRecord`."""

    id: int
    body: Any
    modified: int
    heard: int
    is_pushed: bool = False

    def replaces(self, stored: ShopRecord | None) -> bool:
        """
        Whether this version wins. Webhooks come twice and out of order, so they must be newer. The API is trusted.
        """
        if stored is None:
            return True
        if self.is_pushed:
            return self.modified > stored.modified
        if self.heard < stored.heard:
            return self.body is not None and self.modified > stored.modified
        is_behind = stored.is_pushed and stored.is_listed and self.modified < stored.modified
        return not (is_behind and self.heard < stored.heard + _WEBHOOK_PRECEDENCE)


class ShopCopy:
    """Any number of threads and processes may use one copy at once."""

    def __init__(self, store: Store, shop: ShopSource) -> None:
        self.store, self.shop = store, shop
        with store.editing_shop():
            if self.state().get("url") != shop.url:  # Another shop has other records under the same ids.
                store.clear_shop_records()
                self.update_state(url=shop.url)

    def state(self) -> dict[str, Any]:
        """Return everything that `update_state` has stored."""
        stored = self.store.shop_records(_STATE, [0]).get(0)
        return json.loads(stored.body) if stored and stored.body else {}

    def update_state(self, **facts: object) -> None:
        with self.store.editing_shop():
            self.store.put_shop_records([ShopRecord(_STATE, 0, body=json.dumps(self.state() | facts))])

    def row_settings(self) -> RowSettings:
        return _row_settings(self.state())

    def products(self, ids: Collection[int] | None = None) -> Iterator[Product]:
        if ids is None:
            return (json.loads(body) for bodies in self.store.shop_bodies("product") for body in bodies)
        return (json.loads(one.body) for one in self.store.shop_records("product", ids).values() if one.body)

    def put_products(self, versions: Sequence[RecordVersion]) -> None:
        with self.store.editing_shop():
            state, changes = self.state(), list[tuple[str, ItemFields]]()
            for old, new in self._put("product", versions, lambda version, stored: _record("product", version)):
                before, after = (item_rows(one, _row_settings(state)) if one else {} for one in (old, new))
                changes += _item_changes(before, after)
            if not self.shop.gives_items:
                # That table may list fewer products than the shop has, so only it may put one on sale.
                gone = [one for one, fields in changes if fields.get("in_stock") is False or DELETED in fields]
                changes = [(one, {"in_stock": False}) for one in gone if state.get("items_have_stock")]
            # The first sync needs no live changes, since the fit that follows it reads everything.
            if changes and state.get("products_until"):
                self.store.change_items(changes)

    def put_orders(self, versions: Sequence[RecordVersion]) -> None:
        with self.store.editing_shop():
            orders: list[Order] = [version.body for version in versions if version.body]
            erased = self.store.erasure_times({name for order in orders for name in _names(order)})

            def record(version: RecordVersion, old: Order | None) -> ShopRecord:
                if not (order := version.body):
                    return _record("order", version)
                if any(erased.get(name, -1) >= order["time"] for name in _names(order)):
                    return _record("order", version)._replace(body=None)
                kept = _record("order", version._replace(body=with_known_products(order, old) if old else order))
                return kept._replace(user_id=order["customer_id"], email=order["email"])

            changed, state = self._put("order", versions, record), self.state()
            if changed and state.get("orders_until"):
                self._revise_events(changed, state.get("by_sku", False))

    def mark_stale(self, resource: Resource, record_id: int) -> None:
        """Mark a record to be read from the API again."""
        self.store.put_shop_records([ShopRecord(f"stale {resource}", record_id, heard=now())])

    def stale(self, resource: Resource) -> list[int]:
        return self.store.shop_versions(f"stale {resource}")["id"].to_list()

    def mark_fresh(self, resource: Resource, ids: Collection[int], asked_at: int) -> None:
        self.store.drop_shop_records(f"stale {resource}", ids, asked_at)

    def _put(
        self, resource: Resource, versions: Sequence[RecordVersion], record: Callable[[RecordVersion, Any], ShopRecord]
    ) -> list[tuple[Any, Any]]:
        """Store the versions that count. Returns the bodies that changed, before and after."""
        stored, records, changed = self.store.shop_records(resource, [one.id for one in versions]), [], []
        for version in versions:
            if version.replaces(was := stored.get(version.id)):
                old = json.loads(was.body) if was and was.body else None
                records.append(new := record(version, old))
                stored[version.id] = new
                if new.body != (was and was.body):
                    changed.append((old, new.body and json.loads(new.body)))
        self.store.put_shop_records(records)
        return changed

    def _revise_events(self, changed: Sequence[tuple[Order | None, Order | None]], by_sku: bool) -> None:
        """Keep each order's events in line with its current state. Fulfilment steps change none."""
        accounts = self.store.accounts_by_email({new["email"] for _, new in changed if new and new["email"]})
        dropped, events = list[str](), list[StoredEvent]()
        for old, new in changed:
            before, after = (_events(order, accounts, by_sku) for order in (old, new))
            dropped += before.keys() - after.keys()
            events += after.values() if after != before else ()
        if dropped or events:
            self.store.revise_events(dropped, events)


def _record(resource: Resource, version: RecordVersion) -> ShopRecord:
    body = version.body and json.dumps(version.body, separators=(",", ":"))
    times = version.modified, version.heard
    return ShopRecord(resource, version.id, *times, is_pushed=version.is_pushed, is_listed=bool(body), body=body)


def _row_settings(state: Mapping[str, Any]) -> RowSettings:
    return RowSettings(state.get("category_paths", {}), state.get("currency"), state.get("by_sku", False))


def _names(order: Order) -> list[str]:
    return [name for name in (order["customer_id"], order["email"]) if name]


def _item_changes(before: Mapping[str, ItemRow], after: Mapping[str, ItemRow]) -> list[tuple[str, ItemFields]]:
    """A change to a product also reaches its variants, so each of those then restates its own value."""
    changes: list[tuple[str, ItemFields]] = [(gone, {DELETED: True}) for gone in before if gone not in after]
    restated: set[str] = set()
    for item, row in after.items():
        old, fields = before.get(item, {}), ItemFields()
        differing = {name for name in {*row, *old} if row.get(name) != old.get(name)}
        for name in sorted(differing | restated):
            if (cell := row.get(name)) is not None:
                fields[name] = cell
            elif isinstance(old.get(name), str):  # A change can empty a text, but not a number.
                fields[name] = ""
        if row["family"] is None:
            restated = differing - {"sku"}
        changes += [(item, fields)] if fields else []
    return changes


def _events(order: Order | None, accounts: Mapping[str, str], by_sku: bool) -> dict[str, StoredEvent]:
    """Return an order's purchases and returns, by `event_id`."""
    if not order or not order["is_sale"]:
        return {}
    email, events = order["email"] or "", {}
    user_id = order["customer_id"] or accounts.get(email, email) or f"{NOBODY}order {order['number']}"
    for line in order["lines"]:
        number, event_id = (
            line["variation_id"] or line["product_id"],
            f"woocommerce:{order['number']}:{line['line_id']}",
        )
        events[event_id] = bought = StoredEvent(
            user_id=user_id,
            item_id=item_id(number, line["sku"], by_sku) if number else line["name"],
            kind=Kind.PURCHASE.value,
            time=order["time"],
            quantity=line["quantity"],
            price=line["revenue"] / line["quantity"],
            order_id=order["number"],
            event_id=event_id,
            product_id=None if by_sku or not number else str(line["product_id"]),
        )
        if line["returned_at"]:
            returned = bought._replace(kind=Kind.RETURN.value, time=line["returned_at"], event_id=f"{event_id}:return")
            events[f"{event_id}:return"] = returned
    return events
