"""The display study, in a made-up chain of stores whose displays have a known effect."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from purerec import read_dataset
from purerec.data.journey import StoreDisplays
from purerec.paper.display import fit_first_weeks, study_displays
from purerec.paper.display.regression import Cells, log_factor
from tests.shop import START

USERS, ITEMS, STORES, WEEKS = 240, 80, 6, 38


@pytest.fixture(scope="module")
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


def test_the_study_finds_the_true_factors_and_no_placebo(study):
    new, *known = study.rows
    assert new.measured.low < 2 < new.measured.high < 1.5 * new.measured.low
    assert all(row.measured.low < 1 < row.measured.high for row in known)
    assert all(row.placebo.low < 1 < row.placebo.high for row in study.rows)
    assert study.new_over_habit.low > 1
    assert study.by_rate.slope.low < 0 < study.by_rate.slope.high
    assert all(sorted(thirds) == thirds for thirds in study.by_formula.means)


def test_the_regression_is_poissons_with_both_sets_of_effects():
    from sklearn.linear_model import PoissonRegressor

    rng, (week, store) = np.random.default_rng(0), np.divmod(np.arange(80), 8)
    displayed, usual = rng.random(80) < 0.2 + 0.05 * store, rng.uniform(1, 3, 80)
    bought = rng.poisson(usual * (1 + store) * (1 + week % 3) * 1.5**displayed).astype(float)
    design = np.column_stack([displayed, np.eye(10)[week], np.eye(8)[store, 1:]])
    peer = PoissonRegressor(alpha=0, fit_intercept=False, tol=1e-10, max_iter=2000)
    peer.fit(design, bought / usual, sample_weight=usual)
    found = log_factor(Cells(bought, usual, displayed, week, store, cluster=week), clusters=10)
    assert found.value == pytest.approx(peer.coef_[0], abs=1e-3)
