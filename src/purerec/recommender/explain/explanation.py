"""An explanation as tables, and as text for people."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from purerec.metrics import Interval
from purerec.recommender.layout import SlateLayout
from purerec.recommender.lift import interval_text

_MAX_ITEMS, _MAX_DIMENSIONS = 40, 3


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """
    Made by `Model.explain`. docs/rules.md describes each column.

    adds_value: whether the plan maximises lift × value, and not response × value.
    assumes_lift: whether that lift is assumed, and not yet measured.
    drivers: the columns of `items` that say what drives a response. They differ by placement.
    items: every item that the user can be shown, the likeliest first.
    absent: the items asked about that cannot be shown, and those that a rule pushed out, each with a `reason`.
    dimensions: what each dimension of the embedding earns `from_preference` and `from_uncertainty`.
    """

    user_id: str
    cold: bool
    influence: float
    adds_value: bool
    assumes_lift: bool
    drivers: tuple[str, ...]
    items: pl.DataFrame
    absent: pl.DataFrame
    dimensions: pl.DataFrame
    item_columns: tuple[str, ...] = ()

    def described(self, layout: SlateLayout) -> "Explanation":
        """With more of the items' own columns."""
        more = replace(layout, columns=[name for name in layout.columns if name not in ("name", "category")])
        items = more.long(self.items)
        added = tuple(name for name in items.columns if name not in self.items.columns)
        return replace(self, items=items, absent=more.long(self.absent), item_columns=added)

    def to_dict(self) -> dict[str, Any]:
        return {
            key: value.to_dicts() if isinstance(value, pl.DataFrame) else value for key, value in vars(self).items()
        }

    def __repr__(self) -> str:
        lines = (*self._item_lines(), *self._absent_lines(), *self._dimension_lines())
        return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "\ufffd", line) for line in lines)

    def _item_lines(self) -> Iterator[str]:
        history = ", who has no history," if self.cold else ""
        yield f"User {self.user_id}{history} can be shown {len(self.items)} items."
        if len(self.items):
            yield "Each × multiplies the odds of a response, against a typical item that is new to them."
            counted = "added value, lift × value" if self.adds_value else "response × value"
            paper = f", plus {self.influence:.0%} of the paper's display effect" if self.influence else ""
            yield f"Utility is {counted}{paper}."
            if self.assumes_lift:
                yield "The lift is assumed, not measured: showing an item is taken to do most where they know it least."
        for row in self.items.head(_MAX_ITEMS).iter_rows(named=True):
            drivers = [driver for driver in self.drivers if not (row["new"] and driver == "bought_before")]
            factors = ["new to them"] * row["new"] + [f"{name.replace('_', ' ')} ×{row[name]:,.1f}" for name in drivers]
            bonus = f", exposure bonus {row['exposure_bonus']:+.3g}" if row["exposure_bonus"] else ""
            yield ""
            yield f"{_title(row)}: propensity {row['propensity']:.2f}"
            yield from (f"  {name}: {row[name]}" for name in self.item_columns if row[name] is not None)
            yield f"  response {row['response']:.3g}: {', '.join(factors)}"
            if row["lift"] is not None:
                lift = interval_text(Interval(row["lift"], row["lift_low"], row["lift_high"]), "95% interval ")
                yield f"  lift {lift}, so showing it adds {row['lift'] * row['value']:.3g} in value"
            if row["assumed_lift"] is not None:
                had = {0: "never had it", 1: "had it once"}.get(row["times_had"], f"had it {row['times_had']} times")
                yield f"  assumed lift {row['assumed_lift']:.3g}, as they have {had}"
            effect = f"display effect {row['display_effect']:+.3g}, " if self.influence else ""
            counts = f" (a long shot, so {row['counted_value']:,.2f} counts)" * (row["counted_value"] < row["value"])
            yield f"  value {row['value']:,.2f}{counts}, {effect}utility {row['utility']:.3g}{bonus}"
            if row["rules"]:
                yield f"  propensity moved by {row['rules']}"
        if len(self.items) > _MAX_ITEMS:
            yield ""
            yield f"... and {len(self.items) - _MAX_ITEMS} less likely items."

    def _absent_lines(self) -> Iterator[str]:
        if len(self.absent):
            yield from ("", "Absent:")
        for row in self.absent.iter_rows(named=True):
            yield f"  {_title(row)}: {row['reason']}"

    def _dimension_lines(self) -> Iterator[str]:
        for column, heading in ("from_preference", "preference"), ("from_uncertainty", "uncertainty, at influence 1"):
            earning = self.dimensions.filter(pl.col(column) > 0).sort(column, descending=True, maintain_order=True)
            if len(earning):
                total = self.dimensions[column].sum()
                yield from ("", f"Dimensions that earn most from their {heading} (all: {total:+.3g} a slate):")
            for row in earning.head(_MAX_DIMENSIONS).iter_rows(named=True):
                yield f"  {row[column]:+.3g} from dimension {row['dimension']}: {row['stands_for']}"


def _title(row: dict[str, Any]) -> str:
    return " ".join(filter(None, (row["item_id"], row["name"], row["category"] and f"({row['category']})")))
