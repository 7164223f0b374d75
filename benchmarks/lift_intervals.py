"""How wide `compare`'s intervals are on a shop's real spending, and how often they hold the truth.

The users of a log are split at random some weeks before its end. In an A/A split the true lift is 0. Otherwise the
later orders of those outside the holdout are raised by a tenth. Data: any log with prices, such as UCI Online Retail.
"""

import argparse
from datetime import timedelta
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import purerec
from purerec.evaluation.experiments.spending import adjusted, earlier_spending
from purerec.evaluation.outcomes import OutcomeEvents
from purerec.metrics import lift_intervals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    parser.add_argument("--weeks", type=int, default=4)
    parser.add_argument("--splits", type=int, default=500)
    arguments = parser.parse_args()
    events = OutcomeEvents.of(purerec.read_dataset(arguments.events), "value").events
    start = events.select(pl.col("time").max() - timedelta(weeks=arguments.weeks)).item()
    users = events.group_by("user_id").agg(pl.col("amount").filter(pl.col("time") >= start).sum()).sort("user_id")
    spent, earlier = users["amount"].to_numpy(), earlier_spending(users.with_columns(opens=start), events)
    unseen = 0.0, spent[spent > 0].mean() - spent.mean()
    print(f"{len(users):,} users, who spent {spent.mean():,.0f} each. Widths are means, as shares of that.")
    print(f"{'holdout':>8}{'lift':>6}{'covered':>9}{'width':>7}{'bias':>8}   and without earlier spending")
    for holdout, lift in product((0.1, 0.5), (0.0, 0.1)):
        found = []
        for seed in range(arguments.splits):
            shown = np.random.default_rng(seed).random(len(spent)) >= holdout
            amount = spent * (1 + lift * shown)
            intervals = (
                lift_intervals(each[shown], each[~shown], unseen=unseen)[0]
                for each in (adjusted(amount, earlier), amount)
            )
            found.append([list(vars(interval).values()) for interval in intervals])
        value, low, high = np.transpose(found) / spent.mean() - lift
        figures = zip(((low <= 0) & (high >= 0)).mean(1), (high - low).mean(1), value.mean(1), strict=True)
        print(f"{holdout:8.0%}{lift:6.0%}" + "".join("{:9.1%}{:7.0%}{:+8.1%}".format(*each) for each in figures))


if __name__ == "__main__":
    main()
