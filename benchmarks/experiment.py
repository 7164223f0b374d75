"""What one experiment is worth: simulate docs/arms.toml, store the measured influence, and value the updated policy.

It also says how many users an experiment on this model takes, which depends on the size of its display effect.
"""

import argparse
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import purerec
from purerec.evaluation.experiments.result import ADVISED_WIDTH
from purerec.evaluation.experiments.simulator import Trial
from purerec.metrics.intervals import Interval

ARMS = Path(__file__).parents[1] / "docs" / "arms.toml"
LEVELS = np.array([0, 0.125, 0.25, 0.5, 0.75, 1])
KEYS = ["user_id", "item_id", "arm"]


@dataclass
class World:
    """`earnings` is the true value per impression of the plan with each influence in LEVELS."""

    simulator: purerec.Simulator
    chances: pl.DataFrame
    earnings: np.ndarray
    measured: list[Interval] = field(default_factory=list)
    stored: list[float] = field(default_factory=list)

    def experiment(self, log: pl.DataFrame, random: np.random.Generator) -> None:
        """A refused update leaves the prior policy in place."""
        shown = log.select(pl.col("user_id").str.replace(r"/\d+$", ""), "item_id", "arm")
        chance = shown.join(self.chances, on=KEYS, how="left", maintain_order="left")["shown_chance"]
        comparison = purerec.compare(log.with_columns(click=random.random(len(log)) < chance.to_numpy()))
        assert comparison.influence is not None
        self.measured.append(comparison.influence)
        try:
            self.stored.append(comparison.update(self.simulator.model).influence)
        except purerec.InputError:
            self.stored.append(np.nan)

    def report(self, users: int) -> str:
        true, prior, oracle = self.simulator.influence, self.earnings[0], self.earnings.max()
        updated = np.interp(np.nan_to_num(self.stored), LEVELS, self.earnings)
        values, low, high = np.array([list(vars(interval).values()) for interval in self.measured]).T
        kept, change = (updated - prior) / max(oracle - prior, 1e-12), updated / prior - 1
        outcome = (
            f"keeps {kept.mean():.0%} of the oracle's gain of {oracle / prior - 1:.2%} (worst {kept.min():.0%})"
            if true
            else f"changes earnings by {change.mean():+.2%} (worst {change.min():+.2%}; "
            f"influence 1 would by {self.earnings[-1] / prior - 1:+.2%})"
        )
        width = np.median(high - low)
        needed = users * (width / ADVISED_WIDTH) ** 2
        return (
            f"true influence {true:g}, miscalibration {self.simulator.miscalibration:g}\n"
            f"  measured {values.mean():.2f} ± {values.std():.2f}, covered {np.sum((low <= true) & (true <= high))} "
            f"of {len(values)} times, not stored {np.isnan(self.stored).sum()} times\n"
            f"  the updated policy {outcome}\n"
            f"  the interval is {width:.2f} wide; {ADVISED_WIDTH} takes {needed:,.0f} users"
        )


def make_worlds(trial: Trial, users: pl.Series) -> list[World]:
    model = trial.simulator.model
    plans = [purerec.Experiment(model, influence=level).arm_policies(users)[0].solved for level in LEVELS]
    worth = (pl.col("propensity") * pl.col("shown_chance") * pl.col("value")).sum() / pl.col("propensity").sum()
    worlds = []
    for influence, miscalibration in product((1, 0), (0, 1)):
        simulator = purerec.Simulator(model, influence, miscalibration)
        chances = pl.concat(simulator.truth(each.solved).with_columns(arm=pl.lit(each.arm)) for each in trial.policies)
        earnings = np.array([simulator.truth(solved).select(worth).item() for solved in plans])
        worlds.append(World(simulator, chances.filter(pl.col("propensity") > 0), earnings))
    return worlds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a fitted model")
    parser.add_argument("--users", type=int, default=300_000, help="in each experiment: copies of 500 of the model's")
    parser.add_argument("--experiments", type=int, default=5)
    arguments = parser.parse_args()
    model = purerec.load(arguments.model)
    users = model.users["user_id"].sample(min(500, len(model.users)), seed=0)
    copies = max(arguments.users // len(users), 2)
    trial = purerec.Simulator(model, organic=0).trial(purerec.Experiment(model, ARMS), users)
    worlds = make_worlds(trial, users)
    for seed in range(arguments.experiments):
        # The slates owe nothing to the true influence, so the four worlds respond to the same ones.
        log = trial.run(seed, copies).log.drop("slate_id", "time", "value", "cold", "^.*propensity$")
        for number, world in enumerate(worlds):
            world.experiment(log, np.random.default_rng([seed, number]))
    print(f"{arguments.experiments} experiments of {copies * len(users):,} users")
    for world in worlds:
        print(world.report(copies * len(users)))


if __name__ == "__main__":
    main()
