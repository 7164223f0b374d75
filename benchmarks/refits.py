"""How often a refit is refused on Online Retail: for the log as it grew, and for exports with a fault put in."""

import argparse
import warnings
from datetime import datetime, timedelta
from pathlib import Path
from time import process_time

import polars as pl

import purerec
from purerec.recommender.fitting.checks import check_refit

TIME, PRICE, ITEM = pl.col("InvoiceDate"), pl.col("UnitPrice"), pl.col("StockCode")
START, DAY = datetime(2010, 12, 1), timedelta(days=1)
# In days. The shop is shut from day 23 to day 34, and has its busiest season from about day 290.
CUTS = [1, 2, 3, 7, 8, 14, 21, 23, 36, 49, 70, 100, 140, 190, 240, 290, 330, 374]
WINDOW, FAULTY_CUT = 45, 100


def variants(log: pl.DataFrame, end: datetime) -> dict[str, pl.DataFrame]:
    """The log a day after `end`. The first three must pass."""
    log, some = log.filter(end + DAY > TIME), ITEM.str.ends_with("7")
    fees = log.unique("InvoiceNo").with_columns(StockCode=pl.lit("90999"), Description=pl.lit("DPD 24"), Quantity=1)

    def priced(rows: pl.Expr | bool, factor: float) -> pl.DataFrame:
        return log.with_columns(pl.when(rows).then(PRICE * factor).otherwise(PRICE).alias("UnitPrice"))

    return {
        "the next day": log,
        "70% off for two weeks": priced(end - 14 * DAY < TIME, 0.3),
        "the first two weeks dropped": log.filter(START + 14 * DAY < TIME),
        "the last month missing": log.filter(end - 30 * DAY > TIME),
        "the last four days missing": log.filter(end - 4 * DAY > TIME),
        "a hole of two weeks": log.filter(~TIME.is_between(end - 45 * DAY, end - 31 * DAY)),
        "the first half missing": log.filter(end - 50 * DAY < TIME),
        "every other order missing": log.filter(pl.col("InvoiceNo").str.contains("[02468]$")),
        "all prices in pence": priced(True, 100),
        "a tenth of items in pence": priced(some, 100),
        "a tenth of items ten times dearer": priced(some, 10),
        "one item in pence": priced(ITEM == "22666", 100),
        "no prices": log.drop("UnitPrice"),
        "a fee on every order": pl.concat([log, fees.with_columns(UnitPrice=15.0)], how="vertical_relaxed"),
    }


def refusal(old: purerec.Model, new: purerec.Model) -> str | None:
    try:
        check_refit(old, new, objective_given=False)
    except purerec.InputError as error:
        return " ".join(str(error).splitlines()[1:-1])
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="online-retail.csv.gz")
    parser.add_argument("models", type=Path, help="a folder that keeps the models between runs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    log = pl.read_csv(arguments.log, schema_overrides={"InvoiceNo": pl.String}, try_parse_dates=True)

    def fitted(name: str, rows: pl.DataFrame) -> purerec.Model:
        if not (arguments.models / name).exists():
            purerec.fit(rows).save(arguments.models / name)
        return purerec.load(arguments.models / name)

    old = fitted(f"whole-{FAULTY_CUT}", log.filter(START + FAULTY_CUT * DAY > TIME))
    for name, rows in variants(log, START + FAULTY_CUT * DAY).items():
        print(f"{name}: {refusal(old, fitted(name, rows)) or 'passes'}", flush=True)
    for name, days, cuts in (("whole", 400, CUTS), ("rolling", WINDOW, [cut for cut in CUTS if cut > WINDOW])):
        models, refused, seconds = {}, [], 0.0
        for cut in cuts:
            rows = log.filter(TIME.is_between(START + (cut - days) * DAY, START + cut * DAY, closed="left"))
            models[cut] = fitted(f"{name}-{cut}", rows)
            for earlier in list(models)[-4:-1]:  # as if one or two fits had been missed, too
                started = process_time()
                refused.append(refusal(models[earlier], models[cut]))
                seconds = process_time() - started
                if refused[-1]:
                    print(f"  day {earlier} to {cut}: {refused[-1]}", flush=True)
        print(f"{name}: {sum(map(bool, refused))} of {len(refused)} refused. The last check took {seconds:.2f} CPU s.")


if __name__ == "__main__":
    main()
