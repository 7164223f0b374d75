"""What a reading may have missed: columns that look as if they should have had a role."""

import re
from collections.abc import Iterator, Sequence

from purerec.data.currencies import OTHER_CURRENCY
from purerec.data.events.rows import UNKNOWN_TYPE
from purerec.data.parse.roles import column_option
from purerec.data.table import Table, header_of

_TIME_HEADER = r"time|date|datum|fecha|zeit|\b(day|when|at|on|ts|epoch|week)\b|时间|日期|日時"
_TIME_VALUE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}\b.*|1[0-9]{9}(\d{3}){0,3}(\.\d+)?"
)
_PRICE_HEADER = (
    r"price|amount|total|revenue|sales|spen[dt]|preis|prix|pre[cç]i?o|prezzo|prijs|betrag|umsatz|montant|importe|"
    r"\b(value|paid|amt|gmv|msrp|rrp|usd|eur|gbp)\b|价格|金额|価格"
)
_PRICE_VALUE = r"-?[1-9][\d,. ]*([.,]\d\d ?[$€£]?|[$€£])|-?[$€£¥] ?\d[\d,.]*"
# Measures, parts of a time and sums other than what was paid for an item.
_NEITHER = (
    r"\b(hours?|dow|weekday|days|since|of day|of week|frame|zone|spent on|duration|dwell|weight|rating|score|tax(es)?|"
    r"vat|shipping|discount|refund\w*|fee|channel|id|count|qty|lat|lon|lng|latitude|longitude)\b|timeframe"
)
_MAX_WARNINGS = 10


def table_warnings(table: Table, filled: set[str]) -> list[str]:
    """Warnings about what a table holds and is not used. `filled` holds the roles that some table has a column for."""
    warnings = [
        f"{count:,} rows were skipped for {reason}. To use them, give a meaning: --column event:VALUE=cart"
        for reason, count in table.skipped.items()
        if reason.startswith(UNKNOWN_TYPE)
    ]
    for note, count in table.tally.items():
        if note.startswith(OTHER_CURRENCY):
            warnings.append(f"There are {count:,} {note}. To use them, convert them or add a column base_price.")
    if "session" in table and table.headers["session"] == table.headers.get("user"):
        warnings.append("No column is known as the user, so each session is one. If there is one: --column user=NAME")
    warnings += [
        text for key, sample in table.unused.items() for text in _column_warnings(table, header_of(key), sample, filled)
    ]
    return warnings[:_MAX_WARNINGS]


def _column_warnings(table: Table, header: str, sample: Sequence[str], filled: set[str]) -> Iterator[str]:
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)).lower()
    choice = header.removeprefix("column ") if re.fullmatch(r"column \d+", header) else header
    in_events = "kind" in table
    numeric = _mostly(r"[^\[{].*\d.*|\d.*", sample) and not re.search(_NEITHER, words)
    timelike = numeric and (re.search(_TIME_HEADER, words) or _mostly(_TIME_VALUE, sample))
    pricelike = numeric and not timelike and (re.search(_PRICE_HEADER, words) or _mostly(_PRICE_VALUE, sample))
    if in_events and timelike and "time" not in filled:
        yield f"{header!r} looks like a time but is not used. To use it: {column_option('time', choice)}"
    if "item" in table.headers and pricelike and not filled & {"price", "line_price", "line_gross"}:
        per_row = f" (per unit) or {column_option('line_price', choice)} (per row)" if in_events else ""
        role = "price" if in_events else "items.price"
        yield f"{header!r} looks like a price but is not used. To use it: {column_option(role, choice)}{per_row}"


def _mostly(pattern: str, sample: Sequence[str]) -> bool:
    return sum(bool(re.fullmatch(pattern, value[:60])) for value in sample) > len(sample) / 2
