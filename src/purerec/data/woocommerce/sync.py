"""Updating the copy through the API. Each page is stored as it comes, so an interrupted sync can resume."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

from purerec.data.store import HOUR, SECOND
from purerec.data.woocommerce.api import ApiPage, Json, ListPosition, NotFoundError, ShopApi
from purerec.data.woocommerce.copy import RecordVersion, Resource, ShopCopy
from purerec.data.woocommerce.orders import ORDER_FIELDS, REFUND_FIELDS, order_of
from purerec.data.woocommerce.products import (
    PRODUCT_FIELDS,
    VARIATION_FIELDS,
    Product,
    category_paths,
    product_of,
    shop_time,
    variation_of,
)
from purerec.runtime.errors import InputError

# A record gets its time before it is saved, so one may appear that is older than the last sync.
_OVERLAP = 300 * SECOND
# A plugin may change a variation without touching its product.
_MAX_VARIATIONS_AGE = 20 * HOUR
_CONNECTIONS = 4
MALFORMED = KeyError, TypeError, ValueError, AttributeError


def sync(api: ShopApi, copy: ShopCopy, thorough: bool = True) -> None:
    """Read what has changed. Only a `thorough` sync finds what was deleted outright, of which the shop says nothing."""
    with _refusing_malformed(api):
        _sync_products(api, copy, thorough)
        if copy.shop.gives_orders:
            _sync_orders(api, copy)
            if thorough:
                _reconcile_orders(api, copy)
    reread_stale(api, copy)


def reread_stale(api: ShopApi, copy: ShopCopy) -> None:
    """Ask the shop about each record that a webhook has named."""
    with _refusing_malformed(api):
        _reread(api, copy, "product", copy.stale("product"))
        _reread(api, copy, "order", copy.stale("order"))


@contextmanager
def _refusing_malformed(api: ShopApi) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(
            f"{api.url} sends a record that is not as WooCommerce's API describes it: {error!r}"
        ) from error


def _changed_since(moment: int | None) -> dict[str, object]:
    """With both a Z and dates_are_gmt, WooCommerce shifts the time by the shop's offset, and leaves records out."""
    if not moment:
        return {}
    since = datetime.fromtimestamp((moment - _OVERLAP) // SECOND, UTC)
    return {"modified_after": f"{since:%Y-%m-%dT%H:%M:%S}", "dates_are_gmt": "true"}


def _sync_products(api: ShopApi, copy: ShopCopy, thorough: bool) -> None:
    """A thorough sync reads every product, which takes no more requests than listing their ids would."""
    until = None if thorough else copy.state().get("products_until")
    if not until:
        _sync_settings(api, copy)
    started, listed, site = 0, set(), None
    for page in api.pages("products", {"_fields": PRODUCT_FIELDS, **_changed_since(until)}):
        _store_products(api, copy, page)
        started = started or page.shop_time
        listed |= {record["id"] for record in page.records}
        site = site or next((urlsplit(record["permalink"]).hostname for record in page.records), None)
    if until:
        _store_trash(api, copy, "product", until)
    else:
        _reread(api, copy, "product", set(copy.store.shop_versions("product")["id"]) - listed)
        copy.update_state(site=site)
    copy.update_state(products_until=started)


def _sync_settings(api: ShopApi, copy: ShopCopy) -> None:
    copy.update_state(category_paths=category_paths(api.records("products/categories", _fields="id,name,parent")))
    with suppress(InputError):  # Only the cards on a page show the currency, and a key's user may not read settings.
        copy.update_state(currency=api.get("settings/general/woocommerce_currency", _fields="id,value")[0]["value"])


def _sync_orders(api: ShopApi, copy: ShopCopy) -> None:
    state = copy.state()
    until, (started, *position) = state.get("orders_until"), state.get("orders_unfinished") or (0, 0, 0)
    query = {"_fields": ORDER_FIELDS, **_changed_since(until)}
    for page in api.pages("orders", query, ListPosition(*position)):
        _store_orders(api, copy, page)
        started = started or page.shop_time
        copy.update_state(orders_unfinished=[started, *page.position])
    _store_trash(api, copy, "order", until)
    copy.update_state(orders_until=started, orders_unfinished=None)


def _reconcile_orders(api: ShopApi, copy: ShopCopy) -> None:
    """Listing every order is slow for a large shop, so that is done only when its count and ours drift apart."""
    total = api.page("orders", _fields="id", per_page=1).total
    ours = dict(copy.store.shop_versions("order").select("id", "modified").rows())
    if total is not None and total - len(ours) == copy.state().get("orders_unseen", 0):
        return
    listed = api.records("orders", _fields="id,date_modified_gmt")
    theirs = {record["id"]: shop_time(record["date_modified_gmt"]) for record in listed}
    _reread(api, copy, "order", {number for number, _ in ours.items() ^ theirs.items()})
    # The total may count orders that the key's user is not shown.
    copy.update_state(orders_unseen=max((total or 0) - len(theirs), 0))


def _store_trash(api: ShopApi, copy: ShopCopy, resource: Resource, until: int | None) -> None:
    """Record deletions from the trash, which no other list includes."""
    for page in api.pages(f"{resource}s", {"_fields": "id", "status": "trash", **_changed_since(until)}):
        _store_deleted(copy, resource, [record["id"] for record in page.records], page)


def _store_deleted(copy: ShopCopy, resource: Resource, ids: Collection[int], page: ApiPage) -> None:
    if ids:
        put = copy.put_products if resource == "product" else copy.put_orders
        put([RecordVersion(number, None, page.shop_time, page.asked_at) for number in ids])


def _reread(api: ShopApi, copy: ShopCopy, resource: Resource, ids: Collection[int]) -> None:
    fields = PRODUCT_FIELDS if resource == "product" else ORDER_FIELDS
    for asked, page in api.by_id(f"{resource}s", ids, _fields=fields):
        if resource == "product":
            _store_products(api, copy, page, with_all_variations=True)
        else:
            _store_orders(api, copy, page)
        _store_deleted(copy, resource, set(asked) - {record["id"] for record in page.records}, page)
        copy.mark_fresh(resource, asked, page.asked_at)


def _store_products(api: ShopApi, copy: ShopCopy, page: ApiPage, with_all_variations: bool = False) -> None:
    stored = copy.store.shop_records("product", [record["id"] for record in page.records])
    known = {product["id"]: product for product in copy.products(stored)}

    def version(sent: Json) -> RecordVersion:
        product, modified = product_of(sent), shop_time(sent["date_modified_gmt"])
        if product["variation_ids"]:
            old = known.get(sent["id"])
            is_same = old and (stored[sent["id"]].modified, *_summary(old)) == (modified, *_summary(product))
            if (
                old
                and is_same
                and old["variations_heard"] > page.asked_at - _MAX_VARIATIONS_AGE
                and not with_all_variations
            ):
                product = old
            else:
                product["variations_heard"] = page.asked_at
                with suppress(NotFoundError):  # The product was deleted just now.
                    listed = api.records(f"products/{sent['id']}/variations", _fields=VARIATION_FIELDS)
                    product["variations"] = {str(one["id"]): variation_of(one) for one in listed}
        return RecordVersion(sent["id"], product, modified, page.asked_at)

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        copy.put_products(list(pool.map(version, page.records)))


def _summary(product: Product) -> tuple[object, ...]:
    return product["cells"], product["categories"], product["variation_ids"]


def _store_orders(api: ShopApi, copy: ShopCopy, page: ApiPage) -> None:
    refunds = _refunds(api, page.records)
    versions = []
    for sent in page.records:
        order = order_of(sent, [refunds[one["id"]] for one in sent["refunds"] if one["id"] in refunds])
        versions.append(RecordVersion(sent["id"], order, shop_time(sent["date_modified_gmt"]), page.asked_at))
    copy.put_orders(versions)


def _refunds(api: ShopApi, orders: Sequence[Json]) -> dict[int, Json]:
    """Fetch the orders' refunds, by id. Before version 9.0, WooCommerce lists refunds only by order."""
    wanted, found = [refund["id"] for order in orders for refund in order["refunds"]], dict[int, Json]()
    with suppress(InputError):
        for _, page in api.by_id("refunds", wanted, _fields=REFUND_FIELDS):
            found |= {refund["id"]: refund for refund in page.records}
    for order in orders:
        if any(refund["id"] not in found for refund in order["refunds"]):
            with suppress(NotFoundError):
                found |= {one["id"]: one for one in api.records(f"orders/{order['id']}/refunds", _fields=REFUND_FIELDS)}
    return found
