"""Plain top-k against the best tuned baseline, on several splits of a log, and its calibration by item value.

Each split holds out the four weeks that follow a date. Without EVENTS the log is Complete Journey.
"""

import argparse
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl

import purerec
from purerec.data import Dataset, Kind
from purerec.data.journey import load_journey
from purerec.evaluation import Evaluation

HELD_OUT = timedelta(days=28)


def report_baselines(result: Evaluation) -> None:
    for users, table in zip(("known", "cold"), result.tables, strict=False):
        ours, best = (table.policies[name] for name in ("top-k", table.best_baseline))
        assert table.baseline_versus_top_k
        lead = table.baseline_versus_top_k.lifts[table.headline]
        print(
            f"  {table.users:,} {users} users: top-k {ours.means[table.headline].value:.2f}, {table.best_baseline} "
            f"{best.means[table.headline].value:.2f}, which is {lead.value:+.1%} ({lead.low:+.1%} to {lead.high:+.1%})"
        )


def report_calibration(result: Evaluation, later: pl.DataFrame) -> None:
    bought = later.filter(pl.col("kind") == Kind.PURCHASE).select("user_id", "item_id", hit=True).unique()
    slots = result.plan.recommend(seed=0).filter(~pl.col("cold")).join(bought, on=["user_id", "item_id"], how="left")
    third = (3 * (pl.col("value").rank("ordinal") - 1)) // pl.len()
    thirds = slots.group_by(third=third).agg(pl.col("response", "hit").sum()).sort("third")
    ratios = ", ".join(f"{ratio:.2f}" for ratio in thirds["response"] / thirds["hit"])
    print(f"  predicted over observed, from the cheapest third of slots to the dearest: {ratios}", flush=True)


def run(dataset: Dataset, at: datetime) -> None:
    events = dataset.events.filter(pl.col("time") < at + HELD_OUT)
    result = purerec.evaluate(replace(dataset, events=events), split_at=at)
    print(at.date())
    report_baselines(result)
    report_calibration(result, dataset.with_ids(events.filter(pl.col("time") >= at)))
    for name, table in result.placements.items():
        ours, best = (table.policies[policy].means[table.headline].value for policy in ("default", table.best_baseline))
        ratio = table.calibration.predicted / table.calibration.observed.value
        print(f"  {name}: default {ours:.2f}, {table.best_baseline} {best:.2f}; predicted over observed {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dates", nargs="+", type=datetime.fromisoformat)
    parser.add_argument("--events")
    arguments = parser.parse_args()
    dataset = purerec.read_dataset(arguments.events) if arguments.events else load_journey()
    for date in arguments.dates:
        run(dataset, date.replace(tzinfo=UTC))


if __name__ == "__main__":
    main()
