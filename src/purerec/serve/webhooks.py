"""Taking a WooCommerce shop's webhooks."""

import logging
import os
import threading
from collections.abc import Mapping
from contextlib import closing
from time import monotonic

from purerec.data.store import Store
from purerec.data.woocommerce import (
    WEBHOOK_VARIABLE,
    ShopApi,
    ShopCopy,
    ShopSource,
    is_signed,
    reread_stale,
    take_webhook,
)
from purerec.runtime.errors import InputError

_logger = logging.getLogger(__name__)

_RETRY_SECONDS = 60


class Webhooks:
    """A delivery is answered once it is stored. The shop is asked about it afterwards, as it may be waiting on us."""

    def __init__(self, store: Store, shop: ShopSource) -> None:
        self._copy, self._secret = ShopCopy(store, shop), os.environ.get(WEBHOOK_VARIABLE, "").strip()
        self._has_news, self._retry_at = threading.Event(), 0.0
        self.fault: str | None = None

    def refusal(self, body: bytes, headers: Mapping[str, str]) -> str | None:
        if not self._secret:
            return f"Set {WEBHOOK_VARIABLE} to the webhook's secret, and start the server again."
        if not is_signed(body, headers, self._secret):
            return f"The signature is wrong. Give the webhook the secret that is in {WEBHOOK_VARIABLE}."
        return None

    def take(self, body: bytes, headers: Mapping[str, str]) -> None:
        if take_webhook(self._copy, body, headers):
            self._has_news.set()

    def reread(self) -> None:
        """Call it at short intervals."""
        if not (monotonic() >= self._retry_at if self.fault else self._has_news.is_set()):
            return
        self._has_news.clear()
        try:
            with closing(ShopApi(self._copy.shop.url)) as api:
                reread_stale(api, self._copy)
        except InputError as error:
            self.fault = f"The shop could not be asked about its webhooks, so refunds and new products wait: {error}"
            self._retry_at = monotonic() + _RETRY_SECONDS
            _logger.error("%s", self.fault)
        else:
            self.fault = None
