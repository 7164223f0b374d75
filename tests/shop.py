"""A small made-up shop whose users have tastes and habits."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data.streaming.budget import Budget, Costs

START = datetime(2024, 1, 1, tzinfo=UTC)
THEMES, PER_THEME = 12, 10


class Shop(NamedTuple):
    events: pl.DataFrame
    items: pl.DataFrame
    users: pl.DataFrame


def make_shop(users=300, items=240, events_per_user=40, repeats=True, days=200, seed=0):
    """Item `p007` is in category `c{7 % 8}`, and user `u003` favours category `c{3 % 8}`."""
    rng = np.random.default_rng(seed)
    category = np.arange(items) % 8
    appeal = rng.lognormal(0, 0.8, items)
    chosen = []
    for user in range(users):
        weights = appeal * np.where(category == user % 8, 12, 1) * rng.lognormal(0, 1.2 * repeats, items)
        chosen.append(rng.choice(items, events_per_user, replace=repeats, p=weights / weights.sum()))
    user_ids, item_ids = [f"u{user:03}" for user in range(users)], [f"p{item:03}" for item in range(items)]
    seconds = rng.integers(0, days * 86_400, users * events_per_user)
    events = {
        "user_id": np.repeat(user_ids, events_per_user),
        "item_id": np.array(item_ids)[np.concatenate(chosen)],
        "timestamp": [START + timedelta(seconds=int(second)) for second in seconds],
    }
    price = np.round(rng.lognormal(2, 0.5, items), 2)
    catalogue = {
        "item_id": item_ids,
        "category": [f"c{code}" for code in category],
        "price": price,
        "cost": np.round(price * rng.uniform(0.3, 0.9, items), 2),
        "brand": np.where(rng.random(items) < 0.3, "Private", "National"),
    }
    people = {"user_id": user_ids, "age": 20 + 6 * (np.arange(users) % 8), "gender": ["F", "M"] * (users // 2)}
    return Shop(pl.DataFrame(events), pl.DataFrame(catalogue), pl.DataFrame(people))


def make_visits():
    """Each visitor comes once, looks at items of one theme, and orders two of them. Each theme has two sizes of one."""
    rng, rows = np.random.default_rng(0), []
    for visit in range(900):
        items = rng.integers(THEMES) * PER_THEME + rng.choice(PER_THEME, 4, replace=False)
        for step, (item, event) in enumerate(
            [*((item, "view") for item in items), *((item, "purchase") for item in items[:2])]
        ):
            time = START + timedelta(hours=3 * visit, minutes=step)
            rows.append((f"v{visit}", f"p{item:03}", event, time, f"o{visit}" if event == "purchase" else None))
    events = pl.DataFrame(rows, ["user_id", "item_id", "event", "time", "order_id"], orient="row")
    numbers = np.arange(THEMES * PER_THEME)
    items = {
        "item_id": [f"p{item:03}" for item in numbers],
        "category": [f"c{item // PER_THEME}-{item % 2}" for item in numbers],
        "item_group_id": [f"g{item - (item % PER_THEME == 1)}" for item in numbers],
    }
    return events, pl.DataFrame(items)


SIZES = ("XS", "S", "M", "L", "XL")
LINES, KINDS = ("alder", "birch", "cedar", "dune", "elm"), ("shirt", "jumper", "coat", "boot", "belt", "cap")


def make_clothes(users=150, orders=900, lines=LINES, parents=False, seed=0):
    """
    Each product, such as `alder-coat`, comes in five sizes, such as `alder-coat-M`. User `u007` favours line 7 % 5, and
    nine times in ten takes size 7 // 5 % 5. With `parents`, each product has a row of its own too.
    """
    rng, products = np.random.default_rng(seed), [f"{line}-{kind}" for line in lines for kind in KINDS]
    rows, events, appeal = [], [], rng.lognormal(0, 0.7, len(products))
    for product in products:
        about = {"category": product.split("-")[1], "price": round(rng.lognormal(3, 0.3), 2), "in_stock": True}
        name = product.replace("-", " ").capitalize()
        rows += [{"sku": product, "parent_sku": None, "name": name, "size": None, **about}] * parents
        for size in SIZES:
            rows.append(
                {"sku": f"{product}-{size}", "parent_sku": product, "name": f"{name} - {size}", "size": size, **about}
            )
    for order in range(orders):
        user, time = order % users, START + timedelta(seconds=int(rng.integers(200 * 86_400)))
        weights = appeal * np.where(np.arange(len(products)) // len(KINDS) == user % len(lines), 8, 1)
        for product in rng.choice(products, 2, replace=False, p=weights / weights.sum()):
            size = size_of(f"u{user}") if rng.random() < 0.9 else rng.choice(SIZES)
            events.append({"order_id": order, "user_id": f"u{user:03}", "sku": f"{product}-{size}", "timestamp": time})
    return pl.DataFrame(events), pl.DataFrame(rows)


def size_of(user_id):
    return SIZES[int(user_id[1:]) // 5 % 5]


def product_of(item_id):
    return "-".join(item_id.split("-")[:2])


def budget_for(share, rows):
    """One that has room for that share of a log, and cuts it into parts of an eighth."""
    costs = Costs(
        0, 0, 1000, 1000, 0, 0, part_row=1, slate=1, text_copies=0, min_events=1, max_part_rows=int(rows) // 8
    )
    return Budget(round(share * rows * costs.event), costs=costs)


def by_date(events):
    return events.with_columns(pl.col("timestamp").dt.date())
