"""A stand-in for WooCommerce's API, which serves the records in cases/woocommerce and has the real one's quirks."""

import base64
import gzip
import hmac
import json
import re
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

from purerec.data.woocommerce import KEY_VARIABLE, SECRET_VARIABLE, WEBHOOK_VARIABLE
from tests.web import Answer, WebServer

KEY, SECRET = "ck_made_up", "cs_made_up"
_ZONE = ZoneInfo("Europe/Vienna")


@cache
def recorded(name):
    return json.loads((Path(__file__).parent / "cases" / "woocommerce" / f"{name}.json").read_text("utf-8"))


TRUTH, WEBHOOKS = recorded("truth"), recorded("webhooks")
VARIABLES = {KEY_VARIABLE: KEY, SECRET_VARIABLE: SECRET, WEBHOOK_VARIABLE: WEBHOOKS["secret"]}


def _records(name, *replies):
    return {record["id"]: deepcopy(record) for reply in replies for record in recorded(name)[reply]["body"]}


def delivery(topic, record):
    """A webhook in the form of the recorded ones."""
    body = json.dumps(record)
    signature = base64.b64encode(hmac.digest(WEBHOOKS["secret"].encode(), body.encode(), "sha256")).decode()
    headers = {"X-WC-Webhook-Topic": topic, "X-WC-Webhook-Signature": signature, "Content-Type": "application/json"}
    return {"headers": headers | {"X-WC-Webhook-Source": "https://shop.example/"}, "raw_body": body}


class StandIn(WebServer):
    """
    It starts in the recorded final state. `interfere` sees each request first, and may answer in the shop's place.

    page_size: the most records that it gives at once, whatever is asked for.
    """

    def __init__(self, page_size=100):
        super().__init__(self._answer)
        self.source, self.page_size, self.interfere = f"woocommerce+{self.url}", page_size, lambda asked: None
        self.finish()

    def finish(self):
        """As after the recorded webhooks."""
        self.clock = datetime.fromisoformat(TRUTH["as_of"])
        self.products = _records("products", "page_1", "page_2", "page_3", "trash")
        self.variations = _records("variations", "apron", "tablecloth", "glove")
        self.orders = _records("orders", "page_1", "page_2", "page_3", "trash", "checkout_draft")
        self.refunds = _records("refunds", "all")

    def rewind(self):
        """As before them. Three records were not recorded then, and are made from what they became."""
        self.finish()
        self.clock = datetime(2027, 1, 2, 9, 16, 38, tzinfo=UTC)
        before = {name: deepcopy(reply["body"]) for name, reply in recorded("before").items()}
        self.products[17], self.variations[18] = before.pop("tablecloth"), before.pop("tablecloth_red")
        self.orders |= {order["id"]: order for order in before.values()}
        del self.orders[57], self.refunds[58]
        earlier = {"date_modified_gmt": "2026-12-02T12:00:00"}
        self.orders[50] |= earlier | {"status": "completed"}
        self.products[35] |= earlier | {"status": "publish"}
        self.products[36] = self.products[35] | {"id": 36, "name": "Glass Jar", "sku": "JAR-1", "price": "8.40"}

    def change(self, record, **fields):
        """Save a record a minute later."""
        self.clock += timedelta(minutes=1)
        record |= fields | {"date_modified_gmt": f"{self.clock:%Y-%m-%dT%H:%M:%S}"}
        return deepcopy(record)

    def _answer(self, asked):
        if answer := self.interfere(asked):
            return answer
        body, status, headers = self._reply(asked)
        headers |= {"Date": format_datetime(self.clock, usegmt=True), "Content-Encoding": "gzip"}
        return Answer(gzip.compress(json.dumps(body).encode(), 1), status, headers)

    def _reply(self, asked):
        login = base64.b64decode(asked.headers.get("Authorization", "")[6:]).decode()
        if login != f"{KEY}:{SECRET}":
            return _error("wrong_secret" if login.startswith(KEY) else "unknown_key")
        path = asked.path.removeprefix("/wp-json/wc/v3/")
        if path == "settings/general/woocommerce_currency":
            return recorded("settings")["currency"]["body"], 200, {}
        lists = {"products": self.products, "orders": self.orders, "refunds": self.refunds}
        lists["products/categories"] = _records("categories", "categories")
        if nested := re.fullmatch(r"(?:products|orders)/(\d+)/(variations|refunds)", path):
            records = getattr(self, nested[2]).items()
            lists[path] = {key: record for key, record in records if record["parent_id"] == int(nested[1])}
        if path not in lists:
            return {"code": "rest_no_route", "message": "No route was found matching the URL."}, 404, {}
        return self._page(list(lists[path].values()), asked.query, counts_past_end=path != "orders")

    def _page(self, records, query, counts_past_end):
        size, number = int(query.get("per_page", 10)), int(query.get("page", 1))
        if size > 100:
            return _error("per_page_101_orders")
        if "status" in query:
            records = [record for record in records if record["status"] == query["status"]]
        else:
            records = [record for record in records if record.get("status") not in ("trash", "checkout-draft")]
        if "include" in query:
            records = [record for record in records if str(record["id"]) in query["include"].split(",")]
        if "modified_after" in query:
            if "T" not in query["modified_after"]:
                return _error("date_without_time")
            records = [record for record in records if _is_modified_after(record, query)]
        by_id = query.get("orderby") == "id"
        records.sort(key=lambda one: ((not by_id and one.get("date_created_gmt")) or "", one["id"]))
        records, size = records[:: 1 if query.get("order") == "asc" else -1], min(size, self.page_size)
        page = records[(number - 1) * size : number * size]
        if "_fields" in query:
            page = [{key: one[key] for key in query["_fields"].split(",") if key in one} for one in page]
        total = len(records) if page or counts_past_end else 0
        return page, 200, {"X-WP-Total": total, "X-WP-TotalPages": -(-total // size)}


def _error(name):
    return recorded("errors")[name]["body"], recorded("errors")[name]["status"], {}


def _is_modified_after(record, query):
    """A time with a zone is moved to the shop's own, even where it is then compared with UTC."""
    after = datetime.fromisoformat(query["modified_after"])
    after = after.astimezone(_ZONE) if after.tzinfo else after
    modified = datetime.fromisoformat(record["date_modified_gmt"]).replace(tzinfo=UTC)
    modified = modified if query.get("dates_are_gmt") == "true" else modified.astimezone(_ZONE)
    return modified.replace(tzinfo=None) > after.replace(tzinfo=None)
