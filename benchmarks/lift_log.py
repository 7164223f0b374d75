"""A made-up slate log and the events around it, with a known lift. No model is fitted, so a world is quick."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from scipy.special import expit, logit

from purerec.data import Kind, pack_candidates, read_dataset, read_log
from purerec.recommender.lift import (
    ItemTraits,
    Lift,
    LiftPredictor,
    LiftPrior,
    Measured,
    PairTraits,
    ResponseDefinition,
    ShopOutcomes,
    measure_lift,
)

AT, HORIZON = datetime(2024, 3, 1, 9, tzinfo=UTC), timedelta(days=28)
ITEMS, OFFERED, HOLDOUT = 120, 12, 0.25
PRICES = np.random.default_rng(0).lognormal(1.5, 0.6, ITEMS).round(2)
CATALOGUE = pl.DataFrame(
    {
        "item_id": [f"p{item:03}" for item in range(ITEMS)],
        "category": [f"c{i % 6}" for i in range(ITEMS)],
        "price": PRICES,
    }
)
PLACEMENTS = {
    "home": ResponseDefinition(lambda horizon: horizon, Kind.CLICK, LiftPrior()),
    "next": ResponseDefinition(lambda horizon: timedelta(hours=1), Kind.CLICK, None),
}


def moments(start: datetime, days: np.ndarray) -> pl.Series:
    return pl.Series((start.timestamp() + days * 86_400) * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))


@dataclass
class World:
    """Every array is (users, OFFERED). The model's `response` is too high and too flat, and blind to users' moods."""

    shift: Callable[["World"], np.ndarray | float]  # from the world to the rise in each pair's logit
    users: int = 4000
    seed: int = 0
    closed: np.ndarray | None = None  # (ITEMS,) groups within which users buy no more in all, or -1 for none

    def __post_init__(self) -> None:
        self.rng = rng = np.random.default_rng(self.seed)
        shape = self.users, OFFERED
        self.item = np.sort(np.argsort(rng.random((self.users, ITEMS)))[:, :OFFERED])
        self.new, self.price = rng.random(shape) < 0.5, PRICES[self.item]
        known = rng.normal(np.where(self.new, -3.2, -1.0), 0.7)
        self.response = expit(0.9 * known + 0.2)
        self.chance = expit(known + rng.normal(0, 0.6, (self.users, 1)))
        # Likelier items are shown more, so comparing shown with unshown items would find lift in any world.
        self.propensity = np.clip(expit(known + 2 + rng.normal(0, 1, shape)) * 1.3, 0.05, 1).round(6)
        self.held_out = rng.random(self.users) < HOLDOUT
        self.slot = np.argsort(np.argsort(-self.propensity * rng.random(shape))) + 1
        self.lift = expit(logit(self.chance) + self.shift(self)) - self.chance
        self.shown = np.zeros(shape, bool)

    def log(self, time: datetime = AT, experiment: str = "trial") -> pl.DataFrame:
        drawn = self.rng.random(self.item.shape) < self.propensity
        self.shown |= drawn & ~self.held_out[:, None]
        ids = CATALOGUE["item_id"].gather(self.item.ravel())
        entries = {
            "item_id": ids.to_numpy(),
            "slot": self.slot * drawn,
            "propensity": self.propensity,
            "pooled_propensity": self.propensity,
            "log_slot": np.log(self.slot),
            "response": self.response,
            "new": self.new,
            "category_events": np.zeros_like(self.item),
        }
        lists = {name: column.ravel().tolist() for name, column in entries.items()}
        slates = pl.DataFrame({"user": np.arange(self.users), "holdout": self.held_out}).with_columns(
            slate_id=pl.format("s{}-{}", "user", pl.lit(str(time))),
            user_id=pl.format("u{}", "user"),
            time=time,
            experiment=pl.lit(experiment),
            arm=pl.when("holdout").then(pl.lit("holdout")).otherwise(pl.lit("slates")),
            arm_share=pl.when("holdout").then(HOLDOUT).otherwise(1 - HOLDOUT),
            candidates=pl.Series(pack_candidates(lists, range(0, self.item.size + 1, OFFERED))),
        )
        items = pl.DataFrame({name: lists[name] for name in ("item_id", "slot", "propensity", "response")})
        items = items.with_columns(user=pl.int_range(pl.len()) // OFFERED, slot_propensity="propensity")
        rows = slates.join(items.filter((drawn & ~self.held_out[:, None]).ravel()), on="user", how="left")
        return rows.with_columns(pl.when(pl.col("user").is_first_distinct()).then("candidates")).drop("user")

    def events(self, start: datetime = AT) -> pl.DataFrame:
        """Users' own items once before AT, and a horizon of purchases from `start`."""
        self.bought = self.rng.random(self.item.shape) < self.chance_after(self.shown)
        return pl.concat([self.purchases(~self.new, AT - 2 * HORIZON), self.purchases(self.bought, start)])

    def purchases(self, flags: np.ndarray, start: datetime) -> pl.DataFrame:
        user, place = np.nonzero(flags)
        ids, time = (
            CATALOGUE["item_id"].gather(self.item[user, place]),
            moments(start, self.rng.uniform(0, 28, len(user))),
        )
        return pl.DataFrame({"user_id": "u" + pl.Series(user).cast(str), "item_id": ids, "time": time})

    def chance_after(self, shown: np.ndarray) -> np.ndarray:
        chance = self.chance + self.lift * shown
        for group in [] if self.closed is None else np.unique(self.closed[self.closed >= 0]):
            inside = self.closed[self.item] == group
            before, after = ((each * inside).sum(axis=1, keepdims=True) + 1e-12 for each in (self.chance, chance))
            chance = np.where(inside, chance * before / after, chance)
        return chance

    def true_mean(self, new: bool, in_value: bool = False, visits: int = 1) -> float:
        """Each pair counts by the covariance of its first draw with being shown at all."""
        ever = (1 - HOLDOUT) * (1 - (1 - self.propensity) ** visits)
        weights = self.propensity * (1 - ever) * (self.new == new)
        return np.average(self.lift * (self.price if in_value else 1), weights=weights)

    def predicted(self, lift: Lift, catalogue: pl.DataFrame = CATALOGUE) -> np.ndarray:
        columns = self.item, 1.0 * ~self.new, self.response, np.zeros_like(self.item), np.log(self.slot)
        predictor = LiftPredictor(
            lift, ItemTraits.of(catalogue, catalogue["price"].to_numpy(), np.ones(ITEMS, np.int64))
        )
        return predictor.claimed(PairTraits(*(column.ravel() for column in columns))).reshape(self.item.shape)

    def added(self, scores: np.ndarray, k: int = 4) -> float:
        return np.take_along_axis(self.lift * self.price, np.argsort(-scores * self.price)[:, :k], 1).sum()


def measured(
    log: pl.DataFrame, events: pl.DataFrame, earlier: dict[str, Lift] | None = None, catalogue: pl.DataFrame = CATALOGUE
) -> Measured:
    dataset = read_dataset(events, catalogue)
    shop = ShopOutcomes(dataset, dataset.events["time"].max(), HORIZON, PLACEMENTS, catalogue["price"].to_numpy())
    return measure_lift(read_log(log, ["user"]), shop, earlier or {}, 0)
