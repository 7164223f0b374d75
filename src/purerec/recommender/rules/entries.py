"""A rules file as a set of single rules, so that two versions can be compared and merged. Comments are kept."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from itertools import compress
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, InlineTable

from purerec.recommender.rules.blocks import BUILT_IN_BLOCKS
from purerec.recommender.rules.conditions import as_text
from purerec.recommender.rules.controls import caps_by_column
from purerec.recommender.rules.rules import Rules
from purerec.runtime.errors import InputError

RuleScope = tuple[str, ...]  # () for the whole shop, or such as ("placement", "basket") or ("block", "gifts")

LIST_KEYS = ("allow_items", "allow_categories", "exclude_items", "exclude_categories", "include_items")
BLOCK_KEYS = ("", "title", "placement", "k", "explore")  # The empty key says that the block exists.
_TABLE_KEYS = ("max_per", "max_shows", "boost", "pin", "exposure")
_MAX_EDITED_IN_PLACE = 200  # Editing in place keeps a list's comments, but takes a pass for each edit.
_UNSPACED_HEADER = re.compile(r"(?m)(^[\w-]+ = .*\n)(?=\[)")

_Table = MutableMapping[str, Any]


@dataclass(frozen=True)
class RuleEntry:
    """One rule: an element of a list, one of a key's tables, or a key's only value."""

    scope: RuleScope
    key: str
    value: Any = field(default=None, compare=False)
    _canonical: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_canonical", json.dumps(self.value, sort_keys=True, default=str))

    @cached_property
    def id(self) -> str:
        """A stable id, which depends neither on the rule's position in the file nor on the other rules."""
        return sha256(json.dumps([self.scope, self.key, self._canonical]).encode()).hexdigest()[:16]

    @property
    def is_block_setting(self) -> bool:
        return self.scope[:1] == ("block",) and self.key in BLOCK_KEYS

    def alone(self) -> Rules:
        """Return this rule as `Rules`. A block's setting and the stock have no such form."""
        return Rules.load({self.key: [self.value] if self.key in _TABLE_KEYS else self.value})

    def clashes_with(self, other: "RuleEntry") -> bool:
        """Whether one file cannot hold both, as with two pins for one slot."""
        if (self.scope, self.key) != (other.scope, other.key) or self == other or self.key in LIST_KEYS:
            return False
        if self.key not in _TABLE_KEYS:
            return True
        try:
            Rules.load({self.key: [self.value, other.value]})
        except InputError:
            return True
        return self.key == "max_per" and {**self.value, "items": 0} == {**other.value, "items": 0}


class RuleChange(NamedTuple):
    added: list[RuleEntry]
    dropped: list[RuleEntry]

    @classmethod
    def between(cls, before: str, after: str) -> "RuleChange":
        old, new = dict.fromkeys(rule_entries(before)), dict.fromkeys(rule_entries(after))
        return cls([entry for entry in new if entry not in old], [entry for entry in old if entry not in new])

    def displaced_in(self, text: str) -> list[RuleEntry]:
        """The rules of `text` that the change does not drop, but that cannot hold beside those it adds."""
        dropped, added = set(self.dropped), [entry for entry in self.added if entry.key not in LIST_KEYS]
        return [entry for entry in rule_entries(text) if entry not in dropped and any(map(entry.clashes_with, added))]

    def made_to(self, text: str) -> str:
        """The rules of `text` after this change. Those that it displaces go too."""
        gone = {*self.dropped, *self.displaced_in(text)}
        return rewritten(text, [*(entry for entry in rule_entries(text) if entry not in gone), *self.added])


def parse_rules(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"This is not TOML: {error}.") from error


def rule_entries(text: str) -> list[RuleEntry]:
    """List the single rules of a valid rules file."""
    return list(dict.fromkeys(_entries_in((), parse_rules(text))))


def with_file_edit(text: str, old_file: str, new_file: str) -> str:
    """The rules of `text` after an edit of the file that they came from. They take the new file's comments."""
    return rewritten(new_file, rule_entries(RuleChange.between(old_file, new_file).made_to(text)))


def rewritten(text: str, wanted: Sequence[RuleEntry]) -> str:
    """Edit `text` so that it holds exactly the `wanted` rules."""
    wanted = list(dict.fromkeys([*wanted, *(RuleEntry(e.scope, "") for e in wanted if _is_own_block(e.scope))]))
    if set(wanted) == set(rule_entries(text)):
        return text
    with suppress(TOMLKitError, InputError, ValueError):
        if set(rule_entries(changed := _edited(text, wanted))) == set(wanted):
            return changed
    # Some layouts, such as dotted keys, cannot take a [[table]]. Those are written afresh.
    return _edited("", wanted)


def _is_own_block(scope: RuleScope) -> bool:
    return scope[:1] == ("block",) and scope[1] not in BUILT_IN_BLOCKS


def _entries_in(scope: RuleScope, table: Mapping[str, Any]) -> Iterator[RuleEntry]:
    if _is_own_block(scope):
        yield RuleEntry(scope, "")
    for key, value in table.items():
        if not scope and key in ("placement", "block"):
            for name, inner in value.items():
                yield from _entries_in((key, name), inner)
        else:
            yield from (RuleEntry(scope, key, one) for one in _single_values(key, value))


def _single_values(key: str, value: Any) -> list[Any]:
    if key == "max_per" and isinstance(value, Mapping):
        return caps_by_column(value)
    values = value if isinstance(value, list) else [value]
    return [*map(as_text, values)] if key in LIST_KEYS else values if key in _TABLE_KEYS else [value]


def _edited(text: str, wanted: Sequence[RuleEntry]) -> str:
    document, present, kept = tomlkit.parse(text.rstrip() + "\n"), dict.fromkeys(rule_entries(text)), set(wanted)
    for scope, key in dict.fromkeys((entry.scope, entry.key) for entry in present if entry not in kept and entry.key):
        _drop(_table_of(document, scope), scope, key, kept)
    added = defaultdict(list)
    for entry in (entry for entry in wanted if entry not in present):
        added[entry.scope, entry.key].append(entry.value)
    for (scope, key), values in added.items():
        _add(_table_of(document, scope), key, values)
    for kind, name in {entry.scope for entry in present if entry.scope} - {entry.scope for entry in kept}:
        del document[kind][name]
        if not document[kind]:
            del document[kind]
    spaced = _UNSPACED_HEADER.sub(r"\1\n", tomlkit.dumps(document))
    return (spaced.strip("\n") + "\n").lstrip("\n")


def _table_of(document: _Table, scope: RuleScope) -> _Table:
    if not scope:
        return document
    return document.setdefault(scope[0], tomlkit.table(True)).setdefault(scope[1], tomlkit.table())


def _drop(table: _Table, scope: RuleScope, key: str, kept: Collection[RuleEntry]) -> None:
    value = table[key]
    is_kept = [RuleEntry(scope, key, one) in kept for one in _single_values(key, tomlkit.item(value).unwrap())]
    if not any(is_kept):
        del table[key]
        return
    if isinstance(value, Array) and len(value) > _MAX_EDITED_IN_PLACE:
        table[key] = list(compress(value.unwrap(), is_kept))
        return
    places: list[Any] = list(value) if isinstance(value, Mapping) else list(range(len(value)))
    for place, stays in zip(places[::-1], is_kept[::-1], strict=True):
        if not stays:
            del value[place]


def _add(table: _Table, key: str, values: list[Any]) -> None:
    if key in LIST_KEYS:
        earlier = _single_values(key, tomlkit.item(table[key]).unwrap()) if key in table else []
        if isinstance(table.get(key), Array) and len(earlier) + len(values) <= _MAX_EDITED_IN_PLACE:
            table[key].extend(values)
        else:
            table[key] = [*earlier, *values]
    elif key in _TABLE_KEYS:
        if not isinstance(table.get(key), list):
            values = [*(_single_values(key, table.pop(key).unwrap()) if key in table else []), *values]
            table[key] = tomlkit.aot()
        table[key].extend(map(_as_toml_table if isinstance(table[key], AoT) else _as_inline_table, values))
    elif key:
        table[key] = values[-1]


def _as_toml_table(rule: Mapping[str, Any]) -> tomlkit.items.Table:
    table = tomlkit.table()
    table.update(_as_inline_table(rule))
    return table.add(tomlkit.nl())


def _as_inline_table(values: Mapping[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(
        {key: _as_inline_table(value) if isinstance(value, Mapping) else value for key, value in values.items()}
    )
    return table
