"""The uniform policy's click rate, estimated from the Open Bandit sample's Thompson-sampling log.

It is set beside the textbook formulas, and beside the rate observed when the uniform policy really ran.
Data: Open Bandit Dataset; Saito, Aihara, Matsutani and Narita (2020), ZOZO.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import purerec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with bts.csv.gz, random.csv.gz and items.csv")
    folder = parser.parse_args().folder
    uniform = pl.read_csv(folder / "items.csv").select("item_id", probability=1 / pl.len())
    result = purerec.estimate(folder / "bts.csv.gz", uniform)
    print(result, end="\n\n")
    log = pl.read_csv(folder / "bts.csv.gz", columns=["click", "propensity_score"])
    click, weight = log["click"].to_numpy(), 1 / len(uniform) / log["propensity_score"].to_numpy()
    print(f"IPS / textbook:   {result.ips.value / np.mean(weight * click):.9f}")
    print(f"SNIPS / textbook: {result.snips.value / np.average(click, weights=weight):.9f}")
    observed = purerec.estimate(folder / "random.csv.gz", uniform).logged
    print(f"observed under the uniform policy: {observed.value:.4g} ({observed.low:.4g} to {observed.high:.4g})")


if __name__ == "__main__":
    main()
