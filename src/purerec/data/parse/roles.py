"""Which column plays which role."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from purerec.runtime.errors import InputError

Names = Mapping[str, Sequence[str]]
"""Each role's usual headers, in ranks. A rank is one text of names with spaces between them. The first rank that has a
match decides, and two matches in one rank get a question."""

Choices = Mapping[str, str | int]
"""The user's `--column` choices: a header, a position counted from 1, or "" for no column."""


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    """What is left of a header without case, punctuation, RecBole's type, a unit or a record's prefix."""
    plain = unicodedata.normalize("NFKC", header).casefold().strip()
    plain = re.sub(r":(token|float)(_seq)?$|(?<=\w)\s*[(\[][^()\[\]]{0,20}[)\]]$|^(items|line_?items)\.", "", plain)
    return re.sub(r"[\W_]", "", plain)


def position_of(choice: str | int) -> int | None:
    """The position, from 1, that a choice gives, or None where it gives a header."""
    return int(choice) if re.fullmatch(r"-?[0-9]+", str(choice)) else None


def find_header(headers: Sequence[str], choice: str) -> list[int]:
    """The indices of the headers that a typed name means."""
    exact = [index for index, header in enumerate(headers) if header == choice.strip()]
    key = header_key(choice)
    return exact or [index for index, header in enumerate(headers) if key and header_key(header) == key]


@dataclass(frozen=True)
class Roles:
    """
    What to look for in a table.

    required: roles without which the table is refused.
    chosen: the user's choices, each of which must fit this table. None where the reader has no `--column`.
    offered: the user's choices that apply only if this table has such a header, as several tables share them.
    prefix: what messages put before a role in `--column`, such as "items.".
    """

    names: Names
    required: Sequence[str] = ()
    chosen: Choices | None = None
    offered: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""

    def __post_init__(self) -> None:
        for role, choice in (self.chosen or {}).items():
            if role not in self.names:
                raise InputError(
                    f"--column {self.prefix}{role}={choice}: {role!r} is not a role here. "
                    f"The roles are {', '.join(self.names)}."
                )

    @property
    def numbered(self) -> bool:
        return any(position_of(choice) is not None for choice in (self.chosen or {}).values())

    def recognised(self, cells: Sequence[str]) -> tuple[int, int]:
        """How many required roles, and how many roles in all, these cells would name as a header."""
        found = {role for cell in cells for role in self._roles_by_key.get(header_key(cell[:100]), ())}
        return len(found.intersection(self.required)), len(found)

    def match(self, headers: Sequence[str], source: str) -> dict[str, int]:
        """Each role that has a column, with that column's index."""
        choices = {role: name for role, name in self.offered.items() if not name or find_header(headers, name)}
        chosen = {**choices, **(self.chosen or {})}
        found = {role: self._chosen(role, choice, headers, source) for role, choice in chosen.items() if choice != ""}
        if "user" in found and found["user"] == found.get("item"):
            raise InputError(f"{source}: --column gives one column as both user and item. Give each its own.")
        keys = [header_key(header) for header in headers]
        for role in self.names:
            if role in chosen or _RIVALS.get(role) in found.keys() & chosen.keys():
                continue
            free = {index: key for index, key in enumerate(keys) if index not in found.values()}
            ranks = ([index for index, key in free.items() if key in rank] for rank in self._ranks[role])
            if matches := next(filter(None, ranks), None):
                found[role] = self._only(role, matches, headers, source)
        return dict(sorted(found.items(), key=lambda pair: pair[1]))

    @cached_property
    def _ranks(self) -> dict[str, list[set[str]]]:
        return {role: [set(map(header_key, rank.split())) for rank in ranks] for role, ranks in self.names.items()}

    @cached_property
    def _roles_by_key(self) -> dict[str, set[str]]:
        pairs = [(key, role) for role, ranks in self._ranks.items() for rank in ranks for key in rank]
        for role, choice in {**self.offered, **(self.chosen or {})}.items():
            if position_of(choice) is None and (key := header_key(str(choice))):
                pairs.append((key, role))
        roles: dict[str, set[str]] = {}
        for key, role in pairs:
            roles.setdefault(key, set()).add(role)
        return roles

    def _chosen(self, role: str, choice: str | int, headers: Sequence[str], source: str) -> int:
        position = position_of(choice)
        if position is not None and 1 <= position <= len(headers):
            return position - 1
        if position is None and (matches := find_header(headers, str(choice))):
            return self._only(role, matches, headers, source)
        raise InputError(
            f"{source} has no column {choice!r} for --column {self.prefix}{role}={choice}. "
            f"Its columns, counted from 1, are {list_columns(headers)}."
        )

    def _only(self, role: str, matches: list[int], headers: Sequence[str], source: str) -> int:
        if len(matches) == 1:
            return matches[0]
        names = [headers[index] for index in matches]
        typed = names if len(set(names)) == len(names) else [str(index + 1) for index in matches]
        asked = "time" if role == "date" else role
        options = " or ".join(column_option(self.prefix + asked, name) for name in typed)
        remedy = "Rename the other." if self.chosen is None else f"Say with {options}."
        raise InputError(f"{source}: which column is the {asked}, {' or '.join(map(repr, names))}? {remedy}")


# A choice for the second role leaves the first without a column, as both say the same thing.
_RIVALS = {"price": "line_price", "line_price": "price", "cost": "line_cost", "line_cost": "cost", "date": "time"}


def column_option(role: str, header: str) -> str:
    """The option that gives a header its role, as it is typed in a shell."""
    return f"--column {role}={header}" if re.fullmatch(r"[\w.:-]*", header) else f"--column {f'{role}={header}'!r}"


def list_columns(headers: Sequence[str]) -> str:
    shown = ", ".join(f"{position}: {header[:40]!r}" for position, header in enumerate(headers[:30], start=1))
    return shown + (f" and {len(headers) - 30} more" if len(headers) > 30 else "")
