"""Training the towers on a log, with early stopping."""

from dataclasses import fields

import jax
import numpy as np

from purerec.data import Dataset
from purerec.response.embeddings.base import MlpHead
from purerec.response.embeddings.towers import steps
from purerec.response.embeddings.towers.fitted import FittedTowers
from purerec.response.embeddings.towers.network import TowerInputs
from purerec.response.embeddings.towers.pairs import Pairs, item_sides, user_sides
from purerec.runtime.progress import step

_MAX_EPOCHS, _MAX_PATIENCE = 30, 10
_MIN_GAIN = 1e-3  # of the validation loss
# Learning starts slowly, and a small log's validation loss is noisy: wait this many steps for a gain, or one epoch.
_PATIENT_STEPS = 400


def fit_towers(log: Dataset, mlp_head: bool, per_impression: bool, seed: int) -> FittedTowers:
    """Always from scratch: towers are at their best after a few epochs, and a warm start would carry them past it."""
    rng = np.random.default_rng(seed)
    pairs = Pairs.of(log, per_impression, rng)
    inputs = inputs_of(log, pairs)
    with step("Training the towers"):
        state, losses = _train(steps.first_state(inputs, mlp_head, rng), pairs, inputs, rng)
    users, offsets, items = map(np.asarray, steps.outputs(state, inputs))
    has_events = np.bincount(pairs.rows.user, minlength=len(users)) > 0
    trained = state.settled.head
    head = MlpHead(*(np.array(getattr(trained, part.name)) for part in fields(MlpHead))) if trained else None
    towers = FittedTowers(users * has_events[:, None], items, offsets, head, tuple(losses))
    # Retrieval looks for positive inner products: after this, items that suit a user more than the usual choice.
    return towers.centred(np.bincount(pairs.rows.item, pairs.rows.clicks, minlength=len(items)))


def inputs_of(log: Dataset, pairs: Pairs) -> TowerInputs:
    return TowerInputs(*jax.device_put((user_sides(log.users), item_sides(log.items), pairs.priors)))


def _train(
    state: steps.TrainState, pairs: Pairs, inputs: TowerInputs, rng: np.random.Generator
) -> tuple[steps.TrainState, list[float]]:
    """The state after the epoch with the least validation loss, and every epoch's loss."""
    validation = list(pairs.batches(pairs.held_out, rng))
    patience = min(_PATIENT_STEPS // (len(pairs.held_out) // pairs.batch_size + 1) + 1, _MAX_PATIENCE)
    best, losses, waited = None, list[float](), 0
    while len(losses) < _MAX_EPOCHS and waited < patience:
        for batch in pairs.batches(~pairs.held_out, rng):
            state = steps.train_step(state, batch, inputs)
        total = sum(float(steps.batch_loss(state, batch, inputs)) for batch in validation)
        loss, least = total / max(int(pairs.held_out.sum()), 1), min(losses, default=np.inf)
        waited = 0 if loss < least * (1 - _MIN_GAIN) else waited + 1
        losses.append(loss)
        if loss < least:
            best = steps.copied(state)
    return best or state, losses
