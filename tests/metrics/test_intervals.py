import math

import numpy as np
import pytest
from scipy import stats

from purerec.metrics.intervals import Interval, lift_intervals, mean_interval, ratio_interval


def test_a_large_normal_sample_gets_students_interval():
    values = np.random.default_rng(0).normal(3, 2, 5000)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    interval = mean_interval(values)
    assert interval.value == pytest.approx(values.mean())
    assert (interval.low, interval.high) == pytest.approx((low, high), abs=0.03 * (high - low))


@pytest.mark.parametrize("events", [0, 1, 5, 40])
def test_rare_events_get_the_jeffreys_interval(events):
    values = np.arange(10_000) < events
    interval = ratio_interval(values, np.ones(10_000), unseen=(0, 1))
    low, high = stats.beta.ppf([0.025, 0.975], events + 0.5, 10_000 - events + 0.5)
    assert (interval.low, interval.high) == pytest.approx((low, high), abs=0.04 * high)


def test_a_ratio_gets_the_delta_methods_interval():
    random = np.random.default_rng(1)
    bottoms = random.uniform(1, 9, 4000)
    tops = 2 * bottoms + random.normal(size=4000)
    interval = ratio_interval(tops, bottoms)
    error = np.linalg.norm(tops - interval.value * bottoms) / bottoms.sum()
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * error, rel=0.04)


def test_values_that_are_all_zero_leave_no_doubt():
    assert mean_interval(np.zeros(500)) == Interval(0, 0, 0)


def test_a_lift_gets_welchs_interval():
    random = np.random.default_rng(3)
    treated, control = random.normal(11, 3, 3000), random.normal(10, 1, 800)
    low, high = stats.ttest_ind(treated, control, equal_var=False).confidence_interval()
    lift, share = lift_intervals(treated, control)
    assert (lift.low, lift.high) == pytest.approx((low, high), abs=0.03 * (high - low))
    assert share.low < share.value == pytest.approx(treated.mean() / control.mean() - 1)


def test_too_few_units_set_no_limits():
    assert mean_interval([4.0]) == Interval(4.0, -math.inf, math.inf)
    assert math.isnan(mean_interval([]).value)
    share = lift_intervals([1, 2], [0, 0])[1]
    assert math.isnan(share.value) and (share.low, share.high) == (-math.inf, math.inf)


def test_skewed_revenue_is_covered():
    random = np.random.default_rng(4)
    samples = (random.random((400, 600)) < 0.1) * random.exponential(size=(400, 600))
    covered = [interval.low <= 0.1 <= interval.high for interval in map(mean_interval, samples)]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_a_lift_over_a_small_holdout_is_covered_although_a_few_orders_hold_most_revenue():
    random, covered = np.random.default_rng(5), []
    for _ in range(200):
        treated, holdout = (
            (random.random(users) < rate) * random.lognormal(0, 2, users) for users, rate in ((3600, 0.13), (400, 0.1))
        )
        lift, share = lift_intervals(treated, holdout)
        covered.append((lift.low <= 0.03 * math.exp(2) <= lift.high, share.low <= 0.3 <= share.high))
    assert all(0.92 <= share < 0.99 for share in np.mean(covered, axis=0))
