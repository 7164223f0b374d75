"""Business rules, from keywords, a mapping or rules.toml. `rules_catalogue` finds the items that they name."""

import hashlib
import json
import os
import tomllib
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from purerec.recommender.rules_catalogue import CatalogueRules, resolve
from purerec.recommender.rules_stock import read_stock
from purerec.recommender.rules_values import check_keys, condition, count, describe_where, share, texts
from purerec.runtime.errors import InputError

ELIGIBILITY_KEYS = ("allow_items", "allow_categories", "exclude_items", "exclude_categories", "stock")
PER_USER_KEYS = ("max_per_category", "min_new_items", "relevance_floor")


@dataclass(frozen=True)
class Exposure:
    """
    Bounds on the share of all slots, across all users, that go to a set of items.

    where: catalogue columns, all of which must match: `{"brand": "Private", "category": ["TEA", "COFFEE"]}`, or for
        numbers a range such as `{"price": {"min": 5, "max": 20}}`.
    name: what messages and costs call the rule; by default its `where`.
    """

    where: Mapping[str, Any]
    min_share: float = 0.0
    max_share: float = 1.0
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.where, Mapping) or not self.where:
            raise InputError('an exposure rule needs its items, given like where = { brand = "Private" }.')
        where = {str(column): condition(value, f"exposure where.{column}") for column, value in self.where.items()}
        _settle(self, where=where, name=str(self.name or describe_where(where)))
        _settle(self, min_share=share(self.min_share, f"{self.label}: min_share"))
        _settle(self, max_share=share(self.max_share, f"{self.label}: max_share"))
        if self.min_share > self.max_share:
            raise InputError(f"{self.label} has a min_share above its max_share. Lower the one or raise the other.")
        if (self.min_share, self.max_share) == (0, 1):
            raise InputError(f"{self.label} bounds nothing. Give it a min_share above 0 or a max_share below 1.")

    def __hash__(self) -> int:
        return hash((self.name, self.min_share, self.max_share))

    @property
    def label(self) -> str:
        return f"exposure ({self.name})"


@dataclass(frozen=True, kw_only=True)
class Rules:
    """
    Constraints of the optimisation (docs/rules.md). None switches a rule off.

    allow_items, allow_categories: only items on one of these lists may be shown.
    exclude_items, exclude_categories: these are never shown, whatever is allowed.
    stock: only these may be shown: item ids, or the path of a table of them, which is read now.
    max_per_category, min_new_items: true of every slate.
    relevance_floor: each user's expected response is at least this share of their most relevant slate's.
    exposure: `Exposure` rules, or mappings of their keys.
    """

    allow_items: Collection[str] | None = None
    allow_categories: Collection[str] | None = None
    exclude_items: Collection[str] | None = None
    exclude_categories: Collection[str] | None = None
    stock: Collection[str] | os.PathLike[str] | None = field(default=None, repr=False)
    max_per_category: int | None = None
    min_new_items: int | None = None
    relevance_floor: float | None = None
    exposure: Sequence[Exposure] = ()

    def __post_init__(self) -> None:
        if isinstance(self.stock, str | os.PathLike):
            _settle(self, stock=read_stock(Path(self.stock)))
        for key in ELIGIBILITY_KEYS:
            if getattr(self, key) is not None:
                listed = texts(getattr(self, key), key)
                _settle(self, **{key: None if key.startswith("exclude") and not listed else listed})
        if self.max_per_category is not None:
            _settle(self, max_per_category=count(self.max_per_category, "max_per_category", least=1))
        if self.min_new_items is not None:
            _settle(self, min_new_items=count(self.min_new_items, "min_new_items", least=0) or None)
        if self.relevance_floor is not None:
            _settle(self, relevance_floor=share(self.relevance_floor, "relevance_floor") or None)
        _settle(self, exposure=_exposures(self.exposure))

    @classmethod
    def load(cls, rules: "Rules | Mapping[str, Any] | str | os.PathLike[str] | None") -> "Rules":
        """A stock file that a rules file names is relative to it."""
        if rules is None or isinstance(rules, Rules):
            return rules or cls()
        if isinstance(rules, Mapping):
            check_keys(rules, _keys(cls), "the rules")
            return cls(**rules)
        if not isinstance(rules, str | os.PathLike):
            raise InputError(f"rules must be Rules, a dict or the path of a TOML file, not {type(rules).__name__}.")
        path = Path(rules)
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            if not document:
                warnings.warn(f"{path} holds no rules.", stacklevel=2)
            if isinstance(document.get("stock"), str):
                document["stock"] = path.parent / document["stock"]
            return cls.load(document)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}. Check the path of the rules file.") from error
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not TOML in UTF-8: {error}. docs/rules.md has an example.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same rules and stock, however they were written."""
        exposure = [astuple(rule) for rule in self.exposure]
        values = {key: getattr(self, key) for key in _keys(Rules)} | {"exposure": exposure}
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def eligibility_names(self) -> list[str]:
        """The two allow lists are one rule, since an item needs to be on only one."""
        keys = [key for key in ELIGIBILITY_KEYS if getattr(self, key) is not None]
        return [" and ".join(keys[:2]), *keys[2:]] if tuple(keys[:2]) == ELIGIBILITY_KEYS[:2] else keys

    @property
    def names(self) -> list[str]:
        """The rules that are on."""
        per_user = [key for key in PER_USER_KEYS if getattr(self, key) is not None]
        return self.eligibility_names + per_user + [rule.label for rule in self.exposure]

    def without(self, name: str) -> "Rules":
        """These rules, less one of `names`."""
        kept = [rule for rule in self.exposure if rule.label != name]
        dropped: dict[str, Any] = dict.fromkeys(name.split(" and ")) if len(kept) == len(self.exposure) else {}
        return replace(self, exposure=kept, **dropped)

    def resolve(self, items: pl.DataFrame) -> CatalogueRules:
        """Match the rules to a dataset's `items` table."""
        return resolve(self, items)


def _settle(frozen: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def _keys(kind: type) -> list[str]:
    return [entry.name for entry in fields(kind)]


def _exposures(given: Any) -> tuple[Exposure, ...]:
    rules: list[Exposure] = []
    for rule in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        if isinstance(rule, Mapping):
            if misplaced := [key for key in rule if key in _keys(Rules)]:
                raise InputError(f"{misplaced[0]} is inside an exposure rule. Move it above the first [[exposure]].")
            check_keys(rule, _keys(Exposure), f"exposure rule {len(rules) + 1}")
            rule = Exposure(**{"where": {}, **rule})
        if not isinstance(rule, Exposure):
            raise InputError(
                f"exposure holds {rule!r}. Give each rule as an [[exposure]] table, with where and a share."
            )
        if any(rule.name == other.name for other in rules):
            raise InputError(f"there are two rules for {rule.label}. Merge them, or give each its own name.")
        rules.append(rule)
    return tuple(rules)
