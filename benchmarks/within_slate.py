"""How often the within-slate experiment finds a known lift in a shop's real spending, and holds it in its interval.

A model is fitted up to four weeks before the log's end, and the users are split between the two halves many times. A
made-up effect of the shown items is added to what they really bought. The first split goes through `compare` itself.
Data: any log with prices and names, such as UCI Online Retail.
"""

import argparse
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

import purerec
from purerec.data import read_log
from purerec.evaluation import Comparison, WithinSlate
from purerec.evaluation.experiments.within_slate import Draws, ProductNumbers, Spending, ages, estimate_within_slate
from purerec.evaluation.outcomes import OutcomeEvents
from purerec.recommender.lift import Amounts, Neighbourhoods, Substitutes

SHAPES = "none", "likely items", "all items alike", "real spending", "a third from like items"


class Trial:
    """The slates of both halves for every user, and what the users really spent."""

    def __init__(self, path: Path, lift: float, model_path: Path | None) -> None:
        self.dataset, self.lift = purerec.read_dataset(path), lift
        events = OutcomeEvents.of(self.dataset, "value").events.select("user_id", "item_id", "time", "amount")
        self.start = events.select(pl.col("time").max() - timedelta(weeks=4)).item()
        if model_path is None or not model_path.exists():
            self.model = purerec.fit(self.dataset.split(self.start)[0])
        else:
            self.model = purerec.load(model_path)
        if model_path and not model_path.exists():
            self.model.save(model_path)
        self.experiment = purerec.Experiment(self.model, "within-slate")
        self.log = self.experiment.recommend(seed=0, time=self.start)
        self.users = (
            self.log.select("slate_id", "user_id", "arm").unique().sort("user_id").with_columns(opens=self.start)
        )
        numbers = self.users.with_row_index("user")
        self.products = ProductNumbers.of([self.dataset.item_table], self.dataset.items["item_id"])
        self.pairs = self.products.numbered(read_log(self.log, ()).candidates().join(numbers, on="slate_id")).sort(
            "user", "item"
        )
        self.events = events
        later = events.filter(pl.col("time") >= self.start).join(numbers, on="user_id")
        frames = map(self.products.numbered, (later, ages(events, self.users)))
        self.spending = Spending.of(*frames, np.ones(len(self.users)), len(self.products.rows))
        self.user, self.item = self.pairs.select("user", "item").to_numpy().astype(np.int64).T
        self.mean = self.spending.later.amount.sum() / len(self.users)
        self.alike = self.products.substitutes(self.item, self.spending)

    def effects(self, shape: str, rng: np.random.Generator) -> tuple[np.ndarray, Amounts]:
        """What showing each pair adds to its item, and what it takes from the user's real purchases of others."""
        later, total = self.spending.later, self.lift * self.mean * len(self.users)
        value, response = self.spending.usual[self.item], self.pairs["response"].to_numpy()
        own = Neighbourhoods.of(Substitutes.none(len(self.products.rows)), self.user, self.item).sums(later)
        taken = Amounts(*np.zeros((3, 0), np.int64))
        if shape == "none":
            return 0 * own, taken
        if shape == "real spending":
            return own * total / (own.sum() / 2), taken
        if shape == "a third from like items":
            near = Neighbourhoods.of(self.alike.substitutes, self.user, self.item)
            reached = (near.watching @ near.cells_of(later.row, later.item).T).tocoo()
            pair, event = (part[self.item[reached.row] != later.item[reached.col]] for part in reached.coords)
            taken = Amounts(pair, later.item[event], later.amount[event] * total / later.amount[event].sum())
            total *= 1.5
        chance = np.ones(len(value)) if shape == "all items alike" else response
        return value * rng.poisson(chance * total / (chance @ value / 2)), taken

    def run(self, shape: str, seed: int) -> tuple[WithinSlate, float]:
        """The estimate for one split, and the truth."""
        rng, later = np.random.default_rng(seed), self.spending.later
        chance = self.pairs["pooled_propensity"].to_numpy()
        drawn = ((self.pairs["slot"].to_numpy() > 0) ^ (rng.random(len(self.users)) < 0.5)[self.user]) | (chance == 1)
        gains, taken = self.effects(shape, rng)
        changes = (
            (self.user, self.item, gains * drawn),
            (self.user[taken.row], taken.item, -taken.amount * drawn[taken.row]),
        )
        spent = Amounts(*map(np.concatenate, zip(later, *changes, strict=True)))
        draws = Draws(self.user, self.item, chance, drawn, self.pairs["response"].to_numpy())
        mean = spent.amount.sum() / len(self.users)
        found = estimate_within_slate(draws, self.spending._replace(later=spent), self.alike, mean)
        return found, (gains @ chance - taken.amount @ chance[taken.row]) / len(self.users)

    def compared(self) -> Comparison:
        gains = self.effects("likely items", np.random.default_rng(0))[0]
        added = self.pairs.with_columns(amount=gains, time=self.start + timedelta(days=1)).filter(
            pl.col("slot") > 0, pl.col("amount") > 0
        )
        outcomes = pl.concat([self.events, added.select(self.events.columns)]).rename({"amount": "revenue"})
        return purerec.compare(self.log, outcomes, items=self.dataset.items.select("item_id", "name"), window=28)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--lift", type=float, default=0.1)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--model", type=Path, help="Where to keep the fitted model for the next run.")
    arguments = parser.parse_args()
    trial = Trial(arguments.events, arguments.lift, arguments.model)
    print(trial.experiment.describe_cost(), trial.compared(), sep="\n\n", end="\n\n")
    print(f"{len(trial.users):,} users. Widths and bias are shares of their mean spending, {trial.mean:,.0f}.")
    print(f"{'the effect goes by':25}{'found':>7}{'covered':>9}{'width':>7}{'bias':>8}")
    for shape in arguments.shapes:
        runs = [trial.run(shape, seed) for seed in range(arguments.splits)]
        value, low, high, truth = np.array([[*vars(found.lift).values(), truth] for found, truth in runs]).T
        width, bias = np.mean([high - low, value - truth], axis=1) / trial.mean
        print(
            f"{shape:25}{np.mean(low > 0):7.0%}{np.mean((low <= truth) & (truth <= high)):9.1%}{width:7.1%}{bias:+8.1%}"
        )


if __name__ == "__main__":
    main()
