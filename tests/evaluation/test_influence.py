import math

import numpy as np
import pytest

from purerec.evaluation.experiments.influence import Contrasts, estimate_influence


def experiment(influence, slot_decay=0.0, users=60_000, seed=0):
    """Two arms over 6 items a user. The second favours items with a large effect, and ranks them higher.

    The response model underrates just those items, which a comparison of unlike items would take for influence.
    """
    random = np.random.default_rng(seed)
    appeal = random.random((users, 6))
    effects = np.stack([0.4 * appeal, 0.4 * appeal + 0.3 * random.random((users, 6))])
    chances = np.stack([0.9 - 0.5 * appeal, 0.4 + 0.5 * appeal])
    first_slots = random.integers(2, 7, (users, 6))
    log_slots = np.log([first_slots, first_slots - (random.random((users, 6)) < 0.5)])
    predicted = random.uniform(0.05, 0.2, (users, 6))
    mine = random.integers(2, size=users), np.arange(users)
    truth = predicted * (0.5 + 2 * appeal) * (1 + influence * effects[mine]) * np.exp(-slot_decay * log_slots[mine])
    shown = random.random((users, 6)) < chances[mine]
    responded = random.random((users, 6)) < truth
    effect, log_slot = (np.average(each, axis=0, weights=chances)[shown] for each in (effects, log_slots))
    here = effects[mine][shown], log_slots[mine][shown]
    return Contrasts(shown.nonzero()[0], responded[shown] * 1.0, predicted[shown], here[0], effect, here[1], log_slot)


@pytest.mark.parametrize("slot_decay", [0.0, 0.7])
@pytest.mark.parametrize("influence", [0.0, 0.5, 1.0])
def test_the_truth_is_found_despite_model_error_and_position_bias(influence, slot_decay):
    estimate = estimate_influence(experiment(influence, slot_decay))
    assert estimate.high - estimate.low < 0.9
    assert abs(estimate.value - influence) < 0.75 * (estimate.high - estimate.low)


def test_intervals_cover_the_truth():
    estimates = [estimate_influence(experiment(0.5, 0.3, users=3000, seed=seed)) for seed in range(200)]
    assert 0.91 <= np.mean([estimate.low <= 0.5 <= estimate.high for estimate in estimates]) <= 0.99


def test_arms_that_never_differ_measure_nothing():
    rows = experiment(1.0, users=100)
    same = Contrasts(**vars(rows) | {"usual_effect": rows.effect})
    assert math.isnan(estimate_influence(same).value)
