"""Gradient boosting of extremely randomised trees, under the log loss.

Each node draws one threshold for each of some features, and splits on the best. That needs one masked sum for each,
which runs in SIMD. Boosting libraries build a whole histogram to read that one sum, and take several times as long.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from purerec.policy import aligned
from purerec.response.heads.examples import Examples
from purerec.response.heads.inference import DEPTH, NODES, Head
from purerec.runtime.arrays import Floats, Floats32, Ints
from purerec.runtime.jit import vector_kernel

_THRESHOLDS, _THRESHOLD_EXAMPLES = 63, 30_000
_NO_THRESHOLD = np.finfo(np.float32).max  # No value exceeds it.
_MIN_HESSIAN, _L2_PENALTY = 10.0, 50.0
_ENOUGH_EXAMPLES = 100_000  # A smaller set is not thinned.
_MIN_KEPT, _KEPT_PER_GRADIENT = 0.05, 3.0
_PATIENCE = 15
_MAX_LOGIT = 30
_BLOCK = 2048  # examples, whose gradients stay in the first-level cache


@dataclass(frozen=True)
class Boosting:
    trees: int = 150  # Validation may stop sooner.
    learning_rate: float = 0.2
    feature_fraction: float = 0.6


class _Rows(NamedTuple):
    """Examples as the kernels read them."""

    bins: np.ndarray  # uint8 (features, examples): how many of its feature's thresholds each value exceeds
    label: Floats32
    weight: Floats32
    odds: Floats32  # of a response, by the model so far
    gradient: Floats32
    hessian: Floats32
    node: np.ndarray  # uint8: where each example is in the latest tree, counted from the left of its level

    @classmethod
    def of(cls, parts: Iterable[Examples], linear: Head, thresholds: Floats32) -> "_Rows":
        def columns(part: Examples) -> tuple[np.ndarray, ...]:
            bins = _bins(np.ascontiguousarray(part.features), thresholds)
            weight = np.where(linear.linear_only(part.features), 0, part.weight).astype(np.float32)
            odds = np.exp(linear.logit(part.features, len(part.label)).clip(-_MAX_LOGIT, _MAX_LOGIT))
            return bins, part.label.astype(np.float32), weight, odds

        bins, label, weight, odds = map(np.hstack, zip(*map(columns, parts), strict=True))
        gradient, hessian = np.empty((2, len(label)), np.float32)
        rows = cls(bins, label, weight, odds, gradient, hessian, node=np.zeros(len(label), np.uint8))
        rows.add_leaves(np.zeros(NODES + 1, np.float32))
        return rows

    def add_leaves(self, leaves: Floats32) -> None:
        """Add each example's leaf to its logit, and put it back at the root."""
        _update_gradients(self, np.exp(leaves))
        self.node[:] = 0

    def loss(self) -> float:
        losses = np.log1p(self.odds) - self.label * np.log(self.odds)
        return float(np.sum(self.weight * losses, dtype=np.float64))


class _Splits(NamedTuple):
    """By node, in the order of `Head`. An example goes right if its bin of `feature` is above `bin`."""

    feature: Ints
    bin: Ints


def with_trees(
    linear: Head, train: Sequence[Examples], validation: Sequence[Examples], boosting: Boosting, seed: int
) -> Head:
    """Add trees to a linear head: as many as lower the loss on `validation`, or all if that has no part."""
    rng = np.random.default_rng(seed)
    sample = Examples.sampled(train, _THRESHOLD_EXAMPLES, rng)
    thresholds = np.array([_thresholds(values) for values in sample.features])
    counts = (thresholds < _NO_THRESHOLD).sum(axis=1)
    if not counts.any():
        return linear
    rows = _Rows.of(_without_easy_negatives(train, linear, rng), linear, thresholds)
    held_out = _Rows.of(validation, linear, thresholds) if validation else None
    splits, leaves, losses = [], [], []
    for tree in range(boosting.trees):
        features = rng.permutation(np.flatnonzero(counts))
        features = features[: int(np.ceil(boosting.feature_fraction * len(features)))]
        drawn = rng.integers(counts[features], size=(NODES, len(features)))
        splits.append(_grow_tree(rows, features, drawn))
        leaves.append(boosting.learning_rate * _newton_leaves(rows))
        rows.add_leaves(leaves[-1])
        if held_out is not None:
            for level in range(DEPTH):
                _descend(held_out, splits[-1], level)
            held_out.add_leaves(leaves[-1])
            losses.append(held_out.loss())
            if tree - np.argmin(losses) >= _PATIENCE:
                break
    kept = slice(np.argmin(losses) + 1 if losses else None)
    feature, bins = np.stack(splits[kept], axis=1)
    return replace(
        linear,
        split_feature=feature.astype(np.int32),
        split_threshold=thresholds[feature, bins],
        leaves=np.array(leaves[kept], np.float32),
    )


def _without_easy_negatives(parts: Sequence[Examples], linear: Head, rng: np.random.Generator) -> Iterator[Examples]:
    """Keep a negative in proportion to its gradient. Most have almost none, so the sums get little more noise."""
    gradients = [part.weight * abs(expit(linear.logit(part.features, len(part.label))) - part.label) for part in parts]
    positive = np.concatenate([gradient[part.label] for gradient, part in zip(gradients, parts, strict=True)])
    least = np.clip(_ENOUGH_EXAMPLES / sum(map(len, gradients)), _MIN_KEPT, 1)
    for gradient, part in zip(gradients, parts, strict=True):
        kept = np.clip(_KEPT_PER_GRADIENT * gradient / (positive.mean() or 1), least, 1)
        yield part.thinned(np.where(part.label, 1, kept), rng)


def _thresholds(values: Floats32) -> Floats32:
    """Midpoints between values, with about as many values between each two. At least one _NO_THRESHOLD follows them."""
    distinct, counts = np.unique(values, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(below) > _THRESHOLDS:
        # A very common value fills one bin, and leaves the other bins to the rest.
        rest = counts[counts * _THRESHOLDS < len(values)].sum()
        shares = np.minimum(counts, rest / _THRESHOLDS).cumsum()
        marks = np.linspace(0, shares[-1], _THRESHOLDS + 2)[1:-1]
        below = np.unique(np.minimum(shares.searchsorted(marks), below[-1]))
    thresholds = np.full(_THRESHOLDS + 1, _NO_THRESHOLD, np.float32)
    thresholds[: len(below)] = (distinct[below] + distinct[below + 1]) / 2
    return thresholds


def _grow_tree(rows: _Rows, features: Ints, drawn: Ints) -> _Splits:
    """Choose the splits, and take the examples to their leaves. `drawn` (NODES, features) has the bins to try."""
    splits = _Splits(np.zeros(NODES, np.int64), np.full(NODES, _THRESHOLDS))  # By default every example goes left.
    for level in range(DEPTH):
        nodes = np.arange(2**level - 1, 2 ** (level + 1) - 1)
        sums = _sum_gradients(rows, features, drawn[nodes])
        whole, right = sums[:, :, -1:], sums[:, :, :-1]
        left = whole - right
        gains = _loss_saved(left) + _loss_saved(right) - _loss_saved(whole)
        gains[np.minimum(left[1], right[1]) < _MIN_HESSIAN] = 0
        worthwhile = gains.max(axis=1) > 0
        nodes, best = nodes[worthwhile], gains.argmax(axis=1)[worthwhile]
        splits.feature[nodes], splits.bin[nodes] = features[best], drawn[nodes, best]
        _descend(rows, splits, level)
    return splits


def _loss_saved(sums: Floats) -> Floats:
    gradient, hessian = sums
    return gradient**2 / (hessian + _L2_PENALTY)


def _newton_leaves(rows: _Rows) -> Floats32:
    no_features = np.empty((NODES + 1, 0), np.int64)
    gradient, hessian = _sum_gradients(rows, no_features[0], no_features)[:, :, -1]
    return (-gradient / (hessian + _L2_PENALTY)).astype(np.float32)


@vector_kernel
def _bins(features: Floats32, thresholds: Floats32) -> np.ndarray:
    bins = np.empty(features.shape, np.uint8)
    for feature in range(len(features)):
        for row in range(features.shape[1]):
            below = np.int32(0)
            for place in range(_THRESHOLDS + 1):
                below = np.int32(below + (features[feature, row] > thresholds[feature, place]))
            bins[feature, row] = below
    return bins


@vector_kernel
def _descend(rows: _Rows, splits: _Splits, level: int) -> None:
    """Move each example from its node of this level to a child."""
    parents = np.empty(_BLOCK, np.uint8)
    for start in range(0, len(rows.node), _BLOCK):
        node = rows.node[start : start + _BLOCK]
        for row in range(len(node)):
            parents[row] = node[row]
            node[row] = 2 * parents[row]
        for place in range(1 << level):
            parent, split = np.uint8(place), (1 << level) - 1 + place
            bins, limit = rows.bins[splits.feature[split], start:], np.uint8(splits.bin[split])
            for row in range(len(node)):
                node[row] += (parents[row] == parent) & (bins[row] > limit)


@vector_kernel
def _sum_gradients(rows: _Rows, features: Ints, limits: Ints) -> Floats:
    """(2, nodes, features + 1): each node's gradient and Hessian, above each feature's limit and then in all."""
    sums, zero, one = np.zeros((2, len(limits), len(features) + 1)), np.float32(0), np.float32(1)
    own_gradient, own_hessian = aligned((_BLOCK,), rows.odds.dtype), aligned((_BLOCK,), rows.odds.dtype)
    for start in range(0, len(rows.node), _BLOCK):
        node, gradient, hessian = rows.node[start : start + _BLOCK], rows.gradient[start:], rows.hessian[start:]
        for place in range(len(limits)):
            own, gradients, hessians = np.uint8(place), zero, zero
            for row in range(len(node)):
                inside = one if node[row] == own else zero
                own_gradient[row], own_hessian[row] = inside * gradient[row], inside * hessian[row]
                gradients, hessians = gradients + inside * gradient[row], hessians + inside * hessian[row]
            sums[0, place, -1] += gradients
            sums[1, place, -1] += hessians
            for column in range(len(features) if hessians > 0 else 0):
                bins, limit = rows.bins[features[column], start:], np.uint8(limits[place, column])
                gradients, hessians = zero, zero
                for row in range(len(node)):
                    above = one if bins[row] > limit else zero  # A product runs in SIMD even without masked loads.
                    gradients, hessians = gradients + above * own_gradient[row], hessians + above * own_hessian[row]
                sums[0, place, column] += gradients
                sums[1, place, column] += hessians
    return sums


@vector_kernel
def _update_gradients(rows: _Rows, factors: Floats32) -> None:
    """Multiply each example's odds by the factor of its leaf. That spares an exponential for each."""
    odds, one = rows.odds, np.float32(1)
    for row in range(len(odds)):
        odds[row] *= factors[rows.node[row]]
    for row in range(len(odds)):
        against = one / (one + odds[row])
        chance = odds[row] * against
        rows.gradient[row] = rows.weight[row] * (chance - rows.label[row])
        rows.hessian[row] = rows.weight[row] * chance * against
