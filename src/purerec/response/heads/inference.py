"""A calibrated logit from features: a linear part, and boosted trees for what it misses."""

from dataclasses import dataclass, replace

import numpy as np

from purerec.policy import aligned
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints32
from purerec.runtime.jit import formula, kernel
from purerec.runtime.jit.simd import Lanes, filler, if_less, loader, store

DEPTH = 4
NODES = 2**DEPTH - 1
_WIDTH = 64
_load, _fill = loader(_WIDTH), filler(_WIDTH)
_Linear = tuple[float, Floats32, Floats32]  # the intercept, the weights and the bounds
_Trees = tuple[Ints32, Floats32, Floats32]  # the split features, the thresholds and the leaves
_MIN_LOGIT, _MAX_LOGIT = np.float32(-25), np.float32(12)
# Trees learn from items with events, and only add noise for one with none. Where this feature is 1, they are left out.
_LINEAR_ONLY = "item_new"


@dataclass(frozen=True)
class Head:
    """Trees are complete, with node i's children at 2i + 1 and 2i + 2. A feature above the threshold goes right."""

    features: tuple[str, ...]  # their names, in the order of the rows that it reads
    intercept: float
    weights: Floats32  # (features,)
    bounds: Floats32  # (features, 2): a value outside what training saw counts as the nearest one inside
    split_feature: Ints32  # (trees, 15)
    split_threshold: Floats32  # (trees, 15)
    leaves: Floats32  # (trees, 16)

    def arranged(self, names: tuple[str, ...]) -> "Head":
        """The same function of features in another order, among which may be some that it does not use."""
        rows, weights = np.array(list(map(names.index, self.features)), np.int32), np.zeros(len(names), np.float32)
        bounds = np.zeros((len(names), 2), np.float32)
        weights[rows], bounds[rows] = self.weights, self.bounds
        return replace(self, features=names, weights=weights, bounds=bounds, split_feature=rows[self.split_feature])

    def logit(self, features: Floats32, columns: int) -> Floats32:
        """`features` is (features, at least `columns`)."""
        logits, terms = np.empty(columns, np.float32), (float(self.intercept), self.weights, self.bounds)
        trees = self.split_feature, self.split_threshold, self.leaves
        _sum_terms(np.ascontiguousarray(features), terms, trees, self._linear_only_row, logits)
        return logits

    def probability(self, features: Floats32, columns: int) -> Floats:
        logits = np.minimum(np.maximum(self.logit(features, columns), _MIN_LOGIT), _MAX_LOGIT)
        return 1 / (1 + np.exp(-logits, dtype=np.float64))

    def linear_only(self, features: Floats32) -> Flags:
        row = self._linear_only_row
        return np.zeros(features.shape[1], np.bool_) if row < 0 else features[row] == 1

    @property
    def _linear_only_row(self) -> int:
        return self.features.index(_LINEAR_ONLY) if _LINEAR_ONLY in self.features else -1


@kernel
def _sum_terms(features: Floats32, linear: _Linear, trees: _Trees, linear_only: int, logits: Floats32) -> None:
    """Every node of a tree is tested, and selects among its children. With no branch to follow, lanes go in step."""
    intercept, weights, bounds = linear
    columns = aligned((len(weights), _WIDTH), weights.dtype)
    for start in range(0, len(logits), _WIDTH):
        sums = _fill(np.float32(intercept))
        for feature in range(len(weights)):
            values = _load(features, (feature, start), len(logits))
            store(columns, (feature, 0), _WIDTH, values)
            low, high = _fill(bounds[feature, 0]), _fill(bounds[feature, 1])
            sums += weights[feature] * if_less(values, low, low, if_less(high, values, high, values))
        without_trees = sums
        for tree in range(len(trees[0])):
            left, right = _half(columns, trees, tree, 1), _half(columns, trees, tree, 2)
            sums += _choose(columns, trees, (tree, 0), left, right)
        if linear_only >= 0:
            sums = if_less(_load(columns, (linear_only, 0), _WIDTH), 1.0, sums, without_trees)
        store(logits, start, len(logits), sums)


@formula
def _half(columns: Floats32, trees: _Trees, tree: int, node: int) -> Lanes:
    left, right = _quarter(columns, trees, tree, 2 * node + 1), _quarter(columns, trees, tree, 2 * node + 2)
    return _choose(columns, trees, (tree, node), left, right)


@formula
def _quarter(columns: Floats32, trees: _Trees, tree: int, node: int) -> Lanes:
    leaves, first = trees[2], 4 * node + 3 - NODES
    left = _choose(columns, trees, (tree, 2 * node + 1), _fill(leaves[tree, first]), _fill(leaves[tree, first + 1]))
    right = _choose(
        columns, trees, (tree, 2 * node + 2), _fill(leaves[tree, first + 2]), _fill(leaves[tree, first + 3])
    )
    return _choose(columns, trees, (tree, node), left, right)


@formula
def _choose(columns: Floats32, trees: _Trees, node: tuple[int, int], left: Lanes, right: Lanes) -> Lanes:
    return if_less(trees[1][node], _load(columns, (trees[0][node], 0), _WIDTH), right, left)
