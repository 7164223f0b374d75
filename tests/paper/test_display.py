"""The display study, in a made-up chain of stores whose displays have a known effect."""

import numpy as np
import pytest

from purerec.paper.display.regression import Cells, log_factor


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
