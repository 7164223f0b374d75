"""How rules name items: by lists of ids or categories, and by conditions on any column."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from numbers import Integral
from typing import Annotated, Any

from pydantic import PlainValidator

from purerec.recommender.validation import is_number
from purerec.runtime.errors import InputError

Value = str | int | float | bool
# As given: a value, any of several, a range of numbers or dates with `min` and `max`, or under NOT further conditions.
# Once checked: a tuple of text, or such a dict, in which a date is ISO 8601 text.
Condition = Value | Collection[Value] | Mapping[str, Any]
NOT = "not"


def texts(values: object) -> tuple[str, ...]:
    """One value or many, as sorted distinct text."""
    many = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    return tuple(sorted({as_text(value) for value in (values if many and isinstance(values, Iterable) else [values])}))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    if not is_number(value):
        raise InputError(f"{value!r} is not text. Give text or a list of it, in quotes.")
    return str(int(float(value))) if not isinstance(value, Integral) and value % 1 == 0 else str(value)


def _condition(column: object, value: object) -> Condition:
    if not isinstance(value, Mapping):
        if not (values := texts(value)):
            raise InputError(f"{column} is an empty list. Give at least one value.")
        return values
    if column == NOT:
        if NOT in value:
            raise InputError("not is inside not. Leave both out.")
        return checked_where(value)
    ends = {end: _limit(value[end]) for end in ("min", "max") if end in value}
    if len(ends) != len(value) or {type(limit) for limit in ends.values()} not in ({float}, {str}):
        raise InputError(
            f"{column} is {dict(value)!r}. Give a range of numbers, like {{ min = 5, max = 20 }}, "
            'or of dates, like { min = "2026-01-31" }.'
        )
    return ends


def _limit(given: Any) -> float | str | None:
    """One end of a range: a number, or a date or time as ISO 8601 text. None if it is neither."""
    if is_number(given):
        return float(given)
    moment = as_date(given)
    return None if moment is None else moment.isoformat()


def as_date(given: object) -> date | None:
    """Read a date or a time, which may be ISO 8601 text. Returns None for anything else."""
    for kind in (date, datetime):
        with suppress(ValueError):
            given = kind.fromisoformat(given.strip()) if isinstance(given, str) else given
    return given if isinstance(given, date) else None


def checked_where(given: object) -> dict[str, Condition]:
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"{given!r} picks no items. Give {SOME_ITEMS}.")
    return {str(column): _condition(column, value) for column, value in given.items()}


SOME_ITEMS = 'columns and their values, like where = { brand = "Private" }'
Texts = Annotated[Collection[str], PlainValidator(texts, json_schema_input_type=list[str | int])]
Where = Annotated[
    Mapping[str, Condition],
    PlainValidator(checked_where, json_schema_input_type=dict[str, Value | list[Value] | dict[str, Any]]),
]


def describe_where(where: Where) -> str:
    parts = []
    for column, wanted in where.items():
        if isinstance(wanted, Mapping) and column == NOT:
            parts.append(f"not ({describe_where(wanted)})")
        elif isinstance(wanted, Mapping):
            ends = {end: limit if isinstance(limit, str) else f"{limit:g}" for end, limit in wanted.items()}
            parts += [f"{column} {'>=' if end == 'min' else '<='} {limit}" for end, limit in ends.items()]
        else:
            values = texts(wanted)
            more = f" or {len(values) - 3} more" if len(values) > 3 else ""
            parts.append(f"{column} = {' or '.join(values[:3])}{more}")
    return ", ".join(parts)
