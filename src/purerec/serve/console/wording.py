"""Numbers, times, placements and rules in a merchandiser's words."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from purerec.data.store import SECOND
from purerec.recommender import (
    LIST_KEYS,
    PLACEMENTS,
    RuleChange,
    RuleEntry,
    RuleId,
    Rules,
    RuleScope,
    Where,
    describe_where,
)
from purerec.report import number
from purerec.serve.console.catalogue import name_of
from purerec.serve.console.mirror import blocks_in
from purerec.serve.deploying import Deployment

_UNITS = (("year", 365 * 86_400), ("month", 30 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60))
_NAMED = 4
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹"}
_BLOCK_SETTINGS = {
    "title": "The title “{}”",
    "placement": "Items as for “{}”",
    "k": "Slots: {}",
    "explore": "Exploring: {}",
}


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


def money(amount: float | None, currency: str, spec: str = "z,.2f") -> str:
    """With the currency's sign, or else its code."""
    text, code = number(amount, spec), currency.upper()
    if not currency or text == "–":
        return text
    if sign := _SIGNS.get(code, currency if len(currency) == 1 else None):
        return f"{'-' * text.startswith('-')}{sign}{text.removeprefix('-')}"
    return f"{text}\N{NO-BREAK SPACE}{code}"


def group_id(entry: RuleEntry) -> str:
    """The entries of one list share it. Any other rule is a group of its own."""
    return RuleEntry(entry.scope, entry.key).id if entry.key in LIST_KEYS else entry.id


def grouped(entries: Iterable[RuleEntry]) -> dict[str, list[RuleEntry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[group_id(entry)].append(entry)
    return dict(groups)


def scope_in_words(scope: RuleScope, *rules_texts: str) -> str:
    """A block's title is that in the last of the texts that has the block."""
    if not scope:
        return "Everywhere"
    if scope[0] == "placement":
        return PLACEMENTS[scope[1]].title
    blocks = {name: block for text in rules_texts for name, block in blocks_in(text).items()}
    return str(blocks[scope[1]].title)


def group_in_words(deployment: Deployment, group: Sequence[RuleEntry]) -> str:
    entry, names = group[0], partial(name_of, deployment.model)
    if entry.is_block_setting:
        value = PLACEMENTS[entry.value].title if entry.key == "placement" else entry.value
        return _BLOCK_SETTINGS[entry.key].format(value)
    if entry.key == "stock":
        return "Show only what the stock list has"
    rules = Rules.load({entry.key: [one.value for one in group]}) if entry.key in LIST_KEYS else entry.alone()
    if not (value := getattr(rules, entry.key)):
        return f"{entry.key} is off"
    position = 0 if isinstance(value, tuple | list) and entry.key not in LIST_KEYS else None
    return rule_in_words(rules, RuleId(entry.key, (entry.key,), position), names)


def change_in_words(deployment: Deployment, change: RuleChange, *rules_texts: str) -> tuple[list[str], list[str]]:
    """What was added, and what was dropped."""

    def words(group: list[RuleEntry]) -> str:
        scope, title = group[0].scope, scope_in_words(group[0].scope, *rules_texts)
        if not group[0].key:
            return f"The block “{title}”"
        return group_in_words(deployment, group) + f", in “{title}”" * bool(scope)

    def listed(entries: list[RuleEntry]) -> list[str]:
        whole_blocks = {entry.scope for entry in entries if not entry.key}  # Their titles have been said.
        rest = (entry for entry in entries if entry.key != "title" or entry.scope not in whole_blocks)
        return [words(group) for group in grouped(rest).values()]

    return listed(change.added), listed(change.dropped)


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
            return f"{verb} {value.name or _selection(value.where, name_of)} by ×{value.factor:g}{_dates(value)}"
        case "pin":
            beside, slot = value.beside and f" beside {name_of(value.beside)}", value.slot and f" to slot {value.slot}"
            return f"Pin {name_of(value.item)}{slot or ''}{beside or ''}{_dates(value)}"
        case "exposure":
            bounds = [f"at least {value.min_share * 100:g}%"] * (value.min_share > 0)
            bounds += [f"at most {value.max_share * 100:g}%"] * (value.max_share < 1)
            is_named = value.name != describe_where(value.where)
            items = value.name if is_named else _selection(value.where, name_of)
            return f"Give {items} {' and '.join(bounds)} of all slots"
    return rule.label


def _selection(where: Where, name_of: Callable[[str], str]) -> str:
    ids = where.get("item_id")
    return _some(ids, name_of) if len(where) == 1 and isinstance(ids, tuple) else describe_where(where)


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
    "moment": lambda time: f"{datetime.fromtimestamp(time / SECOND, UTC):%d %b %Y, %H:%M} UTC".lstrip("0"),
}
