"""Business rules, from keywords, a mapping or rules.toml. `matching` finds the items that they name."""

import os
import re
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.dataclasses import dataclass, rebuild_dataclass

from purerec.data.logs import AUDIENCE, LISTING
from purerec.recommender.placements import PLACEMENTS, PlacementName, placement_names
from purerec.recommender.rules.conditions import Texts, texts
from purerec.recommender.rules.controls import A_COUNT, Boost, Control, Count, MaxPer, Pin, caps_by_column
from purerec.recommender.rules.exposure import Exposure, merged_exposure
from purerec.recommender.rules.stock import read_stock
from purerec.recommender.validation import A_SHARE, STRICT_KEYS, Number, Share, Validated, toml_file
from purerec.runtime.errors import InputError

AnyControl = TypeVar("AnyControl", bound=Control)

_Days = Annotated[float, Field(gt=0, le=3650), Number]
_SOME_DAYS = "a number of days above 0 and up to 3650, without quotes"
_PER_USER_KEYS = ("max_per_category", "min_new_items", "relevance_floor")
_STRICTER = {
    "max_per_category": min,
    "max_per_family": min,
    "min_new_items": max,
    "relevance_floor": max,
    "not_bought_within_days": max,
}
_CONTROL_KEYS = ("max_per", "boost", "pin")
# The two allow lists are one rule, since an item needs to be on only one.
_ELIGIBILITY = (("allow_items", "allow_categories"), ("exclude_items",), ("exclude_categories",), ("stock",))


class RuleId(NamedTuple):
    """One rule of a `Rules`: the keys that hold it, and its position if that key holds a list of rules."""

    label: str
    keys: tuple[str, ...]
    position: int | None = None


@dataclass(frozen=True, config=STRICT_KEYS)
class ShowLimit(Validated):
    """A user is shown one item at most so many `times` within any `days`."""

    times: Count = Field(description="a whole number, at least 1, without quotes")
    days: _Days = Field(description=_SOME_DAYS)


@dataclass(frozen=True, kw_only=True, config=STRICT_KEYS)
class SlateRules(Validated):
    """The rules that one request may add, since they need no pass over users."""

    allow_categories: Texts | None = None
    exclude_categories: Texts | None = None
    max_per_category: Count | None = Field(default=None, description=A_COUNT)
    min_new_items: Annotated[int, Field(ge=0), Number] | None = Field(
        default=None, description="a whole number of items, without quotes"
    )
    relevance_floor: Share | None = Field(default=None, description=A_SHARE)

    @field_validator(
        "exclude_categories", "exclude_items", "include_items", "min_new_items", "relevance_floor", check_fields=False
    )
    @classmethod
    def _off_if_empty(cls, value: object) -> object:
        return value or None


def _clashes(controls: Sequence[AnyControl], key: Callable[[AnyControl], Hashable]) -> Iterator[tuple[AnyControl, ...]]:
    """The pairs that have the same key and hold at one time."""
    groups: dict[Hashable, list[AnyControl]] = {}
    for control in controls:
        groups.setdefault(key(control), []).append(control)
    return (pair for group in groups.values() for pair in combinations(group, 2) if pair[0].overlaps(pair[1]))


def _block_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", name) or name in (AUDIENCE, LISTING):
        raise InputError(
            f"a block cannot be called {name!r}. Use letters, digits and hyphens, but not {AUDIENCE} or {LISTING}."
        )
    return name


def _stock(given: object) -> tuple[str, ...]:
    if not isinstance(given, str | os.PathLike):
        return texts(given)
    if not (in_stock := read_stock(Path(given))):
        raise InputError(f"{given} has no item in stock. Export it again.")
    return texts(in_stock)


@dataclass(frozen=True, kw_only=True, config=STRICT_KEYS)
class Rules(SlateRules):
    """Constraints on slates, which keep their propensities exact (docs/rules.md). None switches a rule off.

        model.plan(rules=Rules(exclude_categories=["TOBACCO"], max_per_category=3))

    allow_items, allow_categories: only items on one of these lists may be shown.
    exclude_items, exclude_categories: these are never shown, whatever is allowed.
    stock: only these may be shown: item ids, or the path of a table of them, which is read now.
    include_items: these may be shown although the items table or their name hides them, as it does postage.
    max_per_category, min_new_items: true of every slate.
    max_per_family: the most slots that one product's sizes or colours may take. It is 1 where no rules set it.
    relevance_floor: each user's expected response is at least this share of their most relevant slate's.
    max_shows: how often one user may be shown one item: `{"times": 3, "days": 7}`, or a list of such limits.
    not_bought_within_days: a user is not shown what they bought in so many days.
    max_per: the most slots for one value of any item column, such as `{"brand": 3}`.
    exposure, boost, pin: `Exposure`, `Boost` and `Pin` rules, or mappings of their keys.
    placement: further rules for single placements, such as `{"basket": {"max_per_category": 1}}`.
    block: named lists for pages, such as `{"gifts": {"title": "Gift ideas", "allow_categories": ["GIFTS"]}}`.
    """

    allow_items: Texts | None = None
    exclude_items: Texts | None = None
    stock: Annotated[Collection[str] | os.PathLike[str], PlainValidator(_stock)] | None = Field(
        default=None, repr=False
    )
    include_items: Texts | None = None
    max_per_family: Count | None = Field(default=None, description=A_COUNT)
    max_shows: Sequence[ShowLimit] = ()
    not_bought_within_days: _Days | None = Field(default=None, description=_SOME_DAYS)
    max_per: Sequence[MaxPer] = ()
    exposure: Sequence[Exposure] = ()
    boost: Sequence[Boost] = ()
    pin: Sequence[Pin] = ()
    placement: Mapping[PlacementName, "Rules"] = Field(
        default_factory=dict, description=f"a table for {placement_names()}, headed like [placement.basket]"
    )
    block: Mapping[Annotated[str, AfterValidator(_block_name)], "Block"] = Field(
        default_factory=dict, description="a table for each block, headed like [block.for-you]"
    )
    # Further allow lists, as (items, categories), which `narrowed` adds. An item must pass each pair.
    within: tuple[tuple[Texts | None, Texts | None], ...] = Field(default=(), exclude=True, repr=False)

    @field_validator("exposure", "max_shows", *_CONTROL_KEYS, mode="before")
    @classmethod
    def _one_or_many(cls, given: object, info: ValidationInfo) -> tuple[object, ...]:
        kind = info.field_name
        if kind == "max_per" and not isinstance(given, list | tuple | None):
            if not isinstance(given, Mapping):
                raise InputError(
                    f"{given!r} names no column. Give columns and numbers, like max_per = {{ brand = 3 }}."
                )
            given = caps_by_column(given)
        tables = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
        keys = [key for table in tables if isinstance(table, Mapping) for key in table]
        if misplaced := [field.name for field in fields(cls) if field.name in keys]:
            article = "an" if kind == "exposure" else "a"
            raise InputError(f"{misplaced[0]} is inside {article} {kind} rule. Move it above the first [[{kind}]].")
        return tables

    def __post_init__(self) -> None:
        labels = [rule.label for rule in self.exposure]
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise InputError(f"there are two rules for {twice[0]}. Merge them, or give each its own name.")
        for key in _CONTROL_KEYS:
            object.__setattr__(self, key, tuple(dict.fromkeys(getattr(self, key))))
        for _, other in _clashes(self.controls, lambda rule: rule.label):
            raise InputError(f"there are two rules for {other.label} at one time. Merge them, or end one first.")
        for pin, rival in _clashes([pin for pin in self.pin if pin.slot], lambda pin: (pin.slot, pin.beside)):
            raise InputError(f"{pin.label} and {rival.label} both take slot {pin.slot}. Move one, or end it first.")
        if any(rules.block for rules in self.placement.values()):
            raise InputError("a placement's rules cannot hold blocks. Head each table like [block.for-you].")
        if any(rules.placement for rules in self.placement.values()):
            raise InputError("a placement's rules cannot hold placements. Head each table like [placement.basket].")

    def __hash__(self) -> int:
        return hash(tuple(value for key, value in vars(self).items() if key not in ("placement", "block")))

    @property
    def family_cap(self) -> int:
        return self.max_per_family or 1

    @classmethod
    def load(cls, rules: "RulesSource") -> "Rules":
        """From a dict of its keys, or a rules file. A stock file that a rules file names is relative to it."""
        if rules is None or isinstance(rules, Rules):
            return rules or cls()
        if isinstance(rules, Mapping):
            return cls(**{str(key): value for key, value in rules.items()})
        if not isinstance(rules, str | os.PathLike):
            raise InputError(f"rules must be Rules, a dict or the path of a TOML file, not {type(rules).__name__}.")
        with toml_file(rules) as document:
            # A comment shows that the file is meant to be empty.
            if not document and b"#" not in Path(rules).read_bytes():
                warnings.warn(f"{rules} holds no rules.", stacklevel=2)
            by_placement = document["placement"].values() if isinstance(document.get("placement"), dict) else ()
            for table in (document, *by_placement):
                if isinstance(table, dict) and isinstance(table.get("stock"), str):
                    table["stock"] = Path(rules).parent / table["stock"]
            return cls.load(document)

    def to_dict(self) -> dict[str, Any]:
        """The rules that are on. It is the same for the same rules and stock, however they were written."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values |= {key: [dict(vars(rule)) for rule in values[key]] or None for key in ("exposure", "max_shows")}
        values |= {key: [rule.to_dict() for rule in getattr(self, key)] or None for key in _CONTROL_KEYS}
        values["placement"] = {name: rules.to_dict() for name, rules in self.placement.items()} or None
        values["block"] = {name: block.to_dict() for name, block in self.block.items()} or None
        return {key: value for key, value in values.items() if value is not None}

    @property
    def eligibility(self) -> list[RuleId]:
        """The rules that keep items out of every slate."""
        groups = [tuple(key for key in group if getattr(self, key) is not None) for group in _ELIGIBILITY]
        further = [RuleId(f"allow list {at + 2}", ("within",), at) for at in range(len(self.within))]
        return [RuleId(" and ".join(keys), keys) for keys in groups if keys] + further

    @property
    def days_remembered(self) -> float:
        """How far back any rule looks, in any placement."""
        days = [self.not_bought_within_days or 0, *(limit.days for limit in self.max_shows)]
        return max(days + [rules.days_remembered for rules in self.inner])

    @property
    def inner(self) -> list["Rules"]:
        """The rules of its placements and its blocks."""
        return [*self.placement.values(), *(block.rules for block in self.block.values())]

    @property
    def exposure_ids(self) -> list[RuleId]:
        return [RuleId(rule.label, ("exposure",), position) for position, rule in enumerate(self.exposure)]

    @property
    def active(self) -> list[RuleId]:
        per_user = [
            RuleId(key, (key,)) for key in (*_PER_USER_KEYS, "not_bought_within_days") if getattr(self, key) is not None
        ]
        controls = [
            RuleId(rule.label, (key,), at) for key in _CONTROL_KEYS for at, rule in enumerate(getattr(self, key))
        ]
        return self.eligibility + per_user + controls + self.exposure_ids

    @property
    def controls(self) -> list[Control]:
        return [*self.max_per, *self.boost, *self.pin]

    def in_force(self, now: datetime | None = None) -> "Rules":
        """Without the controls that have ended or not yet started, in any placement."""
        now = now or datetime.now(UTC)
        changes: dict[str, Any] = {
            key: tuple(rule for rule in getattr(self, key) if rule.period[0] <= now < rule.period[1])
            for key in _CONTROL_KEYS
        }
        changes["placement"] = {name: rules.in_force(now) for name, rules in self.placement.items()}
        changes["block"] = {name: replace(one, rules=one.rules.in_force(now)) for name, one in self.block.items()}
        return self if changes.items() <= vars(self).items() else replace(self, **changes)

    @property
    def names(self) -> list[str]:
        return [rule.label for rule in self.active]

    def in_placement(self, name: str) -> "Rules":
        """Return the rules that hold in a placement."""
        shared = replace(self, placement={}, block={}) if self.placement or self.block else self
        if name in PLACEMENTS and PLACEMENTS[name].is_factual:
            bans = [rule for rule in shared.exposure if rule.max_share == 0]
            shared = replace(shared, pin=(), boost=(), exposure=bans, min_new_items=None, relevance_floor=None)
        return shared.narrowed(self.placement[name]) if name in self.placement else shared

    def narrowed(self, more: SlateRules) -> "Rules":
        """Combine these rules with `more`, so that all of them hold."""
        other = more if isinstance(more, Rules) else Rules(**vars(more))
        changes: dict[str, Any] = {
            key: stricter(filter(None, (getattr(self, key), getattr(other, key))), default=None)
            for key, stricter in _STRICTER.items()
        }
        for key in ("exclude_items", "exclude_categories", "include_items", "max_shows", "within", *_CONTROL_KEYS):
            changes[key] = (*(getattr(self, key) or ()), *(getattr(other, key) or ()))
        changes["exposure"] = merged_exposure([*self.exposure, *other.exposure])
        stocks = [set(texts(rules.stock)) for rules in (self, other) if rules.stock is not None]
        changes["stock"] = set.intersection(*stocks) if stocks else None
        if (other.allow_items, other.allow_categories) != (None, None):
            if (self.allow_items, self.allow_categories) == (None, None):
                changes |= {"allow_items": other.allow_items, "allow_categories": other.allow_categories}
            else:
                changes["within"] += ((other.allow_items, other.allow_categories),)
        return replace(self, **changes)

    def without(self, rule: RuleId) -> "Rules":
        rest: dict[str, Any] = dict.fromkeys(rule.keys)
        if rule.position is not None:
            rest = {key: [x for at, x in enumerate(getattr(self, key)) if at != rule.position] for key in rule.keys}
        return replace(self, **rest)


@dataclass(frozen=True, kw_only=True, config=STRICT_KEYS)
class Block(Validated):
    """A named list for pages. In a rules file, its own rules stand beside these keys. See `blocks.py` for defaults."""

    placement: PlacementName | None = None
    title: Annotated[str, Field(min_length=1, max_length=200)] | None = Field(
        default=None, description="text, in quotes"
    )
    k: Count | None = Field(default=None, description=A_COUNT)
    explore: Share | None = Field(default=None, description=A_SHARE)
    rules: Rules = Field(default_factory=Rules)

    @model_validator(mode="before")
    @classmethod
    def _with_rules_apart(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        own = {key: given[key] for key in ("placement", "title", "k", "explore") if key in given}
        rules = {key: value for key, value in given.items() if key not in own}
        if misplaced := [key for key in ("stock", "block") if key in rules]:
            raise InputError(f"a block cannot hold {misplaced[0]}. Move it above the first [block] table.")
        return own | {"rules": Rules.load(rules)}

    def to_dict(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if value is not None and key != "rules"}
        return own | self.rules.to_dict()


rebuild_dataclass(Rules)  # type: ignore[arg-type]

RulesSource = Rules | Mapping[str, Any] | str | os.PathLike[str] | None
