import lightgbm
import numpy as np
from scipy.special import expit

from purerec.response.heads.fitting import Examples, fit_head, with_trees

PRIOR = dict.fromkeys("abcd", 0.0)


def examples(count, logit, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(4, count)).astype(np.float32)
    return Examples(features, rng.random(count) < expit(logit(features)), np.ones(count))


def test_the_kernel_gives_lightgbms_own_predictions():
    data = examples(3001, lambda x: x[0] * x[1] - 1, seed=0)
    settings = {"objective": "binary", "max_depth": 4, "num_leaves": 11, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(data.features.T, data.label), 20)
    linear = fit_head(data, PRIOR, 0, seed=0)
    head = with_trees(linear, [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])
    inside = np.clip(data.features, *linear.bounds.T[:, :, None])
    expected = linear.intercept + linear.weights @ inside + booster.predict(data.features.T, raw_score=True)
    np.testing.assert_allclose(head.logit(data.features, 3001), expected, atol=1e-5)


def test_thinned_negatives_leave_the_coefficients_right():
    data = examples(200_000, lambda x: 1.5 * x[0] - 0.5 * x[2] - 4, seed=1)
    head = fit_head(data.thinned(np.where(data.label, 1, 0.1), np.random.default_rng(0)), PRIOR, 0, seed=0)
    np.testing.assert_allclose([head.intercept, *head.weights], [-4, 1.5, 0, -0.5, 0], atol=0.08)


def test_trees_learn_what_the_linear_part_cannot():
    def truth(x):
        return np.abs(x[0]) * 2 - 3

    head = fit_head(examples(20_000, truth, 2), PRIOR, examples(5000, truth, 3), seed=0)
    fresh = examples(1000, truth, 4).features
    assert np.abs(head.probability(fresh, 1000) - expit(truth(fresh))).mean() < 0.03


def test_a_head_does_not_extrapolate_on_what_training_hardly_saw():
    data = examples(20_000, lambda x: x[0] - 3, seed=5)
    data.features[1] = np.arange(20_000) < 3
    head = fit_head(data, PRIOR | {"b": 0.3}, 0, seed=0)
    usual, rare, far = head.probability(np.array([[0, 0, 0, 0], [0, 9, 0, 0], [50, 0, 0, 0]], np.float32).T, 3)
    assert rare == usual
    assert expit(0) < far < expit(2)


def test_an_item_with_no_events_gets_the_linear_part_alone():
    data = examples(20_000, lambda x: np.abs(x[0]) * 2 - 3, seed=6)
    data.features[3] = np.arange(20_000) % 4 == 0
    head = fit_head(data, dict.fromkeys(["a", "b", "c", "item_new"], 0.0), 20, seed=0)
    inside = np.clip(data.features, *head.bounds.T[:, :, None])
    from_trees = np.abs(head.logit(data.features, 20_000) - head.intercept - head.weights @ inside)
    assert from_trees[::4].max() < 1e-5 < 0.3 < from_trees[1::4].mean()
