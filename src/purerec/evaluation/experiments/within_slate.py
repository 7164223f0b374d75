"""What slates add, with nobody left out ("The within-slate experiment" in docs/experiments.md).

Each user is shown the best items of one random half of the catalogue. What they then spend on those items and their
substitutes is set against what they spend on the other half's best items and theirs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import ItemTable
from purerec.metrics import Interval, ratio_interval
from purerec.recommender.lift import HALF_LIVES, LIKE_ITEMS, Amounts, Neighbourhoods, Substitutes, regression_fit
from purerec.runtime.arrays import Flags, Floats, Ints

_MAX_CHANCE = 0.75  # An item that is shown more surely, such as a pin, is too seldom left out to be tested.
# This is an effective count, by sales. Fewer categories are too wide to stand for an item's substitutes.
_MIN_CATEGORIES = 15
_MIN_NET_EXPOSURE = 0.33
_USERS_AT_ONCE = 50_000


class Draws(NamedTuple):
    """(pairs,) The items that each user could have been shown, by user. Users and products are numbered from 0."""

    user: Ints
    item: Ints
    chance: Floats
    drawn: Flags
    response: Floats  # as predicted

    def take(self, rows: Flags | slice) -> "Draws":
        return Draws._make(column[rows] for column in self)


class Spending(NamedTuple):
    """What the users spent on each product."""

    later: Amounts  # in the experiment
    earlier: Amounts  # before it, decayed by each of the `HALF_LIVES`
    followed: Floats  # (users,) in proportion to how long each was followed
    usual: Floats  # (products,) the amount of one purchase

    @classmethod
    def of(cls, later: pl.DataFrame, earlier: pl.DataFrame, followed: Floats, products: int) -> "Spending":
        """Both frames have `user`, `item` and `amount`. `earlier` also has each event's `age`."""
        faded = (pl.col("amount").clip(0) * 0.5 ** (pl.col("age") / half_life) for half_life in HALF_LIVES)
        past = earlier.group_by("user", "item").agg(one.sum().alias(str(n)) for n, one in enumerate(faded))
        medians = pl.concat(part.select("item", "amount") for part in (later, earlier)).group_by("item").median()
        usual = np.full(products, max(np.median(medians["amount"].to_numpy()), 0.0) if len(medians) else 0.0)
        usual[medians["item"].to_numpy()] = medians["amount"].clip(0).to_numpy()
        past = past.sort("user", "item")
        return cls(_amounts(later, later["amount"]), _amounts(past, past.drop("user", "item")), followed, usual)


def _amounts(rows: pl.DataFrame, amounts: pl.Series | pl.DataFrame) -> Amounts:
    user, item = (rows[name].to_numpy().astype(np.int64) for name in ("user", "item"))
    return Amounts(user, item, amounts.to_numpy().astype(np.float64))


class DescribedSubstitutes(NamedTuple):
    substitutes: Substitutes
    description: str | None  # what an item's substitutes are, or None if it has none


@dataclass(frozen=True)
class ProductNumbers:
    """A number for the product of every item id. `rows` has the `name`, `category` and `price` of each number."""

    rows: pl.DataFrame
    numbers: pl.DataFrame  # `item_id` and `item`

    @classmethod
    def of(cls, tables: Sequence[ItemTable], ids: pl.Series) -> "ProductNumbers":
        """The first table that knows an id describes it."""
        left, rows, numbers = ids.unique().sort().alias("item_id"), list[pl.DataFrame](), []
        for table in tables:
            found, start = table.find(left).rows, sum(map(len, rows))
            numbers.append(
                left.filter(found >= 0).to_frame().with_columns(item=start + table.product[found[found >= 0]])
            )
            rows.append(table.rows.select("name", "category", "price"))
            left = left.filter(found < 0)
        numbers.append(left.to_frame().with_columns(item=sum(map(len, rows)) + pl.int_range(pl.len())))
        return cls(pl.concat([*rows, rows[0].clear(len(left))]), pl.concat(numbers, how="vertical_relaxed"))

    def numbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self.numbers, on="item_id", maintain_order="left")

    def substitutes(self, wanted: Ints, spending: Spending) -> DescribedSubstitutes:
        """An item's category where that is narrow, or else the items most like it."""
        categories, later = Substitutes.by_category(self.rows), spending.later
        sells = np.bincount(np.append(later.item, spending.earlier.item), minlength=len(self.rows)) > 0
        alike = None
        if categories is None or _effective_count(categories.group[later.item]) < _MIN_CATEGORIES:
            alike = Substitutes.by_likeness(self.rows, wanted, sells, spending.earlier)
        if alike is not None and (alike.watched[:, 1:] >= 0).any():
            return DescribedSubstitutes(alike, f"the {LIKE_ITEMS} items most like it")
        if categories is None:
            return DescribedSubstitutes(Substitutes.none(len(self.rows)), None)
        return DescribedSubstitutes(categories, "the rest of its category")


def _effective_count(groups: Ints) -> float:
    shares = np.bincount(groups) / max(len(groups), 1)
    return 1 / max(float(shares @ shares), 1e-9)


@dataclass(frozen=True)
class WithinSlate:
    """What the slates that were shown added, with 95% intervals.

    lift: per user, net of what was taken from substitutes. relative_lift: that as a share of what users bring without.
    on_items: per user, on the shown items alone. blocks: each one's part of `lift`, where the log names blocks.
    substitutes: in words. None where the items have no names, categories or earlier buyers to tell them by.
    untested: the share of the slots whose items both halves showed. What those add is left out.
    cost: the share of the usual slates' predicted worth that the experiment's slates gave up.
    """

    users: int
    lift: Interval
    relative_lift: Interval
    on_items: Interval
    blocks: dict[str, Interval]
    substitutes: str | None
    untested: float
    cost: float

    @property
    def limits(self) -> str:
        """What it cannot see, and what it costs."""
        seen = f"It allows for what each shown item took from {self.substitutes}, and cannot see sales that were taken "
        seen += "from other items"
        if self.substitutes is None:
            seen = "With no names or categories of the items (--items), it cannot see sales that were taken from others"
        untested = f" {self.untested:.0%} of the slots, such as pins, were not tested." * (self.untested >= 0.005)
        return (
            f"{seen}, sales that only came sooner, or whether slates bring more visits. It counts the items of each "
            f"user's first slate or page.{untested} {describe_cost(self.cost)}"
        )


def describe_cost(cost: float) -> str:
    return (
        "Nobody goes without a slate, but half of each user's best items give way to the next best. By predicted "
        f"sales, that costs about {cost:.0%} of what the slates would add."
    )


def estimate_within_slate(
    draws: Draws,
    spending: Spending,
    alike: DescribedSubstitutes,
    mean: float,
    blocks: Mapping[str, Flags] | None = None,
) -> WithinSlate | None:
    """`mean` is what a user brought in all, and `blocks` flag the draws of each. None if no item was tested."""
    is_tested = draws.chance <= _MAX_CHANCE
    tested, by_block = draws.take(is_tested), {name: own & is_tested for name, own in (blocks or {}).items()}
    if not len(tested.user):
        return None
    substitutes, description = alike
    lift = _lift_per_user(tested, spending, substitutes)
    shares = (added / (mean - added) if added < mean else math.inf for added in (lift.value, lift.low, lift.high))
    return WithinSlate(
        users=len(spending.followed),
        lift=lift,
        relative_lift=Interval(*shares) if mean > 0 and math.isfinite(lift.low) else Interval(math.nan, -1, math.inf),
        on_items=_lift_per_user(tested, spending, Substitutes.none(len(spending.usual))),
        blocks={
            name: _lift_per_user(draws.take(own), spending, substitutes) for name, own in by_block.items() if own.any()
        },
        substitutes=description,
        untested=float(1 - tested.chance.sum() / draws.chance.sum()),
        cost=cost_of(draws, spending),
    )


def _lift_per_user(draws: Draws, spending: Spending, substitutes: Substitutes) -> Interval:
    """
    Estimate the lift with the draw as an instrument for being shown. An item that substitutes another counts once.
    """
    users = len(spending.followed)
    gains, showings = np.zeros((2, users))
    for first in range(0, users, _USERS_AT_ONCE):
        part = draws.take(slice(*draws.user.searchsorted([first, first + _USERS_AT_ONCE])))
        if len(part.user):
            near, centred_draw = Neighbourhoods.of(substitutes, part.user, part.item), part.drawn - part.chance
            weights = centred_draw / (1 - part.chance) / _net_exposure_share(part, near)
            gains += np.bincount(part.user, weights * residual_spending(part, spending, near), users)
            showings += np.bincount(part.user, weights * near.sums(Amounts(part.user, part.item, centred_draw)), users)
    # With hardly any sales of the tested items, one more could fall on either side.
    one_sale = float(np.median(spending.usual[draws.item]))
    each, slots = ratio_interval(gains, showings, unseen=(one_sale, one_sale)), float(draws.chance.sum() / users)
    return Interval(each.value * slots, each.low * slots, each.high * slots)


def _net_exposure_share(draws: Draws, near: Neighbourhoods) -> Floats:
    """(pairs,) The share of a draw that changes the exposure of the item and its substitutes together.

    A slate has a fixed size, so an item that is left out makes way for another, which may be its substitute. Without
    allowing for that, the items of a user's favourite kinds would count for too little.
    """
    competing = near.sums(Amounts(draws.user, draws.item, np.ones(len(draws.user)))) - 1
    others = np.bincount(draws.user)[draws.user] - 1
    return np.maximum(1 - competing / np.maximum(others, 1), _MIN_NET_EXPOSURE)


def residual_spending(draws: Draws, spending: Spending, near: Neighbourhoods) -> Floats:
    """(pairs,) The spending on each item and its substitutes, less what can be predicted without knowing the draw."""
    later, predicted = spending.later, Amounts(draws.user, draws.item, draws.response).times(spending.usual)
    covariates, spent = near.covariates(spending.earlier, predicted, later), near.sums(later)
    expected = regression_fit(spent, covariates * spending.followed[draws.user, None])
    # A user who buys more of everything else buys more of these too, whichever of them are shown.
    users, is_outside = len(spending.followed), near.cells_of(later.row, later.item).sum(axis=1) == 0
    elsewhere = np.bincount(later.row, later.amount.clip(0) * is_outside, users)[draws.user]
    share = expected / np.bincount(draws.user, expected, users)[draws.user]
    return spent - regression_fit(spent, np.column_stack([expected, expected * (elsewhere > 0), share * elsewhere]))


def cost_of(draws: Draws, spending: Spending) -> float:
    """The share of response × value by which the slates fall short of each user's top-k items."""
    expected_value = draws.response * spending.usual[draws.item]
    order = np.lexsort((-expected_value, draws.user))
    rank = np.arange(len(order)) - draws.user.searchsorted(draws.user)
    best = expected_value[order] @ (rank < np.bincount(draws.user, draws.chance)[draws.user] - 0.5)
    return max(float(1 - draws.chance @ expected_value / best), 0.0) if best > 0 else 0.0


def ages(events: pl.DataFrame, users: pl.DataFrame) -> pl.DataFrame:
    """The events from before their user's time `opens`, with that `user`'s row of `users` and their `age` in days."""
    rows = events.join(users.select("user_id", "opens").with_row_index("user"), on="user_id", maintain_order="left")
    return rows.with_columns(age=(pl.col("opens") - pl.col("time")) / timedelta(days=1)).filter(pl.col("age") > 0)
