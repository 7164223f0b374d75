"""What a reading may have missed: columns that look as if they should have had a role."""

import re
from collections.abc import Iterator, Sequence

from purerec.data.events.rows import UNKNOWN_TYPE
from purerec.data.parse.roles import column_option
from purerec.data.table import Table

_TIME_HEADER = r"time|date|datum|fecha|zeit|\b(day|when|at|on|ts|epoch|week)\b|时间|日期|日時"
_TIME_VALUE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}\b.*|1[0-9]{9}(\d{3}){0,3}(\.\d+)?"
)
_PRICE_HEADER = (
    r"price|amount|total|revenue|sales|spen[dt]|preis|prix|pre[cç]i?o|prezzo|prijs|betrag|umsatz|montant|importe|"
    r"\b(value|paid|amt|gmv|msrp|rrp|fee|usd|eur|gbp)\b|价格|金额|価格"
)
_PRICE_VALUE = r"-?[1-9][\d,. ]*([.,]\d\d? ?[$€£]?|[$€£])|-?[$€£¥] ?\d[\d,.]*"
_UNDONE = r"(?i)(partially[ _])?(refunded|returned|cancell?ed|voided)"


def table_warnings(table: Table, filled: set[str]) -> list[str]:
    """Warnings about what a table holds and is not used. `filled` holds the roles that some table has a column for."""
    unknown = [reason for reason in table.skipped if reason.startswith(UNKNOWN_TYPE)]
    warnings = [
        f"{table.skipped[reason]:,} rows were skipped for {reason}. To use them, name them view, cart or purchase."
        for reason in unknown
    ]
    warnings += [
        warning
        for header, sample in table.unused.items()
        for warning in _column_warnings(table, header, sample, filled)
    ]
    return warnings[:10]


def _column_warnings(table: Table, header: str, sample: Sequence[str], filled: set[str]) -> Iterator[str]:
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)).lower()
    choice = header.removeprefix("column ") if re.fullmatch(r"column \d+", header) else header
    in_events, numeric = {"user", "item"} <= table.headers.keys(), _mostly(r".*\d.*", sample)
    timelike = numeric and (re.search(_TIME_HEADER, words) or _mostly(_TIME_VALUE, sample))
    pricelike = numeric and not timelike and (re.search(_PRICE_HEADER, words) or _mostly(_PRICE_VALUE, sample))
    if in_events and timelike and "time" not in filled:
        yield f"{header!r} looks like a time but is not used. To use it: {column_option('time', choice)}"
    if "item" in table.headers and pricelike and not filled & {"price", "line_price"} and "rating" not in words:
        per_row = f" (per unit) or {column_option('line_price', choice)} (per row)" if in_events else ""
        role = "price" if in_events else "items.price"
        yield f"{header!r} looks like a price but is not used. To use it: {column_option(role, choice)}{per_row}"
    if not in_events:
        return
    if "event" not in filled and _mostly(r"(?i)pv|views?|click|cart|fav|buy|purchase|impression", sample):
        yield f"{header!r} looks like an event type but is not used. To use it: {column_option('event', choice)}"
    elif any(re.fullmatch(_UNDONE, value) for value in sample):
        yield f"{header!r} marks some rows as cancelled or refunded, but is not used. Remove them if they are no sales."
    if "rating" in words and not filled & {"event", "click"}:
        yield f"{header!r} is not used, so a low rating counts like a high one. Remove the rows that show dislike."
    if "currency" in words and len(set(sample)) > 1:
        yield f"{header!r} names several currencies, but prices are taken as they stand. Convert them to one."


def _mostly(pattern: str, sample: Sequence[str]) -> bool:
    return sum(bool(re.fullmatch(pattern, value[:60])) for value in sample) > len(sample) / 2
