"""Which columns may play which role, by their headers."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import polars as pl

from purerec.data.parse.cells import Parser
from purerec.runtime.errors import InputError

Names = Mapping[str, Sequence[str]]
"""Each role's usual headers, in ranks. A rank is one text of names with spaces between them, and a name's closing *
stands for any ending. The first rank with a column that holds values decides, and two in one rank get a question."""

Choices = Mapping[str, str | int]
"""The user's `--column` choices: a header, a position counted from 1, or "" for no column. Under a key such as
"status:900" stands the meaning of that value in the role's column."""

# Choosing a column for a role on the right turns off the role on the left, since both give the same fact.
_REPLACED_BY = {
    "price": ("line_price",),
    "line_price": ("price",),
    **dict.fromkeys(("line_gross", "base_price", "base_line_price", "base_line_gross"), ("price", "line_price")),
    "discount": ("discount_rate",),
    "cost": ("line_cost",),
    "line_cost": ("cost",),
    "date": ("time",),
    **dict.fromkeys(("email", "visitor"), ("user",)),
}
_PRODUCT_RECORD = re.compile(r"(line_?|order_?)?items?|products?|(order_?)?lines?", re.IGNORECASE)
_LINE_ROLES = ("line_price", "line_gross", "line_cost", "discount")
_ORDER_FIELDS = ("id", "name", "title", "status", "total", "total_price", "revenue", "discount", "total_discount")
_LINE_FIELDS = {
    "id": "lineid",
    "type": "linetype",
    "name": "productname",
    "subtotal": "linetotal",
    "total": "linetotal",
}
_ROLES_IN_ANY_RECORD = ("user", "email", "visitor", "order", "session")


@lru_cache(maxsize=8192)
def header_key(header: str) -> str:
    """What is left of a header without case, accents, punctuation, RecBole's type or a unit."""
    plain = unicodedata.normalize("NFKD", re.sub("[°º]", "", header)).casefold().strip()
    plain = re.sub(r":(token|float)(_seq)?$|(?<=\S)\s*[(\[][^()\[\]]{0,20}[)\]]$", "", plain)
    return re.sub(r"[\W_]", "", plain)


def position_of(choice: str | int) -> int | None:
    """The position, from 1, that a choice gives, or None where it gives a header."""
    return int(choice) if re.fullmatch(r"-?[0-9]+", str(choice)) else None


def find_header(headers: Sequence[str], choice: str) -> list[int]:
    """The indices of the headers that a typed name means. A record's field answers to its own name too."""
    key = header_key(choice)
    return (
        [index for index, header in enumerate(headers) if header == choice.strip()]
        or [index for index, header in enumerate(headers) if key and header_key(header) == key]
        or [index for index, header in enumerate(headers) if key and header_key(header.rpartition(".")[2]) == key]
    )


@dataclass(frozen=True)
class Layout:
    """A table with all the headers of `known_by`, and none of `lacks`, has these roles and translated columns."""

    known_by: Sequence[str]
    lacks: str
    names: Names
    translations: Mapping[str, Parser]

    def fits(self, keys: set[str]) -> bool:
        return all(_rank(name.replace("|", " ")).fits(keys) for name in self.known_by) and not _rank(self.lacks).fits(
            keys
        )


@dataclass(frozen=True)
class Roles:
    """
    What to look for in a table.

    required: roles without which the table is refused.
    stand_ins: for a required role, another one with which the table can do without it.
    chosen: the user's choices, each of which must fit this table. None where the reader has no `--column`.
    offered: the user's choices that apply only if this table has such a header, as several tables share them.
    prefix: what messages put before a role in `--column`, such as "items.".
    several: roles that take every column that fits, as "status", "status 2" and so on.
    sharing: roles that may take a column that has a role already.
    unasked: roles that take the first of two equal fits, as the table can be read without them.
    checks: for some roles, whether a column with this header and these cells is really one.
    never_ids: words that stand for an empty cell in any role's column, and `missing` those that do in all but ids.
    examine: picks the columns without a role to load all the same, from their headers, their first values and the
        roles that headers fit.
    usual: these roles as they were before a layout changed them.
    """

    names: Names
    required: Sequence[str] = ()
    chosen: Choices | None = None
    offered: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    layouts: Sequence[Layout] = ()
    several: Collection[str] = ()
    sharing: Collection[str] = ()
    unasked: Collection[str] = ()
    checks: Mapping[str, Callable[[str, pl.Series], bool]] = field(default_factory=dict)
    never_ids: Sequence[str] = ()
    missing: Sequence[str] = ()
    usual: "Roles | None" = None
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    examine: Callable[[Sequence[str], Sequence[Sequence[str]], Collection[str]], Sequence[bool]] | None = None

    def __post_init__(self) -> None:
        for role, choice in (self.chosen or {}).items():
            if role.partition(":")[0] not in self.names:
                raise InputError(
                    f"--column {self.prefix}{role}={choice}: {role!r} is not a role here. "
                    f"The roles are {', '.join(self.names)}."
                )

    @property
    def numbered(self) -> bool:
        return any(position_of(choice) is not None for choice in (self.chosen or {}).values())

    @property
    def turned_off(self) -> list[str]:
        """The roles that a layout has left without any header."""
        return [role for role, ranks in self.names.items() if not ranks and self.usual and self.usual.names.get(role)]

    def without_meanings(self) -> tuple["Roles", dict[str, dict[str, str]]]:
        """These roles with only the choices of columns, and for each role the meanings that its values were given."""
        meanings: dict[str, dict[str, str]] = {}
        for key, meaning in (self.chosen or {}).items():
            role, colon, value = key.partition(":")
            if colon:
                meanings.setdefault(role, {})[value.strip().lower()] = str(meaning)
        columns = {role: choice for role, choice in (self.chosen or {}).items() if ":" not in role}
        return replace(self, chosen=columns) if meanings else self, meanings

    def lacking(self, found: Collection[str]) -> list[str]:
        """The required roles that a table with these roles lacks. `--column ROLE=` waives one that has a stand-in."""
        waived = {
            role for role, other in self.stand_ins.items() if other in found or (self.chosen or {}).get(role) == ""
        }
        return [role for role in self.required if role not in found and role not in waived]

    def recognised(self, cells: Sequence[str]) -> tuple[int, int]:
        """How many required roles, and how many roles in all, these cells would name as a header."""
        named = [roles for cell in cells if (roles := self._roles_by_key.get(header_key(cell[:100])))]
        found = {role for roles in named for role in roles}
        return min(len(found.intersection(self.required)), len(named)), min(len(found), len(named))

    def in_layout(self, headers: Sequence[str]) -> tuple["Roles", dict[int, Parser]]:
        """These roles as the table's layout has them, and the translations of its columns."""
        keys = [header_key(header) for header in headers]
        fitting = [layout for layout in self.layouts if layout.fits({*keys})]
        names = {role: ranks for layout in fitting for role, ranks in layout.names.items()}
        values = {header_key(header): words for layout in fitting for header, words in layout.translations.items()}
        roles = self
        if fitting:
            sharing, unasked = {*self.sharing, *names}, {*self.unasked, *names}
            roles = replace(self, names={**self.names, **names}, sharing=sharing, unasked=unasked, usual=self)
        return roles, {index: values[key] for index, key in enumerate(keys) if key in values}

    def choices(self, headers: Sequence[str], source: str) -> dict[str, int | None]:
        """The column that the user chose for each role, or None where they turned the role off."""
        offered = {
            role: name
            for role, name in self.offered.items()
            if role in self.names and (not name or find_header(headers, name))
        }
        choices = {**offered, **(self.chosen or {})}
        found = {
            role: None if name == "" else self._chosen(role, name, headers, source) for role, name in choices.items()
        }
        if found.get("user") is not None and found["user"] == found.get("item"):
            raise InputError(f"{source}: --column gives one column as both user and item. Give each its own.")
        return {
            role: None
            for role, replacements in _REPLACED_BY.items()
            if any(found.get(other) is not None for other in replacements)
        } | found

    def switched_off_by(self, role: str) -> set[str]:
        """The roles that get no column once this one's is chosen."""
        return {other for other, replacements in _REPLACED_BY.items() if role in replacements}

    def candidates(self, headers: Sequence[str]) -> dict[str, list[list[int]]]:
        """For each role, the columns whose headers fit it, rank by rank."""
        keys = [{header_key(header)} for header in headers]
        for index, key in (*self._field_keys(headers), *self._line_field_keys(headers)):
            keys[index].add(key)
        candidates, listed = {}, tuple(f"{record}." for record in self._product_lists(headers))
        for role, ranks in self._ranks.items():
            fits = ([index for index, own in enumerate(keys) if rank.fits(own)] for rank in ranks)
            candidates[role] = [rank for rank in fits if rank]
        if listed and "order_discount" in candidates:  # What stands beside the list of lines is the whole order's.
            inside = {index for index, header in enumerate(headers) if header.startswith(listed)}
            candidates["order_discount"] += [
                outer for rank in candidates["discount"] if (outer := sorted({*rank} - inside))
            ]
            for role in _LINE_ROLES:
                candidates[role] = [inner for rank in candidates[role] if (inner := sorted({*rank} & inside))]
        return candidates

    def question(self, role: str, matches: Sequence[int], headers: Sequence[str], source: str) -> InputError:
        names = [headers[index] for index in matches]
        typed = names if len(set(names)) == len(names) else [str(index + 1) for index in matches]
        asked = "time" if role == "date" else role
        options = " or ".join(column_option(self.prefix + asked, name) for name in typed)
        remedy = "Rename the other." if self.chosen is None else f"Say with {options}."
        return InputError(f"{source}: which column is the {asked}, {' or '.join(map(repr, names))}? {remedy}")

    def twins(self, headers: Sequence[str]) -> dict[int, int]:
        """
        The fields that a list of products repeats, each with its twin in the list. A view has `properties.sku` where
        an order has `properties.products.sku`, and the two are one column.
        """
        places, lists = {header: index for index, header in enumerate(headers)}, self._product_lists(headers)
        twins = {}
        for index, record, name in _fields(headers):
            outer = ".".join([*record.split(".")[:-1], name])
            if record in lists and outer in places and outer not in (*_ORDER_FIELDS, "inventory_level"):
                twins[places[outer]] = index
        return twins

    def _records_with_ids(self, headers: Sequence[str]) -> set[str]:
        usual = (self.usual or self).names.get("item")
        ids = _rank(usual[0]).keys if usual else frozenset()
        return {record for _, record, name in _fields(headers) if header_key(name) in ids}

    def _product_lists(self, headers: Sequence[str]) -> set[str]:
        """The innermost records that describe a product."""
        named = _product_records(headers)
        with_ids = self._records_with_ids(headers)
        innermost = {record for record in with_ids if not any(other.startswith(f"{record}.") for other in with_ids)}
        lists = {record for record in named if not record.lower().endswith(("item", "product", "line"))}
        return innermost - named | lists

    def _field_keys(self, headers: Sequence[str]) -> list[tuple[int, str]]:
        """
        What else the fields of nested records are called. `items.category` is a category, as its record is a product's,
        and `device.category` is not. `customer.email` and `ecommerce.transaction_id` count in any record.
        """
        with_ids, named, keys = self._records_with_ids(headers), _product_records(headers), []
        for index, record, name in _fields(headers):
            key, owner = header_key(name), record.rpartition(".")[2]
            if record in with_ids or record in named:
                of_product = key in ("name", "title") or (key == "id" and record not in with_ids)
                is_lines = key == "total" or (key == "id" and "order" in self.names)  # These are not the order's.
                keys.append((index, "product" + key if of_product else "line" + key if is_lines else key))
            elif any(other.startswith(f"{record}.") for other in with_ids) or (
                key != "id" and not self._roles_by_key.get(key, set()).isdisjoint(_ROLES_IN_ANY_RECORD)
            ):
                keys.append((index, key))
            keys.append((index, header_key(owner + name)))
        return keys

    def _line_field_keys(self, headers: Sequence[str]) -> list[tuple[int, str]]:
        """What else the columns of an order's lines are called, where they share a prefix: `Order Lines/Quantity`."""
        groups: dict[str, dict[int, str]] = {}
        for index, header in enumerate(headers):
            prefix, *path = re.split(r"\s*/\s*|:\s+", header)
            if path and "order" in self.names:
                # In `order_line/product_id/name` the last part is the product's.
                is_products = len(path) > 1 and header_key(path[-1]) in ("name", "id")
                groups.setdefault(prefix, {})[index] = "product" * is_products + header_key(path[-1])
        lines = [
            keys for keys in groups.values() if any("item" in self._roles_by_key.get(key, ()) for key in keys.values())
        ]
        return [(index, _LINE_FIELDS.get(key, key)) for keys in lines if len(keys) > 1 for index, key in keys.items()]

    @cached_property
    def _ranks(self) -> dict[str, list["_Rank"]]:
        return {role: [_rank(rank) for rank in ranks] for role, ranks in self.names.items()}

    @cached_property
    def _roles_by_key(self) -> dict[str, set[str]]:
        pairs = [(key, role) for role, ranks in self._ranks.items() for rank in ranks for key in rank.keys]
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
            if len({self.twins(headers).get(index, index) for index in matches}) > 1:
                raise self.question(role, matches, headers, source)
            return matches[0]
        raise InputError(
            f"{source} has no column {choice!r} for --column {self.prefix}{role}={choice}. "
            f"Its columns, counted from 1, are {list_columns(headers)}."
        )


@dataclass(frozen=True)
class _Rank:
    keys: frozenset[str]
    beginnings: tuple[str, ...]

    def fits(self, keys: set[str]) -> bool:
        return not self.keys.isdisjoint(keys) or bool(
            self.beginnings and any(key.startswith(self.beginnings) for key in keys)
        )


@lru_cache(maxsize=1024)
def _rank(names: str) -> _Rank:
    beginnings = tuple(header_key(name) for name in names.split() if name.endswith("*"))
    return _Rank(frozenset(map(header_key, names.split())), beginnings)


def _fields(headers: Sequence[str]) -> list[tuple[int, str, str]]:
    """Each field of a nested record: its index, its record and its name."""
    parts = enumerate(header.rpartition(".") for header in headers)
    return [(index, record, name) for index, (record, _, name) in parts if record and name]


def _product_records(headers: Sequence[str]) -> set[str]:
    """The records that are called a product's, or that have a quantity."""
    return {
        record
        for _, record, name in _fields(headers)
        if _PRODUCT_RECORD.fullmatch(record.rpartition(".")[2])
        or (name in ("quantity", "qty") and f"{record}.id" in headers)
    }


def column_option(role: str, header: str) -> str:
    """The option that gives a header its role, as it is typed in a shell."""
    return (
        f"--column {role}={header}" if re.fullmatch(r"[\w.:-]*", role + header) else f"--column {f'{role}={header}'!r}"
    )


def list_columns(headers: Sequence[str]) -> str:
    shown = ", ".join(f"{position}: {header[:40]!r}" for position, header in enumerate(headers[:30], start=1))
    return shown + (f" and {len(headers) - 30} more" if len(headers) > 30 else "")
