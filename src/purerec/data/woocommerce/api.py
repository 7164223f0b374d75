"""Reading WooCommerce's REST API, version 3. Nothing is ever written to the shop."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from purerec.data.io.sources import locations_of
from purerec.data.io.urls import without_secrets
from purerec.data.io.web import Fetcher, FetchLimits, Reply
from purerec.runtime.errors import InputError

KEY_VARIABLE, SECRET_VARIABLE = "PUREREC_WOOCOMMERCE_KEY", "PUREREC_WOOCOMMERCE_SECRET"
PAGE_SIZE = 100  # The API refuses more.

Json = dict[str, Any]

_LIMITS = FetchLimits(max_bytes=10**8, max_seconds=900)
_ADDRESS = re.compile(r"(?is)woocommerce\+(https?)://?(.*?)(/wp-json(/wc/v3)?)?/*")
_KEY_ADVICE = (
    f"Make one with read access under WooCommerce > Settings > Advanced > REST API, and set {KEY_VARIABLE} and "
    f"{SECRET_VARIABLE}."
)


class NotFoundError(InputError):
    """The shop has no such record, or no such route."""


class ListPosition(NamedTuple):
    """How far a list has been read: the last whole page, and the highest id so far."""

    page: int = 0
    last_id: int = 0


class ApiPage(NamedTuple):
    """`asked_at` is by our clock and `shop_time` by the shop's, both in microseconds. `total` counts the whole list."""

    records: list[Json]
    total: int | None
    is_last: bool
    asked_at: int
    shop_time: int
    position: ListPosition = ListPosition()


def shop_url(source: object) -> str | None:
    """The https:// address of the shop that a source names, or None for any other source."""
    locations = locations_of(source) or []
    if not (address := next(filter(None, map(_ADDRESS.fullmatch, locations)), None)):
        return None
    url = f"{address[1].lower()}://{address[2]}"
    if len(locations) > 1:
        raise InputError(f"{without_secrets(url)} is a whole shop, and cannot be one part of a table. Give it alone.")
    if set("@?#") & set(url):
        raise InputError(f"Give the shop as woocommerce+https://shop.example, with no key in it. {_KEY_ADVICE}")
    return url


class ShopApi:
    """Any number of threads may use it at once."""

    def __init__(self, url: str) -> None:
        key, secret = (os.environ.get(name, "").strip() for name in (KEY_VARIABLE, SECRET_VARIABLE))
        if not (key and secret):
            raise InputError(f"{url} cannot be read without a key. {_KEY_ADVICE}")
        self.url, self._fetcher = url, Fetcher(_LIMITS, (key, secret))

    def close(self) -> None:
        self._fetcher.close()

    def get(self, path: str, **query: object) -> tuple[Any, Reply]:
        address, body = f"{self.url}/wp-json/wc/v3/{path}", io.BytesIO()
        reply = self._fetcher.get(f"{address}?{urlencode(query, safe=',:')}", body)
        answer = _parsed(body.getvalue())
        if reply.status != 200:
            raise self._refusal(address, reply, answer)
        if answer is None:
            raise InputError(f"{address} does not answer in JSON. A firewall or a PHP warning may be in the way.")
        return answer, reply

    def page(self, path: str, **query: object) -> ApiPage:
        records, reply = self.get(path, **{"per_page": PAGE_SIZE, **query})
        if not isinstance(records, list) or not all(isinstance(one, dict) and "id" in one for one in records):
            raise InputError(f"{self.url} does not answer as WooCommerce does: {path} is no list of records.")
        counts = (reply.headers.get(name, "") for name in ("x-wp-total", "x-wp-totalpages"))
        total, pages = (int(text) if text.isdecimal() else None for text in counts)
        is_last = len(records) < PAGE_SIZE if pages is None else int(str(query.get("page", 1))) >= pages
        shop_time = reply.header_time("date") or reply.asked_at
        return ApiPage(records, total, is_last, asked_at=round(1e6 * reply.asked_at), shop_time=round(1e6 * shop_time))

    def pages(self, path: str, query: Mapping[str, object], position: ListPosition | None = None) -> Iterator[ApiPage]:
        """
        A whole list, by id, or its rest after `position`.

        When a record is deleted meanwhile, later ones move to pages that have been read. So after a pause, and whenever
        the total falls, it goes back to a page that starts with an id which it has passed.
        """
        done, last_id = position or ListPosition()
        number, total, goes_back, before = max(done, 1), None, done > 0, None
        while True:
            page = self.page(path, **query, orderby="id", order="asc", page=number)
            ids = [record["id"] for record in page.records]
            goes_back |= total is not None and page.total is not None and page.total < total
            if goes_back and number > 1 and not (ids and ids[0] <= last_id):
                number, total, before = number - 1, None, None
                continue
            if (ids, page.total) == before:
                raise InputError(f"{self.url} gives one page of {path} for every page. Keep /wp-json out of its cache.")
            total, goes_back, last_id, before = page.total, False, max([last_id, *ids]), (ids, page.total)
            yield page._replace(position=ListPosition(number, last_id))
            if page.is_last:
                return
            number += 1

    def records(self, path: str, **query: object) -> list[Json]:
        """A whole list that is short."""
        return list({record["id"]: record for page in self.pages(path, query) for record in page.records}.values())

    def by_id(self, path: str, ids: Collection[int], **query: object) -> Iterator[tuple[list[int], ApiPage]]:
        """Some ids at a time, with those of their records that the shop lists."""
        wanted = sorted(ids)
        for start in range(0, len(wanted), PAGE_SIZE):
            chunk = wanted[start : start + PAGE_SIZE]
            pages = list(self.pages(path, {**query, "include": ",".join(map(str, chunk))}))
            yield chunk, pages[0]._replace(records=[record for page in pages for record in page.records])

    def _refusal(self, address: str, reply: Reply, answer: object) -> InputError:
        message = answer.get("message") if isinstance(answer, dict) else None
        problem = f"{address} cannot be read: the shop answers {reply.reason}" + (
            f" ({message!s:.200})" if message else ""
        )
        asked, reached = urlsplit(self.url), urlsplit(reply.url)
        if reply.status == 404:
            remedy = "Check the address, that WooCommerce is active, and that permalinks are not set to Plain."
            return NotFoundError(f"{problem}. {remedy}")
        if reached.hostname != asked.hostname or reached.scheme != asked.scheme:
            place = f"{reached.scheme}://{reached.netloc}"
            return InputError(f"{problem}. It has moved to {place}, where no key is sent. If that is yours, give it.")
        if asked.scheme == "http":
            return InputError(f"{problem}. WooCommerce takes a key only over https://.")
        if reply.status == 401:
            remedy = "If the key is right, the web server may drop the Authorization header."
            return InputError(f"{problem}. The key needs read access, and a user who may manage the shop. {remedy}")
        return InputError(f"{problem}. A firewall or a security plugin may be in the way.")


def _parsed(body: bytes) -> Any:
    """None if it is not JSON."""
    try:
        if body.startswith(b"\x1f\x8b"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(_LIMITS.max_bytes + 1)
        return json.loads(body) if len(body) <= _LIMITS.max_bytes else None
    except (ValueError, OSError, EOFError, RecursionError, zlib.error):
        return None
