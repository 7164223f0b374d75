"""Counting what arrives from a shop's site, so that whoever sets it up can see what works."""

import threading
from collections import Counter
from typing import Literal, get_args

from cachetools import TTLCache

from purerec.data.store import Store

ActivityKind = Literal[
    "request", "event", "block", "shown", "seen", "click", "unknown_block", "unknown_item", "refused"
]
"""
request: "visitor", "customer" or "no consent".
event: "view", "cart" or "purchase".
block, shown, seen, click: by block. It was asked for, had items, came into view, or was clicked.
unknown_block, unknown_item: by the name or id that the page gave.
refused: an origin, "rate limit" or "customer token".
"""

OTHERS = "(others)"
# Browsers choose some of the names, so a process takes only so many of a kind in so many seconds.
_MAX_NAMES, _NAME_SECONDS, _MAX_NAME_LENGTH = 50, 6 * 3600, 80


class SiteActivity:
    """The counts are in `Store.site_counts`. A crash loses those of the last moments."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._unsaved, self._seen = Counter[tuple[str, str]](), set[str]()
        self._names: TTLCache[str, set[str]] = TTLCache(len(get_args(ActivityKind)), _NAME_SECONDS)

    def count(self, kind: ActivityKind, name: str) -> None:
        name, names = name[:_MAX_NAME_LENGTH].replace("\0", ""), self._names.setdefault(kind, set())
        if len(names) < _MAX_NAMES:
            names.add(name)
        with self._lock:
            self._unsaved[kind, name if name in names else OTHERS] += 1

    def mark_seen(self, slate_id: str) -> None:
        with self._lock:
            self._seen.add(slate_id)

    def save(self) -> None:
        with self._lock:
            counts, seen, self._unsaved, self._seen = self._unsaved, self._seen, Counter(), set()
        if counts:
            self._store.add_site_counts(counts)
        if seen:
            self._store.mark_seen(seen)
