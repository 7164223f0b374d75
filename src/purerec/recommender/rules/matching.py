"""Finding the items that rules name. Letter case and stray spaces do not matter."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Hidden, ItemTable, category_names, in_categories
from purerec.recommender.rules.conditions import Condition, Where, checked_where, texts
from purerec.recommender.rules.rules import RuleId, Rules
from purerec.recommender.validation import suggestion
from purerec.runtime.arrays import Flags, Floats, Ints32
from purerec.runtime.errors import InputError

HIDDEN = RuleId("the default that hides fees and archived or sold-out items", ("include_items",))
_CATEGORY_KEYS = ("allow_categories", "exclude_categories")


class GroupCap(NamedTuple):
    """At most so many items of a slate are of one group."""

    label: str
    group: Ints32  # (items,) -1 for none
    most: int


@dataclass(frozen=True)
class MatchedRules:
    eligible: Flags  # (items,)
    barred_by: dict[RuleId, Flags]  # the items (items,) that each rule keeps out of every slate
    exposure_sets: Flags  # (exposure rules, items), eligible or not
    caps: list[GroupCap]  # of `max_per`
    boost: Floats | None  # (items,) the product of the factors
    pinned: Ints32 | None  # (items,) the slot of an eligible pinned item, or 0


def match_rules(rules: Rules, items: pl.DataFrame) -> MatchedRules:
    if rules.max_per_category and items["category"].is_null().all():
        raise InputError("max_per_category needs categories, and no item has one. Fit with a category column.")
    barred_by = {rule: _barred(rules, rule, items) for rule in rules.eligibility}
    if (hidden := _hidden(rules, items)).any():
        barred_by[HIDDEN] = hidden
    sets = [_selected(items, rule.where, rule.label) for rule in rules.exposure]
    for rule_id, rule, members in zip(rules.exposure_ids, rules.exposure, sets, strict=True):
        if rule.max_share == 0 or rule.min_share == 1:  # true of every slate, which no price can promise
            barred_by[rule_id] = members if rule.max_share == 0 else ~members
    eligible = ~np.any([np.zeros(len(items), np.bool_), *barred_by.values()], axis=0)
    if barred_by and not eligible.any():
        labels = " with ".join(rule.label for rule in barred_by)
        raise InputError(f"No item is left to show under {labels}. Loosen or remove a rule.")
    exposure_sets = np.array(sets, np.bool_).reshape(len(sets), len(items))
    caps = [GroupCap(rule.label, _groups(items, rule.column, rule.label), rule.items) for rule in rules.max_per]
    factors = [np.where(_selected(items, rule.where, rule.label), rule.factor, 1.0) for rule in rules.boost]
    boost = np.prod(factors, axis=0) if factors else None
    return MatchedRules(eligible, barred_by, exposure_sets, caps, boost, _slots(rules, items, barred_by))


def rules_now(rules: Rules, items: pl.DataFrame) -> Rules:
    """Those in force. Controls that start later are checked today, so that a misspelling does not wait for its date."""
    now = datetime.now(UTC)
    for start in {rule.period[0] for rule in rules.controls if rule.period[0] > now}:
        match_rules(rules.in_force(start), items)
    return rules.in_force(now)


def _groups(items: pl.DataFrame, name: str, rule: str) -> Ints32:
    column = items[item_column(items, name, rule)]
    values = _loosely(column.cast(pl.String)).replace("", None)
    if values.is_null().all():
        raise InputError(f"{rule}: no item has a {column.name}. Fit with that column.")
    return values.rank("dense").cast(pl.Int32).fill_null(0).to_numpy() - np.int32(1)


def _slots(rules: Rules, items: pl.DataFrame, barred_by: dict[RuleId, Flags]) -> Ints32 | None:
    """Selling out is no mistake in the rules, so only it ends a pin without a word."""
    slots = np.zeros(len(items), np.int32)
    for pin in rules.pin:
        for row in np.flatnonzero(_with_ids(items["item_id"], [pin.item], pin.label))[:1]:
            against = [rule for rule, flags in barred_by.items() if flags[row]]
            slots[row] = 0 if against else pin.slot
            if against and against[0].keys != ("stock",) and items["hidden"][int(row)] != Hidden.OUT_OF_STOCK.value:
                warnings.warn(f"{pin.label} does nothing: the item is barred by {against[0].label}.", stacklevel=2)
    return slots if slots.any() else None


def items_where(items: pl.DataFrame, where: Where, rule: str = "where") -> Flags:
    """(items,) Whether each matches every condition."""
    return np.all([_matching(items, name, wanted, rule) for name, wanted in checked_where(where).items()], axis=0)


def _barred(rules: Rules, rule: RuleId, items: pl.DataFrame) -> Flags:
    lists = {key: getattr(rules, key) for key in rule.keys}
    if rule.position is not None:
        lists = dict(zip(("allow_items", "allow_categories"), rules.within[rule.position], strict=True))
    named = np.zeros(len(items), np.bool_)
    for key, wanted in lists.items():
        if wanted is not None:
            named |= _listed(items, "category" if key in _CATEGORY_KEYS else "item_id", wanted, key)
    return named if rule.keys[0] in ("exclude_items", "exclude_categories") else ~named


def _hidden(rules: Rules, items: pl.DataFrame) -> Flags:
    """A stock list is newer than the items table. An allow list means a fee that it names, but not a sold-out item."""
    reason = ItemTable(items).hidden
    hidden = reason.is_not_null().to_numpy(writable=True)
    for lifted, listed in ((Hidden.OUT_OF_STOCK, rules.stock), (Hidden.NOT_A_PRODUCT, rules.allow_items)):
        if listed is not None and (flags := reason.eq_missing(lifted.value).to_numpy()).any():
            hidden &= ~(flags & _with_ids(items["item_id"], texts(listed), None))
    return (
        hidden & ~_with_ids(items["item_id"], rules.include_items, "include_items") if rules.include_items else hidden
    )


def _listed(items: pl.DataFrame, column: str, wanted: Collection[str], rule: str) -> Flags:
    if column == "item_id":
        return _with_ids(items[column], wanted, rule)
    if column != "category":
        return _with_values(items[column], wanted, rule)
    names = pl.Series(column, category_names(items), pl.String)
    spelt = names.filter(_with_values(names, wanted, rule, lambda name: in_categories(items, [name]).any()))
    return in_categories(items, [*wanted, *spelt])


def _loosely(values: pl.Series) -> pl.Series:
    return values.str.normalize("NFC").str.strip_chars().str.to_lowercase().str.replace(r"^(\d+)\.0+$", "$1")


def _with_ids(ids: pl.Series, wanted: Collection[str], rule: str | None) -> Flags:
    """Ids may differ by case alone, so an exact match comes first. Lists may name items that the model never met."""
    listed = pl.Series(list(wanted), dtype=pl.String)
    found = ids.is_in(listed.implode())
    unknown = listed.filter(~listed.is_in(ids.implode()))
    if len(unknown):
        loose_ids = _loosely(ids)
        found |= loose_ids.is_in(_loosely(unknown).implode())
        unknown = unknown.filter(~_loosely(unknown).is_in(loose_ids.implode()))
    if rule and len(unknown) and (rule != "stock" or not found.any()):
        message = f"{rule}: {len(unknown)} of {len(listed)} ids match no item, such as {unknown[0]!r}."
        message += f" The model's ids look like {ids[0]!r}."
        if rule == "stock":
            raise InputError(message)
        warnings.warn(message, stacklevel=2)
    return found.to_numpy()


def _with_values(
    column: pl.Series, wanted: Collection[str], rule: str, also_known: Callable[[str], object] | None = None
) -> Flags:
    """Every value must match some item: a misspelt category would otherwise be shown against its rule."""
    known = column.drop_nulls().unique(maintain_order=True)
    listed = pl.Series(list(wanted), dtype=pl.String)
    if column.dtype.is_numeric():
        known_keys, listed_keys = known, listed.cast(pl.Float64, strict=False)
    else:
        known_keys, listed_keys = _loosely(known), _loosely(listed)
    for value in listed.filter(~listed_keys.is_in(known_keys.implode()).fill_null(False)):
        if also_known and also_known(value):
            continue
        spellings = known.cast(pl.String)
        examples = f" It has {', '.join(map(repr, spellings.head(5)))}{' and more' * (len(known) > 5)}."
        remedy = (suggestion(value, spellings.head(10_000)) or examples) if len(known) else " Fit with that column."
        raise InputError(f"{rule}: no item has the {column.name} {value!r} in the model's catalogue.{remedy}")
    return column.is_in(known.filter(known_keys.is_in(listed_keys.implode())).implode()).fill_null(False).to_numpy()


def item_column(items: pl.DataFrame, name: str, rule: str) -> str:
    """The catalogue's own spelling of a column's name."""
    columns = {column.strip().casefold(): column for column in items.columns} | {
        column: column for column in items.columns
    }
    column = columns.get(name) or columns.get(name.strip().casefold())
    if column is None:
        hint = suggestion(name, items.columns)
        raise InputError(f"{rule}: the catalogue has no column {name!r}.{hint} It has {', '.join(items.columns)}.")
    return column


def _matching(items: pl.DataFrame, name: str, wanted: Condition, rule: str) -> Flags:
    column = item_column(items, name, rule)
    if not isinstance(wanted, Mapping):
        return _listed(items, column, texts(wanted), rule)
    numbers = items[column].cast(pl.Float64, strict=False)
    if len(words := items[column].filter(numbers.is_null()).drop_nulls()):
        raise InputError(f"{rule}: a range needs numbers, and {column} holds {words[0]!r}. List the values instead.")
    return numbers.is_between(wanted.get("min", -np.inf), wanted.get("max", np.inf)).fill_null(False).to_numpy()


def _selected(items: pl.DataFrame, where: Where, rule: str) -> Flags:
    members = items_where(items, where, rule)
    if not members.any():
        raise InputError(f"{rule}: no item matches all of its `where`. Loosen it.")
    return members
