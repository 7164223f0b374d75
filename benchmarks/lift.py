"""What learning lift earns, in made-up shops whose true response to display is known.

`loop` fits a model, runs the recommended experiment for one period, and fits again without and with its log. It gives
the true revenue that each model's slates add, what the second claims, and how each rates the new items that users
bought after seeing them.
`coverage` counts how often the interval for the mean lift holds the truth, under a miscalibrated model.
"""

import argparse
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import lift_log
import numpy as np
import polars as pl

import purerec

START, PERIOD, PERIODS = datetime(2024, 1, 1, tzinfo=UTC), timedelta(days=28), 7
ITEMS, CATEGORIES = 300, 15


class Shop:
    """Each user buys each item at a steady rate of their own. Showing it multiplies the rate for one period."""

    def __init__(self, users: int, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.category, self.price = np.arange(ITEMS) % CATEGORIES, rng.gamma(3, 2, ITEMS).round(2) + 0.5
        liking = rng.dirichlet(np.full(CATEGORIES, 0.7), users)[:, self.category] * rng.lognormal(0, 0.8, ITEMS)
        liking *= rng.gamma(4, 1.5, (users, 1)) / liking.sum(axis=1, keepdims=True)
        # Half of what a user buys is a few favourites.
        self.rate = liking * (0.5 + rng.gamma(0.05, 10, liking.shape))
        self.items = pl.DataFrame({"item_id": range(ITEMS), "category": self.category, "price": self.price})

    def purchases(self, period: int, factor: np.ndarray | float = 1.0) -> pl.DataFrame:
        user, item = np.nonzero(self.rng.poisson(self.rate * factor))
        days = 28 * (period + self.rng.random(len(user)))
        return pl.DataFrame({"user_id": user, "item_id": item, "time": lift_log.moments(START, days)})

    def holds(self, rows: pl.DataFrame) -> np.ndarray:
        flags = np.zeros(self.rate.shape, bool)
        flags[tuple(rows.select(pl.col("user_id", "item_id").cast(int)).drop_nulls().to_numpy().T)] = True
        return flags

    def factor(self, world: str, had: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """On each rate. Within a closed group, users buy no more in all."""
        factor = np.where(shown, WORLDS[world](self, had), 1.0)
        groups = CLOSED[world](self) if world in CLOSED else np.empty(0)
        for inside in (groups == group for group in np.unique(groups[groups >= 0])):
            rate = self.rate[:, inside] + 1e-12
            factor[:, inside] *= (rate.sum(axis=1) / (rate * factor[:, inside]).sum(axis=1))[:, None]
        return factor

    def added(self, factor: np.ndarray) -> float:
        return float(((np.exp(-self.rate) - np.exp(-self.rate * factor)) * self.price).sum() / len(factor))


# From the shop, and whether each user has had each item, to the factor on the rate.
WORLDS: dict[str, Callable[[Shop, np.ndarray], np.ndarray]] = {
    "discovery": lambda shop, had: np.where(had, 1.05, 2.5),
    "reminder": lambda shop, had: np.where(had, 1.5, 1.15),
    "cheap": lambda shop, had: np.where(shop.price < 5, 2.0, 1.05),
    "category": lambda shop, had: np.where(shop.category < 4, 2.0, 1.0),
    "deaf": lambda shop, had: np.ones(had.shape),
    **dict.fromkeys(("substitutes", "budget"), lambda shop, had: np.where(had, 1.3, 2.5)),
}
# From the shop to each item's closed group, or -1.
CLOSED: dict[str, Callable[[Shop], np.ndarray]] = {
    "substitutes": lambda shop: np.where(shop.category % 2, -1, shop.category),
    "budget": lambda shop: np.zeros(ITEMS),
}


def loop(users: int, seeds: int, worlds: list[str]) -> None:
    rows = []
    for seed in range(seeds):
        shop = Shop(users, seed)
        past = pl.concat(map(shop.purchases, range(PERIODS)))
        experiment = purerec.Experiment(purerec.fit(past, shop.items), "recommended")
        log = experiment.recommend(seed=seed, time=START + PERIODS * PERIOD)
        had, shown = shop.holds(past), shop.holds(log)
        for name in worlds:
            later = shop.purchases(PERIODS, shop.factor(name, had, shown))
            events, tried = pl.concat([past, later]), shown & ~had & shop.holds(later)
            row = {"world": name, "true_chance": -np.expm1(-shop.rate[tried]).mean()}
            for label, given in ("without_log", None), ("with_log", log):
                model = purerec.fit(events, shop.items, log=given)
                slates = model.recommend(seed=seed)
                row[label] = shop.added(shop.factor(name, shop.holds(events), shop.holds(slates)))
                row[f"chance_{label}"] = model.predict(*np.nonzero(tried))["response"].mean()
            row["claimed"] = (slates["lift"] * slates["value"]).sum() / users
            rows.append(row | {"found": "home" in model.lift and model.lift["home"].found})
    print(experiment.describe_cost())
    table = pl.DataFrame(rows).group_by("world", maintain_order=True).mean()
    with pl.Config(tbl_cols=-1, tbl_width_chars=-1, float_precision=3):
        print(table.with_columns(ratio=pl.col("with_log") / pl.col("without_log")))


def coverage(users: int, seeds: int) -> None:
    for visits, shift in (1, 0.0), (3, 0.6):
        held, found = [], []
        for seed in range(seeds):
            world = lift_log.World(lambda world, shift=shift: shift, users, seed)
            log = pl.concat(world.log(lift_log.AT + timedelta(minutes=visit)) for visit in range(visits))
            lift = lift_log.measured(log, world.events()).lift["home"]
            cases = [(new, in_value) for new in (False, True) for in_value in (False, True)]
            means = {case: lift.mean(*case, net=False) for case in cases}
            held += [mean.low <= world.true_mean(*case, visits) <= mean.high for case, mean in means.items()]
            found.append(lift.found)
        print(
            f"{visits} visits, shift {shift}: {np.mean(held):.1%} covered, lift found in {np.mean(found):.1%} of runs"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["loop", "coverage"])
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    arguments = parser.parse_args()
    if arguments.part == "loop":
        loop(arguments.users, arguments.seeds, arguments.worlds)
    else:
        coverage(arguments.users, arguments.seeds)


if __name__ == "__main__":
    main()
