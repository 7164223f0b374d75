"""What each row of a log says happened."""

import re
from enum import IntEnum

import polars as pl

from purerec.data.parse.cells import to_text


class Kind(IntEnum):
    """What an event says. A log with no event or click column holds purchases."""

    IMPRESSION = 0  # shown and not clicked
    CLICK = 1  # a click or a view
    CART = 2  # more than a click, less than a purchase
    PURCHASE = 3
    RETURN = 4


NO_INTEREST = 254
UNKNOWN = 255

# The first pattern that an event type's words fit decides, so "remove from cart" is no cart and "view order" no order.
_MEANINGS = (
    (r"(no|non|not|un) ?click(ed)?|not viewed|view item list|view promotion|list view(ed)?", Kind.IMPRESSION),
    (
        r"remove\w*|delete\w*|dislike\w*|un(like|fav|follow|subscrib|cart)\w*|skip\w*|hide|dismiss\w*|fail\w*|"
        r"declined|no|non|not|thumbs? down",
        NO_INTEREST,
    ),
    (r"return(s|ed)?|refund\w*|cancel\w*|chargeback|credit note", Kind.RETURN),
    (r"checkout (completed?|success)|completed? checkout|^check ?out$", Kind.PURCHASE),
    (
        r"(add ?to ?)?(cart|basket|bag|wish ?list)s?|atc|check ?out|fav\w*|liked?|saved?|bookmark\w*|shared?|collect|"
        r"add (payment|shipping) info|add|added|follow|thumbs? up",
        Kind.CART,
    ),
    (
        r"click\w*|clk|tap(ped)?|(page|product|item|detail)?view(s|ed)?|i?pv|detail|select\w*|open(ed)?|visit\w*|"
        r"brows\w+|watch\w*|play(ed)?|listen\w*|read|stream\w*|rat(e|ed|ing)|review(ed)?|comment\w*|download\w*",
        Kind.CLICK,
    ),
    (r"impressions?|imp|shown?|display(ed)?|expos\w+|served", Kind.IMPRESSION),
    (
        r"purchas\w+|buy|bought|(re)?order(s|ed)?|transactions?|sales?|sold|pay|paid|payment|conversion|converted|"
        r"book(ed|ing)|invoice|subscribed?",
        Kind.PURCHASE,
    ),
)
_MOST_TYPES = 10_000


def parse_event_types(values: pl.Series) -> pl.Series:
    """UInt8: a `Kind`, `NO_INTEREST` or `UNKNOWN` for each distinct type."""
    if len(values) > _MOST_TYPES:  # ids or free text
        return pl.repeat(UNKNOWN, len(values), dtype=pl.UInt8, eager=True)
    return pl.Series([_meaning(name) for name in to_text(values).str.normalize("NFKC")], dtype=pl.UInt8)


def _meaning(event_type: str) -> int:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", event_type[:200]).lower()))
    return next((int(kind) for pattern, kind in _MEANINGS if re.search(rf"\b(?:{pattern})\b", words)), UNKNOWN)
