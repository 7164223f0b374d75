"""Weighted examples that a head learns from. A large set is kept in parts, since joining them would double it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from purerec.runtime.arrays import Flags, Floats, Floats32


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

    @classmethod
    def sampled(cls, parts: Sequence["Examples"], count: int, rng: np.random.Generator) -> "Examples":
        """About `count` of the parts' examples, or all of them if there are fewer."""
        share = min(1.0, count / max(sum(len(part.label) for part in parts), 1))
        return cls.joined([part.thinned(share, rng) for part in parts])

    def thinned(self, keep: Floats | float, rng: np.random.Generator) -> "Examples":
        """Keep each example with chance `keep`, and weigh it up to match, so that calibration holds."""
        kept = np.flatnonzero(rng.random(len(self.label)) < keep)
        return Examples(self.features.take(kept, axis=1), self.label[kept], (self.weight / keep)[kept])
