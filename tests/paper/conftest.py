from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from purerec import read_dataset
from purerec.data.journey import StoreDisplays
from purerec.paper.display import fit_first_weeks, study_displays
from tests.shop import START

USERS, ITEMS, STORES, WEEKS = 240, 80, 6, 38


@pytest.fixture(scope="session")
def study():
    """Display doubles the rate of a product that a household has not bought, and does nothing for the others.

    Products are displayed in the weeks and the stores in which they sell best anyway, which a plain ratio would credit.
    """
    rng, store = np.random.default_rng(0), np.arange(USERS) % STORES
    season, local = rng.lognormal(0, 0.4, (WEEKS, 1, ITEMS)), rng.lognormal(0, 0.4, (STORES, ITEMS))
    displayed = rng.random((WEEKS, STORES, ITEMS)) < 0.3 * season * local
    liking, had, lines = rng.gamma(0.3, 0.08, (USERS, ITEMS)), np.zeros((USERS, ITEMS), bool), []
    for week in range(WEEKS):
        rate = liking * (season[week] * local)[store] * (1 + (displayed[week, store] & ~had))
        user, item = np.nonzero(rng.random(rate.shape) < rate)
        had[user, item] = True
        columns = {"user_id": user.astype(str), "item_id": item.astype(str), "store_id": store[user], "week": week + 1}
        lines.append(pl.DataFrame(columns).with_columns(time=START + timedelta(weeks=week)))
    sales, (week, place, item) = pl.concat(lines), displayed.nonzero()
    promotions = pl.DataFrame({"item_id": item.astype(str), "store_id": place, "week": week + 1})
    displays = StoreDisplays(sales, promotions.with_columns(displayed=True, mailed=False))
    items = pl.DataFrame({"item_id": np.arange(ITEMS), "category": np.arange(ITEMS) % 40})
    dataset = read_dataset(sales.select("user_id", "item_id", "time"), items)
    return study_displays(fit_first_weeks(dataset, displays, 0), displays)
