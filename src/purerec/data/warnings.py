"""Warnings about what a table holds and a reading did not use."""

import re
from collections.abc import Sequence

from purerec.data.currencies import OTHER_CURRENCY
from purerec.data.events.rows import UNKNOWN_TYPE
from purerec.data.parse.roles import column_option
from purerec.data.table import Table, header_of
from purerec.data.unused import holds_dates

_TIME_HEADER = r"time|date|datum|fecha|zeit|\b(day|when|at|on|ts|epoch|week)\b|时间|日期|日時"
_EPOCH = r"1[0-9]{9}(\d{3}){0,3}(\.\d+)?"
# Parts of a time, durations and ids.
_NO_TIME_HEADER = (
    r"\b(hours?|dow|weekday|days|since|of day|of week|frame|zone|spent on|duration|dwell|id|count)\b|timeframe"
)
_MAX_WARNINGS = 10


def table_warnings(table: Table) -> list[str]:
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
    if "kind" in table and "time" not in table:
        warnings += [_time_warning(header_of(key)) for key, sample in table.unused.items() if _holds_times(key, sample)]
    return warnings[:_MAX_WARNINGS]


def _holds_times(header: str, sample: Sequence[str]) -> bool:
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header_of(header))).lower()
    has_digits = _mostly(r"[^\[{].*\d.*|\d.*", sample) and not re.search(_NO_TIME_HEADER, words)
    return has_digits and (bool(re.search(_TIME_HEADER, words)) or holds_dates(sample) or _mostly(_EPOCH, sample))


def _time_warning(header: str) -> str:
    option = column_option("time", re.sub(r"^column (\d+)$", r"\1", header))
    return f"{header!r} looks like a time but is not used. To use it: {option}"


def _mostly(pattern: str, sample: Sequence[str]) -> bool:
    return sum(bool(re.fullmatch(pattern, value[:60])) for value in sample) > len(sample) / 2
