"""Changed rules as TOML: the forms that write them, and reading them without opening any file that they name."""

import tomllib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from datetime import date
from typing import Any

import tomlkit

from purerec.recommender import Rules
from purerec.runtime.errors import InputError

CHANGES = {
    "exclude": "Keep out",
    "boost": "Boost or bury",
    "pin": "Pin an item",
    "cap": "Cap",
    "exposure": "Share of slots",
    "new": "New items",
}

_Table = MutableMapping[str, Any]


def read_draft(text: str) -> Rules:
    """Any `stock` is left out. It is a path on the server, and the stock in service holds whatever the rules."""
    document = _parsed(text)
    for table in _tables(document):
        table.pop("stock", None)
    return Rules.load(document)


def with_rule(text: str, change: str, field: Callable[[str], str], placement: str) -> str:
    """With the rule that a form describes, for one `placement` or for all. Comments and layout stay."""
    read_draft(text)
    table = document = tomlkit.parse(text.rstrip() + ("\n\n" if change in ("boost", "pin", "exposure") else "\n"))
    if placement:
        places = document.get("placement", {})
        if any(isinstance(part, tomlkit.items.InlineTable) for part in (places, places.get(placement))):
            document["placement"] = document.pop("placement").unwrap()  # An inline table cannot hold [[tables]].
        table = document.setdefault("placement", tomlkit.table(True)).setdefault(placement, tomlkit.table())
    column, value = field("column"), field("value")
    if change in ("exclude", "boost", "pin", "exposure") and not value:
        raise InputError("Say which items the rule is for.")
    where, dates = _inline({column: value}), {name: _date(field(name)) for name in ("start", "end") if field(name)}
    match change:
        case "exclude":
            key = "exclude_items" if column == "item_id" else "exclude_categories"
            listed = table.get(key, [])
            table[key] = [*(listed if isinstance(listed, list) else [listed]), value]
        case "boost":
            _append(table, "boost", {"where": where, "factor": _number(field("factor")), **dates})
        case "pin":
            _append(table, "pin", {"item": value, "slot": _number(field("slot")), **dates})
        case "cap" if column == "category":
            table["max_per_category"] = _number(field("items"))
        case "cap" if isinstance(table.get("max_per"), list):
            _append(table, "max_per", {"column": column, "items": _number(field("items"))})
        case "cap":
            table.setdefault("max_per", tomlkit.inline_table())[column] = _number(field("items"))
        case "exposure":
            shares = {name: round(_number(field(name)) / 100, 6) for name in ("min_share", "max_share") if field(name)}
            _append(table, "exposure", {"where": where, **shares})
        case _:
            table["min_new_items"] = _number(field("items"))
    return _text(document)


def without_rule(text: str, label: str, placement: str) -> str:
    """Without the rule of that label, wherever it holds for the placement."""
    read_draft(text)
    document = tomlkit.parse(text)
    for table in (document, document.get("placement", {}).get(placement, {})):
        for key in [key for key in table if key not in ("placement", "stock")]:
            value = table[key]
            if key == "max_per" and not isinstance(value, list):
                for column in [column for column in value if _labels(key, {column: value[column]}) == [label]]:
                    del value[column]
            elif key in ("max_per", "boost", "pin", "exposure") and isinstance(value, list):
                for at in reversed([at for at, entry in enumerate(value) if _labels(key, entry) == [label]]):
                    del value[at]
            elif key in label.split(" and ") or _labels(key, value) == [label]:
                del table[key]
            if key in ("max_per", "boost", "pin", "exposure") and table.get(key) in ([], {}):
                del table[key]
    return _text(document)


def _text(document: tomlkit.TOMLDocument) -> str:
    return tomlkit.dumps(document).strip("\n") + "\n"


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"This is not TOML: {error}.") from error


def _tables(table: _Table) -> Iterator[_Table]:
    yield table
    placements = table.get("placement")
    for inner in placements.values() if isinstance(placements, dict) else ():
        if isinstance(inner, dict):
            yield from _tables(inner)


def _labels(key: str, value: Any) -> list[str]:
    plain = tomlkit.item(value).unwrap()
    return Rules.load({key: [plain] if key == "max_per" and "column" in plain else plain}).names


def _append(table: _Table, key: str, rule: dict[str, Any]) -> None:
    """The key may hold one table, a list of inline ones, or [[tables]]."""
    if key not in table or isinstance(table[key], dict):
        earlier = [table.pop(key).unwrap()] if key in table else []
        table[key] = tomlkit.aot()
        table[key].extend(earlier)
    if isinstance(table[key], tomlkit.items.AoT):
        table[key].append(tomlkit.item(rule).add(tomlkit.nl()))
    else:
        table[key].append(_inline(rule))


def _inline(values: dict[str, Any]) -> tomlkit.items.InlineTable:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _number(text: str) -> float:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    raise InputError(f"{text!r} is not a number.")


def _date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a date. Give one like 2026-12-24.") from None
