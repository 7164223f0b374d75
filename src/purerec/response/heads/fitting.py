"""Fitting a head: a logistic regression that starts from common sense, then boosted trees if validation likes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from purerec.response.heads.inference import DEPTH, NODES, Head
from purerec.runtime.arrays import Flags, Floats, Floats32
from purerec.runtime.extras import needs_openmp
from purerec.runtime.threads import available_threads

_PRIOR_STRENGTH = 30.0
_LINEAR_ROWS, _COMPARED_ROWS = 200_000, 50_000
_MIN_POSITIVES_FOR_TREES = 300
_FEW_EXAMPLES = 20
_PATIENCE = 15
_BOOSTING = {
    "objective": "binary",
    "learning_rate": 0.2,
    "extra_trees": True,
    "max_depth": DEPTH,
    "num_leaves": 2**DEPTH,
    "max_bin": 63,
    "min_sum_hessian_in_leaf": 10.0,
    "lambda_l2": 50.0,
    "feature_fraction": 0.6,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Examples:
    features: Floats32  # (features, examples)
    label: Flags
    weight: Floats

    @classmethod
    def empty(cls, features: int) -> "Examples":
        return cls(np.empty((features, 0), np.float32), np.empty(0, np.bool_), np.empty(0))

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(
            np.concatenate([part.features for part in parts], axis=1),
            np.concatenate([part.label for part in parts]),
            np.concatenate([part.weight for part in parts]),
        )

    def thinned(self, keep: Floats | float, rng: np.random.Generator) -> "Examples":
        """Keep each example with chance `keep`, and weigh it up to match, so that calibration holds."""
        kept = rng.random(len(self.label)) < keep
        return Examples(np.compress(kept, self.features, axis=1), self.label[kept], (self.weight / keep)[kept])


def fit_head(
    train: Examples,
    prior: Mapping[str, float],
    trees: int | Examples,
    seed: int,
    boosting: Mapping[str, object] | None = None,
    most_trees: int = 150,
) -> Head:
    """`prior` names the features in order, each with its weight's expected value per standard deviation.

    `trees` is a count, or examples to set it by, up to `most_trees`. `boosting` overrides LightGBM's settings.
    """
    rng = np.random.default_rng(seed)
    head = _fit_linear(train.thinned(min(1.0, _LINEAR_ROWS / max(len(train.label), 1)), rng), prior)
    too_few = train.label.sum() < _MIN_POSITIVES_FOR_TREES or (isinstance(trees, Examples) and not trees.label.any())
    settings = {**_BOOSTING, **(boosting or {}), "seed": seed % 2**31, "num_threads": available_threads()}
    return head if too_few or trees == 0 else _boost(head, train, trees, settings, most_trees)


def linear_loss(examples: Examples) -> float:
    """The log loss that a logistic regression reaches on these examples, or on as many of them as it takes."""
    examples = examples.thinned(min(1.0, _COMPARED_ROWS / max(len(examples.label), 1)), np.random.default_rng(0))
    head = _fit_linear(examples, dict.fromkeys(map(str, range(len(examples.features))), 0.0))
    logits = head.logit(examples.features, len(examples.label))
    return float(examples.weight @ np.logaddexp(0, np.where(examples.label, -logits, logits)))


def _fit_linear(examples: Examples, prior: Mapping[str, float]) -> Head:
    """Newton's method on the log loss, with a Gaussian prior that decides whatever a small log cannot."""
    count = max(len(examples.label), 1)
    design = np.ones((len(prior) + 1, len(examples.label)))
    bounds = _bounds(examples.features)
    design[1:] = np.clip(examples.features, bounds[:, :1], bounds[:, 1:])
    centre = design[1:].sum(axis=1) / count
    design[1:] -= centre[:, None]
    spread = np.sqrt(np.einsum("ij,ij->i", design[1:], design[1:]) / count)
    scale = np.where(spread > 1e-4 * np.abs(centre) + 1e-12, spread, np.inf if len(examples.label) else 1.0)
    design[1:] /= scale[:, None]
    odds = (examples.weight[examples.label].sum() + 0.5) / (examples.weight[~examples.label].sum() + 5)
    expected = np.array([np.log(odds), *prior.values()])
    strength = np.concatenate(([0.1], np.full(len(prior), _PRIOR_STRENGTH)))
    coefficients = expected.copy()
    for _ in range(40):
        probability = expit(coefficients @ design)
        gradient = design @ (examples.weight * (probability - examples.label)) + strength * (coefficients - expected)
        rooted = design * np.sqrt(examples.weight * probability * (1 - probability))
        step = np.linalg.solve(rooted @ rooted.T + np.diag(strength), gradient)
        coefficients -= step / max(1.0, np.sqrt(np.sum((step @ design) ** 2) / count))
        if np.abs(step).max() < 1e-3:
            break
    weights = coefficients[1:] / scale
    no_nodes = np.empty((0, NODES), np.float32)
    return Head(
        tuple(prior),
        float(coefficients[0] - weights @ centre),
        weights.astype(np.float32),
        bounds,
        no_nodes.astype(np.int32),
        no_nodes,
        np.empty((0, NODES + 1), np.float32),
    )


def _bounds(features: Floats32) -> Floats32:
    """Each feature's range without its few most extreme values, widened by its spread within that."""
    count = features.shape[1]
    if not count:
        return np.tile(np.array([-np.inf, np.inf], np.float32), (len(features), 1))
    few = min(_FEW_EXAMPLES, count // 100)
    bounds = np.sort(features, axis=1)[:, [few, -few - 1]]
    spread = np.clip(features, bounds[:, :1], bounds[:, 1:]).std(axis=1, keepdims=True)
    return np.ascontiguousarray(bounds + spread * [-1, 1], np.float32)


def _boost(linear: Head, train: Examples, trees: int | Examples, settings: dict[str, object], most_trees: int) -> Head:
    with needs_openmp("LightGBM"):
        import lightgbm

    def dataset(examples: Examples, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        start = linear.logit(examples.features, len(examples.label))
        weight = np.where(linear.linear_only(examples.features), 0, examples.weight)
        return lightgbm.Dataset(
            examples.features.T, examples.label, weight=weight, init_score=start, reference=reference
        )

    rows = dataset(train)
    if isinstance(trees, Examples):
        stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
        booster = lightgbm.train(settings, rows, most_trees, [dataset(trees, rows)], callbacks=[stopping])
    else:
        booster = lightgbm.train(settings, rows, trees)
    return with_trees(linear, [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])


def with_trees(linear: Head, roots: Sequence[dict[str, Any]]) -> Head:
    """Lay LightGBM's trees out complete. Below an early leaf, every path ends in that leaf's value."""
    feature = np.zeros((len(roots), NODES), np.int32)
    threshold = np.zeros((len(roots), NODES))
    leaves = np.zeros((len(roots), NODES + 1), np.float32)
    for tree, root in enumerate(roots):
        nodes = [root]
        for place in range(NODES):
            node = nodes[place]
            feature[tree, place], threshold[tree, place] = node.get("split_feature", 0), node.get("threshold", 0.0)
            nodes += [node.get("left_child", node), node.get("right_child", node)]
        leaves[tree] = [node["leaf_value"] for node in nodes[NODES:]]
    # Round down, so that a float32 feature exceeds the stored threshold exactly when it exceeds LightGBM's.
    stored = threshold.astype(np.float32)
    stored = np.where(stored > threshold, np.nextafter(stored, np.float32(-np.inf)), stored)
    return replace(linear, split_feature=feature, split_threshold=stored, leaves=leaves)
