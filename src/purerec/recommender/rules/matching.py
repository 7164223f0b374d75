"""What rules do to each row of the items table."""

import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Hidden, ItemTable
from purerec.recommender.rules.conditions import Where, checked_where, texts
from purerec.recommender.rules.rules import RuleId, Rules
from purerec.recommender.rules.selecting import Selector, folded_values, item_column, items_in_stock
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


def match_rules(rules: Rules, table: ItemTable) -> MatchedRules:
    """Apply the rules to the table. Each "item" of the result is one of its rows."""
    items = table.rows
    if rules.max_per_category and items["category"].is_null().all():
        raise InputError("max_per_category needs categories, and no item has one. Fit with a category column.")
    barred_by = {rule: _barred(rules, rule, table) for rule in rules.eligibility}
    if (hidden := _hidden(rules, table)).any():
        barred_by[HIDDEN] = hidden
    sets = [_selected(table, rule.where, rule.label) for rule in rules.exposure]
    for rule_id, rule, members in zip(rules.exposure_ids, rules.exposure, sets, strict=True):
        if rule.max_share == 0 or rule.min_share == 1:  # This is true of every slate, which no price can promise.
            barred_by[rule_id] = members if rule.max_share == 0 else ~members
    factors = [np.where(_selected(table, rule.where, rule.label), rule.factor, 1.0) for rule in rules.boost]
    matched = MatchedRules(
        eligible=~np.any([np.zeros(len(items), np.bool_), *barred_by.values()], axis=0),
        barred_by=barred_by,
        exposure_sets=np.array(sets, np.bool_).reshape(len(sets), len(items)),
        caps=[GroupCap(rule.label, _groups(items, rule.column, rule.label), rule.items) for rule in rules.max_per],
        boost=np.prod(factors, axis=0) if factors else None,
        pinned=_pinned_slots(rules, table, barred_by),
    )
    if barred_by and not (matched.eligible & ~table.is_product_row).any():
        labels = " with ".join(rule.label for rule in barred_by)
        raise InputError(f"No item is left to show under {labels}. Loosen or remove a rule.")
    return matched


def rules_now(rules: Rules, table: ItemTable) -> Rules:
    """Return the rules in force. Those that start later are checked now, so that a misspelling is reported early."""
    now = datetime.now(UTC)
    for start in {rule.period[0] for rule in rules.controls if rule.period[0] > now}:
        match_rules(rules.in_force(start), table)
    return rules.in_force(now)


def _groups(items: pl.DataFrame, name: str, rule: str) -> Ints32:
    column = items[item_column(items, name, rule)]
    values = folded_values(column.cast(pl.String)).replace("", None)
    if values.is_null().all():
        raise InputError(f"{rule}: no item has a {column.name}. Fit with that column.")
    return values.rank("dense").cast(pl.Int32).fill_null(0).to_numpy() - np.int32(1)


def _pinned_slots(rules: Rules, table: ItemTable, barred_by: dict[RuleId, Flags]) -> Ints32 | None:
    """Return each row's pinned slot. A barred pin gets a warning, unless its item has merely sold out."""
    slots = np.zeros(len(table.rows), np.int32)
    for pin in (pin for pin in rules.pin if pin.beside is None):
        rows = np.flatnonzero(Selector(table, pin.label).ids([pin.item]) & ~table.is_product_row)
        barring = [[rule for rule, flags in barred_by.items() if flags[row]] for row in rows]
        slots[rows[np.array([not own for own in barring], np.bool_)]] = pin.slot or 0
        sold_out = table.hidden.gather(rows).eq_missing(Hidden.OUT_OF_STOCK.value).any()
        if barring and all(barring) and barring[0][0].keys != ("stock",) and not sold_out:
            warnings.warn(f"{pin.label} does nothing: the item is barred by {barring[0][0].label}.", stacklevel=2)
    return slots if slots.any() else None


def _barred(rules: Rules, rule: RuleId, table: ItemTable) -> Flags:
    if rule.keys == ("stock",):
        return ~items_in_stock(table, texts(rules.stock))
    lists = {key: getattr(rules, key) for key in rule.keys}
    if rule.position is not None:
        lists = dict(zip(("allow_items", "allow_categories"), rules.within[rule.position], strict=True))
    named = np.zeros(len(table.rows), np.bool_)
    for key, wanted in lists.items():
        if wanted is not None:
            named |= (
                Selector(table, key).categories(wanted) if key in _CATEGORY_KEYS else Selector(table, key).ids(wanted)
            )
    return named if rule.keys[0] in ("exclude_items", "exclude_categories") else ~named


def _hidden(rules: Rules, table: ItemTable) -> Flags:
    """Flag the hidden rows. A stock list overrides the table's sell-outs, and an allow list brings back a named fee."""
    hidden = table.hidden.is_not_null().to_numpy(writable=True)
    if rules.stock is not None and (sold_out := table.hidden.eq_missing(Hidden.OUT_OF_STOCK.value).to_numpy()).any():
        # A product's id brings back the product, but not a variant that has sold out on its own.
        rows, whole = found = table.find(list(texts(rules.stock)))
        restocked = table.named(found) & table.rows["hidden"].is_null().to_numpy()
        restocked[rows[(rows >= 0) & ~whole]] = True
        hidden &= ~(sold_out & restocked)
    if rules.allow_items is not None and (fees := table.hidden.eq_missing(Hidden.NOT_A_PRODUCT.value).to_numpy()).any():
        hidden &= ~(fees & table.named(table.find(list(rules.allow_items))))
    return hidden & ~Selector(table, "include_items").ids(rules.include_items) if rules.include_items else hidden


def _selected(table: ItemTable, where: Where, rule: str) -> Flags:
    members = Selector(table, rule).where(checked_where(where))
    if not members.any():
        raise InputError(f"{rule}: no item matches all of its `where`. Loosen it.")
    return members
