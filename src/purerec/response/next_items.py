"""Learning what follows what, in the logs where that predicts something that the other features miss."""

from dataclasses import dataclass, replace

import numpy as np

from purerec.data import Kind
from purerec.response.building import fill_vectors
from purerec.response.embeddings.softmax import Choices, fit_softmax
from purerec.response.features.items import first_meetings
from purerec.response.features.table import FEATURES, NEXT_ITEM_FEATURES
from purerec.response.heads.examples import Examples
from purerec.response.heads.fitting import linear_loss
from purerec.response.histories import Histories
from purerec.response.retrieval.successors import fit_successors
from purerec.response.snapshot import NO_NEXT_ITEMS, Neighbours, NextItems, Snapshot
from purerec.response.timeline import Timeline
from purerec.runtime.arrays import Floats32

# Outside these sizes it has too little to learn from, or would take much of the fit's time and memory.
_MIN_EVENTS, _MAX_EVENTS, _MAX_ITEMS = 10_000, 2_000_000, 200_000
_MAX_MEAN_HISTORY = 64  # in events. Longer histories say enough without it.
_COMPARED_EXAMPLES = 50_000
_MIN_GAIN = 0.01  # as a share of the log loss
_MIN_EPOCHS, _MAX_EPOCHS, _EPOCHS_PER_NEW_SHARE = 3, 8, 16
_MIN_LENGTH = 0.1  # A shorter mean of directions says little, and is not stretched to a whole one.


@dataclass
class NextItemLearner:
    """Gives `NextItems` to a fit's snapshots, from the earliest to the latest. Each starts from the one before."""

    seed: int
    active: bool
    earlier: Floats32 | None = None  # the items' directions
    events_seen: int = 0

    @classmethod
    def of(cls, timeline: Timeline, seed: int) -> "NextItemLearner":
        events, items = timeline.dataset.events, len(timeline.dataset.items)
        if timeline.clock is None or items > _MAX_ITEMS:
            return cls(seed, active=False)
        users = events["user"].filter(events["kind"] != Kind.IMPRESSION).to_numpy()
        is_sparse = len(users) <= _MAX_MEAN_HISTORY * int(np.count_nonzero(np.bincount(users)))
        return cls(seed, _MIN_EVENTS <= len(users) <= _MAX_EVENTS and is_sparse)

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        if not self.active:
            return replace(snapshot, next_items=NO_NEXT_ITEMS)
        choices = _choices(snapshot.histories, len(snapshot.item_category))
        if not len(choices.item):
            return snapshot
        new_share, self.events_seen = 1 - self.events_seen / len(choices.item), len(choices.item)
        epochs = int(np.clip(_EPOCHS_PER_NEW_SHARE * new_share, _MIN_EPOCHS, _MAX_EPOCHS))
        vectors, bias = fit_softmax(choices, epochs, self.earlier, self.seed)
        learnt = next_items_of(vectors, bias, fit_successors(choices), snapshot)
        self.earlier = learnt.vectors * learnt.inverse_length[:, None]
        return replace(snapshot, next_items=learnt)

    def validate(self, parts: list[Examples]) -> bool:
        """Stop, unless its features help to predict what followed a snapshot. Return whether it goes on."""
        examples = Examples.sampled(parts, _COMPARED_EXAMPLES, np.random.default_rng(0))
        others = [row for row, name in enumerate(FEATURES) if name not in NEXT_ITEM_FEATURES]
        without = linear_loss(replace(examples, features=examples.features[others]))
        self.active = linear_loss(examples) < (1 - _MIN_GAIN) * without
        return self.active


def next_items_of(vectors: Floats32, bias: Floats32, successors: Neighbours, snapshot: Snapshot) -> NextItems:
    """An item whose vector is zero takes the direction of the items like it."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.maximum(lengths, 1e-9)
    filled = fill_vectors(directions, lengths[:, 0] > 0, snapshot.item_category, snapshot.content)
    vectors = np.where(lengths > 0, vectors, filled)
    return NextItems(vectors, 1 / np.maximum(np.linalg.norm(vectors, axis=1), _MIN_LENGTH), bias, successors)


def _choices(histories: Histories, items: int) -> Choices:
    first = first_meetings(histories, items)
    return Choices(histories.user[first], histories.item[first], histories.time[first], items)
