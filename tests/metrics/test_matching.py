import numpy as np
import pytest
from scipy.sparse import csr_array

from purerec.metrics.calibration import Trials, reliability
from purerec.metrics.matching import GroundTruth, Score, ShownItems, Tally

SECOND = 1 / np.log2(3)


@pytest.fixture
def truth():
    hits = np.array([[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]], bool)
    seen = np.array([[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]], bool)
    return GroundTruth(csr_array(hits), csr_array(hits * [2.0, 3.0, 5.0, 7.0]), csr_array(seen), np.array([3, 1, 0]))


def tally(truth, rows):
    return Tally(truth, k=2).add(ShownItems(*map(np.array, zip(*rows, strict=True))))


def test_a_random_policy_is_scored_in_expectation(truth):
    rows = [(0, 0, 1.0, 1.0), (0, 1, 0.75, 0.75 * SECOND), (0, 2, 0.25, 0.25 * SECOND)]
    rows += [(1, 2, 0.5, 0.5), (1, 0, 0.5, 0.5), (1, 1, 1.0, SECOND), (2, 0, 1.0, 1.0), (2, 1, 1.0, SECOND)]
    mixed = tally(truth, rows)
    score = Score.of(mixed, mixed)
    assert score.means["hits"].value == pytest.approx((1.25 + 1) / 3)
    assert score.means["value"].value == pytest.approx((2 + 0.25 * 5 + 3) / 3)
    assert score.means["ndcg"].value == pytest.approx(((1 + 0.25 * SECOND) / (1 + SECOND) + SECOND) / 2)
    assert score.new_share.value == pytest.approx(5 / 6)
    assert score.distinct_items == pytest.approx(2 + 1 - 0.75 * 0.5)
    assert score.reach == pytest.approx(8 / 3)


def test_differences_are_from_the_reference(truth):
    score = Score.of(tally(truth, [(0, 2, 1.0, 1.0)]), reference=tally(truth, [(0, 0, 1.0, 1.0)]))
    assert score.differences["value"].value == pytest.approx(1.0)
    assert score.lifts["value"].value == pytest.approx(1.5)
    assert score.lifts["value"].high == np.inf  # one matched user tells nothing of the spread


def test_no_hit_in_a_small_sample_is_not_certainty_of_none(truth):
    missed = tally(truth, [(0, 3, 1.0, 1.0)])
    means = Score.of(missed, missed).means
    assert means["hits"].value == means["hits"].low == 0 < means["hits"].high
    assert means["value"].high == np.inf


def test_a_policy_with_no_hit_may_still_have_some_against_one_with_a_few():
    hits = csr_array(np.arange(40).reshape(20, 2) % 4 == 0)
    truth = GroundTruth(hits, 1.0 * hits, hits, hits.sum(axis=1))
    first, second = (tally(truth, [(user, item, 1.0, 1.0) for user in range(20)]) for item in (0, 1))
    lift = Score.of(second, first).lifts["hits"]
    assert lift.value == -1 and -0.9 < lift.high < -0.5


@pytest.mark.parametrize("truth_over_prediction", [1.0, 0.5])
def test_reliability_finds_the_true_rates(truth_over_prediction):
    rng = np.random.default_rng(0)
    predicted = rng.beta(1, 9, 100_000)
    successes = 1.0 * (rng.random(len(predicted)) < truth_over_prediction * predicted)
    bins = reliability(Trials(np.arange(len(predicted)) // 50, predicted, np.ones(len(predicted)), successes))
    assert sum(rate.trials for rate in bins) == len(predicted)
    assert [rate.predicted for rate in bins] == sorted(rate.predicted for rate in bins)
    covered = [rate.observed.low < truth_over_prediction * rate.predicted < rate.observed.high for rate in bins]
    assert sum(covered) >= len(bins) - 2 >= 8
    assert all(rate.observed.high < 1.2 * rate.observed.value for rate in bins)
