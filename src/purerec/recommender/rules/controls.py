"""A merchandiser's controls: caps on any column, boosts and pins, each for all time or between two dates."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainValidator
from pydantic.dataclasses import dataclass

from purerec.recommender.rules.conditions import SOME_ITEMS, Where, as_date, as_text, describe_where
from purerec.recommender.validation import STRICT_KEYS, Number, Validated
from purerec.runtime.errors import InputError

A_COUNT = "a whole number of items, at least 1, without quotes"
Count = Annotated[int, Field(ge=1), Number]
Text = Annotated[str, BeforeValidator(as_text)]
_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def _moment(given: object, into_day: timedelta) -> datetime:
    moment = as_date(given)
    if isinstance(moment, datetime):
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if moment is not None:
        return datetime.combine(moment, time(), UTC) + (into_day if moment < date.max else timedelta(0))
    raise InputError(f"{given!r} is not a date. Give one like 2026-12-24, or a time like 2026-12-24T18:00:00+01:00.")


@dataclass(frozen=True, kw_only=True, config=STRICT_KEYS)
class Control(Validated):
    """A rule with an optional start and end. Dates are whole days in UTC, inclusive. Times with no zone are UTC."""

    start: Annotated[date | str, PlainValidator(partial(_moment, into_day=timedelta(0)))] | None = None
    end: Annotated[date | str, PlainValidator(partial(_moment, into_day=timedelta(1)))] | None = None

    def __post_init__(self) -> None:
        if self.period[0] >= self.period[1]:
            raise InputError(f"{self.label} ends before it starts. Correct its start or its end.")

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def period(self) -> tuple[datetime, datetime]:
        """The first moment at which it holds, and the first at which it no longer does."""
        start, end = self.start, self.end
        return start if isinstance(start, datetime) else _EARLIEST, end if isinstance(end, datetime) else _LATEST

    def overlaps(self, other: "Control") -> bool:
        return max(self.period[0], other.period[0]) < min(self.period[1], other.period[1])

    def to_dict(self) -> dict[str, object]:
        given = {key: value for key, value in vars(self).items() if value is not None}
        return {key: value.isoformat() if isinstance(value, date) else value for key, value in given.items()}


@dataclass(frozen=True, config=STRICT_KEYS)
class MaxPer(Control):
    """At most so many `items` of a slate have one value of an item `column`."""

    column: Text = Field(description="the name of an item column, in quotes")
    items: Count = Field(description=A_COUNT)

    @property
    def label(self) -> str:
        return f"max_per ({self.column} = {self.items})"


@dataclass(frozen=True, config=STRICT_KEYS)
class Boost(Control):
    """Choose and order slates as if some items were worth `factor` times as much. A factor below 1 buries them.

        Boost({"season": "winter"}, 1.3, start="2026-11-01", end="2027-02-28")

    where: item columns, all of which must match, as for `Exposure`.
    name: what messages and costs call the rule; by default its `where`.
    start, end: the first and last days on which it holds, or two times.
    """

    where: Where = Field(description=SOME_ITEMS)
    factor: Annotated[float, Field(gt=0, le=1000), Number] = Field(
        description="a number above 0 and at most 1000, without quotes: 1.3 for 30% more"
    )
    name: Text = ""

    def __hash__(self) -> int:
        return hash((self.label, self.factor, self.period))

    @property
    def label(self) -> str:
        return f"boost ({self.name or describe_where(self.where)})"


@dataclass(frozen=True, config=STRICT_KEYS)
class Pin(Control):
    """Give an item one slot of every slate whose user may be shown it.

        Pin("p7", slot=1, end="2026-12-24")

    beside: it holds only where this item is in the context. Then it needs no `slot`, and takes the first free one.
    start, end: the first and last days on which it holds, or two times.
    """

    item: Text = Field(description="an item's id")
    slot: Count | None = Field(default=None, description="a whole number from 1, without quotes")
    beside: Text | None = Field(default=None, description="an item's id")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slot is None and self.beside is None:
            raise InputError("slot is missing. Give a whole number from 1, without quotes.")
        if self.beside == self.item:
            raise InputError(f"{self.label} pairs an item with itself. Name another.")

    @property
    def label(self) -> str:
        return f"pin ({self.item} beside {self.beside})" if self.beside else f"pin ({self.item})"


def caps_by_column(given: Mapping[object, object]) -> list[dict[str, object]]:
    """Expand `{"brand": 3}`, or with dates `{"brand": {"items": 3, "end": ...}}`, into the keys of `MaxPer`."""
    return [
        {"column": column, **(cap if isinstance(cap, Mapping) else {"items": cap})} for column, cap in given.items()
    ]
