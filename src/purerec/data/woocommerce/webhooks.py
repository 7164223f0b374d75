"""WooCommerce's webhooks. Each takes effect at once where it can, and marks its record to be read from the API."""

import base64
import hmac
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from purerec.data.store import now
from purerec.data.woocommerce.api import Json
from purerec.data.woocommerce.copy import RecordVersion, Resource, ShopCopy
from purerec.data.woocommerce.orders import order_of
from purerec.data.woocommerce.products import product_of, shop_time, variation_of
from purerec.data.woocommerce.sync import MALFORMED

WEBHOOK_VARIABLE = "PUREREC_WOOCOMMERCE_WEBHOOK_SECRET"

_RESOURCES: dict[str, Resource] = {"product": "product", "order": "order"}
_UNLISTED = ("trash", "auto-draft", "checkout-draft")


def is_ping(body: bytes) -> bool:
    """WooCommerce sends this, unsigned, when a webhook is saved, and shows an error unless it is answered."""
    return bool(re.fullmatch(rb"webhook_id=\d+", body))


def is_signed(body: bytes, headers: Mapping[str, str], secret: str) -> bool:
    expected = base64.b64encode(hmac.digest(secret.encode(), body, "sha256"))
    return hmac.compare_digest(expected, headers.get("x-wc-webhook-signature", "").encode())


def take_webhook(copy: ShopCopy, body: bytes, headers: Mapping[str, str]) -> bool:
    """For a signed delivery, with headers in lower case. Returns whether it named a product or an order."""
    topic, _, event = headers.get("x-wc-webhook-topic", "").partition(".")
    try:
        resource, sent = _RESOURCES[topic], json.loads(body)
        record_id = int(sent["parent_id"] if sent.get("type") == "variation" else sent["id"])
    except (*MALFORMED, RecursionError):
        return False
    if not 0 < record_id < 2**63 or (resource == "order" and not copy.shop.gives_orders):
        return False
    if event == "deleted" and resource == "product" and (parent := _parent_of(copy, record_id)):
        copy.mark_stale(resource, parent)
        return True
    with copy.store.editing_shop():
        # A staging copy of a site has the same webhooks and secrets as the site itself.
        with suppress(*MALFORMED):
            if urlsplit(headers.get("x-wc-webhook-source")).hostname in (None, copy.state().get("site")):
                _apply(copy, resource, sent, is_deleted=event == "deleted")
        copy.mark_stale(resource, record_id)
    return True


def _apply(copy: ShopCopy, resource: Resource, sent: Json, is_deleted: bool) -> None:
    put, heard = copy.put_products if resource == "product" else copy.put_orders, now()
    if sent.get("type") == "variation":
        _apply_variation(copy, sent, heard)
    elif is_deleted or sent["status"] in _UNLISTED:
        put([RecordVersion(sent["id"], None, heard, heard, is_pushed=True)])
    elif resource == "product":
        product = product_of(sent)
        for old in copy.products([sent["id"]]):
            kept = {key: row for key, row in old["variations"].items() if int(key) in product["variation_ids"]}
            product["variations"] = kept
        # A new product waits for its variations, or it would be shown as one that has none.
        if product["variations"] or not product["variation_ids"]:
            put([RecordVersion(sent["id"], product, shop_time(sent["date_modified_gmt"]), heard, is_pushed=True)])
    elif not sent["refunds"]:  # Only the API says which lines a refund was for.
        put(
            [RecordVersion(sent["id"], order_of(sent, []), shop_time(sent["date_modified_gmt"]), heard, is_pushed=True)]
        )


def _apply_variation(copy: ShopCopy, sent: Json, heard: int) -> None:
    """A variation's time stands for its product's, which WooCommerce saves along with it."""
    for product in copy.products([sent["parent_id"]]):
        product["variations"][str(sent["id"])], product["variations_heard"] = variation_of(sent), 0
        copy.put_products([RecordVersion(product["id"], product, shop_time(sent["date_modified_gmt"]), heard, True)])


def _parent_of(copy: ShopCopy, number: int) -> int | None:
    """A deletion gives only an id. If that is no product's, it may be a variation's."""
    if copy.store.shop_records("product", [number]):
        return None
    return next((product["id"] for product in copy.products() if str(number) in product["variations"]), None)
