"""A calibrated logit from features: a linear part, and boosted trees for what it misses."""

from dataclasses import dataclass

import numpy as np

from purerec.runtime.arrays import Floats, Floats32, Ints32
from purerec.runtime.compiled import kernel

DEPTH = 4
_CHUNK = 256  # columns whose features stay in the nearest cache while every tree reads them
_LOGIT_RANGE = -25.0, 12.0


@dataclass(frozen=True)
class Head:
    """Trees are complete, with node i's children at 2i + 1 and 2i + 2. A feature above the threshold goes right."""

    intercept: float
    weights: Floats32  # (features,)
    split_feature: Ints32  # (trees, 15)
    split_threshold: Floats32  # (trees, 15)
    leaves: Floats32  # (trees, 16)

    def logit(self, features: Floats32, columns: int) -> Floats32:
        """`features` is (features, at least `columns`)."""
        logits = np.full(columns, self.intercept, np.float32)
        _add_terms(features, self.weights, (self.split_feature, self.split_threshold, self.leaves), logits)
        return logits

    def probability(self, features: Floats32, columns: int) -> Floats:
        return 1 / (1 + np.exp(-np.clip(self.logit(features, columns), *_LOGIT_RANGE), dtype=np.float64))


@kernel
def _add_terms(
    features: Floats32, weights: Floats32, trees: tuple[Ints32, Floats32, Floats32], logits: Floats32
) -> None:
    split_feature, split_threshold, leaves = trees
    chunk = np.zeros((len(weights), _CHUNK), np.float32)
    sums = np.empty(_CHUNK, np.float32)
    for start in range(0, len(logits), _CHUNK):
        size = min(_CHUNK, len(logits) - start)
        for column in range(_CHUNK):
            sums[column] = 0
        for feature in range(len(weights)):
            source = features[feature, start : start + size]
            for column in range(size):
                chunk[feature, column] = source[column]
                sums[column] += weights[feature] * source[column]
        for tree in range(len(leaves)):
            _add_tree(chunk, split_feature[tree], split_threshold[tree], leaves[tree], sums)
        for column in range(size):
            logits[start + column] += sums[column]


@kernel
def _add_tree(x: Floats32, feature: Ints32, threshold: Floats32, leaf: Floats32, sums: Floats32) -> None:
    """Test every node and select among the answers. With no branch to follow, a loop does many columns a step."""
    f0, f1, f2, f3, f4, f5, f6, f7, f8, f9, f10, f11, f12, f13, f14 = feature
    t0, t1, t2, t3, t4, t5, t6, t7, t8, t9, t10, t11, t12, t13, t14 = threshold
    l0, l1, l2, l3, l4, l5, l6, l7, l8, l9, l10, l11, l12, l13, l14, l15 = leaf
    for i in range(_CHUNK):
        n7 = l1 if x[f7, i] > t7 else l0
        n8 = l3 if x[f8, i] > t8 else l2
        n9 = l5 if x[f9, i] > t9 else l4
        n10 = l7 if x[f10, i] > t10 else l6
        n11 = l9 if x[f11, i] > t11 else l8
        n12 = l11 if x[f12, i] > t12 else l10
        n13 = l13 if x[f13, i] > t13 else l12
        n14 = l15 if x[f14, i] > t14 else l14
        n3 = n8 if x[f3, i] > t3 else n7
        n4 = n10 if x[f4, i] > t4 else n9
        n5 = n12 if x[f5, i] > t5 else n11
        n6 = n14 if x[f6, i] > t6 else n13
        n1 = n4 if x[f1, i] > t1 else n3
        n2 = n6 if x[f2, i] > t2 else n5
        sums[i] += n2 if x[f0, i] > t0 else n1
