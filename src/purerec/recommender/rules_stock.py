"""Reading the list of items in stock."""

from pathlib import Path

import polars as pl


def read_stock(path: Path) -> list[str]:
    return pl.read_csv(path, infer_schema=False).to_series().drop_nulls().to_list()
