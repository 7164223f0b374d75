"""The embedding models that a fit can use. A new one is a class with `EmbeddingModel`'s method, and an entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from purerec.data import Dataset
from purerec.response.embeddings.als import Als
from purerec.response.embeddings.base import EmbeddingModel, Embeddings
from purerec.response.embeddings.given import GivenEmbeddings
from purerec.response.embeddings.towers.fitted import FittedTowers
from purerec.response.histories import Histories
from purerec.response.timeline import Timeline
from purerec.runtime.arrays import Floats32

ModelName = Literal["factors", "towers", "towers-mlp"]


@dataclass(frozen=True)
class Towers:
    mlp_head: bool
    per_impression: bool
    seed: int

    def train(self, past: Dataset) -> FittedTowers:
        from purerec.response.embeddings.towers.training import fit_towers  # JAX is optional, and slow to import.

        return fit_towers(past, self.mlp_head, self.per_impression, self.seed)

    def fit(self, past: Dataset, histories: Histories, earlier: Embeddings | None) -> Embeddings:
        return self.train(past).embeddings(histories)


_MODELS: dict[ModelName, Callable[[bool, int], EmbeddingModel]] = {
    "factors": lambda per_impression, seed: Als(seed),
    "towers": partial(Towers, False),
    "towers-mlp": partial(Towers, True),
}


def embedding_model(
    model: ModelName | tuple[Floats32, Floats32], timeline: Timeline, per_impression: bool, seed: int
) -> EmbeddingModel:
    """`model` is a name, or the caller's own vectors of the timeline's users and items."""
    if isinstance(model, tuple):
        return GivenEmbeddings(*model, timeline.histories(timeline.past(0), 0), seed)
    return _MODELS[model](per_impression, seed)
