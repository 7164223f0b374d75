"""Fill the kernel cache, by fitting two made-up shops and starting a service on each. Models of any size share it."""

import tempfile
import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import purerec
from purerec.serve import ServeConfig
from purerec.serve.service import Service

USERS, THEMES, PER_THEME, VISITS = 150, 12, 10, 1200
RULES = """
max_per_category = 3
max_per = { brand = 6 }
min_new_items = 1

[[exposure]]
where = { brand = "b0" }
min_share = 0.3
"""


def made_up_shop() -> tuple[pl.DataFrame, pl.DataFrame]:
    """In each visit, a user looks at four items of their theme and orders two."""
    rng, rows = np.random.default_rng(0), []
    for visit, user in enumerate(rng.integers(USERS, size=VISITS)):
        seen = user % THEMES * PER_THEME + rng.choice(PER_THEME, 4, replace=False)
        for step, item in enumerate([*seen, *seen[:2]]):
            time = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=4 * visit, minutes=step)
            rows.append((f"u{user}", f"p{item}", time, *(("view", None) if step < 4 else ("purchase", f"o{visit}"))))
    items = [
        (f"p{item}", f"Theme{item // PER_THEME} size{item % 4}", f"c{item // 5}", f"b{item % 4}", 1.0 + item % 7)
        for item in range(THEMES * PER_THEME)
    ]
    return (
        pl.DataFrame(rows, ["user_id", "item_id", "time", "event", "order_id"], orient="row"),
        pl.DataFrame(items, ["item_id", "name", "category", "brand", "price"], orient="row"),
    )


def main() -> None:
    warnings.simplefilter("ignore")
    events, items = made_up_shop()
    # A log with views predicts in two stages, and so has a solver of its own.
    for log in (events, events.filter(event="purchase")):
        with tempfile.TemporaryDirectory() as name:
            model, rules = Path(name, "shop.purerec"), Path(name, "rules.toml")
            purerec.fit(log, items).save(model)
            rules.write_text(RULES)
            purerec.load(model).plan(rules=rules, influence=1).explain("u0")
            Service(ServeConfig(model, rules, plan={"influence": 1}), Path(name, "log"))


if __name__ == "__main__":
    main()
