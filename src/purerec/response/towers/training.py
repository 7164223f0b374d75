"""Training the towers on a log, with early stopping."""

from dataclasses import fields

import jax
import numpy as np

from purerec.data import Dataset
from purerec.response.embeddings import Embeddings
from purerec.response.timeline import Histories
from purerec.response.towers import steps
from purerec.response.towers.fitted import FittedTowers
from purerec.response.towers.head import MlpHead
from purerec.response.towers.network import Facts
from purerec.response.towers.pairs import Pairs
from purerec.response.towers.side import item_sides, user_sides
from purerec.runtime.progress import step

_SMALL_BATCH, _LARGE_BATCH, _LARGE_LOG = 256, 2048, 100_000
_MOST_EPOCHS = 30
_LEAST_GAIN = 1e-3  # of the validation loss
# A small log's validation loss is noisy, and its epochs are cheap: wait this many steps for a gain, or one epoch.
_PATIENT_STEPS = 100


class TowerTrainer:
    """Fits towers to longer and longer parts of one log, each fit starting from the one before."""

    def __init__(self, log: Dataset, mlp_head: bool, per_impression: bool, seed: int) -> None:
        self.mlp_head, self.per_impression, self.seed = mlp_head, per_impression, seed
        self.rng = np.random.default_rng(seed)
        self.batch_size = _LARGE_BATCH if len(log.events) > _LARGE_LOG else _SMALL_BATCH
        self.sides = user_sides(log.users), item_sides(log.items)
        self.state: steps.State | None = None

    def embed(self, past: Dataset, histories: Histories, earlier: Embeddings | None) -> Embeddings:
        """An `Embedder`. The trainer's own state holds more than `earlier` does."""
        return self.fit(past).embeddings(histories)

    def fit(self, past: Dataset) -> FittedTowers:
        pairs = Pairs.of(past, self.per_impression, self.seed)
        facts = jax.device_put(Facts(*self.sides, pairs.priors))
        with step("Training the towers"):
            start, self.state = self.state or steps.first_state(facts, self.mlp_head, self.rng), None
            self.state, losses = self._train(start, pairs, facts)
        users, offsets, items = map(np.asarray, steps.outputs(self.state, facts))
        has_events = np.bincount(pairs.rows.user, minlength=len(users)) > 0
        trained = self.state.network.head
        head = trained and MlpHead(*(np.array(getattr(trained, part.name)) for part in fields(MlpHead)))
        towers = FittedTowers(users * has_events[:, None], items, offsets, head, tuple(losses))
        # Retrieval looks for positive inner products: after this, items that suit a user more than the usual choice.
        return towers.centred(np.bincount(pairs.rows.item, pairs.rows.clicks, minlength=len(items)))

    def _train(self, state: steps.State, pairs: Pairs, facts: Facts) -> tuple[steps.State, list[float]]:
        """The state after the epoch with the least validation loss, and every epoch's loss."""
        validation = list(pairs.batches(pairs.held_out, self.batch_size, np.random.default_rng(self.seed)))
        patience = _PATIENT_STEPS // (len(pairs.held_out) // self.batch_size + 1) + 1
        best, losses, waited = None, list[float](), 0
        while len(losses) < _MOST_EPOCHS and waited < patience:
            for batch in pairs.batches(~pairs.held_out, self.batch_size, self.rng):
                state = steps.train_step(state, batch, facts)
            total = sum(float(steps.batch_loss(state, batch, facts)) for batch in validation)
            loss, least = total / max(int(pairs.held_out.sum()), 1), min(losses, default=np.inf)
            waited = 0 if loss < least * (1 - _LEAST_GAIN) else waited + 1
            losses.append(loss)
            if loss < least:
                best = steps.copied(state)
        return best or state, losses
