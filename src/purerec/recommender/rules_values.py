"""Checking the values that rules are given, and bringing each to one form."""

import math
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from purerec.runtime.errors import InputError

Condition = tuple[str, ...] | dict[str, float]  # any of these values, or a range with `min` and `max`


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known spelling, with a space before it, or nothing."""
    spellings = {name.casefold(): name for name in known}
    nearest = get_close_matches(wrong.casefold(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def check_keys(table: Mapping[str, Any], known: Sequence[str], place: str) -> None:
    for key in table:
        if key not in known:
            hint = suggestion(str(key), known)
            raise InputError(f"unknown key {key!r} in {place}.{hint} The keys are {', '.join(known)}.")


def texts(values: Any, key: str) -> tuple[str, ...]:
    """One value or many, as sorted distinct text."""
    many = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    return tuple(sorted({_text(value, key) for value in (values if many else [values])}))


def _text(value: Any, key: str) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{key} holds {value!r}. Give text or a list of it, in quotes.")
    return str(int(float(value))) if not isinstance(value, Integral) and value % 1 == 0 else str(value)


def count(value: Any, key: str, least: int) -> int:
    if not _is_number(value) or value < least or value % 1:
        raise InputError(f"{key} is {value!r}. Give a whole number of items, at least {least}, without quotes.")
    return int(value)


def share(value: Any, key: str) -> float:
    if not _is_number(value) or not 0 <= value <= 1:
        raise InputError(f"{key} is {value!r}. Give a number from 0 to 1, without quotes: 0.4 for 40%.")
    return float(value)


def condition(value: Any, key: str) -> Condition:
    if not isinstance(value, Mapping):
        if not (values := texts(value, key)):
            raise InputError(f"{key} is an empty list. Give at least one value.")
        return values
    check_keys(value, ("min", "max"), key)
    if not value or not all(map(_is_number, value.values())):
        raise InputError(f"{key} is {dict(value)!r}. Give a range of numbers, like {{ min = 5, max = 20 }}.")
    return {end: float(value[end]) for end in ("min", "max") if end in value}


def describe_where(where: Mapping[str, Condition]) -> str:
    parts = []
    for column, wanted in where.items():
        if isinstance(wanted, dict):
            parts += [f"{column} {'>=' if end == 'min' else '<='} {limit:g}" for end, limit in wanted.items()]
        else:
            more = f" or {len(wanted) - 3} more" if len(wanted) > 3 else ""
            parts.append(f"{column} = {' or '.join(wanted[:3])}{more}")
    return ", ".join(parts)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
