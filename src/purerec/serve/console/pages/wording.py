"""Numbers, times, placements and rules in a merchandiser's words."""

import math
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from purerec.recommender import PLACEMENTS, FittedModel, RuleId, Rules, describe_where
from purerec.report import COLOURS, GREY, number

_UNITS = (("year", 365 * 86_400), ("month", 30 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60))
_NAMED = 4


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"


def duration(seconds: float) -> str:
    """In the largest unit of which there are two."""
    unit, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("second", 1))
    return counted(max(seconds, 0) / size, unit)


def ago(seconds: float | None) -> str:
    return "–" if seconds is None or math.isnan(seconds) else f"{duration(seconds)} ago"


def compact(value: float) -> str:
    """For a chart's axis."""
    size, letter = next((unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(value) >= unit[0]), (1, ""))
    return f"{value / size:,.4g}{letter}"


def chance(share: float) -> str:
    """Never 0% or 100% unless it is."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def uncosted(rules: Rules, model: FittedModel) -> list[RuleId]:
    """The rules that hold and that `Rules.active` leaves out."""
    found = [RuleId("max_shows", ("max_shows",), at) for at in range(len(rules.max_shows))]
    holds = {"include_items": bool(rules.include_items), "max_per_family": model.catalogue.item_family is not None}
    return found + [RuleId(key, (key,)) for key in holds if holds[key]]


def rule_in_words(rules: Rules, rule: RuleId, name_of: Callable[[str], str]) -> str:
    """`name_of` gives an item's name by its id."""
    key = rule.keys[0]
    value = getattr(rules, key) if rule.position is None else getattr(rules, key)[rule.position]
    match key:
        case "allow_items" | "allow_categories" | "within":
            items, categories = value if key == "within" else (rules.allow_items, rules.allow_categories)
            return f"Show only {_some([*(categories or ()), *(items or ())], name_of)}"
        case "exclude_items" | "exclude_categories":
            return f"Never show {_some(value, name_of if key == 'exclude_items' else str)}"
        case "include_items":
            return f"Allow {_some(value, name_of)}, which would be hidden"
        case "stock":
            return "Show only what the stock list has"
        case "max_per_category":
            return f"At most {counted(value, 'item')} of one category"
        case "max_per_family":
            return f"At most {counted(rules.family_cap, 'item')} of one product family"
        case "min_new_items":
            return f"At least {counted(value, 'item')} new to the user"
        case "relevance_floor":
            return f"Keep {value * 100:g}% of the relevance of the most relevant slate"
        case "not_bought_within_days":
            return f"Hold back what the user bought in the last {value:g} day{'s' * (value != 1)}"
        case "max_shows":
            return f"Show a user one item at most {counted(value.times, 'time')} in {value.days:g} days"
        case "max_per":
            return f"At most {counted(value.items, 'item')} of one {value.column}{_dates(value)}"
        case "boost":
            verb = "Boost" if value.factor >= 1 else "Bury"
            return f"{verb} {value.name or describe_where(value.where)} by ×{value.factor:g}{_dates(value)}"
        case "pin":
            return f"Pin {name_of(value.item)} to slot {value.slot}{_dates(value)}"
        case "exposure":
            bounds = [f"at least {value.min_share * 100:g}%"] * (value.min_share > 0)
            bounds += [f"at most {value.max_share * 100:g}%"] * (value.max_share < 1)
            return f"Give {value.name} {' and '.join(bounds)} of all slots"
    return rule.label


def _some(values: Collection[str], name_of: Callable[[str], str]) -> str:
    more = f" and {len(values) - _NAMED:,} more" if len(values) > _NAMED else ""
    return "; ".join(map(name_of, list(values)[:_NAMED])) + more


def _dates(control: Any) -> str:
    """A date as an end stands for the whole of that day."""
    ends = (", from", control.start, timedelta(0)), (", until", control.end, timedelta(microseconds=1))
    return "".join(f"{word} {(time - less).date()}" for word, time, less in ends if time)


FILTERS: dict[str, Callable[..., str]] = {
    "number": number,
    "counted": counted,
    "duration": duration,
    "ago": ago,
    "compact": compact,
    "chance": chance,
    "placement": lambda name: PLACEMENTS[name].title if name in PLACEMENTS else name,
    "colour": lambda name: dict(zip(PLACEMENTS, COLOURS, strict=False)).get(name, GREY),
}
