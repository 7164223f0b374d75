"""A WooCommerce shop as a source: its REST API, its webhooks, and the copy of its records that both keep current."""

from purerec.data.woocommerce.api import KEY_VARIABLE, SECRET_VARIABLE, ShopApi, shop_url
from purerec.data.woocommerce.copy import ShopCopy, ShopSource
from purerec.data.woocommerce.source import kept_in, read_shop
from purerec.data.woocommerce.sync import reread_stale, sync
from purerec.data.woocommerce.webhooks import WEBHOOK_VARIABLE, is_ping, is_signed, take_webhook

__all__ = [
    "KEY_VARIABLE",
    "SECRET_VARIABLE",
    "WEBHOOK_VARIABLE",
    "ShopApi",
    "ShopCopy",
    "ShopSource",
    "is_ping",
    "is_signed",
    "kept_in",
    "read_shop",
    "reread_stale",
    "shop_url",
    "sync",
    "take_webhook",
]
