from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from purerec.response.heads.boosting import Boosting
from purerec.response.heads.examples import Examples
from purerec.response.heads.fitting import fit_head

PRIOR = dict.fromkeys("abcd", 0.0)


def examples(count, logit, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(4, count)).astype(np.float32)
    return Examples(features, rng.random(count) < expit(logit(features)), np.ones(count))


def linear_part(head, features):
    return head.intercept + head.weights @ np.clip(features, *head.bounds.T[:, :, None])


def leaves_reached(head, tree, features):
    node = np.zeros(features.shape[1], int)
    for _ in range(4):
        values = features[head.split_feature[tree, node], np.arange(len(node))]
        node = 2 * node + 1 + (values > head.split_threshold[tree, node])
    return node - 15


def test_each_leaf_is_a_newton_step_on_the_examples_that_reach_it_and_the_logit_is_their_sum():
    data = replace(examples(5001, lambda x: x[0] * x[1] - 1, seed=0), weight=np.linspace(0.5, 3, 5001))
    data.features[2] = data.features[2].round()  # Ties must fall on the same side in training and in use.
    head = fit_head([data], PRIOR, 0, Boosting(trees=20, learning_rate=0.3))
    logits = linear_part(head, data.features)
    assert len(head.leaves) == 20
    for tree, leaves in enumerate(head.leaves):
        reached, chance = leaves_reached(head, tree, data.features), expit(logits)
        gradient = np.bincount(reached, data.weight * (chance - data.label), 16)
        hessian = np.bincount(reached, data.weight * chance * (1 - chance), 16)
        np.testing.assert_allclose(leaves, -0.3 * gradient / (hessian + 50), atol=1e-5)
        assert hessian[hessian > 0].min() > 9.99
        logits = logits + leaves[reached]
    np.testing.assert_allclose(head.logit(data.features, 5001), logits, atol=1e-5)


def test_a_large_set_in_parts_is_learnt_as_well_as_by_scikit_learn_and_stays_calibrated():
    def truth(x):
        return x[0] * x[1] + 1.5 * x[2] + (x[3] > 1) - 4

    parts, fresh = [examples(100_000, truth, seed) for seed in range(3)], examples(50_000, truth, 3).features
    ours, true = fit_head(parts, PRIOR, 0, Boosting()).probability(fresh, 50_000), expit(truth(fresh))
    peer = HistGradientBoostingClassifier(max_depth=4, learning_rate=0.2, max_iter=50, early_stopping=False)
    peer.fit(parts[0].features.T, parts[0].label)

    def expected_loss(chances):
        return log_loss(np.repeat([1, 0], 50_000), np.tile(chances, 2), sample_weight=np.append(true, 1 - true))

    assert expected_loss(ours) < min(expected_loss(peer.predict_proba(fresh.T)[:, 1]), 1.03 * expected_loss(true))
    assert ours.sum() == pytest.approx(true.sum(), rel=0.03)


def test_validation_stops_trees_that_learn_only_noise():
    train, validation = (examples(20_000, lambda x: x[0] - 2, seed) for seed in (7, 8))
    assert len(fit_head([train], PRIOR, 0, Boosting(), [validation]).leaves) < 10


def test_features_that_never_vary_give_the_overall_rate():
    data = examples(5000, lambda x: np.full(5000, -1), seed=9)
    data.features[:] = 2
    head = fit_head([data], PRIOR, 0, Boosting())
    assert head.probability(data.features, 1)[0] == pytest.approx(data.label.mean(), rel=0.01)


def test_thinned_negatives_leave_the_coefficients_right():
    data = examples(200_000, lambda x: 1.5 * x[0] - 0.5 * x[2] - 4, seed=1)
    head = fit_head([data.thinned(np.where(data.label, 1, 0.1), np.random.default_rng(0))], PRIOR, seed=0)
    np.testing.assert_allclose([head.intercept, *head.weights], [-4, 1.5, 0, -0.5, 0], atol=0.08)


def test_trees_learn_what_the_linear_part_cannot():
    def truth(x):
        return np.abs(x[0]) * 2 - 3

    head = fit_head([examples(20_000, truth, 2)], PRIOR, 0, Boosting(), [examples(5000, truth, 3)])
    fresh = examples(1000, truth, 4).features
    assert np.abs(head.probability(fresh, 1000) - expit(truth(fresh))).mean() < 0.03


def test_a_head_does_not_extrapolate_on_what_training_hardly_saw():
    data = examples(20_000, lambda x: x[0] - 3, seed=5)
    data.features[1] = np.arange(20_000) < 3
    head = fit_head([data], PRIOR | {"b": 0.3}, seed=0)
    usual, rare, far = head.probability(np.array([[0, 0, 0, 0], [0, 9, 0, 0], [50, 0, 0, 0]], np.float32).T, 3)
    assert rare == usual
    assert expit(0) < far < expit(2)


def test_an_item_with_no_events_gets_the_linear_part_alone():
    data = examples(20_000, lambda x: np.abs(x[0]) * 2 - 3, seed=6)
    data.features[3] = np.arange(20_000) % 4 == 0
    head = fit_head([data], dict.fromkeys(["a", "b", "c", "item_new"], 0.0), 0, Boosting(trees=20))
    from_trees = np.abs(head.logit(data.features, 20_000) - linear_part(head, data.features))
    assert from_trees[::4].max() < 1e-5 < 0.3 < from_trees[1::4].mean()
