"""Exposure rules, which bound the share of all slots that some items get."""

from dataclasses import replace
from typing import Annotated

from pydantic import (
    BeforeValidator,
    Field,
)
from pydantic.dataclasses import dataclass

from purerec.recommender.rules.conditions import SOME_ITEMS, Where, describe_where
from purerec.recommender.validation import A_SHARE, STRICT_KEYS, Share, Validated
from purerec.runtime.errors import InputError


@dataclass(frozen=True, config=STRICT_KEYS)
class Exposure(Validated):
    """Bounds on the share of all slots, across all users, that go to a set of items.

        Exposure({"brand": "Private"}, min_share=0.4)

    where: item columns, all of which must match: `{"brand": "Private", "category": ["TEA", "COFFEE"]}`, or for
        numbers a range such as `{"price": {"min": 5, "max": 20}}`.
    name: what messages and costs call the rule; by default its `where`.
    """

    where: Where = Field(description=SOME_ITEMS)
    min_share: Share = Field(default=0.0, description=A_SHARE)
    max_share: Share = Field(default=1.0, description=A_SHARE)
    name: Annotated[str, BeforeValidator(str)] = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or describe_where(self.where))
        if self.min_share > self.max_share:
            raise InputError(f"{self.label} has a min_share above its max_share. Lower the one or raise the other.")
        if (self.min_share, self.max_share) == (0, 1):
            raise InputError(f"{self.label} bounds nothing. Give it a min_share above 0 or a max_share below 1.")

    def __hash__(self) -> int:
        return hash((self.name, self.min_share, self.max_share))

    @property
    def label(self) -> str:
        return f"exposure ({self.name})"


def merged_exposure(rules: list[Exposure]) -> list[Exposure]:
    """Rules with the same name and items become one, with the stricter bounds."""
    merged: dict[tuple[str, str], Exposure] = {}
    for rule in rules:
        key = rule.name, str(sorted(rule.where.items()))
        if earlier := merged.get(key):
            min_share, max_share = max(earlier.min_share, rule.min_share), min(earlier.max_share, rule.max_share)
            rule = replace(rule, min_share=min_share, max_share=max_share)
        merged[key] = rule
    return list(merged.values())
