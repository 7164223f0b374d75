"""How often the 95% intervals of `estimate` and `compare` hold the truth, over simulated logs.

An older model serves the arms of docs/arms.toml to users on whom display has no effect, and its refit is the target.
A second series has no model: heavy weights and a few dozen clicks a log, as in the Open Bandit sample.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from journey import Journey

import purerec
from purerec.data.logs.reader import SlateLog
from purerec.evaluation.attribution import Attribution
from purerec.evaluation.experiments.arms import arm_results
from purerec.evaluation.experiments.spending import follow_up
from purerec.evaluation.offpolicy.estimate import Estimate, summarise
from purerec.evaluation.offpolicy.estimators import Impressions
from purerec.evaluation.offpolicy.targets import Matched, match_target
from purerec.evaluation.outcomes import OutcomeEvents
from purerec.metrics.intervals import Interval

ARMS = Path(__file__).parents[1] / "docs" / "arms.toml"
ESTIMATORS = ("ips", "snips", "dr")


class Figures(NamedTuple):
    """Bias, its standard error and the median width are shares of the truth."""

    coverage: float
    bias: float
    bias_error: float
    width: float
    width_in_errors: float
    bounded: float


class Answer(NamedTuple):
    """What one log said, as a multiple of the truth. `value` is the plain estimate even where bounds were given."""

    value: float
    low: float
    high: float
    bounded: bool


def answer(reported: Interval, value: float, truth: float) -> Answer:
    return Answer(value / truth, reported.low / truth, reported.high / truth, bool(np.isnan(reported.value)))


def answers_of(result: Estimate, truth: float) -> dict[str, Answer]:
    return {name: answer(getattr(result, name), result.reached[name].value, truth) for name in ESTIMATORS}


def figures_of(logs: Sequence[dict[str, Answer]]) -> dict[str, Figures]:
    by_name = defaultdict(list)
    for log in logs:
        for name, said in log.items():
            by_name[name].append(said)
    figures = {}
    for name, answers in by_name.items():
        value, low, high, bounded = np.array(answers).T
        width, error = np.median(high - low), value.std()
        covered = np.mean((low <= 1) & (high >= 1))
        figures[name] = Figures(
            covered, value.mean() - 1, error / len(value) ** 0.5, width, width / error, bounded.mean()
        )
    return figures


def simulate_logs(old: purerec.Model, refitted: purerec.Model, logs: int) -> dict[str, Figures]:
    """The steps of `estimate` and `compare` after reading, with every policy solved once for all the logs."""
    users = old.users["user_id"]
    world, target = purerec.Simulator(refitted, influence=0, miscalibration=0.5), refitted.plan(influence=0)
    trial, truth = world.trial(purerec.Experiment(old, ARMS), users), world.earnings(target, users).clicks
    policies = target.policies(users).filter(pl.col("propensity") > 0)
    policies = policies.select("user_id", "item_id", probability="propensity", predicted="response")

    def one_log(seed: int) -> dict[str, Answer]:
        log, events = trial.run(seed)
        slates = SlateLog("the log", log, None, ())
        outcomes = OutcomeEvents(events.select("user_id", "item_id", amount="price"), "value")
        bought = events.select("user_id", "item_id", reward=pl.lit(1.0))
        shown = log.drop_nulls("item_id").join(bought, on=["user_id", "item_id"], how="left", maintain_order="left")
        matched = match_target(slates, shown.with_columns(pl.col("reward").fill_null(0.0)), policies, "clicks")
        assigned = Attribution.of(slates, log.unique("user_id"), outcomes, None)
        amount = follow_up(assigned, None).amount
        arms, _ = arm_results(assigned.rows.with_columns(amount=amount, adjusted=amount), "holdout")
        lifts = {arm.name: arm.lift for arm in arms if arm.lift}
        return answers_of(summarise(matched, "clicks", None, []), truth) | {
            f"lift of {name}": answer(lift, lift.value, trial.true_lifts[name]) for name, lift in lifts.items()
        }

    return figures_of([one_log(seed) for seed in range(logs)])


def simulate_bandits(logs: int, rows: int = 10_000, click_rate: float = 0.004, items: int = 80) -> dict[str, Figures]:
    """The uniform policy, from logs of a policy whose propensities span four powers of ten."""

    def one_log(random: np.random.Generator) -> dict[str, Answer]:
        propensity, rates = random.lognormal(0, 1.8, items), random.lognormal(0, 0.5, items)
        propensity, rates = propensity / propensity.sum(), rates * click_rate / rates.mean()
        predicted = rates * random.lognormal(0, 0.3, items)
        shown = random.choice(items, rows, p=propensity)
        counts, ones = np.bincount(shown, minlength=items), np.ones(rows)
        impressions = Impressions(
            unit=np.arange(rows),
            reward=ones * (random.random(rows) < rates[shown]),
            target=ones / items,
            propensity=propensity[shown],
            slots=ones,
            absent=ones * np.mean(counts == 0),
            lone=counts[shown] == 1,
            predicted=predicted[shown],
            expected=ones * predicted.mean(),
        )
        return answers_of(summarise(Matched(impressions, False, "row", []), "clicks", None, []), click_rate)

    return figures_of([one_log(np.random.default_rng(seed)) for seed in range(logs)])


def fit_twice(households: int) -> tuple[purerec.Model, purerec.Model]:
    """A model, and its refit two weeks later."""
    journey = Journey()
    chosen = journey.events["user_id"].unique().sort().sample(households, seed=0)
    events = journey.events.filter(pl.col("user_id").is_in(chosen.implode()))
    earlier = events.filter(pl.col("time") < pl.col("time").max() - timedelta(days=14))
    old, refitted = (purerec.fit(part, journey.items) for part in (earlier, events))
    return old, refitted


def show(title: str, figures: dict[str, Figures]) -> None:
    print(f"{title}\n{'':18}{'covered':>9}{'bias':>18}{'width':>8}{'as bounds':>11}")
    for name, row in figures.items():
        bias = f"{row.bias:+.1%} ± {row.bias_error:.1%}"
        print(f"{name:18}{row.coverage:9.1%}{bias:>18}{row.width:8.0%}{row.bounded:11.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=1000)
    parser.add_argument("--households", type=int, default=500)
    arguments = parser.parse_args()
    old, refitted = fit_twice(arguments.households)
    show(f"{arguments.logs:,} logs of {len(old.users):,} users", simulate_logs(old, refitted, arguments.logs))
    show(f"\n{arguments.logs:,} logs of 10,000 rows and about 40 clicks", simulate_bandits(arguments.logs))


if __name__ == "__main__":
    main()
