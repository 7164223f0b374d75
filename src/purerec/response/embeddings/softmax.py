"""An embedding of what follows what, trained with a sampled softmax.

A history's vector is the weighted sum of its latest items' vectors. The logit of an item coming next is its bias plus
`SHARPNESS` times its cosine with that vector.
"""

from typing import NamedTuple

import numpy as np

from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32
from purerec.runtime.jit import vector_kernel, vector_leaf

SHARPNESS = 9.0
MAX_CONTEXT, MAX_AGE = 128, 12  # a history counts this many events back, and this many distinct times
_DIMENSIONS = 128
_BATCH, _NEGATIVES = 512, 256
_LEARNING_RATE, _BIAS_RATE, _DROPOUT = 0.1, 0.1, 0.3
_NOISE = 0.05


class Choices(NamedTuple):
    """Each user's first event with each of their items, by user and then by time."""

    user: Ints32
    item: Ints32
    time: Floats32
    items: int  # in the catalogue


class _TrainingCases(NamedTuple):
    """Case c's targets are rows `cuts[c]:stops[c]` of `item`, and its history is rows `starts[c]:cuts[c]`."""

    starts: Ints
    cuts: Ints
    stops: Ints
    item: Ints32
    moment: Ints32  # for each row, a number that rises by 1 with each new time
    dropped: Flags  # for each row, whether this epoch's histories leave it out


class _Weights(NamedTuple):
    vectors: Floats32
    bias: Floats32
    squares: Floats32  # (items, 2): Adagrad's sums for the vector and for the bias


class _Minibatch(NamedTuple):
    cases: Ints
    contexts: Floats32  # (cases, d), of length 1
    lengths: Floats32  # (cases,) before that scaling
    negatives: Ints
    directions: Floats32  # (negatives, d), of length 1


def fit_softmax(choices: Choices, epochs: int, start: Floats32 | None, seed: int) -> tuple[Floats32, Floats32]:
    """Each item's vector, which is zero if it has no events, and its bias. `start` has directions to start from."""
    rng, counts = np.random.default_rng(seed), np.bincount(choices.item, minlength=choices.items)
    sampling = np.sqrt(counts) / np.sqrt(counts).sum()
    log_sampling = np.log(np.maximum(sampling, sampling[counts > 0].min()), dtype=np.float32)
    noise = _NOISE * rng.standard_normal((choices.items, _DIMENSIONS), np.float32)
    squares = np.tile(np.array([1e-6, 1], np.float32), (choices.items, 1))
    weights = _Weights(noise if start is None else start + noise, log_sampling.copy(), squares)
    cases = _cases(choices)
    for _ in range(epochs):
        cases.dropped[:] = rng.random(len(cases.item)) < _DROPOUT
        batches = np.array_split(rng.permutation(len(cases.cuts)), len(cases.cuts) // _BATCH + 1)
        negatives = rng.choice(choices.items, (len(batches), _NEGATIVES), p=sampling)
        for chosen, drawn in zip(batches, negatives, strict=True):
            _train_batch(weights, cases, chosen, drawn, log_sampling[drawn] + np.float32(np.log(_NEGATIVES)))
    # Biases are relative to an item of average popularity, so that a longer log does not shift them.
    return weights.vectors * (counts > 0)[:, None], weights.bias + np.float32(np.log(np.count_nonzero(counts)))


def _cases(choices: Choices) -> _TrainingCases:
    """The events of one time are a case's targets."""
    user, item, time, _ = choices
    starts = np.searchsorted(user, user)
    opens = np.append(True, (time[1:] != time[:-1]) | (user[1:] != user[:-1]))
    cuts, moment = np.flatnonzero(opens), np.cumsum(opens, dtype=np.int32)
    stops, has_history = np.append(cuts[1:], len(user)), cuts > starts[cuts]
    cuts, stops = cuts[has_history], stops[has_history]
    return _TrainingCases(
        np.maximum(starts[cuts], cuts - MAX_CONTEXT), cuts, stops, item, moment, np.zeros(len(user), np.bool_)
    )


def _train_batch(
    weights: _Weights, cases: _TrainingCases, chosen: Ints, negatives: Ints, log_expected: Floats32
) -> None:
    """One step of Adagrad. The cases share their negatives, so most of the work is three matrix products."""
    contexts, lengths = np.zeros((len(chosen), _DIMENSIONS), np.float32), np.empty(len(chosen), np.float32)
    _read_contexts(weights.vectors, cases, chosen, contexts, lengths)
    directions = weights.vectors[negatives]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    odds = contexts @ (np.float32(SHARPNESS) * directions.T)
    odds += weights.bias[negatives] - log_expected
    np.exp(odds, out=odds)
    batch, shares = _Minibatch(chosen, contexts, lengths, negatives, directions), np.zeros(len(chosen), np.float32)
    _learn_from_targets(weights, cases, batch, (odds @ np.ones(len(negatives), np.float32), odds @ directions), shares)
    _learn_from_negatives(weights, negatives, odds.T @ (contexts * shares[:, None]), shares @ odds)


@vector_kernel
def _read_contexts(
    vectors: Floats32, cases: _TrainingCases, chosen: Ints, contexts: Floats32, lengths: Floats32
) -> None:
    for place, case in enumerate(chosen):
        context = contexts[place]
        for row in range(cases.starts[case], cases.cuts[case]):
            weight = _weight_in_case(cases, case, row)
            if weight > 0:
                _add_scaled(context, weight, vectors[cases.item[row]])
        length = lengths[place] = np.sqrt(_dot(context, context))
        for dimension in range(len(context)):
            context[dimension] /= length + np.float32(1e-9)


@vector_kernel
def _learn_from_targets(
    weights: _Weights,
    cases: _TrainingCases,
    batch: _Minibatch,
    of_negatives: tuple[Floats32, Floats32],
    shares: Floats32,
) -> None:
    """Move each case's targets and history. `of_negatives` is each case's sum of odds, and of odds × direction.

    `shares` gets what turns a case's odds into its negatives' probabilities, summed over its targets.
    """
    negative_odds, negative_pull = of_negatives
    gradient = np.empty(weights.vectors.shape[1], np.float32)
    for place, case in enumerate(batch.cases):
        context = batch.contexts[place]
        if batch.lengths[place] == 0:
            continue
        gradient[:] = 0
        for item in cases.item[cases.cuts[case] : cases.stops[case]]:
            vector = weights.vectors[item]
            length = np.sqrt(_dot(vector, vector))
            odds = np.exp(np.float32(SHARPNESS) * _dot(context, vector) / length + weights.bias[item])
            shares[place] += 1 / (odds + negative_odds[place])
            error = odds / (odds + negative_odds[place]) - np.float32(1)
            _add_scaled(gradient, error / length, vector)
            _move_output(weights, item, context, error, error)
        _add_scaled(gradient, shares[place], negative_pull[place])
        _add_scaled(gradient, -_dot(gradient, context), context)
        square = _dot(gradient, gradient) / np.float32(len(gradient))
        for row in range(cases.starts[case], cases.cuts[case]):
            scale = _weight_in_case(cases, case, row) * np.float32(SHARPNESS) / batch.lengths[place]
            if scale > 0:
                item = cases.item[row]
                weights.squares[item, 0] += scale * scale * square
                rate = np.float32(_LEARNING_RATE) / np.sqrt(weights.squares[item, 0])
                _add_scaled(weights.vectors[item], -rate * scale, gradient)


@vector_kernel
def _learn_from_negatives(weights: _Weights, negatives: Ints, pulls: Floats32, bias_gradients: Floats32) -> None:
    for place, item in enumerate(negatives):
        _move_output(weights, item, pulls[place], np.float32(1), bias_gradients[place])


@vector_leaf
def _move_output(weights: _Weights, item: int, pull: Floats32, scale: np.float32, bias_gradient: np.float32) -> None:
    """`scale × pull` is the gradient for the item's direction. Only its part across the vector turns it."""
    vector = weights.vectors[item]
    square, along = _dot(vector, vector), _dot(vector, pull)
    scale *= np.float32(SHARPNESS) / np.sqrt(square)
    across = max(_dot(pull, pull) - along * along / square, np.float32(0))
    weights.squares[item, 0] += scale * scale * across / np.float32(len(vector))
    step, along = np.float32(_LEARNING_RATE) * scale / np.sqrt(weights.squares[item, 0]), along / square
    for dimension in range(len(vector)):
        vector[dimension] -= step * (pull[dimension] - along * vector[dimension])
    weights.squares[item, 1] += bias_gradient * bias_gradient
    weights.bias[item] -= np.float32(_BIAS_RATE) * bias_gradient / np.sqrt(weights.squares[item, 1])


@vector_leaf
def _weight_in_case(cases: _TrainingCases, case: int, row: int) -> np.float32:
    age = cases.moment[cases.cuts[case] - 1] - cases.moment[row]
    return np.float32(age < MAX_AGE and not cases.dropped[row]) / np.float32(1 + age)


@vector_leaf
def _dot(left: Floats32, right: Floats32) -> np.float32:
    total = np.float32(0)
    for dimension in range(len(left)):
        total += left[dimension] * right[dimension]
    return total


@vector_leaf
def _add_scaled(vector: Floats32, scale: np.float32, other: Floats32) -> None:
    for dimension in range(len(vector)):
        vector[dimension] += scale * other[dimension]
