"""What slates on Complete Journey add if they do what its in-store displays do, and if they raise all rates alike.

Showing an item multiplies a household's rate of buying it by a factor, so it adds 1 − (1 − p)^factor − p for the
predicted chance p. The factors are those that `purerec paper` measures.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from journey import PAIR, Journey

import purerec
from purerec.data.journey import CREDIT

FACTORS = 1.43, 1.34, 1.19, 1.11  # for a product that was bought in no week, in one, in 2 to 4, and in more
ALIKE = 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="As `journey.py --save` wrote it. It is fitted if it is missing.")
    parser.add_argument("--factors", type=float, nargs=4, default=FACTORS)
    arguments, journey = parser.parse_args(), Journey()
    if not arguments.model.exists():
        journey.fit().save(arguments.model)
    model, households = purerec.load(arguments.model), journey.test["user_id"].unique().sort()
    weeks = journey.events.group_by(PAIR).agg(weeks=pl.col("time").dt.truncate("1w").n_unique())
    plans = {
        "plain top-k": model.plan(explore=0, lift=False),
        "influence 1": model.plan(influence=1),
        "default": model.plan(),
    }
    print(CREDIT)
    print(f"{'per household':14}{'by the factors':>20}{'if all alike':>20}{'matched':>9}{'new':>6}")
    base = None
    for name, plan in plans.items():
        rows = plan.policies(households).join(weeks, on=PAIR, how="left").fill_null(0)
        factor = np.array(arguments.factors)[np.digitize(rows["weeks"], [1, 2, 5])]
        missed, worth = (
            1 - rows["response"].to_numpy(),
            (rows["propensity"] * rows["value"]).to_numpy() / len(households),
        )
        added = np.array([worth @ (missed - missed**each) for each in (factor, ALIKE)])
        base = added if base is None else base
        matched = rows.join(journey.test, on=PAIR).select(pl.col("propensity").dot("value")).item() / len(households)
        new = rows.filter(weeks=0)["propensity"].sum() / rows["propensity"].sum()
        cells = "".join(f"{value:10.3f} ({ratio:.3f} ×)" for value, ratio in zip(added, added / base, strict=True))
        print(f"{name:14}{cells}{matched:9.2f}{new:6.0%}")


if __name__ == "__main__":
    main()
